"""The settings of one model."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real

from stream_app.engine.algorithms import ALGORITHMS, NEWEST_ALGORITHM, Switches
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.spelling import span_seconds

RULES = ("steady", "vif", "streamwise")
TESTS = ("guarded", "paper")
FAMILY_NAMES = ("gaussian", "binomial", "poisson", "multinomial")
SHAPES = ("line", "auto")
PROBLEM_SETTINGS = ("family", "baseline", "baseline_inputs", "groups", "weight")
"""The settings that say what a fit is asked. With none of them it is plain least squares."""
OWN_MODEL_SETTINGS = (*PROBLEM_SETTINGS, "shape", "min_gain")
LABEL_SETTINGS = ("label_time", "label_delay")

SHARED_ACCOUNT = "shared"
REVISIT_ACCOUNT = "revisit"
SPENT = "(spent)"
"""What is transferred to this is gone. It pays for tests that were made outside the model."""

MIN_ROWS = 30
"""The fewest rows that a test needs."""
MIN_GROUP_ROWS = 10
"""The fewest rows of a binary target's class, of a level, or of missing values, that count."""
MAX_TERMS = 1_000
"""The most columns that a fit has. A category takes one for each level."""
MAX_CLASSES = 20
MAX_INPUTS = 500
MAX_GROUPS = 4
MAX_SOURCES = 64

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
    family: str = "gaussian"
    """The kind of target: gaussian, binomial, poisson or multinomial."""
    baseline: str | None = None
    """The field with the deployed model's prediction. Multinomial has `name.class` for each."""
    baseline_inputs: tuple[str, ...] = ()
    """The fields that the deployed model already uses."""
    groups: tuple[str, ...] = ()
    """The fields that name entities, such as users or shops."""
    weight: str | None = None
    """The field with a row's sampling weight."""
    shape: str | None = None
    """line, or auto to find curves too. None is auto where there is a baseline, and else line."""
    min_gain: float = 0.0
    """The smallest share of the loss that a feature must save."""
    label_time: str | None = None
    """The field that says when a row's label was known, for aggregates of the target."""
    label_delay: float | str | None = None
    """Or how long after its row a label is known: seconds, or a span such as "2h"."""

    def __post_init__(self) -> None:
        for name, least in (("window", 1), ("max_features", 1), ("max_levels", 2)):
            self._set(name, _whole_number(name, getattr(self, name), least))
        self._set("algorithm", _whole_number("algorithm", self.algorithm, 1))
        for name in ("initial_wealth", "payout", "max_bid", "revisit_share"):
            self._set(name, fraction(name, getattr(self, name)))
        if self.leak_r2 is not None:
            self._set("leak_r2", fraction("leak_r2", self.leak_r2))
        options = ("rule", RULES), ("test", TESTS), ("algorithm", ALGORITHMS)
        for name, choices in (*options, ("family", FAMILY_NAMES)):
            if getattr(self, name) not in choices:
                raise _bad(name, f"one of {', '.join(map(str, choices))}", getattr(self, name))
        for name in ("revisit", "interactions"):
            if not isinstance(getattr(self, name), bool):
                raise _bad(name, "true or false", getattr(self, name))
        self._set("sources", _shares(self.sources))
        if isinstance(self.groups, list | tuple):  # The holdout goes by the first.
            self._set("groups", tuple(dict.fromkeys(map(str, self.groups))))
        else:
            self._set("groups", tuple(sorted(name_set(self.groups, "groups"))))
        for name in ("categorical", "baseline_inputs"):
            self._set(name, tuple(sorted(name_set(getattr(self, name), name))))
        self._check_own_model()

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

    @property
    def is_plain(self) -> bool:
        """Whether the fit is least squares on equal rows, with nothing but the features in it."""
        named = self.baseline or self.weight or self.baseline_inputs or self.groups
        return self.family == "gaussian" and not named

    @property
    def finds_curves(self) -> bool:
        return self.shape == "auto" or (self.shape is None and self.baseline is not None)

    @property
    def fields(self) -> dict[str, str]:
        """The fields that settings name, each with its setting. None of them is a candidate."""
        named = {
            "baseline_inputs": self.baseline_inputs,
            "groups": self.groups,
            "weight": [self.weight],
            "baseline": [self.baseline],
        }
        return {name: key for key, names in named.items() for name in names if name is not None}

    def reserves(self, name: str) -> bool:
        """Tell whether a setting names this field, or the vector or the scores that it is in."""
        whole = name.rpartition(".")[0] if name.rpartition(".")[2].isdecimal() else name
        return name in self.fields or whole in self.fields or self.is_score(name)

    def is_score(self, name: str) -> bool:
        if self.baseline is None or self.family != "multinomial":
            return name == self.baseline
        return name.startswith(f"{self.baseline}.")

    def require_own_model(self, what: str) -> None:
        if not self.switches.own_model:
            raise InputError(
                f"{what} needs algorithm {NEWEST_ALGORITHM}, and this model has {self.algorithm}. "
                f"Move it with: stream-app configure MODEL algorithm={NEWEST_ALGORITHM}"
            )

    def _check_own_model(self) -> None:
        for name in ("baseline", "weight", "label_time"):
            if (value := getattr(self, name)) is not None and not (
                isinstance(value, str) and value
            ):
                raise _bad(name, "the name of a field", value)
        for name, most in (("baseline_inputs", MAX_INPUTS), ("groups", MAX_GROUPS)):
            if "" in (names := getattr(self, name)) or len(names) > most:
                raise _bad(name, f"at most {most} names of fields", list(names))
        if self.baseline in (*self.baseline_inputs, *self.groups, self.weight or ""):
            raise InputError(
                f"{quoted(self.baseline)} is the baseline, so it can have no other use"
            )
        if self.shape is not None and self.shape not in SHAPES:
            raise _bad("shape", f"one of {', '.join(SHAPES)}", self.shape)
        gain: object = self.min_gain
        if isinstance(gain, bool) or not isinstance(gain, Real) or not 0 <= float(gain) < 1:
            raise _bad("min_gain", "a share of the loss, from 0 to below 1", gain)
        self._set("min_gain", float(gain))
        if self.label_delay is not None:
            if not (delay := span_seconds(str(self.label_delay))) >= 0:
                raise _bad("label_delay", 'seconds, or a span such as "2h"', self.label_delay)
            self._set("label_delay", delay)
        for name in (*OWN_MODEL_SETTINGS, *LABEL_SETTINGS):
            if getattr(self, name) != getattr(SelectorSettings, name):
                self.require_own_model(name)

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)


