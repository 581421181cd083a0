"""The products of categorical and sparse designs on the host, by SciPy's compressed sparse rows."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import jax
import numpy as np
import scipy.sparse

from jaxglm.algebra.designs.base import Design
from jaxglm.algebra.designs.categorical import Categorical
from jaxglm.algebra.designs.columns import NARROW
from jaxglm.algebra.designs.compact import Compact
from jaxglm.algebra.designs.host_dense import HostDense, Small
from jaxglm.backend import Array
from jaxglm.backend.arrays import HostOnly
from jaxglm.backend.block_sizes import HOST_SHARED
from jaxglm.backend.threads import in_parallel


class HostCompact(Compact, HostOnly):
    """The entries lie in memory in the order of their rows, so that SciPy reads them where they are.

    Attributes:
        starts: (n + 1,), where each row's entries begin.
        ones: One for each entry, in place of `values` that are `None`.
    """

    starts: Any
    ones: Any = None

    def _matrix(self, values: Array | None) -> Any:
        """(n, `n_codes`), with these values in place of the entries' own."""
        data = self.ones if values is None else values.T.ravel()
        data = np.ones(self.columns.size) if data is None else data
        return scipy.sparse.csr_array((data, self.columns.T.ravel(), self.starts), (self.n_rows, self.n_codes))

    def cached(self, width: int = 1) -> Design:
        return self._replace(dense=Small.of(self.dense)) if self.dense.n_columns <= NARROW else self

    by_columns = cached

    def _entry_product(self, by_code: Array) -> Array:
        return self._matrix(self.values) @ by_code

    def _each_of(self, parts: Sequence[Callable[[Array], Array]], weights: Array) -> Iterable[Array]:
        # Many dense columns share out their own blocks.
        entries = self.n_rows * (len(self.columns) + self.dense.n_columns)
        shared = self.dense.n_columns <= NARROW and entries > HOST_SHARED
        return (in_parallel if shared else map)(lambda part: part(weights), parts)

    def _code_sums(self, weights: Array, values: Array | None, across: Design | None = None) -> Array:
        entries = self._matrix(values).T
        if across is None:
            return entries @ weights
        assert isinstance(across, HostDense)
        # A few dense columns at a time, so that no temporary is as large as all of them.
        groups = np.array_split(np.arange(across.n_columns), across.n_columns // NARROW + 1)
        pieces = [across] if len(groups) == 1 else map(across.copy_columns, groups)
        products = (np.multiply(piece.expand(), weights[:, None], order="C") for piece in pieces)
        return np.column_stack([entries @ weights, *(entries @ product for product in products)])


class HostCategorical(HostCompact, Categorical):
    @classmethod
    def twin_of(cls, design: Compact) -> "HostCategorical":
        columns, n = np.asfortranarray(design.columns), design.n_rows
        values = None if design.values is None else np.asfortranarray(design.values, float)
        starts = np.arange(n + 1, dtype=np.int32 if columns.size < 2**31 else int) * len(columns)
        own = cls(design.dense, design.places, columns, values, design.size)
        ones = np.ones(columns.size) if values is None else None
        return own._replace(members=design.members, shift=design.shift, starts=starts, ones=ones)

    def map_rows(self, function: Callable[[Array], Array]) -> Design:
        columns, values = jax.tree.map(lambda array: function(array.T).T, (self.columns, self.values))
        return self.twin_of(self._replace(dense=self.dense.map_rows(function), columns=columns, values=values))

    def pair_sums(self, weights: Array) -> Array:
        size, columns = self.n_codes, np.ascontiguousarray(self.columns, int)
        total = np.zeros(size**2)
        for a in range(len(columns) - 1):
            rows, own = columns[a] * size, weights if self.values is None else weights * self.values[a]
            for b in range(a + 1, len(columns)):
                np.add.at(total, rows + columns[b], own if self.values is None else own * self.values[b])
        return total.reshape(size, size)


class HostSparse(HostCompact):
    @classmethod
    def twin_of(cls, design: Any) -> "HostSparse":
        # Only a compiled program needs the padding.
        count = design.starts[-1]
        columns, values = design.columns[:, :count], design.values[:, :count].astype(float)
        own = cls(design.dense, design.places, columns, values, design.size)
        return own._replace(owners=design.owners[:count], starts=design.starts)

    def per_row(self, strips: Array) -> Array:
        return np.bincount(self.owners, strips, self.n_rows)

    def _with_entries(self, index: Array, lengths: Array) -> Self:
        """Some of the entries, of which each row has so many."""
        return self._replace(
            columns=self.columns[:, index],
            values=self.values[:, index],
            owners=np.repeat(np.arange(len(lengths), dtype=self.owners.dtype), lengths),
            starts=np.append(0, np.cumsum(lengths)).astype(self.starts.dtype),
        )

    def map_rows(self, function: Callable[[Array], Array]) -> Design:
        starts = function(self.starts[:-1])
        lengths = function(self.starts[1:]) - starts
        index = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
        return self._with_entries(index, lengths)._replace(dense=self.dense.map_rows(function))

    def take_columns(self, index: Array) -> Self:
        taken = super().take_columns(index)
        kept = np.flatnonzero(taken.columns[0] < taken.size)
        return taken._with_entries(kept, np.bincount(self.owners[kept], minlength=self.n_rows))

    def pair_sums(self, weights: Array) -> Array:
        return np.triu((self._matrix(self.values).T @ self._matrix(self.values * weights[self.owners])).toarray(), 1)
