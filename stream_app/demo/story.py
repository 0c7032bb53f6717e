"""What the demo proposes, and when."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from stream_app.client import Answer, Client
from stream_app.demo.flights import Columns, Flights

MODEL = "arrival_delay"
NOISE_PREFIX = "noise_"
_WINDOW = 10_000  # the service's default
_BLOCK = 1_000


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
        proposals = (
            partial(self._fields, "dep_delay"),
            partial(self._fields, "distance", "year"),
            partial(self._noise, range(1, 11)),
            partial(self._fields, "carrier"),
            partial(self._weather, "visibility", "precipitation"),
            partial(self._fields, "origin", "hour"),
            partial(self._noise, range(11, 21)),
            partial(self._weather, "wind_speed", "humidity"),
            partial(self._expression, "late_and_far", "dep_delay * log(distance)"),
            partial(self._fields, "dest"),
            partial(self._weather, "temperature", "pressure"),
            partial(self._noise, range(21, 31)),
        )
        count = len(self._flights)
        stops = np.linspace(min(_WINDOW, count // 2), count, len(proposals), dtype=int)
        started = time.monotonic()
        for stop, propose in zip(stops.tolist(), proposals, strict=True):
            while self._sent < stop:
                due = started + self._seconds * self._sent / count
                time.sleep(max(0.0, due - time.monotonic()))
                self._check()
                self._send(min(self._sent + _BLOCK, stop))
            yield Chapter(self._sent, *propose())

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

    def _fields(self, *names: str) -> tuple[str, list[Answer]]:
        """Propose columns that every row already carries."""
        return "flight fields", [self._client.propose(MODEL, name) for name in names]

    def _expression(self, name: str, text: str) -> tuple[str, list[Answer]]:
        return f"the expression {text}", [self._client.propose(MODEL, name, expression=text)]

    def _weather(self, *names: str) -> tuple[str, list[Answer]]:
        """Propose columns that the service has not seen, backfilled by row id."""
        columns = {name: self._flights.weather[name] for name in names}
        return "weather, backfilled", self._backfill(columns)

    def _noise(self, numbers: range) -> tuple[str, list[Answer]]:
        """Propose backfills of random numbers: to accept one is a false discovery."""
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
