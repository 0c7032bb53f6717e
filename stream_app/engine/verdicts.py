"""The answers to a proposal, kept in columns, and the sentences that explain them."""

from collections.abc import Callable, Iterator, Sequence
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
    """Only `accepted` and `rejected` move wealth. Only the service answers `pending`."""

    ACCEPTED = "accepted"
    REJECTED = "rejected"
    PENDING = "pending"
    SKIPPED = "skipped"
    HELD = "held"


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


_TESTED = {
    Code.NOT_SIGNIFICANT: Status.REJECTED,
    Code.SIGNIFICANT: Status.ACCEPTED,
    Code.SUSPECTED_LEAK: Status.HELD,
}
_STATUSES = np.array([_TESTED.get(code, Status.SKIPPED) for code in Code], dtype=object)
_WORDS = np.array([code.name.lower() for code in Code], dtype=object)

_REASONS = {
    Code.NOT_SIGNIFICANT: "No clear gain over the selected features on {rows:,} rows. {reach}",
    Code.SIGNIFICANT: "It improves the fit on {rows:,} rows, at a bid of {bid}.",
    Code.SUSPECTED_LEAK: (
        "With it the model explains nearly all of the target, which suggests a leak. If it is "
        "known before the target is, release it, or propose it with leaks allowed."
    ),
    Code.ALREADY_SELECTED: "A feature of this name is already selected.",
    Code.ALL_MISSING: "It is missing in all {rows:,} rows. Check its name, and that rows carry it.",
    Code.CONSTANT: "It is constant over these {rows:,} rows. Propose it again once it varies.",
    Code.REDUNDANT: "It is redundant: the selected features already determine it.",
    Code.RARE_LEVELS: (
        f"Its levels are too rare to compare: that takes a level with {MIN_GROUP_ROWS} rows, and "
        f"{MIN_GROUP_ROWS} rows outside it. Group the levels, or wait for more rows."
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
        "The model is full: it has as many features, selected or held, as max_features allows, or "
        f"this one would take it past {MAX_TERMS:,} coefficients."
    ),
    Code.NO_BUDGET: (
        "All of the model's wealth belongs to named sources. Propose it from one of them."
    ),
    Code.NAME_IN_USE: (
        "Rows carry a field of this name, with other values, which stand. Propose these values "
        "under another name, or propose the field itself with no values."
    ),
}


@dataclass(frozen=True)
class Verdict:
    name: str
    status: Status
    code: str
    reason: str
    bid: float
    """0 for a skipped candidate."""
    p_value: float
    """1 for a skipped candidate. A rejected one's is rough: testing stops once it cannot pass."""
    wealth: float
    """The model's total, after this candidate."""
    rows: int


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
        self.notes: dict[int, str] = {}
        """Sentences to add to some of the reasons."""

    @cached_property
    def status(self) -> NDArray[Any]:
        return _STATUSES[self.codes]

    @cached_property
    def code(self) -> NDArray[Any]:
        """One word for each reason, such as "constant"."""
        return _WORDS[self.codes]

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
            _WORDS[self.codes[index]],
            self._reason(index),
            float(self.bid[index]),
            float(self.p_value[index]),
            float(self.wealth[index]),
            int(self.rows[index]),
        )

    def __iter__(self) -> Iterator[Verdict]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        counts = {status: np.count_nonzero(self.status == status) for status in Status}
        return f"Verdicts({', '.join(f'{n:,} {status}' for status, n in counts.items() if n)})"

    def _reason(self, index: int) -> str:
        code, bid = int(self.codes[index]), float(self.bid[index])
        shape = int(self.rows[index]), int(self.freedom[index]), int(self.degrees[index])
        reason = _sentence(code, f"{bid:.2g}", *shape)
        return f"{reason} {self.notes[index]}" if index in self.notes else reason


def copy_verdicts(source: Verdicts, into: Verdicts, indices: NDArray[np.int64]) -> None:
    """Write the first of the source's verdicts, less their notes, at the given indices."""
    for name, values in vars(Verdicts([])).items():
        if isinstance(values, np.ndarray):
            getattr(into, name)[indices] = getattr(source, name)[: len(indices)]


# Bids are given to two digits, so long runs of rejections share one sentence.
@lru_cache(maxsize=1024)
def _sentence(code: int, bid: str, rows: int, freedom: int, degrees: int) -> str:
    reach = ""
    if code == Code.NOT_SIGNIFICANT:
        gain = smallest_gain(float(bid), freedom, degrees)
        reach = f"At a bid of {bid}, " + (
            f"nothing that explains under {100 * gain:.2g}% of the remaining variance "
            "could have passed."
            if gain < 0.99
            else "no effect of any size could have passed with so few rows."
        )
    return _REASONS[Code(code)].format(rows=rows, bid=bid, reach=reach)


def smallest_gain(bid: float, freedom: int, degrees: int = 1) -> float:
    """Give the least share of the remaining variance that a candidate must explain to pass."""
    return float(special.chdtri(degrees, bid)) / freedom
