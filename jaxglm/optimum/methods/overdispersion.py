"""The negative binomial's overdispersion a by maximum likelihood.

The solver gives θ for each a, and a bracketed Newton iteration climbs the likelihood along that curve, from
a = 0. Large counts and small ones can favour different values, so larger values are then probed for a second peak.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.autodiff import custom_jvp, derivative, hold_unless, partial_jvp, ratio
from jaxglm.basics.control import select, while_loop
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
#: The probes start here and fall by `STRIDE`, until they near the first peak or a times the largest count is below
#: `LAST_PROBE`. There every row is all but Poisson, and the likelihood all but a straight line.
FIRST_PROBE, LAST_PROBE, STRIDE = 4.0, 0.1, 5.0
#: Two peaks are at least this factor apart, since each row's own likelihood is so broad in log a.
APART = 10


def _with(objective: Objective, a: Array) -> Objective:
    return objective._replace(family=objective.family._replace(overdispersion=a))


def _row_terms(family: Family, eta: Array, y: Array) -> tuple[Array, Array, Array]:
    """The first two derivatives in a of a row's log-likelihood, and that of its loss's slope."""
    a, one = vars(family)["overdispersion"], xp.ones_like(y)

    def likelihood(a: Array) -> Array:
        own = family._replace(overdispersion=a)
        return own.saturated(y, one, one) - own.divergence(eta, y)

    coupling = derivative(lambda a: jax.grad(family._replace(overdispersion=a).loss)(eta, y))(a)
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
    first_peak: Array
    """Its a, or −1 until it is found."""
    first_value: Array
    """The likelihood there."""
    done: Array
    solution: Solution


class OverdispersionMethod(Method):
    def search(self, problem: Problem, solver: Solver, start: Array | None) -> tuple[Family, Solution]:
        objective, zero = problem.objective, xp.zeros_like(problem.objective.baseline)
        tol, largest = solver.tolerance(zero), objective.where_live(objective.rows.y, 0).max()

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

            # Newton's step in log a, or from zero the moment estimate.
            slope = score + a * curvature
            change = xp.where(slope < 0, xp.clip(-score / slope, -2, 2), 2 * xp.sign(score))
            squares = limit.mean((means := limit.family.row_mean(eta)) ** 2)
            newton = xp.where(first, xp.minimum(2 * score / squares, FIRST_PROBE), a * xp.exp(change))
            upcoming = xp.where(
                (newton > low) & (newton < high), newton, xp.where(low > 0, xp.sqrt(low * high), high / STRIDE)
            )
            peak = (xp.abs(change) <= tol) | (high - low <= tol * a) | (a * squares**0.5 < tol**2)
            peak = xp.where(first, low < 0, (low >= 0) & peak)

            found = peak & (state.first_peak < 0)
            first_peak, first_value = select(found, (a, value), (state.first_peak, state.first_value))
            probe = xp.where(found, FIRST_PROBE, a / STRIDE)
            # Where every row's variance is mostly its overdispersion, the likelihood is concave in log a.
            hopeful = (probe > APART * first_peak) & (first_peak * limit.where_live(means, xp.inf).min() < 1)
            probe = xp.where(hopeful & (probe * STRIDE * largest > LAST_PROBE), probe, first_peak)
            upcoming = xp.select([found | (low < 0), peak], [probe, first_peak], upcoming)
            low, high = xp.where(found, -1, low), xp.where(found, xp.inf, high)
            done = xp.where(found, probe == a, (a == first_peak) | (peak & (value >= first_value)))
            done = done | ~arrived(solution.status)
            solution = solution._replace(n_iter=solution.n_iter + state.solution.n_iter)
            return _Search(state.steps + 1, a, upcoming, low, high, first_peak, first_value, done, solution)

        empty = blank(solve_at, objective, start, zero)
        initial = _Search(np.int32(0), zero, zero, zero - 1, zero + xp.inf, zero - 1, zero, np.False_, empty)
        end = while_loop(lambda state: ~state.done & (state.steps < MAX_ROUNDS), round_, initial)
        status = xp.where(end.done, end.solution.status, Status.MAX_ITER)
        return _with(objective, end.a).family, end.solution._replace(status=status)

    def optimum(self, problem: Problem, solution: Solution) -> tuple[Family, Array]:
        objective = problem.objective
        a = _estimate(objective, solution.theta, solution.root, vars(objective.family)["overdispersion"])
        return super().optimum(problem._replace(objective=_with(objective, hold_unless(problem.valid, a))), solution)
