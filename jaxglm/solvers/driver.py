"""The one loop behind every solver, with its stopping rule."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxglm.basics.batching import select
from jaxglm.basics.precision import epsilon
from jaxglm.basics.status import Status
from jaxglm.objective import Objective, Units
from jaxglm.solvers.base import Iterate, Solver
from jaxglm.solvers.review import Gauge, Review, review

#: States that never reach a user: still iterating, stopped to look for separation, and two that ask for more `Effort`.
RUNNING, SUSPECT, UNFINISHED, CROWDED = -1, -2, -3, -4
#: With a larger bend than this, the step is not rounding noise but a real move.
NOISY_BEND = 0.03
#: Newton's method has converged by this step on all but hard problems.
GAUGE_FROM = 7
#: Separation is suspected once a curvature has fallen to this share of its value at the anchor, or once rows
#: still run after this many steps.
FLAT, PATIENCE = 1e-4, 12


class Run(NamedTuple):
    theta: Array
    status: Array
    n_iter: Array
    root: Array
    """The last review's."""


class Setup(NamedTuple):
    """What stays the same through a run."""

    free: Array
    """(Q,): the coefficients that may move."""
    units: Units
    reference: Array
    """(Q,): the diagonal of the root at the anchor."""
    thorough: bool
    """Whether to refine a factorisation that can't be trusted. If not, it stalls the run."""
    max_blocked: int = 3
    """After this many steps that tried to leave the domain of the loss, the run stalls and a barrier takes over."""


def converged(seen: Review, gauge: Gauge, previous_bend: Array, tol: Any) -> Array:
    """Whether the Newton step is negligible, or has stopped shrinking at the size that rounding explains.

    The bend looks at every row by itself, so a small group that is still on its way keeps the fit going.
    """
    at_floor = seen.decrement <= gauge.floor
    small = at_floor | (seen.decrement <= tol**2 * gauge.spread)
    noisy = at_floor & (gauge.bend <= NOISY_BEND) & (gauge.bend >= previous_bend / 4)
    measured = small & ((gauge.bend <= tol) | noisy) & jnp.isfinite(seen.decrement + gauge.spread)
    return seen.sound & (measured | (seen.reach <= tol))


def _measure(seen: Review, solver: Solver, count: Array, previous_bend: Array, tol: Any) -> Gauge:
    """The review's gauge. Newton's method mostly needs no more than the reach, which costs nothing."""
    if not solver.second_order:
        return seen.gauge()
    # Rounding or bad conditioning can keep the reach from shrinking.
    lingering = (seen.reach < NOISY_BEND) & (seen.reach > previous_bend / 8)
    wanted = ~(seen.reach <= tol) & ((count >= GAUGE_FROM) | lingering)
    zero = jnp.zeros_like(seen.decrement)
    return seen.rarely(wanted, seen.gauge, Gauge(zero + jnp.inf, zero, zero))


def is_flat(root: Array, setup: Setup, share: float) -> Array:
    """Whether the curvature in some direction has fallen to this share of its value at the anchor."""
    return jnp.any(share * jnp.diagonal(root) ** 2 > setup.reference**2)


def has_barrier(objective: Objective, solver: Solver) -> bool:
    """Whether a run that the edge of the domain stops can go on behind a barrier."""
    return not solver.textbook and objective.family.barrier(objective.anchor) is not None


