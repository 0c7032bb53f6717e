"""Every look at a block of numbers at once, from sums of products, in O(nk) for each term."""

from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray
from scipy import special

from stream_app.engine.columns import Floats, Integers, Mask
from stream_app.engine.data.candidates import Candidates
from stream_app.engine.data.features import KNOTS
from stream_app.engine.fitting.basis import Basis
from stream_app.engine.inference import looks, misses
from stream_app.engine.inference.examination import faults
from stream_app.engine.inference.partners import partners_of, rough_p_values
from stream_app.engine.linalg.sums import Matrix, columns_of
from stream_app.engine.spelling import LARGEST_VALUE
from stream_app.engine.verdicts import Code

_EXPANDED_CELLS = 1 << 20
_UNDERFLOW = 1e-300


Screened: TypeAlias = tuple[NDArray[np.uint8], Floats, Integers, Floats, Floats]
"""The fields of `Scores`: the best look's p-value, and the gain that gives a line that."""


def screen(
    basis: Basis, candidates: Candidates, run: range, curves: bool, level: float
) -> Screened:
    """A p-value that is proved to be above `level` is an estimate, which is above it too."""
    matrix = candidates.matrix(run.start, run.stop)
    if not misses.repays(basis, len(run), level):
        candidates.refuse_infinite(run.start, run.stop)
        return _exactly(basis, matrix, curves)
    scored, proved, squares, degrees, bends, rough = misses.proved_misses(
        basis, matrix, curves, level
    )
    found = _summed_up(
        basis, curves, np.zeros(len(proved), np.uint8), squares, degrees, bends, rough
    )
    if len(proved) == scored:
        return found
    rest = np.delete(np.arange(scored), proved)
    if (np.abs(others := columns_of(matrix, rest), dtype=np.float64) > LARGEST_VALUE).any():
        candidates.refuse_infinite(run.start, run.stop)
    order = np.argsort(np.concatenate((proved, rest)))
    fields = zip(list[Any](found), list[Any](_exactly(basis, others, curves)), strict=True)
    return cast(Screened, tuple(np.append(*both)[order] for both in fields))


def _exactly(basis: Basis, matrix: Matrix, curves: bool) -> Screened:
    parts, partners = basis.parts, len(partners_of(basis)) * curves
    present, bends, rough, grams, probed = _sums(basis, matrix, curves, partners > 0)
    shapes = looks.shapes(grams.shape[-1], curves)
    found = [
        [looks.added(part, gram[:, terms][:, :, terms], sums[:, terms]) for terms in shapes]
        for part, gram, sums in zip(parts, grams, probed, strict=True)
    ]
    # Each has the axes part, shape and candidate.
    degrees, gains, varies, is_echo = (
        np.array([[getattr(look, field) for look in row] for row in found])
        for field in ("degrees", "gains", "varies", "is_echo")
    )
    degrees[:, 1:] *= bends
    is_echo[:, 1:] |= ~bends
    facts = varies.any(axis=(0, 1)), degrees.max(axis=(0, 1)), is_echo.all(axis=(0, 1))
    untestable = faults(basis, present, *facts)
    untestable[Code.ECHO] |= _functions(basis, matrix, grams[0][:, 0, 0], probed[0][:, 0])
    codes = np.select(list(untestable.values()), list(untestable)).astype(np.uint8)
    squares = np.where(degrees, gains, 0) * basis.freedom
    return _summed_up(basis, curves, codes, squares, degrees, bends, rough)


def _summed_up(
    basis: Basis,
    curves: bool,
    codes: NDArray[np.uint8],
    squares: Floats,
    degrees: Integers,
    bends: Mask,
    rough: Floats,
) -> Screened:
    """Combine the looks. `squares` and `degrees` have the axes part, shape and candidate."""
    parts, partners = basis.parts, len(partners_of(basis)) * curves
    share, interaction_share = looks.shares(len(parts), bends, partners)
    p_values = special.chdtrc(np.maximum(degrees, 1), squares).min(axis=(0, 1)) / share
    if partners:
        p_values = np.minimum(p_values, rough / interaction_share)
    p_values = np.where(codes, 1, np.minimum(p_values, 1))
    line = np.maximum(degrees[:, 0].max(axis=0), 1)
    floored = np.maximum(p_values, _UNDERFLOW)
    equal = special.ndtri(floored / 2) ** 2  # far quicker than the general inverse
    equal[line > 1] = special.chdtri(line[line > 1], floored[line > 1])
    equal = np.where(p_values > _UNDERFLOW, equal, np.maximum(equal, squares.max(axis=(0, 1))))
    worths = np.array([part.worth for part in parts]) / basis.freedom
    savings = np.tensordot(worths, squares - degrees, 1).max(axis=0).clip(0, 1)
    return codes, equal / basis.freedom, line, p_values, np.where(codes, 0, savings)


def _functions(basis: Basis, matrix: Matrix, squares: Floats, probed: Floats) -> Mask:
    """Mark plain functions of an input, among the lines that the controls explain much of."""
    found = np.zeros(len(squares), dtype=bool)
    explained = np.square(probed[:, 1 : basis.controls]).sum(axis=1)
    for at in np.flatnonzero(
        explained > looks.SUSPECT_SHARE * (squares - probed[:, 0] ** 2)
    ).tolist():
        column = matrix[:, at].astype(np.float64)
        found[at] = basis.problem is not None and basis.problem.deployed.determines(column)
    return found


def _sums(basis: Basis, matrix: Matrix, curves: bool, partners: bool) -> list[NDArray[Any]]:
    """Expand a few columns at a time, and keep only what is small. Parts are the first axis."""
    marks, chunks = bool(np.isnan(matrix).any()), []
    width = max(1, _EXPANDED_CELLS // (basis.rows * (KNOTS if curves else 1)))
    for first in range(0, matrix.shape[1], width):
        numbers = np.ascontiguousarray(matrix.T[first : first + width], dtype=np.float64)
        terms, present, bends = looks.number_terms(numbers, curves, marks)
        grams, probed = zip(*(looks.products(part, terms) for part in basis.parts), strict=True)
        rough = np.ones(len(numbers))
        for part, sums in zip(basis.parts, probed, strict=True) if partners else ():
            rough = np.minimum(rough, rough_p_values(part, terms[:, 0], sums[:, 0]).min(axis=1))
        chunks.append((present, bends, rough, np.array(grams), np.array(probed)))
    return [np.concatenate(each, axis=int(each[0].ndim > 1)) for each in zip(*chunks, strict=True)]
