"""A partition's models between two commits: which records each has yet to apply, and who is next.

Each model's work runs as a job, one at a time. The loop waits a moment for a job, which is enough
for nearly all. A longer one goes on in the background, and its result joins a later commit.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import TypeAlias

from msgspec.structs import replace

from stream_app.runtime.capacity import Capacity, Demand, Loaded
from stream_app.runtime.journal import admission
from stream_app.runtime.journal.apply import HISTORY_LOST, Applier, Journal, MemoryLost, Update
from stream_app.runtime.journal.attempts import Attempts
from stream_app.runtime.journal.lanes import FEW_BYTES, Lane, Lanes, model_of, size_of
from stream_app.runtime.journal.unsaved import UnsavedModels
from stream_app.runtime.ports import Message, TableWrite
from stream_app.wire.limits import MIB
from stream_app.wire.state import Attempt, Head, Listing, Output
from stream_app.wire.stored import Damaged, holds_only_rows

_PATIENCE_SECONDS = 0.03
_TURN_SECONDS = 0.08
# These are in CPU time. A job ends after the record that uses up its share.
_SLOW_SECONDS, _JOB_SECONDS = 0.25, 1.0
# A model's next job counts as having come this many times its last one's CPU time later.
_DEFERENCE = 100
# Models that have had no turn yet count as having come this far apart, so others can go between.
_NEWCOMER_SECONDS = 0.02
_BATCH_BYTES = 32 * MIB
# Format 1 does not say how large a model is.
_UNKNOWN_BYTES = 64 * MIB

Job: TypeAlias = Callable[[], Callable[[], None]]
"""Work for any thread. It changes nothing shared, and gives what the loop must then do."""


@dataclass
class Batch:
    """What the next commit holds."""

    listings: dict[str, Listing] = field(default_factory=dict)
    writes: list[TableWrite] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    loaded: dict[str, Loaded] = field(default_factory=dict)
    nbytes: int = 0
    journalled_at: float | None = None
    """When the oldest of its records was appended."""

    def note_time(self, message: Message) -> None:
        time = (message.timestamp or 0) / 1000
        self.journalled_at = min(time, self.journalled_at or time)


class Scheduler:
    def __init__(
        self,
        journal: Journal,
        head: Head,
        listings: dict[str, Listing],
        capacity: Capacity,
        attempts: Attempts,
        unsaved: UnsavedModels,
    ) -> None:
        self._journal, self._capacity, self._attempts = journal, capacity, attempts
        self.head, self.listings, self._unsaved = replace(head), listings, unsaved
        self._lanes = Lanes({name: Lane(offset) for name, offset in head.behind.items()})
        self._jobs: dict[str, Future[Callable[[], None]]] = {}
        self._errands: dict[str, Job] = {}
        self._batch: Batch | None = None
        self._turns: dict[str, float] = {}
        self._newest_turn = 0.0
        self._slow: set[str] = set()
        self._beyond_mending: set[str] = set()
        self.horizon = 0
        """The records before this offset may have been applied before, by any worker."""
        self.mend: Callable[[str, Damaged], bool] = lambda name, error: False

    @property
    def offset(self) -> int:
        """The next record to receive."""
        return self.head.offset

    @property
    def busy(self) -> bool:
        return bool(self._lanes or self._jobs or self._errands or self._batch or self._unsaved.due)

    @property
    def models_behind(self) -> int:
        return len(self._lanes)

    def position(self, name: str) -> int:
        return self._lanes[name].position if name in self._lanes else self.offset

    def slowest(self) -> int:
        """Every model is done with the records before this offset."""
        return min((lane.position for lane in self._lanes.values()), default=self.offset)

    def receive(self, messages: Sequence[Message], end: int) -> None:
        """Take the records from `offset` on. It moves to `end`, unless one of them has to wait."""
        head, start, batch = self.head, self.offset, self.open_batch()
        for message in messages:
            name = model_of(message)
            if name not in self.listings:
                if name and admission.must_wait(self.listings, len(self._lanes)):
                    end = message.offset
                    break
                listing, letters = admission.admit(self._journal, head, self.listings, message)
                batch.outputs += letters
                if listing is None:
                    continue
                self.change(name, Update(listing))
            is_next = name not in self._lanes and message.offset >= self.listings[name].offset
            if is_next and not self._postpone(name, message):
                self._lanes[name] = Lane(message.offset)
            self._unsaved.received += size_of(message)
            if self._unsaved.is_replaying(name) and not holds_only_rows(message.value or b""):
                self._turns[name] = 0  # Somebody waits for it, and for none of the other replays.
        self._lanes.deal((each for each in messages if each.offset < end), start, end)
        head.offset = end

    def send(self, name: str, errand: Job) -> None:
        """Run a job as the model's next, when all that it did before is committed and published."""
        self._errands[name] = errand
        self._unsaved.hasten(name)

    def work(self) -> None:
        """Take in the jobs that have ended, and start others, for about one turn."""
        waiting = self._lanes.keys() - self._jobs.keys()
        chores = (*self._errands, *sorted(self._unsaved.due - self._errands.keys()))
        others = [name for name in chores if name not in waiting and name not in self._jobs]
        for name in [name for name, job in self._jobs.items() if job.done()]:
            self._jobs.pop(name).result()()
        self._take_turn(self._in_order(waiting), _TURN_SECONDS)
        # These have time of their own, or a busy partition would never finish a snapshot.
        self._take_turn(others, _TURN_SECONDS / 4)
        for name in self._lanes.finished(self.offset) - self._jobs.keys():
            del self._lanes[name]
            self.open_batch()
        self._lanes.trim(self._capacity.queue_bytes)
        self._capacity.keep_in_line(self, self._lanes)

    def change(self, name: str, change: Update) -> None:
        batch = self.open_batch()
        self.listings[name] = change.listing
        if not change.put_off:
            batch.listings[name] = change.listing
            self._unsaved.settle(name, change.listing)
        batch.writes += change.writes
        batch.outputs += change.outputs
        batch.nbytes += sum(sum(map(len, write.puts.values())) for write in change.writes)
        if change.loaded is not None:
            batch.loaded[name] = change.loaded
            batch.nbytes += change.listing.nbytes * (not change.put_off)
        if change.position is not None:
            self._lanes.setdefault(name, Lane(self.offset)).move_to(change.position)

    def unload(self, name: str) -> None:
        self._capacity.evict((self, name))

    def take(self) -> tuple[Head, Batch] | None:
        """Give what there is to commit. Call `committed` next."""
        batch, self._batch = self._batch, None
        if batch is None:
            return None
        batch.writes += self._attempts.take_writes(self.position) + self._unsaved.take_writes()
        positions = ((name, lane.position) for name, lane in self._lanes.items())
        behind = {name: position for name, position in positions if position < self.offset}
        counts = {"models": len(self.listings), "unsaved": self._unsaved.notes}
        return replace(self.head, behind=behind, **counts), batch

    def committed(self, batch: Batch) -> None:
        for name, loaded in batch.loaded.items():
            self._capacity.keep((self, name), loaded, self.listings[name].nbytes)

    def close(self) -> None:
        """Free the memory. Jobs that still run come to nothing."""
        self._capacity.release(self)
        self._lanes, self._jobs, self._errands, self._batch = Lanes(), {}, {}, None

    def open_batch(self) -> Batch:
        self._batch = self._batch or Batch()
        return self._batch

    def _postpone(self, name: str, message: Message) -> bool:
        """Spare a loaded model a job, if the record's rows need only be counted."""
        size, listing = size_of(message), self.listings[name]
        if message.offset < self.horizon or name in self._errands or size > FEW_BYTES:
            return False
        loaded = self._unsaved.may_wait(name, size) and self._capacity.peek((self, name))
        if not (after := loaded and self._journal.postpone(loaded.model, listing, message)):
            return False
        self._unsaved.put_off(name, listing, after, message.offset, size)
        self.listings[name] = after
        self.open_batch().note_time(message)
        return True

    def _in_order(self, names: set[str]) -> list[str]:
        now = self._capacity.jobs.clock()
        oldest_first = sorted(names, key=lambda name: (self.position(name), name))
        for name in oldest_first:
            if name not in self._turns:
                self._newest_turn = max(now, self._newest_turn + _NEWCOMER_SECONDS)
                self._turns[name] = self._newest_turn
        return sorted(oldest_first, key=self._turns.__getitem__)

    def _take_turn(self, names: Sequence[str], seconds: float) -> None:
        clock = self._capacity.jobs.clock
        began = clock()
        for name in names:
            if not self._start_errand(name) and (name in self._lanes or name in self._unsaved.due):
                self._start_records(name)
            if name in self._jobs and self._jobs[name].done():
                self._jobs.pop(name).result()()
            if clock() - began > seconds or (self._batch and self._batch.nbytes > _BATCH_BYTES):
                break

    def _start_errand(self, name: str) -> bool:
        tenant, demand = (self, name), Demand(0, errand=True)
        is_next = name in self._errands and name not in self._unsaved
        if not (is_next and self._capacity.admits(tenant, demand)):
            return False
        errand = self._errands.pop(name)
        self._jobs[name] = self._capacity.start(tenant, demand, errand, _PATIENCE_SECONDS)
        return True

    def _start_records(self, name: str) -> None:
        capacity, tenant, listing = self._capacity, (self, name), self.listings[name]
        if listing.restoring:
            return
        if name in self._unsaved and not capacity.has(tenant):
            # Others may have left memory with it, and one reading of the journal serves all.
            busy = self._jobs.keys() | self.open_batch().loaded.keys()
            for each in [n for n in self._unsaved if n not in busy and not capacity.has((self, n))]:
                self._rewind(each)
            return
        lane, suspect = self._lanes.get(name) or Lane(self.offset), self._attempts.suspects(name)
        nbytes = 0 if listing.halt else listing.nbytes or _UNKNOWN_BYTES * listing.has_state
        is_idle = capacity.has(tenant) and not (listing.view and listing.view.pending_candidates)
        light = is_idle and not suspect and lane.has_a_few_rows
        demand = Demand(nbytes + lane.nbytes, name in self._slow, alone=suspect, light=light)
        if not capacity.admits(tenant, demand):
            return
        if not (name in self._unsaved.due or lane.queue or self._catch_up(name, lane)):
            return
        messages = list(islice(lane.queue, 1 if suspect else None))
        first = messages[0].offset if messages else self.offset
        reason = self._attempts.verdict(name, first) if suspect else None
        may_wait = first >= self.horizon and name not in self._errands
        applier = Applier(
            self._journal,
            name,
            listing,
            capacity.take(tenant),
            name not in self._beyond_mending,
            {first: reason} if reason else {},
            name in self._unsaved,
            may_wait and self._unsaved.may_wait(name, lane.nbytes),
        )
        job = partial(self._apply, name, applier, messages, lane.nbytes)
        patience = 0 if demand.slow else _PATIENCE_SECONDS
        self._jobs[name] = capacity.start(tenant, demand, job, patience)

    def _rewind(self, name: str) -> None:
        """Go back to a model's stored state, since its unsaved one is gone."""
        self.listings[name], since = self._unsaved.lose(name)
        self._lanes.setdefault(name, Lane(self.offset)).move_to(since)
        self.open_batch()

    def _catch_up(self, name: str, lane: Lane) -> bool:
        journal = self._journal
        if lane.unread >= self.offset:
            return False
        if lane.unread < journal.log.bounds(journal.place)[0]:
            if self.mend(name, Damaged("it is older than the journal's start")):
                return False
            # Orders from before now, such as an old reset, must not be obeyed.
            self.unload(name)
            listing = journal.halted(name, self.listings[name], HISTORY_LOST, self.offset)
            self.change(name, Update(listing, self.offset))
            return False
        # After a crash, that is room for all the unsaved records, so each model needs one job.
        room = self._capacity.queue_bytes // 2
        self._lanes.catch_up(journal.log, journal.place, lane.unread, self.offset, room)
        self.open_batch()
        return bool(lane.queue)

    def _apply(
        self, name: str, applier: Applier, messages: list[Message], nbytes: int
    ) -> Callable[[], None]:
        effort = self._capacity.jobs.effort
        before = effort()
        run = partial(applier.run, messages, lambda: effort() - before > _JOB_SECONDS)
        try:
            if messages and messages[0].offset < self.horizon:
                with self._attempts.noting(Attempt(name, messages[0].offset, messages[-1].offset)):
                    change = run()
            else:
                change = run()
        except Damaged as error:
            return partial(self._damaged, name, Damaged(str(error)))
        except MemoryLost:
            return partial(self._rewind, name)
        return partial(self._applied, name, change, effort() - before, messages[:1], nbytes)

    def _applied(
        self, name: str, change: Update, effort: float, first: list[Message], nbytes: int
    ) -> None:
        for message in first:
            self.open_batch().note_time(message)
            if change.put_off:
                listings = self.listings[name], change.listing
                self._unsaved.put_off(name, *listings, message.offset, nbytes)
        if name in self._errands:
            self._unsaved.hasten(name)
        dropped = change.loaded is None and self.listings[name].halt is None
        if dropped or effort > _SLOW_SECONDS:  # A slow job may have made a new fit.
            self._capacity.discard(self.listings[name].nbytes)
        self.change(name, change)
        self._turns[name] = self._capacity.jobs.clock() + _DEFERENCE * effort
        (self._slow.add if effort > _SLOW_SECONDS else self._slow.discard)(name)
        self._beyond_mending.discard(name)
        if change.listing.halt is not None:
            self._attempts.forgive(name)

    def _damaged(self, name: str, error: Damaged) -> None:
        self._capacity.discard(self.listings[name].nbytes)
        if not self.mend(name, error):
            self._beyond_mending.add(name)
