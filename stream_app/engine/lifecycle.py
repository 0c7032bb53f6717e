"""A feature's life, as one table. Every order about a name, and every change by the data, asks it.

    check ─▶ passed ─▶ adopt ─┐
    propose ──────────────────┴─▶ accepted ─▶ confirmed ─▶ shipped
                                      └───────────┴───────────┴─▶ retired

A test that finds a suspected leak gives `held` in place of `passed` or `accepted`, and one that
fails leaves the name free. A retired name is free again.
"""

from enum import StrEnum, auto
from typing import NamedTuple

from stream_app.engine.errors import InputError, quoted


class Stage(StrEnum):
    FREE = auto()
    PASSED = auto()
    HELD = auto()
    ACCEPTED = auto()
    UNCARRIED = auto()
    CONFIRMED = auto()
    SHIPPED = auto()
    RETIRED = auto()


class Step(NamedTuple):
    sources: frozenset[Stage]
    target: Stage | None
    """None if the stage stays as it is."""
    words: str = ""
    """For an order, why it is refused at any other stage. For a change, its reason."""


_ASIDE = frozenset({Stage.PASSED, Stage.HELD})
_UNSELECTED = _ASIDE | {Stage.FREE}
_ON_PROBATION = frozenset({Stage.ACCEPTED, Stage.UNCARRIED})
_UNSHIPPED = _ON_PROBATION | {Stage.CONFIRMED}
_SELECTED = _UNSHIPPED | {Stage.SHIPPED}

LIFE = {
    # What people ask for.
    "propose": Step(_UNSELECTED, Stage.ACCEPTED),
    "check": Step(_UNSELECTED, Stage.PASSED),
    "top_up": Step(_SELECTED | {Stage.HELD}, None, "is neither selected nor held"),
    "release": Step(frozenset({Stage.HELD}), Stage.ACCEPTED, "is not held"),
    "adopt": Step(
        frozenset({Stage.PASSED}), Stage.ACCEPTED, "has no passed check that waits to be adopted"
    ),
    "retire": Step(_SELECTED | _ASIDE, Stage.RETIRED, "is neither selected, held nor passed"),
    # What follows from that, by its code.
    "by_order": Step(
        _SELECTED, Stage.RETIRED, "It was retired by an order. The next payout is withheld."
    ),
    "dismissed": Step(_ASIDE, Stage.RETIRED, "It was dismissed, and had not been selected."),
    "replaced": Step(_SELECTED, Stage.RETIRED, "A new definition passed, and takes its name."),
    "input_retired": Step(
        _SELECTED,
        Stage.RETIRED,
        "Its expression reads a retired one, and cannot be written out without it. Propose it "
        "again in terms of the fields.",
    ),
    # What the data decide, by its code.
    "confirmed": Step(
        _ON_PROBATION, Stage.CONFIRMED, "It also improves the fit on {rows:,} fresh rows."
    ),
    "in_baseline": Step(
        _UNSHIPPED,
        Stage.SHIPPED,
        "The deployed model now has it, so it adds nothing further, and will not be retired.",
    ),
    "never_carried": Step(
        _ON_PROBATION,
        Stage.UNCARRIED,
        "No fresh row carries it, so it cannot be confirmed. Send it with new rows, or backfill "
        "them.",
    ),
    "not_confirmed": Step(
        _ON_PROBATION,
        Stage.RETIRED,
        "On {rows:,} fresh rows it shows no clear gain. It can be proposed again.",
    ),
    "not_carried": Step(
        _UNSHIPPED,
        Stage.RETIRED,
        "No row has carried it for two windows. Propose it again once rows do.",
    ),
    "contribution_gone": Step(
        frozenset({Stage.CONFIRMED}),
        Stage.RETIRED,
        "It no longer adds to the other confirmed features. It can be proposed again.",
    ),
}


def allows(step: str, stage: Stage) -> bool:
    return stage in LIFE[step].sources


def require(order: str, name: str, *stages: Stage) -> None:
    """Refuse an order, unless it suits one of these. A name whose replacement waits has two."""
    if LIFE[order].sources.isdisjoint(stages):
        now = "" if stages[0] is Stage.FREE else f"; it is {stages[0]}"
        raise InputError(f"{quoted(name)} {LIFE[order].words}{now}")
