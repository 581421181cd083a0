"""Products of one dense block on the host, in the forms that BLAS is quickest at."""

from functools import reduce

import numpy as np

from jaxglm.algebra.designs.grams import MIN_PAIRED_WEIGHTS

#: A Gram matrix is summed from weighted copies of this many numbers, which stay in cache, and at least so many rows.
GRAM_BLOCK, MIN_GRAM_ROWS = 2**18, 2**12


def down_rows(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """aᵀb. With so small a result `@` would keep the interpreter's lock, and `dot` would copy a strided block."""
    if a.flags.forc:
        return np.dot(a.T, b)
    return np.einsum("np,n->p", a, b) if b.ndim == 1 else a.T @ b


def block_gram(values: np.ndarray, weights: np.ndarray, ones: bool = False) -> np.ndarray:
    """The weighted Gram matrix of a block, with `ones` behind a column of those."""
    n, p = values.shape
    size = max(GRAM_BLOCK // (p + 1), MIN_GRAM_ROWS)
    if n > size:
        parts = (block_gram(values[i : i + size], weights[i : i + size], ones) for i in range(0, n, size))
        return reduce(np.add, parts)
    if weights.min() >= 0:
        # For the product of a matrix with its own transpose, BLAS forms only one triangle.
        roots = np.sqrt(weights)
        left = right = values * roots[:, None]
    else:
        roots, left, right = weights, values, values * weights[:, None]
    inner = np.dot(left.T, right)
    if not ones:
        return inner
    whole = np.empty((p + 1, p + 1))
    whole[0, 0], whole[1:, 1:] = weights.sum(), inner
    whole[0, 1:] = whole[1:, 0] = np.dot(roots, left)
    return whole


def block_grams(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(M, P, P) for weights (n, M). The product of each two columns is formed once, for all the weights."""
    size, count = values.shape[1], weights.shape[1]
    if count < MIN_PAIRED_WEIGHTS:
        return np.array([block_gram(values, own) for own in weights.T])
    columns, grams = np.ascontiguousarray(values.T), np.empty((size, size, count))
    for j in range(size):
        grams[j, j:] = grams[j:, j] = (columns[j:] * columns[j]) @ weights
    return grams.transpose(2, 0, 1)
