"""What the categorical and sparse designs share: a few dense columns, beside many that are stored as their entries."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxglm.algebra.designs.base import Design, Scaling
from jaxglm.algebra.designs.columns import is_narrow
from jaxglm.algebra.designs.dense import LARGEST_ENTRY, power_of_two_below_reciprocal, rows_in_use
from jaxglm.backend import Array, by_row, fori_loop, map_first, row_blocks, static_size, xp
from jaxglm.backend.block_sizes import MIN_BLOCK_ROWS
from jaxglm.backend.mode import Mode
from jaxglm.backend.platforms import platform

#: Every index is in range, which spares a check on each.
IN_RANGE: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
#: A product with a design of at most this many entries in a strip is compiled entry by entry.
UNROLLED = 16
#: A factorisation of P columns costs several gradients once P³ is this many times the rows.
DEAR_FACTORISATION = 500
#: So many terms in a row cost a float32 sum about two digits.
SUMMED_ROWS = 2**12


def transposed(arrays: Any) -> Any:
    return jax.tree.map(lambda array: array.T, arrays)


class Tables(NamedTuple):
    """The copies of a table into which a segment sum deals the rows of a block, in turn.

    Terms are added one by one, which costs float32 digits, and on a GPU makes those for the same cell queue.
    """

    cells: int
    copies: int
    rows: int
    """In a block."""

    @classmethod
    def of(cls, cells: int, n: int, terms: int, dtype: np.dtype) -> "Tables":
        """For n rows of so many terms. A copy takes the fewest rows that are worth its own cost."""
        rows = max(SUMMED_ROWS, cells // (4 * terms))
        copies = max(min(platform().tables // cells, n // rows), 1)
        return cls(cells, copies, copies * rows * (1 if dtype == np.float32 else 64))

    def empty(self, like: Array, shape: tuple[int, ...] = ()) -> Array:
        return xp.zeros((self.copies * self.cells, *shape), like)

    def add(self, tables: Array, cells: Array, terms: Array) -> Array:
        """The first axis of `cells` is the rows'."""
        if self.copies > 1:
            cells = cells + by_row(xp.arange(len(cells), cells, cells.dtype) % self.copies * self.cells, cells)
        return tables.at[cells].add(terms, **IN_RANGE)

    def total(self, tables: Array) -> Array:
        return tables.reshape(self.copies, self.cells, *tables.shape[1:]).sum(0)


