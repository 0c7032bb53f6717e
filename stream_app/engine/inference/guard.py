"""The guarded test, which stays valid where rows are dependent, unequally noisy or heavy-tailed.

A candidate must pass the VIF test and two more, so it is wrongly accepted only if all three err.
Both work on rows in time order, filtered by an autoregression fitted to the residual, whitened for
any entities, and with the features projected out. That gives the residual e and the candidate's
directions z. In a general fit the residual is w(y − μ), and nothing is scaled by working weights.

- A Wald test of e on z. Its variance is HC3's, added up within entities, never below the pooled
  variance, and raised where z lies at frequencies at which the filter left e noisier than average
  (slow trends, long seasons). Its degrees of freedom fall as z rests on few rows, few frequencies
  or few entities.
- A saddlepoint tail for Σ zᵢEᵢ, with Eᵢ drawn from the values of e (sparse flags, rare targets).

A strong trend or season in the target is itself autocorrelation, so that filter would remove the
very feature that explains it. Where a candidate predicts decisively better than the target's own
past does, the filter is fitted again to what the candidate leaves. A feature may also help just by
following the target's slow swings, which the model cannot see for itself. So where the filter does
much, a share of the bid goes to a test with no filter, which counts those swings as episodes.

A column with one value for each entity gives itself away by its ties. If the rows that share its
values also share their errors, it must pass again with its values as a grouping.

The cost is O(nk²) once for each fit, and O(nk + n log n) for each candidate that gets this far.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from scipy import special

from stream_app.engine.algorithms import Switches
from stream_app.engine.columns import Floats, Integers
from stream_app.engine.data.features import Feature
from stream_app.engine.fitting.basis import Basis
from stream_app.engine.fitting.problem import group_numbers
from stream_app.engine.inference.autoregression import NO_FILTER, Autoregression, fit_autoregression
from stream_app.engine.inference.dependence import FilteredFit, episodes_p_value, wald_statistic
from stream_app.engine.inference.entities import Entities, evidence
from stream_app.engine.inference.saddlepoint import normal_score
from stream_app.engine.linalg.orthogonal import (
    column_squares,
    constant_vector,
    new_directions,
    orthonormal,
    outside,
    standardised,
    unit,
)

_DECISIVE_P_VALUE = 1e-7
_SLOW_SHARE = 0.2
# A filter does much if it lowers the deviance by this, which independent rows never do.
_MUCH_DEVIANCE = 25
_FEWEST_TIED_VALUES = 30
_MOST_TIED_VALUES = 0.8
# Ties that mean nothing show this much evidence one time in twenty.
_TIES_EVIDENCE = 2.7
_TINY = 1e-30

# For each fit: its guard, under the key b"", and that of the latest ties.
_guards: "WeakKeyDictionary[Basis, dict[bytes, Guard]]" = WeakKeyDictionary()


def p_value(
    basis: Basis,
    directions: Floats,
    gain: float,
    test: str = "guarded",
    stop_above: float = 1.0,
    switches: Switches = Switches(),  # noqa: B008
    ties: Integers | None = None,
) -> float:
    """Test orthonormal directions that explain the share `gain` of a fit's residual.

    The guard stops at its first test that is above `stop_above`, so that is a lower bound. `ties`
    are those that `telling_ties` gave.
    """
    textbook = float(vif_p_values(basis, np.array([gain]), np.array([len(directions)]))[0])
    if test == "paper" or textbook > stop_above:
        return textbook
    guard, slow = _guard(basis, ties), switches.tests_slow_features
    return max(textbook, guard.p_value(basis.unscaled(directions), stop_above, slow))


def telling_ties(
    basis: Basis, directions: Floats, feature: Feature, terms: Floats
) -> Integers | None:
    """Number the rows by a candidate's values, if those behave like entities that are not named."""
    if feature.levels:
        return None
    ordered = np.sort(values := terms[: feature.width or 1].sum(axis=0))
    starts = np.flatnonzero(np.concatenate(([True], ordered[1:] != ordered[:-1])))
    if len(starts) > _MOST_TIED_VALUES * len(values):
        return None
    if np.count_nonzero((sizes := np.diff(starts, append=len(values))) > 1) < _FEWEST_TIED_VALUES:
        return None
    ranks = np.empty(len(values), dtype=np.int64)
    ranks[np.argsort(values)] = np.repeat(np.arange(len(sizes)), sizes)
    if not _guard(basis).share_errors(ranks, basis.unscaled(directions)):
        return None
    ties = group_numbers(values)
    return None if any(np.array_equal(ties, numbers) for numbers in basis.groups) else ties


