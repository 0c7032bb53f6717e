"""One model's way back from damage: its snapshot and the journal after it, or its whole journal.

Its listing is marked first, so whoever owns the partition next takes the work up again. The other
models run on. What the replay gives again is compared with what was published, which stands.
"""

import logging
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import partial

from msgspec.structs import replace

from stream_app.runtime.journal.apply import Journal, Update
from stream_app.runtime.journal.published import Birth
from stream_app.runtime.journal.scheduler import Scheduler
from stream_app.runtime.ports import Fenced, TableWrite
from stream_app.runtime.snapshots import pages
from stream_app.runtime.snapshots.topic import Cursor, Sealed, SnapshotTopic
from stream_app.wire import stored
from stream_app.wire.limits import MIB
from stream_app.wire.snapshot import Manifest, Page, Span
from stream_app.wire.state import Halt, Head, Listing, OutputKind
from stream_app.wire.stored import Damaged, FormatError

log = logging.getLogger(__name__)

_STEP_BYTES = 16 * MIB
# Damage that comes back at the same record is not in Redis.
_MOST_MENDS = 3


def from_snapshot(journal: Journal, manifest: Manifest, name: str) -> Update:
    saved, position = manifest.models.get(name), manifest.position(name)
    if saved is not None and saved.span is not None:
        return Update(replace(saved.listing, due=None, halt=None, restoring=True), position)
    listing = Listing(None, position) if saved is None else saved.listing
    if listing.halt is not None:
        listing = journal.halted(name, listing, listing.halt, listing.offset)
    return Update(listing, position, pages.erasing(name))


def is_whole(journal: Journal, head: Head | None, manifest: Manifest | None) -> bool:
    """Say whether the journal holds every record that any model ever had."""
    heads = filter(None, (head, manifest.head if manifest else None))
    if any(each.after_loss or each.journal_id != journal.id for each in heads):
        return False
    if journal.log.bounds(journal.place)[0]:
        return False
    journal.published.recall({})
    return journal.published.journals <= {Birth.at(journal.id, 0).journal}


def from_birth(journal: Journal, name: str, listing: Listing | None) -> Update | None:
    """Start a model again, if its first decision shows that the journal has its first record."""
    birth = journal.published.first_birth(name)
    start = Birth.at(journal.id, journal.log.bounds(journal.place)[0])
    if birth is None or birth.journal != start.journal or birth.offset < start.offset:
        return None
    return _from_nothing(name, listing, birth.offset)


def _from_nothing(name: str, listing: Listing | None, offset: int) -> Update:
    return Update(Listing(listing.view if listing else None, offset), offset, pages.erasing(name))


class Mender:
    def __init__(
        self,
        journal: Journal,
        topic: SnapshotTopic,
        scheduler: Scheduler,
        mends: Counter[tuple[str, int]],
        rewound: Callable[[dict[OutputKind, int]], None],
    ) -> None:
        """`rewound` hears from which offsets on the published output will be given again."""
        self._journal, self._topic, self._scheduler = journal, topic, scheduler
        self._mends, self._rewound = mends, rewound
        self.spoiled: set[str] = set()
        """The names of the spans that could not be read."""

    def mend(self, name: str, error: Damaged) -> bool:
        """Send a model back, if there is a way."""
        journal, listing = self._journal, self._scheduler.listings[name]
        self._mends[name, listing.offset] += 1
        if self._mends[name, listing.offset] > _MOST_MENDS:
            del self._mends[name, listing.offset]
            return False
        if listing.halt is not None and not listing.halt.resumable:
            return False
        sealed = self._topic.latest()
        if sealed is None or not self._reaches(sealed.manifest, name):
            mended = self._from_journal(name, sealed)
        else:
            change = from_snapshot(journal, sealed.manifest, name)
            kept = replace(change.listing, view=change.listing.view or listing.view)
            self._send_back(name, change._replace(listing=kept), sealed.manifest.head.published)
            self.restore(name, sealed)
            mended = True
        outcome = "It is being mended" if mended else "No snapshot or journal can mend it"
        log.error("The stored state of model %r is damaged: %s. %s.", name, error, outcome)
        return mended

    def restore(self, name: str, sealed: Sealed | None) -> None:
        """Begin to fill the tables of a model that is marked for that."""
        if self._scheduler.listings[name].restoring:
            self._scheduler.send(name, partial(self._read, name, sealed, None))

    def _reaches(self, manifest: Manifest, name: str) -> bool:
        first, end = self._journal.log.bounds(self._journal.place)
        known = name in manifest.models or not manifest.head.history_lost
        same = manifest.head.journal_id == self._journal.id
        return known and same and first <= manifest.position(name) <= end

    def _from_journal(self, name: str, sealed: Sealed | None) -> bool:
        journal, listing = self._journal, self._scheduler.listings[name]
        change = from_birth(journal, name, listing)
        if is_whole(journal, self._scheduler.head, sealed.manifest if sealed else None):
            change = _from_nothing(name, listing, 0)
        if change is not None:
            self._send_back(name, change, {})
        return change is not None

    def _send_back(self, name: str, change: Update, since: dict[OutputKind, int]) -> None:
        self._scheduler.unload(name)
        self._scheduler.change(name, change)
        self._rewound(since)

    def _read(self, name: str, sealed: Sealed | None, cursor: Cursor | None) -> Callable[[], None]:
        """Read the next pages. This is a job."""
        saved = sealed.manifest.models.get(name) if sealed else None
        span = saved.span if saved else None
        writes, size, listing = [] if cursor else pages.erasing(name), 0, None
        try:
            if span is None:
                raise Damaged("the model's snapshot is missing")
            with closing(self._topic.read(span, cursor)) as values:
                for value, after in values:
                    page = stored.load(value, Page, "a page of the model's snapshot")
                    writes += pages.filling(name, page)
                    size, listing, cursor = size + len(value), page.listing, after
                    if size > _STEP_BYTES:
                        break
        except FormatError as error:
            return partial(self._unreadable, name, sealed, span, error)
        return partial(self._fill, name, sealed, cursor, writes, listing)

    def _fill(
        self,
        name: str,
        sealed: Sealed | None,
        cursor: Cursor | None,
        writes: list[TableWrite],
        restored: Listing | None,
    ) -> None:
        scheduler = self._scheduler
        marked, position = scheduler.listings[name], scheduler.position(name)
        if restored is None:
            restored = marked
            scheduler.send(name, partial(self._read, name, sealed, cursor))
        elif marked.halt is not None:
            restored = self._journal.halted(name, restored, marked.halt, marked.offset)
        elif sealed is not None:
            position = min(position, sealed.manifest.position(name))
        scheduler.change(name, Update(restored, position, writes))

    def _unreadable(
        self, name: str, sealed: Sealed | None, span: Span | None, error: FormatError
    ) -> None:
        if not isinstance(error, Damaged):
            raise error
        if self._topic.latest() != sealed:
            raise Fenced  # A later snapshot has deleted these pieces.
        log.error("The snapshot of model %r cannot be used: %s", name, error)
        self.spoiled.add(span.name if span else "")
        scheduler = self._scheduler
        marked = scheduler.listings[name]
        if marked.halt is not None or not self._from_journal(name, sealed):
            halt = marked.halt or Halt(f"{error}, and the journal's history is not whole.", False)
            # Orders from before now, such as an old reset, must not be obeyed a second time.
            end = max(scheduler.offset, scheduler.horizon)
            listing = self._journal.halted(name, Listing(marked.view, end), halt, end)
            scheduler.change(name, Update(listing, scheduler.offset, pages.erasing(name)))
