"""The state with which a partition opens: Redis's, a snapshot's, none, or one that says it is lost.

Redis's stands unless it is damaged, gone, or older than a snapshot that has every model. The
snapshot's needs the journal from its offset on. Starting from nothing needs the whole journal.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from stream_app.runtime.journal.apply import HISTORY_LOST, Journal, Update
from stream_app.runtime.journal.lanes import model_of
from stream_app.runtime.journal.mending import from_birth, from_snapshot, is_whole
from stream_app.runtime.journal.published import Contradiction
from stream_app.runtime.ports import TableWrite
from stream_app.runtime.storage import tables
from stream_app.wire import stored
from stream_app.wire.snapshot import Manifest
from stream_app.wire.state import Halt, Head, Listing, Output, OutputKind, Unsaved
from stream_app.wire.stored import Damaged, FormatError

log = logging.getLogger(__name__)

# These go with the listings. Any other table is cleared when its model is created or restored.
_SHARED_TABLES = (tables.LISTINGS, tables.STATES)


def read_head(table: Mapping[str, bytes]) -> Head | None:
    value = table.get(tables.HEAD)
    return None if value is None else stored.load(value, Head, "the partition's stored head")


class Found:
    """What Redis holds of a partition, as far as it can be read."""

    def __init__(
        self,
        heads: Mapping[str, bytes],
        listings: Mapping[str, bytes],
        outbox: Mapping[str, bytes],
        unsaved: Mapping[str, bytes],
    ) -> None:
        self.head: Head | None = None
        self.listings: dict[str, Listing] = {}
        self.unreadable: dict[str, FormatError] = {}
        self.older = [name for name, value in listings.items() if stored.is_older(value)]
        self.outbox: list[Output] = []
        self.notes: dict[str, Unsaved] = {}
        self.damage: str | None = None
        """What is wrong beyond single listings."""
        for name, value in listings.items():
            try:
                self.listings[name] = stored.load(value, Listing, f"the listing of {name!r}", name)
            except FormatError as error:
                self.unreadable[name] = error
        try:
            head = read_head(heads)
            self.head = head if head and (head.offset or head.models or head.history_lost) else None
            keys = map(str, range(len(outbox)))
            self.outbox = [stored.load(outbox.get(k, b""), Output, "the outbox", k) for k in keys]
            if len(listings) != (expected := head.models if head else 0):
                raise Damaged(f"Redis lists {len(listings)} models where {expected} are expected")
            if len(unsaved) != (expected := head.unsaved if head else 0):
                raise Damaged(f"Redis notes {len(unsaved)} unsaved models, not {expected}")
            for name, value in unsaved.items():
                self.notes[name] = stored.load(value, Unsaved, f"the note on {name!r}", name)
            if head is not None:
                head.behind.update((name, note.since) for name, note in self.notes.items())
        except Damaged as error:
            self.damage = str(error)

    @property
    def any_damage(self) -> str | None:
        damaged = (str(each) for each in self.unreadable.values() if isinstance(each, Damaged))
        return self.damage or next(damaged, None)


@dataclass
class Opening:
    """What to publish and then commit, before any record is applied."""

    head: Head
    listings: dict[str, Listing] = field(default_factory=dict)
    changes: dict[str, Update] = field(default_factory=dict)
    writes: list[TableWrite] = field(default_factory=list)
    outbox: list[Output] = field(default_factory=list)
    keeps_notes: bool = False
    """Whether the notes on unsaved models still hold. They stay until those have caught up."""


def plan_opening(journal: Journal, found: Found, manifest: Manifest | None) -> Opening:
    """Choose a state, and have `journal.published` recall the output that may follow from it."""
    first, end = journal.log.bounds(journal.place)
    head, number = found.head, journal.place.partition

    def goes_on(each: Head) -> bool:
        return each.journal_id == journal.id and first <= each.offset <= end

    stands = head is not None and goes_on(head) and found.damage is None
    # Then Kafka has lost records, and no replay can account for what they spent.
    ahead = head is not None and head.journal_id == journal.id and head.offset > end
    if manifest is not None and goes_on(manifest.head) and not ahead:
        # A backup may be older than the snapshot, and yet have what the snapshot has lost.
        later = head and head.offset < manifest.head.offset and _has_all(manifest, first)
        if not stands or found.any_damage or later:
            why = found.any_damage or "Redis has no state as late as the snapshot's"
            log.warning("Journal partition %d is restored from its snapshot: %s", number, why)
            return _restore(journal, manifest)
    elif (not head or (found.any_damage and goes_on(head))) and is_whole(journal, head, manifest):
        if found.any_damage:
            log.warning("Journal partition %d is rebuilt: %s", number, found.any_damage)
        return Opening(Head(journal.id, journal.partitions), writes=_clearing())
    if head is not None and stands:
        return _go_on(journal, found, head, first)
    if head is not None and head.journal_id != journal.id:
        cause = "the journal's topic is not the one from which the state in Redis follows"
    elif head is not None and not goes_on(head):
        cause = (
            f"Redis has its state up to offset {head.offset}, but the journal holds offsets "
            f"{first} to {end}"
        )
    else:
        cause = f"{found.damage or 'Redis has no state'}, and the journal's history is not whole"
    log.error(
        "Journal partition %d is stopped: %s. It halts the models that it cannot rebuild, and "
        "creates none, until you restore Redis, or import or reset them and run "
        "`stream-app reopen %d`.",
        *(number, cause, number),
    )
    return _lose_history(journal, found, manifest, ahead)


def _has_all(manifest: Manifest, first: int) -> bool:
    halts = (each.listing.halt for each in manifest.models.values())
    lost = manifest.head.history_lost or any(halt and not halt.resumable for halt in halts)
    return not lost and all(position >= first for position in manifest.head.behind.values())


def _clearing() -> list[TableWrite]:
    return [TableWrite(table, clear=True) for table in _SHARED_TABLES]


def _restore(journal: Journal, manifest: Manifest) -> Opening:
    journal.published.recall(manifest.head.published)
    changes = {name: from_snapshot(journal, manifest, name) for name in manifest.models}
    return Opening(manifest.head, changes=changes, writes=_clearing())


def _go_on(journal: Journal, found: Found, head: Head, first: int) -> Opening:
    opening = _as_stored(journal, found, head)
    opening.keeps_notes = True
    for name in found.older:
        if name not in opening.changes:
            # What halted an older release may be only that it could not read a newer one's records.
            listing = found.listings[name]
            retry = listing.halt and listing.halt.resumable and listing.offset >= first
            running = Update(replace(listing, halt=None), listing.offset)
            opening.changes[name] = running if retry else Update(listing)
    return opening


def _as_stored(journal: Journal, found: Found, head: Head) -> Opening:
    """Take Redis's state, but halt the models for which it cannot be right."""
    published = journal.published
    published.recall(head.published)
    errors: dict[str, Exception] = dict(found.unreadable)
    outputs = list(map(published.standing, found.outbox))
    for output in outputs:
        try:
            published.check(output)
        except Contradiction as error:  # A backup from before the model was replaced.
            errors[output.model] = error
    opening = Opening(head, found.listings)
    for name, cause in errors.items():
        halt = Halt(f"{cause}.", resumable=False)
        listing = journal.halted(name, found.listings.get(name), halt, head.offset)
        opening.changes[name] = Update(listing, head.offset)
    contradicted = {name for name, cause in errors.items() if isinstance(cause, Contradiction)}
    opening.outbox = [o for o in outputs if o.model not in contradicted and o not in published]
    return opening


