"""How the service's verdicts are shown."""

from collections.abc import Sequence

import msgspec

from stream_app.cli.terminal import figure, say_json, say_table
from stream_app.wire.events_out import Answer


def say_answers(answers: Sequence[Answer], *, as_json: bool) -> None:
    """Print a table, or a JSON list."""
    if as_json:
        say_json(msgspec.to_builtins(answers))
        return
    say_table(
        ["candidate", "verdict", "bid", "wealth", "reason"],
        ([a.name, a.status, figure(a.bid), figure(a.wealth), a.reason] for a in answers),
    )
