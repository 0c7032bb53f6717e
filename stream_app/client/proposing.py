"""From a call's arguments to its candidate events. Bad input is refused before any is made."""

import uuid
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias

import msgspec

from stream_app.client import messages
from stream_app.engine.columns import as_levels
from stream_app.engine.data.candidates import Candidates, check_categorical, to_candidates, to_names
from stream_app.engine.data.frames import check_paired
from stream_app.engine.data.rows import common_length, to_ids
from stream_app.engine.errors import InputError
from stream_app.engine.past.entity_table import to_entity_table
from stream_app.wire import limits, parse
from stream_app.wire.journal import Origin
from stream_app.wire.observations import check_text
from stream_app.wire.packing import widths_of

HERE = Origin("client", "", 0)
CandidateEvents: TypeAlias = Callable[[messages.Room], Iterable[messages.CandidateEvent]]


def signature(by: str | None, ref: str | None) -> dict[str, str]:
    """Give the fields that say who asks, and why. Empty text gives no field."""
    fields = {key: str(text) for key, text in {"by": by, "ref": ref}.items() if text}
    for key, text in fields.items():
        longest = limits.NAME_LENGTH if key == "by" else limits.REFERENCE_LENGTH
        limits.check_names([text], f"`{key}`", longest)
        if text != text.encode(errors="replace").decode():
            raise InputError(f"`{key}` is not valid Unicode")
    return fields


def header(
    model: str, event_id: str | None, source: str | None, leak: bool, **options: Any
) -> dict[str, Any]:
    """Options that are off are left out, since a worker of release 1 would refuse their names."""
    chosen = uuid.uuid4().hex if event_id is None else str(event_id)
    # This leaves room for the suffix that a block gets when it is cut into several events.
    limits.check_names([chosen], "the id", limits.NAME_LENGTH)
    used = {key: value for key, value in options.items() if value}
    return {"model": model, "id": chosen, "source": source, "allow_leak": leak} | used


def one_event(header: dict[str, Any], name: str, **fields: Any) -> CandidateEvents:
    message = msgspec.json.encode(header | {"name": name} | fields)
    return lambda _: [messages.CandidateEvent(header["id"], [name], [message])]


def carried_fields(header: dict[str, Any], names: Any, declared: frozenset[str]) -> CandidateEvents:
    whole = header | {"names": to_names(names), "categorical": sorted(declared)}
    parse.parse_candidate(msgspec.json.encode(whole), HERE, 0)
    return partial(messages.field_events, whole)


def backfills(
    header: dict[str, Any], X: Any, names: Any, ids: Any, declared: frozenset[str] = frozenset()
) -> CandidateEvents | None:
    """Check all the candidates, before the first of their events is made."""
    if X is None or ids is None:
        raise InputError("a backfill needs both its values and the `ids` of their rows")
    check_paired(values=X, ids=ids)
    candidates = to_candidates(X, names, declared, keeps_text=True)
    return _with_values(header, candidates, _backfill_ids(ids), declared)


def table(
    header: dict[str, Any],
    X: Any,
    names: Any,
    ids: Any,
    on: str | None,
    as_of: str | None,
    declared: frozenset[str] = frozenset(),
) -> CandidateEvents | None:
    """A table travels as a backfill does, with its keys for ids."""
    if X is None or ids is not None:
        raise InputError("`on` needs a table that has a column of that name, and takes no `ids`")
    given = to_entity_table(X, names, on, as_of, declared)
    keys = [key or "" for key in as_levels(given.keys)]
    limits.check_names([given.on], "`on`")
    limits.check_names(keys, "a key", limits.ID_LENGTH)
    joining = {"on": given.on} | ({} if given.times is None else {"as_of": given.times.tolist()})
    candidates = to_candidates(given.columns, None, given.categorical, keeps_text=True)
    return _with_values(header | joining, candidates, keys, given.categorical)


def _with_values(
    header: dict[str, Any], candidates: Candidates, row_ids: list[str], declared: frozenset[str]
) -> CandidateEvents | None:
    check_categorical(declared, candidates.names)
    if not len(candidates):
        return None
    common_length([("ids", len(row_ids)), ("each candidate", candidates.rows)])
    limits.check_names(candidates.names, "the name")
    candidates.refuse_infinite(0, len(candidates))
    wide = {candidates.names[index]: candidates.column(index) for index in candidates.wide}
    for name, column in wide.items():
        check_text(column, name)
    parse.check_fields(candidates.names, widths_of(list(wide), list(wide.values())), declared)
    return partial(messages.backfill_events, header, candidates, row_ids)


def _backfill_ids(ids: Any) -> list[str]:
    row_ids = [each or "" for each in to_ids(ids)]
    if not row_ids:
        raise InputError("a backfill needs at least one row")
    limits.check_names(row_ids, "a row id", limits.ID_LENGTH)
    parse.refuse_repeats(row_ids, "row id")
    return row_ids