def minimise(
    objective: Objective, solver: Solver, setup: Setup, start: Run, tol: Any, watch: Array | bool = False
) -> Run:
    """Iterate while the status is `RUNNING`. With `watch`, stop with `SUSPECT` at signs of separation."""
    dtype = start.theta.dtype
    gives_way = has_barrier(objective, solver)

    def body(carry: tuple[Iterate, Array, Array, Array]) -> tuple[Iterate, Array, Array, Array]:
        state, _, _, previous_bend = carry
        seen = review(objective, state.theta, setup.free, setup.units, setup.thorough)
        gauge = _measure(seen, solver, state.steps, previous_bend, tol)
        done = converged(seen, gauge, previous_bend, tol)
        stalled = state.stuck | ~jnp.isfinite(seen.decrement)
        ending = _finish(seen)
        if gives_way:
            # A last step that would cross the edge is left to the barrier, and behind a barrier it is not the last.
            edge, unguarded = done & (ending == Status.BOUNDARY), objective.barrier is None or objective.barrier == 0
            done &= ~edge
            stalled |= unguarded & (edge | (state.blocked >= setup.max_blocked))
        flat = ~seen.sound | is_flat(seen.root, setup, FLAT)
        running = (state.steps >= PATIENCE) & (gauge.bend > NOISY_BEND) & ~done
        status = jnp.select(
            [
                watch & ((flat & (done | (state.steps >= 4))) | running | stalled),
                done,
                stalled,
                state.steps >= solver.max_iter,
            ],
            [SUSPECT, ending, Status.STALLED, Status.MAX_ITER],
            RUNNING,
        )
        moved = _advance(solver, seen, gauge, state._replace(stuck=status != RUNNING), setup.free, tol)
        if solver.second_order:
            # The reviewed step is taken too. It only corrects the last digits, so it counts only if it is the first.
            last = state._replace(theta=state.theta + seen.step, steps=jnp.maximum(state.steps, 1))
            state = select((status == Status.CONVERGED) & (solver.max_iter > 0), last, state)
        return (
            select(status == RUNNING, moved, state),
            status.astype(jnp.int32),
            seen.root,
            jnp.minimum(gauge.bend, seen.reach),
        )

    one, zero = jnp.ones((), dtype), jnp.zeros((), jnp.int32)
    state = Iterate(start.theta, start.n_iter, one, jnp.array(False), zero, one)
    initial = state, start.status, start.root, one * jnp.inf
    state, status, root, _ = lax.while_loop(lambda carry: carry[1] == RUNNING, body, initial)
    return Run(state.theta, status, state.steps, root)


def _finish(seen: Review) -> Array:
    """`CONVERGED`, unless the loss is undefined just beyond the end of the last step."""
    if not seen.objective.family.bounded:
        return jnp.array(Status.CONVERGED)
    line = seen.line()
    reach = 2 * jnp.abs(line.delta) + 16 * epsilon(line.eta) * seen.extent / jnp.sqrt(seen.curvature())
    nearby = line.objective.losses(line.eta + reach) + line.objective.losses(line.eta - reach)
    here = line.objective.weighted(line.objective.losses(line.eta)).sum()
    edge = jnp.isnan(line.objective.weighted(nearby)).any()
    return jnp.select([~jnp.isfinite(here), edge], [Status.STALLED, Status.BOUNDARY], Status.CONVERGED)


def _advance(solver: Solver, seen: Review, gauge: Gauge, state: Iterate, free: Array, tol: Any) -> Iterate:
    """Step until the next review is due."""

    def step(state: Iterate) -> Iterate:
        return solver.step(seen, state)._replace(steps=state.steps + 1)

    if solver.steps_per_review == 1:
        return step(state)
    # Aim below the tolerance, since the solver's estimate uses a Hessian that is out of date.
    aim = jnp.minimum(tol**2 * gauge.spread, seen.decrement * (tol / jnp.minimum(gauge.bend, 1)) ** 2) / 100
    aim = jnp.minimum(jnp.maximum(aim, gauge.floor / 100), seen.decrement / 4)
    first, last = state.steps, solver.max_iter
    if not solver.textbook:
        last = jnp.minimum(last, first + solver.steps_per_review)

    def unfinished(state: Iterate) -> Array:
        return ~state.stuck & (state.steps < last) & ((state.decrement > aim) | (state.steps == first))

    state = lax.while_loop(unfinished, step, state._replace(decrement=seen.decrement, memory=solver.init(seen, free)))
    # A solver that got somewhere before it stuck may go on from a fresh review.
    return state._replace(memory=None, stuck=state.stuck & (solver.textbook | (state.steps <= first + 1)))
