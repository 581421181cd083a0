from typing import Any, ClassVar

import jax
import numpy as np

from jaxglm.backend import Array, xp
from jaxglm.basics import Estimate, known_or, number, whole_number
from jaxglm.basics.special import log1mexp
from jaxglm.families.abilities import Estimable, NullModel, Sampler, Separable
from jaxglm.families.base import Family
from jaxglm.families.linked import WithLink
from jaxglm.families.multinomial import Multinomial
from jaxglm.links import BaseLink


class Ordinal(WithLink, Estimable, Separable, NullModel, Sampler):
    """One of K ordered classes, coded 0 to K − 1, with P(y ≤ k) = F(thresholdₖ − η): by default, proportional odds.

    The thresholds take the place of an intercept. The mean is the probability of each class.

    Args:
        n_classes: K, at least 2.
        link: Its inverse is F: `"logit"`, `"probit"`, `"cloglog"`, `"cauchit"`, or a `Link` that rises from 0 to 1.
        thresholds: (K − 1,), rising. Left out, they are estimated, and found in `result.family.thresholds`.

    Examples:
        >>> import jaxglm
        >>> result = jaxglm.fit([0, 0, 0, 0, 1, 1, 1, 1], [0, 0, 1, 2, 0, 1, 2, 2], jaxglm.Ordinal(3))
        >>> result.predict([0, 1]).round(3)
        array([[0.5 , 0.25, 0.25],
               [0.25, 0.25, 0.5 ]])
    """

    _static = ("n_classes",)
    ranks: ClassVar = {"thresholds": 1}
    concordant_link, canonical = "logit", True
    optional, has_intercept = "thresholds", True
    support = "a whole number from 0 to n_classes − 1, in the classes' order. An ordered categorical needs no codes"

    def __init__(self, n_classes: int, link: str | BaseLink = "logit", *, thresholds: Any = None) -> None:
        self.n_classes, self.thresholds = whole_number(n_classes, "n_classes"), number(thresholds, "thresholds")
        if self.n_classes < 2:
            raise ValueError(f"n_classes must be at least 2, not {n_classes}.")
        if thresholds is not None and self.thresholds.shape[-1:] != (n_classes - 1,):
            raise ValueError(f"{n_classes} classes have {n_classes - 1} thresholds, not {self.thresholds.shape}.")
        super().__init__(link, dispersion=1)
        self.require_probabilities()

    def rules(self) -> dict[str, Any]:
        own = known_or(self.thresholds, np.zeros(1))
        return {"thresholds must be finite": abs(own) < np.inf, "thresholds must rise": own[1:] > own[:-1]}

    @property
    def mean_shape(self) -> tuple[int]:
        return (self.n_classes,)

    @property
    def convex(self) -> bool:
        return self.link.name in ("logit", "probit", "cloglog")

    def read_estimate(self, estimate: Estimate) -> tuple[Array, Array]:
        return np.arange(self.n_classes - 1.0), np.tile(estimate.limits(), (self.n_classes - 1, 1))

    def loss(self, eta: Array, y: Array) -> Array:
        first, last, k = y <= 0, y >= self.n_classes - 1, xp.nan_to_num(y).astype(np.int32)
        lower, upper = (self.thresholds[xp.clip(i, 0, self.n_classes - 2)] for i in (k - 1, k))
        if self.link.name == "logit":
            # The probability is a product, whose last factor is free of η.
            tails = self.link.log_complement(lower - eta), self.link.log_mean(upper - eta)
            tail, gap = xp.where(first, 0, tails[0]) + xp.where(last, 0, tails[1]), lower - upper
        else:
            # It is a difference of two tails, which is taken on the side where they are small.
            high = last | (~first & (lower > eta))
            above = [self.link.log_complement(xp.where(high, end - eta, 0)) for end in (lower, upper)]
            below = [self.link.log_mean(xp.where(high, 0, end - eta)) for end in (lower, upper)]
            tail, gap = xp.where(high, above[0], below[1]), xp.where(high, above[1] - above[0], below[0] - below[1])
        return -tail - xp.where(first | last, 0, log1mexp(xp.where(first | last, -1, gap)))

    divergence = full_loss = loss

    def supports(self, y: Array) -> Array:
        return (y >= 0) & (y < self.n_classes) & (y == xp.floor(y))

    def guess(self, y: Array, weights: Array) -> Array:
        return xp.zeros((), y)

    def guess_parameters(self, y: Array, weights: Array) -> Array:
        shares = xp.stack([xp.where(y == k, weights, 0).sum() for k in range(self.n_classes)])
        thresholds = xp.stack([self.link.predictor(share) for share in shares.cumsum()[:-1]])
        return xp.where((shares > 0).all(), thresholds, xp.nan)

    def why_undetermined(self, y: np.ndarray) -> str | None:
        if not (empty := np.setdiff1d(np.arange(self.n_classes), y)).size:
            return None
        return (
            f"Class {empty[0]} has no rows, so its thresholds can't be estimated. Merge it with a neighbour, and code "
            "the classes from 0 without gaps."
        )

    def null_model(self, y: Array, weights: Array) -> tuple[Family, Array]:
        # The best thresholds give each class its share of the rows, as unordered classes have.
        return Multinomial(self.n_classes).null_model(y, weights)

    def margins(self, y: Array, baseline: Array) -> tuple[Array, Array]:
        return xp.where(y == 0, -1, 1).astype(y.dtype)[:, None, None], ((y == 0) | (y == self.n_classes - 1))[:, None]

    def row_mean(self, eta: Array) -> Array:
        return xp.exp(-self.loss(eta[..., None], xp.arange(self.n_classes, eta, eta.dtype)))

    def row_variance(self, eta: Array) -> Array:
        chances = self.row_mean(eta)[..., None]
        return chances * (xp.eye(self.n_classes, eta) - chances.swapaxes(-1, -2))

    def row_residual(self, eta: Array, y: Array) -> Array:
        return (y[..., None] == xp.arange(self.n_classes, y, y.dtype)) - self.row_mean(eta)

    def row_pearson(self, eta: Array, y: Array) -> Array:
        return xp.expm1(self.loss(eta, y))

    def saturated(self, y: Array, weight: Array, dispersion: Array) -> Array:
        return xp.zeros_like(y)

    def draw(self, key: Array, eta: Array, weights: Any, dispersion: Any) -> Array:
        return jax.random.categorical(key, xp.log(self.row_mean(eta)))