class Compact(Design):
    """A design whose products are gathers and segment sums.

    The entries lie in strips of equal length, and each strip belongs to one row. Columns with zeros in them gain
    nothing from centring, so only the dense ones are centred.

    Attributes:
        dense: The dense columns, (n, d), with any intercept.
        places: (d,), which of the design's columns they are.
        columns: (m, strips), each entry's column. One in column P is padding, and so is a dense column placed there.
        values: (m, strips), or `None` if they are all 1.
        owners: (strips,), each strip's row.
        size: P.
        members: (k, L), or `None`. The code P + 1 + l stands for a 1 in each of the columns `members[:, l]`.
        shift: (P + 1,), what `centred` subtracts from the other columns.
    """

    _static = ("size",)
    costly_gram, has_short_rows = False, True
    owners: Any

    def __init__(self, dense: Design, places: Any, columns: Any, values: Any, size: int) -> None:
        self.dense, self.places, self.columns, self.values, self.size = dense, places, columns, values, size
        self.members: Any = None
        self.shift: Array | None = None

    def per_row(self, strips: Array) -> Array:
        """The sums (n, ...) of each row's strips."""
        raise NotImplementedError

    def pair_sums(self, weights: Array) -> Array:
        """(`n_codes`, `n_codes`): the weighted product of each two entries of a row, in either triangle."""
        raise NotImplementedError

    @property
    def n_rows(self) -> int:
        return self.dense.n_rows

    @property
    def n_columns(self) -> int:
        return self.size

    @property
    def n_codes(self) -> int:
        """How many values `columns` can take."""
        return self.size + 1 + (0 if self.members is None else self.members.shape[1])

    @property
    def dtype(self) -> Any:
        return self.dense.dtype

    @property
    def dear_hessian(self) -> bool:
        return self.size**3 >= DEAR_FACTORISATION * self.n_rows

    @property
    def like(self) -> Array:
        return self.dense.like

    def cast(self, mode: Mode) -> Self:
        return mode.cast_floats(self._replace(dense=None))._replace(dense=self.dense.cast(mode))

    def _by_column(self, sums: Array) -> Array:
        """Sums for each code, (`n_codes`, ...), as those for each column and the padding, (P + 1, ...)."""
        return sums if self.members is None else xp.add_at(sums[: self.size + 1], self.members, sums[self.size + 1 :])

    def _join(self, dense: Array, stored: Array) -> Array:
        """A value for each column, (P, ...), from the dense ones' (d, ...) and the others' (P + 1, ...)."""
        return xp.set_at(stored, self.places, dense)[:-1]

    def joined(self, dense: Array, stored: Array) -> Array:
        """Some rows of the design, from their dense columns and their entries."""
        return self._join(dense.T, (stored if self.shift is None else stored - self.shift).T).T

    def expand(self) -> Array:
        stored = xp.zeros((self.n_rows, self.n_codes), self.like)
        stored = xp.add_at(stored, (self.owners, self.columns), 1 if self.values is None else self.values)
        return self.joined(self.dense.expand(), self._by_column(stored.T).T)

    def standardised(self, present: Array, intercept: bool) -> tuple[Design, Scaling, Array]:
        dense, scaling, finite = self.dense.standardised(present, intercept)
        places, size = xp.pad(self.places + intercept, int(intercept), 0), self.size + intercept
        columns, members = jax.tree.map(lambda array: array + intercept, (self.columns, self.members))
        own = self._replace(dense=dense, places=places, columns=columns, members=members, size=size)
        scale = xp.full(size + 1, 1, self.like)
        squared_norm: Any = len(columns) * (1 if members is None else len(members))
        if self.values is not None:
            used, known = rows_in_use(self.values, present), xp.isfinite(self.values)
            magnitudes = xp.where(known & used[self.owners], xp.abs(self.values), 0)
            scale = power_of_two_below_reciprocal(xp.segment_max(magnitudes, own.columns, size + 1))
            values = self.values * scale[own.columns]
            own = own._replace(values=xp.where(xp.abs(values) < LARGEST_ENTRY, values, 0))
            finite = finite & (self.per_row((~known).sum(0)) == 0)
            squared_norm = xp.where(used, self.per_row((own.values**2).sum(0)), 0).max()
        scaling = scaling._replace(
            centre=own._join(scaling.centre.T, xp.zeros((size + 1, 2), self.like)).T,
            scale=own._join(scaling.scale, scale),
            centre_size=own._join(scaling.centre_size, xp.zeros_like(scale)),
            row_norm=xp.sqrt(scaling.row_norm**2 + squared_norm),
        )
        return own, scaling, finite

    def uncentred(self) -> Design:
        return self._replace(dense=self.dense.uncentred())

    def centred(self, centre: Array) -> Design:
        shift = xp.set_at(xp.pad(centre.sum(0), 0, 1), self.places, 0)
        return self._replace(dense=self.dense.centred(centre[:, self.places]), shift=shift)

    def cached(self, width: int = 1) -> Design:
        return self.by_columns() if is_narrow(self.dense.n_columns) else self

    def by_columns(self) -> Design:
        return self._replace(dense=self.dense.by_columns())

    def take_columns(self, index: Array) -> Self:
        size = len(index)
        renumbered = xp.set_at(xp.full(self.size + 1, size, index, np.int32), index, xp.arange(size, index, np.int32))
        places = renumbered[self.places]
        count = static_size((places < size).sum(), min(len(places), size))
        chosen = xp.sort(xp.argsort(places)[:count]) if len(places) > count else xp.arange(count, index)
        dense = self.dense.take_columns(chosen)
        members = None if self.members is None else renumbered[self.members]
        joint_codes = size + 1 + xp.arange(self.n_codes - self.size - 1, index, np.int32)
        columns = xp.append(renumbered, joint_codes)[self.columns]
        return self._replace(dense=dense, places=places[chosen], columns=columns, members=members, size=size)

    def each_block(self, function: Callable[[Any, Any], Array], shared: Any, width: int = 0) -> Array:
        def apply(fixed: Any, rows: Array) -> Array:
            return function(fixed[0], fixed[1].map_rows(lambda array: array[rows]))

        if not width:
            return function(shared, self)
        return row_blocks.map_rows(apply, (shared, self), xp.arange(self.n_rows, self.like), self.block_size(width))

    def sum_blocks(self, function: Callable[..., Any], shared: Any, rows: Any, weights: Array, width: int = 0) -> Any:
        def apply(fixed: Any, block: Any, weights: Array) -> Any:
            return function(fixed[0], fixed[1].map_rows(lambda array: array[block[0]]), block[1], weights)

        if not width:
            return function(shared, self, rows, weights)
        numbered = xp.arange(self.n_rows, self.like), rows
        return row_blocks.sum_rows(apply, (shared, self), numbered, weights, self.block_size(width))

    def _entry_product(self, by_code: Array) -> Array:
        """Each row's sum, (n, ...), of its entries' values times their codes' coefficients."""

        def add(total: Array, j: Any) -> Array:
            terms = by_code.at[self.columns[j]].get(**IN_RANGE)
            return total + (terms if self.values is None else terms * by_row(self.values[j], terms))

        # Unrolled, the gathers and their sum are one pass with no temporary.
        zeros, m = xp.zeros((self.columns.shape[1], *by_code.shape[1:]), by_code), len(self.columns)
        sums = reduce(add, range(m), zeros) if m <= UNROLLED else fori_loop(0, m, lambda j, x: add(x, j), zeros)
        return self.per_row(sums)

    def matvec(self, coefficients: Array) -> Array:
        padded = xp.pad(coefficients, 0, 1)
        by_code = padded if self.members is None else xp.concatenate([padded, padded[self.members].sum(0)])
        product = self.dense.matvec(padded[self.places]) + self._entry_product(by_code)
        return product if self.shift is None else product - (by_row(self.shift, padded) * padded).sum(0)

    def _code_sums(self, weights: Array, values: Array | None, across: Design | None = None) -> Array:
        """For each code, the sum of its entries' `values` times their rows' weights (n, ...).

        With `across`, the weights (n,) are followed by their products with each of that design's columns.
        """

        def of_block(shared: Any, block: Any, counted: Array) -> Array:
            (weights, across), (owners, columns, values) = shared, transposed(block)
            terms = weights[owners] * by_row(counted, weights)
            if across is not None:
                rows = across.map_rows(lambda array: array[owners]).expand()
                terms = terms[:, None] * xp.pad(rows, 1, 0, 1, axis=1)

            def add(j: Array, total: Array) -> Array:
                return tables.add(total, columns[j], terms if values is None else terms * by_row(values[j], terms))

            return tables.total(fori_loop(0, len(columns), add, tables.empty(terms, terms.shape[1:])))

        width = weights[0].size if across is None else across.n_columns + 1
        tables = Tables.of(self.n_codes, min(len(self.owners), most := platform().transfer // width), 1, self.dtype)
        strips = transposed((self.owners, self.columns, values))
        ones = xp.full(len(self.owners), 1, weights)
        size = max(min(tables.rows, most), MIN_BLOCK_ROWS)
        return row_blocks.sum_rows(of_block, (weights, across), strips, ones, size)

    def _column_sums(self, weights: Array, values: Array | None) -> Array:
        return self._by_column(self._code_sums(weights, values))

    def rmatvec(self, values: Array) -> Array:
        return self._join(self.dense.rmatvec(values), self._column_sums(values, self.values))

    def _each_of(self, parts: Sequence[Callable[[Array], Array]], weights: Array) -> Iterable[Array]:
        return [part(weights) for part in parts]

    def gram(self, weights: Array) -> Array:
        if weights.ndim > 1:
            return map_first(self.gram, weights.T)
        parts = partial(self._code_sums, values=self.values, across=self.dense), self.dense.gram, self.pair_sums
        (sums, dense, pairs), every = self._each_of(parts, weights), xp.arange(self.n_codes, weights)
        squares = sums[:, 0] if self.values is None else self._code_sums(weights, self.values**2)
        # A matrix whose sum with its transpose is the whole. Only its rows are added to, which needs no copy.
        half = xp.add_at(pairs, (every, every), squares / 2)
        half = xp.add_at(half, self.places, xp.add_at(sums[:, 1:], self.places, dense / 2).T)
        if self.members is not None:
            joint = slice(self.size + 1, None)
            crossed = self._by_column(half[joint].T + xp.set_at(half[:, joint], joint, 0))
            half = xp.add_at(half, (self.members, slice(self.size + 1)), crossed.T)
        return (half + half.T)[: self.size, : self.size]

    def squares(self, weights: Array) -> Array:
        squares = self._column_sums(weights, None if self.values is None else self.values**2)
        return self._join(self.dense.squares(weights), squares)

    def moments(self, weights: Array) -> tuple[Array, Array]:
        mean, counted = self._column_sums(weights, self.values), (weights > 0).astype(weights.dtype)
        if self.values is None:
            spread = mean * (1 - mean) ** 2
        else:
            spread = self._column_sums(weights, (self.values - mean[self.columns]) ** 2)
        # A column with an entry in every row that counts has exactly no weight on its zeros.
        full = self._column_sums(counted, None) == counted.sum()
        zeros = xp.where(full, 0, weights.sum() - self._column_sums(weights, None))
        dense = self.dense.moments(weights)
        return self._join(dense[0], mean), self._join(dense[1], spread + zeros * mean**2)
