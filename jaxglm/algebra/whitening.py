"""Whitening: the one factorisation behind Newton steps, covariances, aliasing and separation.

For a Gram matrix G it finds an upper-triangular T with TᵀGT = I, so that G⁻¹ = TTᵀ. One Cholesky factorisation does
for most problems. Where that would lose digits, the Gram matrix is formed again from the rows in the coordinates
found so far, which is Cholesky-QR and as accurate as QR. Columns are taken in order, so of several that depend on
each other the last is dropped, as in R.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxglm.algebra.cholesky import eliminate, inverse_cholesky, only
from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.control import fori_loop, possibly, when, while_loop
from jaxglm.basics.precision import dot, epsilon

#: The columns that the rank-revealing elimination takes at a time.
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
        return xp.where(self.kept, self.vectors, 0) if possibly(~self.kept.all()) else self.vectors


def _resolve(gram: Array, free: Array, floor: Callable[[Array], Array]) -> tuple[Array, Array, Array]:
    """`eliminate` with only the pivots that stand clear of the Gram matrix's rounding and of `floor(vectors)`.

    Large matrices go a panel of columns at a time, so that most of the work is matrix products.
    """
    size = len(gram)
    width = min(size, PANEL)
    padding = -size % width
    gram, free = xp.pad(xp.pad(gram, 0, padding), 0, padding, axis=1), xp.pad(free, 0, padding)
    index, noise = xp.arange(len(gram), gram), GRAM_ROUNDING * epsilon(gram) * xp.abs(gram.diagonal())

    def panel(i: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        rest, vectors, pivots, accepted = state
        first = i * width
        strip, columns = (xp.window(array, first, width, 1) for array in (rest, vectors))

        def accept(j: Array, pivot: Array, mixture: Array) -> Array:
            vector = dot(columns, mixture)
            return free[first + j] & (pivot > xp.maximum(dot(noise, vector**2), floor(vector[:size]) ** 2))

        mixtures, lengths, good = eliminate(xp.window(strip, first, width), accept)
        strip, columns = dot(strip, mixtures), dot(columns, mixtures)
        factors = xp.where(good & (index >= first + width)[:, None], strip / lengths, 0).T
        return (
            rest - dot(strip, factors),
            xp.set_window(vectors - dot(columns, factors), columns, first, 1),
            xp.set_window(pivots, lengths, first, 0),
            xp.set_window(accepted, good, first, 0),
        )

    initial = gram, xp.eye(len(gram), gram), xp.zeros_like(noise), index < 0
    _, vectors, pivots, accepted = fori_loop(0, len(gram) // width, panel, initial)
    return vectors[:size, :size], pivots[:size], accepted[:size]


def accurate(vectors: Array, pivots: Array, diagonal: Array) -> Array:
    """For each vector, whether cancellation cost it at most `LOST_SHARE` of the digits."""
    return (vectors**2 * diagonal[:, None]).sum(0) * epsilon(vectors) ** LOST_SHARE <= pivots


def whiten_once(gram: Array, free: Array, rounding: Array | None) -> tuple[Whitening, Array]:
    """The whitening from one Cholesky factorisation, and whether it can be trusted. See `whiten`."""
    vectors = inverse_cholesky(only(gram, free))
    # Each column's variance inflation says how many digits the factorisation lost.
    sizes = gram.diagonal() * epsilon(gram) ** LOST_SHARE
    if rounding is not None:
        sizes = xp.maximum(sizes, (len(gram) * rounding) ** 2)
    return Whitening(vectors, free), (~free | ((vectors**2).sum(1) * sizes <= 1)).all()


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
        return plain._replace(vectors=xp.where(trusted, plain.vectors, xp.nan))
    nonzero = free & (gram.diagonal() != 0)
    plain, trusted = whiten_once(gram, nonzero, rounding)
    if rounding is None:
        rounding = epsilon(gram) * xp.sqrt(xp.abs(gram.diagonal()))

    def unfinished(state: tuple[Array, Whitening, Array]) -> Array:
        return (state[0] < MAX_PASSES) & ~state[2]

    def refine(state: tuple[Array, Whitening, Array]) -> tuple[Array, Whitening, Array]:
        passes, (start, _), _ = state
        current = when(passes > 0, lambda: gram_in(start), gram)
        diagonal = current.diagonal()

        errors = dot(rounding, xp.abs(start))

        def floor(mixtures: Array) -> Array:
            return dot(errors, xp.abs(mixtures))

        mixtures, pivots, kept = _resolve(current, nonzero, floor)
        uncertainty = GRAM_ROUNDING * epsilon(gram) * dot(xp.abs(diagonal), mixtures**2)
        null = ~nonzero | (xp.abs(pivots) + uncertainty <= 2 * floor(mixtures) ** 2)
        done = xp.where(kept, accurate(mixtures, pivots, diagonal), null).all() | ~xp.isfinite(pivots.sum())
        vectors = dot(start, mixtures)
        return (
            passes + 1,
            Whitening(vectors * xp.where(kept, xp.rsqrt(pivots), 1 / vectors.diagonal()), kept),
            done,
        )

    def refined() -> Whitening:
        identity = Whitening(xp.eye(len(gram), gram), nonzero)
        return while_loop(unfinished, refine, (np.int32(0), identity, trusted))[1]

    return when(~trusted, refined, plain) if len(gram) > 1 else Whitening(plain.vectors, nonzero & trusted)
