"""A dense design. It is centred and scaled inside each product, so X is never copied."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxglm.designs.base import Design, Frame

#: Standardised entries of the rows that count are at most 1. Larger ones than this could overflow a product.
LARGEST_ENTRY = 2.0**40


class Dense(Design):
    """The matrix `(rows − centre)·scale`, where `origin` (2, p) has already been subtracted from the user's X."""

    static = ("intercept",)

    def __init__(self, rows: Any, origin: Any = None) -> None:
        self.rows, self.origin = rows, origin
        self.centre: Array | None = None
        self.scale: Array | None = None
        self.intercept = False

    @classmethod
    def narrowed(cls, X: np.ndarray, dtype: Any) -> "Dense":
        """A float64 host matrix (..., n, p) in a narrower dtype, centred first so that timestamps keep their digits."""
        finite = np.isfinite(X)
        low, high = X.min(-2, where=finite, initial=np.inf), X.max(-2, where=finite, initial=-np.inf)
        centre = _safe_centre(np.where(low > high, 0, low), np.where(low > high, 0, high), np)
        leading = centre.astype(dtype)
        origin = np.stack([leading, (centre - leading).astype(dtype)], -2)
        return cls((X - origin.sum(-2, keepdims=True, dtype=X.dtype)).astype(dtype), origin)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.rows.shape[:-2]

    @property
    def n_columns(self) -> int:
        return self.rows.shape[-1] + self.intercept

    def expand(self) -> Array:
        block = self.rows if self.centre is None else self.rows - self.centre
        if self.scale is not None:
            block = block * self.scale
            block = jnp.where(jnp.abs(block) < LARGEST_ENTRY, block, 0)
        return jnp.pad(block, ((0, 0), (1, 0)), constant_values=1) if self.intercept else block

    def standardised(self, present: Array, intercept: bool) -> tuple[Design, Frame]:
        values = lax.stop_gradient(self.rows)
        counts = _rows_in_use(values, present)[:, None] & jnp.isfinite(values)
        low, high = jnp.where(counts, values, jnp.inf).min(0), jnp.where(counts, values, -jnp.inf).max(0)
        low, high = jnp.where(low > high, 0, low), jnp.where(low > high, 0, high)
        origin = jnp.zeros((2, len(low)), low.dtype) if self.origin is None else self.origin
        centre = _safe_centre(low, high, jnp) if intercept else -origin.sum(0)
        scale = _power_of_two_below_reciprocal(jnp.maximum(high - centre, centre - low))
        total = _split(origin[0], origin[1] + centre) if intercept else jnp.zeros_like(origin)
        # What the host took away in float64 left only float64's rounding behind.
        grain = (jnp.abs(centre) + jnp.abs(origin[0]) * 2.0**-29) * scale
        frame = Frame(total, scale, grain if intercept else jnp.zeros_like(grain), intercept)
        return self.replace(centre=centre, scale=scale, intercept=intercept, origin=None), frame

    def centred(self, centre: Array) -> Design:
        shift = centre if self.origin is None else centre - self.origin
        return self.replace(centre=shift[0] + shift[1], origin=None)

    def finite_rows(self) -> Array:
        return jnp.isfinite(self.rows).all(1)

    def cached(self) -> Design:
        return Dense(self.expand()) if self.n_rows <= self.block_size() else self


def _safe_centre(low: Any, high: Any, numpy: Any) -> Any:
    """The point nearest the middle of a column's range that brings no entry farther from zero.

    Subtracting it can lose no digits under any weights, so models that share X can share it, and indicators stay
    exact. Whitening does the rest of the centring.
    """
    return 2 * numpy.clip(low / 4 + high / 4, numpy.minimum(high, 0), numpy.maximum(low, 0))


def _power_of_two_below_reciprocal(magnitude: Array) -> Array:
    limit = jnp.finfo(magnitude.dtype).maxexp - 2
    return jnp.ldexp(jnp.ones_like(magnitude), -jnp.clip(jnp.frexp(magnitude)[1], -limit, limit))


def _split(a: Array, b: Array) -> Array:
    """a + b as two terms, of which the first has a float32's digits."""
    leading = lax.reduce_precision(a + b, jnp.finfo(a.dtype).nexp, 23)
    return jnp.stack([leading, (a - leading) + b])


@custom_vmap
def _rows_in_use(values: Array, present: Array) -> Array:
    """`present`, but for models that share X the rows that any of them uses, so that they share its centre too."""
    return present


@_rows_in_use.def_vmap
def _rows_in_use_vmap(size: int, batched: list[bool], values: Array, present: Array) -> tuple[Array, bool]:
    if batched[0]:
        return present, batched[1]
    return _rows_in_use(values, present.any(0)), False
