"""Weighted Gram matrices of one dense block in a compiled program, each by the quickest way for how it is batched."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from jaxglm.backend import Array, contract, dot
from jaxglm.backend.autodiff import with_value
from jaxglm.backend.block_sizes import block_rows
from jaxglm.backend.row_blocks import block_loop

#: Pairwise products of columns take n·P²/2 numbers, and pay once this many weight vectors share them.
MAX_PAIRED_COLUMNS, MIN_PAIRED_WEIGHTS = 128, 6


def weighted_grams(block: Array, weights: Array) -> Array:
    """(..., P, P) for a block (n, P) and weights (..., n)."""
    return with_value(lambda: dot(block.T * weights[..., None, :], block), grams(*lax.stop_gradient((block, weights))))


def _separate_grams(block: Array, weights: Array) -> Array:
    if weights.ndim > 1:
        return lax.map(lambda own: _separate_grams(block, own), weights)
    return contract(block * weights[:, None], block, 0, 0)


def _paired_grams(block: Array, weights: Array) -> Array:
    left, right = np.triu_indices(block.shape[1])

    def product(block: Array, weights: Array) -> Array:
        return contract(weights, block.T[left] * block.T[right], -1, 1)

    def step(total: Array, part: Array, first: Array, fresh: Array) -> Array:
        return total + product(part, jnp.where(fresh, lax.dynamic_slice_in_dim(weights, first, len(part), -1), 0))

    if len(block) <= (size := block_rows(len(left))):
        packed = product(block, weights)
    else:
        packed = block_loop(step, jnp.zeros((*weights.shape[:-1], len(left)), block.dtype), block, size)
    return packed[..., triangle_index(block.shape[1])]


@custom_vmap
def grams(block: Array, weights: Array) -> Array:
    """`weighted_grams` that can't be differentiated."""
    paired = block.shape[1] <= MAX_PAIRED_COLUMNS and weights.size >= MIN_PAIRED_WEIGHTS * len(block)
    return (_paired_grams if paired else _separate_grams)(block, weights)


@grams.def_vmap
def _grams_vmap(size: int, batched: list[bool], block: Array, weights: Array) -> tuple[Array, bool]:
    if batched[0]:
        return jax.vmap(_separate_grams, (0, 0 if batched[1] else None))(block, weights), True
    # The models share the block, so the batch is just more weights.
    return grams(block, weights), True


def unless_shared(own: Any, shared: Any) -> Any:
    """`own(design, *arrays)`, but the `vmap` of `shared` for models that share the design. It has no derivatives."""
    function = custom_vmap(own)

    @function.def_vmap
    def rule(size: int, batched: list[Any], *args: Any) -> tuple[Any, Any]:
        axes = tuple(jax.tree.map(lambda flag: 0 if flag else None, batched))
        output = jax.vmap(own if any(jax.tree.leaves(batched[0])) else shared, axes)(*args)
        return output, jax.tree.map(lambda _: True, output)

    return function


def triangle_index(size: int) -> np.ndarray:
    """(size, size): where each entry of a symmetric matrix stands in the list of its upper triangle."""
    index = np.zeros((size, size), np.int32)
    index[np.triu_indices(size)] = np.arange(size * (size + 1) // 2)
    return np.maximum(index, index.T)
