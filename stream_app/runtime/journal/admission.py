"""Whether a record for a name that the partition does not know creates a model.

Models apply their records at their own pace, but this is decided in the journal's order.
"""

import logging
from collections.abc import Mapping

from stream_app.runtime.dead_letters import late_letter
from stream_app.runtime.journal.apply import HISTORY_LOST, Journal, explain
from stream_app.runtime.journal.lanes import model_of
from stream_app.runtime.ports import Message
from stream_app.wire import limits
from stream_app.wire.journal import Observed, Order, Proposed, Record, locate, sources_of
from stream_app.wire.state import Halt, Head, Listing, Output
from stream_app.wire.stored import FormatError

log = logging.getLogger(__name__)


def must_wait(listings: Mapping[str, Listing], behind: int) -> bool:
    """Near the limit, the answer depends on what the models that are behind create and delete."""
    limit = limits.MODELS_PER_PARTITION
    if len(listings) < limit:
        return False
    behind += sum(each.restoring for each in listings.values())
    return behind > 0 and behind + sum(each.view is not None for each in listings.values()) >= limit


def admit(
    journal: Journal, head: Head, listings: Mapping[str, Listing], message: Message
) -> tuple[Listing | None, list[Output]]:
    """Give the new model's listing, if there is to be one, and any dead letters."""
    name, offset = model_of(message), message.offset
    try:
        record = journal.read(message)
    except FormatError as error:
        if not name:
            log.warning("Journal offset %d is for no model, and is passed over: %s", offset, error)
            return None, []
        halt = Halt(explain(error), resumable=not head.history_lost)
        return journal.halted(name, None, halt, offset), []
    if record.reopens:
        head.history_lost = False
    if record.settings is None:
        return None, []
    if head.history_lost:
        return journal.halted(name, None, HISTORY_LOST, offset), []
    if _is_full(listings, offset):
        return None, _refusals(name, record, journal.place.partition)
    return Listing(None, offset), []


def _is_full(listings: Mapping[str, Listing], offset: int) -> bool:
    limit = limits.MODELS_PER_PARTITION
    # After a restore, a model may be ahead of the partition, and deleted only later.
    live = (each.view is not None or each.offset > offset for each in listings.values())
    return len(listings) >= limit and sum(live) >= limit


def _refusals(name: str, record: Record, partition: int) -> list[Output]:
    cause = (
        f"Journal partition {partition} holds its limit of {limits.MODELS_PER_PARTITION:,} "
        "models, so this one was not created."
    )
    sources = (
        sources_of(entry, record.origin)
        for entry in record.entries
        if record.origin is not None and isinstance(entry, Observed | Proposed | Order)
    )
    # They have no time, since a repeat of the event is journalled at another.
    firsts = (locate(origins, int(places[0])) for origins, places in sources)
    return [late_letter(name, origin, at, "too_many_models", cause, 0) for origin, at in firsts]
