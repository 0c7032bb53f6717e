"""Search a model's ledger of verdicts and orders, newest first.

  stream-app ledger delay --search wind
  stream-app ledger delay --status accepted,retired --by ana

An entry must meet every condition. `stream-app why` tells one name's entries in full.
"""

import argparse

from stream_app.cli.service import add_model, settings_of
from stream_app.cli.terminal import moment, say, say_json, say_table, warn
from stream_app.client.api import fetch_ledger
from stream_app.wire.ledger import LARGEST_LIMIT, LedgerEntry, LedgerPage, LedgerQuery


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser, creates=False)
    add = parser.add_argument
    add("--search", metavar="TEXT", help="part of a name, formula, source, asker or reference")
    add("--name", metavar="NAME", help="exactly this name")
    add("--status", metavar="LIST", help="any of these statuses, with commas between them")
    add("--by", metavar="WHO", help="only what they asked for")
    add("--source", metavar="NAME", help="only this source's")
    add("--ref", metavar="TEXT", help="only what has this reference")
    add("--before", type=int, metavar="NUMBER", help="only entries older than this one")
    most = f"entries on the page, up to {LARGEST_LIMIT:,} (default: %(default)s)"
    add("--limit", type=int, default=50, metavar="N", help=most)
    add("--json", action="store_true", help="print the page as JSON")


def run(args: argparse.Namespace) -> None:
    query = {name: getattr(args, name) for name in LedgerQuery.__struct_fields__}
    page = fetch_ledger(settings_of(args), args.model, **query)
    if args.json:
        say_json(page)
        return
    if page.entries:
        headings = ["number", "time", "name", "action", "status", "by", "ref", "about"]
        say_table(headings, map(_cells, page.entries))
    else:
        say("No entry matches.")
    if page.next is None:
        note_forgotten(page)
    else:
        warn(f"older entries match too; add --before {page.next}")


def note_forgotten(page: LedgerPage) -> None:
    if page.forgotten:
        until = "" if page.forgotten_until is None else f" after {moment(page.forgotten_until)}"
        lost = f"the ledger lacks {page.forgotten:,} of the model's older entries"
        warn(f"{lost}, but none{until}" if until else lost)


def _cells(entry: LedgerEntry) -> list[str]:
    about = entry.reason if entry.status in ("done", "refused") else entry.code
    about += f": {entry.expression}" if entry.expression else ""
    what = [entry.name, entry.action, entry.status, entry.by or "", entry.ref or "", about]
    return [str(entry.number), moment(entry.time), *what]
