"""A start so close to the optimum of a tall problem that the solver forms only one Hessian of all the rows.

A sample of the rows gives a rough optimum and a rough Hessian. Steps with that Hessian on the exact gradient then
gain more than a digit each, and more where the design offers a rough Hessian of all rows. A sample can mislead, so
this is only ever a start: every verdict comes from all rows.
"""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from jaxglm.algebra.cholesky import inverse_cholesky, only
from jaxglm.algebra.curvature import with_penalty
from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.autodiff import ratio
from jaxglm.basics.blocks import slabs, take_by_slab
from jaxglm.basics.control import possibly, when, while_loop
from jaxglm.basics.precision import dot
from jaxglm.basics.rowwise import row_sums
from jaxglm.objective.passes import Objective, Units
from jaxglm.solvers.line_search import Line

#: The sample has about this many rows for each column, but is a copy, so it takes at most one row in `MIN_STRIDE`.
ROWS_PER_COLUMN, MIN_SAMPLE, MIN_STRIDE, MAX_STRIDE = 1200, 8_000, 8, 64
#: It holds no more numbers than about this, since X may be far larger than memory.
MAX_SAMPLE = 2**27
#: With fewer coefficients, a full Hessian costs too few gradients to be worth avoiding.
MIN_COEFFICIENTS = 12
#: A column that fewer rows of the sample carry than this is rare.
RARE = 30
#: A Hessian with half the digits serves while the variance inflations span less than this.
ROUGH_CONDITION = 1e4
#: Exact steps end once one shrinks the decrement by less than this factor.
SLOW_GAIN, MAX_STEPS = 0.25, 30


