from typing import Any

import jax

from jaxglm.backend import Array, xp
from jaxglm.basics.special import on_counts, poisson_divergence, stirling
from jaxglm.families.abilities import BiasReduction
from jaxglm.families.linked import LinkedFamily
from jaxglm.links import BaseLink

COUNTS = "zero or more. Look for codes that stand for missing values, or choose a family for real responses"


class Poisson(LinkedFamily, BiasReduction):
    """Counts whose variance equals their mean. Rates with exposures as `weights` give the same estimates.

    Args:
        link: A link's name, or a `Link`. The default is `"log"`.
        dispersion: 1 by default. With another number or `"pearson"` there is no likelihood.
    """

    canonical_link = "log"
    concordant_link = "log"
    convex_links = ("identity", "sqrt", "softplus")
    support = COUNTS

    def loss(self, eta: Array, y: Array) -> Array:
        return self.link.mean(eta) - self.link.times_log_mean(y, eta)

    def supports(self, y: Array) -> Array:
        return y >= 0

    def starting_mean(self, y: Array, weights: Array) -> Array:
        return y + 0.1

    def row_variance(self, eta: Array) -> Array:
        return self.link.mean(eta)

    def divergence(self, eta: Array, y: Array) -> Array:
        return poisson_divergence(y, self.link.log_mean(eta))

    def saturated(self, y: Array, weight: Array, dispersion: Array) -> Array:
        return -weight * on_counts(stirling, y)

    def draw(self, key: Array, eta: Array, weights: Any, dispersion: Any) -> Array:
        return xp.where(dispersion == 1, draw_counts(key, weights * self.link.mean(eta)) / weights, xp.nan)


def QuasiPoisson(link: str | BaseLink = "log") -> Poisson:
    """`Poisson` with an estimated dispersion, under R's name for it."""
    return Poisson(link, dispersion="pearson")


#: JAX's sampler works in float32, where its acceptance test has no digits left at means much above this.
LARGEST_EXACT_MEAN = 1e5


def draw_counts(key: Array, mean: Array) -> Array:
    """Poisson variates, as floats. Large means get a normal variate corrected for skewness (Cornish–Fisher)."""
    small = mean <= LARGEST_EXACT_MEAN
    exact = jax.random.poisson(key, xp.where(small, mean, 0)).astype(mean.dtype)
    z = jax.random.normal(key, mean.shape, mean.dtype)
    return xp.where(mean < 0, xp.nan, xp.where(small, exact, xp.round(mean + xp.sqrt(mean) * z + (z**2 - 1) / 6)))
