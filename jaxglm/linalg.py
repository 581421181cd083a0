"""Whitening: the one factorisation behind Newton steps, covariances, aliasing and separation.

For a Gram matrix G it finds an upper-triangular T with TᵀGT = I, so that G⁻¹ = TTᵀ. One Cholesky factorisation does
for most problems. Where that would lose digits, the Gram matrix is formed again from the rows in the coordinates
found so far, which is Cholesky-QR and as accurate as QR. Columns are taken in order, so of several that depend on
each other the last is dropped, as in R.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxglm.basics.autodiff import ratio, with_value
from jaxglm.basics.batching import when
from jaxglm.basics.precision import dot, epsilon

#: Up to this size, elimination in plain array operations beats LAPACK, which loops over a batch.
SMALL = 16
#: The columns that a larger rank-revealing elimination takes at a time.
PANEL = 32
#: Each pass gains at least half the digits of the dtype, so this many are never all needed.
MAX_PASSES = 8
#: The share of the dtype's digits that a factorisation may lose to cancellation.
LOST_SHARE = 0.4
#: The rounding error of a Gram matrix's entries, in units of epsilon.
GRAM_ROUNDING = 64


class Whitening(NamedTuple):
    vectors: Array
    """(Q, Q). A kept column is a unit vector of G. A dropped one is a null vector, with 1 on the diagonal."""
    kept: Array
    """(Q,)."""

    @property
    def basis(self) -> Array:
        """T, with zeros for the dropped columns."""
        return jnp.where(self.kept, self.vectors, 0)


def _eliminate(gram: Array, accept: Callable[[Array, Array, Array], Array]) -> tuple[Array, Array, Array]:
    """Gram–Schmidt in the inner product `gram`, with only the columns that `accept(j, pivot, vector)` passes.

    Returns the unit-triangular vectors, their squared lengths, and which were accepted.
    """
    index = jnp.arange(len(gram))

    def step(j: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rest, vectors, accepted = state
        row, vector = rest[j], vectors[j]
        good = accept(j, row[j], vector)
        factors = jnp.where(good & (index > j), row / row[j], 0)[:, None]
        return rest - factors * row, vectors - factors * vector, accepted | (good & (index == j))

    rest, vectors, accepted = lax.fori_loop(0, len(gram), step, (gram, jnp.eye(len(gram), dtype=gram.dtype), index < 0))
    return vectors.T, jnp.diagonal(rest), accepted


@custom_vmap
def _small_inverse_cholesky(matrix: Array) -> Array:
    vectors, pivots, _ = _eliminate(matrix, lambda j, pivot, vector: jnp.array(True))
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


def inverse_cholesky(matrix: Array) -> Array:
    """The upper-triangular T with TᵀAT = I. It holds a NaN or an infinity unless A is positive definite."""
    if len(matrix) <= SMALL:
        return _small_inverse_cholesky(matrix)
    lower = lax.linalg.cholesky(matrix, symmetrize_input=False)
    return jax.scipy.linalg.solve_triangular(lower, jnp.eye(len(matrix), dtype=matrix.dtype), lower=True).T


def _resolve(gram: Array, free: Array, floor: Callable[[Array], Array]) -> tuple[Array, Array, Array]:
    """`_eliminate` with only the pivots that stand clear of the Gram matrix's rounding and of `floor(vectors)`.

    Large matrices go a panel of columns at a time, so that most of the work is matrix products.
    """
    size = len(gram)
    width = min(size, PANEL)
    padding = -size % width
    gram, free = jnp.pad(gram, (0, padding)), jnp.pad(free, (0, padding))
    index, noise = jnp.arange(len(gram)), GRAM_ROUNDING * epsilon(gram) * jnp.abs(jnp.diagonal(gram))

    def panel(i: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        rest, vectors, pivots, accepted = state
        first = i * width
        strip, columns = (lax.dynamic_slice_in_dim(array, first, width, 1) for array in (rest, vectors))

        def accept(j: Array, pivot: Array, mixture: Array) -> Array:
            vector = dot(columns, mixture)
            return free[first + j] & (pivot > jnp.maximum(dot(noise, vector**2), floor(vector[:size]) ** 2))

        mixtures, lengths, good = _eliminate(lax.dynamic_slice_in_dim(strip, first, width), accept)
        strip, columns = dot(strip, mixtures), dot(columns, mixtures)
        factors = jnp.where(good & (index >= first + width)[:, None], strip / lengths, 0).T
        return (
            rest - dot(strip, factors),
            lax.dynamic_update_slice_in_dim(vectors - dot(columns, factors), columns, first, 1),
            lax.dynamic_update_slice_in_dim(pivots, lengths, first, 0),
            lax.dynamic_update_slice_in_dim(accepted, good, first, 0),
        )

    initial = gram, jnp.eye(len(gram), dtype=gram.dtype), jnp.zeros_like(noise), index < 0
    _, vectors, pivots, accepted = lax.fori_loop(0, len(gram) // width, panel, initial)
    return vectors[:size, :size], pivots[:size], accepted[:size]


def accurate(vectors: Array, pivots: Array, diagonal: Array) -> Array:
    """For each vector, whether cancellation cost it at most `LOST_SHARE` of the digits."""
    return (vectors**2 * diagonal[:, None]).sum(0) * epsilon(vectors) ** LOST_SHARE <= pivots


def whiten_once(gram: Array, free: Array, rounding: Array | None) -> tuple[Whitening, Array]:
    """The whitening from one Cholesky factorisation, and whether it can be trusted. See `whiten`."""
    vectors = inverse_cholesky(jnp.where(free & free[:, None], gram, jnp.eye(len(gram), dtype=gram.dtype)))
    # Each column's variance inflation says how many digits the factorisation lost.
    sizes = jnp.diagonal(gram) * epsilon(gram) ** LOST_SHARE
    if rounding is not None:
        sizes = jnp.maximum(sizes, (len(gram) * rounding) ** 2)
    return Whitening(vectors, free), jnp.all(~free | ((vectors**2).sum(1) * sizes <= 1))


def whiten(gram: Array, gram_in: Callable[[Array], Array] | None, free: Array, rounding: Array | None) -> Whitening:
    """Whiten the `free` columns of a Gram matrix, and drop those that depend on earlier ones.

    Args:
        gram: G, (Q, Q).
        gram_in: Gives VᵀGV from the rows themselves, multiplying by V first. Without it, a whitening that would
            need refinement is NaN.
        free: (Q,). The other columns are left out.
        rounding: (Q,). The norm of the rounding error in each column. A combination of columns that is no longer
            than their combined errors counts as zero. `None` means that the rank is known, so that only what the
            arithmetic itself loses is dropped.
    """
    if gram_in is None:
        plain, trusted = whiten_once(gram, free, rounding)
        return plain._replace(vectors=jnp.where(trusted, plain.vectors, jnp.nan))
    nonzero = free & (jnp.diagonal(gram) != 0)
    plain, trusted = whiten_once(gram, nonzero, rounding)
    if rounding is None:
        rounding = epsilon(gram) * jnp.sqrt(jnp.abs(jnp.diagonal(gram)))

    def unfinished(state: tuple[Array, Whitening, Array]) -> Array:
        return (state[0] < MAX_PASSES) & ~state[2]

    def refine(state: tuple[Array, Whitening, Array]) -> tuple[Array, Whitening, Array]:
        passes, (start, _), _ = state
        current = when(passes > 0, lambda: gram_in(start), gram)
        diagonal = jnp.diagonal(current)

        def floor(mixtures: Array) -> Array:
            return dot(dot(rounding, jnp.abs(start)), jnp.abs(mixtures))

        mixtures, pivots, kept = _resolve(current, nonzero, floor)
        uncertainty = GRAM_ROUNDING * epsilon(gram) * dot(jnp.abs(diagonal), mixtures**2)
        null = ~nonzero | (jnp.abs(pivots) + uncertainty <= 2 * floor(mixtures) ** 2)
        done = jnp.all(jnp.where(kept, accurate(mixtures, pivots, diagonal), null)) | ~jnp.isfinite(pivots.sum())
        vectors = dot(start, mixtures)
        return (
            passes + 1,
            Whitening(vectors * jnp.where(kept, lax.rsqrt(pivots), 1 / jnp.diagonal(vectors)), kept),
            done,
        )

    def refined() -> Whitening:
        identity = Whitening(jnp.eye(len(gram), dtype=gram.dtype), nonzero)
        return lax.while_loop(unfinished, refine, (jnp.array(0), identity, trusted))[1]

    return when(~trusted, refined, plain) if len(gram) > 1 else Whitening(plain.vectors, nonzero & trusted)


def psd_root(matrix: Array) -> Array:
    """L with LLᵀ = A for a positive semidefinite A, singular or not. It can be differentiated."""
    noise = len(matrix) * epsilon(matrix) * jnp.diagonal(lax.stop_gradient(matrix))

    def step(rest: Array, j: Array) -> tuple[Array, Array]:
        pivot = rest[j, j]
        column = ratio(rest[j], jnp.where(pivot > noise[j], jnp.sqrt(jnp.where(pivot > noise[j], pivot, 1)), 0))
        return rest - column[:, None] * column, column

    def eliminated(matrix: Array) -> Array:
        return lax.scan(step, matrix, jnp.arange(len(matrix)))[1].T

    if len(matrix) <= PANEL:
        return eliminated(matrix)
    # LAPACK is far quicker, and serves unless the matrix is singular beyond its empty rows.
    fixed = lax.stop_gradient(matrix)
    empty = jnp.diagonal(fixed) == 0
    lower = lax.linalg.cholesky(fixed + jnp.diag(empty), symmetrize_input=False)
    definite = jnp.all(jnp.diagonal(lower) ** 2 > noise)
    return with_value(eliminated(matrix), when(~definite, lambda: eliminated(fixed), lower * ~empty))
