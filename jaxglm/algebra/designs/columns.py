"""Copies of a standardised design, stored by columns, for a compiled program's solver. They have no derivatives."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxglm.algebra.designs.base import Design
from jaxglm.algebra.designs.grams import grams, triangle_index, unless_shared
from jaxglm.backend import Array, by_row, contract, dot, opaque, sums_down_rows
from jaxglm.backend.placement import device_count
from jaxglm.backend.platforms import platform
from jaxglm.backend.row_blocks import block_loop

#: On a CPU, a design of at most this many columns is worth a copy.
NARROW = 16


def is_narrow(columns: int) -> bool:
    return 0 < columns <= (platform().unrolled if platform().fuses else NARROW)


def by_columns(matrix: Array) -> "Columns":
    """The design whose Z this is."""
    if platform().fuses:
        return (Unrolled if is_narrow(matrix.shape[1]) else Columns)(opaque(matrix.T))
    # Only for a flat array must XLA really move the numbers, and it does so quickly only with nothing fused in.
    columns = opaque(opaque(matrix).T.ravel()).reshape(matrix.shape[::-1])
    return (Narrow if is_narrow(len(columns)) else Columns)(columns)


class Columns(Design):
    """Zᵀ, (P, n), so that columns are quick to take, and every product runs along the rows."""

    def __init__(self, columns: Array) -> None:
        self.columns = columns

    @property
    def rows(self) -> Array:
        return self.columns.T

    @property
    def n_columns(self) -> int:
        return len(self.columns)

    @property
    def n_rows(self) -> int:
        return self.columns.shape[1]

    @property
    def like(self) -> Array:
        return self.columns

    def expand(self) -> Array:
        return self.columns.T

    def map_rows(self, function: Callable[[Array], Array]) -> Design:
        return Columns(function(self.rows).T)

    def each_block(self, function: Callable[[Any, Any], Array], shared: Any, width: int = 0) -> Array:
        return function(shared, self)

    def sum_blocks(self, function: Callable[..., Any], shared: Any, rows: Any, weights: Array, width: int = 0) -> Any:
        return function(shared, self, rows, weights)

    def matvec(self, coefficients: Array) -> Array:
        return dot(coefficients.T, self.columns).T

    def rmatvec(self, values: Array) -> Array:
        return _transposed(self.columns, values)

    def gram(self, weights: Array) -> Array:
        if weights.ndim > 1:
            return grams(self.rows, weights.T)

        def step(total: Array, weights: Array, first: Array, fresh: Array) -> Array:
            return total + _gram(lax.dynamic_slice_in_dim(self.columns, first, len(weights), 1), weights * fresh)

        # A loop over rows that are sharded would gather them.
        if self.n_rows <= (size := 4 * self.block_size()) or device_count(weights) > 1:
            return _gram(self.columns, weights)
        return block_loop(step, jnp.zeros((self.n_columns,) * 2, self.dtype), weights, size)

    def squares(self, weights: Array) -> Array:
        return _transposed(self.columns**2, weights)

    def by_columns(self) -> Design:
        return self

    def take_columns(self, index: Array) -> Design:
        return self if len(index) == self.n_columns else Columns(opaque(self.columns[index]))


class Narrow(Columns):
    """So few columns that a product with a vector is written out, and joins the kernel that uses it."""

    def matvec(self, coefficients: Array) -> Array:
        return _times(self.columns, coefficients) if coefficients.ndim == 1 else super().matvec(coefficients)


class Unrolled(Columns):
    """So few that an accelerator keeps all of a pass's sums in registers, and reads each row once."""

    def matvec(self, coefficients: Array) -> Array:
        return _combination(self.columns, coefficients) if coefficients.ndim == 1 else super().matvec(coefficients)

    def rmatvec(self, values: Array) -> Array:
        return jnp.stack(sums_down_rows([by_row(column, values) * values for column in self.columns]))

    def gram(self, weights: Array) -> Array:
        return self.normal_equations(weights, weights)[1] if weights.ndim == 1 else super().gram(weights)

    def normal_equations(self, values: Array, weights: Array) -> tuple[Array, Array]:
        return _unrolled_sums(self.columns, values, weights)


@jax.jit
def _unrolled_sums(matrix: Array, values: Array, weights: Array) -> tuple[Array, Array]:
    columns, size = list(matrix), len(matrix)
    weighted = [lax.mul(column, weights) for column in columns]
    pairs = [lax.mul(weighted[i], columns[j]) for i, j in zip(*np.triu_indices(size))]
    sums = sums_down_rows([*pairs, *(lax.mul(column, values) for column in columns)])
    entries = [total.reshape(1, 1) for total in sums[:-size]]
    gram = lax.concatenate([lax.concatenate([entries[i] for i in row], 1) for row in triangle_index(size)], 0)
    return jnp.stack(sums[-size:]), gram


@jax.jit
def _combination(columns: Array, coefficients: Array) -> Array:
    return reduce(operator.add, map(operator.mul, columns, coefficients))


# XLA's CPU products are quick only in some of their equivalent forms. A batch wants its models first in the output.
_times = unless_shared(_combination, lambda columns, coefficients: contract(coefficients, columns, 0, 0))
_transposed = unless_shared(dot, lambda columns, values: contract(values, columns, 0, 1).T)
_gram = unless_shared(
    lambda columns, weights: contract(opaque(columns * opaque(weights)), columns, 1, 1),
    lambda columns, weights: grams(columns.T, weights),
)
