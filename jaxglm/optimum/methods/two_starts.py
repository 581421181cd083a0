"""A loss that is not convex, minimised from the usual start and from R's. The better end is kept.

R's `glm` starts each mean at its own response and takes full Fisher scoring steps, which may jump to another valley.
Those steps are followed here too, and if they end elsewhere the solver takes over from the lowest point that they met.
"""

from typing import Any

import numpy as np

from jaxglm.algebra.cholesky import inverse_cholesky, only
from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.control import possibly, select, when, while_loop
from jaxglm.basics.precision import dot, epsilon
from jaxglm.basics.status import Status, arrived
from jaxglm.objective.passes import Objective
from jaxglm.objective.posing import Problem
from jaxglm.optimum.driver import UNFINISHED
from jaxglm.optimum.methods.likelihood import Method
from jaxglm.optimum.solution import Solution, blank, solve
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


def _scoring_end(problem: Problem, first: Solution, level: Array) -> Array:
    """The θ that Fisher scoring reaches from R's start. It is NaN if that is where `first` ended, at cost `level`."""
    objective, free = problem.objective._replace(design=problem.objective.design.cached()), ~first.aliased
    end = objective.where_live(first.eta, objective.baseline)
    weights = objective.information(end).weights

    def undefined(eta: Array) -> Array:
        return ~xp.isfinite(objective.mean(objective.losses(eta)))

    def near(a: Array, b: Array, share: float) -> Array:
        return (weights * (a - b) ** 2 <= max(share, 16 * epsilon(a)) * level * objective.rows.weights).all()

    def step(state: Any) -> Any:
        count, theta, eta, best, lowest, _ = state
        information = objective.information(eta)
        root = xp.where(free, inverse_cholesky(only(information.matrix(), free)), 0)
        working = information.weights * (eta - objective.offset) - objective.weighted(objective.slopes(eta))
        moved = dot(root, dot(objective.design.rmatvec(working), root))[:, None]
        reached = objective.predictor(moved)

        def halve(trial: Any) -> Any:
            halvings, moved, reached, _ = trial
            reached = (reached + eta) / 2
            return halvings + 1, (moved + theta) / 2, reached, undefined(reached)

        # A step that leaves the domain is halved. The first has no θ to go back to, so it ends in NaN, where R fails.
        _, moved, reached, outside = while_loop(
            lambda trial: (trial[0] < MAX_STEPS) & trial[3] & ~xp.isnan(trial[1]).any(),
            halve,
            (np.int32(0), moved, reached, undefined(reached)),
        )
        cost = xp.where(outside | xp.isnan(moved).any(), xp.nan, _cost(objective, moved, reached))
        best, lowest = select(cost < lowest, (moved, cost), (best, lowest))
        joined = near(reached, end, JOINED)
        best = xp.where(joined & ~(lowest < level), xp.nan, best)
        return count + 1, moved, reached, best, lowest, joined | near(reached, eta, SETTLED) | xp.isnan(cost)

    eta = objective.family.textbook_start(objective.rows.y, problem.weights)
    eta = xp.where(objective.rows.live & xp.isfinite(objective.losses(eta)) & xp.isfinite(eta), eta, objective.baseline)
    infinite, nowhere = xp.full_like(level, xp.inf), xp.full_like(first.theta, xp.nan)
    initial = np.int32(0), nowhere, eta, nowhere, infinite, np.False_
    return while_loop(lambda state: (state[0] < MAX_STEPS) & ~state[-1], step, initial)[3]


class TwoStartsMethod(Method):
    def search(self, problem: Problem, solver: Solver, start: Array | None) -> Solution:
        objective = problem.objective

        def solve_from(_: None, theta: Array) -> Solution:
            own = theta if possibly(~xp.isnan(theta).any()) else None
            return solve(objective, solver, own, problem.valid, self.effort.thorough)

        # A loop, so that a compiled program holds the solver once.
        def attempt(state: Any) -> Any:
            is_first, theta, kept, level, _ = state
            solution = solve_from(None, theta)
            cost, noise = _cost(objective, solution.theta, solution.eta), epsilon(theta) ** 0.75 * xp.abs(level)
            lower = cost < level + xp.where(arrived(solution.status) & ~arrived(kept.status), noise, -noise)
            kept = select(is_first | lower | (solution.status == UNFINISHED), solution, kept)
            worthwhile = is_first & (arrived(solution.status) | (solution.status == Status.STALLED))
            theta = when(worthwhile, lambda: _scoring_end(problem, solution, cost), xp.full_like(theta, xp.nan))
            return np.False_, theta, kept, cost, ~xp.isnan(theta).any()

        empty = blank(solve_from, objective, start, None)._replace(status=np.int32(Status.STALLED))
        initial = np.True_, empty.theta, empty, xp.zeros_like(objective.baseline), np.True_
        return while_loop(lambda state: state[4], attempt, initial)[2]
