"""The textbook test where it takes more than one product for each candidate.

That is with curves, controls or a general fit. A *look* at a candidate is one shape of it, in one
part of the fit: a line, a curve, or an interaction with one of the deployed model's inputs. Each
look has a share of the bid, and the candidate passes if any of them does.

For a look's terms T, all that is needed is TTᵀ and their products with the fit's vectors and its
residual. Those give the directions that T adds. A direction that the controls nearly determine is
an echo of the deployed model, and is dropped.
"""

from typing import Any, NamedTuple

import numpy as np

from stream_app.engine.columns import Floats, Integers, Mask
from stream_app.engine.config import MIN_GROUP_ROWS
from stream_app.engine.data.features import KNOTS, knots_of, ramps
from stream_app.engine.fitting.basis import Basis
from stream_app.engine.fitting.deployed import ECHO_SHARE
from stream_app.engine.linalg import orthogonal

# Sums of products keep half the digits that the vectors themselves would.
_LEAST_SHARE = 1e-8
_INTERACTION_SHARE = 0.2
SUSPECT_SHARE = 0.25
"""The screen asks whether an input determines a line if the controls explain this share of it."""


class NumberTerms(NamedTuple):
    """The terms of a stack of numbers: for each, the line, any ramps, and the missing rows."""

    terms: Floats
    present: Integers
    bends: Mask
    """Whether each has a curve that is more than its line."""


class Added(NamedTuple):
    """What each of a stack of looks adds to one part of a fit."""

    mixes: Floats
    """Columns that turn the terms into new directions. Those that are not needed are zero."""
    degrees: Integers
    gains: Floats
    varies: Mask
    is_echo: Mask


def number_terms(numbers: Floats, curves: bool, marks: bool = True) -> NumberTerms:
    """Expand each row of a matrix. Without `marks`, none of them may have a missing value."""
    count, rows = numbers.shape
    terms = np.empty((count, (KNOTS if curves else 1) + marks, rows))
    present, bends = np.full(count, rows), np.zeros(count, dtype=bool)
    if marks:
        absent = np.isnan(numbers)
        present -= absent.sum(axis=1)
        terms[:, -1] = absent & (rows - present >= MIN_GROUP_ROWS)[:, None]
    low, high = (each.reduce(numbers, axis=1, keepdims=True) for each in (np.fmin, np.fmax))
    spread = np.where(high - low > orthogonal.ROUNDING * np.abs(high), high - low, np.inf)
    line = np.subtract(numbers, low, out=terms[:, 0])
    line *= 1 / spread
    if curves:
        knots, bends = knots_of(np.sort(line, axis=1), present)
        ramps(line, knots, out=terms[:, 1:KNOTS])
    if marks:
        values = terms[:, :-1]
        np.copyto(values, 0, where=absent[:, None])
        means = values.sum(axis=2, keepdims=True) / np.maximum(present, 1)[:, None, None]
        np.copyto(values, means, where=absent[:, None])
    line -= line.mean(axis=1, keepdims=True)
    return NumberTerms(terms, present, bends)


def shapes(terms: int, curves: bool) -> list[list[int]]:
    """Give the indices, among `number_terms`, of the line's terms and then of any curve's."""
    mark = list(range(KNOTS if curves else 1, terms))
    return [[0, *mark], [*range(1, KNOTS), *mark]][: 1 + curves]


def shares(parts: int, bends: Any, partners: int) -> tuple[Any, float]:
    """Give the share of the bid for each look at a line or a curve, and for each interaction."""
    interactions = _INTERACTION_SHARE if partners else 0
    return (1 - interactions) / (parts * (1 + bends)), interactions / (parts * max(partners, 1))


def products(part: Basis, terms: Floats) -> tuple[Floats, Floats]:
    """Give each stack of terms' products with itself, and with a part's probes."""
    scaled = part.scaled(terms)
    probed = scaled.reshape(-1, part.rows) @ part.probes.T
    squares = np.vecdot(scaled[:, :, None], scaled[:, None]) if terms.shape[1] < 16 else None
    gram: Floats = scaled @ scaled.mT if squares is None else squares
    return gram, probed.reshape(*terms.shape[:2], -1)


def added(part: Basis, gram: Floats, probed: Floats) -> Added:
    """Work out what stacks of terms add, from their `products`."""

    def left(vectors: int) -> Floats:
        return gram - probed[..., :vectors] @ probed[..., :vectors].mT

    variances = left(1).diagonal(axis1=1, axis2=2)
    varying = variances > orthogonal.REDUNDANT_SHARE * gram.diagonal(axis1=1, axis2=2)
    mixes = np.eye(gram.shape[1]) / np.sqrt(np.where(varying, variances, np.inf))[:, None]
    mixes, _ = _kept(mixes, left(1), _LEAST_SHARE)
    is_echo = np.zeros(len(gram), dtype=bool)
    if part.controls > 1:
        mixes, degrees = _kept(mixes, left(part.controls), ECHO_SHARE)
        is_echo = degrees == 0
    mixes, degrees = _kept(mixes, left(len(part.vectors)), _LEAST_SHARE)
    gains = np.square(probed[:, None, :, -1] @ mixes).sum(axis=(1, 2))
    return Added(mixes, degrees, gains, varying.sum(axis=1) > 0, is_echo)


def directions(part: Basis, terms: Floats) -> tuple[Floats, Added]:
    """Give the orthonormal directions of one look."""
    found = added(part, *products(part, terms[None]))
    mixes = found.mixes[0]
    return orthogonal.new_directions(
        part.vectors, mixes.T[mixes.any(axis=0)] @ part.scaled(terms)
    ), found


def _kept(mixes: Floats, gram: Floats, least: float) -> tuple[Floats, Integers]:
    """Keep the directions whose square in `gram` is above `least`, and make that square 1."""
    squares, axes = np.linalg.eigh(mixes.mT @ gram @ mixes)
    kept = squares > least
    return mixes @ axes / np.sqrt(np.where(kept, squares, np.inf))[:, None], kept.sum(axis=1)