def vif_p_values(basis: Basis, gains: Floats, degrees: Integers) -> Floats:
    """Give the VIF test's p-values for the shares of the residual that candidates explain.

    With one degree of freedom, (n − 1 − k) · gain is the square of t = |x·r| / (‖x‖ρσ).
    """
    squares = gains * basis.freedom
    p_values: Floats = special.erfc(np.sqrt(squares / 2))
    several = degrees > 1
    p_values[several] = special.chdtrc(degrees[several], squares[several])
    return p_values


def _guard(basis: Basis, ties: Integers | None = None) -> "Guard":
    guards, key = _guards.setdefault(basis, {}), b"" if ties is None else ties.tobytes()
    if key not in guards:
        for other in list(filter(None, guards)) if key else ():
            del guards[other]
        guards[key] = Guard(basis, [*basis.groups] + ([] if ties is None else [ties]))
    return guards[key]


class Guard:
    """The further tests against one fit."""

    def __init__(self, basis: Basis, groups: Sequence[Integers] = ()) -> None:
        self._order = order = slice(None) if basis.time_order is None else basis.time_order
        working = basis.working
        self._vectors = (basis.vectors if working is None else working.span)[:, order]
        self._spares_passes = basis.spares_passes
        self._leverage = basis.leverage if working is None and basis.time_order is None else None
        self._spread = None if working is None else working.scale[order] ** 2
        self._groups = [numbers[order] for numbers in groups]
        self._residual = self._series = basis.scaled(basis.unit_residual)[order]
        if groups:
            entities = Entities(self._groups, NO_FILTER, self._residual)
            effects = entities.effects(self._residual[None])[0]
            self._series = self._residual - entities.on_rows(effects)
        self._usual_fit = self._filtered_fit(self._autoregression_of_errors())

    def p_value(self, directions: Floats, stop_above: float = 1.0, slow: bool = False) -> float:
        """Give the guard's p-value, or a lower bound once that is above `stop_above`."""
        directions = self._in_order(directions)
        if not (slow and self.filters_much):
            return self._filtered_p_value(directions, stop_above)
        filtered = self._filtered_p_value(directions, stop_above * (1 - _SLOW_SHARE), signed=True)
        return min(filtered / (1 - _SLOW_SHARE), self._slow_p_value(directions) / _SLOW_SHARE, 1.0)

    def share_errors(self, ties: Integers, directions: Floats) -> bool:
        """Tell whether these groups' rows err together, once the directions are in the fit."""
        errors = outside(self._in_order(directions), self._residual)
        return evidence(ties[self._order], self._usual_fit.autoregression, errors) > _TIES_EVIDENCE

    @cached_property
    def filters_much(self) -> bool:
        unfiltered = len(self._series) * math.log(float(self._series.var()) + _TINY)
        return self._usual_fit.autoregression.deviance < unfiltered - _MUCH_DEVIANCE

    def _in_order(self, directions: Floats) -> Floats:
        directions = directions[:, self._order]
        return directions if self._spread is None else orthonormal(directions)

    def _filtered_p_value(
        self, directions: Floats, stop_above: float, signed: bool = False
    ) -> float:
        """With `signed`, a slope that the filter reverses is no evidence for the fitted one."""
        fit = self._filtered_fit_for(directions)
        if fit.entities is not None:
            whitened = fit.entities.whiten(fit.autoregression.filter(directions))
            z = new_directions(fit.vectors, unit(whitened))
        elif (self._spares_passes or fit.spread is not None) and fit.autoregression.does_nothing:
            z = directions  # The features were projected out of them, with any working weights.
        else:
            z = new_directions(fit.vectors, standardised(fit.autoregression.filter(directions)))
        if not len(z) or len(z) >= fit.freedom:
            return 1.0
        scores = z @ fit.residual
        if signed and len(directions) == 1 and scores[0] * (directions[0] @ self._residual) < 0:
            return 1.0
        errors = fit.residual - scores @ z
        pooled = max(float(errors @ errors) / (fit.freedom - len(z)), _TINY)
        # The Wald p-value is never below this one, which costs far less.
        if fit.spread is None and fit.entities is None:
            plain = float(special.chdtrc(len(z), scores @ scores / pooled))
        else:
            least = fit.least_variance(z, errors, pooled)[0]
            plain = float(special.chdtrc(len(z), scores @ np.linalg.solve(least, scores)))
        if plain > stop_above:
            return plain
        wald = float(special.chdtrc(len(z), wald_statistic(fit, z, errors, pooled)))
        return wald if wald > stop_above else max(wald, _tail(fit, z, scores))

    def _slow_p_value(self, z: Floats) -> float:
        fit = self._unfiltered_fit
        scores = z @ fit.residual
        wald = episodes_p_value(fit, z, fit.residual - scores @ z, self._groups)
        return wald if wald > _SLOW_SHARE else max(wald, _tail(fit, z, scores))

    @cached_property
    def _unfiltered_fit(self) -> FilteredFit:
        leverage = column_squares(self._vectors) if self._leverage is None else self._leverage
        return FilteredFit(NO_FILTER, self._vectors, self._residual, leverage, self._spread)

    def _autoregression_of_errors(self) -> Autoregression:
        """Take one step of Cochrane–Orcutt: slow features make the residual look too stationary."""
        first = fit_autoregression(self._series)
        features = self._vectors[1:]
        if first.does_nothing or not len(features):
            return first
        filtered = first.filter(np.vstack((features, self._series)))
        filtered -= filtered.mean(axis=1, keepdims=True)
        gram = filtered @ filtered.T
        shift = np.linalg.lstsq(gram[:-1, :-1], gram[:-1, -1])[0]
        return fit_autoregression(self._series - shift @ features)

    def _filtered_fit_for(self, directions: Floats) -> FilteredFit:
        usual = self._usual_fit.autoregression
        if not usual.does_nothing:
            refitted = fit_autoregression(outside(directions, self._series))
            decisive = special.chdtri(len(directions), _DECISIVE_P_VALUE)
            if usual.deviance - refitted.deviance > decisive:
                return self._filtered_fit(refitted)
        return self._usual_fit

    def _filtered_fit(self, autoregression: Autoregression) -> FilteredFit:
        vectors, residual, entities = self._vectors, self._residual, None
        if self._groups:
            entities = Entities(self._groups, autoregression, residual)
            whitened = entities.whiten(autoregression.filter(np.vstack((vectors, residual))))
            vectors = orthonormal(whitened[:-1])
            residual = outside(vectors, unit(whitened[-1:])[0])
        elif not autoregression.does_nothing:
            filtered = standardised(autoregression.filter(np.vstack((vectors[1:], residual))))
            intercept = constant_vector(filtered.shape[1])
            vectors = np.vstack((intercept, new_directions(intercept, filtered[:-1])))
            residual = outside(vectors, filtered[-1])
        else:
            return replace(self._unfiltered_fit, autoregression=autoregression)
        leverage = column_squares(vectors)
        return FilteredFit(autoregression, vectors, residual, leverage, self._spread, entities)


def _tail(fit: FilteredFit, z: Floats, scores: Floats) -> float:
    """Give the saddlepoint's p-value. It has no say on what varies mostly between entities."""
    if not scores.any():
        return 0.0
    # With several directions, the tail is corrected along the one that fits best.
    best, residual, variance = scores @ z / np.linalg.norm(scores), fit.residual, 1.0
    if fit.entities is not None:
        share = float(best[: fit.rows] @ best[: fit.rows])
        if share < 0.5:
            return 0.0
        whole = float(best @ residual)
        best, residual = best[: fit.rows] / math.sqrt(share), residual[: fit.rows]
        if (part := float(best @ residual)) <= 0:
            return 0.0
        noise = float(fit.residual @ fit.residual) / float(residual @ residual)
        variance = noise * (part / whole) ** 2
    if fit.spread is not None:
        variance *= float(best**2 @ fit.spread[-fit.rows :])
    return float(special.chdtrc(len(z), normal_score(best, residual, variance) ** 2))
