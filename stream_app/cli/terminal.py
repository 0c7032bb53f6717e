"""All that commands print goes through here, so that users' text stays text on a terminal."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from time import monotonic

# Output that goes to a file or a pipe is never wrapped.
_UNWRAPPED = 100_000
_NAMES_LISTED = 40
_SECONDS_BETWEEN_REPORTS = 2.0


def printable(text: str) -> str:
    """Spell out control characters, which could move the cursor or forge a line."""
    if text.isprintable():
        return text
    return "".join(sign if sign.isprintable() else ascii(sign)[1:-1] for sign in text)


def say(line: str = "") -> None:
    """Print one line of a command's result."""
    print(printable(line), flush=True)


def warn(line: str) -> None:
    """Print one line that is not part of the result."""
    print(f"stream-app: {printable(line)}", file=sys.stderr, flush=True)


def say_json(value: object) -> None:
    """Print a value as one line of JSON, which has only null for a number that overflowed."""
    from msgspec import to_builtins

    text = json.dumps(value, default=to_builtins)
    print(json.dumps(json.loads(text, parse_constant=lambda _: None)), flush=True)


def say_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print aligned columns. On a terminal, long cells wrap."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(Text(heading), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _UNWRAPPED)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Give a function that reports on standard error how far long work has come."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status("") as spinner:
            yield lambda line: spinner.update(Text(printable(line)))
        return
    last = monotonic()

    def report(line: str) -> None:
        nonlocal last
        if monotonic() - last >= _SECONDS_BETWEEN_REPORTS:
            last = monotonic()
            warn(line)

    yield report


def counted(count: int, noun: str) -> str:
    """Give '1 row' or '1,200 rows'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(names: Sequence[str]) -> str:
    """Join names, and count those that would be too many to read."""
    rest = len(names) - _NAMES_LISTED
    return ", ".join(names[:_NAMES_LISTED]) + f" and {rest:,} more" * (rest > 0)


def span(interval: tuple[float, float] | None) -> str:
    """Show the interval of a gain, which is already rounded."""
    return " to ".join(dict.fromkeys(f"{100 * end:.4g}%" for end in interval or ()))


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"


def figure(value: float | None) -> str:
    """Show a bid, a wealth or a p-value."""
    return "-" if value is None or value != value else f"{value:.3g}"
