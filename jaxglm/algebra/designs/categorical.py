"""A design with factors, each held as one integer code for each row."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.algebra.designs.base import Design
from jaxglm.algebra.designs.compact import Compact, Tables, transposed
from jaxglm.backend import Array, fori_loop, row_blocks, xp

#: Factors share one code while they have at most this many combinations of levels.
MAX_COMBINATIONS = 64


class Categorical(Compact):
    """Each row is one strip, with an entry for each factor. A reference level's is padding.

    A factor's interaction with a number has that number as its value.
    """

    @classmethod
    def of_levels(
        cls, dense: Design, places: np.ndarray, factors: list[tuple[np.ndarray, np.ndarray]], size: int
    ) -> "Categorical":
        """The design of factors that are each given as codes (n,), and the column of each code.

        A Gram matrix costs a pass for each pair of entries, so factors with few levels are joined into one.
        """
        groups: list[list[tuple[np.ndarray, np.ndarray]]] = []
        for factor in sorted(factors, key=lambda factor: len(factor[1])):
            if not groups or math.prod(len(own) for _, own in [*groups[-1], factor]) > MAX_COMBINATIONS:
                groups.append([])
            groups[-1].append(factor)
        columns, depth = np.empty((len(groups), dense.n_rows), np.int32), max(map(len, groups))
        members: list[tuple[int, ...]] = []
        for row, group in zip(columns, groups):
            (codes, own), *others = group
            if others:
                for more, theirs in others:
                    codes = codes * len(theirs) + more
                combinations = list(itertools.product(*(own for _, own in group)))
                own = size + 1 + len(members) + np.arange(len(combinations))
                members += [(*combination, *[size] * (depth - len(group))) for combination in combinations]
            row[:] = own.astype(np.int32).take(codes)
        design = cls(dense, places, columns, None, size)
        return design._replace(members=np.array(members, np.int32).T) if members else design

    @property
    def owners(self) -> Array:
        return xp.arange(self.n_rows, self.like, np.int32)

    def per_row(self, strips: Array) -> Array:
        return strips

    def map_rows(self, function: Callable[[Array], Array]) -> Design:
        columns, values = jax.tree.map(jax.vmap(function), (self.columns, self.values))
        return self._replace(dense=self.dense.map_rows(function), columns=columns, values=values)

    def pair_sums(self, weights: Array) -> Array:
        size, pairs = self.n_codes, jnp.asarray(np.transpose(np.triu_indices(len(self.columns), 1)))
        if not len(pairs):
            return jnp.zeros((size, size), weights.dtype)

        tables = Tables.of(size**2, self.n_rows, len(pairs), self.dtype)

        def of_block(_: Any, block: Any, weights: Array) -> Array:
            columns, values = transposed(block)

            def cross_tabulate(i: Array, total: Array) -> Array:
                a, b = pairs[i]
                terms = weights if values is None else weights * values[a] * values[b]
                return tables.add(total, columns[a] * size + columns[b], terms)

            return tables.total(fori_loop(0, len(pairs), cross_tabulate, tables.empty(weights))).reshape(size, size)

        strips = transposed((self.columns, self.values))
        return row_blocks.sum_rows(of_block, None, strips, weights, tables.rows)
