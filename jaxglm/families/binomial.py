from typing import Any

import jax
import numpy as np

from jaxglm.backend import Array, may_be_true, xp, zero_unless
from jaxglm.basics.special import poisson_divergence, stirling
from jaxglm.families.abilities import BiasReduction, Proportions
from jaxglm.families.linked import LinkedFamily
from jaxglm.links import BaseLink

#: R takes a number of successes for whole within this distance.
WHOLE = 1e-3


class Binomial(LinkedFamily, BiasReduction, Proportions):
    """Outcomes of 0 or 1, or proportions whose `weights` are the trials: logistic regression, by default.

    Args:
        link: A link's name, or a `Link`.
        dispersion: 1 by default. With another number or `"pearson"` there is no likelihood.
    """

    default_link = canonical_link = concordant_link = "logit"
    added_trials = 2
    convex_links = ("probit", "cloglog", "log", "identity")
    support = "between 0 and 1. Code two classes as 0 and 1; for counts, pass y=successes/trials and weights=trials"

    @property
    def bounded(self) -> bool:
        return not (self.link.positive and self.link.below_one)

    def loss(self, eta: Array, y: Array) -> Array:
        if all(self.link.finite_logs):
            log_mean, log_complement = self.link.logs(eta)
            return (y - 1) * log_complement - y * log_mean
        return -self.link.times_log_mean(y, eta) - self.link.times_log_complement(1 - y, eta)

    def supports(self, y: Array) -> Array:
        return (y >= 0) & (y <= 1)

    def interior(self, mean: Array) -> Array:
        return xp.where((mean > 0) & (mean < 1), mean, 0.5)

    def starting_mean(self, y: Array, weights: Array) -> Array:
        return (weights * y + 0.5) / (weights + 1)

    def fractional(self, y: Array, weights: Array) -> Array:
        # An outcome of 0 or 1 is no proportion, whatever its weight.
        if self.estimates_dispersion or not may_be_true((between := (y > 0) & (y < 1)).any()):
            return np.False_
        successes = weights * y
        whole = xp.abs(successes - xp.round(successes)) <= WHOLE + 4 * np.finfo(np.float32).eps * successes
        return between & ~whole & (self.dispersion == 1)

    def barrier(self, eta: Array) -> Array:
        return self.link.barrier(eta) - self.link.log_complement(eta)

    def row_variance(self, eta: Array) -> Array:
        return self.link.mean(eta) * xp.exp(self.link.log_complement(eta))

    def row_residual(self, eta: Array, y: Array) -> Array:
        return y * xp.exp(self.link.log_complement(eta)) - (1 - y) * self.link.mean(eta)

    def divergence(self, eta: Array, y: Array) -> Array:
        def proportion(eta: Array, y: Array) -> Array:
            parts = zip((y, 1 - y), self.link.logs(eta))
            return xp.where(between, sum(poisson_divergence(x, xp.where(between, log, 0)) for x, log in parts), 0)

        between = (y > 0) & (y < 1)
        if not may_be_true(between.any()):
            return self.loss(eta, y)
        return zero_unless(between.any(), proportion, eta, y) + xp.where(between, 0, self.loss(eta, y))

    def saturated(self, y: Array, weight: Array, dispersion: Array) -> Array:
        def proportion(y: Array, trials: Array) -> Array:
            return xp.where(between, stirling(trials) - stirling(trials * y) - stirling(trials * (1 - y)), 0)

        between = (y > 0) & (y < 1)
        return zero_unless(between.any(), proportion, y, weight)

    def row_cost(self, eta: Array, y: Array, weight: Array) -> Array:
        # The binomial coefficient has no slope at no trials, though its terms have infinite ones.
        some = super().row_cost(eta, y, xp.where(weight == 0, 1, weight))
        return xp.where(weight == 0, weight * self.loss(eta, y), some)

    def draw(self, key: Array, eta: Array, weights: Any, dispersion: Any) -> Array:
        successes = jax.random.binomial(key, weights, self.link.mean(eta), eta.shape, eta.dtype)
        return xp.where(dispersion == 1, successes / weights, xp.nan)


def QuasiBinomial(link: str | BaseLink = "logit") -> Binomial:
    """`Binomial` with an estimated dispersion, under R's name for it."""
    return Binomial(link, dispersion="pearson")
