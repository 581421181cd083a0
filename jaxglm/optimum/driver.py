"""The one loop behind every solver, with its stopping rule."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxglm.algebra import DenseFactorisation, Factorisation
from jaxglm.backend import Array, epsilon, first_true, may_be_true, select, when, while_any, while_loop, xp
from jaxglm.basics import Status
from jaxglm.families.abilities import Barrier
from jaxglm.objective import Objective, Units
from jaxglm.solvers.base import Iterate, Solver
from jaxglm.solvers.newton_model import NewtonModel, StepCheck, newton_model

#: States that never reach a user: still iterating, stopped to look for separation, and two that ask for a
#: program with other `CompileOptions`: the remedies, or a larger working set.
RUNNING, SUSPECT, UNFINISHED, CROWDED = -1, -2, -3, -4
#: With a larger change in curvature than this, the step is not rounding noise but a real move.
NOISY_CHANGE = 0.03
#: Newton's method has converged by this step on all but hard problems.
CHECK_FROM = 7
#: Separation is suspected once a curvature has fallen to this share of its value at the baseline, or once rows
#: still run after this many steps.
FLAT, PATIENCE = 1e-4, 12

#: The status of the first case `(condition, status)` that holds.
first_status = partial(first_true, otherwise=RUNNING)


class Run(NamedTuple):
    theta: Array
    status: Array
    n_iter: Array
    hessian: Factorisation
    """The last Newton model's."""

    @classmethod
    def starting(cls, theta: Array, status: Array) -> "Run":
        return cls(theta, status, np.int32(0), DenseFactorisation.empty(theta))


class Setup(NamedTuple):
    """What stays the same through a run."""

    free: Array
    """(Q,): the coefficients that may move."""
    units: Units
    reference: Array
    """(Q,): the Hessian's `inverse_pivots` at the baseline."""
    remedies: bool
    """Whether to refine a factorisation that can't be trusted. If not, it stalls the run."""
    max_blocked: int = 3
    """After this many steps that tried to leave the domain of the loss, the run stalls and a barrier takes over."""


class _Round(NamedTuple):
    """From one round to the next. A model that has finished stays at its point, and so gets the same round again."""

    state: Iterate
    status: Array
    hessian: Factorisation
    end: Array
    """θ after the last model's step."""
    change: Array
    """The last step's change in curvature, or a bound on it."""


def converged(model: NewtonModel, check: StepCheck, previous_change: Array, tol: Any) -> Array:
    """Whether the Newton step is negligible, or has stopped shrinking at the size that rounding explains.

    The change in curvature looks at every row by itself, so a small group that is still on its way keeps the fit going.
    """
    change, at_floor = check.curvature_change, model.decrement <= check.noise_floor
    small = at_floor | (model.decrement <= tol**2 * check.spread)
    noisy = at_floor & (change <= NOISY_CHANGE) & (change >= previous_change / 4)
    measured = small & ((change <= tol) | noisy) & xp.isfinite(model.decrement + check.spread)
    return model.definite & (measured | (model.change_bound <= tol))


def _check_step(model: NewtonModel, solver: Solver, last: _Round, tol: Any) -> StepCheck:
    """The check of the model's step. Newton's method mostly needs no more than the bound, which costs nothing."""
    if not solver.second_order or model.objective.family.concordance is None:
        return model.check_step()
    # Rounding or bad conditioning can keep the bound from shrinking.
    bound = model.change_bound
    lingering = (bound < NOISY_CHANGE) & (bound > last.change / 8)
    zero = xp.zeros_like(model.decrement)
    due = (last.state.steps >= CHECK_FROM) | last.state.stuck | lingering
    wanted = (last.status == RUNNING) & ~(bound <= tol) & due
    return when(wanted, model.check_step, StepCheck(zero + xp.inf, zero, zero))


def is_flat(hessian: Factorisation, setup: Setup, share: float) -> Array:
    """Whether the curvature in some direction has fallen to this share of its value at the baseline."""
    return (share * hessian.inverse_pivots() > setup.reference).any()


def has_barrier(objective: Objective, solver: Solver) -> bool:
    """Whether a run that the edge of the domain stops can go on behind a barrier."""
    return not solver.fixed_steps and Barrier.of(objective.family) is not None


