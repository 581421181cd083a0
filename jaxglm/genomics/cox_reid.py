"""Cox and Reid's adjusted profile likelihood of the negative binomial's overdispersion a.

It is the log-likelihood at the best coefficients for that a, less half the log-determinant of their information, which
makes up for their having been fitted.
"""

from typing import Any

from jaxglm.backend import Array, scan, xp
from jaxglm.basics import Status
from jaxglm.objective import Problem, Units
from jaxglm.optimum.driver import RUNNING, Run, Setup, first_status, minimise
from jaxglm.solvers import Newton

#: The coefficients' error is the square of this after the last step.
TOLERANCE = 3e-2


def adjusted_likelihoods(problem: Problem, theta: Array, free: Array, grid: Array) -> tuple[Array, Array]:
    """Its values along a grid of a, up to a constant, and the deviances. The values are NaN where a fit fails.

    θ is near the optimum. The coefficients that are not `free` stay as they are there, and with them any rows that
    have run off under separation, which then count for nothing.
    """
    one, solver = xp.ones_like(grid[0]), Newton()
    whole = problem.objective._replace(design=problem.objective.design.cached())
    setup = Setup(free, Units(one, one, one), xp.ones_like(theta[:, 0]), False)
    status = first_status((~problem.valid, Status.INVALID_INPUT), otherwise=RUNNING)

    def step(theta: Array, a: Array) -> tuple[Array, Any]:
        objective = whole._replace(family=whole.family._replace(overdispersion=a))
        run = minimise(objective, solver, setup, Run.starting(theta, status), TOLERANCE)
        family, eta = objective.family, objective.predictor(run.theta)
        information = objective.information(eta).factorise(free, False)
        deviances = family.row_deviance(eta, objective.rows.y)
        likelihood = family.row_log_likelihood(eta, objective.rows.y, one, one, deviances)
        likelihood, deviance = (problem.total_weight * objective.mean(x) for x in (likelihood, deviances))
        value = likelihood - information.log_determinant() / 2
        return run.theta, (xp.where(run.status == Status.CONVERGED, value, xp.nan), deviance)

    return scan(step, theta, grid)[1]
