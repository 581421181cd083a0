from typing import Any

import jax

from jaxglm.backend import Array, xp
from jaxglm.backend.autodiff import stop_gradient
from jaxglm.basics import whole_number
from jaxglm.basics.special import safe_log, softplus
from jaxglm.families.abilities import NullModel, Sampler, Separable
from jaxglm.families.base import Family
from jaxglm.families.coding import Coding, coding_of
from jaxglm.families.derivatives import mean_slopes

#: An η that gives a class probability zero. Unlike −∞, it can be subtracted from itself.
IMPOSSIBLE = -1e30


class Multinomial(Family, Separable, NullModel, Sampler):
    """One of K classes, coded 0 to K − 1, with probabilities softmax(η).

    Without a penalty class 0 is the reference, and its column of parameters is zero. Under a penalty every class has
    its own, and the intercepts sum to zero.

    Args:
        n_classes: K, at least 2.
        dispersion: 1 by default. With another number or `"pearson"` there is no likelihood.
    """

    _static = ("n_classes",)
    canonical = convex = True
    redundant, scheme = True, "reference"
    concordance = 2
    support = "a whole number from 0 to n_classes − 1. np.unique(y, return_inverse=True) gives such codes"

    def __init__(self, n_classes: int, *, dispersion: Any = 1) -> None:
        self.n_classes = whole_number(n_classes, "n_classes")
        if self.n_classes < 2:
            raise ValueError(f"n_classes must be at least 2, not {n_classes}.")
        super().__init__(dispersion)

    @property
    def eta_shape(self) -> tuple[int]:
        return (self.n_classes,)

    @property
    def n_margins(self) -> int:
        return self.n_classes

    def _observed(self, y: Array) -> Array:
        return y[..., None] == xp.arange(self.n_classes, y, y.dtype)

    def loss(self, eta: Array, y: Array) -> Array:
        # The log-odds against the observed class, so that a probability near 1 keeps its distance from 1.
        observed = self._observed(y)
        others = xp.where(observed, 2 * IMPOSSIBLE, eta)
        top = stop_gradient(others.max(-1))
        return softplus(xp.log(xp.exp(others - top[..., None]).sum(-1)) + (top - xp.where(observed, eta, 0).sum(-1)))

    divergence = loss

    def supports(self, y: Array) -> Array:
        return self._observed(y).any(-1)

    def null_model(self, y: Array, weights: Array) -> tuple[Family, Array]:
        shares = (weights[:, None] * self._observed(y)).sum(0)
        return self, xp.where(shares > 0, safe_log(shares), IMPOSSIBLE)

    def guess(self, y: Array, weights: Array) -> Array:
        eta = self.null_model(y, weights)[1]
        return xp.maximum(eta, xp.where(eta > IMPOSSIBLE, eta, 0).min())

    @property
    def coding(self) -> Coding:
        return coding_of(self.scheme, self.n_classes)

    def margins(self, y: Array, baseline: Array) -> tuple[Array, Array]:
        observed = self._observed(y)
        return observed[:, None] - xp.eye(self.n_classes, y), ~observed

    def at_limit(self, gone: Array, weights: Array, offset: Any, live: Array) -> tuple[Array, Any, Array]:
        return weights, xp.where(gone, IMPOSSIBLE, xp.zeros((), weights) if offset is None else offset), live

    def row_mean(self, eta: Array) -> Array:
        odds = xp.exp(eta - stop_gradient(eta.max(-1, keepdims=True)))
        return odds / odds.sum(-1, keepdims=True)

    def row_variance(self, eta: Array) -> Array:
        return mean_slopes(self, eta)

    def row_residual(self, eta: Array, y: Array) -> Array:
        return -self.row_slope(eta, y)

    def row_pearson(self, eta: Array, y: Array) -> Array:
        return xp.expm1(self.loss(eta, y))

    def saturated(self, y: Array, weight: Array, dispersion: Array) -> Array:
        return xp.zeros_like(y)

    def draw(self, key: Array, eta: Array, weights: Any, dispersion: Any) -> Array:
        return jax.random.categorical(key, eta)
