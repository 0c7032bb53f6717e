"""The guarded test, which stays valid where rows are dependent, unequally noisy or heavy-tailed.

A candidate must pass the VIF test and two more, so it is wrongly accepted only if all three err.
Both work on rows in time order, filtered by an autoregression fitted to the residual, and with the
filtered features projected out. That gives the residual e and the candidate's directions z.

- A Wald test of e on z. Its variance is HC3's, never below the pooled variance, and raised where z
  lies at frequencies at which the filter left e noisier than average (slow trends, long seasons).
  Its degrees of freedom fall as z rests on few rows or few frequencies.
- A saddlepoint tail for Σ zᵢEᵢ, with Eᵢ drawn from the values of e (sparse flags, rare targets).

A strong trend or season in the target is itself autocorrelation, so that filter would remove the
very feature that explains it. Where a candidate predicts decisively better than the target's own
past does, the filter is fitted again to what the candidate leaves.

The cost is O(nk²) once for each fit, and O(nk + n log n) for each candidate that gets this far.
"""

from weakref import WeakKeyDictionary

import numpy as np
from scipy import special

from stream_app.engine.columns import Floats, Integers
from stream_app.engine.fitting.basis import Basis
from stream_app.engine.inference.autoregression import Autoregression, fit_autoregression
from stream_app.engine.inference.dependence import FilteredFit, wald_statistic
from stream_app.engine.inference.saddlepoint import normal_score
from stream_app.engine.linalg.orthogonal import (
    column_squares,
    constant_vector,
    new_directions,
    outside,
    standardised,
)

_DECISIVE_P_VALUE = 1e-7
_TINY = 1e-30

_guards: "WeakKeyDictionary[Basis, Guard]" = WeakKeyDictionary()


def p_value(
    basis: Basis, directions: Floats, gain: float, test: str = "guarded", stop_above: float = 1.0
) -> float:
    """Test orthonormal directions that explain the share `gain` of a fit's residual.

    The guard stops at its first test that is above `stop_above`, so that is a lower bound.
    """
    textbook = float(vif_p_values(basis, np.array([gain]), np.array([len(directions)]))[0])
    if test == "paper" or textbook > stop_above:
        return textbook
    if basis not in _guards:
        _guards[basis] = Guard(basis)
    return max(textbook, _guards[basis].p_value(directions, stop_above))


def vif_p_values(basis: Basis, gains: Floats, degrees: Integers) -> Floats:
    """Give the VIF test's p-values for the shares of the residual that candidates explain.

    With one degree of freedom, (n − 1 − k) · gain is the square of t = |x·r| / (‖x‖ρσ).
    """
    squares = gains * basis.freedom
    p_values: Floats = special.erfc(np.sqrt(squares / 2))
    several = degrees > 1
    p_values[several] = special.chdtrc(degrees[several], squares[several])
    return p_values


class Guard:
    """The further tests against one fit."""

    def __init__(self, basis: Basis) -> None:
        self._order = slice(None) if basis.time_order is None else basis.time_order
        self._vectors = basis.vectors[:, self._order]
        self._residual = basis.unit_residual[self._order]
        self._usual_fit = self._filtered_fit(self._autoregression_of_errors())

    def p_value(self, directions: Floats, stop_above: float = 1.0) -> float:
        """Give the larger of the two p-values, or a lower bound once one is above `stop_above`."""
        directions = directions[:, self._order]
        fit = self._filtered_fit_for(directions)
        z = new_directions(fit.vectors, standardised(fit.autoregression.filter(directions)))
        if not len(z) or len(z) >= fit.freedom:
            return 1.0
        scores = z @ fit.residual
        errors = fit.residual - scores @ z
        pooled = max(float(errors @ errors) / (fit.freedom - len(z)), _TINY)
        # The Wald p-value is never below this one, which costs far less.
        plain = float(special.chdtrc(len(z), scores @ scores / pooled))
        if plain > stop_above:
            return plain
        wald = float(special.chdtrc(len(z), wald_statistic(fit, z, errors, pooled)))
        if wald > stop_above or not scores.any():
            return wald
        # With several directions, the tail is corrected along the one that fits best.
        best = scores @ z / np.linalg.norm(scores)
        return max(wald, float(special.chdtrc(len(z), normal_score(best, fit.residual) ** 2)))

    def _autoregression_of_errors(self) -> Autoregression:
        """Take one step of Cochrane–Orcutt: slow features make the residual look too stationary."""
        first = fit_autoregression(self._residual)
        features = self._vectors[1:]
        if first.does_nothing or not len(features):
            return first
        filtered = first.filter(np.vstack((features, self._residual)))
        filtered -= filtered.mean(axis=1, keepdims=True)
        gram = filtered @ filtered.T
        shift = np.linalg.lstsq(gram[:-1, :-1], gram[:-1, -1])[0]
        return fit_autoregression(self._residual - shift @ features)

    def _filtered_fit_for(self, directions: Floats) -> FilteredFit:
        usual = self._usual_fit.autoregression
        if not usual.does_nothing:
            refitted = fit_autoregression(outside(directions, self._residual))
            decisive = special.chdtri(len(directions), _DECISIVE_P_VALUE)
            if usual.deviance - refitted.deviance > decisive:
                return self._filtered_fit(refitted)
        return self._usual_fit

    def _filtered_fit(self, autoregression: Autoregression) -> FilteredFit:
        vectors, residual = self._vectors, self._residual
        if not autoregression.does_nothing:
            filtered = standardised(autoregression.filter(np.vstack((vectors[1:], residual))))
            intercept = constant_vector(filtered.shape[1])
            vectors = np.vstack((intercept, new_directions(intercept, filtered[:-1])))
            residual = outside(vectors, filtered[-1])
        return FilteredFit(autoregression, vectors, residual, column_squares(vectors))
