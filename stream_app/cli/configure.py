"""Change a model's settings, or create a model with them.

  stream-app configure delay window=50000 rule=steady revisit=true
  stream-app configure delay sources.ops=0.5 sources.research=0.3 categorical=hour,month
  stream-app configure churn --family binomial --baseline score --baseline-inputs age,plan

A value is JSON, or plain text. An empty one, as in `baseline=` or `--groups ''`, restores the
default. `stream-app status MODEL --json` shows the present settings.
"""

import argparse
import json
import textwrap
from contextlib import suppress
from typing import Any

from stream_app.cli import own_model
from stream_app.cli.service import add_model, add_request, client_of
from stream_app.cli.terminal import say
from stream_app.engine.errors import InputError, quoted
from stream_app.wire.model_settings import ModelSettings, refuse_unknown

_DEFAULTS = ModelSettings().flat()
_FIELDS = ("baseline", "weight")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("changes", nargs="*", metavar="SETTING=VALUE", help="what to change")
    add_request(parser)
    own_model.add_options(parser, "FIELD")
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
            changes[name] = _setting(name, text)
    for name, value in own_model.given(args).items():
        if name in changes:
            raise InputError(f"{name} is given twice, as a flag and as SETTING=VALUE")
        changes[name] = _setting(name, ",".join(value) if isinstance(value, list) else str(value))
    if not changes:
        raise InputError("name something to change, as SETTING=VALUE or with a flag")
    ModelSettings().updated(changes)
    with client_of(args) as client:
        decision = client.configure(args.model, timeout=args.timeout, **changes)
    say(f"{args.model}: {decision.note}")


def _setting(name: str, text: str) -> Any:
    default, value = ModelSettings().flat()[name], _value(text)
    if not text:
        return default
    if isinstance(default, list | tuple) and not text.startswith("["):
        return [] if value is None else list(filter(None, map(str.strip, text.split(","))))
    # A field may be named 2024, or true.
    return text if name in _FIELDS and not isinstance(value, str | None) else value


def _value(text: str) -> Any:
    """Read JSON, and also .5, True and None, as people type them."""
    for read in (json.loads, float):
        with suppress(ValueError, RecursionError):
            return read(text)
    return {"true": True, "false": False, "none": None}.get(text.lower(), text)
