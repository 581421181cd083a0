"""Whitening: the one factorisation behind Newton steps, covariances, aliasing and separation.

For a Gram matrix G it finds an upper-triangular T with TᵀGT = I, so that G⁻¹ = TTᵀ. One Cholesky factorisation does
for most problems. Where that would lose digits, the Gram matrix is formed again from the rows in the coordinates
found so far, which is Cholesky-QR and as accurate as QR. Columns are taken in order, so of several that depend on
each other the last is dropped, as in R.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxglm.algebra.cholesky import eliminate, inverse_cholesky, only
from jaxglm.backend import Array, dot, epsilon, fori_loop, may_be_true, select, while_any, xp
from jaxglm.backend.block_sizes import PANEL, most_unpanelled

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
        return xp.where(self.kept, self.vectors, 0) if may_be_true(~self.kept.all()) else self.vectors


def _resolve(gram: Array, free: Array, floor: Callable[[Array], Array]) -> tuple[Array, Array, Array]:
    """`eliminate` with only the pivots that stand clear of the Gram matrix's rounding and of `floor(vectors)`.

    Large matrices go a panel of columns at a time, so that most of the work is matrix products.
    """
    size, noise = len(gram), GRAM_ROUNDING * epsilon(gram) * xp.abs(xp.diagonal(gram))

    def accept(j: Array, pivot: Array, vector: Array) -> Array:
        return free[j] & (pivot > xp.maximum(dot(noise, vector**2), floor(vector) ** 2))

    if size <= most_unpanelled(gram):
        return eliminate(gram, accept)
    padding = -size % PANEL
    gram, free = xp.pad(xp.pad(gram, 0, padding), 0, padding, axis=1), xp.pad(free, 0, padding)
    index = xp.arange(len(gram), gram)

    def panel(i: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        rest, vectors, pivots, accepted = state
        first = i * PANEL
        if not may_be_true(xp.window(free, first, PANEL).any()):
            return state
        strip, columns = (xp.window(array, first, PANEL, 1) for array in (rest, vectors))
        mixtures, lengths, good = eliminate(
            xp.window(strip, first, PANEL), lambda j, pivot, own: accept(first + j, pivot, dot(columns[:size], own))
        )
        strip, columns = dot(strip, mixtures), dot(columns, mixtures)
        factors = xp.where(good & (index >= first + PANEL)[:, None], strip / lengths, 0).T
        return (
            rest - dot(strip, factors),
            xp.set_window(vectors - dot(columns, factors), columns, first, 1),
            xp.set_window(pivots, lengths, first, 0),
            xp.set_window(accepted, good, first, 0),
        )

    initial = gram, xp.eye(len(gram), gram), xp.zeros(len(gram), gram), index < 0
    _, vectors, pivots, accepted = fori_loop(0, len(gram) // PANEL, panel, initial)
    return vectors[:size, :size], pivots[:size], accepted[:size]


def accurate(vectors: Array, pivots: Array, diagonal: Array) -> Array:
    """For each vector, whether cancellation cost it at most `LOST_SHARE` of the digits."""
    return (vectors**2 * diagonal[:, None]).sum(0) * epsilon(vectors) ** LOST_SHARE <= pivots


def _clear(vectors: Array, diagonal: Array, rounding: Array) -> Array:
    """Whether `_resolve` would accept every one of a Cholesky factorisation's vectors."""
    noise = GRAM_ROUNDING * epsilon(vectors) * dot(xp.abs(diagonal), vectors**2)
    return (xp.maximum(noise, dot(rounding, xp.abs(vectors))) < 1).all()


def whiten_once(gram: Array, free: Array, rounding: Array | None) -> tuple[Whitening, Array]:
    """The whitening from one Cholesky factorisation, and whether it can be trusted. See `whiten`."""
    vectors = inverse_cholesky(only(gram, free))
    # Each column's variance inflation says how many digits the factorisation lost.
    sizes = xp.diagonal(gram) * epsilon(gram) ** LOST_SHARE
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
    diagonal = xp.diagonal(gram)
    nonzero = free & (diagonal != 0)
    plain, trusted = whiten_once(gram, nonzero, rounding)
    if len(gram) == 1 or not may_be_true(~trusted):
        return Whitening(plain.vectors, nonzero & trusted)

    def next_pass(first: Array, vectors: Array) -> tuple[Array, Array, Array]:
        errors = epsilon(gram) * xp.sqrt(xp.abs(diagonal)) if rounding is None else rounding
        # A factorisation that has lost digits, but no column, still serves as the first pass.
        usable = ~first | _clear(vectors, diagonal * nonzero, errors * nonzero)
        vectors = select(usable, vectors, xp.eye(len(gram), gram))
        return vectors, gram_in(vectors) if may_be_true(usable) else gram, errors

    return _refine(next_pass, nonzero, plain, trusted)


def whiten_from_rows(gram_in: Callable[[Array], Array], free: Array, rounding: Array) -> Whitening:
    """`whiten` for a matrix that is likely to be singular, and so not worth a Cholesky factorisation."""
    identity = Whitening(xp.eye(len(free), rounding), free)
    return _refine(lambda first, vectors: (vectors, gram_in(vectors), rounding), free, identity, ~free.any())


class _Pass(NamedTuple):
    number: Array
    whitening: Whitening
    done: Array


def _refine(next_pass: Callable[..., Any], free: Array, known: Whitening, done: Array) -> Whitening:
    """Cholesky-QR, unless the `known` whitening will do. `next_pass(first, vectors)` gives V, VᵀGV and the rounding."""

    def refine(state: _Pass) -> _Pass:
        passes, last, done = state
        start, current, rounding = next_pass(passes == 0, last.vectors)
        errors = dot(rounding, xp.abs(start))
        diagonal = xp.diagonal(current)

        def floor(mixtures: Array) -> Array:
            return dot(errors, xp.abs(mixtures))

        mixtures, pivots, kept = _resolve(current, free, floor)
        uncertainty = GRAM_ROUNDING * epsilon(current) * dot(xp.abs(diagonal), mixtures**2)
        null = ~free | (xp.abs(pivots) + uncertainty <= 2 * floor(mixtures) ** 2)
        settled = xp.where(kept, accurate(mixtures, pivots, diagonal), null).all() | ~xp.isfinite(pivots.sum())
        # Both are triangular, and the mixtures have ones on their diagonal.
        vectors = dot(start, mixtures) * xp.where(kept, xp.rsqrt(pivots), 1 / xp.diagonal(start))
        return _Pass(passes + 1, select(done, last, Whitening(vectors, kept)), done | settled)

    return while_any(lambda s: (s.number < MAX_PASSES) & ~s.done, refine, _Pass(np.int32(0), known, done)).whitening
