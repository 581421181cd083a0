"""A loss that is not convex, minimised from the usual start and from R's. The better end is kept.

R's `glm` starts each mean at its own response and takes full Fisher scoring steps, which may jump to another valley.
Those steps are followed here too, and if they end elsewhere the solver takes over from the lowest point that they met.
"""

from typing import NamedTuple

import numpy as np

from jaxglm.algebra import DenseFactorisation
from jaxglm.backend import Array, epsilon, may_be_true, select, until_done, when, while_loop, xp
from jaxglm.basics import Status, has_optimum
from jaxglm.objective import Objective, Problem
from jaxglm.optimum.driver import UNFINISHED
from jaxglm.optimum.methods.smooth import Method
from jaxglm.optimum.solution import Solution, blank, solve_in_loop
from jaxglm.solvers import Solver

#: R's limit on its steps.
MAX_STEPS = 25
#: Two points are near if no row's η differs by more than would add this share of the mean loss: for scoring to have
#: joined the first end, and for its own steps to have settled.
JOINED, SETTLED = 1e-3, 1e-8


def _cost(objective: Objective, theta: Array, eta: Array) -> Array:
    """Half the mean deviance, plus the penalty."""
    eta = objective.where_live(eta, objective.baseline)
    return objective.mean(objective.per_row(objective.family.divergence, eta)) + objective.penalty_value(theta)


class _Scoring(NamedTuple):
    theta: Array
    eta: Array
    best: Array
    """The θ of the `lowest` cost so far."""
    lowest: Array


def _scoring_end(problem: Problem, first: Solution, level: Array) -> Array:
    """The θ that Fisher scoring reaches from R's start. It is NaN if that is where `first` ended, at cost `level`."""
    objective, free = problem.objective._replace(design=problem.objective.design.cached()), ~first.aliased
    end = objective.where_live(first.eta, objective.baseline)
    weights = objective.information(end).weights

    def undefined(eta: Array) -> Array:
        return ~xp.isfinite(objective.mean(objective.losses(eta)))

    def near(a: Array, b: Array, share: float) -> Array:
        return (weights * (a - b) ** 2 <= max(share, 16 * epsilon(a)) * level * objective.rows.weights).all()

    def step(_: Array, last: _Scoring) -> tuple[_Scoring, Array]:
        information = objective.information(last.eta)
        working = information.weights * (last.eta - objective.offset) - objective.weighted(objective.slopes(last.eta))
        theta = DenseFactorisation.of(information.matrix(), free).solve(objective.design.rmatvec(working))[:, None]

        def halve(_: Array, trial: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
            theta, eta = ((new + old) / 2 for new, old in zip(trial, (last.theta, last.eta)))
            return (theta, eta), ~undefined(eta) | xp.isnan(theta).any()

        # A step that leaves the domain is halved. The first has no θ to go back to, so it ends in NaN, where R fails.
        eta = objective.predictor(theta)
        theta, eta = until_done(halve, (theta, eta), MAX_STEPS, ~undefined(eta))
        cost = xp.where(xp.isnan(theta).any(), xp.nan, _cost(objective, theta, eta))
        best, lowest = select(cost < last.lowest, (theta, cost), (last.best, last.lowest))
        joined = near(eta, end, JOINED)
        best = xp.where(joined & ~(lowest < level), xp.nan, best)
        return _Scoring(theta, eta, best, lowest), joined | near(eta, last.eta, SETTLED) | ~xp.isfinite(cost)

    eta = objective.family.glm_start(objective.rows.y, problem.weights)
    eta = xp.where(objective.rows.live & xp.isfinite(objective.losses(eta)) & xp.isfinite(eta), eta, objective.baseline)
    infinite, nowhere = xp.full_like(level, xp.inf), xp.full_like(first.theta, xp.nan)
    return until_done(step, _Scoring(nowhere, eta, nowhere, infinite), MAX_STEPS).best


class _Attempt(NamedTuple):
    is_first: Array
    start: Array
    kept: Solution
    cost: Array
    """That of the last attempt."""


class TwoStartsMethod(Method):
    def solve(self, problem: Problem, solver: Solver, start: Array | None) -> Solution:
        objective = problem.objective

        def solve_from(_: None, theta: Array) -> Solution:
            own = theta if may_be_true(~xp.isnan(theta).any()) else None
            return solve_in_loop(objective, solver, own, problem.valid, self.options.remedies)

        # A loop, so that a compiled program holds the solver once.
        def attempt(last: _Attempt) -> _Attempt:
            solution = solve_from(None, last.start)
            cost = _cost(objective, solution.theta, solution.eta)
            noise = epsilon(cost) ** 0.75 * xp.abs(last.cost)
            rescues = has_optimum(solution.status) & ~has_optimum(last.kept.status)
            lower = cost < last.cost + xp.where(rescues, noise, -noise)
            kept = select(last.is_first | lower | (solution.status == UNFINISHED), solution, last.kept)
            worthwhile = last.is_first & (has_optimum(solution.status) | (solution.status == Status.STALLED))
            start = when(worthwhile, lambda: _scoring_end(problem, solution, cost), xp.full_like(last.start, xp.nan))
            return _Attempt(np.False_, start, kept, cost)

        empty = blank(solve_from, objective, start, None)._replace(status=np.int32(Status.STALLED))
        first = _Attempt(np.True_, empty.theta, empty, xp.zeros_like(objective.baseline))
        return while_loop(lambda last: last.is_first | ~xp.isnan(last.start).any(), attempt, first).kept
