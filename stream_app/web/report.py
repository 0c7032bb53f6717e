"""A selection from a file, as one HTML page that needs nothing else."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stream_app.engine.batch import Selection
from stream_app.engine.batch.search import WealthStep
from stream_app.engine.verdicts import Status, Verdict, rounded_gain
from stream_app.web.pages import report_page

_VERDICTS_LISTED = 50_000
_POINTS = 1_000


@dataclass(frozen=True)
class SourceFile:
    """The file that a selection was made from, and how it was read."""

    file: str
    rows: int
    target: str
    types: Mapping[str, str]
    ignored: Sequence[str]
    notes: Sequence[str]
    settings: Mapping[str, object]
    """Those that describe the user's own model."""
    options: Sequence[str]
    """The other flags that changed the search."""


def render_report(selection: Selection, source: SourceFile) -> str:
    """Like a decision, the report gives no p-value."""
    verdicts = selection.verdicts
    status = verdicts.status
    entry = {name: number for number, name in enumerate(selection.selected)}
    accepted = sorted(
        np.flatnonzero(status == Status.ACCEPTED).tolist(), key=lambda i: entry[verdicts.names[i]]
    )
    vetoed, rejected = verdicts.vetoes > 0, status == Status.REJECTED
    others = (
        status == Status.HELD,
        rejected & vetoed,
        status == Status.SKIPPED,
        rejected & ~vetoed,
    )
    listed = np.concatenate([accepted, *map(np.flatnonzero, others)])[:_VERDICTS_LISTED]
    reasons: dict[str, int] = {}
    shown = [
        _compact(each, source.types.get(each["name"]), reasons)
        for each in described(selection, (verdicts[int(index)] for index in listed))
    ]
    counts = {each.value: int(np.count_nonzero(status == each)) for each in Status}
    return report_page(
        {
            "file": _valid(source.file),
            "file_rows": source.rows,
            "target": source.target,
            "ignored": source.ignored,
            "settings": source.settings,
            "options": list(map(_valid, source.options)),
            "classes": selection.classes,
            "method": selection.method,
            "rows": selection.rows,
            "tested": selection.tested,
            "wealth": None if selection.method == "stepwise" else selection.wealth,
            "r_squared": selection.r_squared,
            "warnings": [*source.notes, *selection.warnings],
            "effects": selection.effects,
            "intercepts": _intercepts(selection),
            "counts": {word: count for word, count in counts.items() if count},
            "steps": _steps(selection),
            "verdicts": shown,
            "reasons": list(reasons),
        }
    )


def described(selection: Selection, verdicts: Iterable[Verdict]) -> Iterator[dict[str, Any]]:
    """Give verdicts as JSON has them. Only a candidate that passed its test has a gain."""
    keys = ("name", "status", "code", "reason", "bid", "gain_interval", "veto")
    shapes = selection.shapes
    for verdict in verdicts:
        yield {key: getattr(verdict, key) for key in keys} | {
            "gain": None if verdict.gain_interval is None else verdict.gain,
            "shape": shapes.get(verdict.name),
            "caveat": selection.caveats.get(verdict.name),
        }


def _compact(verdict: dict[str, Any], kind: str | None, reasons: dict[str, int]) -> dict[str, Any]:
    """Round the gain, leave out what is empty, and number the reason, which thousands may share."""
    shown = verdict | {"type": kind, "reason": reasons.setdefault(verdict["reason"], len(reasons))}
    if verdict["gain"] is not None:
        low, gain, high = rounded_gain(verdict["gain"], *verdict["gain_interval"])
        shown |= {"gain": gain, "gain_interval": (low, high)}
    return {key: value for key, value in shown.items() if value is not None and key != "code"}


def _steps(selection: Selection) -> list[dict[str, object]]:
    """Follow the wealth from start to end. Of many steps, keep every acceptance and some others."""
    steps, verdicts = list(selection.steps), selection.verdicts
    if selection.method == "stream":
        for at in np.flatnonzero(verdicts.having(Status.ACCEPTED, Status.REJECTED)).tolist():
            name = verdicts.names[at] if verdicts.status[at] is Status.ACCEPTED else None
            steps.append(WealthStep(float(verdicts.wealth[at]), float(verdicts.bid[at]), name))
    stride = len(steps) // _POINTS + 1
    return [
        {"step": at, **step._asdict()}
        for at, step in enumerate(steps)
        if step.accepted is not None or at % stride == 0 or at == len(steps) - 1
    ]


def _intercepts(selection: Selection) -> list[float]:
    """Give one, or one for each class of a multinomial target."""
    names = [f"intercept [{label}]" for label in selection.classes]
    coefficients = selection.coefficients
    return [coefficients[name] for name in names if name in coefficients] or [selection.intercept]


def _valid(text: str) -> str:
    """What comes from the command line need not be valid Unicode."""
    return text.encode(errors="replace").decode()
