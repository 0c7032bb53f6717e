"""The settings of one model."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real

from stream_app.engine.algorithms import ALGORITHMS, NEWEST_ALGORITHM, Switches
from stream_app.engine.errors import InputError, quoted

RULES = ("steady", "vif", "streamwise")
TESTS = ("guarded", "paper")

SHARED_ACCOUNT = "shared"
REVISIT_ACCOUNT = "revisit"

MIN_ROWS = 30
"""The fewest rows that a test needs."""
MIN_GROUP_ROWS = 10
"""The fewest rows of a binary target's class, of a level, or of missing values, that count."""
MAX_TERMS = 1_000
"""The most columns that a fit has. A category takes one for each level."""

# Shares such as 0.1, 0.2 and 0.7 do not add up to exactly 1.
_SHARE_ROUNDING = 1e-9


@dataclass(frozen=True)
class SelectorSettings:
    """Everything, besides the events, that a model's verdicts depend on."""

    window: int = 10_000
    """How many of the latest rows are kept."""
    rule: str = "steady"
    """How wealth is bid: steady, vif or streamwise."""
    test: str = "guarded"
    """guarded, or paper for the textbook test, which needs independent, equally noisy rows."""
    initial_wealth: float = 0.05
    payout: float = 0.05
    """What an acceptance earns. It is the bound on the false discovery rate."""
    max_bid: float = 0.05
    leak_r2: float | None = 0.99
    """A candidate that lifts R² to this is held as a suspected leak. None holds nothing."""
    sources: dict[str, float] = field(default_factory=dict)
    """Each named source's share of the initial wealth. All other sources share the rest."""
    categorical: tuple[str, ...] = ()
    """Names that are categories even where their values look like numbers."""
    revisit: bool = False
    """Whether the model retests near misses itself."""
    interactions: bool = False
    """Whether the model tries products of its features itself."""
    revisit_share: float = 0.25
    """The share of the shared account that moves to the model's own, to pay for those two."""
    max_features: int = 200
    max_levels: int = 100
    """How many of a category's most frequent levels are kept. The rest are pooled."""
    algorithm: int = NEWEST_ALGORITHM
    """The version of the algorithm. 1 gives release 1's verdicts."""

    def __post_init__(self) -> None:
        for name, least in (("window", 1), ("max_features", 1), ("max_levels", 2)):
            self._set(name, _whole_number(name, getattr(self, name), least))
        self._set("algorithm", _whole_number("algorithm", self.algorithm, 1))
        for name in ("initial_wealth", "payout", "max_bid", "revisit_share"):
            self._set(name, _fraction(name, getattr(self, name)))
        if self.leak_r2 is not None:
            self._set("leak_r2", _fraction("leak_r2", self.leak_r2))
        for name, choices in (("rule", RULES), ("test", TESTS), ("algorithm", ALGORITHMS)):
            if getattr(self, name) not in choices:
                raise _bad(name, f"one of {', '.join(map(str, choices))}", getattr(self, name))
        for name in ("revisit", "interactions"):
            if not isinstance(getattr(self, name), bool):
                raise _bad(name, "true or false", getattr(self, name))
        self._set("sources", _shares(self.sources))
        self._set("categorical", tuple(sorted(name_set(self.categorical, "categorical"))))

    @property
    def shares(self) -> dict[str, float]:
        """Each source account's share of the initial wealth. The shared one may have none."""
        rest = 1 - math.fsum(self.sources.values())
        return ({SHARED_ACCOUNT: rest} if rest > _SHARE_ROUNDING else {}) | self.sources

    @property
    def proposes_itself(self) -> bool:
        return self.revisit or self.interactions

    @property
    def switches(self) -> Switches:
        return ALGORITHMS[self.algorithm]

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)


def name_set(names: object, what: str) -> frozenset[str]:
    """Read one name, or several."""
    if isinstance(names, str):
        return frozenset({names})
    if not isinstance(names, Iterable):
        raise _bad(what, "a list of names", names)
    return frozenset(map(str, names))


def _whole_number(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise _bad(name, f"a whole number of at least {least}", value)
    return int(value)


def _fraction(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or value <= 0 or not value <= 1:
        raise _bad(name, "a number above 0 and at most 1", value)
    return float(value)


def _shares(sources: object) -> dict[str, float]:
    if not isinstance(sources, Mapping) or not all(isinstance(n, str) and n for n in sources):
        raise _bad("sources", "a mapping of each source's name to its share", sources)
    for name in (SHARED_ACCOUNT, REVISIT_ACCOUNT):
        if name in sources:
            raise InputError(f"sources: {name!r} is the name of an account that every model has")
    shares = {n: _fraction(f"the share of source {quoted(n)}", sources[n]) for n in sorted(sources)}
    total = math.fsum(shares.values())
    if total > 1 + _SHARE_ROUNDING:
        raise InputError(f"the shares of sources must add up to at most 1, not {total:g}")
    return shares


def _bad(name: str, expected: str, value: object) -> InputError:
    return InputError(f"{name} must be {expected}, not {quoted(value)}")
