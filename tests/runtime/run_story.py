"""A seeded story of single rows and requests, which can be told with its rows cut into any runs."""

from collections import deque
from itertools import repeat

import msgspec
import numpy as np

from stream_app.engine.columns import as_cells
from stream_app.runtime.model.announcer import Outbox
from stream_app.runtime.model.served import ServedModel
from stream_app.runtime.storage import tables
from stream_app.wire import stored
from stream_app.wire.state import Aged, WaitingRow
from tests.runtime.rig import Rig

CHOICES = {
    "window": [40, 90, 300, 2_000],
    "holdout": [0, 0, 0.3],
    "groups": [[], [], ["user"]],
    "weight": [None, None, "w"],
    "revisit": [False, True],
    "interactions": [False, False, True],
    "max_waiting": [3, 25, 2_000_000],
    "label_seconds": [0, 6, 6, 1_000, 1_000, 1_000],
    "max_cells": [100_000, 40_000_000],
    "backfill_seconds": [0, 4, 30],
    "pending_seconds": [20, 400],
}
_FORMULAS = [
    "rare * late",
    "a * never",
    "e0 + rare",
    "x * a",
    'mean(b, by=user, over="30s")',
    'hidden + fill(mean(b, by=user, over="20s"), 0) / 9',
    'hidden + count(over="5s") / 9 + fill(max(target(), over="3s"), 0) / 99',
    'last(target(), by=user, over="1h")',
    'count(by=user, over="20s") + late',
]
_ROWS, _USERS = 9_000, 60


class Story:
    """`scenes` has each topic's name with its events, and the seconds that then pass."""

    def __init__(self, seed, scenes=16, **settings):
        rng = self._rng = np.random.default_rng(seed)
        drawn = {name: each[rng.integers(len(each))] for name, each in CHOICES.items()}
        fixed = {"min_rows": 40, "label_delay": 0, "disclosure": "full", "retrain_seconds": 2}
        self.settings = drawn | fixed | settings
        self._has_classes = settings.get("family") == "binomial"
        names = ["a", "b", "rare", "late", "weak", "x", "hidden"]
        self._values = dict(zip(names, rng.normal(size=(len(names), _ROWS)), strict=True))
        self._users, self._levels = rng.integers(_USERS, size=_ROWS), rng.normal(size=_USERS)
        effects = np.array([1, 1, 1, 1, 0.4, 1, 2]) @ np.array(list(self._values.values()))
        self._y = effects + self._levels[self._users] + rng.normal(size=_ROWS) / 4
        self._end, self._late = 0, deque()
        self.scenes = []
        for scene in range(scenes):
            for _ in range(rng.integers(3)):
                self.scenes.append((*self._request(), 0))
            events = self._rows(int(rng.choice([3, 8, 30, 120])), has_late=scene > 3)
            self.scenes.append(("observations", events, float(rng.choice([0, 1, 5]))))

    def _rows(self, count, has_late):
        rng, events = self._rng, []
        late, delay = rng.choice([0, 0, 0.5, 1]), rng.choice([0, 5, 30])
        updates, essays = rng.choice([0, 0, 0.3]), rng.choice([0, 0.7])
        while len(events) < count:
            if rng.random() < updates and self._end:
                row = int(rng.integers(max(0, self._end - 110), self._end))
                event = self._row(row, has_late, 0) | {"time": 1.6e9 + row + rng.integers(9)}
                events.append({k: v for k, v in event.items() if k == "id" or rng.random() < 0.6})
                continue
            event, self._end = self._row(self._end, has_late, essays), self._end + 1
            kind = rng.random()
            if kind < 0.02:  # As a class it is a stray one, and too many of those stop all tests.
                event["y"] = event["y"] if self._has_classes and kind > 0.006 else "refused"
            elif kind < 0.04:
                del event["id"]
            elif kind < 0.045:
                event = {"features": {"a": [1, 2, 3], "rare": [0, None, 1]}}
                event["y"] = ["up", "down", "up"] if self._has_classes else [1, 2, 3]
            elif rng.random() < late:
                half = "y" if rng.random() < 0.8 else "features"
                self._late.append({"id": event["id"], half: event.pop(half)})
            events.append(event)
            for _ in range(min(2, len(self._late) - delay)):
                events.append(self._late.popleft())
        return events

    def _row(self, row, has_late, essays):
        rng, shares = self._rng, {"rare": 0.3, "late": has_late, "x": 0.02, "b": 0.97}
        features = {
            name: round(float(values[row]), 2)
            for name, values in self._values.items()
            if rng.random() < shares.get(name, 1)
        }
        features["w"] = int(rng.choice([1, 2, 0, -1], p=[0.5, 0.45, 0.04, 0.01]))
        features["word"] = "up " if self._values["b"][row] > 0 else "down"
        if rng.random() < 0.95:
            features["user"] = f"u{self._users[row]}"
        if rng.random() < essays:
            features["essay"] = f"{row:x<9000}"
        if rng.random() < 0.01:
            features[str(rng.choice(["weak", "b"]))] = [None, "n/a", "odd"][rng.integers(3)]
        y = round(float(self._y[row]), 2)
        if self._has_classes:
            y = "up" if y > 0 else "down"
        declared = {"categorical": ["rare"]} if rng.random() < 0.002 else {}
        return {"id": row, "time": 1.6e9 + row, "y": y, "features": features, **declared}

    def _request(self):
        rng = self._rng
        kind = rng.random()
        if kind < 0.3:
            names = ["a", "b", "rare", "late", "weak", "word", "never", "x"]
            return "candidates", [{"names": rng.permutation(names)[: rng.integers(1, 6)].tolist()}]
        if kind < 0.55:
            formula = {"name": f"e{rng.integers(3)}", "expression": str(rng.choice(_FORMULAS))}
            return "candidates", [formula]
        if kind < 0.8:
            start = max(0, self._end + int(rng.integers(-100, 30)))
            ids = np.arange(start, start + rng.choice([45, 70, 200]))
            ids = rng.permutation(ids) if rng.random() < 0.25 else ids
            values = self._values["x"][ids].round(2).tolist()
            return "candidates", [{"name": "x", "ids": ids.tolist(), "values": values}]
        if kind < 0.9:
            count = int(rng.choice([25, _USERS]))
            table = {"ids": [f"u{each}" for each in range(count)], "on": "user"}
            table |= {"name": "level", "values": self._levels[:count].tolist()}
            return "candidates", [{"name": "level"}, table][-rng.integers(1, 3) :]
        changes = (
            {"weight": [None, "w"][rng.integers(2)]},
            {"holdout": float(rng.choice([0.1, 0.4]))},
        )
        orders = [{"action": "configure", "settings": each} for each in changes]
        orders += [{"action": "pause"}, {"action": "resume"}, {"action": "resume"}]
        return "control", [orders[rng.integers(len(orders))]]


