"""The route that searches a model's ledger."""

import asyncio
from collections.abc import Mapping

import msgspec

from stream_app.engine.errors import InputError, quoted
from stream_app.wire.ledger import LARGEST_LIMIT, LedgerQuery

# A search shares the interpreter with selection, and the threads with the other routes.
_SEARCHES_AT_ONCE = 2
_NUMBERS = {
    "before": "a whole number from 1 up, such as a page's `next`",
    "limit": f"a whole number from 1 to {LARGEST_LIMIT:,}",
}


def search_places() -> asyncio.Semaphore:
    return asyncio.Semaphore(_SEARCHES_AT_ONCE)


def read_query(parameters: Mapping[str, str]) -> tuple[str, LedgerQuery]:
    """Give the model's name and the query. A parameter that is empty sets no condition."""
    if "model" not in parameters:
        raise InputError("name a model: /api/ledger?model=NAME")
    known, given = LedgerQuery.__struct_fields__, dict[str, str]()
    for key, value in parameters.items():
        if key not in (*known, "model"):
            raise InputError(f"{quoted(key)} is no parameter; use model, {', '.join(known)}")
        if key in given:
            raise InputError(f"`{key}` is given twice")
        if value or key == "model":
            given[key] = value.encode(errors="replace").decode()
    model = given.pop("model")
    for key in _NUMBERS.keys() & given.keys():
        try:
            msgspec.convert({key: given[key]}, LedgerQuery, strict=False)
        except msgspec.ValidationError:
            raise InputError(f"`{key}` must be {_NUMBERS[key]}, not {quoted(given[key])}") from None
    return model, msgspec.convert(given, LedgerQuery, strict=False)
