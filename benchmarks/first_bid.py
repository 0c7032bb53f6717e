"""Verdicts on candidates that are each judged alone, at a new model's first bid."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stream_app import Selector

FIRST_BID = Selector().next_bid
BLOCK = 100
"""With a wealth of 1, this many bids in a row stay above the first bid."""

# Makes a selector that has seen its rows, given further settings.
Opener = Callable[..., Selector]


def opener(y: Any, frame: Any = None, times: Any = None, **settings) -> Opener:
    def open_selector(**more) -> Selector:
        selector = Selector(**{"window": len(y), "leak_r2": None, **settings, **more})
        selector.observe(y, frame, times=times)
        return selector

    return open_selector


def accepted_alone(open_selector: Opener, X: np.ndarray) -> np.ndarray:
    """Mark the columns that a new model would accept as its first candidate.

    A rejection leaves the fit as it was, so one model with capped bids serves until it accepts.
    """
    chosen, start = np.zeros(X.shape[1], dtype=bool), 0
    while start < len(chosen):
        selector = open_selector(initial_wealth=1, max_bid=FIRST_BID, max_features=1)
        passed = np.flatnonzero(selector.propose(X[:, start : start + BLOCK]).status == "accepted")
        chosen[start + passed[:1]] = True
        start += passed[0] + 1 if passed.size else BLOCK
    return chosen


def share(marks: Any) -> str:
    marks = np.asarray(marks)
    return f"{marks.sum():,} of {marks.size:,} ({marks.mean():.1%})" if marks.size else "none"
