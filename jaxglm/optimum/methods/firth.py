"""Firth's penalised likelihood.

The log-determinant of the information is convex in the logarithms of the rows' curvatures, so its tangent lies below
it. That tangent is the likelihood of the data with half an event, times each row's leverage, added to each outcome.
Fitting those data therefore always raises the penalised likelihood, and it is repeated until nothing moves.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.algebra import Factorisation, zeroed_unless_finite
from jaxglm.backend import Array, dot, map_first, while_loop, xp
from jaxglm.backend.autodiff import custom_jvp, partial_jvp, ratio, stop_gradient
from jaxglm.basics import Status, check_size
from jaxglm.families import Family
from jaxglm.families.abilities import BiasReduction
from jaxglm.objective import Objective, Problem
from jaxglm.optimum.driver import UNFINISHED
from jaxglm.optimum.methods.smooth import Method
from jaxglm.optimum.solution import Solution, blank, solve_in_loop
from jaxglm.penalties import Penalty
from jaxglm.solvers import Solver

MAX_ROUNDS = 2_000


def _augmented(objective: Objective, shares: Array, total_weight: Array) -> Objective:
    """The objective with the added events. A row's leverage is its weight in the objective times its share."""
    rows, events = objective.rows, ratio(shares, 2 * total_weight)
    trials = 1 + objective.family.added_trials * events
    return objective._replace(rows=rows._replace(y=(rows.y + events) / trials, weights=rows.weights * trials))


def _shares(objective: Objective, eta: Array, information: Factorisation) -> Array:
    leverages = objective.design.squared_norms(information.inverse_root())
    return objective.where_live(objective.curvatures(eta) * leverages, 0)


def _information(objective: Objective, eta: Array, aliased: Array, remedies: bool) -> Factorisation:
    """The information in the penalty, which also spans the coefficients that are held."""
    if objective.fitted is None:
        return objective.information(eta).factorise(~aliased, remedies)
    return objective.information(eta).factorise(~aliased | ~objective.fitted[:, 0], remedies, objective.scaling)


def _gradient(data: tuple[Objective, Array], theta: Array, information: Factorisation) -> Array:
    objective, total_weight = data
    eta = objective.predictor(theta)
    information = information.differentiable_in(objective.information(eta))
    return _augmented(objective, _shares(objective, eta, information), total_weight).gradient(theta)


@custom_jvp
def _optimum(data: tuple[Objective, Array], theta: Array, hessian: Factorisation, aliased: Array) -> Array:
    return theta


@_optimum.defjvp_with_zeros
def _optimum_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (data, _, last, aliased), theta = primals, _optimum(*primals)
    fixed, point = stop_gradient((data[0], theta))
    information = zeroed_unless_finite(_information(fixed, fixed.predictor(point), aliased, True))
    pull = partial_jvp(lambda data: _gradient(data, theta, information), data, tangents[0])[1]

    def column(direction: Array) -> Array:
        gradient = partial(_gradient, data, information=information)
        return last.whiten(jax.jvp(gradient, (theta,), (direction[:, None],))[1][:, 0])

    # The exact Hessian, in the last fit's whitened coordinates. It takes n·P³, but only when a derivative is taken.
    hessian = map_first(column, last.inverse_root().T) + xp.diag(~last.moving())
    return theta, -last.unwhiten(dot(jnp.linalg.inv(hessian), last.whiten(pull[:, 0])))[:, None]


class _Round(NamedTuple):
    rounds: Array
    shares: Array
    change: Array
    """The largest in any row's leverage."""
    solution: Solution
    done: Array


class FirthMethod(Method):
    @staticmethod
    def check_family(family: Family) -> None:
        if not BiasReduction.of(family):
            raise ValueError(f"Firth() is for logistic and log-link Poisson models, not {family!r}. Try Ridge().")

    def solve(self, problem: Problem, solver: Solver, start: Array | None) -> Solution:
        objective, remedies = problem.objective, self.options.remedies
        tol = solver.tolerance(objective.baseline)

        def solve_with(shares: Array, theta: Array) -> Solution:
            augmented = _augmented(objective, shares, problem.total_weight)
            return solve_in_loop(augmented, solver, theta, problem.valid, remedies)

        def round_(last: _Round) -> _Round:
            solution = solve_with(last.shares, last.solution.theta)
            eta = objective.where_live(solution.eta, objective.baseline)
            information = _information(objective, eta, solution.aliased, remedies)
            shares = _shares(objective, eta, information)
            # What is left to go is the last change times r/(1 − r), where each is r times the one before.
            change = (objective.rows.weights * xp.abs(shares - last.shares)).max()
            rate = xp.minimum(change / last.change, 0.999)
            done = (last.rounds > 0) & ((change <= tol * (1 - rate) / 16) | ((change <= tol) & (change >= last.change)))
            failed = xp.isnan(change) & problem.valid
            status = xp.where(failed, Status.STALLED if remedies else UNFINISHED, solution.status)
            n_iter = solution.n_iter + last.solution.n_iter
            solution = solution._replace(status=status, n_iter=n_iter, information=information)
            return _Round(last.rounds + 1, shares, change, solution, done | (status != Status.CONVERGED))

        # At first every row has the same leverage per unit of weight.
        shares = xp.full_like(objective.rows.weights, objective.shape[0])
        if objective.fitted is not None and start is not None:
            # A refit starts near its optimum, which may be one of several.
            eta = objective.predictor(start)
            near = _shares(objective, eta, _information(objective, eta, ~objective.fitted[:, 0], remedies))
            shares = xp.where(xp.isfinite(near).all(), near, shares)
        empty = blank(solve_with, objective, start, shares)
        first = _Round(np.int32(0), shares, xp.asarray(xp.inf, shares), empty, np.False_)
        end = while_loop(lambda last: ~last.done & (last.rounds < MAX_ROUNDS), round_, first)
        solution = end.solution._replace(status=xp.where(end.done, end.solution.status, Status.MAX_ITER))
        if objective.region is None:
            return solution
        information = objective.information(objective.where_live(solution.eta, objective.baseline))
        face = objective.face(solution.theta, ~solution.aliased)
        return solution._replace(information=information.factorise(face, remedies))

    def penalty_value(self, penalty: Penalty, problem: Problem, theta: Array, eta: Array) -> Array:
        """Minus half the log-determinant of the information in the user's parameters, over the total weight."""
        objective, total = problem.objective, problem.total_weight
        check_size(objective.shape[0], "parameters under Firth()", "Use Ridge.")
        standardised = xp.slogdet(total * objective.information(eta).matrix())[1]
        return (xp.log(objective.scaling.scale).sum() - standardised / 2) / total

    def optimum(self, problem: Problem, solution: Solution) -> Array:
        data = problem.objective, problem.total_weight
        return _optimum(data, solution.theta, solution.hessian, solution.aliased)