def stride_of(objective: Objective) -> int | None:
    """One row in how many is sampled, or `None` if the problem is not tall."""
    size, width = objective.shape
    # The more classes, the more gradients a Hessian is worth, and the rougher the sample's may be.
    wanted, n = max(ROWS_PER_COLUMN * size // min(width, 8), MIN_SAMPLE), objective.design.n_rows
    tall = n >= 2 * wanted and n >= MIN_STRIDE * MIN_SAMPLE / 2 and size * width >= MIN_COEFFICIENTS
    return (
        max(min(max(n // wanted, MIN_STRIDE), MAX_STRIDE), n * size // MAX_SAMPLE)
        if tall and objective.design.costly_gram
        else None
    )


def draw_sample(objective: Objective, slopes: Array, stride: int) -> Objective:
    """One row from each run of `stride`, weighted to stand for the run.

    Rare columns are favoured, and so are rare outcomes, which have large `slopes` at the baseline.
    """
    surprise = row_sums(xp.abs(slopes))
    scores = objective.weighted(1 + ratio(surprise, 2 * objective.mean(surprise)))
    chosen = _pick(scores, stride)
    design = objective.design.map_rows(partial(take_by_slab, chosen=chosen[0]))
    mass = design.squares(xp.full(design.n_rows, 1, scores))
    if possibly((mass < RARE).any()):
        boost = xp.where(mass < RARE, RARE * stride / (1 + mass), 0)
        scores = when((mass < RARE).any(), lambda: scores * (1 + objective.design.row_squares(boost)), scores)
        chosen = _pick(scores, stride)
        design = objective.design.map_rows(partial(take_by_slab, chosen=chosen[0]))
    rows, own = jax.tree.map(partial(take_by_slab, chosen=chosen[0]), (objective.rows, scores))
    return objective._replace(design=design, rows=rows._replace(weights=rows.weights * ratio(chosen[1], own)))


def _pick(scores: Array, stride: int) -> tuple[Array, Array]:
    """One row of each run, by chance in proportion to its score: their numbers in each slab, and the runs' totals."""
    runs = slabs(scores)
    count, length = runs.shape
    runs = xp.pad(runs, 0, -length % stride, axis=1).reshape(count, -1, stride)
    before, starts = dot(runs, np.triu(np.ones((stride, stride), scores.dtype))), xp.arange(runs.shape[1], scores)
    totals = before[:, :, -1]
    # Multiples of the golden ratio spread evenly, and fall in step with no period in the rows.
    levels = (starts.astype(np.uint32) * np.uint32(0x9E3779B9) >> 12).astype(scores.dtype) / 2**20 * totals
    chosen = starts * stride + xp.minimum((before <= levels[:, :, None]).sum(2), stride - 1)
    return xp.minimum(chosen, length - 1), totals.ravel()


class _State(NamedTuple):
    steps: Array
    exact: Array
    """0 while the steps use the sample's gradient, and then the number of the step on the exact one."""
    theta: Array
    best: Array
    root: Array
    whitened: Array
    """The last step's gradient, times the root."""
    decrement: Array
    done: Array


def secant_root(root: Array, before: Array, after: Array) -> Array:
    """The BFGS update of an inverse root, in product form, from the whitened gradients at the ends of a full step.

    A sample's Hessian is furthest off in the few directions of its rare columns, and this mends one in each step.
    """
    change = after - before
    curvature = -dot(change, before)
    correction = (change + xp.sqrt(curvature / dot(before, before)) * before) / curvature
    return root + dot(root, before)[:, None] * xp.where(curvature > 0, correction, 0)


def _repays_hessian(objective: Objective, state: _State, gram: Array, unit: Array) -> bool:
    """Whether a rough Hessian of all rows would spare two steps: after one exact step, if θ is near and it is sound."""
    inflation = (state.root**2).sum(1) * gram.diagonal()
    last = objective.largest_move(dot(state.root, state.whitened)[:, None])
    return bool(state.exact == 2 and last < 2 * unit and inflation.max() < ROUGH_CONDITION * inflation.min())


def warm_start(
    objective: Objective, sample: Objective, start: Array, free: Array, units: Units, gram: Array, tol: Array
) -> Array:
    """Improve θ. `gram` (P, P) is the design's Gram matrix under the prior weights."""
    rows, whole = sample.design.n_rows, objective.design.rough() if objective.shape[1] == 1 else None
    # The weight of a few rows pulls towards the start, so that a sample that is separated still has an optimum.
    pull = 4 / rows * units.curvature * gram

    def local(part: Objective, theta: Array, strength: Array) -> tuple[Array, Array]:
        gradient, hessian, _ = part.expansion(theta)
        hessian = only(with_penalty(hessian, strength * pull), free)
        return gradient + strength * dot(pull, theta - start), xp.where(free, inverse_cholesky(hessian), 0)

    def step(state: _State) -> _State:
        exact, rough = state.exact > 0, (xp.zeros_like(start), state.root)
        if whole is not None and _repays_hessian(objective, state, gram, unit):
            gradient, root = local(objective._replace(design=whole), state.theta, 0)
        else:
            # Two exact steps bring θ so close that the sample's Hessian changes no more.
            gradient, root = when(state.exact <= 2, lambda: local(sample, state.theta, xp.where(exact, 1e-3, 1)), rough)
            gradient = when(exact, lambda: objective.gradient(state.theta), gradient)
        gradient = gradient.ravel()
        root = xp.where(state.exact > 2, secant_root(root, state.whitened, dot(gradient, root)), root)
        whitened = dot(gradient, root)
        move, decrement = -dot(root, whitened).reshape(start.shape), (whitened**2).sum()
        one = xp.ones_like(decrement)
        length = when(
            ~exact, lambda: Line.along(sample, state.theta, move).search(-decrement, one, 0 * one).length, one
        )
        gain, theta = decrement / state.decrement, xp.where(length > 0, state.theta + length * move, state.theta)
        # Stop when the next step would be negligible, or when a full Hessian would be the quicker way on.
        ahead = objective.largest_move(move) * xp.sqrt(xp.where(gain > 0, gain, 1))
        done = exact & ~((gain < SLOW_GAIN) & (ahead > tol * unit / 1.5))
        # The sample's optimum is near enough once the step is within its sampling error.
        arrived = (
            exact
            | (length == 0)
            | ~(decrement > 30 * len(free) / rows * units.spread)
            | (state.steps >= MAX_STEPS // 2)
        )
        best = xp.where(gain < 1, theta, state.best)
        return _State(
            state.steps + 1,
            state.exact + arrived,
            theta,
            best,
            root,
            whitened,
            xp.where(exact, decrement, xp.inf),
            done,
        )

    unit = 1 / objective.family.concordance if objective.family.concordance else xp.sqrt(units.spread / units.curvature)
    zero, infinity = np.int32(0), xp.asarray(xp.inf, start)
    root, whitened = xp.zeros((len(free), len(free)), start), xp.zeros(len(free), start)
    initial = _State(zero, zero, start, start, root, whitened, infinity, np.False_)
    return while_loop(lambda state: (state.steps < MAX_STEPS) & ~state.done, step, initial).best
