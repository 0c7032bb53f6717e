"""The answers to a proposal, kept in columns, and the sentences that explain them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, StrEnum, auto
from functools import cached_property, lru_cache
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import NDArray
from scipy import special

from stream_app.engine.config import MAX_TERMS, MIN_GROUP_ROWS, MIN_ROWS

_T = TypeVar("_T")


class Status(StrEnum):
    """Only the service answers `pending`, and only a check `passed`."""

    ACCEPTED = "accepted"
    REJECTED = "rejected"
    PENDING = "pending"
    SKIPPED = "skipped"
    HELD = "held"
    PASSED = "passed"


class Code(IntEnum):
    """Why a candidate has its status. In a verdict it appears as its name in lower case."""

    NOT_SIGNIFICANT = 0
    SIGNIFICANT = auto()
    SUSPECTED_LEAK = auto()
    ALREADY_SELECTED = auto()
    ALL_MISSING = auto()
    CONSTANT = auto()
    REDUNDANT = auto()
    RARE_LEVELS = auto()
    TOO_FEW_VALUES = auto()
    TOO_FEW_ROWS = auto()
    TOO_FEW_POSITIVES = auto()
    CONSTANT_TARGET = auto()
    EXACT_FIT = auto()
    MODEL_FULL = auto()
    NO_BUDGET = auto()
    NAME_IN_USE = auto()
    ECHO = auto()
    RESERVED = auto()
    PASSED = auto()
    ADOPTED = auto()
    NOT_JOINED = auto()
    TOO_LARGE = auto()
    TOPPED_UP = auto()


class Veto(IntEnum):
    """What rejected a candidate that the textbook test would have accepted."""

    NONE = 0
    TIME = auto()
    ENTITIES = auto()
    REPEATED_VALUES = auto()
    UNEQUAL_NOISE = auto()
    FEW_ROWS = auto()
    NARROW = auto()
    ABSORBED = auto()
    MIN_GAIN = auto()


_TESTED = {
    Code.NOT_SIGNIFICANT: Status.REJECTED,
    Code.SIGNIFICANT: Status.ACCEPTED,
    Code.SUSPECTED_LEAK: Status.HELD,
    Code.PASSED: Status.PASSED,
    Code.ADOPTED: Status.ACCEPTED,
}
_STATUSES = np.array([_TESTED.get(code, Status.SKIPPED) for code in Code], dtype=object)
_WORDS = np.array([code.name.lower() for code in Code], dtype=object)
_VETO_WORDS = np.array([veto.name.lower() if veto else None for veto in Veto], dtype=object)
_GAINING = (Code.SIGNIFICANT, Code.PASSED, Code.ADOPTED)
_BELOW_MIN_GAIN = "below_min_gain"


@dataclass(frozen=True, eq=False)
class Advice:
    """The parts of reasons that name an action or a setting. These are a live model's."""

    allow_leak: str = "release it, or propose it with leaks allowed"
    all_missing: str = "Check its name, and that rows carry it."
    constant: str = "Propose it again once it varies."
    more_rows: str = "wait for more rows"
    more_time: str = "A window that spans more time"
    as_category: str = "propose it as a category"
    groups: str = "groups"
    baseline_inputs: str = "baseline_inputs"
    min_gain: str = "min_gain"
    max_features: str = "max_features"


_REASONS = {
    Code.NOT_SIGNIFICANT: "No clear gain over the selected features on {rows:,} rows. {reach}",
    Code.SIGNIFICANT: "It improves the fit on {rows:,} rows, at a bid of {bid}.",
    Code.PASSED: "It improves the fit on {rows:,} rows, at a bid of {bid}, and can be adopted.",
    Code.ADOPTED: "It passed its check on {rows:,} rows, beside the same selected features.",
    Code.SUSPECTED_LEAK: (
        "With it the model explains nearly all of the target, which suggests a leak. If it is "
        "known before the target is, {advice.allow_leak}."
    ),
    Code.ALREADY_SELECTED: "A feature of this name is already selected.",
    Code.ALL_MISSING: "It is missing in all {rows:,} rows. {advice.all_missing}",
    Code.CONSTANT: "It is constant over these {rows:,} rows. {advice.constant}",
    Code.REDUNDANT: "It is redundant: the selected features already determine it.",
    Code.RARE_LEVELS: (
        f"Its levels are too rare to compare: that takes a level with {MIN_GROUP_ROWS} rows, and "
        f"{MIN_GROUP_ROWS} rows outside it. Group the levels, or {{advice.more_rows}}."
    ),
    Code.TOO_FEW_VALUES: f"Too few rows have a value for it: a test needs {MIN_ROWS}.",
    Code.TOO_FEW_ROWS: (
        f"Too few rows: it has {{rows:,}}, and a test needs {MIN_ROWS}, and more than "
        f"{MIN_GROUP_ROWS} beyond the model's coefficients."
    ),
    Code.TOO_FEW_POSITIVES: (
        f"Too few positives: the target has two values, and a test needs {MIN_GROUP_ROWS} rows "
        "of each."
    ),
    Code.CONSTANT_TARGET: (
        "The target is constant over these {rows:,} rows, so there is nothing to explain. A binary "
        f"target needs {MIN_GROUP_ROWS} positives."
    ),
    Code.EXACT_FIT: "The selected features fit the target exactly, so nothing is left to explain.",
    Code.MODEL_FULL: (
        "The model is full: it has as many features, selected or held, as {advice.max_features} "
        f"allows, or this one would take it past {MAX_TERMS:,} coefficients."
    ),
    Code.NO_BUDGET: (
        "Its source has no wealth: all of it belongs to other sources. Propose it from one of "
        "them, or transfer some."
    ),
    Code.NAME_IN_USE: "The name is in use, and what has it stands.",
    Code.NOT_JOINED: "No row gets a value from the table.",
    Code.TOO_LARGE: "The model has no room for it.",
    Code.TOPPED_UP: "It is in the model or held already, so this is an update, and no test.",
    Code.ECHO: (
        "It is an echo: the baseline or its inputs already determine nearly all of it, so the "
        "deployed model has what it says."
    ),
    Code.RESERVED: (
        "The model's settings name it as the baseline, one of its inputs, a group or the weight, "
        "so it is no candidate."
    ),
}

