"""The `[[topics]]` table that suits a sample of a topic."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from stream_app.adapters.sampling import Sampled
from stream_app.engine.errors import InputError
from stream_app.wire import limits
from stream_app.wire.envelopes import Contents
from stream_app.wire.sources import TopicMapping, carried_fields


class Findings(NamedTuple):
    format: str | None
    key_format: str | None
    sample: Sequence[Sampled]
    records: Sequence[Contents]


def suggest(mapping: TopicMapping, found: Findings, *, chosen: bool) -> str:
    """Correct the formats, and ignore what no row can carry. `chosen` roles are the user's."""
    table = msgspec.structs.asdict(mapping)
    table["model"] = mapping.model[: limits.NAME_LENGTH]
    table["format"] = found.format or mapping.format
    table["key_format"] = found.key_format or mapping.key_format
    unusable = dict.fromkeys(
        name
        for each in found.records
        for name, value in each.fields.items()
        if isinstance(value, bytes | InputError)
    )
    table["ignore"] += tuple(carried_fields(mapping, tuple(unusable)))
    if not chosen and not _key_names_rows(found):
        table["id"] = None
    defaults = {field.name: field.default for field in msgspec.structs.fields(mapping)}
    lines = [
        f"{name} = {_toml(value)}"
        for name, value in table.items()
        if value != defaults[name] or name == "format"
    ]
    if not chosen:
        need = "" if table["id"] else "; a topic needs this, an `id`, or both"
        lines.append(f'# target = "FIELD"  # the label{need}')
    return "\n".join(["[[topics]]", *lines])


def _key_names_rows(found: Findings) -> bool:
    """A change event's key is its row's. Any other may be shared, as a customer's is."""
    keys = [each.key for each in found.sample if each.value is not None]
    if not (found.key_format and keys and all(keys)):
        return False
    return any(each.change for each in found.records) or len(set(keys)) == len(keys)


def _toml(value: Any) -> str:
    """JSON's strings, lists and booleans are TOML's too, once what is unprintable is escaped."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(sign if sign.isprintable() else f"\\U{ord(sign):08x}" for sign in text)
