"""Workers' production code over fake servers, with faults drawn from a seed.

Every call that a worker makes to a server may fail, lose its reply, or be the worker's last. A
worker freezes inside such a call: the rest of the world runs on, nested in it, until it wakes.
"""

import logging
from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import count
from random import Random

from msgspec.structs import astuple, replace

from stream_app.engine.errors import InputError
from stream_app.runtime.journal.layout import check_layout
from stream_app.runtime.model.ledger_shelf import RETENTION, Retention
from stream_app.runtime.node import Node
from stream_app.runtime.ports import Outage, Outgoing
from stream_app.runtime.pump import Pump
from stream_app.settings import Settings
from tests.faults import checker
from tests.faults.fakes import FakeGroup, FakeJobs, FakeLog, FakeStore
from tests.faults.violation import Violation
from tests.faults.workload import DEFAULTS, Workload

log = logging.getLogger(__name__)

MODELS = ("m0", "m1", "m4")
_WORKERS = 3
_SETTLING_STEPS = 3000
_CRAMPED_BYTES = 700
_APPENDS = ("append", "write")
# How likely a fault is at each write. Rare steps get more, and reads, which are many, far fewer.
_WEIGHTS = {
    "append to journal": 1,
    "append to dead-letters": 3,
    "append to decisions": 3,
    "append to retrain": 4,
    "append to snapshots": 0.5,
    "append of a seal": 2,
    "append of tombstones": 2,
    "group commit": 0.5,
    "kafka poll": 0.5,
    "redis claim": 0.5,
    "redis commit": 1,
}


class Killed(BaseException):
    """Ends a worker where it stands. No handler of the worker's catches it."""


class _Connection:
    """One worker's way to a server, on which every call can go wrong."""

    def __init__(self, worker, name, server):
        self._worker, self._name, self._server = worker, name, server

    def __getattr__(self, method):
        call = getattr(self._server, method)
        if method in ("assignment", "rest"):
            return call
        return partial(self._worker.call, self._name, method, call)


class _Worker:
    def __init__(self, world, settings):
        self._world, self.frozen = world, False
        self.feed = world.group.join()
        connect = partial(_Connection, self)
        servers = connect("kafka", world.log), connect("redis", world.store)
        self.jobs = FakeJobs(world.random, lambda: world.now, world.deferral)
        node = Node(settings, *servers, self, lambda: str(next(world.tokens)), jobs=self.jobs)
        self.node = node
        self.pump = Pump(node, connect("group", self.feed), self, lambda: world.now)

    def step(self):
        while self.jobs.waiting and self._world.random.random() < 0.6:
            self.jobs.run_one()
        self.pump.step()
        self._world.tally["steps with held rows"] += bool(self.node._intake.held)
        unsaved = any(each._unsaved for each in self.node._journals())
        self._world.tally["steps with unsaved models"] += unsaved

    def call(self, server, method, call, *arguments):
        world = self._world
        step = self._name_step(server, method, arguments)
        weight = _WEIGHTS.get(step, 0.05)
        fault = None
        if world.random.random() < world.fault_rate * weight:
            faults = ["kill before", "kill after", "freeze before", "freeze after"]
            faults += ["refusal", "lost reply"] + ["part", "late arrival"] * (method in _APPENDS)
            faults += ["doubtful reply"] * (method == "write")
            fault = world.random.choice(faults)
            world.note(f"{fault}: {step}")
        self._interrupt(fault, "before")
        if fault == "part":
            call(_prefixes(arguments[0], world.random))
        elif fault == "late arrival":
            world.in_flight.append(_prefixes(arguments[0], world.random))
        elif fault != "refusal" and not (world.broker_down and server != "redis"):
            result = call(*arguments)
            self._interrupt(fault, "after")
            if fault == "doubtful reply":
                return []
            if fault != "lost reply":
                return result
            if server == "redis" and world.random.random() < 0.5:
                return call(*arguments)  # Its client tries once more by itself.
        if (server, method) == ("group", "commit"):
            return False
        raise Outage("redis" if server == "redis" else "kafka", "no answer")

    def damaged(self):
        self._world.tally["damage found"] += 1

    def dead_letter(self, reason):
        """Metrics are not judged here."""

    outage = committed = skipped = dead_letter

    def _interrupt(self, fault, when):
        if fault == f"kill {when}":
            raise Killed
        if fault == f"freeze {when}" and not any(each.frozen for each in self._world.workers):
            self.frozen = True
            self._world.group.expel(self.feed)
            self._world.run(self._world.random.randint(5, 40))
            self.frozen = False

    def _name_step(self, server, method, arguments):
        if method in _APPENDS and (first := arguments[0][0]).place.topic.endswith("snapshots"):
            if first.value is None:
                return "append of tombstones"
            if first.key.endswith(b"/seal"):
                return "append of a seal"
        if method in _APPENDS:
            return f"append to {arguments[0][0].place.topic.split('.')[-1]}"
        return f"{server} {method}"


