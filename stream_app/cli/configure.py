"""Change a model's settings, or create a model with them.

  stream-app configure delay window=50000 rule=steady revisit=true
  stream-app configure delay sources.ops=0.5 sources.research=0.3 categorical=hour,month

A value is JSON, or plain text. `stream-app status MODEL --json` shows the present settings.
"""

import argparse
import json
import textwrap
from contextlib import suppress
from typing import Any

from stream_app.cli.service import add_model, add_timeout, settings_of
from stream_app.cli.terminal import say
from stream_app.client import Client
from stream_app.engine.errors import InputError, quoted
from stream_app.wire.model_settings import ModelSettings, refuse_unknown

_DEFAULTS = ModelSettings().flat()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("changes", nargs="+", metavar="SETTING=VALUE", help="what to change")
    add_timeout(parser)
    defaults = (f"{name}={json.dumps(value)}" for name, value in _DEFAULTS.items())
    parser.epilog = textwrap.fill(f"The settings, with their defaults: {', '.join(defaults)}", 78)


def run(args: argparse.Namespace) -> None:
    changes: dict[str, Any] = {}
    for change in args.changes:
        name, equals, text = change.partition("=")
        if not equals:
            raise InputError(f"write SETTING=VALUE, not {quoted(change)}")
        if name.startswith("sources.") and isinstance(changes.setdefault("sources", {}), dict):
            changes["sources"][name.removeprefix("sources.")] = _value(text)
        else:
            refuse_unknown([name], _DEFAULTS, "model setting")
            is_list = isinstance(_DEFAULTS[name], list | tuple) and not text.startswith("[")
            changes[name] = list(filter(None, text.split(","))) if is_list else _value(text)
    ModelSettings().updated(changes)
    with Client(settings=settings_of(args)) as client:
        decision = client.configure(args.model, timeout=args.timeout, **changes)
    say(f"{args.model}: {decision.note}")


def _value(text: str) -> Any:
    """Read JSON, and also .5, True and None, as people type them."""
    for read in (json.loads, float):
        with suppress(ValueError, RecursionError):
            return read(text)
    return {"true": True, "false": False, "none": None}.get(text.lower(), text)
