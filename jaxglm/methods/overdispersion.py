"""The negative binomial's overdispersion a by maximum likelihood.

The solver gives θ for each a, and a bracketed Newton iteration climbs the likelihood along that curve. Where the
likelihood falls on leaving a = 0, a few larger values are tried for a second peak before the Poisson fit is accepted.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxglm.basics.autodiff import hold_unless, partial_jvp, ratio
from jaxglm.basics.status import Status, arrived
from jaxglm.families import Family
from jaxglm.methods.likelihood import Method
from jaxglm.objective import Objective
from jaxglm.problem import Problem
from jaxglm.solvers import Solver, implicit
from jaxglm.solvers.solve import Solution, blank, solve

MAX_ROUNDS = 80
#: The search for a second peak starts here, and divides by `STRIDE` until it is below `LAST_PROBE`.
FIRST_PROBE, LAST_PROBE, STRIDE = 4.0, 0.01, 5.0


def _with(objective: Objective, a: Array) -> Objective:
    return objective._replace(family=objective.family.replace(overdispersion=a))


def _likelihood(objective: Objective, eta: Array, a: Array) -> Array:
    family = _with(objective, a).family
    return objective.weighted(objective.per_row(lambda eta, y: family.row_log_likelihood(eta, y, 1.0, 1.0), eta)).sum()


def _score(objective: Objective, theta: Array, root: Array, a: Array) -> Array:
    """The likelihood's slope in a, at the best θ for that a."""
    eta = objective.predictor(implicit.optimum(_with(objective, a), theta, root))
    return jax.jvp(partial(_likelihood, objective, eta), (a,), (jnp.ones_like(a),))[1]


def _score_and_curvature(objective: Objective, theta: Array, root: Array, a: Array) -> tuple[Array, Array]:
    return jax.jvp(partial(_score, objective, theta, root), (a,), (jnp.ones_like(a),))


@jax.custom_jvp
def _estimate(objective: Objective, theta: Array, root: Array, a: Array) -> Array:
    return a


@partial(_estimate.defjvp, symbolic_zeros=True)
def _estimate_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (objective, theta, root, _), a = primals, _estimate(*primals)
    pull = partial_jvp(lambda objective: _score(objective, theta, root, a), objective, tangents[0])[1]
    curvature = _score_and_curvature(objective, theta, root, a)[1]
    return a, -ratio(pull, jnp.where((a > 0) & (curvature < 0), curvature, 0))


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
        objective, zero = problem.objective, jnp.zeros_like(problem.objective.anchor)
        tol = solver.tolerance(zero)

        def solve_at(a: Array, theta: Array) -> Solution:
            return solve(_with(objective, a), solver, theta, problem.valid, self.effort.thorough)

        def round_(state: _Search) -> _Search:
            a, first = state.upcoming, state.steps == 0
            solution = solve_at(a, state.solution.theta)
            limit = objective.at_limit(solution.gone)._replace(barrier=solution.barrier)
            score, curvature = _score_and_curvature(limit, solution.theta, solution.root, a)
            value = _likelihood(limit, limit.predictor(solution.theta), a)
            low = jnp.where(score > 0, a, state.low)
            high = jnp.where((score > 0) | first, state.high, a)
            poisson = jnp.where(first & ~(score > 0), value, state.poisson)

            # Newton's step in log a, or from zero the moment estimate.
            bend = score + a * curvature
            change = jnp.where(bend < 0, jnp.clip(-score / bend, -2, 2), 2 * jnp.sign(score))
            squares = limit.weighted(limit.per_row(lambda eta, y: limit.family.row_mean(eta) ** 2, solution.eta)).sum()
            newton = jnp.where(first, jnp.minimum(2 * score / squares, FIRST_PROBE), a * jnp.exp(change))
            upcoming = jnp.where(
                (newton > low) & (newton < high), newton, jnp.where(low > 0, jnp.sqrt(low * high), high / STRIDE)
            )
            probe = jnp.where(first, FIRST_PROBE, jnp.where(a > LAST_PROBE, a / STRIDE, 0))
            peak = (
                (a > 0)
                & (low >= 0)
                & ((jnp.abs(change) <= tol) | (high - low <= tol * a) | (a * squares**0.5 < tol**2))
            )
            upcoming = jnp.where(peak, 0, jnp.where(low < 0, probe, upcoming))
            done = (peak & ~(value < poisson)) | ((a == 0) & ~first) | ~arrived(solution.status)
            solution = solution._replace(n_iter=solution.n_iter + state.solution.n_iter)
            return _Search(state.steps + 1, a, upcoming, low, high, poisson, done, solution)

        empty = blank(solve_at, objective, start, zero)
        initial = _Search(jnp.array(0), zero, zero, zero - 1, zero + jnp.inf, zero - jnp.inf, jnp.array(False), empty)
        end = lax.while_loop(lambda state: ~state.done & (state.steps < MAX_ROUNDS), round_, initial)
        status = jnp.where(end.done, end.solution.status, Status.MAX_ITER)
        return _with(objective, end.a).family, end.solution._replace(status=status)

    def optimum(self, problem: Problem, solution: Solution) -> tuple[Family, Array]:
        objective = problem.objective
        a = _estimate(objective, solution.theta, solution.root, vars(objective.family)["overdispersion"])
        return super().optimum(problem._replace(objective=_with(objective, hold_unless(problem.valid, a))), solution)
