"""A start so close to the optimum of a tall problem that the solver forms only one Hessian of all the rows.

A sample of the rows gives a rough optimum and a rough Hessian. Steps with that Hessian on the exact gradient then
gain more than a digit each. A sample can mislead, so this is only ever a start: every verdict comes from all rows.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxglm.autodiff import ratio
from jaxglm.batching import when
from jaxglm.blocks import slabs
from jaxglm.linalg import inverse_cholesky
from jaxglm.objective import Objective
from jaxglm.precision import dot
from jaxglm.solvers.line_search import Line

#: The sample has about this many rows for each column, and one row in at most `MAX_STRIDE`.
ROWS_PER_COLUMN, MAX_STRIDE = 600, 64
#: With a smaller stride or fewer coefficients, a full Hessian costs too few gradients to be worth avoiding.
MIN_STRIDE, MIN_COEFFICIENTS, MIN_SAMPLE = 4, 12, 8_000
#: A column that fewer rows of the sample carry than this is rare.
RARE = 30
MAX_STEPS = 30


def stride_of(objective: Objective) -> int | None:
    """One row in how many is sampled, or `None` if the problem is not tall."""
    size, width = objective.shape
    stride = min(objective.design.n_rows // max(ROWS_PER_COLUMN * size, MIN_SAMPLE), MAX_STRIDE)
    return stride if stride >= MIN_STRIDE and size * width >= MIN_COEFFICIENTS and objective.design.dense else None


def draw_sample(objective: Objective, stride: int) -> Objective:
    """One row from each run of `stride`, weighted to stand for the run. Rare outcomes and rare columns are favoured."""
    eta = objective.anchors
    surprise = jnp.abs(objective.slopes(eta)).sum(1)
    scores = objective.weighted(1 + ratio(surprise, 2 * objective.weighted(surprise).sum()))
    design = _pick(objective, scores, stride).design
    mass = design.squares(jnp.ones(design.n_rows, eta.dtype))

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
        return jax.vmap(lambda slab, rows: slab[rows])(slabs(array), chosen).reshape(-1, *array.shape[1:])

    sample = objective.select(take)
    return sample._replace(rows=sample.rows._replace(weights=sample.rows.weights * ratio(totals.ravel(), take(scores))))


def warm_start(objective: Objective, sample: Objective, start: Array, free: Array, prior: Array, tol: Array) -> Array:
    """Improve θ. `prior` (P, P) is the design's Gram matrix times a row's typical curvature."""
    width, rows = objective.shape[1], sample.design.n_rows
    # The weight of a few rows pulls towards the start, so that a sample that is separated still has an optimum.
    pull, identity = 4 / rows * prior, jnp.eye(len(free), dtype=start.dtype)

    def step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        count, exact, theta, best, previous, _ = carry
        eta = sample.predictor(theta)
        slopes, curvatures = sample.slopes(eta), sample.curvatures(eta)
        hessian = sample.curvature(curvatures).matrix()
        hessian += jnp.kron(jnp.where(exact, 1e-3, 1) * pull, jnp.eye(width, dtype=start.dtype))
        root = jnp.where(free, inverse_cholesky(jnp.where(free & free[:, None], hessian, identity)), 0)
        rough = sample.contract(theta, slopes) + dot(pull, theta - start)
        whitened = dot(when(exact, lambda: objective.gradient(theta), rough).ravel(), root)
        decrement, move = (whitened**2).sum(), -dot(root, whitened).reshape(theta.shape)
        line = Line(sample, theta, eta, move, sample.move(move))
        search = line.search(-decrement, jnp.ones_like(decrement), jnp.zeros_like(decrement), ~exact)
        curvature = sample.weighted(jnp.abs(jnp.trace(curvatures, axis1=1, axis2=2))).sum()
        spread = ratio(sample.weighted((slopes**2).sum(1)).sum(), curvature)
        gain = decrement / previous
        improved = ~exact | (gain < 1)
        # Stop when the next step would be negligible, or when a full Hessian would be the quicker way on.
        done = exact & ~((gain < 0.25) & (decrement * jnp.where(gain > 0, gain, 1) > tol**2 * spread / 200))
        moved = theta + jnp.where(exact, 1, search.length) * move
        arrived = search.stuck | ~(decrement > 10 * len(free) / rows * spread) | (count >= MAX_STEPS // 2)
        best = jnp.where(improved & jnp.isfinite(decrement), moved, best)
        return count + 1, exact | arrived, moved, best, jnp.where(exact, decrement, jnp.inf), done

    no = jnp.array(False)
    initial = jnp.array(0), no, start, start, jnp.full((), jnp.inf, start.dtype), no
    return lax.while_loop(lambda carry: (carry[0] < MAX_STEPS) & ~carry[-1], step, initial)[3]
