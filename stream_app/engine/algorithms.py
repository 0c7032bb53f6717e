"""The versions of the algorithm. A version is a few switches, and nothing else asks its number.

A journal must replay to the verdicts that were published, so a released version never changes.
Whatever would change a verdict gets a switch here, which is off in every released version.
"""

from typing import NamedTuple


class Switches(NamedTuple):
    keeps_observed: bool = False
    """A backfill may fill the gaps of a field that rows carry, and never change its values."""
    products_by_formula: bool = False
    """Which products are tried depends on the features' formulas, and not on their names."""
    fills_factors: bool = False
    """In a product of selected numbers, a missing factor counts as it does on its own."""
    text_is_missing: bool = False
    """Where a selected number holds text that is no number, the row is no evidence on it."""
    bounds_cells: bool = False
    """A served model stays within `max_cells`, and what is pending counts as it lies in memory."""
    own_model: bool = False
    """A model may have a family, a baseline, groups, weights, curves, vectors and a least gain."""
    notices_entities: bool = False
    """The guard takes rows that share a candidate's value for one entity's, if they behave so."""
    tests_slow_features: bool = False
    """Where the guard filters by time, a share of the bid tests what the filter takes away."""
    explains: bool = False
    """An acceptance has an interval for its gain, and a rejection names what vetoed it."""
    owns_names: bool = False
    """A name belongs to its source and its definition, and only a replacement can take it."""
    keeps_backfills: bool = False
    """A backfill's values for rows that await their label wait with them."""
    adds_sources: bool = False
    """`configure` may add a source after the first test, and an empty account bids nothing."""
    reads_text: bool = False
    """Text in a frame or an event means what it does in a file: a date, a flag or a blank."""
    doubts_order: bool = False
    """A table that is sorted by its target is not in time order, and its index is no candidate."""
    ignores_runs: bool = False
    """A served model does what it would if each message came alone, after all that was due."""
    spares_passes: bool = False
    """What is orthogonal to a fit is not projected again, and prefixes take the place of bands."""


ALGORITHMS = {1: Switches(), 2: Switches(*(True for _ in Switches._fields))}
NEWEST_ALGORITHM = max(ALGORITHMS)
