"""Bytes from the three input topics to checked events. Every refusal is an InputError."""

import json
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import msgspec

from stream_app.engine.columns import Column, missing, to_values
from stream_app.engine.data.rows import Rows, common_length, to_rows
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.expression import parse_expression
from stream_app.engine.investing.accounts import to_amount
from stream_app.engine.past.entity_table import to_versions
from stream_app.wire import arrow, events_in, limits
from stream_app.wire.journal import Order, Origin, Proposed
from stream_app.wire.model_settings import ModelSettings, refuse_unknown
from stream_app.wire.observations import (
    Row,
    check_block,
    check_text,
    check_vectors,
    flatten,
    plain_row,
    to_row,
)
from stream_app.wire.packing import PackedMatrix, pack_candidates, pack_floats, widths_of

_E = TypeVar("_E", bound=msgspec.Struct)

_decode = msgspec.json.Decoder().decode


def parse_observation(message: bytes) -> tuple[str, Row | Rows]:
    """Give the model's name, and one row or a block."""
    if usual := plain_row(message):
        return usual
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
        check_vectors(features.values())
        rows = to_rows(block.y, features, ids=block.ids, times=block.times)
    rows = replace(rows, categorical=rows.categorical.union(block.categorical))
    limits.check_count(len(rows), limits.EVENT_ROWS, "rows")
    check_block(rows)
    return block.model, rows


def parse_candidate(message: bytes, origin: Origin, offset: int) -> tuple[str, Proposed]:
    """Give the model's name and the proposal. One with no id is named by its position."""
    values: PackedMatrix | None = None
    vectors: dict[str, int] = {}
    if arrow.is_arrow(message):
        table = arrow.read_candidates(message)
        fields = parse_object(table.header) | {"names": table.names}
        if table.ids is not None:
            fields["ids"] = table.ids
        values, vectors = table.values, table.vectors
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
        vectors = dict.fromkeys(names * event.vector, 0)
    ids = None if event.ids is None else list(map(str, event.ids))
    if (ids is None) != (lists is None and values is None):
        raise InputError("a backfill needs both `ids` and `values`")
    if values is not None:
        common_length([("ids", len(ids or ())), ("each candidate", table.rows)])
        categorical = sorted({*categorical, *table.categorical})
    elif lists is not None:
        columns = _to_columns(names, lists, len(ids or ()))
        values, vectors = pack_candidates(columns), vectors | widths_of(names, columns)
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
        vectors,
        event.check,
        event.replace,
        event.by,
        event.ref,
        event.on,
        None if event.as_of is None else _pack_versions(event.as_of, len(ids or ())),
    )
    if event.parts > 1 and (event.id is None or ids is None):
        raise InputError("only a backfill with an `id` can come in parts")
    _check_proposal(proposal)
    return event.model, proposal


def parse_control(message: bytes, origin: Origin, offset: int) -> tuple[str, Order]:
    event = _convert(parse_object(message), events_in.Control)
    if (event.action in ("release", "adopt", "retire")) != (event.name is not None):
        raise InputError(
            "`name` goes with the actions `release`, `adopt` and `retire`, which need it"
        )
    transfer = (event.giver, event.taker, event.amount, event.share)
    if event.action == "transfer":
        if event.giver is None or event.taker is None:
            raise InputError("a transfer needs the accounts `giver` and `taker`", "missing_field")
        to_amount(event.amount, event.share)
    elif any(each is not None for each in transfer):
        raise InputError("`giver`, `taker`, `amount` and `share` go with the action `transfer`")
    if event.expression is not None:
        if event.action != "adopt":
            raise InputError("`expression` goes with the action `adopt`")
        parse_expression(event.expression)
    if event.settings and event.action != "configure":
        raise InputError("`settings` goes with the action `configure`")
    if (event.features or event.plot or event.metric != "r2") and event.action != "evaluate":
        raise InputError("`features`, `metric` and `plot` go with the action `evaluate`")
    refuse_repeats(event.features or [], "feature")
    ModelSettings().updated(event.settings)
    order_id = origin.position(offset) if event.id is None else str(event.id)
    query = (event.features, event.metric, event.plot)
    details = (*query, *transfer, event.by, event.ref, event.expression)
    return event.model, Order(offset, order_id, event.action, event.name, event.settings, *details)


