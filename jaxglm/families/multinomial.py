import operator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array, lax

from jaxglm.basics.special import safe_log, softplus
from jaxglm.families.base import Family

#: An η that gives a class probability zero. Unlike −∞, it can be subtracted from itself.
IMPOSSIBLE = -1e30


class Multinomial(Family):
    """One of K classes, coded 0 to K − 1, with probabilities softmax(η).

    Without a penalty class 0 is the reference, and its column of parameters is zero. Under a penalty every class has
    its own, and the intercepts sum to zero.

    Args:
        n_classes: K, at least 2.
        dispersion: 1 by default. With another number or `"pearson"` there is no likelihood.
    """

    static = ("n_classes",)
    canonical = convex = True
    redundant, scheme = True, "reference"
    concordance = 2
    support = "a whole number from 0 to n_classes − 1. np.unique(y, return_inverse=True) gives such codes"

    def __init__(self, n_classes: int, *, dispersion: Any = 1) -> None:
        self.n_classes = operator.index(n_classes)
        if self.n_classes < 2:
            raise ValueError(f"n_classes must be at least 2, not {n_classes}.")
        super().__init__(dispersion)

    @property
    def eta_shape(self) -> tuple[int]:
        return (self.n_classes,)

    def _observed(self, y: Array) -> Array:
        return y == jnp.arange(self.n_classes, dtype=y.dtype)

    def loss(self, eta: Array, y: Array) -> Array:
        # The log-odds against the observed class, so that a probability near 1 keeps its distance from 1.
        observed = self._observed(y)
        others = jnp.where(observed, 2 * IMPOSSIBLE, eta)
        top = lax.stop_gradient(others.max())
        return softplus(jnp.log(jnp.exp(others - top).sum()) + (top - jnp.where(observed, eta, 0).sum()))

    divergence = loss

    def supports(self, y: Array) -> Array:
        return self._observed(y).any()

    def null_model(self, y: Array, weights: Array) -> tuple[Family, Array]:
        shares = (weights[:, None] * self._observed(y[:, None])).sum(0)
        return self, jnp.where(shares > 0, safe_log(shares), IMPOSSIBLE)

    def guess(self, y: Array, weights: Array) -> Array:
        eta = self.null_model(y, weights)[1]
        return jnp.maximum(eta, jnp.where(eta > IMPOSSIBLE, eta, 0).min())

    def coded(self, coding: str) -> Self:
        return self.replace(scheme=coding)

    @property
    def coding(self) -> np.ndarray | None:
        size = self.n_classes
        return {"reference": np.eye(size)[:, 1:], "centred": scipy.linalg.helmert(size).T, "free": None}[self.scheme]

    def margins(self, y: Array, anchor: Array) -> tuple[Array, Array]:
        observed = self._observed(y)
        return observed - jnp.eye(self.n_classes, dtype=y.dtype), ~observed

    def at_limit(self, gone: Array, weights: Array, offset: Any, live: Array) -> tuple[Array, Any, Array]:
        return weights, jnp.where(gone, IMPOSSIBLE, jnp.zeros((), weights.dtype) if offset is None else offset), live

    def row_mean(self, eta: Array) -> Array:
        return jax.nn.softmax(eta)

    def row_variance(self, eta: Array) -> Array:
        return jax.jacfwd(self.row_mean)(eta)

    def row_residual(self, eta: Array, y: Array) -> Array:
        return -jax.grad(self.loss)(eta, y)

    def row_pearson(self, eta: Array, y: Array) -> Array:
        return jnp.expm1(self.loss(eta, y))

    def saturated(self, y: Array, weight: Any, dispersion: Any) -> Array:
        return jnp.zeros_like(y)

    def draw(self, key: Array, eta: Array, weights: Any, dispersion: Any) -> Array:
        return jax.random.categorical(key, eta)
