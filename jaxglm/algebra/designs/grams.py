"""Weighted Gram matrices of one dense block in a compiled program, each by the quickest way for how it is batched."""

import jax
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from jaxglm.basics.arrays import Array
from jaxglm.basics.autodiff import with_value
from jaxglm.basics.precision import contract, dot

#: Pairwise products of columns take n·P²/2 numbers, and pay once this many weight vectors share them.
MAX_PAIRED_COLUMNS, MIN_PAIRED_WEIGHTS = 128, 6


def weighted_grams(block: Array, weights: Array) -> Array:
    """(..., P, P) for a block (n, P) and weights (..., n)."""
    return with_value(lambda: dot(block.T * weights[..., None, :], block), _grams(*lax.stop_gradient((block, weights))))


def _separate_grams(block: Array, weights: Array) -> Array:
    if weights.ndim > 1:
        return lax.map(lambda own: _separate_grams(block, own), weights)
    # XLA's CPU product is quicker on a transposed copy than with the transpose folded into it.
    return dot(lax.optimization_barrier(block.T * weights), block)


@custom_vmap
def _grams(block: Array, weights: Array) -> Array:
    if block.shape[1] > MAX_PAIRED_COLUMNS or weights.size < MIN_PAIRED_WEIGHTS * len(block):
        return _separate_grams(block, weights)
    left, right = np.triu_indices(block.shape[1])
    return contract(weights, block.T[left] * block.T[right], -1, 1)[..., triangle_index(block.shape[1])]


@_grams.def_vmap
def _grams_vmap(size: int, batched: list[bool], block: Array, weights: Array) -> tuple[Array, bool]:
    if batched[0]:
        return jax.vmap(_separate_grams, (0, 0 if batched[1] else None))(block, weights), True
    # The models share the block, so the batch is just more weights.
    return _grams(block, weights), True


@custom_vmap
def narrow_grams(columns: Array, weights: Array) -> Array:
    """The same for a block of few columns, given as (P, n). It can't be differentiated."""
    return _grams(lax.optimization_barrier(columns.T), weights)


@narrow_grams.def_vmap
def _narrow_grams_vmap(size: int, batched: list[bool], columns: Array, weights: Array) -> tuple[Array, bool]:
    if not batched[0]:
        return narrow_grams(columns, weights), True

    def by_columns(columns: Array, weights: Array) -> Array:
        # On a CPU, P batched products with a vector take half the time of one with a tiny matrix.
        return jax.numpy.stack([contract(weights * column, columns, -1, 1) for column in columns], -1)

    return jax.vmap(by_columns, (0, 0 if batched[1] else None))(columns, weights), True


def triangle_index(size: int) -> np.ndarray:
    """(size, size): where each entry of a symmetric matrix stands in the list of its upper triangle."""
    index = np.zeros((size, size), np.int32)
    index[np.triu_indices(size)] = np.arange(size * (size + 1) // 2)
    return np.maximum(index, index.T)
