"""A seeded mix of all that users send, as (topic, bytes) in the order of sending."""

import json
from itertools import count

from stream_app.engine.config import SHARED_ACCOUNT

DEFAULTS = {
    "window": 80,
    "min_rows": 30,
    "pending_seconds": 4,
    "backfill_seconds": 1,
    "label_seconds": 4,
    "retrain_on": "accepted",
    "retrain_seconds": 0.5,
}

_DRIFT_ROW = 2500
_SOURCES = (None, "people")
_REVISIONS = ("a + b", "a + 0.9 * b", "0.9 * a + b", "a * b")
_AGGREGATES = ('mean(a, by=shop, over="5s")', 'max(b, over="2s")', 'count(by=kind, over="1s")')
_CARRIED = ("a", "b", "kind", "shop")
_SHOPS = 60
_ACTIONS = {
    "configure": 3,
    "evaluate": 2,
    "pause": 1,
    "resume": 2,
    "reset": 1,
    "release": 1,
    "delete": 1,
    "transfer": 2,
}
_BAD = (b"", b"not json", b"[1]", b'{"model": ""}', b'{"model": "m0", "y": 1, "typo": 2}', b"\xff")


class Workload:
    """With `orders`, control events are among them. `scale` multiplies the size of blocks."""

    def __init__(self, topics, models, random, *, scale=1):
        self.orders = True
        self._random, self._topics = random, topics
        self._authors = [_Author(name, topics, random, scale) for name in models]

    def opening(self):
        """Give each model enough rows for a test."""
        return [event for author in self._authors for event in author.block(40)]

    def take(self, least):
        events = []
        while len(events) < least:
            author = self._random.choice(self._authors)
            weights = {
                author.block: 3,
                author.rows: 3,
                author.unlabelled: 2,
                author.labels: 2,
                author.field: 2,
                author.backfill: 3,
                author.early_backfill: 1,
                author.parts: 1,
                author.repeat: 2,
                author.check: 2,
                author.replace: 3,
                author.table: 3,
                author.aggregate: 2,
                author.order: 2 * self.orders,
                author.adopt: 2 * self.orders,
                author.retire: self.orders,
                self._bad: 1,
            }
            events += self._random.choices(list(weights), list(weights.values()))[0]()
        return events

    def _bad(self):
        own = self._topics
        topic = self._random.choice((own.observations, own.candidates, own.control))
        return [(topic, self._random.choice(_BAD))]


