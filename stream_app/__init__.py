"""Live feature selection, with a bound on false discoveries."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stream_app.client import Client
    from stream_app.engine.errors import InputError
    from stream_app.engine.selector import Selector
    from stream_app.engine.verdicts import Status

__all__ = ["Client", "InputError", "Selector", "Status"]

_HOMES = {
    "Client": "stream_app.client",
    "InputError": "stream_app.engine.errors",
    "Selector": "stream_app.engine.selector",
    "Status": "stream_app.engine.verdicts",
}


def __getattr__(name: str) -> Any:
    """Import each name at its first use, so that commands start quickly."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
