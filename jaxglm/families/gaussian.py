from typing import Any

import jax

from jaxglm.backend import Array, xp
from jaxglm.basics.special import LOG_2PI
from jaxglm.families.linked import LinkedFamily


class Gaussian(LinkedFamily):
    """Real responses of constant variance: linear regression, under the default identity link.

    Args:
        link: A link's name, or a `Link`.
        dispersion: The variance, or `"pearson"` (the default) to estimate it.
    """

    default_link = canonical_link = "identity"
    scalable, bounded = True, False

    def loss(self, eta: Array, y: Array) -> Array:
        return (y - self.link.mean(eta)) ** 2 / 2

    divergence = loss

    def interior(self, mean: Array) -> Array:
        return mean

    def row_variance(self, eta: Array) -> Array:
        return xp.ones_like(eta)

    def saturated(self, y: Array, weight: Array, dispersion: Array) -> Array:
        # R reads a Gaussian's weights as precisions, where it reads the other families' as repeats.
        return (xp.log(weight) - xp.log(dispersion) - LOG_2PI) / 2

    def row_cost(self, eta: Array, y: Array, weight: Array) -> Array:
        return weight * (self.loss(eta, y) + LOG_2PI / 2)

    def likelihood_dispersion(self, deviance: Array, total_weight: Array, n_obs: Array) -> Array:
        return deviance / n_obs

    def draw(self, key: Array, eta: Array, weights: Any, dispersion: Any) -> Array:
        return self.link.mean(eta) + xp.sqrt(dispersion / weights) * jax.random.normal(key, eta.shape, eta.dtype)
