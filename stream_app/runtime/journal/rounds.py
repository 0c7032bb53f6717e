"""Taking a partition's snapshot, in rounds.

A round notes the committed head, copies each model that changed since the last round as one of that
model's jobs, and seals a manifest of them all. A copy counts only after the next commit, which
shows that the lease held while it was read. A round that fails costs nothing but its time.
"""

import logging
from collections import deque
from collections.abc import Callable, Container
from functools import partial

from msgspec.structs import replace

from stream_app.runtime.journal.apply import Journal, Update
from stream_app.runtime.journal.scheduler import Scheduler
from stream_app.runtime.ports import Outage, TableWrite
from stream_app.runtime.snapshots.pages import Copier
from stream_app.runtime.snapshots.topic import Sealed, SnapshotTopic, Superseded
from stream_app.wire.snapshot import Manifest, Saved, Span
from stream_app.wire.state import Halt, Head, Listing
from stream_app.wire.stored import Damaged, FormatError

log = logging.getLogger(__name__)

_RETRY_SECONDS = 10.0
# A model's records wait for its copy, so only this many are asked for at a time.
_AT_ONCE = 16
# No model has this name.
_SEALER = ""


class _Round:
    def __init__(self, head: Head, base: Sealed | None, journal_end: int, now: float) -> None:
        self.manifest, self.base = Manifest(now, replace(head, behind={}, unsaved=0), {}), base
        self.earlier = Manifest(0, Head(head.journal_id, head.partitions), {})
        # A snapshot of another journal, or of records that Kafka has lost, is only to be deleted.
        known = base.manifest.head if base else None
        if base and known and known.journal_id == head.journal_id and known.offset <= journal_end:
            self.earlier = base.manifest
        self.waiting: set[str] = set()
        self.unsent: deque[str] = deque()
        """Those of the waiting whose jobs have yet to be sent."""
        self.sealing = False

    def enter(self, name: str, saved: Saved, position: int) -> None:
        """A model that went back keeps its earlier copy, whose journal is sure to be there."""
        if position < self.earlier.position(name) and name in self.earlier.models:
            self.keep_earlier(name)
            return
        self.manifest.models[name] = saved
        self.waiting.discard(name)
        if position < self.manifest.head.offset:
            self.manifest.head.behind[name] = position

    def keep_earlier(self, name: str) -> None:
        head, earlier = self.manifest.head, self.earlier
        self.enter(name, earlier.models[name], earlier.position(name))
        known = earlier.head.published
        head.published = {kind: min(at, known.get(kind, 0)) for kind, at in head.published.items()}


