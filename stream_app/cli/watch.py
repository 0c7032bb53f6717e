"""Follow decisions, retrain events and dead letters as they come, until Ctrl-C.

A dead letter may belong to no model, so all of them are shown.
"""

import argparse
from collections.abc import Iterator
from queue import Empty, Queue
from threading import Thread
from typing import TypeAlias

import msgspec

from stream_app.cli.service import add_config, seconds, settings_of
from stream_app.cli.terminal import figure, listing, say, say_json, warn
from stream_app.client import Client, DeadLetter, Decision, Retrain
from stream_app.wire.events_out import EVENT_TYPES

_Event: TypeAlias = Decision | Retrain | DeadLetter

_KINDS = ("decisions", "retrain", "dead-letters")
_QUEUED_EVENTS = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help="one model (default: all)")
    add("--only", choices=_KINDS, action="append", help="just this kind; may be repeated")
    add("--from-start", action="store_true", help="begin with the oldest events that Kafka has")
    add("--timeout", type=seconds, metavar="SECONDS", help="stop once nothing has come for so long")
    add("--json", action="store_true", help="print each event as one line of JSON")
    add_config(parser)


def run(args: argparse.Namespace) -> None:
    kinds = list(dict.fromkeys(args.only or _KINDS))
    arrivals: Queue[_Event | Exception] = Queue(_QUEUED_EVENTS)
    with Client(settings=settings_of(args)) as client:
        for kind in kinds:
            events = _follow(client, kind, args)
            Thread(target=_forward, args=(events, arrivals), daemon=True).start()
        warn(f"watching {listing(kinds)}")
        _show(arrivals, args)


def _show(arrivals: Queue[_Event | Exception], args: argparse.Namespace) -> None:
    while True:
        try:
            event = arrivals.get(timeout=args.timeout)
        except Empty:
            return
        if isinstance(event, Exception):
            raise event
        if args.json:
            say_json({"type": EVENT_TYPES[type(event)], **msgspec.to_builtins(event)})
        else:
            for line in _lines(event):
                say(line)


def _follow(client: Client, kind: str, args: argparse.Namespace) -> Iterator[_Event]:
    if kind == "decisions":
        return client.decisions(args.model, from_start=args.from_start)
    if kind == "retrain":
        return client.retrains(args.model, from_start=args.from_start)
    return client.dead_letters(from_start=args.from_start)


def _forward(events: Iterator[_Event], arrivals: Queue[_Event | Exception]) -> None:
    try:
        for event in events:
            arrivals.put(event)
    except Exception as error:
        arrivals.put(error)


def _lines(event: _Event) -> Iterator[str]:
    match event:
        case Decision():
            start = f"{event.model} #{event.sequence}"
            if event.note:
                yield f"{start} {'refused' if event.refused else event.cause}: {event.note}"
            if (found := event.evaluation) is not None:
                yield f"{start} evaluation: {found.metric} {found.value:g} ± {found.error:g}"
            for each in event.candidates:
                money = f"bid {figure(each.bid)}, wealth {figure(each.wealth)}"
                yield f"{start} {each.status}: {each.name} ({money}). {each.reason}"
        case Retrain():
            features = listing(event.features) or "no features"
            yield f"{event.model} retrain: version {event.version} has {features}. {event.reason}"
        case DeadLetter():
            place = f"{event.topic}, partition {event.partition}, offset {event.offset}"
            yield f"dead letter: {place}: {event.cause}"
