"""The interface through which everything else sees a design matrix."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxglm import blocks
from jaxglm.autodiff import with_value
from jaxglm.precision import contract, dot
from jaxglm.pytree import Node
from jaxglm.sizes import block_rows

#: Pairwise products of columns take n·P²/2 numbers, and pay once this many weight vectors share them.
MAX_PAIRED_COLUMNS, MIN_PAIRED_WEIGHTS = 128, 6


class Frame(Node):
    """How a standardised design relates to the user's: zⱼ = (xⱼ − centreⱼ)·scaleⱼ.

    Attributes:
        centre: (2, P), a sum of two terms, so that it keeps its digits in float32. Zero without an intercept.
        scale: (P,), powers of two, which round nothing.
        grain: (P,). The size, in units of z, of what centring took away. The values still carry its rounding error.
        row_norm: No row of z that counts is longer than this.
        intercept: Whether column 0 is a column of ones that the user's X doesn't have.
    """

    static = ("intercept",)

    def __init__(self, centre: Array, scale: Array, grain: Array, row_norm: Array, intercept: bool) -> None:
        """From the user's columns, p = P − intercept."""
        front = (int(intercept), 0)
        self.centre, self.grain = jnp.pad(centre, ((0, 0), front)), jnp.pad(grain, front)
        self.scale, self.intercept = jnp.pad(scale, front, constant_values=1), intercept
        self.row_norm = jnp.sqrt(row_norm**2 + intercept)

    def to_params(self, theta: Array) -> Array:
        """The user's parameters (P, ...) for coefficients (P, ...) of the standardised design."""
        scale, centre = (jnp.expand_dims(x, range(1, theta.ndim)) for x in (self.scale, self.centre.sum(0)))
        return (theta * scale).at[0].add(-(theta * scale * centre).sum(0))

    def from_params(self, params: Array) -> Array:
        """The inverse of `to_params`, for (P, K)."""
        return params.at[0].add(dot(self.centre.sum(0), params)) / self.scale[:, None]


class Design(Node):
    """A matrix Z, (n, P).

    A subclass stores whatever has a row for each row of Z in `rows`, and says how a block of those expands to a dense
    block. That gives every product. It may override those that its structure makes cheaper.
    """

    rows: Any
    #: Whether a Gram matrix costs a product for every pair of columns in every row.
    dense: ClassVar[bool] = True

    @property
    def n_rows(self) -> int:
        return blocks.n_rows(self.rows)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The axes in front of the rows, where this holds a design for each model of a batch."""
        return ()

    @property
    def n_columns(self) -> int:
        raise NotImplementedError

    def expand(self) -> Array:
        """Z itself, (n, P). Call it on blocks only."""
        raise NotImplementedError

    def standardised(self, present: Array, intercept: bool) -> tuple["Design", Frame, Array]:
        """This design with its columns scaled, and with an intercept also centred, behind a column of ones.

        Entries that are not finite read as zero. `present` (n,) marks the rows that count. Also returns which rows
        are known to be finite, which is exact for those.
        """
        raise NotImplementedError

    def centred(self, centre: Array) -> "Design":
        """The raw design less `centre`, (2, P), for predictions."""
        raise NotImplementedError

    def cached(self) -> "Design":
        """An equal design that is quicker to use many times."""
        return self

    def unpacked(self) -> "Design":
        """An equal design for a block of rows that is about to be used a few times."""
        return self

    def map_rows(self, function: Callable[[Array], Array]) -> "Design":
        """A selection or rearrangement of the rows."""
        return self.replace(rows=jax.tree.map(function, self.rows))

    def block_size(self, width: int = 1) -> int:
        return block_rows(self.n_columns * width)

    def each_block(self, function: Callable[[Any, Self], Array], shared: Any, width: int = 1) -> Array:
        """`function(shared, self)`, which gives a row of output for each row, by blocks."""

        def apply(fixed: Any, rows: Any) -> Array:
            return function(fixed[0], fixed[1].replace(rows=rows))

        return blocks.map_rows(apply, (shared, self.replace(rows=None)), self.rows, self.block_size(width))

    def sum_blocks(
        self, function: Callable[[Any, Self, Any, Array], Any], shared: Any, rows: Any, weights: Array, width: int = 1
    ) -> Any:
        """`function(shared, self, rows, weights)`, a weighted sum over rows, by blocks."""

        def apply(fixed: Any, block: Any, weights: Array) -> Any:
            return function(fixed[0], fixed[1].replace(rows=block[0]), block[1], weights)

        fixed = shared, self.replace(rows=None)
        return blocks.sum_rows(apply, fixed, (self.rows, rows), weights, self.block_size(width))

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

    def squares(self, weights: Array) -> Array:
        """Σ wz² for each column, (P,)."""
        return self.sum_blocks(lambda _, block, __, w: dot(w, block.expand() ** 2), None, None, weights)

    def moments(self, weights: Array) -> tuple[Array, Array]:
        """Each column's mean and variance under weights (n,) that sum to one."""
        mean = self.rmatvec(weights)
        return mean, self.sum_blocks(lambda m, block, _, w: dot(w, (block.expand() - m) ** 2), mean, None, weights)

    def squared_norms(self, root: Array) -> Array:
        """zᵀAz for each row, (n,), where A = RRᵀ and `root` is R, (P, Q)."""
        return self.each_block(lambda r, block: (block.matvec(r) ** 2).sum(1), root)


def weighted_grams(block: Array, weights: Array, row_axis: int = 0) -> Array:
    """(..., P, P) for weights (..., n) and a block (n, P), or with `row_axis=1` a block (P, n)."""
    columns = block if row_axis else block.T
    value = _GRAMS[row_axis](*lax.stop_gradient((block, weights)))
    return with_value(contract(columns * weights[..., None, :], block, -1, row_axis), value)


def _gram_kernel(row_axis: int) -> Callable[[Array, Array], Array]:
    def separately(block: Array, weights: Array) -> Array:
        if weights.ndim > 1:
            return lax.map(lambda own: separately(block, own), weights)
        # XLA's CPU product is quicker on a transposed copy than with the transpose folded into it.
        return contract(lax.optimization_barrier((block if row_axis else block.T) * weights), block, 1, row_axis)

    @custom_vmap
    def grams(block: Array, weights: Array) -> Array:
        columns = block if row_axis else block.T
        if len(columns) > MAX_PAIRED_COLUMNS or weights.size < MIN_PAIRED_WEIGHTS * weights.shape[-1]:
            return separately(block, weights)
        left, right = np.triu_indices(len(columns))
        return contract(weights, columns[left] * columns[right], -1, 1)[..., triangle_index(len(columns))]

    @grams.def_vmap
    def rule(size: int, batched: list[bool], block: Array, weights: Array) -> tuple[Array, bool]:
        if batched[0]:
            return jax.vmap(separately, (0, 0 if batched[1] else None))(block, weights), True
        # The models share the block, so the batch is just more weights.
        return grams(block, weights), True

    return grams


_GRAMS = _gram_kernel(0), _gram_kernel(1)


def triangle_index(size: int) -> np.ndarray:
    """(size, size): where each entry of a symmetric matrix stands in the list of its upper triangle."""
    index = np.zeros((size, size), np.int32)
    index[np.triu_indices(size)] = np.arange(size * (size + 1) // 2)
    return np.maximum(index, index.T)
