"""Staying up until told to stop."""

import signal
import time
from collections.abc import Callable
from contextlib import suppress


def treat_termination_as_interrupt() -> None:
    """Make SIGTERM unwind the program as Ctrl-C does, so that its servers stop in good order."""
    # SIGINT too: a shell starts its background jobs with that signal ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)


def stay_until_interrupted(announce: Callable[[], None], check: Callable[[], None]) -> None:
    """Announce readiness, then return on Ctrl-C, or raise what `check` raises."""
    with suppress(KeyboardInterrupt):
        announce()  # in here, since whoever reads it may interrupt at once
        while True:
            check()
            time.sleep(0.25)
