"""A dense design. It is centred and scaled inside each product, so X is never copied."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxglm.basics.batching import when
from jaxglm.basics.blocks import column_ranges, every
from jaxglm.basics.boundary import Mode
from jaxglm.basics.placement import to_device
from jaxglm.basics.precision import contract, dot
from jaxglm.designs.base import Design, Scaling
from jaxglm.designs.grams import narrow_grams

#: No standardised row that counts is longer than `FAR_ROW`. An entry above `LARGEST_ENTRY` could overflow a product.
FAR_ROW, LARGEST_ENTRY = 2.0**10, 2.0**40
#: A tall design's columns are centred and scaled by about this many of its rows.
SURVEY_ROWS = 4096
#: A design of one block with at most this many columns is stored by columns.
NARROW = 16


class Dense(Design):
    """The matrix `(rows − centre)·scale`, where `origin` (2, p) has already been subtracted from the user's X."""

    static = ("intercept",)

    def __init__(self, rows: Any, origin: Any = None) -> None:
        self.rows, self.origin = rows, origin
        self.centre: Array | None = None
        self.scale: Array | None = None
        self.intercept = False

    def cast(self, mode: Mode) -> "Dense":
        if not isinstance(self.rows, np.ndarray) or self.origin is not None:
            return mode.cast(self)
        if mode.dtype != np.float32 or self.dtype == np.float32:
            return Dense(to_device(self.rows, mode.dtype))
        # Centred before it is rounded, so that timestamps keep their digits.
        X, dtype = np.asarray(self.rows, float), mode.dtype
        finite = np.isfinite(X)
        low, high = X.min(-2, where=finite, initial=np.inf), X.max(-2, where=finite, initial=-np.inf)
        centre = _safe_centre(np.where(low > high, 0, low), np.where(low > high, 0, high), np)
        leading = centre.astype(dtype)
        origin = np.stack([leading, (centre - leading).astype(dtype)], -2)
        return Dense((X - origin.sum(-2, keepdims=True, dtype=X.dtype)).astype(dtype), origin)

    @property
    def n_rows(self) -> int:
        return self.rows.shape[-2]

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

    def standardised(self, present: Array, intercept: bool) -> tuple[Design, Scaling, Array]:
        values, origin = lax.stop_gradient((self.rows, self.origin))
        (n, p), used = values.shape, rows_in_use(values, present)
        origin = jnp.zeros((2, p), values.dtype) if origin is None else origin

        def transform(low: Array, high: Array) -> tuple[Array, Array]:
            low, high = jnp.where(low > high, 0, low), jnp.where(low > high, 0, high)
            centre = _safe_centre(low, high, jnp) if intercept else -origin.sum(0)
            return centre, power_of_two_below_reciprocal(jnp.maximum(high - centre, centre - low))

        def from_all_rows() -> tuple[Array, ...]:
            # One product tells the finite rows, with a factor so small that finite entries can't overflow.
            finite = jnp.isfinite(dot(values, jnp.full(p, 2.0**-30, values.dtype)))
            return *transform(*column_ranges(values, used)), finite, jnp.asarray(p**0.5, values.dtype)

        if n < 8 * SURVEY_ROWS:
            centre, scale, finite, row_norm = from_all_rows()
        else:
            # A sample's ranges will do if no column is constant in it and no row lies far outside them.
            low, high = column_ranges(*every(n // SURVEY_ROWS, (values, used)))
            centre, scale = transform(low, high)
            squares = jnp.square((values - centre) * scale).sum(1)
            row_norm = jnp.sqrt(jnp.where(used, jnp.where(squares < jnp.inf, squares, jnp.inf), 0).max())
            rough = centre, scale, squares < jnp.inf, row_norm
            centre, scale, finite, row_norm = when(jnp.any(low >= high) | (row_norm > FAR_ROW), from_all_rows, rough)

        if intercept:
            # What the host took away in float64 left only float64's rounding behind.
            grain = (jnp.abs(centre) + jnp.abs(origin[0]) * 2.0**-29) * scale
            scaling = Scaling(_split(origin[0], origin[1] + centre), scale, grain, row_norm, True)
        else:
            scaling = Scaling(jnp.zeros_like(origin), scale, jnp.zeros_like(scale), row_norm, False)
        return self.replace(centre=centre, scale=scale, intercept=intercept, origin=None), scaling, finite

    def centred(self, centre: Array) -> Design:
        shift = centre if self.origin is None else centre - self.origin
        return self.replace(centre=shift[0] + shift[1], origin=None)

    def cached(self) -> Design:
        if self.n_rows > self.block_size():
            return self
        return Columns(self.expand().T) if self.n_columns <= NARROW else self.unpacked()

    def unpacked(self) -> Design:
        return Dense(self.expand())

    def by_columns(self) -> Design:
        return Columns(self.expand().T)

    def take_columns(self, index: Array) -> Design:
        if self.centre is None or self.scale is None or len(index) == self.n_columns:
            return Dense(self.expand()[:, index])
        own = index - self.intercept
        part = self.replace(rows=self.rows[:, own], centre=self.centre[own], scale=self.scale[own], intercept=False)
        return Dense(jnp.where(own < 0, 1, part.expand()))


class Columns(Design):
    """A design stored as Zᵀ (P, n), so that columns are quick to take, and every product runs along the rows."""

    def __init__(self, columns: Array) -> None:
        self.columns = lax.optimization_barrier(columns)

    @property
    def rows(self) -> Array:
        return self.columns.T

    @property
    def n_columns(self) -> int:
        return len(self.columns)

    def expand(self) -> Array:
        return self.columns.T

    def map_rows(self, function: Callable[[Array], Array]) -> Design:
        return Dense(function(self.rows))

    def each_block(self, function: Callable[[Any, Any], Array], shared: Any, width: int = 0) -> Array:
        return function(shared, self)

    def sum_blocks(self, function: Callable[..., Any], shared: Any, rows: Any, weights: Array, width: int = 0) -> Any:
        return function(shared, self, rows, weights)

    def matvec(self, coefficients: Array) -> Array:
        return contract(coefficients, self.columns, 0, 0).T

    def rmatvec(self, values: Array) -> Array:
        return contract(values, self.columns, 0, 1).T

    def gram(self, weights: Array) -> Array:
        if self.n_columns <= NARROW and self.n_rows <= self.block_size():
            return narrow_grams(self.columns, weights.T)
        if weights.ndim > 1:
            return Dense(self.rows).gram(weights)
        return contract(self.columns * weights, self.columns, 1, 1)

    def squares(self, weights: Array) -> Array:
        return contract(weights, self.columns**2, 0, 1)

    def by_columns(self) -> Design:
        return self

    def take_columns(self, index: Array) -> Design:
        return Columns(self.columns[index])


def _safe_centre(low: Any, high: Any, numpy: Any) -> Any:
    """The point nearest the middle of a column's range that brings no entry farther from zero.

    Subtracting it can lose no digits under any weights, so models that share X can share it, and indicators stay
    exact. Whitening does the rest of the centring.
    """
    return 2 * numpy.clip(low / 4 + high / 4, numpy.minimum(high, 0), numpy.maximum(low, 0))


def power_of_two_below_reciprocal(magnitude: Array) -> Array:
    limit = jnp.finfo(magnitude.dtype).maxexp - 2
    return jnp.ldexp(jnp.ones_like(magnitude), -jnp.clip(jnp.frexp(magnitude)[1], -limit, limit))


def _split(a: Array, b: Array) -> Array:
    """a + b as two terms, of which the first has a float32's digits."""
    leading = lax.reduce_precision(a + b, jnp.finfo(a.dtype).nexp, 23)
    return jnp.stack([leading, (a - leading) + b])


@custom_vmap
def rows_in_use(values: Array, present: Array) -> Array:
    """`present`, but for models that share X the rows that any of them uses, so that they share its centre too."""
    return present


@rows_in_use.def_vmap
def _rows_in_use_vmap(size: int, batched: list[bool], values: Array, present: Array) -> tuple[Array, bool]:
    if batched[0]:
        return present, batched[1]
    return rows_in_use(values, present.any(0)), False
