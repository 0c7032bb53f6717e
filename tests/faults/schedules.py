"""The kinds of schedule, and one by its seed. To see it: python -m tests.faults.schedules SEED"""

import json
import logging
import sys
from unittest.mock import patch

from msgspec.structs import replace

from stream_app.engine.errors import InputError
from stream_app.runtime.journal import transfer
from stream_app.runtime.journal.partition import read_head
from stream_app.runtime.model.served import ServedModel
from stream_app.runtime.ports import Place
from stream_app.runtime.storage import tables
from stream_app.wire.journal import partition_of
from tests.faults import checker
from tests.faults.checker import require
from tests.faults.simulation import MODELS, World
from tests.faults.workload import DEFAULTS, Workload

# Both can be undone, as a newer release or a repair by hand would.
_DAMAGE = {"newer state": b"\x02\x02\x02", "corrupt state": b"\x01\xc1\xc1"}


class Operated(World):
    def order(self, model, action):
        event = {"model": model, "action": action, "id": f"operator-{next(self.tokens)}"}
        self.send([(self.topics.control, json.dumps(event).encode())])

    def halts(self):
        known = checker.listings(self.store, self.settings)
        return {name: each.halt for name, each in known.items() if each.halt}

    def keep_models(self):
        """Send no more orders, since `reset` and `delete` replace a model that is halted."""
        self.workload.orders = False


class LongLife(World):
    """One model gets enough rows to confirm, drift and retire, and to answer from its holdout."""

    def play(self):
        changes = {"window": 400, "holdout": 0.25, "retrain_on": "confirmed"}
        self.settings = replace(self.settings, defaults=DEFAULTS | changes)
        self.workload = Workload(self.topics, MODELS[:1], self.random, scale=25)
        self.send([(self.topics.candidates, b'{"model": "m0", "names": ["a", "b"]}')])
        super().play()


class FailingModel(Operated):
    """One model's code fails half-way through some records, until a release mends it."""

    def play(self):
        self.keep_models()
        victim, apply = self.random.choice(MODELS), ServedModel.apply
        error = self.random.choice((ZeroDivisionError, MemoryError))

        def failing(model, *arguments):
            apply(model, *arguments)
            if model.name == victim and self.random.random() < 0.15:
                self.note("model failure")
                raise error

        self.send(self.workload.opening())
        with patch.object(ServedModel, "apply", failing):
            for _ in range(2):
                self.run(35)
                self.order(victim, "resume")
            self.settle()
        require(self.halts().keys() <= {victim}, f"{victim} took others with it: {self.halts()}")
        self.order(victim, "resume")
        self.settle()
        self.judge()


class DamagedState(Operated):
    """Stored values become unreadable. They are mended, or else Redis is emptied to rebuild."""

    def play(self):
        self.keep_models()
        self.send(self.workload.opening())
        self.run(40)
        self.mishaps += [self.damage_state] * 12
        self.run(60)
        for table in self.store.tables.values():
            for key, value in table.items():
                table[key] = value[3:] if value.startswith(tuple(_DAMAGE.values())) else value
        self.settle()
        if not all(halt.resumable for halt in self.halts().values()):
            self.store.wipe()
        for model in self.halts():
            self.order(model, "resume")
        self.settle()
        self.judge()

    def damage_state(self):
        filled = [table for _, table in sorted(self.store.tables.items()) if table]
        if not filled:
            return False
        table, kind = self.random.choice(filled), self.random.choice(list(_DAMAGE))
        key = self.random.choice(sorted(table))
        if not table[key].startswith(tuple(_DAMAGE.values())):
            table[key] = _DAMAGE[kind] + table[key]
            self.note(kind)
        return None

    def misconfigure_partitions(self):
        return False


class ExpiringJournal(World):
    """The journal's start expires behind the stored state, which costs nothing."""

    def play(self):
        self.mishaps.remove(self.wipe_redis)
        self.mishaps += [self.expire_journal] * 2
        super().play()

    def expire_journal(self):
        self.snapshots.clear()
        for number in range(self.settings.partitions):
            if head := read_head(self.store.tables[number, tables.HEAD]):
                self.log.truncate(Place(self.topics.journal, number), head.offset)


class LostHistory(Operated):
    """Redis and the journal together no longer hold it all, and an operator recovers the models."""

    def play(self):
        self.keep_models()
        self.send(self.workload.opening())
        self.run(50)
        self.settle()
        exports = {name: self._export(name) for name in MODELS}
        self.run(20)
        # A message that is still on its way may follow from what is about to be lost.
        self.in_flight.clear()
        published = checker.check_outputs(self.log, self.settings)
        self._lose()
        self.mishaps.remove(self.misconfigure_partitions)
        self.snapshots.clear()
        self.run(30)
        self.settle()
        running = {event["subject"] for event in published.values()} - self.halts().keys()
        require(not running, f"{running} went on without its history")

        self._recover(exports)
        self.mishaps = [self.rebalance, self.stop_worker, self.roll_back_redis, self.trouble_redis]
        self.snapshots = [self.store.snapshot()]
        self.run(40)
        self.settle()
        for model in MODELS:
            self.order(model, "pause")
        self.settle()
        checker.check_outputs(self.log, self.settings)
        views = [each.view for each in checker.listings(self.store, self.settings).values()]
        require([view.state for view in views] == ["paused"] * len(MODELS), f"{views} did not obey")

    def _export(self, model):
        try:
            return transfer.export_model(self.store, self.settings, model)
        except InputError:
            return None

    def _lose(self):
        way = self.random.choice(("truncated journal", "recreated journal", "both lost"))
        self.note(way)
        if way == "truncated journal":
            for model in MODELS:
                place = Place(self.topics.journal, partition_of(model, self.settings.partitions))
                self.log.truncate(place, self.log.bounds(place)[1])
        else:
            self.log.recreate(self.topics.journal)
        if way != "recreated journal":
            self.store.wipe()

    def _recover(self, exports):
        for model, content in exports.items():
            if content and self.random.random() < 0.5:
                options = {"import_id": model, "replace": True}
                transfer.append_import(self.log, self.settings, model, content, **options)
            else:
                self.order(model, "reset")
        for number in range(self.settings.partitions):
            transfer.append_reopen(self.log, self.settings, number)


_KINDS = (World, World, World, LongLife, ExpiringJournal, FailingModel, DamagedState, LostHistory)


def play(seed):
    """Run one schedule, and give the count of its faults and of what it checked."""
    world = _KINDS[seed % len(_KINDS)](seed)
    try:
        world.play()
    except Exception as error:
        error.add_note(f"Seed {seed}; see it with: python -m tests.faults.schedules {seed}")
        raise
    return world.tally


if __name__ == "__main__":
    logging.basicConfig(level="INFO", format="%(message)s")
    print(play(int(sys.argv[1])))
