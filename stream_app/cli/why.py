"""Tell everything that has happened to a name, oldest first: who asked, for what, and the verdict.

  stream-app why delay far

`stream-app ledger` finds a name of which you know only a part.
"""

import argparse

from stream_app.cli.ledger import note_forgotten
from stream_app.cli.service import add_model, settings_of
from stream_app.cli.terminal import figure, moment, say, say_json
from stream_app.client.api import fetch_ledger, fetch_model, fetch_story
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.past.entity_table import TableJoin
from stream_app.wire.ledger import LARGEST_LIMIT, LedgerEntry
from stream_app.wire.model_settings import suggestion
from stream_app.wire.views import ModelView

_ACTIONS = {
    "propose": "a proposal",
    "check": "a check",
    "adopt": "an adoption",
    "release": "a release",
    "retire": "a request",
    "revisit": "the model's own test",
    "review": "the model's own review",
}
_KINDS = {"field": "a field that rows carry", "backfill": "backfilled values"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser, creates=False)
    parser.add_argument("name", metavar="NAME", help="a feature or a candidate")
    parser.add_argument("--json", action="store_true", help="print the entries as a JSON list")


def run(args: argparse.Namespace) -> None:
    settings, name = settings_of(args), args.name
    story, view = fetch_story(settings, args.model, name), fetch_model(settings, args.model)
    standing = _standing(view, name)
    note_forgotten(story)
    if not story.entries and standing is None:
        recent = fetch_ledger(settings, args.model, limit=LARGEST_LIMIT).entries
        known = {each.name for each in recent} | {each.name for each in view.selected}
        hint = suggestion(name, sorted(known - {""}))
        raise InputError(f"the ledger of {quoted(args.model)} has nothing on {quoted(name)}{hint}")
    if args.json:
        say_json(story.entries[::-1])
        return
    say(f"{args.model}: {name} {standing or 'is not selected'}.")
    for entry in reversed(story.entries):
        say()
        say(f"{moment(entry.time)}  {entry.status}, on {_occasion(entry)}")
        if definition := _definition(entry):
            say(f"  {'New definition' if entry.replace else 'Definition'}: {definition}")
        say(f"  {entry.reason}")
        if entry.p_value is not None:
            say(f"  Its p-value was {figure(entry.p_value)}.")


def _standing(view: ModelView, name: str) -> str | None:
    """A selected name may also have a replacement that waits."""
    facts = [f"is selected, and {each.state}" for each in view.selected if each.name == name]
    facts += ["has a passed check that waits to be adopted"] * (name in view.passed)
    facts += ["is held as a suspected leak"] * (name in view.held)
    facts += ["waits for rows"] * any(name in each.names for each in view.pending)
    return "; it ".join(facts) or None


def _occasion(entry: LedgerEntry) -> str:
    parts = [_ACTIONS.get(entry.action, entry.action)]
    parts += [f"by {entry.by}"] if entry.by else []
    parts += [f"from the source {entry.source}"] if entry.source else []
    parts += [f"({entry.ref})"] if entry.ref else []
    return " ".join(parts)


def _definition(entry: LedgerEntry) -> str | None:
    text = entry.expression or _KINDS.get(entry.kind or "", entry.kind)
    if entry.on is not None:
        text = f"a column of a table, {TableJoin(entry.on, entry.as_of)}"
    return f"{text}, as a {entry.declared}" if text and entry.declared else text
