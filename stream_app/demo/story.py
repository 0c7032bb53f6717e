"""What the demo's team deploys and proposes, and when."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_app.client import Answer, Client
from stream_app.demo.booster import Booster
from stream_app.demo.flights import Columns, Flights
from stream_app.engine.config import SHARED_ACCOUNT
from stream_app.engine.explore.live import EXPLORE_ACCOUNT
from stream_app.wire.views import ModelView

MODEL = "arrival_delay"
NOISE_PREFIX = "noise_"
FIRST_INPUTS = ("dep_delay", "distance", "hour", "origin", "carrier")
_AIRCRAFT, _LANDED = "tailnum", "landed"
_TRAINING_FLIGHTS = 18_000  # three weeks
_WINDOW = 10_000  # the service's default
_BLOCK = 1_000
_POLL_SECONDS = 0.1

_DEPLOYER: dict[str, Any] = {"by": "deploy-job"}

_Step = tuple[str, list[Answer]]


@dataclass(frozen=True)
class Chapter:
    """One thing that the team does, and the service's answers."""

    flights_flown: int
    action: str
    answers: list[Answer]
    expressions: Mapping[str, str]
    """Of the features that were invented."""


class Story:
    """Deploys a model, logs the later flights with its scores, and stops now and then to propose.

    It takes about `seconds`. `look` gives the service's view of the model. `check` raises if the
    service has died, which sending alone would not notice.
    """

    def __init__(
        self,
        client: Client,
        flights: Flights,
        seconds: float,
        look: Callable[[], ModelView],
        check: Callable[[], None],
    ) -> None:
        self._check, self._look = check, look
        self._client = client
        self._flights = flights
        self._seconds = seconds
        self._carried = flights.fields | {_LANDED: flights.landed}
        del self._carried["dest_backlog"]  # It is left for `explore` to invent its like.
        self._inputs = list(FIRST_INPUTS)
        self._expressions: dict[str, str] = {}
        self._pull_requests = count(101)
        self._first = self._flown = min(_TRAINING_FLIGHTS, len(flights) // 4)

    def __iter__(self) -> Iterator[Chapter]:
        steps: tuple[Callable[[], _Step], ...] = (
            partial(self._echoes, log_distance="log(distance)", delay_squared="dep_delay ** 2"),
            partial(self._fields, "dest", "padding", "year"),
            partial(self._noise, range(1, 11), by_aircraft=False),
            self._explore,
            partial(self._noise, range(11, 21), by_aircraft=True),
            partial(self._weather, "visibility", "precipitation"),
            partial(self._noise, range(21, 26), by_aircraft=False),
            self._redeploy,
            partial(self._weather, "wind_speed", "humidity"),
            partial(self._noise, range(26, 31), by_aircraft=True),
            self._declare_inputs,
            partial(self._weather, "temperature", "pressure"),
        )
        started, total = time.monotonic(), len(self._flights)
        yield Chapter(self._flown, *self._deploy(), {})
        stops = np.linspace(min(self._first + _WINDOW, total // 2), total, len(steps), dtype=int)
        for stop, step in zip(stops.tolist(), steps, strict=True):
            while self._flown < stop:
                due = started + self._seconds * self._flown / total
                time.sleep(max(0.0, due - time.monotonic()))
                self._check()
                self._send(min(self._flown + _BLOCK, stop))
            # A candidate has its own topic, and would overtake rows that are still on their way.
            while self._look().counts.observations < self._flown - self._first:
                self._check()
                time.sleep(_POLL_SECONDS)
            yield Chapter(self._flown, *step(), self._expressions)

    def _send(self, stop: int) -> None:
        rows = slice(self._flown, stop)
        self._client.observe(
            MODEL,
            self._flights.arrival_delay[rows],
            {name: column[rows] for name, column in self._carried.items()},
            ids=self._flights.ids[rows],
            times=self._flights.times[rows],
        )
        self._flown = stop

    def _train(self) -> str:
        """Train on the latest flights. Only later ones are sent, so each score is out of sample."""
        rows = slice(max(0, self._flown - _TRAINING_FLIGHTS), self._flown)
        inputs = {name: self._carried[name][rows] for name in self._inputs}
        # Trees predict the time that is lost after leaving, since they cannot follow a line.
        late_to_leave = self._carried["dep_delay"]
        booster = Booster(inputs, (self._flights.arrival_delay - late_to_leave)[rows])
        self._carried["score"] = late_to_leave + booster.predict(self._carried)
        return f"boosted trees, trained on {rows.stop - rows.start:,} flights"

    def _deploy(self) -> _Step:
        trees = self._train()
        self._client.configure(
            MODEL, baseline="score", baseline_inputs=self._inputs, groups=[_AIRCRAFT], **_DEPLOYER
        )
        return (
            f"Deploying {trees} with {', '.join(self._inputs)}. Each later flight carries their "
            f"score, which is the baseline. Flights are grouped by aircraft ({_AIRCRAFT})."
        ), []

    def _redeploy(self) -> _Step:
        # These trees read only what the flights carry, and no invention.
        if not (confirmed := [name for name in self._look().confirmed if name in self._carried]):
            return "No feature is confirmed yet, so the deployed model stays.", []
        self._inputs += confirmed
        return (
            f"Redeploying {self._train()}, now with {', '.join(confirmed)} too. The service is "
            "not told: it sees only the new scores."
        ), []

    def _declare_inputs(self) -> _Step:
        self._client.configure(MODEL, baseline_inputs=self._inputs, **_DEPLOYER)
        return f"Setting baseline_inputs to {', '.join(self._inputs)}.", []

    def _explore(self) -> _Step:
        self._client.configure(MODEL, label_time=_LANDED, **_DEPLOYER)
        self._client.transfer(MODEL, SHARED_ACCOUNT, EXPLORE_ACCOUNT, share=0.25, **_DEPLOYER)
        found = self._client.explore(MODEL, max_features=1, **self._asker("dee"))
        action = (
            "Exploring, with a quarter of the wealth. A flight's delay counts once it has landed. "
            + ("The best that it invents from the fields:" if found else "It finds nothing.")
        )
        self._expressions |= {answer.name: text for answer, text in found if text}
        return action, [answer for answer, _ in found]

    def _fields(self, *names: str) -> _Step:
        """Propose columns that every row already carries."""
        asker = self._asker("ana")
        answers = [self._client.propose(MODEL, name, **asker) for name in names]
        return "Proposing flight fields:", answers

    def _echoes(self, **expressions: str) -> _Step:
        """Propose what the deployed model knows already, in another form."""
        propose, asker = self._client.propose, self._asker("ben")
        answers = [propose(MODEL, n, expression=e, **asker) for n, e in expressions.items()]
        return "Proposing formulas of the deployed model's own inputs:", answers

    def _weather(self, *names: str) -> _Step:
        """Propose columns that the service has not seen, backfilled by row id."""
        columns = {name: self._flights.weather[name] for name in names}
        return "Proposing weather, backfilled:", self._backfill(columns, **self._asker("chi"))

    def _noise(self, numbers: range, *, by_aircraft: bool) -> _Step:
        """Propose backfills of random numbers: to accept one is a false discovery."""
        draws: NDArray[np.intp] = np.arange(len(self._flights))
        if by_aircraft:
            draws = np.unique(self._carried[_AIRCRAFT].astype(str), return_inverse=True)[1]
        columns = {
            f"{NOISE_PREFIX}{number:02}": np.random.default_rng(number).normal(size=len(draws))[
                draws
            ]
            for number in numbers
        }
        unit = "aircraft" if by_aircraft else "flight"
        answers = self._backfill(columns, by="generator", ref=f"noise for each {unit}")
        return f"Proposing pure noise, one number for each {unit}:", answers

    def _asker(self, person: str) -> dict[str, Any]:
        return {"by": person, "ref": f"PR {next(self._pull_requests)}"}

    def _backfill(self, columns: Columns, **asker: Any) -> list[Answer]:
        rows = slice(max(self._first, self._flown - _WINDOW), self._flown)
        recent = {name: column[rows] for name, column in columns.items()}
        answers = self._client.propose_many(MODEL, recent, ids=self._flights.ids[rows], **asker)
        # The model needs an accepted feature's values from now on, so later rows carry them.
        for answer in answers:
            if answer.status == "accepted":
                self._carried[answer.name] = columns[answer.name]
        return answers
