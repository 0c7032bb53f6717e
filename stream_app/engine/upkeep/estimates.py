"""The selected features' coefficients on the whole window, with their standard errors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stream_app.engine.columns import Floats
from stream_app.engine.data.classes import Classes
from stream_app.engine.data.features import Feature
from stream_app.engine.fitting.design import Design
from stream_app.engine.fitting.fit import Fit, coefficient_names
from stream_app.engine.inference.dependence import sandwich_errors, standard_errors


@dataclass(frozen=True)
class Estimates:
    """One value and one standard error for each of a feature's terms, and each class of several."""

    values: tuple[float, ...]
    errors: tuple[float, ...]
    classes: tuple[str, ...] = ()

    def names(self, feature: Feature) -> list[str]:
        return coefficient_names(feature.term_names, Classes(modelled=self.classes), False)


class Estimator:
    def __init__(self, design: Design) -> None:
        self.design = design
        self._classes = () if design.problem is None else design.problem.classes.modelled

    def estimates(self) -> dict[str, Estimates]:
        problem, terms = self.design.problem, len(self.design.values) - 1
        values, errors = np.zeros((2, terms, max(len(self._classes), 1)))
        for at, fit in enumerate(self._fits):
            values[:, at] = fit.normal.coefficients
            errors[:, at] = (
                sandwich_errors(fit, problem.groups) if problem else standard_errors(fit)
            )
        classes = self._classes if len(self._classes) > 1 else ()
        return {
            name: Estimates(_flat(values[at]), _flat(errors[at]), classes)
            for name, at in self.design.terms.items()
        }

    def on_entry(self, name: str) -> tuple[Floats, str]:
        """Give its coefficients in the fit that ends with it, for the class it does most for."""
        terms = self.design.terms[name]
        if not self._fits:
            return np.zeros(terms.stop - terms.start), ""
        sizes = [fit.normal.contribution(terms)[0] for fit in self._fits]
        at = int(np.argmax(sizes))
        return self._fits[at].normal.coefficients_on_entry(terms), (*self._classes, "")[at]

    @cached_property
    def _fits(self) -> list[Fit]:
        fit = Fit(self.design)
        return [fit] if self.design.problem is None else fit.weighted()


def _flat(table: Floats) -> tuple[float, ...]:
    return tuple(table.ravel().tolist())
