"""Events that are valid, but as awkward as the limits allow. Each method sends one kind."""

import json
from collections import Counter
from collections.abc import Iterable

import numpy as np

from stream_app.runtime.ports import Place
from stream_app.wire import limits
from tests.service.harness import Service
from tests.service.test_fetching import send_zstd

_LONG = ("long-0", "long-1", "long-2")
_LONG_ROWS, _FIELDS = 200_000, 20


class AwkwardWorkload:
    def __init__(self, service: Service, seed: int) -> None:
        self._service, self._client = service, service.client
        self._random = np.random.default_rng(seed)
        self.sent = Counter[str]()
        self.latest = "prepare"
        self._models: list[str] = []
        self._round: list[int] = []
        self._kinds = [
            *(self.long_window, self.row_of_new_fields, self.wide_block, self.sparse_rows),
            *(self.compressed_backlog, self.many_levels, self.long_texts, self.many_models),
            *(self.many_pending, self.many_candidates, self.many_expressions, self.late_labels),
            *(self.huge_window, self.embedding),
        ]

    def prepare(self) -> None:
        for model in _LONG:
            self._client.configure(model, window=_LONG_ROWS)
            self._observe(model, _LONG_ROWS, _FIELDS)
        self._client.configure("huge", window=limits.WINDOW)

    def send_next(self) -> None:
        """Every kind comes once in each round, in a random order."""
        if not self._round:
            self._round = list(self._random.permutation(len(self._kinds)))
        kind = self._kinds[self._round.pop()]
        self.latest = kind.__name__
        kind()
        self.sent[kind.__name__] += 1

    def long_window(self) -> None:
        self._observe(self._long(), 50_000, _FIELDS)

    def huge_window(self) -> None:
        self._observe("huge", 400_000, _FIELDS)
        self._propose("huge", name=f"x{self._random.integers(_FIELDS)}")

    def row_of_new_fields(self) -> None:
        names = (f"new{number}" for number in self._random.permutation(1900)[:1000])
        self._rows([{"model": self._long(), "y": 1.0, "features": dict.fromkeys(names, 1.0)}])

    def wide_block(self) -> None:
        self._observe("wide", 2000, limits.COLUMNS)
        self._propose("wide", names=[f"x{j}" for j in range(limits.COLUMNS)])

    def sparse_rows(self) -> None:
        fields = self._random.integers(limits.COLUMNS, size=(3000, 5))
        self._rows(
            {"model": "sparse", "y": self._random.normal(), "features": {f"s{j}": 1 for j in row}}
            for row in fields
        )

    def compressed_backlog(self) -> None:
        """Each message is a few kilobytes that expand to 7.3 MB."""
        event = json.dumps({"model": "padded", "y": 1.0, "features": {"a": 2.0}})
        value = (event[:-1] + " " * 7_300_000 + "}").encode()
        place = Place(self._service.topics.observations, 0)
        count = 40 if self.sent["compressed_backlog"] else 320
        send_zstd(self._service.settings, place, [value] * count)

    def many_levels(self) -> None:
        levels = [f"level {number}" for number in self._random.integers(10**9, size=50_000)]
        self._client.observe(self._long(), self._random.normal(size=len(levels)), {"code": levels})
        self._propose(self._long(), name="code")

    def long_texts(self) -> None:
        texts = [self._random.bytes(limits.TEXT_LENGTH // 2).hex() for _ in range(600)]
        self._client.observe("texts", self._random.normal(size=len(texts)), {"text": texts})
        self._propose("texts", name="text")

    def many_models(self) -> None:
        names = [f"small-{len(self._models) + number}" for number in range(200)]
        self._models += names
        y, x = self._random.normal(size=(2, 300)).round(3).tolist()
        self._rows({"model": name, "y": y, "features": {"x": x}} for name in names)
        orders = ({"model": name, "action": "delete"} for name in names[::4])
        self._service.send(self._service.topics.control, *orders)

    def many_pending(self) -> None:
        model, numbers = self._long(), self._random.integers(10**9, size=300)
        events = ({"model": model, "name": f"absent{number}"} for number in numbers)
        self._service.send(self._service.topics.candidates, *events)

    def many_candidates(self) -> None:
        ids, batch = [f"r{number}" for number in range(200)], self._random.integers(10**9)
        self._client.configure("backfilled", min_rows=100)
        self._client.observe("backfilled", self._random.normal(size=len(ids)), ids=ids)
        values = self._random.integers(100, size=(limits.EVENT_CANDIDATES, len(ids))).tolist()
        names = [f"c{batch}-{number}" for number in range(len(values))]
        self._propose("backfilled", names=names, ids=ids, values=values)

    def many_expressions(self) -> None:
        model, pairs = self._long(), self._random.integers(_FIELDS, size=(100, 2))
        shift = self._random.integers(10**6)
        events = (
            {"model": model, "name": f"e{shift}-{k}", "expression": f"x{i} * x{j} + {shift}"}
            for k, (i, j) in enumerate(pairs)
        )
        self._service.send(self._service.topics.candidates, *events)

    def late_labels(self) -> None:
        batch = self._random.integers(10**9)
        ids = [f"{batch}-{number}" for number in range(50_000)]
        self._client.observe("late", None, self._features(len(ids), _FIELDS), ids=ids)
        self._client.observe("late", self._random.normal(size=len(ids) // 2), ids=ids[::2])

    def embedding(self) -> None:
        features = {"emb": self._random.normal(size=(3000, 768))}
        self._client.observe("embedded", self._random.normal(size=3000), features)
        self._propose("embedded", name="emb", vector=True)

    def _long(self) -> str:
        return _LONG[self._random.integers(len(_LONG))]

    def _features(self, rows: int, fields: int) -> dict[str, np.ndarray]:
        return {f"x{j}": self._random.normal(size=rows) for j in range(fields)}

    def _observe(self, model: str, rows: int, fields: int) -> None:
        features = self._features(rows, fields)
        y = features["x0"] + features["x1"] + self._random.normal(size=rows)
        self._client.observe(model, y, features)

    def _rows(self, events: Iterable[dict[str, object]]) -> None:
        self._service.send(self._service.topics.observations, *events)

    def _propose(self, model: str, **event: object) -> None:
        self._service.send(self._service.topics.candidates, {"model": model, **event})