_VETOED = "It would pass on {rows:,} independent, equally noisy rows, but "
_VETOES = {
    Veto.TIME: _VETOED + (
        "it and the target both move slowly from row to row, so these rows hold too few separate "
        "episodes to rule out chance. {advice.more_time} would settle it. If the rows "
        "are sorted by entity, name that in {advice.groups}."
    ),
    Veto.ENTITIES: _VETOED + (
        "rows of one entity are not separate evidence, and there are too few entities to rule out "
        "chance. More entities would settle it; more rows of the same ones would not."
    ),
    Veto.REPEATED_VALUES: _VETOED + (
        "rows that share a value of it err together, as one customer's or one hour's rows do, and "
        "it has too few such values to rule out chance. More entities, or more time, would settle "
        "it. If the values are codes, {advice.as_category}."
    ),
    Veto.UNEQUAL_NOISE: _VETOED + (
        "the target is noisiest just where it varies most, so chance could give as much. More "
        "rows would settle it, and so might its logarithm or its rank."
    ),
    Veto.FEW_ROWS: _VETOED + (
        "the evidence rests on a few rows, with rare or extreme values. More rows like those "
        "would settle it."
    ),
    Veto.NARROW: (
        "On {rows:,} rows it passes the textbook test too narrowly to pass the guard, which found "
        "no marked dependence. More rows would settle it."
    ),
    Veto.ABSORBED: (
        "It helps on the older of these {rows:,} rows, but the baseline has changed since, and now "
        "holds what it says. If the deployed model uses it, add it to {advice.baseline_inputs}."
    ),
    Veto.MIN_GAIN: "It improves the fit on {rows:,} rows, but by less than {advice.min_gain} asks.",
}  # fmt: skip


@dataclass(frozen=True)
class Verdict:
    name: str
    status: Status
    code: str
    reason: str
    bid: float
    """0 for a skipped candidate, and for an adoption that needed no test."""
    p_value: float
    """1 for a skipped candidate. A rejected one's is rough: testing stops once it cannot pass."""
    wealth: float
    """The model's total, after this candidate."""
    rows: int
    gain: float = 0.0
    """The estimated share of the model's loss that it saves."""
    gain_interval: tuple[float, float] | None = None
    """A 95% interval for the gain of a candidate that passed its test."""
    veto: str | None = None
    """What rejected it, if the textbook test would not have."""


class LazySequence(Sequence[_T]):
    """A list whose items are made when they are asked for."""

    def __init__(self, length: int, make: Callable[[int], _T]) -> None:
        self._indices = range(length)
        self._make = make

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, index: int) -> _T: ...
    @overload
    def __getitem__(self, index: slice) -> list[_T]: ...
    def __getitem__(self, index: int | slice) -> _T | list[_T]:
        if isinstance(index, slice):
            return list(map(self._make, self._indices[index]))
        return self._make(self._indices[index])

    def __iter__(self) -> Iterator[_T]:
        return map(self._make, self._indices)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple | LazySequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"[{', '.join(map(repr, self[:10]))}{', ...' if len(self) > 10 else ''}]"


