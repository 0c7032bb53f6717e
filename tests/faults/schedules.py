"""The kinds of schedule, and one by its seed. To see it: python -m tests.faults.schedules SEED"""

import json
import logging
import math
import sys
from contextlib import ExitStack
from unittest.mock import patch

from msgspec.structs import replace

from stream_app.engine.errors import InputError
from stream_app.runtime.journal import transfer
from stream_app.runtime.journal.opening import read_head
from stream_app.runtime.model.served import ServedModel
from stream_app.runtime.ports import Outgoing, Place
from stream_app.runtime.storage import tables
from stream_app.wire import stored
from stream_app.wire.journal import Record, partition_of
from stream_app.wire.state import Listing, Unsaved
from tests.faults import checker
from tests.faults.fakes import flip_bit
from tests.faults.simulation import MODELS, Killed, World
from tests.faults.violation import require
from tests.faults.workload import DEFAULTS, Workload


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

        most, draw = math.inf, self.random.random

        def failing(model, *arguments):
            apply(model, *arguments)
            if model.name == victim and self.tally["model failure"] < most and draw() < 0.15:
                self.note("model failure")
                raise error

        self.send(self.workload.opening())
        with patch.object(ServedModel, "apply", failing):
            for _ in range(2):
                self.run(35)
                self.order(victim, "resume")
            # After each failure, a copy of a `resume` may send the model through the journal again.
            most = self.tally["model failure"] + 2
            self.settle()
        require(self.halts().keys() <= {victim}, f"{victim} took others with it: {self.halts()}")
        self.order(victim, "resume")
        self.settle()
        self.judge()


class DeadlyRecord(Operated):
    """One record kills every worker that applies it, until the workers get more memory."""

    def play(self):
        self.keep_models()
        victim, apply = self.random.choice(MODELS), ServedModel.apply
        rows = self.random.randint(0, 60)

        def deadly(model, *arguments):
            apply(model, *arguments)
            if model.name == victim and model.state.counts.observations > rows:
                self.note("deadly record")
                raise Killed

        self.send(self.workload.opening())
        with patch.object(ServedModel, "apply", deadly):
            self.run(60)
            self.settle()
        expected = {victim} if self.tally["deadly record"] else set()
        require(self.halts().keys() == expected, f"{victim} is deadly, but {self.halts()} halted")
        self.order(victim, "resume")
        self.settle()
        self.judge()


class DamagedState(Operated):
    """Bits flip in Redis, and the workers mend that by themselves."""

    def play(self):
        self.keep_models()
        self.mishaps.remove(self.misconfigure_partitions)
        self.send(self.workload.opening())
        self.run(40)
        self.mishaps += [self.flip_bit] * 12
        self.run(60)
        self.mishaps = [self.rebalance]
        self.look_everywhere()
        # A worker gives up on a model that it finds damaged again and again at one record.
        for model in self.halts():
            self.note("gave up mending")
            self.order(model, "resume")
        self.look_everywhere()
        self.judge()

    def flip_bit(self):
        return flip_bit(self.store, self.random)

    def look_everywhere(self):
        """Have new workers load every model, and then copy it to a snapshot."""
        self.settings, self.fault_rate = replace(self.settings, snapshot_seconds=1), 0
        while self.workers:
            self.stop_worker()
        for model in MODELS:
            self.order(model, "resume")
        self.settle(snapshots=True)


class ExpiringJournal(World):
    """The journal's start expires behind the stored state, which costs nothing."""

    def play(self):
        self.mishaps.remove(self.wipe_redis)
        self.mishaps += [self.expire_journal] * 2
        super().play()

    def expire_journal(self):
        self.backups.clear()
        for number in range(self.settings.partitions):
            if head := read_head(self.store.tables[number, tables.HEAD]):
                notes = self.store.tables[number, tables.UNSAVED].items()
                needed = [head.offset, *head.behind.values()]
                needed += [stored.load(v, Unsaved, "a note", name).since for name, v in notes]
                for name, value in self.store.tables[number, tables.LISTINGS].items():
                    # The stored state of a model that is being restored is the snapshot's.
                    if stored.load(value, Listing, "a listing", name).restoring:
                        manifest = checker.manifests(self.log, self.settings)[number]
                        if manifest.position(name) < min(needed):
                            self.note("expiry held back by a restore")
                        needed.append(manifest.position(name))
                journal = Place(self.topics.journal, number)
                self.log.truncate(journal, checker.with_pieces(self.log, journal, min(needed)))


class ExpiringRestore(ExpiringJournal):
    """Redis is lost, and the journal expires at every step of the way back."""

    def play(self):
        self.settings, self.mishaps = replace(self.settings, snapshot_seconds=1), [self.rebalance]
        self.send(self.workload.opening())
        self.settle(snapshots=True)
        self.store.wipe()
        # Another model's records move the partition on, past the idle ones' snapshots.
        self.send(Workload(self.topics, ["newcomer", "m5"], self.random).opening())
        for _ in range(40):
            self.step(0.05)
            self.expire_journal()
        self.settle()
        self.judge()


class ShortJournal(World):
    """The journal keeps only what follows the last snapshot, and Redis is often lost."""

    def play(self):
        self.settings = replace(self.settings, snapshot_seconds=1)
        self.mishaps.remove(self.misconfigure_partitions)
        self.mishaps += [self.cut_journal, self.cut_journal, self.lose_both] * 2
        self.send(self.workload.opening())
        self.run(110)
        self.lose_both()
        self.settle(snapshots=True)
        self.judge()

    def cut_journal(self):
        checker.cut_journal(self.log, self.settings)

    def lose_both(self):
        self.cut_journal()
        self.compact_snapshots()
        self.store.wipe()


class LostHistory(Operated):
    """Redis and the journal together no longer hold it all, and an operator recovers the models."""

    def play(self):
        self.keep_models()
        self.settings = replace(self.settings, snapshot_seconds=self.random.choice((1, 300)))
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
        self.backups.clear()
        self.run(30)
        self.settle()
        running = {event["subject"] for event in published.values()} - self.halts().keys()
        require(not running, f"{running} went on without its history")

        self._recover(exports)
        self.mishaps = [self.rebalance, self.stop_worker, self.roll_back_redis, self.trouble_redis]
        self.backups = [self.store.backup()]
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
                # No snapshot has seen this record.
                self.log.append([Outgoing(place, b"", stored.dump(Record("", 1, 2)))])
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


KINDS = (
    *(World, World, ShortJournal, ShortJournal, LongLife, ExpiringJournal),
    *(FailingModel, DeadlyRecord, DamagedState, LostHistory),
)


def play(seed, kind=None):
    """Run one schedule, and give the count of its faults and of what it checked."""
    world = (kind or KINDS[seed % len(KINDS)])(seed)
    try:
        with ExitStack() as patches:
            for name, value in world.scaled_down().items():
                patches.enter_context(patch(f"stream_app.runtime.{name}", value))
            world.play()
    except Exception as error:
        if kind is None:
            error.add_note(f"Seed {seed}; see it with: python -m tests.faults.schedules {seed}")
        raise
    return world.tally


if __name__ == "__main__":
    logging.basicConfig(level="INFO", format="%(message)s")
    print(play(int(sys.argv[1])))