def _lose_history(
    journal: Journal, found: Found, manifest: Manifest | None, ahead: bool
) -> Opening:
    """Halt every model that may have spent wealth which is not recorded here."""
    # Orders from before the loss, such as an old reset, must not be obeyed a second time.
    first, end = journal.log.bounds(journal.place)
    head = Head(journal.id, journal.partitions, end, history_lost=True, after_loss=True)
    opening = _as_stored(journal, found, replace(head, published=_published(found.head)))
    saved = manifest.models if manifest else {}
    names = {*found.listings, *found.unreadable, *saved, *journal.published.models()}
    names.update(map(model_of, journal.log.read(journal.place, first, end)))
    for name in sorted(names - {""}):
        listing = found.listings.get(name)
        if not ahead and (rebuilt := from_birth(journal, name, listing)):
            opening.changes[name] = rebuilt
            opening.head.published = {}
            continue
        halted = journal.halted(name, listing, HISTORY_LOST, end)
        # Whatever was kept of it can be exported, and gives a reset its settings.
        if name in saved and saved[name].span and _is_later(manifest, name, found):
            halted = replace(halted, restoring=True)
        opening.changes[name] = Update(halted)
    journal.published.recall(opening.head.published)
    return opening


def _published(head: Head | None) -> dict[OutputKind, int]:
    return dict(head.published) if head else {}


def _is_later(manifest: Manifest | None, name: str, found: Found) -> bool:
    """Say whether the snapshot has a later state of a model than Redis has."""
    listing = found.listings.get(name)
    if listing is None or not listing.has_state:
        return True
    if manifest is None or found.head is None or found.head.journal_id != manifest.head.journal_id:
        return False
    return manifest.models[name].listing.offset > listing.offset
