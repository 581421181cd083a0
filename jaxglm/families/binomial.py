from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxglm.basics.batching import if_needed
from jaxglm.basics.special import poisson_divergence, stirling
from jaxglm.families.linked import LinkedFamily
from jaxglm.links import BaseLink


class Binomial(LinkedFamily):
    """Outcomes of 0 or 1, or proportions whose `weights` are the trials: logistic regression, by default.

    Args:
        link: A link's name, or a `Link`.
        dispersion: 1 by default. With another number or `"pearson"` there is no likelihood.
    """

    default_link = canonical_link = concordant_link = "logit"
    convex_links = ("probit", "cloglog", "log", "identity")
    support = "between 0 and 1. Code two classes as 0 and 1; for counts, pass y=successes/trials and weights=trials"

    @property
    def bounded(self) -> bool:
        return not (self.link.positive and self.link.below_one)

    def loss(self, eta: Array, y: Array) -> Array:
        return -self.link.times_log_mean(y, eta) - self.link.times_log_complement(1 - y, eta)

    def supports(self, y: Array) -> Array:
        return (y >= 0) & (y <= 1)

    def interior(self, mean: Array) -> Array:
        return jnp.where((mean > 0) & (mean < 1), mean, 0.5)

    def barrier(self, eta: Array) -> Array | None:
        return self.link.barrier(eta) - self.link.log_complement(eta) if self.bounded else None

    def row_variance(self, eta: Array) -> Array:
        return self.link.mean(eta) * jnp.exp(self.link.log_complement(eta))

    def row_residual(self, eta: Array, y: Array) -> Array:
        return y * jnp.exp(self.link.log_complement(eta)) - (1 - y) * self.link.mean(eta)

    def divergence(self, eta: Array, y: Array) -> Array:
        def proportion(y: Array, log_mean: Array, log_complement: Array) -> Array:
            parts = zip((y, 1 - y), (log_mean, log_complement))
            return jnp.where(between, sum(poisson_divergence(x, jnp.where(between, log, 0)) for x, log in parts), 0)

        between = (y > 0) & (y < 1)
        logs = self.link.log_mean(eta), self.link.log_complement(eta)
        return if_needed(between, proportion, y, *logs) + jnp.where(between, 0, self.loss(eta, y))

    def saturated(self, y: Array, weight: Any, dispersion: Any) -> Array:
        def proportion(y: Array, trials: Array) -> Array:
            return stirling(trials) - stirling(trials * y) - stirling(trials * (1 - y))

        return if_needed((y > 0) & (y < 1), proportion, y, jnp.asarray(weight, y.dtype))

    def draw(self, key: Array, eta: Array, weights: Any, dispersion: Any) -> Array:
        successes = jax.random.binomial(key, weights, self.link.mean(eta), eta.shape, eta.dtype)
        return jnp.where(dispersion == 1, successes / weights, jnp.nan)


def QuasiBinomial(link: str | BaseLink = "logit") -> Binomial:
    """`Binomial` with an estimated dispersion, under R's name for it."""
    return Binomial(link, dispersion="pearson")