class Rounds:
    def __init__(
        self,
        journal: Journal,
        topic: SnapshotTopic,
        scheduler: Scheduler,
        seconds: float,
        new_name: Callable[[], str],
        spoiled: Container[str],
    ) -> None:
        self._journal, self._topic, self._scheduler = journal, topic, scheduler
        self._seconds, self._new_name, self._spoiled = seconds, new_name, spoiled
        self._round: _Round | None = None
        self._due = self._now = self.covered = 0.0
        """The time up to which the last snapshot has all, or else when the partition was opened."""

    def plan(self, sealed: Sealed | None, head: Head, now: float) -> None:
        """Time the first round. State that the journal alone could not rebuild does not wait."""
        self.covered = min(sealed.manifest.time, now) if sealed else now
        urgent = head.history_lost or (sealed is None and head.models > 0)
        self._due = now if urgent else self.covered + self._seconds

    def advance(self, head: Head, now: float) -> None:
        """Call this when all is committed and published, with the head of that commit."""
        self._now, current = now, self._round
        if current is None and now >= self._due:
            if not any(each.restoring for each in self._scheduler.listings.values()):
                self._begin(head)
        elif current is not None and not current.waiting and not current.sealing:
            current.sealing = True
            self._scheduler.send(_SEALER, partial(self._seal, current, self._new_name()))
        current = self._round
        while current and current.unsent and len(current.waiting) - len(current.unsent) < _AT_ONCE:
            name = current.unsent.popleft()
            self._scheduler.send(name, partial(self._copy, current, name, self._new_name()))

    def abandon(self) -> None:
        self._round, self._due = None, self._now + min(self._seconds, _RETRY_SECONDS)

    def _begin(self, head: Head) -> None:
        try:
            if not self._topic.exists():
                raise Outage("kafka", "the snapshots' topic does not exist")
            base, (_, end) = self._topic.latest(), self._journal.log.bounds(self._journal.place)
        except (Outage, FormatError) as error:
            self._failed(None, error)
            return
        self._round = current = _Round(head, base, end, self._now)
        before = current.earlier.head
        if head.offset < before.offset:  # Redis went back, and the replay has yet to catch up.
            self.abandon()
            return
        for name, listing in self._scheduler.listings.items():
            saved, outline = current.earlier.models.get(name), _outline(listing)
            if not listing.has_state:
                current.enter(name, Saved(outline), self._scheduler.position(name))
            elif saved and saved.listing == outline and self._is_sound(saved.span):
                current.enter(name, saved, self._scheduler.position(name))
            else:
                current.waiting.add(name)
                current.unsent.append(name)
        unchanged = current.manifest.models == current.earlier.models and not current.waiting
        if unchanged and replace(before, published=head.published) == head:
            self._done(current)

    def _is_sound(self, span: Span | None) -> bool:
        return span is not None and span.name not in self._spoiled

    def _copy(self, current: _Round, name: str, span_name: str) -> Callable[[], None]:
        """This is a job, during which the model's listing and tables stay as they are."""
        if current is not self._round:
            return lambda: None
        listing = self._scheduler.listings[name]
        copier = Copier(self._journal.store, self._journal.place.partition, name)
        try:
            span = self._topic.write(span_name, copier.pages(listing))
        except Outage as error:
            if error.server != "kafka":
                raise
            return partial(self._failed, current, error)
        except FormatError as error:
            return partial(self._uncopied, current, name, error)
        return partial(self._copied, current, name, Saved(_outline(listing), span), copier.upgrades)

    def _copied(self, current: _Round, name: str, saved: Saved, writes: list[TableWrite]) -> None:
        scheduler = self._scheduler
        scheduler.change(name, Update(scheduler.listings[name], writes=writes))
        current.enter(name, saved, scheduler.position(name))

    def _uncopied(self, current: _Round, name: str, error: FormatError) -> None:
        """Mend the model if that can be done. If not, its earlier copy stays."""
        scheduler = self._scheduler
        if isinstance(error, Damaged) and scheduler.mend(name, error):
            return
        log.error("Model %r is left out of the snapshot: %s", name, error)
        scheduler.change(name, Update(scheduler.listings[name]))
        if name in current.earlier.models:
            current.keep_earlier(name)
        else:
            lost = Listing(None, scheduler.offset, halt=Halt(f"{error}.", resumable=False))
            current.enter(name, Saved(lost), scheduler.offset)

    def _seal(self, current: _Round, span_name: str) -> Callable[[], None]:
        """This is a job."""
        try:
            self._topic.seal(span_name, current.manifest, current.base)
            self._topic.latest()  # The loop then finds the answer ready.
        except (Outage, Superseded, FormatError) as error:
            return partial(self._failed, current, error)
        return partial(self._done, current)

    def _done(self, current: _Round) -> None:
        if current is self._round:
            self._round, self.covered = None, current.manifest.time
            # However long a round takes, the models have as long again to themselves.
            self._due = max(self.covered + self._seconds, 2 * self._now - self.covered)

    def _failed(self, current: _Round | None, error: Exception) -> None:
        if current is self._round:
            why = str(error) or "another worker wrote to the topic meanwhile"
            number = self._journal.place.partition
            log.warning("The snapshot of partition %d will be tried again: %s", number, why)
            self.abandon()


def _outline(listing: Listing) -> Listing:
    """Give what tells one state of a model from another."""
    return replace(listing, view=None, nbytes=0)
