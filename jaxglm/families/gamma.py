from typing import Any

import jax

from jaxglm.backend import Array, xp
from jaxglm.basics.special import exp_excess, stirling
from jaxglm.families.linked import LinkedFamily

AMOUNTS = "above zero. For amounts that can be exactly zero, use Tweedie with a power between 1 and 2"


class Gamma(LinkedFamily):
    """Positive amounts whose standard deviation is proportional to their mean.

    Args:
        link: A link's name, or a `Link`. The default is `"log"`, where R's is `"inverse"`.
        dispersion: The squared coefficient of variation, or `"pearson"` (the default) to estimate it.
    """

    canonical_link = "inverse"
    concordant_link = "log"
    convex_links = ("log",)
    scalable, support = True, AMOUNTS

    def loss(self, eta: Array, y: Array) -> Array:
        log_mean = self.link.log_mean(eta)
        return y * xp.exp(-log_mean) + log_mean

    def supports(self, y: Array) -> Array:
        return y > 0

    def row_variance(self, eta: Array) -> Array:
        return self.link.mean(eta) ** 2

    def row_pearson(self, eta: Array, y: Array) -> Array:
        return (y / self.link.mean(eta) - 1) ** 2

    def divergence(self, eta: Array, y: Array) -> Array:
        return exp_excess(xp.log(y) - self.link.log_mean(eta))

    def saturated(self, y: Array, weight: Array, dispersion: Array) -> Array:
        return weight * gamma_at_its_mean(y, 1 / dispersion)

    def draw(self, key: Array, eta: Array, weights: Any, dispersion: Any) -> Array:
        shape = weights / dispersion
        return self.link.mean(eta) * jax.random.gamma(key, shape, eta.shape, eta.dtype) / shape


def gamma_at_its_mean(y: Array, shape: Array) -> Array:
    """The log-density at y of the gamma distribution with mean y."""
    return xp.log(shape) - stirling(shape) - xp.log(y)
