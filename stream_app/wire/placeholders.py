"""What Debezium writes for a large value that an update did not change, and so did not log."""

import json
from base64 import b64encode, urlsafe_b64encode
from hashlib import md5
from typing import Any
from uuid import UUID

UNAVAILABLE = "__debezium_unavailable_value"


class Placeholder:
    """Its forms, which follow the column's type. `setting` is `unavailable.value.placeholder`."""

    def __init__(self, setting: str) -> None:
        is_hex = setting.startswith("hex:")
        raw = bytes.fromhex(setting[4:]) if is_hex else setting.encode()
        text = raw.decode(errors="replace")
        hstore = json.dumps({text: text}, ensure_ascii=False, separators=(",", ":"))
        uuid = UUID(bytes=md5(raw, usedforsecurity=False).digest(), version=3)
        binary = (raw, b64encode(raw).decode(), urlsafe_b64encode(raw).decode(), raw.hex())
        self._single = frozenset([text, hstore, str(uuid), *binary])
        self._nested = (
            *([each] for each in self._single),
            memoryview(raw).cast("b").tolist(),
            {text: text},
            [{"key": text, "value": text}],
        )

    def matches(self, value: Any) -> bool:
        kind = type(value)
        if kind is str or kind is bytes:
            return value in self._single
        return (kind is list or kind is dict) and value in self._nested

    def is_flat_without(self, record: dict[str, Any]) -> bool:
        """Tell in one pass that a record has neither a placeholder nor a nested value."""
        try:
            return self._single.isdisjoint(record.values())
        except TypeError:
            return False

    def found_in(self, record: dict[str, Any]) -> list[str]:
        return [name for name, value in record.items() if self.matches(value)]
