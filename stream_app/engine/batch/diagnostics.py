"""What a finished search may have missed.

The submodularity ratio of a set S, given a fit, is

    Σ (gain of each member alone) / (gain of S together)                                    (1)

At 1 or more, testing one candidate at a time loses nothing by it. Near 0, the members are
suppressors: each is useless until the other is in, so no such test finds them.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from stream_app.engine.batch.search import Search
from stream_app.engine.columns import Floats, Integers
from stream_app.engine.config import MIN_GROUP_ROWS
from stream_app.engine.fitting.general import GeneralBasis
from stream_app.engine.inference.guard import p_value
from stream_app.engine.linalg import orthogonal
from stream_app.engine.verdicts import Code

_LOW_RATIO = 0.5
# The chance of naming a pair of pure noise, over all pairs.
_PAIR_ERROR = 0.01
# Pairs are sought among the rejected numbers that came closest: O(nq²) for q of them.
_MOST_PAIRED = 1_000
_MOST_PAIRED_CELLS = 1 << 24
_PAIRS_CHECKED = 50
_PAIRS_NAMED = 5


@dataclass(frozen=True)
class SuppressorPair:
    """Two rejected candidates that are useful only together."""

    names: tuple[str, str]
    gain: float
    """The share of the remaining variance that they explain together."""
    ratio: float
    """Their submodularity ratio, given the selected features."""


def submodularity_ratio(search: Search) -> float | None:
    """Give (1) for the selected set, given the intercept, or None unless that is least squares."""
    if not search.selected or isinstance(search.target, GeneralBasis):
        return None
    target = search.target
    alone = math.fsum(
        np.square(target.directions(search.terms(*entry)) @ target.residual).sum()
        for entry in search.selected.items()
    )
    return alone / (target.rss - search.basis.rss)


def suppressor_pairs(search: Search) -> list[SuppressorPair]:
    """Find rejected pairs with a low ratio and a joint gain that chance does not explain."""
    basis, codes = search.basis, search.verdicts.codes[: len(search.pool)]
    rejected = np.flatnonzero(codes == Code.NOT_SIGNIFICANT)
    if len(rejected) < 2 or basis.fault is not None or basis.freedom - 2 < MIN_GROUP_ROWS:
        return []
    search.report("Looking for pairs that help only together")
    level = _PAIR_ERROR / math.comb(len(rejected), 2)
    indices, vectors = _closest_numbers(search, rejected)
    alone = vectors @ basis.unit_residual
    overlap = vectors @ vectors.T
    apart = 1 - overlap**2
    apart[apart < 1e3 * orthogonal.REDUNDANT_SHARE] = np.inf
    separately = np.add.outer(alone**2, alone**2)
    together = (separately - 2 * overlap * np.outer(alone, alone)) / apart
    least = np.maximum(special.chdtri(2, level) / basis.freedom, separately / _LOW_RATIO)
    firsts, seconds = np.nonzero(np.triu(together > least))
    pairs: list[SuppressorPair] = []
    for at in np.argsort(-together[firsts, seconds], kind="stable")[:_PAIRS_CHECKED]:
        a, b = firsts[at], seconds[at]
        names = (search.pool.name(int(indices[a])), search.pool.name(int(indices[b])))
        if len(pairs) == _PAIRS_NAMED or any(set(names) & set(pair.names) for pair in pairs):
            continue
        directions = orthogonal.new_directions(basis.vectors, vectors[[a, b]])
        gain = min(float(together[a, b]), 1.0)
        if p_value(basis, directions, gain, search.settings.test, level) <= level:
            pairs.append(SuppressorPair(names, gain, float(separately[a, b]) / gain))
    return pairs


def _closest_numbers(search: Search, rejected: Integers) -> tuple[Integers, Floats]:
    """Give some of the rejected numbers, and unit vectors for what each adds to the fit."""
    basis, pool = search.basis, search.pool
    most = max(2, min(_MOST_PAIRED, _MOST_PAIRED_CELLS // basis.rows))
    closest = rejected[np.argsort(search.verdicts.p_value[rejected], kind="stable")[:most]]
    indices = np.array([i for i in sorted(closest.tolist()) if not pool.is_category(i)], np.int64)
    vectors, done = np.empty((len(indices), basis.rows)), 0
    for block in pool.blocks(indices):
        values = np.ascontiguousarray(pool.take(block).matrix(0, len(block)).T, dtype=np.float64)
        if (absent := np.isnan(values)).any():
            values = np.where(absent, np.nanmean(values, axis=1, keepdims=True), values)
        values, rest = orthogonal.standardised(values), vectors[done : done + len(block)]
        np.subtract(values, np.matmul(values @ basis.vectors.T, basis.vectors, out=rest), out=rest)
        done += len(block)
    shares = np.vecdot(vectors, vectors)
    if not (new := shares > orthogonal.REDUNDANT_SHARE).all():
        indices, vectors, shares = indices[new], vectors[new], shares[new]
    vectors /= np.sqrt(shares)[:, None]
    return indices, vectors
