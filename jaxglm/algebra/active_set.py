"""The minimum of a quadratic plus an ℓ₁ term within a region, by projected Newton steps (Bertsekas 1982).

A zero under an ℓ₁ term, a bound and a tie are all kinks. Each step lets go of those that the gradient pulls away from,
and what then remains is smooth, so one factorisation solves it. Coordinates that meet a kink stop exactly on it.
Where that spoils the step, damping turns the next one towards the gradient.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.linalg import lapack

from jaxglm.algebra.cholesky import cholesky
from jaxglm.algebra.region import Face, Region
from jaxglm.backend import Array, dot, epsilon, for_any_model, until_done, when, xp
from jaxglm.backend.arrays import on_host

MAX_STEPS = 200
#: The multiples of a step that are tried at once, besides the one that ends at the first kink.
LENGTHS = (1, 0.5, 0.2, 0.05, 0.005)
#: A compiled program rounds the number of free coordinates up to one of at most so many sizes of factorisation.
SIZES, SMALLEST = 12, 64


def excess(x: Array, gradient: Array, l1: Array, region: Region | None = None, curvatures: Array = None) -> Array:
    """The smallest subgradient, which is zero where the optimality conditions hold. A region needs the `curvatures`."""
    if region is not None:
        return region.excess(x.ravel(), gradient.ravel(), l1.ravel(), _positive(curvatures.ravel())).reshape(x.shape)
    return xp.where(x != 0, gradient + l1 * xp.sign(x), gradient - xp.clip(gradient, -l1, l1))


def _positive(curvatures: Array) -> Array:
    return xp.maximum(curvatures, epsilon(curvatures) ** 2 * curvatures.max() + float(np.finfo(curvatures.dtype).tiny))


def _solve_marked(matrix: Array, damping: Array, marked: Array, right: Array) -> Array:
    """The solution of (A + diag damping)·x = right in the marked coordinates, and zero in the others."""
    if on_host(matrix):
        if not (chosen := np.flatnonzero(marked)).size:
            return np.zeros_like(right)
        block = matrix.take(chosen, 0).take(chosen, 1)
        block.flat[:: len(chosen) + 1] += damping[chosen]
        return xp.set_at(np.zeros_like(right), chosen, lapack.dpotrs(cholesky(block), right[chosen], lower=True)[0])
    order = jnp.argsort(~marked, stable=True)

    def solve(size: int) -> Array:
        chosen = order[:size]
        used = marked[chosen]
        block = jnp.where(used & used[:, None], matrix[chosen][:, chosen], 0)
        block += jnp.where(jnp.eye(size, dtype=bool), jnp.where(used, damping[chosen], 1), 0)
        solution = jax.scipy.linalg.cho_solve((cholesky(block), True), right[chosen] * used)
        return jnp.zeros_like(right).at[chosen].set(solution)

    count = int(np.clip(len(right) // SMALLEST, 1, SIZES))
    sizes = [len(right) * (i + 1) // count for i in range(count)]
    tier = for_any_model(marked.sum() > jnp.array(sizes[:-1], int)).sum()
    return lax.switch(tier, [partial(solve, size) for size in sizes])


def minimise_model(
    hessian: Array,
    l2: Array,
    gradient: Array,
    x: Array,
    l1: Array,
    allowed: Array,
    slack: Array,
    guess: Array,
    *,
    region: Region | None = None,
) -> tuple[Array, Array]:
    """Minimise gᵀd + ½dᵀ(H + diag l2)d + Σ l1·|x + d| over the `allowed` coordinates. Returns x + d and its `excess`.

    All vectors are (Q,). It stops once no coordinate's excess is above its `slack`. It starts from `guess` if that
    is better than x. Both must be in the region, and all of its chains allowed.
    """
    least, diagonal = 256 * epsilon(x), hessian.diagonal() + l2

    def violations(x: Array, gradient: Array) -> Array:
        return xp.where(allowed, excess(x, gradient, l1, region, diagonal), 0)

    def step(number: Array, state: Any) -> Any:
        x, gradient, pull, damping = state
        urgent, kinked = xp.abs(pull) > slack, (x == 0) & (l1 != 0)
        if region is None:
            face = Face(allowed & (~kinked | urgent))
        else:
            face = region.face(x, kinked | ~allowed, -pull / _positive(diagonal), urgent)
        signs = xp.where(l1 == 0, 0, xp.where(x != 0, xp.sign(x), -xp.sign(pull)))
        matrix, slope = face.restrict(hessian), gradient + l1 * signs
        added = face.square().fold(l2 + damping * diagonal) + float(np.finfo(x.dtype).tiny)
        move = -face.extend(_solve_marked(matrix, added, face.free, face.fold(slope)))
        crossings = xp.where((x != 0) & (signs * move < 0), -x / move, xp.inf)
        first = xp.minimum(crossings.min(), 1)
        if region is not None:
            first = xp.minimum(first, xp.where((walls := region.crossings(x, move)) > 0, walls, 1).min())
        lengths = xp.append(xp.asarray(LENGTHS, x), first)[:, None]
        trials = xp.where((lengths >= crossings) | ((x == 0) & (signs * move < 0)), 0, x + lengths * move)

        def best_of(count: int) -> tuple[Array, ...]:
            points = trials[:count] if region is None else region.project(trials[:count], _positive(diagonal))
            changes = points - x
            shifts = dot(changes, hessian) + changes * l2
            # While no sign changes, the ℓ₁ term is linear. Only the pooling of a chain can change one.
            turned = 0 if region is None else (l1 * (xp.abs(points) - signs * points)).sum(1)
            gains = (changes * (slope + shifts / 2)).sum(1) + turned
            best = xp.where(xp.isfinite(gains), gains, xp.inf).argmin()
            return gains[best], lengths[best, 0], points[best], shifts[best]

        full_gain, *_ = full = best_of(1)
        gain, length, trial, shift = when(~(full_gain < (slope * move).sum() / 8), lambda: best_of(len(lengths)), full)
        better = gain < 0
        length = xp.where(better, length, 0)
        damping = xp.select([length < 0.1, length >= 0.5], [xp.maximum(10 * damping, 1e-4), damping / 100], damping)
        x, gradient = xp.where(better, trial, x), xp.where(better, gradient + shift, gradient)
        pull = violations(x, gradient)
        return (x, gradient, pull, xp.maximum(damping, least)), ~((damping < 1e6) & (xp.abs(pull) > slack).any())

    shift = dot(guess - x, hessian) + (guess - x) * l2
    better = ((guess - x) * (gradient + shift / 2) + l1 * (xp.abs(guess) - xp.abs(x))).sum() < 0
    x, gradient = xp.where(better, guess, x), xp.where(better, gradient + shift, gradient)
    first = x, gradient, (pull := violations(x, gradient)), xp.asarray(least, x)
    x, _, pull, _ = until_done(step, first, MAX_STEPS, ~(xp.abs(pull) > slack).any())
    return x, pull