def name_set(names: object, what: str) -> frozenset[str]:
    """Read one name, several, or None for none."""
    if names is None:
        return frozenset()
    if isinstance(names, str):
        return frozenset({names})
    if not isinstance(names, Iterable):
        raise _bad(what, "a list of names", names)
    return frozenset(map(str, names))


def _whole_number(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise _bad(name, f"a whole number of at least {least}", value)
    return int(value)


def fraction(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or value <= 0 or not value <= 1:
        raise _bad(name, "a number above 0 and at most 1", value)
    return float(value)


def _shares(sources: object) -> dict[str, float]:
    if not isinstance(sources, Mapping) or not all(isinstance(n, str) and n for n in sources):
        raise _bad("sources", "a mapping of each source's name to its share", sources)
    for name in (SHARED_ACCOUNT, REVISIT_ACCOUNT):
        if name in sources:
            raise InputError(f"sources: {name!r} is the name of an account that every model has")
    shares = {n: fraction(f"the share of source {quoted(n)}", sources[n]) for n in sorted(sources)}
    total = math.fsum(shares.values())
    if total > 1 + _SHARE_ROUNDING:
        raise InputError(f"the shares of sources must add up to at most 1, not {total:g}")
    return shares


def _bad(name: str, expected: str, value: object) -> InputError:
    return InputError(f"{name} must be {expected}, not {quoted(value)}")
