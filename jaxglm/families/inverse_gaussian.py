from typing import Any

import jax

from jaxglm.backend import Array, xp
from jaxglm.basics.special import LOG_2PI
from jaxglm.families.gamma import AMOUNTS
from jaxglm.families.linked import LinkedFamily


class InverseGaussian(LinkedFamily):
    """Positive, strongly skewed amounts, whose variance is proportional to the cube of their mean.

    Args:
        link: A link's name, or a `Link`. The default is `"log"`, where R's is 1/μ².
        dispersion: A number, or `"pearson"` (the default) to estimate it.
    """

    convex_links = ("inverse",)
    scalable, support = True, AMOUNTS

    def loss(self, eta: Array, y: Array) -> Array:
        reciprocal = xp.exp(-self.link.log_mean(eta))
        return (y * reciprocal / 2 - 1) * reciprocal

    def supports(self, y: Array) -> Array:
        return y > 0

    def row_variance(self, eta: Array) -> Array:
        return self.link.mean(eta) ** 3

    def row_pearson(self, eta: Array, y: Array) -> Array:
        mean = self.link.mean(eta)
        return (y / mean - 1) ** 2 / mean

    def divergence(self, eta: Array, y: Array) -> Array:
        return (y * xp.exp(-self.link.log_mean(eta)) - 1) ** 2 / (2 * y)

    def saturated(self, y: Array, weight: Array, dispersion: Array) -> Array:
        return weight * inverse_gaussian_at_its_mean(y, dispersion)

    def draw(self, key: Array, eta: Array, weights: Any, dispersion: Any) -> Array:
        return draw_inverse_gaussian(key, self.link.mean(eta), dispersion / weights)


def inverse_gaussian_at_its_mean(y: Array, dispersion: Any) -> Array:
    return -(LOG_2PI + xp.log(dispersion) + 3 * xp.log(y)) / 2


def draw_inverse_gaussian(key: Array, mean: Array, dispersion: Any) -> Array:
    """Michael, Schucany and Haas's method, from the larger root, since the smaller one cancels."""
    first, second = jax.random.split(key)
    half = mean * dispersion * jax.random.normal(first, mean.shape, mean.dtype) ** 2 / 2
    root = 1 + half + xp.sqrt(half * (half + 2))
    return mean * xp.where(jax.random.uniform(second, mean.shape, mean.dtype) * (1 + root) <= root, 1 / root, root)
