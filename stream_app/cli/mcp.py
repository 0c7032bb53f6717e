"""Serve a coding assistant over standard input and output, by the Model Context Protocol.

  stream-app transfer delay shared assistant --share 0.2    once, to give it a budget
  stream-app mcp --model delay                              in the assistant's settings

It can list models and fields, check and propose, and ask why. It spends only its source's account,
and can give no order. It needs the `mcp` extra.
"""

import argparse

from stream_app.cli.service import add_config, add_request, client_of
from stream_app.engine.errors import InputError

# Assistants commonly give up on a tool after a minute, and would then not hear how to go on.
_TIMEOUT_SECONDS = 30.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--source",
        default="assistant",
        metavar="NAME",
        help="the account that pays for its tests (default: %(default)s)",
    )
    add(
        "--model",
        action="append",
        default=[],
        metavar="MODEL",
        help="show only this model; may be repeated (default: all)",
    )
    add("--check-only", action="store_true", help="let it check, but select nothing")
    add_config(parser)
    add_request(parser)
    parser.set_defaults(timeout=_TIMEOUT_SECONDS)


def run(args: argparse.Namespace) -> None:
    try:
        from stream_app.assistant.server import AssistantServer
        from stream_app.assistant.tools import AssistantTools
    except ImportError as error:
        if (error.name or "").partition(".")[0] not in ("mcp", "pydantic"):
            raise
        raise InputError(
            "this needs version 2 of the package `mcp`: pip install 'stream-app[mcp]'"
        ) from None
    with client_of(args) as client:
        tools = AssistantTools(client, args.source, args.model, args.timeout)
        AssistantServer(tools, check_only=args.check_only).run("stdio")
