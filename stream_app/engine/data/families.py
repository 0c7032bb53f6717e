"""The kinds of target. No other code asks which family it has.

Targets, means and linear predictors have a row for each class of a multinomial target, and
otherwise one row.
"""

import math

import numpy as np
from scipy import special

from stream_app.engine.columns import Floats, Mask
from stream_app.engine.config import MAX_CLASSES

# A prediction of exactly 0 or 1 has no logit, and counts as this far from it.
_NEAREST = 1e-6
# Past these a probability rounds to 1, and a count's square overflows.
_MOST_LOGIT, _MOST_LOG = 35, 340


class Family:
    """Any number, fitted by least squares. The other families change what differs."""

    label = "a label must be a number"
    """The rule for the target, as errors give it."""
    prediction = "a baseline must be a number"
    lowest, highest = -math.inf, math.inf
    """The range of a mean."""
    most_classes = 0
    """How many classes the target may name."""

    def allows(self, means: Floats) -> Mask:
        return (means >= self.lowest) & (means <= self.highest)

    def allows_labels(self, labels: Floats) -> Mask:
        return self.allows(labels)

    def link(self, means: Floats) -> Floats:
        return means

    def mean(self, linear: Floats) -> Floats:
        return linear

    def variance(self, means: Floats) -> Floats:
        return np.ones_like(means)

    def response(self, means: Floats, change: Floats) -> Floats:
        """Give the means' change for a small change of the linear predictors."""
        return self.variance(means) * change

    def deviances(self, targets: Floats, means: Floats) -> Floats:
        """Give each observation's loss."""
        losses: Floats = np.square(targets - means)[0]
        return losses


class Binomial(Family):
    label = "a binomial label must lie between 0 and 1, or name a class"
    prediction = "a probability must lie between 0 and 1"
    lowest, highest, most_classes = 0.0, 1.0, 2

    def link(self, means: Floats) -> Floats:
        return special.logit(means.clip(_NEAREST, 1 - _NEAREST))

    def mean(self, linear: Floats) -> Floats:
        return special.expit(linear.clip(-_MOST_LOGIT, _MOST_LOGIT))

    def variance(self, means: Floats) -> Floats:
        return means * (1 - means)

    def deviances(self, targets: Floats, means: Floats) -> Floats:
        halves = special.rel_entr(targets, means) + special.rel_entr(1 - targets, 1 - means)
        losses: Floats = 2 * np.abs(halves[0])
        return losses


class Poisson(Family):
    label = "a count must be a number of at least 0"
    prediction = "a predicted count must be a number of at least 0"
    lowest = 0.0

    def link(self, means: Floats) -> Floats:
        logs: Floats = np.log(np.maximum(means, _NEAREST))
        return logs

    def mean(self, linear: Floats) -> Floats:
        means: Floats = np.exp(linear.clip(-_MOST_LOG, _MOST_LOG))
        return means

    def variance(self, means: Floats) -> Floats:
        return means

    def deviances(self, targets: Floats, means: Floats) -> Floats:
        losses: Floats = 2 * np.abs(special.kl_div(targets, means)[0])
        return losses


class Multinomial(Binomial):
    label = "a multinomial label must be a whole number, or name a class"
    most_classes = MAX_CLASSES

    def allows_labels(self, labels: Floats) -> Mask:
        whole: Mask = labels == np.rint(labels)
        return whole

    def link(self, means: Floats) -> Floats:
        logs = np.log(np.maximum(means, _NEAREST))
        centred: Floats = logs - logs.mean(axis=0)
        return centred

    def mean(self, linear: Floats) -> Floats:
        means: Floats = special.softmax((linear - linear.max(axis=0)).clip(-_MOST_LOGIT), axis=0)
        return means

    def response(self, means: Floats, change: Floats) -> Floats:
        moved: Floats = means * (change - (means * change).sum(axis=0))
        return moved

    def deviances(self, targets: Floats, means: Floats) -> Floats:
        losses: Floats = 2 * special.rel_entr(targets, means).sum(axis=0)
        return losses


FAMILIES = {
    "gaussian": Family(),
    "binomial": Binomial(),
    "poisson": Poisson(),
    "multinomial": Multinomial(),
}