class Verdicts:
    """One verdict for each candidate, as columns. Index or iterate to get each as a `Verdict`."""

    advice = Advice()

    def __init__(self, names: Sequence[str]) -> None:
        count = len(names)
        self.names = names
        self.bid = np.zeros(count)
        self.p_value = np.ones(count)
        self.wealth = np.zeros(count)
        self.rows = np.zeros(count, dtype=np.int64)
        self.codes = np.zeros(count, dtype=np.uint8)
        """Each candidate's `Code`."""
        self.degrees = np.ones(count, dtype=np.int64)
        """Each test's degrees of freedom."""
        self.freedom = np.ones(count, dtype=np.int64)
        """The residual's degrees of freedom at each test."""
        self.gain = np.zeros(count)
        """The estimated share of the model's loss that each saves."""
        self.gain_low, self.gain_high = np.full(count, np.nan), np.full(count, np.nan)
        """A 95% interval for the gain, or NaN where the candidate did not pass its test."""
        self.vetoes = np.zeros(count, dtype=np.uint8)
        """Each candidate's `Veto`."""
        self.notes: dict[int, str] = {}
        """Sentences to add to some of the reasons."""

    @cached_property
    def status(self) -> NDArray[Any]:
        return _STATUSES[self.codes]

    @cached_property
    def code(self) -> NDArray[Any]:
        """One word for each reason, such as "constant"."""
        words = _WORDS[self.codes]
        words[self.vetoes == Veto.MIN_GAIN] = _BELOW_MIN_GAIN
        return words

    @cached_property
    def veto(self) -> NDArray[Any]:
        """One word for what vetoed each, such as "entities", or None."""
        return _VETO_WORDS[self.vetoes]

    @property
    def reason(self) -> Sequence[str]:
        """Sentences to act on. None reveals a rejected candidate's sign, statistic or p-value."""
        return LazySequence(len(self), self._reason)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Verdict:
        index = range(len(self))[index]
        return Verdict(
            self.names[index],
            _STATUSES[self.codes[index]],
            _BELOW_MIN_GAIN if self.vetoes[index] == Veto.MIN_GAIN else _WORDS[self.codes[index]],
            self._reason(index),
            float(self.bid[index]),
            float(self.p_value[index]),
            float(self.wealth[index]),
            int(self.rows[index]),
            float(self.gain[index]),
            self.interval(index),
            _VETO_WORDS[self.vetoes[index]],
        )

    def having(self, *statuses: Status) -> NDArray[np.bool_]:
        """Mark the verdicts with any of these statuses."""
        return np.array([status in statuses for status in _STATUSES])[self.codes]

    def add_notes(self, notes: Mapping[int, str]) -> None:
        for index, note in notes.items():
            self.notes[index] = f"{self.notes[index]} {note}" if index in self.notes else note

    def interval(self, index: int) -> tuple[float, float] | None:
        low, high = float(self.gain_low[index]), float(self.gain_high[index])
        return None if math.isnan(low) else (low, high)

    def __iter__(self) -> Iterator[Verdict]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        counts = {status: np.count_nonzero(self.status == status) for status in Status}
        return f"Verdicts({', '.join(f'{n:,} {status}' for status, n in counts.items() if n)})"

    def _reason(self, index: int) -> str:
        code, bid = int(self.codes[index]), float(self.bid[index])
        shape = int(self.rows[index]), int(self.freedom[index]), int(self.degrees[index])
        if veto := int(self.vetoes[index]):
            reason = _VETOES[Veto(veto)].format(rows=shape[0], advice=self.advice)
        else:
            reason = _sentence(code, f"{bid:.2g}", *shape, self.advice)
        return self._with_details(reason, index) if code or self.notes else reason

    def _with_details(self, reason: str, index: int) -> str:
        sentences = [reason]
        if self.codes[index] in _GAINING and (interval := self.interval(index)):
            low, gain, high = (f"{100 * n:g}%" for n in rounded_gain(self.gain[index], *interval))
            sentences.append(f"It saves about {gain} of the loss ({low} to {high}).")
        return " ".join([*sentences, self.notes[index]] if index in self.notes else sentences)


def rounded_gain(gain: float, low: float, high: float) -> tuple[float, float, float]:
    """Give the low end, the gain and the high end, to a digit of the interval's half width."""
    scale = 10 ** -math.floor(math.log10(max(high - low, 1e-6) / 2))
    ends = math.floor(low * scale) / scale, math.ceil(high * scale) / scale
    # A gain that is clearly above 0 gets the digit that shows it.
    low = ends[0] or math.floor(low * scale * 10) / (scale * 10)
    return low, max(round(gain * scale) / scale, low), ends[1]


def copy_verdicts(source: Verdicts, into: Verdicts, indices: NDArray[np.int64]) -> None:
    """Write the first of the source's verdicts at the given indices."""
    into.add_notes({int(indices[at]): note for at, note in source.notes.items()})
    for name, values in vars(Verdicts([])).items():
        if isinstance(values, np.ndarray):
            getattr(into, name)[indices] = getattr(source, name)[: len(indices)]


# Bids are given to two digits, so long runs of rejections share one sentence.
@lru_cache(maxsize=1024)
def _sentence(code: int, bid: str, rows: int, freedom: int, degrees: int, advice: Advice) -> str:
    reach = ""
    if code == Code.NOT_SIGNIFICANT:
        gain = smallest_gain(float(bid), freedom, degrees)
        reach = f"At a bid of {bid}, " + (
            f"nothing that explains under {100 * gain:.2g}% of the remaining variance "
            "could have passed."
            if gain < 0.99
            else "no effect of any size could have passed with so few rows."
        )
    return _REASONS[Code(code)].format(rows=rows, bid=bid, reach=reach, advice=advice)


def smallest_gain(bid: float, freedom: int, degrees: int = 1) -> float:
    """Give the least share of the remaining variance that a candidate must explain to pass."""
    return float(special.chdtri(degrees, bid)) / freedom
