"""Separation, decided from the geometry alone: which rows' η can run off while all others stand still.

Each row has margins, linear in θ, that may grow without raising its loss. Among the directions that leave the
settled margins at zero, Newton's method minimises Σ max(0, 1 − margin)² over the others. Either all of them become
positive, which proves separation, or the shortfalls are multipliers that prove (by Stiemke's lemma) that the margins
which fall short can never move. Those join the settled ones, which costs the directions a dimension, and it repeats.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxglm.algebra.curvature import Curvature
from jaxglm.algebra.whitening import whiten
from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.control import fori_loop, select, while_loop
from jaxglm.basics.precision import dot, epsilon
from jaxglm.basics.rowwise import everywhere
from jaxglm.objective.passes import Objective

#: At the minimum a margin that can move is at least 1, and some margin that can't is at most 0.
CLEAR_MARGIN = 0.5


class Separation(NamedTuple):
    gone: Any
    """(n, m): the margins that run off, or `None` if the family knows of none."""
    pinned: Array
    """(Q,): one coefficient for each direction that the other margins leave open."""
    null: Array
    """(Q, Q): those directions, in the pinned coefficients' columns."""
    direction: Array
    """(P, K): one that raises every margin that runs off by at least `CLEAR_MARGIN`."""
    diverging: Array
    """(P, K′): the user's parameters that those directions move."""


def margins_of(objective: Objective) -> tuple[Array, Array]:
    """Each row's margins (n, m, K′), and which are one-sided (n, m)."""
    return objective.family.margins(objective.rows.y, objective.baseline)


def no_separation(objective: Objective) -> Separation:
    (size, width), like, margins = objective.shape, objective.baseline, objective.family.n_margins
    count, n = size * width, len(objective.rows.live)
    gone = everywhere(n * margins, False, like, bool).reshape(n, margins) if margins else None
    pinned, diverging = xp.zeros(count, like, bool), xp.zeros((size, like.size), like, bool)
    return Separation(gone, pinned, xp.zeros((count, count), like), xp.zeros((size, width), like), diverging)


class _Margins(NamedTuple):
    objective: Objective
    factors: Array
    """(n, m, K)."""

    def of(self, theta: Array) -> Array:
        return (self.factors * self.objective.design.matvec(theta)[:, None, :]).sum(2)

    def curvature(self, marked: Array) -> Curvature:
        return Curvature(self.objective.design, marked.astype(self.factors.dtype), None, self.factors)


def find_separation(objective: Objective, free: Array) -> Separation:
    """The largest set of margins that run off, with the coefficients outside `free` (Q,) held at zero."""
    factors, one_sided = margins_of(objective)
    margins = _Margins(objective, factors if objective.coding is None else dot(factors, objective.coding))
    live = objective.rows.live[:, None]
    # Any penalty, however weak, stops the coefficients that it touches.
    penalty = objective.penalty
    if penalty is not None:
        sizes = xp.sqrt(xp.where(penalty.diagonal() > 0, penalty.diagonal(), 1))
        penalty = penalty / sizes / sizes[:, None]

    def narrow(carry: tuple[Separation, Array]) -> tuple[Separation, Array]:
        candidates = carry[0].gone
        settled = margins.curvature(live & ~candidates)._replace(penalty=penalty)
        whitening, matrix = settled.whiten(free, True, objective.scaling)
        pinned = free & ~whitening.kept
        # A null vector is a regression on the kept columns, and has a regression's errors.
        residuals = dot(settled.rounding(matrix, objective.scaling), xp.abs(whitening.vectors))
        errors = xp.sqrt((whitening.basis**2).sum(1))[:, None] * residuals
        null = xp.where(
            pinned & ((xp.abs(whitening.vectors) > errors) | ~whitening.kept[:, None]), whitening.vectors, 0
        )
        errors = xp.where(null != 0, errors, 0)
        direction, reached = _widest(margins, candidates, null, errors, pinned)
        gone = candidates & (reached >= CLEAR_MARGIN)
        diverging = _moved_params(objective, null, errors)
        return Separation(gone, pinned, null, direction, diverging), gone.any() & (gone != candidates).any()

    none = no_separation(objective)
    result, _ = while_loop(lambda carry: carry[1], narrow, (none._replace(gone=live & one_sided), np.True_))
    return select(result.gone.any(), result, none)


