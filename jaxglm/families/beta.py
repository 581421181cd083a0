from typing import Any

import jax
import numpy as np

from jaxglm.backend import Array, xp
from jaxglm.basics import known_or
from jaxglm.basics.special import exp_excess, stirling
from jaxglm.families.abilities import Estimable, Sampler
from jaxglm.families.linked import WithLink
from jaxglm.families.saturation import searched_divergence
from jaxglm.links import LINKS, BaseLink


class Beta(WithLink, Estimable, Sampler):
    """Shares strictly between 0 and 1, with variance μ(1 − μ)/(1 + precision) (Ferrari and Cribari-Neto 2004).

    It takes `freq_weights`, but no `weights` other than 0 and 1.

    Args:
        precision: Above 0. Left out, it is estimated by maximum likelihood, and found in `result.family.precision`.
        link: `"logit"`, `"probit"`, `"cloglog"`, `"cauchit"`, or a `Link` whose means are between 0 and 1.

    Examples:
        >>> import jaxglm
        >>> jaxglm.fit([0, 0, 1, 1], [0.2, 0.3, 0.7, 0.8], jaxglm.Beta()).predict([0, 1]).round(2)
        array([0.25, 0.75])
    """

    canonical, optional, least = True, "precision", 0
    # A weight would multiply the likelihood, which for this family is not to divide the variance.
    takes_weights = False
    support = (
        "strictly between 0 and 1. For shares that can be exactly 0 or 1, use QuasiBinomial(), or Binomial() with "
        "their trials as weights"
    )

    def __init__(self, precision: Any = None, link: str | BaseLink = "logit") -> None:
        self.precision = self.read_first(precision, "precision")
        super().__init__(link, dispersion=1)
        self.require_probabilities()

    def rules(self) -> dict[str, Any]:
        own = known_or(self.precision, 1)
        return {"precision must be positive and finite": (own > 0) & (own < np.inf)}

    def loss(self, eta: Array, y: Array) -> Array:
        # Stirling's formula takes out of the gamma functions what would cancel at a large precision. That leaves the
        # precision times the divergence of μ from y.
        total = -xp.log(self.precision) - stirling(self.precision)
        for log_mean, log_y in zip(self.link.logs(eta), (xp.log(y), xp.log1p(-y))):
            shape, gap = self.precision * xp.exp(log_mean), log_y - log_mean
            total = total + shape * exp_excess(gap) + stirling(shape) + gap
        return total

    full_loss = loss

    def divergence(self, eta: Array, y: Array) -> Array:
        # The best mean is near y, drawn inwards by about half an observation.
        near = (y * xp.maximum(self.precision - 1, 0) + 0.5) / xp.maximum(self.precision, 1)
        return searched_divergence(self, eta, y, self.link.predictor(near) if self.link.name in LINKS else None)

    def supports(self, y: Array) -> Array:
        return (y > 0) & (y < 1)

    def guess(self, y: Array, weights: Array) -> Array:
        return self.link.predictor((weights * y).sum())

    def guess_parameters(self, y: Array, weights: Array) -> Array:
        mean = (weights * y).sum()
        moments = (weights * y * (1 - y)).sum() / (weights * (y - mean) ** 2).sum()
        return xp.where((moments > 0) & (moments < 1e6), moments, 1e6)[None]

    def row_mean(self, eta: Array) -> Array:
        return self.link.mean(eta)

    def row_variance(self, eta: Array) -> Array:
        return xp.exp(sum(self.link.logs(eta))) / (1 + self.precision)

    def row_log_likelihood(
        self, eta: Array, y: Array, weight: Array, dispersion: Array, deviance: Array = None
    ) -> Array:
        return -weight * self.loss(eta, y)

    def draw(self, key: Array, eta: Array, weights: Any, dispersion: Any) -> Array:
        a, b = (self.precision * xp.exp(log) for log in self.link.logs(eta))
        draws = jax.random.beta(key, a, b, dtype=eta.dtype)
        # Rounding must not take a draw out of the support.
        return xp.clip(draws, np.finfo(eta.dtype).tiny, 1 - np.finfo(eta.dtype).epsneg)
