"""List what outside programs can be written against. To add this release's to surface.txt:

python -m tests.compatibility.surface
"""

import argparse
import inspect
import json
import pkgutil
from collections import ChainMap
from importlib import import_module
from pathlib import Path

import msgspec

import stream_app
from stream_app import client
from stream_app.adapters.metrics import Metrics
from stream_app.cli.main import COMMANDS, command_module
from stream_app.engine.batch import Selection, select
from stream_app.engine.verdicts import Verdict, Verdicts
from stream_app.local import LocalStack
from stream_app.runtime.report import NodeReport
from stream_app.settings import Settings
from stream_app.sklearn import AlphaInvestingSelector
from stream_app.web.app import Site
from stream_app.wire.model_settings import ModelSettings
from stream_app.wire.sources import TopicMapping
from stream_app.wire.views import ModelView

PINNED = Path(__file__).with_name("surface.txt")
ROOT = Path(__file__).parents[2]
IMPORTABLE = (
    "engine.batch.select",
    "engine.columns.to_column",
    "engine.compiled.AVAILABLE",
    "engine.expression.parse_expression",
    *(f"engine.verdicts.{name}" for name in ("Code", "Status", "Verdict", "Verdicts")),
    "settings.load_settings",
)


def parser_of(command):
    parser = argparse.ArgumentParser(prog=command)
    command_module(command).add_arguments(parser)
    return parser


def _arguments(name, function):
    yield name
    for index, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind is each.KEYWORD_ONLY:
            yield f"{name}({each.name}=)"
        elif each.name != "self" and each.kind is not each.VAR_KEYWORD:
            yield f"{name}({index}: {each.name})"


def _python():
    for module in (stream_app, client, import_module("stream_app.local")):
        yield from (f"{module.__name__}.{name}" for name in module.__all__)
    yield from _arguments("select", select)
    for path in IMPORTABLE:
        found = inspect.unwrap(pkgutil.resolve_name(f"stream_app.{path}"))
        yield from _arguments(path, found) if inspect.isfunction(found) else [path]
    stack = [*vars(LocalStack), *LocalStack.__annotations__]
    for path, names in (("Selector", vars(stream_app.Selector())), ("LocalStack", stack)):
        yield from (f"{path}.{name}" for name in names if not name.startswith("_"))
    for kind in (
        stream_app.Selector,
        client.Client,
        AlphaInvestingSelector,
        Verdicts,
        Verdict,
        Selection,
    ):
        own = [each for each in kind.__mro__ if each.__module__.startswith("stream_app")]
        for name, member in ChainMap(*map(vars, own)).items():
            if inspect.isfunction(member) and (name == "__init__" or not name.startswith("_")):
                yield from _arguments(f"{kind.__name__}.{name}", member)
            elif not name.startswith("_"):
                yield f"{kind.__name__}.{name}"


def _choices(schema):
    yield from schema.get("enum", ())
    for inner in schema.get("anyOf", ()):
        yield from _choices(inner)


def _fields(definitions):
    for name, definition in definitions.items():
        for field, schema in definition.get("properties", {}).items():
            yield f"{name}.{field}"
            yield from (f"{name}.{field}={choice}" for choice in _choices(schema))


def surface():
    lines = {f"python {name}" for name in _python()}
    for command in COMMANDS:
        for action in parser_of(command)._actions:
            lines |= {
                f"command {command} {flag}" for flag in action.option_strings or [action.dest]
            }
    for path in (ROOT / "schemas").glob("*.schema.json"):
        lines |= {f"event {each}" for each in _fields(json.loads(path.read_text())["definitions"])}
    lines |= {f"api {each}" for each in _fields(msgspec.json.schema(ModelView)["$defs"])}
    site = Site(**dict.fromkeys(inspect.signature(Site).parameters))
    lines |= {f"route {each.canonical}" for each in site.application().router.resources()}
    families = Metrics(NodeReport).registry.collect()
    lines |= {f"metric {f.type} {f.name}" for f in families if f.name.startswith("stream_app_")}
    lines |= {f"topic {name}" for name in msgspec.structs.astuple(Settings().own_topics)}
    names = (*Settings.__struct_fields__, *ModelSettings().flat())
    lines |= {f"setting {name}" for name in names}
    return lines | {f"setting topics.{name}" for name in TopicMapping.__struct_fields__}


if __name__ == "__main__":
    known = set(PINNED.read_text().splitlines())
    PINNED.write_text("".join(f"{line}\n" for line in sorted(known | surface())))
