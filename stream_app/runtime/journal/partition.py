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

from stream_app.engine.algorithms import NEWEST_ALGORITHM
from stream_app.runtime.dead_letters import reason_of
from stream_app.runtime.journal.apply import HISTORY_LOST, Applier, halted
from stream_app.runtime.journal.published import Birth, Contradiction, Published, numbered_places
from stream_app.runtime.model.announcer import Outbox
from stream_app.runtime.model.served import ServedModel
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
from stream_app.runtime.storage import tables
from stream_app.settings import Settings
from stream_app.wire import stored
from stream_app.wire.journal import Record
from stream_app.wire.state import Halt, Head, Listing, Output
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
        self._models: dict[str, ServedModel] = {}
        self._last_tick = 0.0
        # Kafka is asked first, so that a worker cut off from it cannot keep taking the lease.
        fresh = Head(topic_id(log, topics.journal), settings.partitions)
        self._lease = store.claim(number, token)

        heads, listings, unsent = store.read(number, [tables.HEAD, tables.LISTINGS, tables.OUTBOX])
        numbered = numbered_places(settings, number)
        self._outputs = numbered | {"dead_letters": Place(topics.dead_letters, number)}
        head = read_head(heads)
        if head is None or not (head.offset or head.models or head.history_lost):
            head = fresh
        self.head = head
        self.listings, halts = self._read_listings(listings)
        first, self._replay_end = log.bounds(self.place)
        self._published = Published(log, numbered, head.published)
        self._outbox = Outbox(self._published.standing)

        kept = (
            stored.load(unsent[key], Output, "the outbox", key) for key in sorted(unsent, key=int)
        )
        outputs = list(map(self._published.standing, kept))
        for output in outputs:
            try:
                self._published.check(output)
            except Contradiction as error:  # A backup from before the model was replaced.
                name, halt = output.model, Halt(f"{error}.", resumable=False)
                halts[name] = halted(name, number, self.listings.get(name), halt, head.offset)
                outputs = [each for each in outputs if each.model != name]
        self._publish([output for output in outputs if output not in self._published])
        self._stale_outbox = bool(unsent)
        if loss := self._find_loss(fresh, first):
            self._lose_history(fresh, loss)
        else:
            # What halted an older release may be only that it could not read a newer one's records.
            older = (name for name, value in listings.items() if stored.is_older(value))
            for name in set(older) - halts.keys():
                listing = self.listings[name]
                if listing.halt and listing.halt.resumable and listing.offset >= first:
                    halts[name] = replace(listing, halt=None)
                    head = replace(head, offset=min(head.offset, listing.offset))
            self._commit(head, halts, [], [])

    def process(self, messages: Sequence[Message], end: int) -> None:
        """Apply, commit and publish the records before `end`. `head` says what to read next."""
        state = self.head, self.listings, self._models, self._outbox
        batch = Applier(self.place, self._log, self._store, *state, self._published)
        writes = batch.run(messages, end, self.check_lease)
        self._replay_end = max(self._replay_end, end)
        outputs = [output for output in self._outbox if output not in self._published]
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
            ticks = (Record(name, NEWEST_ALGORITHM, self.head.partitions) for name in due)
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
        unsent = {
            str(index): stored.dump(output, str(index)) for index, output in enumerate(outputs)
        }
        writes = [
            *writes,
            TableWrite(tables.HEAD, puts={tables.HEAD: stored.dump(head)}),
            TableWrite(tables.LISTINGS, puts={n: stored.dump(v, n) for n, v in listings.items()}),
            TableWrite(tables.OUTBOX, clear=self._stale_outbox, puts=unsent),
        ]
        self._lease = self._store.commit(self._lease, writes)
        self.head, self.listings, self._stale_outbox = head, merged, bool(unsent)
        for name, listing in listings.items():
            if listing.halt is not None:
                self._models.pop(name, None)
                where = f"{self.place.partition}/{listing.offset}"
                log.error("Model %r is halted at journal %s: %s", name, where, listing.halt.reason)

    def _publish(self, outputs: Sequence[Output]) -> None:
        if not outputs:
            return
        messages = [Outgoing(self._outputs[o.kind], o.model.encode(), o.value) for o in outputs]
        for output, offset in zip(outputs, self._log.append(messages), strict=True):
            if output.kind == "dead_letters":
                self._meter.dead_letter(reason_of(output.value))
            else:
                self._published.sent(output, offset)

    def _read_listings(
        self, values: Mapping[str, bytes]
    ) -> tuple[Mapping[str, Listing], dict[str, Listing]]:
        """Give all listings, and those among them that stand in for unreadable ones."""
        listings, damaged = {}, {}
        for name, value in values.items():
            try:
                listings[name] = stored.load(value, Listing, "the model's listing", name)
            except FormatError as error:
                halt = Halt(f"{error}.", resumable=False)
                damaged[name] = halted(name, self.place.partition, None, halt, self.head.offset)
        return listings | damaged, damaged

    def _find_loss(self, fresh: Head, first: int) -> str | None:
        """Say why the stored state and the journal together do not give the whole history."""
        head = self.head
        if head.journal_id != fresh.journal_id:
            return "the journal's topic is not the one from which the state in Redis follows"
        if not first <= head.offset <= self._replay_end:
            return (
                f"Redis has its state up to offset {head.offset}, but the journal holds offsets "
                f"{first} to {self._replay_end}"
            )
        if head.models != len(self.listings):
            return f"Redis lists {len(self.listings)} models where {head.models} are expected"
        if head is fresh and self._published.journals - {Birth.at(head.journal_id, 0).journal}:
            return "Redis has no state, and some published decisions follow from another journal"
        return None

    def _lose_history(self, fresh: Head, cause: str) -> None:
        """Halt every model, since any of them may have spent wealth that is not recorded here."""
        # Orders from before the loss, such as an old reset, must not be obeyed a second time.
        number, start = self.place.partition, self._replay_end
        halt = Halt(HISTORY_LOST, resumable=False)
        listings = {
            name: halted(name, number, self.listings.get(name), halt, start)
            for name in sorted({*self.listings, *self._published.models()})
        }
        head = replace(fresh, offset=start, models=len(listings), history_lost=True)
        self._commit(head, listings, [], [])
        log.error(
            "Journal partition %d is stopped: %s. No model in it runs, and none is created, until "
            "you restore Redis, or import or reset its models and run `stream-app reopen %d`.",
            *(number, cause, number),
        )


def read_head(table: Mapping[str, bytes]) -> Head | None:
    value = table.get(tables.HEAD)
    return None if value is None else stored.load(value, Head, "the partition's stored head")
