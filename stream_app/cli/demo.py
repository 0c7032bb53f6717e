"""Run Kafka, Redis and a worker on this machine, and stream real flights through them.

A deployed model of boosted trees predicts how late a flight from New York arrives. As the flights
of 2013 go by, real features, echoes of its inputs and pure noise are judged by what they would add
to it. Later flights confirm or retire the accepted ones, and a redeployment ships them. Near the
end, the model explores its own fields for features from the past.
"""

import argparse
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from functools import partial
from typing import TYPE_CHECKING

from stream_app.cli.local import say_exports
from stream_app.cli.terminal import figure, say, span

if TYPE_CHECKING:
    from stream_app.client import Answer
    from stream_app.demo.flights import Flights
    from stream_app.demo.story import Chapter
    from stream_app.wire.views import ModelView

_FEWEST_FLIGHTS = 2_000
_NEW_YORK = timezone(timedelta(hours=-5))  # standard time, near enough for a date


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--exit", action="store_true", help="end with the data, not at Ctrl-C")
    parser.add_argument(
        "--seconds",
        type=_at_least(0),
        default=60,
        metavar="S",
        help="spread the flights over this long; 0 is full speed (default: %(default)s)",
    )
    parser.add_argument(
        "--flights",
        type=_at_least(_FEWEST_FLIGHTS),
        metavar="N",
        help="use only the first N flights (default: the whole year)",
    )


def run(args: argparse.Namespace) -> None:
    from stream_app.client import Client
    from stream_app.client.api import fetch_model
    from stream_app.demo.data_package import find_data
    from stream_app.demo.flights import CREDIT, load_flights
    from stream_app.demo.news import News
    from stream_app.demo.service import running_service
    from stream_app.demo.story import MODEL, NOISE_PREFIX, Story
    from stream_app.local.lifetime import stay_until_interrupted, treat_termination_as_interrupt
    from stream_app.local.progress import to_stderr

    treat_termination_as_interrupt()
    flights = load_flights(find_data(to_stderr), args.flights)
    with running_service() as service:
        say(f"Predicting arrival delay for {len(flights):,} flights that left New York in 2013.")
        say(CREDIT)
        say("Each test bids some alpha wealth. A rejection loses the bid; a discovery earns more.")
        say(f"Dashboard: {service.address}/#/models/{MODEL}")
        say(f"Metrics: {service.address}/metrics")
        answers: list[Answer] = []
        look = partial(fetch_model, service.settings, MODEL)
        with Client(settings=service.settings) as client:
            news = News(client, MODEL)
            for chapter in Story(client, flights, args.seconds, look, service.check):
                _say_news(news.latest())
                _say_chapter(chapter, flights)
                answers += chapter.answers
            _say_news(news.last(look()))
        noise = [answer for answer in answers if answer.name.startswith(NOISE_PREFIX)]
        _say_summary(look(), noise)

        def announce() -> None:
            say()
            say(f"Who asked for what: stream-app ledger {MODEL}; stream-app why {MODEL} padding")
            say(f"Still running at {service.address} until Ctrl-C. To use it from another shell:")
            say_exports(service.environment)

        if not args.exit:
            stay_until_interrupted(announce, service.check)


def _say_chapter(chapter: "Chapter", flights: "Flights") -> None:
    day = datetime.fromtimestamp(int(flights.times[chapter.flights_flown - 1]), _NEW_YORK)
    say()
    say(f"{day:%Y-%m-%d}, after {chapter.flights_flown:,} flights. {chapter.action}")
    for answer in chapter.answers:
        line = f"  {answer.name:<14} {answer.status:<9} bid {figure(answer.bid):<9}"
        line += f" wealth {figure(answer.wealth):<7} "
        if answer.status == "accepted":
            line += f"It saves {span(answer.gain_interval)} of the deployed model's loss."
        elif answer.status != "rejected" or answer.veto:
            line += answer.reason
        say(line.rstrip())
        if answer.name in chapter.expressions:
            say(f"    = {chapter.expressions[answer.name]}")


def _say_news(lines: list[str]) -> None:
    if lines:
        say()
        say("Meanwhile, from fresh flights:")
    for line in lines:
        say(f"  {line}")


def _say_summary(model: "ModelView", noise: "list[Answer]") -> None:
    say()
    say(f"Tested {model.tested} candidates and accepted {model.accepted}.")
    say(f"Selected: {', '.join(feature.name for feature in model.selected)}")
    say(f"Confirmed: {', '.join(model.confirmed) or 'none'}")
    say(f"Shipped: {', '.join(model.shipped) or 'none'}")
    say(f"Noise accepted: {sum(answer.status == 'accepted' for answer in noise)} of {len(noise)}")
    say(f"Wealth left: {figure(model.wealth)}")


def _at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"must be a whole number, {least} or more")
        return int(text)

    return whole_number
