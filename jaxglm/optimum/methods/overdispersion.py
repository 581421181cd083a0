"""The negative binomial's overdispersion a by maximum likelihood.

The solver gives θ for each a, and a bracketed Newton iteration climbs the likelihood along that curve. Where the
likelihood falls on leaving a = 0, a few larger values are tried for a second peak before the Poisson fit is accepted.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.autodiff import custom_jvp, derivative, hold_unless, partial_jvp, ratio
from jaxglm.basics.control import while_loop
from jaxglm.basics.kernels import over_rows
from jaxglm.basics.precision import dot
from jaxglm.basics.status import Status, arrived
from jaxglm.families import Family
from jaxglm.objective.passes import Objective
from jaxglm.objective.posing import Problem
from jaxglm.optimum import implicit
from jaxglm.optimum.methods.likelihood import Method
from jaxglm.optimum.solution import Solution, blank, solve
from jaxglm.solvers import Solver

MAX_ROUNDS = 80
#: The search for a second peak starts here, and divides by `STRIDE` until it is below `LAST_PROBE`.
FIRST_PROBE, LAST_PROBE, STRIDE = 4.0, 0.01, 5.0


def _with(objective: Objective, a: Array) -> Objective:
    return objective._replace(family=objective.family.replace(overdispersion=a))


def _row_terms(family: Family, eta: Array, y: Array) -> tuple[Array, Array, Array]:
    """The first two derivatives in a of a row's log-likelihood, and that of its loss's slope."""
    a, one = vars(family)["overdispersion"], xp.ones_like(y)

    def likelihood(a: Array) -> Array:
        own = family.replace(overdispersion=a)
        return own.saturated(y, one, one) - own.divergence(eta, y)

    coupling = derivative(lambda a: jax.grad(family.replace(overdispersion=a).loss)(eta, y))(a)
    return *jax.jvp(derivative(likelihood), (a,), (one,)), coupling


def _score_and_curvature(objective: Objective, eta: Array, root: Array) -> tuple[Array, Array]:
    """The likelihood's slope in a at the best θ, and its derivative as θ follows a. RRᵀ is the inverse Hessian."""
    score, curvature, coupling = over_rows(_row_terms, objective.family, (eta, objective.rows.y), (0, 0))
    whitened = dot(objective.design.rmatvec(objective.weighted(coupling)), root)
    return objective.mean(score), objective.mean(curvature) + (whitened**2).sum()


@custom_jvp
def _estimate(objective: Objective, theta: Array, root: Array, a: Array) -> Array:
    return a


@_estimate.defjvp_with_zeros
def _estimate_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (objective, theta, root, _), a = primals, _estimate(*primals)

    def terms(objective: Objective) -> tuple[Array, Array]:
        objective = _with(objective, a)
        eta = objective.predictor(implicit.optimum(objective, theta, root))
        return _score_and_curvature(objective, eta, implicit.inverse_root(objective.hessian(eta), root))

    pull, curvature = partial_jvp(lambda objective: terms(objective)[0], objective, tangents[0])[1], terms(objective)[1]
    return a, -ratio(pull, xp.where((a > 0) & (curvature < 0), curvature, 0))


class _Search(NamedTuple):
    steps: Array
    a: Array
    """The value at which `solution` was found."""
    upcoming: Array
    low: Array
    """The largest a at which the likelihood was seen to rise, or −1."""
    high: Array
    poisson: Array
    """The likelihood at a = 0, if it falls from there."""
    done: Array
    solution: Solution


class OverdispersionMethod(Method):
    def search(self, problem: Problem, solver: Solver, start: Array | None) -> tuple[Family, Solution]:
        objective, zero = problem.objective, xp.zeros_like(problem.objective.baseline)
        tol = solver.tolerance(zero)

        def solve_at(a: Array, theta: Array) -> Solution:
            return solve(_with(objective, a), solver, theta, problem.valid, self.effort.thorough)

        def round_(state: _Search) -> _Search:
            a, first = state.upcoming, state.steps == 0
            solution = solve_at(a, state.solution.theta)
            limit = _with(objective, a).at_limit(solution.gone)
            eta, one = limit.where_live(solution.eta, limit.baseline), zero + 1
            score, curvature = _score_and_curvature(limit, eta, solution.root)
            value = limit.mean(limit.per_row(lambda eta, y: limit.family.row_log_likelihood(eta, y, one, one), eta))
            low = xp.where(score > 0, a, state.low)
            high = xp.where((score > 0) | first, state.high, a)
            poisson = xp.where(first & ~(score > 0), value, state.poisson)

            # Newton's step in log a, or from zero the moment estimate.
            slope = score + a * curvature
            change = xp.where(slope < 0, xp.clip(-score / slope, -2, 2), 2 * xp.sign(score))
            squares = limit.mean(limit.family.row_mean(eta) ** 2)
            newton = xp.where(first, xp.minimum(2 * score / squares, FIRST_PROBE), a * xp.exp(change))
            upcoming = xp.where(
                (newton > low) & (newton < high), newton, xp.where(low > 0, xp.sqrt(low * high), high / STRIDE)
            )
            probe = xp.where(first, FIRST_PROBE, xp.where(a > LAST_PROBE, a / STRIDE, 0))
            peak = (
                (a > 0) & (low >= 0) & ((xp.abs(change) <= tol) | (high - low <= tol * a) | (a * squares**0.5 < tol**2))
            )
            upcoming = xp.where(peak, 0, xp.where(low < 0, probe, upcoming))
            done = (peak & ~(value < poisson)) | ((a == 0) & ~first) | ~arrived(solution.status)
            solution = solution._replace(n_iter=solution.n_iter + state.solution.n_iter)
            return _Search(state.steps + 1, a, upcoming, low, high, poisson, done, solution)

        empty = blank(solve_at, objective, start, zero)
        initial = _Search(np.int32(0), zero, zero, zero - 1, zero + xp.inf, zero - xp.inf, np.False_, empty)
        end = while_loop(lambda state: ~state.done & (state.steps < MAX_ROUNDS), round_, initial)
        status = xp.where(end.done, end.solution.status, Status.MAX_ITER)
        return _with(objective, end.a).family, end.solution._replace(status=status)

    def optimum(self, problem: Problem, solution: Solution) -> tuple[Family, Array]:
        objective = problem.objective
        a = _estimate(objective, solution.theta, solution.root, vars(objective.family)["overdispersion"])
        return super().optimum(problem._replace(objective=_with(objective, hold_unless(problem.valid, a))), solution)