def tell(settings, scenes, sizes, restarts=False):
    """Send the events of each scene in runs of these sizes."""
    rig, sizes = Rig(**settings), iter(sizes)
    rig._tokens = repeat(0)  # The holdout's seed is one of them.
    rig.order("resume")
    for topic, events, seconds in scenes:
        start = 0
        while start < len(events):
            run = events[start : (start := start + next(sizes))]
            rig.send(getattr(rig.topics, topic), *({"model": "m", **each} for each in run))
        rig.wait(seconds)
        if restarts:
            rig.restart()
            rig.settle()
    return rig


def outcome(rig):
    """Give all that was published, and all that the model holds, less how that is laid out."""
    model = ServedModel("m", rig.store, 0, Outbox())
    model.load()
    state = msgspec.to_builtins(model.state)
    for part, names in (
        (state, ["chunks"]),
        (state["holdout"], ["chunks"]),
        (state["waiting"], ["first_rank", "oldest"]),
    ):
        for name in names:
            del part[name]
    kept = {
        kind: rig.store.tables[0, tables.model_table(kind, "m")] for kind in tables.CONTENT_TABLES
    }
    waiting = {
        key: stored.load(value, Aged[WaitingRow], "a waiting row", key)
        for key, value in kept[tables.WAITING].items()
    }
    letters = rig.events(rig.topics.dead_letters)
    return {
        "decisions": _once(rig.events(rig.topics.decisions)),
        "retrains": _once(rig.events(rig.topics.retrain)),
        "dead letters": sorted(_once(letters), key=lambda each: each["id"]),
        # As JSON, one NaN equals another.
        "state": _through_json(state),
        "waiting": _through_json(waiting),
        "window": _cells(model.selector.window),
        "holdout": _cells(model._holdout.window),
    } | {kind: kept[kind] for kind in kept.keys() - {tables.ROWS, tables.HELD_OUT, tables.WAITING}}


def _once(events):
    return list({each["id"]: each for each in events}.values())


def _through_json(value):
    return msgspec.json.decode(msgspec.json.encode(value))


def _cells(window):
    columns = {"y": window.y, "time": window.times, "sent": window.sent}
    columns |= {name: window.column(name) for name in window.names}
    return {"ids": window.ids} | {name: as_cells(each).tolist() for name, each in columns.items()}