def _widest(margins: _Margins, candidates: Array, null: Array, errors: Array, pinned: Array) -> tuple[Array, Array]:
    """Minimise the candidates' squared shortfalls over the span of `null`. Returns the direction and its margins."""
    objective, shape = margins.objective, margins.objective.shape
    everything = margins.curvature(candidates)
    sizes = everything.rounding(everything.matrix(), objective.scaling)
    rounding = dot(sizes, xp.abs(null) + errors / objective.scaling.rank_tolerance) / 4

    def step(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        count, direction, reached, _ = carry
        shortfall = xp.where(candidates, xp.maximum(1 - reached, 0), 0)
        short = margins.curvature(shortfall > 0)
        inner = whiten(short.between(null), lambda vectors: short.between(dot(null, vectors)), pinned, rounding)
        root = dot(null, inner.basis)
        pull = objective.design.rmatvec((margins.factors * shortfall[:, :, None]).sum(1))
        move = dot(root, dot(pull.ravel(), root)).reshape(shape)
        change = xp.where(candidates, margins.of(move), 0)
        length = _exact_length(reached, change)
        reached = reached + length * change
        settled = ~(xp.abs(xp.where(shortfall > 0, change, 0)).max() > epsilon(null) ** 0.4)
        return count + 1, direction + length * move, reached, settled | (~candidates | (reached >= CLEAR_MARGIN)).all()

    zeros = xp.zeros(shape, null), xp.zeros(candidates.shape, null)
    limit = 50 + 4 * len(null)
    _, direction, reached, _ = while_loop(lambda c: (c[0] < limit) & ~c[3], step, (np.int32(0), *zeros, ~pinned.any()))
    return direction, reached


def _exact_length(reached: Array, change: Array) -> Array:
    """The t that minimises Σ max(0, 1 − reached − t·change)², from above, so that a blocking margin joins in."""

    def halve(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low + high) / 2
        falling = (xp.maximum(1 - reached - 2**middle * change, 0) * change).sum() > 0
        return xp.where(falling, middle, low), xp.where(falling, high, middle)

    bounds = xp.asarray([-60, 0], reached)
    return 2 ** fori_loop(0, 30, halve, (bounds[0], bounds[1]))[1]


def _moved_params(objective: Objective, null: Array, errors: Array) -> Array:
    """Which of the user's parameters the null vectors move by more than their errors."""
    vectors, errors = (array.reshape(*objective.shape, -1).transpose(0, 2, 1) for array in (null, errors))
    errors = errors + objective.scaling.rank_tolerance * xp.abs(vectors)
    if objective.coding is not None:
        errors = dot(errors, xp.abs(objective.coding.T))
    errors = objective.scaling._replace(centre=-xp.abs(objective.scaling.centre)).to_params(errors)
    return (xp.abs(objective.scaling.to_params(objective.decode(vectors))) > errors).any(1)


def run_off(objective: Objective, gone: Array, direction: Array, theta: Array) -> Array:
    """The change in θ that takes every margin that runs off far enough for the means to be at their limits."""
    factors = margins_of(objective)[0]

    def margins(eta: Array) -> Array:
        return (factors * eta.reshape(-1, 1, objective.baseline.size)).sum(2)

    wanted = objective.family.depth(theta) + xp.maximum(margins(objective.baseline), 0)
    distances = (wanted - margins(objective.predictor(theta))) / margins(objective.move(direction))
    return xp.where(gone, distances, 0).max(initial=0) * direction
