"""Which start a fit takes."""

from typing import NamedTuple

from jaxglm.algebra import Factorisation
from jaxglm.backend import Array, xp
from jaxglm.objective import Objective
from jaxglm.optimum.driver import Setup, has_barrier
from jaxglm.optimum.starts.default import default_start, unless_far_off
from jaxglm.optimum.starts.feasible import inside_domain, inside_region
from jaxglm.optimum.starts.preconditioners import with_gram, with_neighbour, with_sample
from jaxglm.solvers.base import Solver


class Survey(NamedTuple):
    """What the check for aliased columns has found of the design, under the prior weights."""

    gram: Factorisation
    matrix: Array
    """(P, P): the Gram matrix itself."""
    sample: Objective | None
    """Some of the rows, if the design is tall."""
    slopes: Array
    """The rows' at the baseline."""


def choose_start(
    objective: Objective, solver: Solver, setup: Setup, survey: Survey, given: Array, near: bool, eta: Array
) -> tuple[Array, Array]:
    """The θ to start from, and one inside the loss's domain. The last three arguments are those of `solve`."""
    family, region, tol = objective.family, objective.region, solver.tolerance(objective.baseline)
    free, (gram, matrix, sample, slopes) = setup.free.reshape(objective.shape), survey
    if near and given is not None and region is None and not has_barrier(objective, solver):
        theta = xp.where(free, given, 0)
        if eta is not None and family.concordance and solver.second_order:
            theta = with_neighbour(objective, theta, eta, setup.free, setup.units, tol)
        return theta, theta
    theta = default_start(sample or objective, gram)
    theta = interior = theta if objective.fitted is None else xp.where(free, theta, 0)
    if family.bounded:
        theta = interior = inside_domain(objective, gram, inside_region(objective, matrix, theta), matrix)
    if given is not None:
        given = xp.where(free, given, 0) if region is None else region.project(given.T).T
        if solver.fixed_steps:
            return xp.where(xp.isnan(given).any(), theta, given), interior
        theta = given if near and region is None else unless_far_off(objective, given, theta)
    elif sample is not None and solver.second_order and not family.bounded:
        theta = with_sample(objective, theta, sample, matrix, setup.free, setup.units, tol)
    elif solver.second_order and family.concordance and not objective.baseline.shape:
        theta = with_gram(objective, theta, gram, slopes, setup.units, tol)
    return theta if family.bounded else inside_region(objective, matrix, theta), interior
