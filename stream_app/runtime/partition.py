"""One journal partition in its owner's hands: claim, apply, commit, publish.

The steps for each batch, which docs/reliability.md follows through every failure:

4. Apply the records to the models in memory.
5. Commit state, journal offset and outbox together, if the lease still holds.
6. Publish the outbox.
7. Delete the outbox, in the next commit.

After any error the caller drops this object and claims the partition again.
"""

import logging
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from stream_app.runtime import tables
from stream_app.runtime.batch import HISTORY_LOST, Batch, RecordFailed, halted
from stream_app.runtime.dead_letters import reason_of
from stream_app.runtime.model import Model
from stream_app.runtime.ports import (
    Fenced,
    Log,
    Message,
    Meter,
    Outgoing,
    Place,
    Store,
    TableWrite,
    topic_id,
)
from stream_app.runtime.published import Contradiction, Published
from stream_app.settings import Settings
from stream_app.wire import stored
from stream_app.wire.journal import ALGORITHM_VERSION, Record
from stream_app.wire.state import Halt, Head, Listing, Output, OutputKind
from stream_app.wire.stored import FormatError

log = logging.getLogger(__name__)

_TICK_SECONDS = 1.0


class Partition:
    def __init__(
        self, number: int, token: str, settings: Settings, log: Log, store: Store, meter: Meter
    ) -> None:
        """Claim the partition, and publish what its last owner committed but may not have sent."""
        topics = settings.own_topics
        self.place = Place(topics.journal, number)
        self._log, self._store, self._meter = log, store, meter
        self._models: dict[str, Model] = {}
        self._outbox: list[Output] = []
        self._last_tick = 0.0
        # Kafka is asked first, so that a worker cut off from it cannot keep taking the lease.
        fresh = Head(topic_id(log, topics.journal), settings.partitions)
        self._lease = store.claim(number, token)

        heads, listings, unsent = store.read(number, [tables.HEAD, tables.LISTINGS, tables.OUTBOX])
        self._outputs: dict[OutputKind, Place] = {
            "decisions": Place(topics.decisions, number),
            "retrain": Place(topics.retrain, number),
            "dead_letters": Place(topics.dead_letters, number),
        }
        self.head = read_head(heads) or fresh
        self.listings: Mapping[str, Listing] = {
            name: self._read_listing(name, value) for name, value in listings.items()
        }
        first, self._replay_end = log.bounds(self.place)
        changed = {}
        if (
            self.head.journal_id != fresh.journal_id
            or not first <= self.head.offset <= self._replay_end
            or (heads and self.head.models != len(listings))
        ):
            changed = self._lose_history(fresh, first)
        self._published = Published(log, self._outputs, self.head.published)

        outputs = [
            stored.load(unsent[key], Output, "the outbox") for key in sorted(unsent, key=int)
        ]
        self._publish(outputs)
        self._stale_outbox = bool(outputs)
        self._commit(replace(self.head, models=len(listings)), changed, [], [])

    def process(self, messages: Sequence[Message], end: int) -> None:
        """Apply, commit and publish the records before `end`. `head` says what to read next."""
        failures: dict[int, str] = {}
        while True:
            batch = Batch(
                self.place,
                (self._log, self._store),
                self.head,
                self.listings,
                self._models,
                self._outbox,
                self._published,
            )
            try:
                batch.apply(messages, end, failures)
                writes = batch.writes()
                break
            except RecordFailed as failure:
                # What looks like damage may only be another owner's newer writes.
                self.check_lease()
                failures[failure.offset] = _explain(failure.__cause__)
                for message in messages:
                    self._models.pop((message.key or b"").decode(errors="replace"), None)
                self._outbox.clear()
        self._replay_end = max(self._replay_end, end)
        outputs = self._outbox.copy()
        self._outbox.clear()
        self._commit(batch.head, batch.listings, writes, outputs)
        self._publish(outputs)

    def check_lease(self) -> None:
        if not self._store.holds(self._lease):
            raise Fenced

    def tidy(self) -> None:
        """While no records come: delete the published outbox, or just see that the lease holds."""
        if self._stale_outbox:
            self._commit(self.head, {}, [], [])
        else:
            self.check_lease()

    def tick(self, now: float) -> None:
        """Append a record for each model that has something due, so that its time moves on."""
        if now - self._last_tick < _TICK_SECONDS or self.head.offset < self._replay_end:
            return
        due = [name for name, each in self.listings.items() if each.due and each.due <= now]
        if due:
            self._last_tick = now
            ticks = (Record(name, ALGORITHM_VERSION, self.head.partitions) for name in due)
            self._log.append(
                [Outgoing(self.place, t.model.encode(), stored.dump(t)) for t in ticks]
            )

    def _commit(
        self,
        head: Head,
        listings: Mapping[str, Listing],
        writes: list[TableWrite],
        outputs: Sequence[Output],
    ) -> None:
        merged = {**self.listings, **listings} if listings else self.listings
        if head.offset >= self._replay_end and not any(
            each.halt and each.halt.resumable for each in merged.values()
        ):
            self._published.forget()
            head = replace(head, published=dict(self._published.ends))
        unsent = {str(index): stored.dump(output) for index, output in enumerate(outputs)}
        writes = [
            *writes,
            TableWrite(tables.HEAD, puts={tables.HEAD: stored.dump(head)}),
            TableWrite(tables.LISTINGS, puts={n: stored.dump(v) for n, v in listings.items()}),
            TableWrite(tables.OUTBOX, clear=self._stale_outbox, puts=unsent),
        ]
        self._lease = self._store.commit(self._lease, writes)
        self.head, self.listings, self._stale_outbox = head, merged, bool(unsent)
        for name, listing in listings.items():
            if listing.halt is not None:
                self._models.pop(name, None)

    def _publish(self, outputs: Sequence[Output]) -> None:
        new = [output for output in outputs if output not in self._published]
        if not new:
            return
        messages = [Outgoing(self._outputs[o.kind], o.model.encode(), o.value) for o in new]
        for output, offset in zip(new, self._log.append(messages), strict=True):
            if output.kind == "dead_letters":
                self._meter.dead_letter(reason_of(output.value))
            else:
                self._published.ends[output.kind] = offset + 1

    def _read_listing(self, name: str, value: bytes) -> Listing:
        try:
            return stored.load(value, Listing, "the model's listing")
        except FormatError as error:
            halt = Halt(str(error), resumable=False)
            return halted(name, self.place.partition, None, halt, self.head.offset)

    def _lose_history(self, fresh: Head, first: int) -> dict[str, Listing]:
        """Halt every model, since any of them may have spent wealth that is not recorded here."""
        number = self.place.partition
        log.error(
            "Journal partition %d is stopped: Redis has its state up to offset %d, which does not "
            "fit the journal, now at offsets %d to %d. No model in it runs, and none is created, "
            "until you restore Redis, or import or reset its models and run "
            "`stream-app reopen %d`.",
            *(number, self.head.offset, first, self._replay_end, number),
        )
        # Orders from before the loss, such as an old reset, must not be obeyed a second time.
        start = self._replay_end
        self.head = replace(fresh, offset=start, history_lost=True, published=self.head.published)
        halt = Halt(HISTORY_LOST, resumable=False)
        return {
            name: halted(name, number, each, halt, start) for name, each in self.listings.items()
        }


def read_head(table: Mapping[str, bytes]) -> Head | None:
    value = table.get(tables.HEAD)
    return None if value is None else stored.load(value, Head, "the partition's stored head")


def _explain(error: BaseException | None) -> str:
    if isinstance(error, FormatError | Contradiction):
        return f"{error}."
    log.error("A model failed", exc_info=error)
    return f"The model failed with {type(error).__name__}; the worker's log has the details."
