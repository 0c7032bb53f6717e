"""What the demo proposes, and when."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from stream_app.client import Answer, Client
from stream_app.demo.flights import Columns, Flights

MODEL = "arrival_delay"
NOISE_PREFIX = "noise_"
_WINDOW = 10_000  # the service's default
_BLOCK = 1_000


@dataclass(frozen=True)
class _Fields:
    """Columns that every row already carries."""

    names: tuple[str, ...]


@dataclass(frozen=True)
class _Weather:
    """Columns that the service has not seen, backfilled by row id."""

    names: tuple[str, ...]


@dataclass(frozen=True)
class _Noise:
    """Backfills of random numbers: to accept one is a false discovery."""

    numbers: range


@dataclass(frozen=True)
class _Computed:
    name: str
    text: str


_Step = _Fields | _Weather | _Noise | _Computed
_PROPOSALS: tuple[_Step, ...] = (
    _Fields(("dep_delay",)),
    _Fields(("distance", "year")),
    _Noise(range(1, 11)),
    _Fields(("carrier",)),
    _Weather(("visibility", "precipitation")),
    _Fields(("origin", "hour")),
    _Noise(range(11, 21)),
    _Weather(("wind_speed", "humidity")),
    _Computed("late_and_far", "dep_delay * log(distance)"),
    _Fields(("dest",)),
    _Weather(("temperature", "pressure")),
    _Noise(range(21, 31)),
)


@dataclass(frozen=True)
class Chapter:
    """One proposal and its answers."""

    flights_sent: int
    proposed: str
    answers: list[Answer]


class Story:
    """Sends the flights over about `seconds`, and stops now and then to propose features.

    `check` raises if the service has died, which sending alone would not notice.
    """

    def __init__(
        self, client: Client, flights: Flights, seconds: float, check: Callable[[], None]
    ) -> None:
        self._check = check
        self._client = client
        self._flights = flights
        self._seconds = seconds
        self._carried = dict(flights.fields)
        self._sent = 0

    def __iter__(self) -> Iterator[Chapter]:
        count = len(self._flights)
        stops = np.linspace(min(_WINDOW, count // 2), count, len(_PROPOSALS), dtype=int)
        started = time.monotonic()
        for stop, proposal in zip(stops.tolist(), _PROPOSALS, strict=True):
            while self._sent < stop:
                due = started + self._seconds * self._sent / count
                time.sleep(max(0.0, due - time.monotonic()))
                self._check()
                self._send(min(self._sent + _BLOCK, stop))
            yield Chapter(self._sent, *self._propose(proposal))

    def _send(self, stop: int) -> None:
        rows = slice(self._sent, stop)
        self._client.observe(
            MODEL,
            self._flights.arrival_delay[rows],
            {name: column[rows] for name, column in self._carried.items()},
            ids=self._flights.ids[rows],
            times=self._flights.times[rows],
        )
        self._sent = stop

    def _propose(self, proposal: _Step) -> tuple[str, list[Answer]]:
        match proposal:
            case _Fields(names):
                return "flight fields", [self._client.propose(MODEL, name) for name in names]
            case _Computed(name, text):
                return f"the expression {text}", [
                    self._client.propose(MODEL, name, expression=text)
                ]
            case _Weather(names):
                columns = {name: self._flights.weather[name] for name in names}
                return "weather, backfilled", self._backfill(columns)
            case _Noise(numbers):
                count = len(self._flights)
                columns = {
                    f"{NOISE_PREFIX}{number:02}": np.random.default_rng(number).normal(size=count)
                    for number in numbers
                }
                return "pure noise, backfilled", self._backfill(columns)

    def _backfill(self, columns: Columns) -> list[Answer]:
        rows = slice(max(0, self._sent - _WINDOW), self._sent)
        recent = {name: column[rows] for name, column in columns.items()}
        answers = self._client.propose_many(MODEL, recent, ids=self._flights.ids[rows])
        # The model needs an accepted feature's values from now on, so later rows carry them.
        for answer in answers:
            if answer.status == "accepted":
                self._carried[answer.name] = columns[answer.name]
        return answers