class _Author:
    """One model's producer. Its target is a + b + hidden + its shop's size + noise, at first."""

    def __init__(self, model, topics, random, scale):
        self._scale = scale
        self._model, self._topics, self._random = model, topics, random
        self._rows, self._sent, self._unlabelled = [], 0, []
        self._ids, self._repeatable = count(), []
        self._checked, self._asker, self._source = ["a"], {}, None
        self._sizes = [self._noise() for _ in range(_SHOPS)]

    def block(self, size=None):
        rows = self._next_rows(self._scale * (size or self._random.randint(2, 25)))
        features = {name: [row[name] for row in rows] for name in _CARRIED}
        ids, y = [row["id"] for row in rows], [row["y"] for row in rows]
        return [self._event("observations", ids=ids, y=y, features=features)]

    def rows(self):
        return [self._row(row, y=row["y"]) for row in self._next_rows(self._random.randint(1, 4))]

    def unlabelled(self):
        rows = self._next_rows(self._random.randint(1, 3))
        self._unlabelled += rows
        return [self._row(row) for row in rows]

    def labels(self):
        due, self._unlabelled = self._unlabelled[:3], self._unlabelled[3:]
        return [self._event("observations", id=row["id"], y=row["y"]) for row in due]

    def field(self):
        choices = (
            {"name": self._random.choice(("a", "b", "kind", "absent"))},
            {"names": ["b", "kind", "a"]},
            {"name": f"e{next(self._ids)}", "expression": "a * b"},
        )
        return self._keep(
            [self._event("candidates", id=self._id(), **self._random.choice(choices))]
        )

    def backfill(self):
        # With no id, it is named by its position, and a second copy would be a new candidate.
        event_id = self._random.choice((self._id(), self._id(), None))
        events = self._backfill(self._rows[max(0, self._sent - 60) : self._sent], event_id, 1)
        return events if event_id is None else self._keep(events)

    def early_backfill(self):
        self._make_rows(self._sent + 25)
        rows = self._rows[max(0, self._sent - 15) : self._sent + 25]
        return self._keep(self._backfill(rows, self._id(), 1))

    def parts(self):
        events = self._backfill(self._rows[max(0, self._sent - 60) : self._sent], self._id(), 3)
        self._random.shuffle(events)
        return self._keep(events[: self._random.choice((2, 3, 3, 3))])

    def check(self):
        if self._random.random() < 0.5:
            self._checked.append(name := self._random.choice("ab"))
            events = [self._event("candidates", id=self._id(), name=name, check=True)]
        else:
            rows = self._rows[max(0, self._sent - 60) : self._sent]
            events = self._backfill(rows, self._id(), 1, check=True)
            self._checked.append(json.loads(events[0][1])["name"])
        return self._keep(events)

    def replace(self):
        """Give one name a definition, and later others, at once or by way of a check."""
        expression, check = self._random.choice(_REVISIONS), self._random.random() < 0.3
        self._checked += ["revised"] * check
        fields = {"name": "revised", "expression": expression, "replace": True, "check": check}
        return self._keep([self._event("candidates", id=self._id(), **fields)])

    def table(self):
        """Propose, check, replace or update the shops' sizes, in one part or two."""
        random, event_id = self._random, self._id()
        name, parts = random.choice(("size", "dated")), random.choice((1, 2))
        asked = random.choice(({}, {}, {}, {"check": True}, {"replace": True}))
        asked |= {"check": True} if random.random() < 0.15 else {}
        self._checked += [name] * ("check" in asked)
        shops, events = random.sample(range(_SHOPS), random.choice((10, 50, _SHOPS))), []
        since = random.randint(1, 5)
        for part in range(parts):
            some = shops[part::parts]
            fields = {"ids": [f"s{shop}" for shop in some], "part": part, "parts": parts}
            fields["values"] = [self._sizes[shop] + self._noise() / 8 for shop in some]
            fields |= {"as_of": [since] * len(some)} if name == "dated" else {}
            events += [
                self._event("candidates", id=event_id, name=name, on="shop", **fields, **asked)
            ]
        return self._keep(events)

    def aggregate(self):
        """It comes inside a formula that may well be accepted, so that its facts are kept."""
        expression = f"a + b + fill({self._random.choice(_AGGREGATES)}, 0) / 100"
        fields = {"name": "lately", "expression": expression, "replace": True}
        return self._keep([self._event("candidates", id=self._id(), **fields)])

    def adopt(self):
        return self._about("adopt", self._checked[-2:])

    def retire(self):
        return self._about("retire", ["a", "b", "revised", "size", "lately", self._checked[-1]])

    def repeat(self):
        return self._random.choice(self._repeatable) if self._repeatable else []

    def order(self):
        (action,) = self._random.choices(list(_ACTIONS), list(_ACTIONS.values()))
        changes = ({"max_bid": 0.02}, {"revisit": True}, {"interactions": True}, {"window": 70})
        giver, taker = self._random.sample((SHARED_ACCOUNT, *_SOURCES[1:]), 2)
        details = {
            "configure": {"settings": self._random.choice(changes)},
            "evaluate": {"features": ["a", "b"]},
            "release": {"name": "a"},
            "transfer": {"giver": giver, "taker": taker, "share": 0.3},
        }
        events = [self._event("control", id=self._id(), action=action, **details.get(action, {}))]
        return events if action == "delete" else self._keep(events)

    def _about(self, action, names):
        name = self._random.choice(names)
        return self._keep([self._event("control", id=self._id(), action=action, name=name)])

    def _backfill(self, rows, event_id, parts, **more):
        name, real = f"x{next(self._ids)}", self._random.random() < 0.3
        return [
            self._event(
                "candidates",
                id=event_id,
                name=name,
                ids=[row["id"] for row in rows[part::parts]],
                values=[row["hidden"] if real else self._noise() for row in rows[part::parts]],
                part=part,
                parts=parts,
                **more,
            )
            for part in range(parts)
        ]

    def _row(self, row, **label):
        features = {name: row[name] for name in _CARRIED}
        return self._event("observations", id=row["id"], features=features, **label)

    def _next_rows(self, size):
        self._sent += size
        self._make_rows(self._sent)
        return self._rows[self._sent - size : self._sent]

    def _make_rows(self, total):
        while len(self._rows) < total:
            row = {name: self._noise() for name in ("a", "b", "hidden")}
            drifted = len(self._rows) > _DRIFT_ROW
            shop = self._random.randrange(_SHOPS)
            usual = sum(row.values()) + self._sizes[shop] + self._noise() / 2
            row |= {"y": round(5 * row["hidden"] if drifted else usual, 3), "shop": f"s{shop}"}
            self._rows.append(
                row | {"id": f"r{len(self._rows)}", "kind": self._random.choice("pq")}
            )

    def _noise(self):
        return round(self._random.gauss(0, 1), 3)

    def _id(self):
        """Begin a new request, from somebody."""
        number, choice = next(self._ids), self._random.choice
        self._asker = {"by": choice((None, "ann", "Zoë")), "ref": choice((None, f"#{number}"))}
        self._source = choice(_SOURCES)
        return f"c{number}"

    def _keep(self, events):
        self._repeatable.append(events)
        return events

    def _event(self, topic, **fields):
        fields |= {} if topic == "observations" else self._asker
        fields |= {"source": self._source} if topic == "candidates" else {}
        return getattr(self._topics, topic), json.dumps({"model": self._model, **fields}).encode()
