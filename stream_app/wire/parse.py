"""Bytes from the three input topics to checked events. Every refusal is an InputError."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import msgspec

from stream_app.engine.columns import to_column
from stream_app.engine.data.rows import Rows, common_length, to_rows
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.expression import parse_expression
from stream_app.wire import arrow, events_in, limits
from stream_app.wire.journal import Order, Origin, Proposed
from stream_app.wire.model_settings import ModelSettings, refuse_unknown
from stream_app.wire.observations import Row, check_block, check_text, flatten, to_row
from stream_app.wire.packing import PackedMatrix, pack_candidates

_E = TypeVar("_E", bound=msgspec.Struct)

_decode = msgspec.json.Decoder().decode


def parse_observation(message: bytes) -> tuple[str, Row | Rows]:
    """Give the model's name, and one row or a block."""
    if arrow.is_arrow(message):
        header, rows = arrow.read_observations(message)
        block = _convert(parse_object(header), events_in.ObservationBlock)
    else:
        fields = parse_object(message)
        if "ids" not in fields and "times" not in fields and type(fields.get("y")) is not list:
            return _parse_row(fields)
        block = _convert(fields, events_in.ObservationBlock)
        if block.y is None and block.ids is None:
            raise InputError("a block needs `y`, or `ids` for labels to join later", "no_label")
        features = flatten(block.features or {}, lists=False)
        for name, values in features.items():
            if type(values) is not list:
                raise InputError(f"in a block, feature {quoted(name)} must be a list", "wrong_type")
        rows = to_rows(block.y, features, ids=block.ids, times=block.times)
    rows = replace(rows, categorical=rows.categorical.union(block.categorical))
    limits.check_count(len(rows), limits.EVENT_ROWS, "rows")
    check_block(rows)
    return block.model, rows


def parse_candidate(message: bytes, origin: Origin, offset: int) -> tuple[str, Proposed]:
    """Give the model's name and the proposal. One with no id is named by its position."""
    values: PackedMatrix | None = None
    if arrow.is_arrow(message):
        table = arrow.read_candidates(message)
        fields = parse_object(table.header) | {"names": table.names}
        if table.ids is not None:
            fields["ids"] = table.ids
        values = table.values
    else:
        fields = parse_object(message)
    event: events_in.Candidate | events_in.CandidateBlock
    if "names" in fields:
        event = _convert(fields, events_in.CandidateBlock)
        names, lists, categorical = event.names, event.values, event.categorical
        expression = None
    else:
        event = _convert(fields, events_in.Candidate)
        names, lists = [event.name], None if event.values is None else [event.values]
        categorical, expression = names * event.categorical, event.expression
    ids = None if event.ids is None else list(map(str, event.ids))
    if (ids is None) != (lists is None and values is None):
        raise InputError("a backfill needs both `ids` and `values`")
    if values is not None:
        common_length([("ids", len(ids or ())), ("each candidate", table.rows)])
        categorical = sorted({*categorical, *table.categorical})
    elif lists is not None:
        values = _pack_lists(names, lists, len(ids or ()))
    proposal = Proposed(
        offset,
        origin.position(offset) if event.id is None else str(event.id),
        names,
        event.source,
        expression,
        ids,
        values,
        categorical,
        event.allow_leak,
        event.part,
        event.parts,
    )
    if event.parts > 1 and (event.id is None or ids is None):
        raise InputError("only a backfill with an `id` can come in parts")
    _check_proposal(proposal)
    return event.model, proposal


def parse_control(message: bytes, origin: Origin, offset: int) -> tuple[str, Order]:
    event = _convert(parse_object(message), events_in.Control)
    if (event.action == "release") != (event.name is not None):
        raise InputError("`name` goes with the action `release`, which needs it")
    if event.settings and event.action != "configure":
        raise InputError("`settings` goes with the action `configure`")
    if (event.features or event.plot or event.metric != "r2") and event.action != "evaluate":
        raise InputError("`features`, `metric` and `plot` go with the action `evaluate`")
    refuse_repeats(event.features or [], "feature")
    ModelSettings().updated(event.settings)
    order_id = origin.position(offset) if event.id is None else str(event.id)
    query = (event.features, event.metric, event.plot)
    return event.model, Order(offset, order_id, event.action, event.name, event.settings, *query)


def parse_object(message: bytes) -> dict[str, Any]:
    """Read one JSON object."""
    limits.check_count(len(message), limits.EVENT_BYTES, "bytes")
    try:
        try:
            value = _decode(message)
        except msgspec.DecodeError:
            # Python's own writer emits bare NaN, and some tools a byte-order mark.
            value = json.loads(message)
            msgspec.json.encode(value)  # refuses half a surrogate pair
    except RecursionError:
        raise InputError("the JSON is nested too deeply", "too_large") from None
    except ValueError as error:
        raise InputError(f"not JSON: {error}", "not_json") from None
    if type(value) is not dict:
        raise InputError(f"an event must be a JSON object, not {quoted(value)}", "wrong_type")
    return value


def refuse_repeats(items: Sequence[str], what: str) -> None:
    if len(set(items)) < len(items):
        raise InputError(f"the {what} {quoted(Counter(items).most_common(1)[0][0])} repeats")


def _parse_row(fields: dict[str, Any]) -> tuple[str, Row]:
    event = _convert(fields, events_in.ObservationRow)
    if event.id is None and "y" not in fields:
        raise InputError("a row needs `y`, or an `id` for its label to join later", "no_label")
    limits.check_count(len(event.categorical), limits.COLUMNS, "categorical fields")
    features = flatten(event.features or {}, lists=True)
    return event.model, to_row(event.id, event.time, event.y, features, event.categorical)


def _pack_lists(names: list[str], lists: list[list[Any]], rows: int) -> PackedMatrix:
    common_length([("names", len(names)), ("values", len(lists))])
    lengths = [(quoted(name), len(values)) for name, values in zip(names, lists, strict=True)]
    common_length([("ids", rows), *lengths])
    columns = [to_column(values, name) for name, values in zip(names, lists, strict=True)]
    for name, column in zip(names, columns, strict=True):
        check_text(column, name)
    return pack_candidates(columns)


def _check_proposal(proposal: Proposed) -> None:
    if proposal.ids is not None and not proposal.ids:
        raise InputError("a backfill needs at least one row")
    refuse_repeats(proposal.names, "name")
    refuse_repeats(proposal.ids or [], "row id")
    refuse_unknown(proposal.categorical, set(proposal.names), "candidate, as `categorical` has it,")
    if proposal.part >= proposal.parts:
        raise InputError(f"`part` counts from 0, so it must be below {proposal.parts}")
    if proposal.expression is not None:
        if proposal.ids is not None or proposal.categorical:
            raise InputError("an expression takes neither `values` nor `categorical`")
        parse_expression(proposal.expression)


def _convert(fields: dict[str, Any], kind: type[_E]) -> _E:
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        refuse_unknown(fields, kind.__struct_fields__, "event field")
        raise InputError(str(error), "wrong_type") from None