def named_model(message: bytes) -> str | None:
    """Give the model that a refused message names, if that much of it can be read."""
    try:
        fields = parse_object(arrow.header_of(message) if arrow.is_arrow(message) else message)
        return msgspec.convert(fields.get("model"), events_in.Name)
    except (InputError, msgspec.ValidationError):
        return None


def parse_object(message: bytes) -> dict[str, Any]:
    """Read one JSON object."""
    if type(value := parse_json(message)) is not dict:
        raise InputError(f"an event must be a JSON object, not {quoted(value)}", "wrong_type")
    return value


def parse_json(message: bytes) -> Any:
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
    return value


def refuse_repeats(items: Sequence[str], what: str) -> None:
    if len(set(items)) < len(items):
        raise InputError(f"the {what} {quoted(Counter(items).most_common(1)[0][0])} repeats")


def check_fields(
    names: Sequence[str], vectors: Mapping[str, int], categorical: Collection[str]
) -> None:
    """Check that candidates can be stored side by side, a vector as its fields."""
    for name, width in vectors.items():
        if name in categorical:
            raise InputError(f"the vector {quoted(name)} cannot be a category")
        limits.check_count(width, limits.VECTOR_WIDTH, f"columns of {quoted(name)}")
    fields = [f"{name}.{index}" for name, width in vectors.items() for index in range(width)]
    limits.check_names(fields, "the field name")
    refuse_repeats([*names, *fields], "name")


def _parse_row(fields: dict[str, Any]) -> tuple[str, Row]:
    event = _convert(fields, events_in.ObservationRow)
    if event.id is None and "y" not in fields:
        raise InputError("a row needs `y`, or an `id` for its label to join later", "no_label")
    limits.check_count(len(event.categorical), limits.COLUMNS, "categorical fields")
    features = flatten(event.features or {}, lists=True)
    return event.model, to_row(event.id, event.time, event.y, features, event.categorical)


def _to_columns(names: list[str], lists: list[list[Any]], rows: int) -> list[Column]:
    common_length([("names", len(names)), ("values", len(lists))])
    lengths = [(quoted(name), len(values)) for name, values in zip(names, lists, strict=True)]
    common_length([("ids", rows), *lengths])
    check_vectors(lists)
    columns = [to_values(values, name) for name, values in zip(names, lists, strict=True)]
    for name, column in zip(names, columns, strict=True):
        check_text(column, name)
    return columns


def _pack_versions(times: list[events_in.Time], keys: int) -> bytes:
    common_length([("ids", keys), ("as_of", len(times))])
    if (absent := missing(seconds := to_versions(times))).any():
        raise InputError(f"`as_of` has no time at index {absent.argmax()}")
    return pack_floats(seconds)


def _check_proposal(proposal: Proposed) -> None:
    if proposal.ids is not None and not proposal.ids:
        raise InputError("a backfill needs at least one row")
    limits.check_count(sum(proposal.vectors.values()), limits.COLUMNS, "columns of vectors")
    check_fields(proposal.names, proposal.vectors, proposal.categorical)
    if proposal.on is None:
        refuse_repeats(proposal.ids or [], "row id")
        if proposal.as_of is not None:
            raise InputError("`as_of` goes with `on`")
    elif proposal.ids is None or proposal.on in proposal.names:
        raise InputError("a table needs its keys in `ids`, and `values` for names other than `on`")
    refuse_unknown(proposal.categorical, set(proposal.names), "candidate, as `categorical` has it,")
    if proposal.part >= proposal.parts:
        raise InputError(f"`part` counts from 0, so it must be below {proposal.parts}")
    if proposal.expression is not None:
        if proposal.ids is not None or proposal.categorical:
            raise InputError("an expression takes neither `values` nor `categorical`")
        parse_expression(proposal.expression)
    for name, width in proposal.vectors.items():
        if proposal.expression is not None:
            raise InputError("an expression cannot be a vector")
        if proposal.ids is not None and not width:
            raise InputError(f"the vector {quoted(name)} needs a list for each row", "wrong_type")


def _convert(fields: dict[str, Any], kind: type[_E]) -> _E:
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        refuse_unknown(fields, kind.__struct_fields__, "event field")
        raise InputError(str(error), "wrong_type") from None
