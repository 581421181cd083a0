"""The interface through which everything else sees a design matrix."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import numpy as np

from jaxglm.algebra.designs.grams import weighted_grams
from jaxglm.backend import Array, by_row, contract, dot, n_rows, row_blocks, xp
from jaxglm.backend.arrays import native, on_host
from jaxglm.backend.block_sizes import block_rows, host_block_rows
from jaxglm.backend.mode import Mode
from jaxglm.basics import Node


class Scaling(Node):
    """How a standardised design relates to the user's: zⱼ = (xⱼ − centreⱼ)·scaleⱼ.

    Attributes:
        centre: (2, P), a sum of two terms, so that it keeps its digits in float32. Zero without an intercept.
        scale: (P,), powers of two, which round nothing.
        centre_size: (P,). What centring took away, in units of z. The values still carry its rounding error.
        row_norm: No row of z that counts is longer than this.
        intercept: Whether column 0 is a column of ones that the user's X doesn't have.
        rank_tolerance: The relative size below which what is left of a column is its own rounding error.
    """

    _static = ("intercept", "rank_tolerance")

    def __init__(
        self, centre: Array, scale: Array, centre_size: Array, row_norm: Array, intercept: bool, stored: Any
    ) -> None:
        """From the user's columns, p = P − intercept, whose values are `stored` in that dtype."""
        front = int(intercept)
        self.centre, self.centre_size = xp.pad(centre, front, 0, axis=1), xp.pad(centre_size, front, 0)
        self.scale, self.intercept = xp.pad(scale, front, 0, 1), intercept
        self.row_norm = xp.sqrt(row_norm**2 + intercept)
        # In float64 this leaves room for numbers that were saved with 15 digits.
        self.rank_tolerance = 4 * float(np.finfo(np.float32).eps) if stored == np.float32 else 3e-14

    def take_columns(self, index: Array) -> "Scaling":
        """The scaling of some columns, which with an intercept must begin with it."""
        return self._replace(centre=self.centre[:, index], scale=self.scale[index], centre_size=self.centre_size[index])

    def to_params(self, theta: Array) -> Array:
        """The user's parameters (P, ...) for coefficients (P, ...) of the standardised design."""
        params = theta * by_row(self.scale, theta)
        return xp.add_at(params, 0, -(params * by_row(self.centre.sum(0), theta)).sum(0))

    def from_params(self, params: Array) -> Array:
        """The inverse of `to_params`, for (P, K)."""
        return xp.add_at(params, 0, dot(self.centre.sum(0), params)) / self.scale[:, None]