def _prefixes(messages, random):
    """What a failed append may leave: in each partition, the start of its share."""
    stopped, kept = set(), []
    for message in messages:
        if message.place in stopped or random.random() < 0.4:
            stopped.add(message.place)
        else:
            kept.append(message)
    return kept


class World:
    """A schedule of the faults that the service must ride out with no operator."""

    def __init__(self, seed):
        self.random, self.now, self.tokens = Random(seed), 1_700_000_000.0, count()
        seconds = self.random.choice((1, 1, 3, 300))
        gather, save = (self.random.choice(each) for each in ((0, 2, 12), (0, 2, 120, 120)))
        lazily = {"snapshot_seconds": seconds, "gather_seconds": gather, "save_seconds": save}
        self.settings = Settings(partitions=2, defaults=DEFAULTS, **lazily)
        self.deferral = self.random.choice((0, 0.2, 0.5))
        self.topics = own = self.settings.own_topics
        self.sources = [own.observations, own.candidates, own.control]
        self.log, self.store = FakeLog(lambda: self.now), FakeStore()
        for topic in astuple(own):
            self.log.create(topic, self.settings.partitions)
        # A third of the schedules have records in pieces, and events in parts.
        self.cramped = seed % 3 == 0
        self.group = FakeGroup(self.log, [*self.sources, own.journal], self.random)
        self.workload = Workload(own, MODELS, self.random)
        self.workers, self.in_flight, self.backups = [], [], []
        self.fault_rate, self.broker_down = self.random.choice((0.03, 0.08, 0.15)), False
        self.tally, self.earlier_inputs = Counter(), {}
        self.mishaps = [
            self.rebalance,
            self.stop_worker,
            self.stop_broker,
            self.trouble_redis,
            self.roll_back_redis,
            self.wipe_redis,
            self.compact_snapshots,
            self.abort_transaction,
            self.recreate_source,
            self.add_partition,
            self.misconfigure_partitions,
            # With both, nothing could know that the input had not been read.
            self.random.choice((self.expire_offsets, self.expire_input)),
        ]

    def scaled_down(self):
        """Give limits so small that these few rows meet them."""
        draw, own = self.random.choice, self.topics
        kept = draw((4, 1000))
        if self.cramped:
            written = own.journal, own.decisions, own.retrain, own.dead_letters
            self.log.limits = dict.fromkeys(written, 2048 + _CRAMPED_BYTES)
        return {
            "snapshots.topic._PIECE_BYTES": draw((2000, 10**6)),
            "snapshots.topic._PIECES_A_WRITE": 4,
            "snapshots.pages._PAGE_BYTES": draw((3000, 10**6)),
            "journal.rounds._AT_ONCE": 1 + self.cramped,
            "journal.mending._STEP_BYTES": draw((3000, 10**6)),
            "journal.lanes._READ_BYTES": draw((3000, 10**6)),
            "capacity._QUEUED_BYTES": draw((4000, 10**6, 10**6)),
            "capacity._SMALL_BYTES": draw((1000, 10**6)),
            # Workers die so often here that three would meet at one harmless record by chance.
            "journal.attempts._MOST_NOTES": 7,
            "trickle._STREAK": draw((1, 1, 2)),
            "trickle._LONGEST_REST": 1.5,
            "trickle._HELD_BYTES": draw((5000, 10**6)),
            "intake._FEW_ROWS": draw((4, 16)),
            "ports._SURE_BYTES": _CRAMPED_BYTES if self.cramped else 10**6,
            "ports.parts._PART_BYTES": 100,
            "journal.gathering._RECENT_BYTES": 2000,
            "model.ledger_shelf.VOLUME_ENTRIES": draw((2, 5)),
            "model.ledger_shelf.RETENTION": dict.fromkeys(RETENTION, Retention(kept, 10**6)),
        }

    def play(self):
        self.send(self.workload.opening())
        self.run(90)
        self.settle()
        self.judge()

    def judge(self):
        whole = self.log.untruncated()
        self.tally += checker.check(whole, self.store, self.settings, earlier=self.earlier_inputs)

    def run(self, steps):
        for _ in range(steps):
            draw = self.random.random
            if draw() < 0.2:
                self.send(self.workload.take(1))
            if draw() < 0.04:
                self.backups.append(self.store.backup())
            if draw() < 0.1:
                mishap = self.random.choice(self.mishaps)
                if mishap() is not False:
                    self.note(mishap.__name__.replace("_", " "))
            if draw() < 0.15:
                self.broker_down, self.store.trouble = False, None
            if self.in_flight and draw() < 0.1:
                self.log.append(self.in_flight.pop(0))
            self.step(self.random.choice((0.01, 0.05, 0.3)))

    def step(self, seconds):
        self.now += seconds
        if len(self.workers) < _WORKERS and self.random.random() < 0.4:
            changes = self.random.choice(({}, {"initial_wealth": 0.2, "min_rows": 35}))
            defaults, memory = self.settings.defaults | changes, self.random.choice((0, 512, 512))
            settings = replace(self.settings, defaults=defaults, memory_mib=memory)
            self.workers.append(_Worker(self, settings))
        if awake := [worker for worker in self.workers if not worker.frozen]:
            worker = self.random.choice(awake)
            try:
                worker.step()
            except Killed:
                self._remove(worker)

    def settle(self, snapshots=False):
        """End all faults, and run until no work is left, not even for `snapshots`."""
        rate, self.fault_rate, self.broker_down, self.store.trouble = (
            self.fault_rate,
            0,
            False,
            None,
        )
        while self.in_flight:
            self.log.append(self.in_flight.pop(0))
        # Offsets that expired are committed again only by a new assignment.
        self.group.rebalance()
        for _ in range(_SETTLING_STEPS // 10):
            for _ in range(10):
                self.step(0.3)
            left = checker.unsettled(self.log, self.store, self.settings)
            if snapshots and not left:
                left = checker.unsaved(self.log, self.store, self.settings)
            if not left:
                break
        checker.require(not left, f"it never settled: {left}")
        self.fault_rate = rate

    def send(self, events):
        for topic, value in events:
            place = self.random.choice(checker.places(self.log, topic))
            self.log.append([Outgoing(place, None, value)])

    def note(self, fault):
        log.info("%.2f %s", self.now % 1000, fault)
        self.tally[fault] += 1

    def rebalance(self):
        self.group.rebalance()

    def stop_worker(self):
        if not (awake := [worker for worker in self.workers if not worker.frozen]):
            return False
        worker = self.random.choice(awake)
        self._remove(worker)
        return None

    def stop_broker(self):
        self.broker_down = True

    def trouble_redis(self):
        self.store.trouble = self.random.choice(("down", "full", "read-only"))

    def roll_back_redis(self):
        if not self.backups:
            return False
        return self.store.roll_back(self.random.choice(self.backups))

    def wipe_redis(self):
        self.store.wipe()

    def compact_snapshots(self):
        for place in checker.places(self.log, self.topics.snapshots):
            self.log.compact(place)

    def abort_transaction(self):
        self.log.abort(self._any_source(), b"aborted")

    def expire_offsets(self):
        self.log.bookmarks.clear()

    def expire_input(self):
        place = self._any_source()
        mark = self.log.bookmark(place)
        if mark is None or mark.topic_id != self.log.describe([place.topic])[place.topic].id:
            return False
        return self.log.truncate(place, self.random.randint(*self.log.bounds(place)))

    def recreate_source(self):
        self.earlier_inputs |= checker.read_inputs(self.log.untruncated(), self.settings)
        self.log.recreate(self.random.choice(self.sources))

    def add_partition(self):
        self.log.add_partition(self.random.choice(astuple(self.topics)))
        self.group.rebalance()

    def misconfigure_partitions(self):
        """A worker with another count must not start, even if Redis is empty."""
        if not checker.read_topic(self.log, self.topics.journal) or self.store.trouble:
            return False
        with suppress(InputError):
            wrong = replace(self.settings, partitions=self.random.choice((1, 3)))
            check_layout(wrong, self.store, self.log)
            raise Violation("a worker with another partition count would have started")
        return None

    def _any_source(self):
        return self.random.choice(checker.source_places(self.log, self.settings))

    def _remove(self, worker):
        self.workers.remove(worker)
        self.group.expel(worker.feed)
