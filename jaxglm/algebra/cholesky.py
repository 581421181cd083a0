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

from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array, on_host
from jaxglm.basics.autodiff import ratio, stop_gradient, with_value
from jaxglm.basics.control import fori_loop, possibly, scan, when
from jaxglm.basics.precision import epsilon
from jaxglm.basics.threads import blas_on_all_cores

#: Up to this size, elimination in plain array operations beats LAPACK, which loops over a batch.
SMALL = 16
#: From this size, the host's factorisation is worth waking BLAS's own threads.
LARGE = 1_500


def eliminate(gram: Array, accept: Callable[[Array, Array, Array], Array]) -> tuple[Array, Array, Array]:
    """Gram–Schmidt in the inner product `gram`, with only the columns that `accept(j, pivot, vector)` passes.

    Returns the unit-triangular vectors, their squared lengths, and which were accepted.
    """
    index = xp.arange(len(gram), gram)

    def step(j: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rest, vectors, accepted = state
        row, vector = rest[j], vectors[j]
        good = accept(j, row[j], vector)
        factors = xp.where(good & (index > j), row / row[j], 0)[:, None]
        return rest - factors * row, vectors - factors * vector, accepted | (good & (index == j))

    rest, vectors, accepted = fori_loop(0, len(gram), step, (gram, xp.eye(len(gram), gram), index < 0))
    return vectors.T, rest.diagonal(), accepted


@custom_vmap
def _small_inverse_cholesky(matrix: Array) -> Array:
    vectors, pivots, _ = eliminate(matrix, lambda j, pivot, vector: np.True_)
    return vectors * lax.rsqrt(pivots)


@_small_inverse_cholesky.def_vmap
def _small_inverse_cholesky_vmap(size: int, batched: list[bool], matrices: Array) -> tuple[Array, bool]:
    # Unrolled, with the batch last, so that the vector units run along it.
    rest, index = jnp.moveaxis(matrices, 0, -1), np.arange(matrices.shape[1])[:, None]
    vectors = []
    for j in range(len(index)):
        # Each row's left part becomes its Gram–Schmidt vector, as its right part is eliminated.
        row = rest[0]
        vectors.append(jnp.where(index < j, row, index == j) * lax.rsqrt(row[j]))
        factors = lax.optimization_barrier(row[j + 1 :] / row[j])[:, None]
        rest = jnp.where(index == j, -factors, rest[1:] - factors * row)
    return jnp.stack(vectors).T, True


def _threads(matrix: Array) -> Any:
    return blas_on_all_cores() if len(matrix) >= LARGE else nullcontext()


def cholesky(matrix: Array) -> Array:
    """The lower-triangular L with LLᵀ = A, for a symmetric A."""
    if not on_host(matrix):
        return lax.linalg.cholesky(matrix, symmetrize_input=False)
    # The transpose is the same matrix, and is already in LAPACK's order.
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
        return _small_inverse_cholesky(matrix)
    return jax.scipy.linalg.solve_triangular(cholesky(matrix), xp.eye(len(matrix), matrix), lower=True).T


def psd_root(matrix: Array) -> Array:
    """L with LLᵀ = A for a positive semidefinite A, singular or not. It can be differentiated."""
    fixed = stop_gradient(matrix)
    noise = len(matrix) * epsilon(matrix) * fixed.diagonal()

    def step(rest: Array, j: Array) -> tuple[Array, Array]:
        pivot = rest[j, j]
        column = ratio(rest[j], xp.where(pivot > noise[j], xp.sqrt(xp.where(pivot > noise[j], pivot, 1)), 0))
        return (rest - column[:, None] * column if possibly(pivot > noise[j]) else rest), column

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
    return xp.where(kept & kept[:, None], matrix, xp.eye(len(matrix), matrix)) if possibly(~kept.all()) else matrix
