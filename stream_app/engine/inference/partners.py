"""Which of the deployed model's inputs a candidate's effect depends on most.

A tree makes much of a column that matters only at some hours, or only for new customers, and a line
or a curve does not see it. So one look at a candidate is the score test of x and of x times each
term T of one input, where x is what the fit leaves of the candidate.

Testing that exactly for every input would cost several times all else. But if x² is unrelated to T,
the products' variance is known beforehand, and with T whitened the statistic is

    (x·e)² + ‖Σᵢ Tᵢ xᵢ eᵢ‖²                                                                  (1)

which takes one product for all inputs together. (1) only picks the input, and decides whether the
exact test is worth making. That test pays for having had the choice.
"""

from weakref import WeakKeyDictionary

import numpy as np
from scipy import special

from stream_app.engine.columns import Floats
from stream_app.engine.data.features import Feature
from stream_app.engine.fitting.basis import Basis
from stream_app.engine.fitting.deployed import Deployed
from stream_app.engine.linalg import orthogonal

_whitened: "WeakKeyDictionary[Basis | Deployed, tuple[Floats, Floats]]" = WeakKeyDictionary()


def partners_of(basis: Basis) -> list[Feature]:
    return [] if basis.problem is None else basis.problem.deployed.partners


def rough_p_values(part: Basis, lines: Floats, probed: Floats) -> Floats:
    """Give a row for each line and a column for each partner. `probed` are their `products`."""
    terms, marks = _whitened_terms(part)
    new = part.scaled(lines) - probed[:, :-1] @ part.vectors
    lengths = np.vecdot(new, new)[:, None] + 1e-300
    new *= part.unit_residual
    squares = probed[:, -1:] ** 2 + np.square(new @ terms.T) @ marks  # (1)
    p_values: Floats = special.chdtrc(1 + marks.sum(axis=0), squares * part.freedom / lengths)
    return p_values


def rough_probes(part: Basis) -> tuple[Floats, Floats]:
    """Give vectors whose products with a scaled line are the sums in (1), and whose each one is."""
    terms, marks = _whitened_terms(part)
    return orthogonal.outside(part.vectors, terms * part.unit_residual), marks


def interaction_terms(part: Basis, line: Floats, partner: Feature) -> Floats:
    """Give the terms that the exact test looks at."""
    new = part.unscaled(orthogonal.outside(part.vectors, part.scaled(line)))
    terms = orthogonal.standardised(partner.terms(part.input(partner.name)))
    return np.vstack((new, new * terms))


def _whitened_terms(part: Basis) -> tuple[Floats, Floats]:
    """Give the partners' terms with mean 0 and variance 1 under the working weights.

    The marks have a row for each term, with a 1 in the column of its partner.
    """
    assert part.problem is not None
    # With no working weights, they are the same in every fit.
    deployed = part.problem.deployed
    key = deployed if part.working is None else part
    if key not in _whitened:
        blocks = []
        for partner in deployed.partners:
            terms = part.scaled(orthogonal.standardised(partner.terms(part.input(partner.name))))
            blocks.append(part.unscaled(orthogonal.new_directions(part.vectors[:1], terms)))
        marks = np.repeat(np.eye(len(blocks)), list(map(len, blocks)), axis=0)
        _whitened[key] = np.vstack(blocks) * np.sqrt(part.rows), marks
    return _whitened[key]
