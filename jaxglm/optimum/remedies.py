"""The solver's run with the remedies for hard data: the limit under separation, and a barrier at the domain's edge."""

from typing import NamedTuple

from jaxglm.backend import Array, dot, may_be_true, select, when, while_any, xp
from jaxglm.basics import Status, has_optimum
from jaxglm.families.abilities import Separable
from jaxglm.objective import Objective
from jaxglm.optimum.barrier import follow_barrier
from jaxglm.optimum.driver import RUNNING, SUSPECT, Run, Setup, first_status, has_barrier, minimise
from jaxglm.optimum.separation import Separation, find_separation, no_separation, run_off
from jaxglm.solvers.base import Solver


class Outcome(NamedTuple):
    run: Run
    separation: Separation
    escape: Array
    """(P, K): added to θ, it takes the margins that run off to their limit."""
    barrier: Array | None = None
    """The barrier's weight at the end."""


def looks_for_separation(objective: Objective, solver: Solver) -> bool:
    """Whether the family knows how its rows can run off, and the solver's steps may be changed."""
    return not solver.fixed_steps and Separable.of(objective.family) is not None


def run_with_remedies(objective: Objective, solver: Solver, setup: Setup, start: Run, interior: Array) -> Outcome:
    """`interior` is a θ inside the loss's domain."""
    tol = solver.tolerance(objective.baseline)

    def attempt(last: Outcome) -> Outcome:
        """Run the solver, after settling any separation that it suspected."""
        run, suspect = last.run, last.run.status == SUSPECT
        none = last.separation
        separation = when(suspect, lambda: find_separation(objective, setup.free, suspect, none), none)
        limit = objective.at_limit(separation.gone, separation.freed)
        restart = run.theta
        if may_be_true(separation.pinned.any()):
            restart = select(separation.pinned.any(), _pin(limit, start.theta, separation), restart)
        run = run._replace(theta=restart, status=xp.where(suspect, RUNNING, run.status))
        remaining = setup._replace(free=setup.free & ~separation.pinned)
        if limit.region is not None:
            # A coefficient whose rows have all run off, but which a constraint keeps from following, is undetermined.
            spare = limit.region.spare | (remaining.free & separation.pinned.any())
            limit = limit._replace(region=limit.region._replace(spare=spare))
        # Rows that are not live add nothing, so a batch can go on sharing its weights.
        limit = limit._replace(rows=limit.rows._replace(weights=objective.rows.weights))
        return last._replace(run=minimise(limit, solver, remaining, run, tol, ~suspect), separation=separation)

    outcome = Outcome(start, no_separation(objective), xp.zeros_like(start.theta))
    if looks_for_separation(objective, solver):
        # There is a second attempt at most, which leaves the models that finished in the first as they are.
        outcome = while_any(lambda last: last.run.status < 0, attempt, outcome)
    else:
        outcome = outcome._replace(run=minimise(objective, solver, setup, start, tol))
    (run, separation, escape, barrier), separated = outcome, outcome.separation.pinned.any()

    if has_barrier(objective, solver) and may_be_true(jammed := run.status == Status.STALLED):
        limit, remaining = objective.at_limit(separation.gone, separation.freed), setup.free & ~separation.pinned
        restart = run._replace(theta=_pin(limit, interior, separation), status=xp.where(jammed, RUNNING, run.status))
        unchanged = run, xp.zeros((), escape)
        rest = setup._replace(free=remaining)
        run, barrier = when(jammed, lambda: follow_barrier(limit, solver, rest, restart), unchanged)
    if looks_for_separation(objective, solver):
        way = separation.gone, separation.freed, separation.direction
        escape = when(separated, lambda: run_off(objective, *way, run.theta), escape)
    status = first_status((separated & has_optimum(run.status), Status.SEPARATED), otherwise=run.status)
    return Outcome(run._replace(status=status), separation, escape, barrier)


def _pin(limit: Objective, theta: Array, separation: Separation) -> Array:
    """θ with its pinned coefficients at zero, and the same η in the rows that stay."""
    theta = theta - dot(separation.null, xp.where(separation.pinned, theta.ravel(), 0)).reshape(theta.shape)
    return theta if limit.region is None else limit.region.project(theta.T).T
