"""A rig's model, fed with rows whose effects a test chooses."""

import numpy as np

from stream_app.runtime.journal.audit import audit_partition
from tests.runtime.rig import Rig


class Fed(Rig):
    def __init__(self, **defaults):
        super().__init__(**{"window": 1000, **defaults})
        self.rng, self.sent = np.random.default_rng(0), 0

    def draw(self, count, noise=1.0, **effects):
        columns = {name: self.rng.normal(size=count) for name in effects}
        y = noise * self.rng.normal(size=count) + sum(effects[n] * columns[n] for n in effects)
        self.sent += count
        return {
            "ids": list(range(self.sent - count, self.sent)),
            "y": y.tolist(),
            "features": {name: column.tolist() for name, column in columns.items()},
        }

    def feed(self, count, **effects):
        rows = self.draw(count, **effects)
        self.observe(**rows)
        return rows

    @property
    def retrains(self):
        return self.data(self.topics.retrain)

    def told(self, cause):
        return [
            (answer["name"], answer["status"])
            for decision in self.decisions
            if decision["cause"] == cause
            for answer in decision["candidates"]
        ]

    def assert_replays(self):
        (finding,) = audit_partition(self, self.settings, 0, "m", None)
        published = {
            e["id"] for t in (self.topics.decisions, self.topics.retrain) for e in self.events(t)
        }
        assert (finding.refuted, finding.confirmed) == ([], len(published))
