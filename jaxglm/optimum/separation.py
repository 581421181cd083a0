"""Separation, decided from the geometry alone: which rows' η can run off while all others stand still.

Each row has margins, linear in θ, that may grow without raising its loss. Among the directions that leave the
settled margins at zero, Newton's method minimises Σ max(0, 1 − margin)² over the others. Either all of them become
positive, which proves separation, or the shortfalls are multipliers that prove (by Stiemke's lemma) that the margins
which fall short can never move. Those join the settled ones, which costs the directions a dimension, and it repeats.

A constraint is one more margin that must not fall, and that no row depends on.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxglm.algebra import Curvature, QuadraticForm
from jaxglm.algebra.whitening import Whitening, whiten_from_rows
from jaxglm.backend import Array, dot, epsilon, everywhere, fori_loop, may_be_true, select, while_loop, xp
from jaxglm.families.abilities import Separable
from jaxglm.objective import Objective

#: At the minimum a margin that can move is at least 1, and some margin that can't is at most 0.
CLEAR_MARGIN = 0.5


class Separation(NamedTuple):
    gone: Any
    """(n, m): the margins that run off, or `None` if the family knows of none."""
    pinned: Array
    """(Q,): one coefficient for each direction that the other margins leave open."""
    null: Array
    """(Q, Q): those directions, in the pinned coefficients' columns. It means nothing if there are none."""
    direction: Array
    """(P, K): one that raises every margin that runs off by at least `CLEAR_MARGIN`."""
    diverging: Array
    """(P, K′): the user's parameters that those directions move."""
    freed: Array | None
    """(P, 3): the walls of a region that the direction leaves behind."""


def margins_of(objective: Objective) -> tuple[Array, Array]:
    """Each row's margins (n, m, K′), and which are one-sided (n, m)."""
    return objective.family.margins(objective.rows.y, objective.baseline)


def no_separation(objective: Objective) -> Separation:
    (size, width), like = objective.shape, objective.baseline
    margins = objective.family.n_margins if Separable.of(objective.family) else 0
    count, n = size * width, len(objective.rows.live)
    gone = everywhere(n * margins, False, like, bool).reshape(n, margins) if margins else None
    pinned, diverging = xp.zeros(count, like, bool), xp.zeros((size, like.size), like, bool)
    freed = objective.region and xp.zeros((size, 3), like, bool)
    return Separation(gone, pinned, xp.zeros((count, count), like), xp.zeros((size, width), like), diverging, freed)


class _Margins(NamedTuple):
    """Those of the rows, (n, m), followed by those of any constraints."""

    objective: Objective
    factors: Array
    """(n, m, K)."""
    walls: Array | None
    """(c, P)."""

    def of(self, theta: Array) -> Array:
        own = (self.factors * self.objective.design.matvec(theta)[:, None, :]).sum(2)
        return own if self.walls is None else xp.concatenate([own, dot(self.walls, theta)])

    def transposed(self, values: Array) -> Array:
        n = len(self.factors)
        own = self.objective.design.rmatvec((self.factors * values[:n, :, None]).sum(1))
        return own if self.walls is None else own + dot(self.walls.T, values[n:])

    def curvature(self, marked: Array, penalty: QuadraticForm | None) -> Curvature:
        weights, n = marked.astype(self.factors.dtype), len(self.factors)
        if self.walls is not None:
            walls = QuadraticForm.of_block(dot(self.walls.T, weights[n:] * self.walls))
            penalty = walls if penalty is None else walls + penalty
        return Curvature(self.objective.design, weights[:n], penalty, self.factors)


class _Search(NamedTuple):
    found: Separation
    """So far. Its margins that are `gone` are only candidates."""
    errors: Array
    """Those of the null vectors."""
    reached: Array
    """(n, m): the margins of its direction."""
    steps: Array
    """The rounds spent on these candidates. The first finds the null vectors, and the others are Newton steps."""
    done: Array


def find_separation(objective: Objective, free: Array, wanted: Array, none: Separation) -> Separation:
    """The largest set of margins that run off, if it is `wanted`, with the coefficients outside `free` held at zero.

    Both kinds of round whiten some of the margins, so one loop runs them, and a compiled program holds that code once.
    `none` is `no_separation`.
    """
    factors, one_sided = margins_of(objective)
    live, scaling, walls = objective.rows.live[:, None], objective.scaling, None
    if objective.region is not None:
        walls, levels = objective.region.walls()
        live, one_sided = (xp.concatenate([marks, levels[:, None] > -xp.inf]) for marks in (live, one_sided))
    margins = _Margins(objective, objective.family.coding.restrict(factors), walls)
    # Any penalty, however weak, stops the coefficients that it touches.
    penalty = objective.penalty
    if penalty is not None:
        penalty = penalty.in_units(xp.rsqrt(xp.where(penalty.diagonal() > 0, penalty.diagonal(), 1)))

    def round_(state: _Search) -> _Search:
        (candidates, pinned, null, *_), first = state.found, state.steps == 0
        own = penalty and penalty.scaled(first)
        counted = margins.curvature(marked := select(first, live & ~candidates, candidates), own)
        sizes = counted.rounding(counted.diagonal(), scaling)
        rounding = select(first, sizes, dot(sizes, xp.abs(null) + state.errors / scaling.rank_tolerance) / 4)
        part = margins.curvature(marked & (first | (state.reached < 1)), own)
        span = select(first, xp.eye(len(null), null), null)
        whitening = whiten_from_rows(lambda V: part.between(dot(span, V)), select(first, free, pinned), rounding)
        opened = _null_vectors(state, whitening, free, rounding) if may_be_true(first) else None
        state, settled = select(first, opened, _step(state, whitening, margins) if may_be_true(~first) else None)
        gone = candidates & (state.reached >= CLEAR_MARGIN)
        shrunk = (gone != candidates).any()
        ended = settled | (~first & ~shrunk) | (state.steps >= 50 + 4 * len(null))
        return state._replace(
            found=state.found._replace(gone=select(ended, gone, candidates)),
            steps=xp.where(ended, 0, state.steps + 1),
            done=ended & ~(shrunk & gone.any()),
        )

    candidates = live & one_sided & wanted
    reached = xp.zeros(candidates.shape, none.null)
    start = _Search(none._replace(gone=candidates), none.null, reached, np.int32(0), ~wanted)
    found, errors, *_ = while_loop(lambda state: ~state.done, round_, start)
    if walls is not None:
        gone, freed = found.gone[: len(factors)], found.gone[len(factors) :]
        found = found._replace(gone=gone, freed=freed.reshape(-1, 3) & gone.any())
    separated, moved = found.gone.any(), _moved_params(objective, found.null, errors)
    return found._replace(pinned=found.pinned & separated, diverging=moved & separated)


