"""Choose a command, run it, and turn expected failures into one line and an exit code.

Each command is the module of that name, but for the four that share `orders`. A module has
`add_arguments(parser)` and `run(args)`, which may return an exit code other than 0. Only the chosen
one is imported, so `--help` loads neither NumPy nor Kafka.
"""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from types import ModuleType
from typing import NoReturn

from stream_app.cli.terminal import printable, warn

COMMANDS = {
    "select": "select features from a file, with no server",
    "explore": "invent features from a file's columns, or from a model's, and test them",
    "demo": "run the whole service on real flights, on this machine",
    "local": "start Kafka and Redis on this machine",
    "worker": "run the service",
    "topics": "print the topics and ACLs that the service needs",
    "doctor": "check Kafka, Redis and the settings, and say what to change",
    "inspect": "show how a file or a topic would be read",
    "send": "send a file's rows to a model",
    "propose": "propose features to a model",
    "check": "test features as propose does, and select nothing",
    "adopt": "select a feature that passed its check",
    "retire": "take a feature out of a model",
    "transfer": "move wealth from one of a model's accounts to another",
    "release": "test a held candidate again, as no leak",
    "evaluate": "ask a model's holdout how well some features predict",
    "plan": "say how many held-out rows a number of queries needs",
    "configure": "change a model's settings",
    "status": "show models, their features and their wealth",
    "why": "tell everything that has happened to a feature",
    "ledger": "search a model's verdicts and orders",
    "watch": "follow decisions, retrain events and dead letters",
    "mcp": "serve a coding assistant, which proposes features from a budget of its own",
    "pause": "stop a model's tests",
    "resume": "let a paused or halted model go on",
    "reset": "give a model its initial wealth again",
    "delete": "delete a model",
    "dataset": "write a model's rows and features to a Parquet file, to train on",
    "export": "copy a model's state to a file",
    "import": "create or replace a model from an export",
    "audit": "replay the journal, and confirm or refute the published decisions",
    "reopen": "let a partition that lost its history create models again",
}
_ORDERS = ("pause", "resume", "reset", "delete")
# Failures that are no bug. They are named by module, since importing them all would be slow.
_EXPECTED = {
    "builtins": "OSError",
    "stream_app.client": "ClientError",
    "stream_app.engine.errors": "InputError",
    "stream_app.local.errors": "LocalError",
}
_FAILED = 1
_BAD_USAGE = 2
_INTERRUPTED = 130
_BROKEN_PIPE = 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(_BAD_USAGE, f"{self.prog}: {printable(message)} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and give its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = _run(sys.argv[1:] if argv is None else list(argv))
        sys.stdout.flush()
    except KeyboardInterrupt:
        warn("interrupted")
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes standard output again as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except Exception as error:
        if not _is_expected(error):
            raise
        warn(_describe(error))
        return _FAILED
    return code


def command_module(name: str) -> ModuleType:
    return import_module(f"stream_app.cli.{'orders' if name in _ORDERS else name}")


def _run(argv: list[str]) -> int:
    parser = _Parser(
        prog="stream-app",
        description="Decide which features deserve a place in a model, live or from a file.",
        epilog="Each command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=version("stream-app"))
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        if argv[:1] == [name]:
            module = command_module(name)
            command.description = module.DESCRIPTIONS[name] if name in _ORDERS else module.__doc__
            module.add_arguments(command)
            command.set_defaults(command=name)
            return module.run(command.parse_intermixed_args(argv[1:])) or 0
    parser.parse_args(argv)
    parser.print_help(sys.stderr)
    return _BAD_USAGE


def _is_expected(error: Exception) -> bool:
    return any(
        isinstance(error, getattr(sys.modules.get(module), name, ()))
        for module, name in _EXPECTED.items()
    )


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)