class Design(Node):
    """A matrix Z, (n, P).

    A subclass stores whatever has a row for each row of Z in `rows`, and says how a block of those expands to a dense
    block. That gives every product. It may override those that its structure makes cheaper.
    """

    rows: Any
    #: Whether a Gram matrix costs a product for every pair of columns in every row.
    costly_gram: ClassVar[bool] = True
    #: Whether each row touches only a few columns, so that its length is a poor bound on its product with a vector.
    has_short_rows: Any = False
    #: Whether a pass with one vector gains nothing from blocks, since it copies nothing or all stays in cache.
    fused: Any = False

    @property
    def n_rows(self) -> int:
        return n_rows(self.rows)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The axes in front of the rows, where this holds a design for each model of a batch."""
        return ()

    @property
    def n_columns(self) -> int:
        raise NotImplementedError

    @property
    def dtype(self) -> Any:
        return native(self.rows.dtype)

    @property
    def dear_hessian(self) -> bool:
        """Whether to form and factorise a Gram matrix costs many times what a product with a vector does."""
        return False

    @property
    def blockwise_gram(self) -> bool:
        """Whether each block of rows can afford a Gram matrix of its own."""
        return True

    @property
    def like(self) -> Array:
        """An array of the route and dtype in which the products are computed."""
        return self.rows

    def cast(self, mode: Mode) -> Self:
        """The user's design, in the dtype of a compiled call."""
        return mode.cast_floats(self)

    def expand(self) -> Array:
        """Z itself, (n, P). Call it on blocks only."""
        raise NotImplementedError

    def finite_rows(self) -> Array:
        """(n,): which rows of the user's design are finite."""
        return xp.isfinite(self.probe())

    def probe(self) -> Array:
        """(n,): each row's sum, times a factor so small that finite entries can't overflow."""
        return self.matvec(xp.full(self.n_columns, 2.0**-30, self.like))

    def standardised(self, present: Array, intercept: bool) -> tuple["Design", Scaling, Array]:
        """This design with its columns scaled, and with an intercept also centred, behind a column of ones.

        Entries that are not finite read as zero. `present` (n,) marks the rows that count. Also returns which rows
        are known to be finite, which is exact for those.
        """
        raise NotImplementedError

    def uncentred(self) -> "Design":
        """The raw design, marked so that `standardised` only scales it. Its first coefficient is then the user's."""
        raise NotImplementedError

    def centred(self, centre: Array) -> "Design":
        """The raw design less `centre`, (2, P), for predictions."""
        raise NotImplementedError

    def cached(self, width: int = 1) -> "Design":
        """An equal design that is quicker for a solver's many products with `width` vectors. It has no derivatives."""
        return self

    def unpacked(self) -> "Design":
        """An equal design for a block of rows that is about to be used a few times."""
        return self

    def by_columns(self) -> "Design":
        """An equal design from which columns are quick to take."""
        raise NotImplementedError

    def take_columns(self, index: Array) -> "Design":
        raise NotImplementedError

    def map_rows(self, function: Callable[[Array], Array]) -> "Design":
        """A selection or rearrangement of the rows."""
        return self._replace(rows=jax.tree.map(function, self.rows))

    def block_size(self, width: int = 0) -> int:
        """The rows in a block, for work that makes `width` numbers of each row. It is 0 where they are only a few."""
        width = max(self.n_columns, width)
        return host_block_rows(self.n_rows, width) if on_host(self.like) else block_rows(width)

    def each_block(self, function: Callable[[Any, Self], Array], shared: Any, width: int = 0) -> Array:
        """`function(shared, self)`, which gives a row of output for each row, by blocks."""
        if self.n_rows <= self.block_size(width):
            return function(shared, self)

        def apply(fixed: Any, rows: Any) -> Array:
            return function(fixed[0], fixed[1]._replace(rows=rows))

        return row_blocks.map_rows(apply, (shared, self._replace(rows=None)), self.rows, self.block_size(width))

    def sum_blocks(
        self, function: Callable[[Any, Self, Any, Array], Any], shared: Any, rows: Any, weights: Array, width: int = 0
    ) -> Any:
        """`function(shared, self, rows, weights)`, a weighted sum over rows, by blocks."""
        if self.n_rows <= self.block_size(width):
            return function(shared, self, rows, weights)

        def apply(fixed: Any, block: Any, weights: Array) -> Any:
            return function(fixed[0], fixed[1]._replace(rows=block[0]), block[1], weights)

        fixed = shared, self._replace(rows=None)
        return row_blocks.sum_rows(apply, fixed, (self.rows, rows), weights, self.block_size(width))

    def map_and_sum(self, function: Callable[[Self, Any], tuple[Any, Any]], rows: Any) -> tuple[Any, Any]:
        """`function(self, rows)`, which gives outputs for each row and sums over the rows. The host makes one pass."""
        return function(self, rows)

    def matvec(self, coefficients: Array) -> Array:
        """ZB, (n,) or (n, K), for B (P,) or (P, K)."""

        def product(b: Array, block: Design) -> Array:
            # A vector goes on the left, so that `vmap` puts the models first and no transpose follows.
            return contract(b, block.expand(), 0, 1) if b.ndim == 1 else dot(block.expand(), b)

        return self.each_block(product, coefficients)

    def rmatvec(self, values: Array) -> Array:
        """ZᵀV, (P,) or (P, K), for V (n,) or (n, K)."""
        return self.sum_blocks(lambda _, block, __, v: dot(v.T, block.expand()), None, None, values).T

    def gram(self, weights: Array) -> Array:
        """Zᵀdiag(w)Z, (P, P), for weights (n,). For weights (n, M) it is (M, P, P)."""
        return self.sum_blocks(lambda _, block, __, w: weighted_grams(block.expand(), w.T), None, None, weights)

    def normal_equations(self, values: Array, weights: Array) -> tuple[Array, Array]:
        """`rmatvec` and `gram` of one block, for values (n,) and weights (n,) that are not negative."""
        return self.rmatvec(values), self.gram(weights)

    def squares(self, weights: Array) -> Array:
        """Σ wz² for each column, (P,) or (P, K), for weights (n,) or (n, K)."""
        return self.sum_blocks(lambda _, block, __, w: dot(w.T, block.expand() ** 2), None, None, weights).T

    def row_squares(self, weights: Array) -> Array:
        """Σ wz² for each row, (n,), with a weight for each column."""
        return self.each_block(lambda w, block: dot(block.expand() ** 2, w), weights)

    def moments(self, weights: Array) -> tuple[Array, Array]:
        """Each column's mean and variance under weights (n,) that sum to one."""
        mean = self.rmatvec(weights)
        return mean, self.sum_blocks(lambda m, block, _, w: dot(w, (block.expand() - m) ** 2), mean, None, weights)

    def squared_norms(self, root: Array) -> Array:
        """zᵀAz for each row, (n,), where A = RRᵀ and `root` is R, (P, Q)."""
        return self.each_block(lambda r, block: (block.matvec(r) ** 2).sum(1), root, root.shape[1])
