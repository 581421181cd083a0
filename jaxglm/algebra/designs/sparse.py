"""A design from one of SciPy's sparse matrices."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import lax

from jaxglm.algebra.designs.base import Design
from jaxglm.algebra.designs.compact import IN_RANGE, Compact, Tables
from jaxglm.algebra.designs.dense import Dense
from jaxglm.backend import Array, fori_loop, row_blocks
from jaxglm.backend.platforms import platform
from jaxglm.basics import as_array

#: Loops over the entries of several rows take this many from each at a time.
TILE = 4


class Sparse(Compact):
    """Each entry is a strip of its own, so a long row costs the others nothing. They are in the order of their rows.

    Attributes:
        starts: (n + 1,), where each row's entries begin. What follows the last row's is padding.
    """

    starts: Any

    @classmethod
    def of(cls, matrix: Any) -> "Sparse":
        """The design for a matrix in any of SciPy's formats. Only the columns without a zero are held densely."""
        matrix = scipy.sparse.csr_array(matrix.reshape(-1, 1) if matrix.ndim == 1 else matrix)
        matrix = matrix.astype(np.float32 if as_array(matrix.data, "X").dtype == np.float32 else float, copy=True)
        matrix.sum_duplicates()
        n, p = matrix.shape
        full = np.bincount(matrix.indices, minlength=p) == n
        dense, matrix.data[full[matrix.indices]] = matrix[:, full].toarray(), 0
        matrix.eliminate_zeros()
        # Rounded up, so that matrices with about as many entries share a compiled program.
        padding = (0, -matrix.nnz % 2 ** max(matrix.nnz.bit_length() - 4, 6) if matrix.nnz else 1)
        columns = np.pad(matrix.indices.astype(np.int32), padding, constant_values=p)
        owners = np.pad(np.repeat(np.arange(n, dtype=np.int32), np.diff(matrix.indptr)), padding, constant_values=n - 1)
        values = np.pad(matrix.data, padding)[None]
        design = cls(Dense(dense), np.flatnonzero(full).astype(np.int32), columns[None], values, p)
        return design._replace(owners=owners, starts=matrix.indptr.astype(np.int32))

    def per_row(self, strips: Array) -> Array:
        return jax.ops.segment_sum(strips, self.owners, self.n_rows, indices_are_sorted=True)

    def _tile(self, starts: Array, ends: Array, index: Array) -> tuple[Array, Array]:
        """The columns and values, (rows, `TILE`), of the next few entries of some rows."""
        places = starts[:, None] + index * TILE + jnp.arange(TILE, dtype=starts.dtype)
        columns, values = (jnp.take(array[0], places, mode="clip") for array in (self.columns, self.values))
        return columns, jnp.where(places < ends[:, None], values, 0)

    def map_rows(self, function: Callable[[Array], Array]) -> Design:
        """A dense block, so select only a few."""
        starts, ends = function(self.starts[:-1]), function(self.starts[1:])

        def fill(index: Array, block: Array) -> Array:
            columns, values = self._tile(starts, ends, index)
            return block.at[jnp.arange(len(starts))[:, None], columns].add(values, **IN_RANGE)

        stored = fori_loop(0, _tiles(starts, ends), fill, jnp.zeros((len(starts), self.size + 1), self.dtype))
        return Dense(self.joined(self.dense.map_rows(function).expand(), stored))

    def take_columns(self, index: Array) -> Self:
        # The entries that remain move to the front, so that a Gram matrix costs only their pairs.
        taken = super().take_columns(index)
        kept = taken.columns[0] < taken.size
        before = jnp.pad(jnp.cumsum(kept, dtype=self.starts.dtype), (1, 0))

        def packed(array: Array, padding: int) -> Array:
            return jnp.full_like(array, padding).at[:, jnp.where(kept, before[:-1], len(kept))].set(array, mode="drop")

        return taken._replace(
            columns=packed(taken.columns, taken.size),
            values=packed(self.values, 0),
            owners=packed(self.owners[None], self.n_rows - 1)[0],
            starts=before[self.starts],
        )

    def pair_sums(self, weights: Array) -> Array:
        size = self.size + 1
        tables = Tables.of(size**2, self.n_rows, (len(self.owners) // self.n_rows + 1) ** 2, self.dtype)

        def add_group(total: Array, group: tuple[Array, ...]) -> tuple[Array, None]:
            starts, ends, weights = group

            def add_tile(a: Array, total: Array) -> Array:
                left, own = self._tile(starts, ends, a)

                def add_pairs(b: Array, total: Array) -> Array:
                    right, other = self._tile(starts, ends, b)
                    terms = (own * weights[:, None])[:, :, None] * other[:, None, :]
                    terms = jnp.where((a != b) | np.tri(TILE, k=-1, dtype=bool), terms, 0)
                    return tables.add(total, left[:, :, None] * size + right[:, None, :], terms)

                return fori_loop(0, a + 1, add_pairs, total)

            return fori_loop(0, _tiles(starts, ends), add_tile, total), None

        def of_block(_: Any, bounds: tuple[Array, Array], weights: Array) -> Array:
            # Rows of about the same length go together, since a group takes as long as its longest.
            order, count = jnp.argsort(bounds[0] - bounds[1]), min(platform().group, len(weights))
            groups = tuple(jnp.pad(x[order], (0, -len(x) % count)).reshape(-1, count) for x in (*bounds, weights))
            return tables.total(lax.scan(add_group, tables.empty(weights), groups)[0]).reshape(size, size)

        return row_blocks.sum_rows(of_block, None, (self.starts[:-1], self.starts[1:]), weights, tables.rows)


def _tiles(starts: Array, ends: Array) -> Array:
    return -(-(ends - starts).max() // TILE)
