"""A design with one more column. Models that differ only in that column share all the work on the others."""

from collections.abc import Callable
from typing import Any, Self

import jax.numpy as jnp

from jaxglm.algebra.designs.base import Design, Scaling
from jaxglm.algebra.designs.dense import Dense
from jaxglm.algebra.designs.host_dense import HostDense
from jaxglm.backend import Array, by_row, dot, map_first, weighted_sum, xp
from jaxglm.backend.arrays import on_host
from jaxglm.backend.mode import Mode


class Bordered(Design):
    """Attributes:
    base: The design of the other columns.
    column: (n,), or (B, n) for a batch. The user's keeps its dtype, so that small integers travel as they are.
    """

    costly_gram = False

    def __init__(self, base: Design, column: Any) -> None:
        self.base, self.column = base, column

    @property
    def has_short_rows(self) -> bool:
        return self.base.has_short_rows

    @property
    def n_rows(self) -> int:
        return self.base.n_rows

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.column.shape[:-1]

    @property
    def n_columns(self) -> int:
        return self.base.n_columns + 1

    @property
    def dtype(self) -> Any:
        return self.base.dtype

    @property
    def like(self) -> Array:
        return self.base.like

    def cast(self, mode: Mode) -> Self:
        return self._replace(base=self.base.cast(mode), column=mode.cast_floats(self.column))

    def _dense(self, matrix: Array) -> Design:
        return (HostDense if on_host(self.like) else Dense)(xp.asarray(matrix, self.like))

    def expand(self) -> Array:
        return xp.concatenate([self.base.expand(), xp.asarray(self.column, self.like)[:, None]], 1)

    def probe(self) -> Array:
        # Integers can't be missing, so the models go on sharing their rows.
        return self.base.probe() + (self.column * 2.0**-30 if jnp.issubdtype(self.column.dtype, jnp.floating) else 0)

    def standardised(self, present: Array, intercept: bool) -> tuple[Design, Scaling, Array]:
        base, scaling, finite = self.base.standardised(present, intercept)
        border, own, known = self._dense(self.column[:, None]).standardised(present, intercept)
        scaling = scaling._replace(
            centre=xp.concatenate([scaling.centre, own.centre[:, -1:]], 1),
            scale=xp.append(scaling.scale, own.scale[-1]),
            centre_size=xp.append(scaling.centre_size, own.centre_size[-1]),
            row_norm=xp.sqrt(scaling.row_norm**2 + own.row_norm**2 - intercept),
        )
        return Bordered(base, border._replace(intercept=False).expand()[:, 0]), scaling, finite & known

    def cached(self, width: int = 1) -> Design:
        return self._replace(base=self.base.cached(width))

    def by_columns(self) -> Design:
        return self._dense(self.expand()).by_columns()

    def take_columns(self, index: Array) -> Design:
        return self._dense(self.expand()[:, index])

    def map_rows(self, function: Callable[[Array], Array]) -> Design:
        return Bordered(self.base.map_rows(function), function(self.column))

    def block_size(self, width: int = 0) -> int:
        """The base goes by blocks of its own."""
        return self.n_rows

    def matvec(self, coefficients: Array) -> Array:
        product = self.base.matvec(coefficients[:-1])
        return product + by_row(self.column, product) * coefficients[-1]

    def _sums(self, base: Array, column: Array, values: Array) -> Array:
        own = weighted_sum(column, values) if values.ndim == 1 else dot(column, values)
        return xp.concatenate([base, own[None]])

    def rmatvec(self, values: Array) -> Array:
        return self._sums(self.base.rmatvec(values), self.column, values)

    def squares(self, weights: Array) -> Array:
        return self._sums(self.base.squares(weights), self.column**2, weights)

    def gram(self, weights: Array) -> Array:
        if weights.ndim > 1:
            return map_first(self.gram, weights.T)
        edge = self.rmatvec(weights * self.column)
        return xp.concatenate([xp.concatenate([self.base.gram(weights), edge[:-1, None]], 1), edge[None]])
