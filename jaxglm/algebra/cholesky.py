"""Cholesky factorisations, on both routes. A matrix that is not positive definite gives NaN or an infinity."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap
from scipy.linalg import lapack

from jaxglm.backend import Array, dot, epsilon, fori_loop, may_be_true, scan, when, xp
from jaxglm.backend.arrays import on_host
from jaxglm.backend.autodiff import ratio, stop_gradient, with_value
from jaxglm.backend.platforms import platform
from jaxglm.backend.threads import blas_on_all_cores

#: Up to this size, elimination in plain array operations beats LAPACK, which loops over a batch.
SMALL = 16
#: From this size, the host's factorisation is worth waking BLAS's own threads.
LARGE = 1_500


def eliminate(gram: Array, accept: Callable[[Array, Array, Array], Array] | None = None) -> tuple[Array, Array, Array]:
    """Gram–Schmidt in the inner product `gram`, with only the columns that `accept(j, pivot, vector)` passes.

    Returns the unit-triangular vectors, their squared lengths, and which were accepted. Without `accept`, the matrix
    may have the axes of a batch behind its own.
    """
    index = np.arange(len(gram), dtype=np.int32).reshape(-1, *[1] * (gram.ndim - 2))

    def step(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        # Each row's left part becomes its vector, as its right part is eliminated.
        rows, accepted = state
        row, later = rows[j], index > j
        if accept is not None:
            good = accept(j, row[j], xp.where(index < j, row, index == j))
            later, accepted = later & good, accepted | (good & (index == j))
        factors = xp.where(later, row / row[j], 0)[:, None]
        return xp.where((index == j) & (index > j)[:, None], -factors, rows - factors * row), accepted

    rows, accepted = fori_loop(0, len(gram), step, (gram, index < 0))
    across = xp.arange(len(gram), gram).reshape(index.shape)
    vectors = xp.where(across < across[:, None], rows, across == across[:, None])
    return vectors.swapaxes(0, 1), xp.diagonal(rows), accepted


@custom_vmap
@jax.jit
def _by_elimination(matrix: Array) -> Array:
    vectors, pivots, _ = eliminate(matrix)
    return vectors * lax.rsqrt(pivots)


@_by_elimination.def_vmap
def _by_elimination_vmap(size: int, batched: list[bool], matrices: Array) -> tuple[Array, bool]:
    # With the batch last, the vector units run along it.
    return jnp.moveaxis(_by_elimination(jnp.moveaxis(matrices, 0, -1)), -1, 0), True


@jax.jit
def _by_numbers(matrix: Array) -> Array:
    """The same elimination written out, which an accelerator runs in registers, with a thread for each matrix."""
    size = len(matrix)
    rest = {(i, k): lax.slice(matrix, (i, k), (i + 1, k + 1)) for i in range(size) for k in range(i, size)}
    vectors: list[list[Array]] = [[] for _ in range(size)]
    for j in range(size):
        scale = lax.rsqrt(rest[j, j])
        vectors[j] = [*(lax.mul(entry, scale) for entry in vectors[j]), scale]
        row = {k: lax.mul(rest[j, k], scale) for k in range(j + 1, size)}
        for i, factor in row.items():
            rest |= {(i, k): lax.sub(rest[i, k], lax.mul(factor, row[k])) for k in range(i, size)}
            vectors[i] = [*(lax.sub(a, lax.mul(factor, b)) for a, b in zip(vectors[i], vectors[j])), -factor * scale]
    zero = jnp.zeros_like(scale)
    entries = [vectors[k][i] if i <= k else zero for i in range(size) for k in range(size)]
    return lax.concatenate(entries, 1).reshape(size, size)


def _threads(matrix: Array) -> Any:
    return blas_on_all_cores() if len(matrix) >= LARGE else nullcontext()


def cholesky(matrix: Array) -> Array:
    """The lower-triangular L with LLᵀ = A, for a symmetric A."""
    # The transpose is the same matrix, and is already in LAPACK's order.
    if not on_host(matrix):
        return lax.linalg.cholesky(matrix.T, symmetrize_input=False)
    with _threads(matrix):
        lower, failed = lapack.dpotrf(matrix.T, lower=True)
    return np.full_like(lower, np.nan) if failed else lower


def inverse_cholesky(matrix: Array) -> Array:
    """The upper-triangular T with TᵀAT = I."""
    if on_host(matrix):
        lower = cholesky(matrix)
        with _threads(matrix):
            return lapack.dtrtri(lower, lower=True, overwrite_c=True)[0].T
    if len(matrix) <= SMALL:
        return _by_numbers(matrix) if len(matrix) <= platform().unrolled else _by_elimination(matrix)
    return jax.scipy.linalg.solve_triangular(cholesky(matrix), xp.eye(len(matrix), matrix), lower=True).T


def times_transpose(upper: Array) -> Array:
    """TTᵀ for an upper-triangular T."""
    if not on_host(upper):
        return dot(upper, upper.T)
    with _threads(upper):
        half = lapack.dlauum(upper.T, lower=True)[0]
    return half + np.tril(half, -1).T


def psd_root(matrix: Array) -> Array:
    """L with LLᵀ = A for a positive semidefinite A, singular or not. It can be differentiated."""
    fixed = stop_gradient(matrix)
    noise = len(matrix) * epsilon(matrix) * fixed.diagonal()

    def step(rest: Array, j: Array) -> tuple[Array, Array]:
        pivot = rest[j, j]
        column = ratio(rest[j], xp.where(pivot > noise[j], xp.sqrt(xp.where(pivot > noise[j], pivot, 1)), 0))
        return (rest - column[:, None] * column if may_be_true(pivot > noise[j]) else rest), column

    def eliminated(matrix: Array) -> Array:
        return scan(step, matrix, xp.arange(len(matrix), matrix))[1].T

    if len(matrix) <= 2 * SMALL:
        return eliminated(matrix)
    # LAPACK is far quicker, and serves unless the matrix is singular beyond its empty rows.
    empty = fixed.diagonal() == 0
    lower = cholesky(fixed + xp.diag(empty))
    definite = (lower.diagonal() ** 2 > noise).all()
    return with_value(lambda: eliminated(matrix), when(~definite, lambda: eliminated(fixed), lower * ~empty))


def only(matrix: Array, kept: Array) -> Array:
    """A symmetric matrix with the identity's rows and columns in place of those that are not `kept`."""
    return xp.where(kept & kept[:, None], matrix, xp.eye(len(matrix), matrix)) if may_be_true(~kept.all()) else matrix