def minimise(
    objective: Objective, solver: Solver, setup: Setup, start: Run, tol: Any, watch: Array | bool = False
) -> Run:
    """Iterate while the status is `RUNNING`. With `watch`, stop with `SUSPECT` at signs of separation."""
    gives_way = has_barrier(objective, solver)

    def iterate(last: _Round) -> _Round:
        state = last.state
        model = newton_model(objective, state.theta, setup.free, setup.units, setup.remedies)
        check = _check_step(model, solver, last, tol)
        done = converged(model, check, last.change, tol)
        stalled = state.stuck | ~xp.isfinite(model.decrement)
        ending = _finish(model) if objective.family.bounded and may_be_true(done) else np.int32(Status.CONVERGED)
        if gives_way:
            # A last step that would cross the edge is left to the barrier, and behind a barrier it is not the last.
            edge, unguarded = done & (ending == Status.BOUNDARY), objective.barrier is None or objective.barrier == 0
            done = done & ~edge
            stalled = stalled | (unguarded & (edge | (state.blocked >= setup.max_blocked)))
        flat = ~model.definite | is_flat(model.hessian, setup, FLAT)
        running = (state.steps >= PATIENCE) & (check.curvature_change > NOISY_CHANGE) & ~done
        suspect = watch & ((flat & (done | (state.steps >= 4))) | running | stalled)
        status = first_status(
            (last.status != RUNNING, last.status),
            (suspect, SUSPECT),
            (done, ending),
            (stalled, Status.STALLED),
            (state.steps >= solver.max_iter, Status.MAX_ITER),
        )
        if may_be_true(status == RUNNING):
            moved = _advance(solver, model, check, state._replace(stuck=status != RUNNING), setup.free, tol)
            state = select(status == RUNNING, moved, state)
        change = xp.minimum(check.curvature_change, model.change_bound)
        return _Round(state, status, model.hessian, model.end, change)

    one = xp.asarray(1, start.theta)
    state = Iterate(start.theta, start.n_iter, one, np.False_, np.int32(0), one)
    initial = _Round(state, start.status, start.hessian, start.theta, one * xp.inf)
    state, status, hessian, end, _ = while_any(lambda last: last.status == RUNNING, iterate, initial)
    ran = start.status == RUNNING
    run = Run(state.theta, status, state.steps, select(ran, hessian, start.hessian))
    if not solver.second_order:
        return run
    # The model's step is taken too. It only corrects the last digits, so it counts only if it is the first.
    final = end, xp.maximum(run.n_iter, 1)
    theta, n_iter = select(ran & (status == Status.CONVERGED) & (solver.max_iter > 0), final, (run.theta, run.n_iter))
    return run._replace(theta=theta, n_iter=n_iter)


def _finish(model: NewtonModel) -> Array:
    """`CONVERGED`, unless the loss is undefined just beyond the end of the last step."""
    line, objective = model.line(), model.objective
    margin = 2 * xp.abs(line.delta) + 16 * epsilon(line.eta) * model.extent / xp.sqrt(model.curvature())
    nearby = objective.losses(line.eta + margin) + objective.losses(line.eta - margin)
    undefined = ~xp.isfinite(objective.mean(objective.losses(line.eta)))
    edge = xp.isnan(objective.weighted(nearby)).any()
    return first_status((undefined, Status.STALLED), (edge, Status.BOUNDARY), otherwise=Status.CONVERGED)


def _advance(solver: Solver, model: NewtonModel, check: StepCheck, state: Iterate, free: Array, tol: Any) -> Iterate:
    """Step until the next Newton model is due."""

    def step(state: Iterate) -> Iterate:
        return solver.step(model, state)._replace(steps=state.steps + 1)

    if solver.steps_per_model == 1:
        return step(state)
    # Aim below the tolerance, since the solver's estimate uses a Hessian that is out of date.
    aim = xp.minimum(tol**2 * check.spread, model.decrement * (tol / xp.minimum(check.curvature_change, 1)) ** 2) / 100
    aim = xp.minimum(xp.maximum(aim, check.noise_floor / 100), model.decrement / 4)
    first, last = state.steps, solver.max_iter
    if not solver.fixed_steps:
        last = xp.minimum(last, first + solver.steps_per_model)

    def unfinished(state: Iterate) -> Array:
        return ~state.stuck & (state.steps < last) & ((state.decrement > aim) | (state.steps == first))

    state = while_loop(unfinished, step, state._replace(decrement=model.decrement, memory=solver.init(model, free)))
    # A solver that got somewhere before it stuck may go on from a fresh model.
    return state._replace(memory=None, stuck=state.stuck & (solver.fixed_steps | (state.steps <= first + 1)))
