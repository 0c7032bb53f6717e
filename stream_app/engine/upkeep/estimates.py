"""Coefficients with their standard errors."""

from dataclasses import dataclass

import numpy as np

from stream_app.engine.fitting.design import Regression

_RUNS = 30


@dataclass(frozen=True)
class Estimates:
    """One value and one standard error for each of a feature's terms."""

    values: tuple[float, ...]
    errors: tuple[float, ...]


def estimate(fit: Regression, terms: dict[str, slice]) -> dict[str, Estimates]:
    """Give each feature's estimates, from a fit to rows in time order.

    The error is the textbook one, or else the one clustered by runs of rows, if that is larger.
    """
    rows = len(fit.residual)
    starts = np.linspace(0, rows, min(_RUNS, rows), endpoint=False).astype(np.intp).tolist()
    influences = fit.inverse @ fit.scores(starts)
    variances = np.maximum(np.vecdot(influences, influences), fit.variance * fit.inverse.diagonal())
    values = fit.coefficients.tolist()
    errors = (np.sqrt(variances) * fit.units).tolist()
    return {name: Estimates(tuple(values[at]), tuple(errors[at])) for name, at in terms.items()}
