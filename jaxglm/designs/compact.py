"""What the categorical and sparse designs share: a few dense columns, beside many that are stored as their entries."""

from collections.abc import Callable
from functools import reduce
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxglm import blocks
from jaxglm.boundary import Mode
from jaxglm.designs.base import Design, Frame
from jaxglm.designs.dense import LARGEST_ENTRY, NARROW, power_of_two_below_reciprocal, rows_in_use
from jaxglm.sizes import block_rows, sizes, summed_rows

#: Every index is in range, which spares a check on each.
IN_RANGE: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
#: A product with a design of at most this many entries in a strip is compiled entry by entry.
UNROLLED = 16


class Compact(Design):
    """A design whose products are gathers and segment sums.

    The entries lie in strips of equal length, and each strip belongs to one row. Columns with zeros in them gain
    nothing from centring, so only the dense ones are centred.

    Attributes:
        dense: The dense columns, (n, d), with any intercept.
        n_stored: The number of other columns. An entry in column `n_stored` itself is padding.
        columns: (strips, m), each entry's column.
        values: (strips, m), or `None` if they are all 1.
        owners: (strips,), each strip's row.
        order: (P,), where each column of the design stands among the dense ones followed by the stored ones.
        shift: (n_stored + 1,), what `centred` subtracts from the stored columns.
    """

    static = ("n_stored",)
    costly_gram = False
    owners: Any

    def __init__(self, dense: Design, n_stored: int, columns: Any, values: Any, order: Any) -> None:
        self.dense, self.n_stored, self.columns, self.values, self.order = dense, n_stored, columns, values, order
        self.shift: Array | None = None

    def per_row(self, strips: Array) -> Array:
        """The sums (n, ...) of each row's strips."""
        raise NotImplementedError

    def stored_gram(self, weights: Array) -> Array:
        """The stored columns' Gram matrix, with a last row and column for the padding."""
        raise NotImplementedError

    @property
    def n_rows(self) -> int:
        return self.dense.n_rows

    @property
    def n_columns(self) -> int:
        return len(self.order)

    @property
    def dtype(self) -> Any:
        return self.dense.dtype

    def cast(self, mode: Mode) -> Self:
        return mode.cast_floats(self.replace(dense=None)).replace(dense=self.dense.cast(mode))

    def _split(self, values: Array) -> tuple[Array, Array]:
        """Values (P, ...) as those of the dense columns and of the stored ones."""
        d = self.dense.n_columns
        placed = jnp.zeros((d + self.n_stored + 1, *values.shape[1:]), values.dtype).at[self.order].set(values)
        return placed[:d], placed[d:]

    def _join(self, dense: Array, stored: Array) -> Array:
        return jnp.concatenate([dense, stored])[self.order]

    def joined(self, dense: Array, stored: Array) -> Array:
        """Some rows of the design, from their dense columns and their stored ones."""
        return self._join(dense.T, (stored if self.shift is None else stored - self.shift).T).T

    def expand(self) -> Array:
        stored = jnp.zeros((self.n_rows, self.n_stored + 1), self.dtype)
        stored = stored.at[self.owners[:, None], self.columns].add(1 if self.values is None else self.values)
        return self.joined(self.dense.expand(), stored)

    def standardised(self, present: Array, intercept: bool) -> tuple[Design, Frame, Array]:
        dense, frame, finite = self.dense.standardised(present, intercept)
        values, scale, squared_norm = self.values, jnp.ones(self.n_stored + 1, self.dtype), self.columns.shape[1]
        if values is not None:
            used, known = rows_in_use(values, present), jnp.isfinite(values)
            magnitudes = jnp.where(known & used[self.owners, None], jnp.abs(values), 0)
            scale = power_of_two_below_reciprocal(jnp.zeros_like(scale).at[self.columns].max(magnitudes))
            values = values * scale[self.columns]
            values = jnp.where(jnp.abs(values) < LARGEST_ENTRY, values, 0)
            finite &= self.per_row((~known).sum(1)) == 0
            squared_norm = jnp.where(used, self.per_row((values**2).sum(1)), 0).max()
        order = jnp.pad(self.order + intercept, (int(intercept), 0))
        frame = frame.beside(scale, squared_norm).take_columns(order)
        return self.replace(dense=dense, values=values, order=order), frame, finite

    def centred(self, centre: Array) -> Design:
        dense, stored = self._split(centre.T)
        return self.replace(dense=self.dense.centred(dense.T), shift=stored.sum(1))

    def cached(self) -> Design:
        return self.by_columns() if self.dense.n_columns <= NARROW else self

    def by_columns(self) -> Design:
        return self.replace(dense=self.dense.by_columns())

    def take_columns(self, index: Array) -> Self:
        # How many of the columns are dense is not known until it runs, so each part has room for all of them.
        d, own = self.dense.n_columns, self.order[index]
        n_dense, n_stored, is_dense = min(d, len(index)), min(self.n_stored, len(index)), own < d
        places = (jnp.where(is_dense, jnp.cumsum(is_dense), jnp.cumsum(~is_dense)) - 1).astype(own.dtype)
        chosen = jnp.zeros(n_dense, own.dtype).at[jnp.where(is_dense, places, n_dense)].set(own, mode="drop")
        renumbered = jnp.full(self.n_stored + 1, n_stored, own.dtype)
        renumbered = renumbered.at[jnp.where(is_dense, len(renumbered), own - d)].set(places, mode="drop")
        return self.replace(
            dense=self.dense.take_columns(chosen),
            n_stored=n_stored,
            columns=renumbered[self.columns],
            order=jnp.where(is_dense, places, n_dense + places),
        )

    def each_block(self, function: Callable[[Any, Any], Array], shared: Any, width: int = 0) -> Array:
        def apply(fixed: Any, rows: Array) -> Array:
            return function(fixed[0], fixed[1].map_rows(lambda array: array[rows]))

        if not width:
            return function(shared, self)
        return blocks.map_rows(apply, (shared, self), jnp.arange(self.n_rows), self.block_size(width))

    def sum_blocks(self, function: Callable[..., Any], shared: Any, rows: Any, weights: Array, width: int = 0) -> Any:
        def apply(fixed: Any, block: Any, weights: Array) -> Any:
            return function(fixed[0], fixed[1].map_rows(lambda array: array[block[0]]), block[1], weights)

        if not width:
            return function(shared, self, rows, weights)
        return blocks.sum_rows(apply, (shared, self), (jnp.arange(self.n_rows), rows), weights, self.block_size(width))

    def matvec(self, coefficients: Array) -> Array:
        dense, stored = self._split(coefficients)

        def add(j: Any, total: Array) -> Array:
            terms = stored.at[self.columns[:, j]].get(**IN_RANGE)
            return total + (terms if self.values is None else terms * blocks.by_row(self.values[:, j], terms))

        # Unrolled, the gathers and their sum are one pass with no temporary.
        zeros, m = jnp.zeros((len(self.columns), *stored.shape[1:]), stored.dtype), self.columns.shape[1]
        sums = (
            reduce(lambda total, j: add(j, total), range(m), zeros)
            if m <= UNROLLED
            else lax.fori_loop(0, m, add, zeros)
        )
        product = self.dense.matvec(dense) + self.per_row(sums)
        return product if self.shift is None else product - (blocks.by_row(self.shift, stored) * stored).sum(0)

    def _column_sums(self, weights: Array, values: Array | None, across: Design | None = None) -> Array:
        """For each stored column, the sum of its entries' `values` times their rows' weights (n, ...).

        With `across`, the weights (n,) are those of that design's rows, and the sums have a column for each of its own.
        """

        def of_block(shared: Any, block: Any, counted: Array) -> Array:
            (weights, across), (owners, columns, values) = shared, block
            terms = weights[owners] * blocks.by_row(counted, weights)
            if across is not None:
                terms = terms[:, None] * across.map_rows(lambda array: array[owners]).expand()
            columns, values = columns.T, None if values is None else values.T

            def add(j: Array, total: Array) -> Array:
                own = terms if values is None else terms * blocks.by_row(values[j], terms)
                return total.at[columns[j]].add(own, **IN_RANGE)

            return lax.fori_loop(0, len(columns), add, jnp.zeros((self.n_stored + 1, *terms.shape[1:]), terms.dtype))

        width = max(weights[0].size * (1 if across is None else across.n_columns), 1)
        size = min(summed_rows(self.n_stored, self.columns.shape[1], self.dtype), sizes().transfer // width + 1)
        strips, ones = (self.owners, self.columns, values), jnp.ones(len(self.columns), weights.dtype)
        return blocks.sum_rows(of_block, (weights, across), strips, ones, max(size, block_rows(width)))

    def rmatvec(self, values: Array) -> Array:
        return self._join(self.dense.rmatvec(values), self._column_sums(values, self.values))

    def gram(self, weights: Array) -> Array:
        if weights.ndim > 1:
            return lax.map(self.gram, weights.T)
        stored, cross = self.stored_gram(weights), self._column_sums(weights, self.values, self.dense)
        return jnp.block([[self.dense.gram(weights), cross.T], [cross, stored]])[self.order][:, self.order]

    def stored_squares(self, weights: Array) -> Array:
        return self._column_sums(weights, jax.tree.map(jnp.square, self.values))

    def squares(self, weights: Array) -> Array:
        return self._join(self.dense.squares(weights), self.stored_squares(weights))

    def moments(self, weights: Array) -> tuple[Array, Array]:
        mean, counted = self._column_sums(weights, self.values), (weights > 0).astype(weights.dtype)
        deviations = (1 if self.values is None else self.values) - mean[self.columns]
        # A column with an entry in every row that counts has exactly no weight on its zeros.
        full = self._column_sums(counted, None) == counted.sum()
        zeros = jnp.where(full, 0, weights.sum() - self._column_sums(weights, None))
        variance, dense = self._column_sums(weights, deviations**2) + zeros * mean**2, self.dense.moments(weights)
        return self._join(dense[0], mean), self._join(dense[1], variance)