def _null_vectors(state: _Search, whitening: Whitening, free: Array, rounding: Array) -> tuple[_Search, Array]:
    """The directions that the settled margins leave open, given their whitening. Also returns whether there is none."""
    pinned, vectors = free & ~whitening.kept, whitening.vectors
    # A null vector is a regression on the kept columns, and has a regression's errors.
    errors = xp.sqrt((whitening.basis**2).sum(1))[:, None] * dot(rounding, xp.abs(vectors))
    null = xp.where(pinned & ((xp.abs(vectors) > errors) | ~whitening.kept[:, None]), vectors, 0)
    found = state.found._replace(pinned=pinned, null=null, direction=xp.zeros_like(state.found.direction))
    errors, reached = xp.where(null != 0, errors, 0), xp.zeros_like(state.reached)
    return state._replace(found=found, errors=errors, reached=reached), ~pinned.any()


def _step(state: _Search, whitening: Whitening, margins: _Margins) -> tuple[_Search, Array]:
    """A Newton step on the candidates' squared shortfalls. Also returns whether it was negligible."""
    found = state.found
    shortfall, root = xp.where(found.gone, xp.maximum(1 - state.reached, 0), 0), dot(found.null, whitening.basis)
    pull = margins.transposed(shortfall)
    move = dot(root, dot(pull.ravel(), root)).reshape(found.direction.shape)
    change = xp.where(found.gone, margins.of(move), 0)
    length = _exact_length(state.reached, change)
    found = found._replace(direction=found.direction + length * move)
    settled = ~(xp.abs(xp.where(shortfall > 0, change, 0)).max() > epsilon(root) ** 0.4)
    return state._replace(found=found, reached=state.reached + length * change), settled


def _exact_length(reached: Array, change: Array) -> Array:
    """The t that minimises Σ max(0, 1 − reached − t·change)², from above, so that a blocking margin joins in."""

    def halve(i: Array, high: Array) -> Array:
        middle = high * factors[i]
        return xp.where((xp.maximum(1 - reached - middle * change, 0) * change).sum() > 0, high, middle)

    # It bisects log₂ t between −60 and 0.
    factors = xp.asarray(2 ** (-30 * 0.5 ** np.arange(30)), reached)
    return fori_loop(0, len(factors), halve, xp.asarray(1, reached))


def _moved_params(objective: Objective, null: Array, errors: Array) -> Array:
    """Which of the user's parameters the null vectors move by more than their errors."""
    vectors, errors = (array.reshape(*objective.shape, -1).transpose(0, 2, 1) for array in (null, errors))
    errors = errors + objective.scaling.rank_tolerance * xp.abs(vectors)
    if (coding := objective.family.coding.matrix) is not None:
        errors = dot(errors, xp.asarray(np.abs(coding.T), errors))
    errors = objective.scaling._replace(centre=-xp.abs(objective.scaling.centre)).to_params(errors)
    return (xp.abs(objective.scaling.to_params(objective.family.coding.decode(vectors))) > errors).any(1)


def run_off(objective: Objective, gone: Array, freed: Array | None, direction: Array, theta: Array) -> Array:
    """The change in θ that takes every margin that runs off far enough for the means to be at their limits."""
    factors = margins_of(objective)[0]

    def margins(eta: Array) -> Array:
        return (factors * eta.reshape(-1, 1, objective.baseline.size)).sum(2)

    wanted = objective.family.depth(theta) + xp.maximum(margins(objective.baseline), 0)
    distances = (wanted - margins(objective.predictor(theta))) / margins(objective.move(direction))
    distance = xp.where(gone, distances, 0).max(initial=0)
    if objective.region is not None and freed is not None:
        walls, levels = objective.region.walls()
        shortfalls = (levels - dot(walls, theta[:, 0])) / dot(walls, direction[:, 0])
        distance = xp.maximum(distance, 2 * xp.where(freed.ravel(), shortfalls, 0).max())
    return distance * direction
