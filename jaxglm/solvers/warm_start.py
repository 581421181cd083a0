"""A start so close to the optimum of a tall problem that the solver forms only one Hessian of all the rows.

A sample of the rows gives a rough optimum and a rough Hessian. Steps with that Hessian on the exact gradient then
gain more than a digit each. A sample can mislead, so this is only ever a start: every verdict comes from all rows.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxglm.basics.autodiff import ratio
from jaxglm.basics.batching import when
from jaxglm.basics.blocks import row_sums, slabs
from jaxglm.basics.precision import dot
from jaxglm.curvature import with_penalty
from jaxglm.linalg import inverse_cholesky
from jaxglm.objective import Objective, Units
from jaxglm.solvers.line_search import Line

#: The sample has about this many rows for each column, but is a copy, so it takes at most one row in `MIN_STRIDE`.
ROWS_PER_COLUMN, MIN_SAMPLE, MIN_STRIDE, MAX_STRIDE = 1200, 8_000, 8, 64
#: With fewer coefficients, a full Hessian costs too few gradients to be worth avoiding.
MIN_COEFFICIENTS = 12
#: A column that fewer rows of the sample carry than this is rare.
RARE = 30
#: Exact steps end once one shrinks the decrement by less than this factor.
SLOW_GAIN, MAX_STEPS = 0.25, 30


def stride_of(objective: Objective) -> int | None:
    """One row in how many is sampled, or `None` if the problem is not tall."""
    size, width = objective.shape
    # The more classes, the more gradients a Hessian is worth, and the rougher the sample's may be.
    wanted, n = max(ROWS_PER_COLUMN * size // min(width, 8), MIN_SAMPLE), objective.design.n_rows
    tall = n >= 2 * wanted and n >= MIN_STRIDE * MIN_SAMPLE / 2 and size * width >= MIN_COEFFICIENTS
    return min(max(n // wanted, MIN_STRIDE), MAX_STRIDE) if tall and objective.design.costly_gram else None


def draw_sample(objective: Objective, stride: int) -> Objective:
    """One row from each run of `stride`, weighted to stand for the run. Rare outcomes and rare columns are favoured."""
    surprise = row_sums(jnp.abs(objective.slopes(objective.anchor)))
    scores = objective.weighted(1 + ratio(surprise, 2 * objective.weighted(surprise).sum()))
    design = _pick(objective, scores, stride).design
    mass = design.squares(jnp.ones(design.n_rows, scores.dtype))

    def with_leverage() -> Array:
        boost = jnp.where(mass < RARE, RARE * stride / (1 + mass), 0)
        return scores * (1 + objective.design.each_block(lambda b, block: dot(block.expand() ** 2, b), boost))

    return _pick(objective, when(jnp.any(mass < RARE), with_leverage, scores), stride)


def _pick(objective: Objective, scores: Array, stride: int) -> Objective:
    runs = slabs(scores)
    count, length = runs.shape
    runs = jnp.pad(runs, ((0, 0), (0, -length % stride))).reshape(count, -1, stride)
    totals, starts = runs.sum(2), jnp.arange(runs.shape[1])
    # Multiples of the golden ratio spread evenly, and fall in step with no period in the rows.
    levels = (starts.astype(jnp.uint32) * jnp.uint32(0x9E3779B9) >> 12).astype(scores.dtype) / 2**20 * totals
    before = dot(runs, jnp.triu(jnp.ones((stride, stride), scores.dtype)))
    chosen = jnp.minimum(starts * stride + jnp.minimum((before <= levels[:, :, None]).sum(2), stride - 1), length - 1)

    def take(array: Array) -> Array:
        return lax.collapse(jax.vmap(lambda slab, rows: slab[rows])(slabs(array), chosen), 0, 2)

    sample = objective.select(take)
    return sample._replace(rows=sample.rows._replace(weights=sample.rows.weights * ratio(totals.ravel(), take(scores))))


class _State(NamedTuple):
    steps: Array
    exact: Array
    """0 while the steps use the sample's gradient, and then the number of the step on the exact one."""
    theta: Array
    best: Array
    root: Array
    decrement: Array
    done: Array


def warm_start(
    objective: Objective, sample: Objective, start: Array, free: Array, units: Units, gram: Array, tol: Array
) -> Array:
    """Improve θ. `gram` (P, P) is the design's Gram matrix under the prior weights."""
    rows = sample.design.n_rows
    # The weight of a few rows pulls towards the start, so that a sample that is separated still has an optimum.
    pull, identity = 4 / rows * units.curvature * gram, jnp.eye(len(free), dtype=start.dtype)

    def local(theta: Array, strength: Array) -> tuple[Array, Array]:
        gradient, hessian, _ = sample.expansion(theta, lambda slopes, curvatures: curvatures)
        hessian = jnp.where(free & free[:, None], with_penalty(hessian, strength * pull), identity)
        return gradient + dot(pull, theta - start), jnp.where(free, inverse_cholesky(hessian), 0)

    def newton(gradient: Array, root: Array) -> tuple[Array, Array]:
        whitened = dot(gradient.ravel(), root)
        return -dot(root, whitened).reshape(start.shape), (whitened**2).sum()

    def step(state: _State) -> _State:
        exact, rough = state.exact > 0, (jnp.zeros_like(start), state.root)
        # Two exact steps bring θ so close that the sample's Hessian changes no more.
        gradient, root = when(state.exact <= 2, lambda: local(state.theta, jnp.where(exact, 1e-3, 1)), rough)
        move, decrement = newton(when(exact, lambda: objective.gradient(state.theta), gradient), root)
        one = jnp.ones_like(decrement)
        length = when(
            ~exact, lambda: Line.along(sample, state.theta, move).search(-decrement, one, 0 * one).length, one
        )
        gain, theta = decrement / state.decrement, jnp.where(length > 0, state.theta + length * move, state.theta)
        # Stop when the next step would be negligible, or when a full Hessian would be the quicker way on.
        ahead = objective.largest_move(move) * jnp.sqrt(jnp.where(gain > 0, gain, 1))
        done = exact & ~((gain < SLOW_GAIN) & (ahead > tol * unit / 1.5))
        # The sample's optimum is near enough once the step is within its sampling error.
        arrived = (
            exact
            | (length == 0)
            | ~(decrement > 30 * len(free) / rows * units.spread)
            | (state.steps >= MAX_STEPS // 2)
        )
        best = jnp.where(gain < 1, theta, state.best)
        return _State(
            state.steps + 1, state.exact + arrived, theta, best, root, jnp.where(exact, decrement, jnp.inf), done
        )

    unit = (
        1 / objective.family.concordance if objective.family.concordance else jnp.sqrt(units.spread / units.curvature)
    )
    zero, infinity = jnp.array(0), jnp.full((), jnp.inf, start.dtype)
    initial = _State(zero, zero, start, start, identity, infinity, jnp.array(False))
    return lax.while_loop(lambda state: (state.steps < MAX_STEPS) & ~state.done, step, initial).best
