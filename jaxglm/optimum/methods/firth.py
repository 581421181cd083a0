"""Firth's penalised likelihood.

The log-determinant of the information is convex in the logarithms of the rows' curvatures, so its tangent lies below
it. That tangent is the likelihood of the data with half an event, times each row's leverage, added to each outcome.
Fitting those data therefore always raises the penalised likelihood, and it is repeated until nothing moves.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.autodiff import custom_jvp, partial_jvp, ratio, stop_gradient
from jaxglm.basics.control import map_first, while_loop
from jaxglm.basics.precision import dot
from jaxglm.basics.status import Status
from jaxglm.families import Binomial
from jaxglm.objective.passes import Objective
from jaxglm.objective.posing import Problem
from jaxglm.optimum import implicit
from jaxglm.optimum.driver import UNFINISHED
from jaxglm.optimum.methods.likelihood import Method
from jaxglm.optimum.solution import Solution, blank, solve
from jaxglm.solvers import Solver

MAX_ROUNDS = 2_000


def _augmented(objective: Objective, shares: Array, total_weight: Array) -> Objective:
    """The objective with the added events. A row's leverage is its weight in the objective times its share."""
    rows, events = objective.rows, ratio(shares, 2 * total_weight)
    trials = 1 + 2 * events if isinstance(objective.family, Binomial) else 1
    return objective._replace(rows=rows._replace(y=(rows.y + events) / trials, weights=rows.weights * trials))


def _shares(objective: Objective, eta: Array, information_root: Array) -> Array:
    return objective.where_live(objective.curvatures(eta) * objective.design.squared_norms(information_root), 0)


def _whole_root(objective: Objective, eta: Array, aliased: Array, thorough: bool) -> Array:
    """The inverse root of the information in the penalty, which also spans the coefficients that are held."""
    if objective.fitted is None:
        return objective.information(eta).whiten(~aliased, thorough)[0].basis
    return objective.information(eta).whiten(~aliased | ~objective.fitted[:, 0], thorough, objective.scaling)[0].basis


def _gradient(data: tuple[Objective, Array], theta: Array, information_root: Array) -> Array:
    objective, total_weight = data
    eta = objective.predictor(theta)
    root = implicit.inverse_root(objective.information(eta), information_root)
    return _augmented(objective, _shares(objective, eta, root), total_weight).gradient(theta)


@custom_jvp
def _optimum(data: tuple[Objective, Array], theta: Array, root: Array, aliased: Array) -> Array:
    return theta


@_optimum.defjvp_with_zeros
def _optimum_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (data, _, root, aliased), theta = primals, _optimum(*primals)
    fixed, point = stop_gradient((data[0], theta))
    information_root = _whole_root(fixed, fixed.predictor(point), aliased, True)
    information_root = xp.where(xp.isfinite(information_root).all(), information_root, 0)
    pull = partial_jvp(lambda data: _gradient(data, theta, information_root), data, tangents[0])[1]

    def column(direction: Array) -> Array:
        gradient = partial(_gradient, data, information_root=information_root)
        return dot(jax.jvp(gradient, (theta,), (direction[:, None],))[1][:, 0], root)

    # The exact Hessian, in the last fit's whitened coordinates. It takes n·P³, but only when a derivative is taken.
    hessian = map_first(column, root.T) + xp.diag(~root.any(0))
    return theta, -dot(root, dot(jnp.linalg.inv(hessian), dot(pull[:, 0], root)))[:, None]


class FirthMethod(Method):
    def search(self, problem: Problem, solver: Solver, start: Array | None) -> Solution:
        objective, tol = problem.objective, solver.tolerance(problem.objective.baseline)

        def solve_with(shares: Array, theta: Array) -> Solution:
            return solve(
                _augmented(objective, shares, problem.total_weight), solver, theta, problem.valid, self.effort.thorough
            )

        def round_(state: tuple[Array, Array, Array, Array, Solution]) -> tuple[Array, Array, Array, Array, Solution]:
            count, _, previous, shares, last = state
            solution = solve_with(shares, last.theta)
            eta = objective.where_live(solution.eta, objective.baseline)
            root = _whole_root(objective, eta, solution.aliased, self.effort.thorough)
            updated = _shares(objective, eta, root)
            # What is left to go is the last change times r/(1 − r), where each is r times the one before.
            change = (objective.rows.weights * xp.abs(updated - shares)).max()
            rate = xp.minimum(change / previous, 0.999)
            done = (count > 0) & ((change <= tol * (1 - rate) / 16) | ((change <= tol) & (change >= previous)))
            status = xp.where(
                xp.isnan(change) & problem.valid,
                Status.STALLED if self.effort.thorough else UNFINISHED,
                solution.status,
            )
            solution = solution._replace(status=status, n_iter=solution.n_iter + last.n_iter, information_root=root)
            return count + 1, done | (status != Status.CONVERGED), change, updated, solution

        # At first every row has the same leverage per unit of weight.
        shares = xp.full_like(objective.rows.weights, objective.shape[0])
        if objective.fitted is not None and start is not None:
            # A refit starts near its optimum, which may be one of several.
            eta = objective.predictor(start)
            near = _shares(objective, eta, _whole_root(objective, eta, ~objective.fitted[:, 0], self.effort.thorough))
            shares = xp.where(xp.isfinite(near).all(), near, shares)
        initial = (
            np.int32(0),
            np.False_,
            xp.asarray(xp.inf, shares),
            shares,
            blank(solve_with, objective, start, shares),
        )
        _, done, _, _, solution = while_loop(lambda state: ~state[1] & (state[0] < MAX_ROUNDS), round_, initial)
        if objective.region is not None:
            information = objective.information(objective.where_live(solution.eta, objective.baseline))
            face = objective.face(solution.theta, ~solution.aliased)
            solution = solution._replace(information_root=information.whiten(face, self.effort.thorough)[0].basis)
        return solution._replace(status=xp.where(done, solution.status, Status.MAX_ITER))

    def optimum(self, problem: Problem, solution: Solution) -> Array:
        data = problem.objective, problem.total_weight
        return _optimum(data, solution.theta, solution.root, solution.aliased)
