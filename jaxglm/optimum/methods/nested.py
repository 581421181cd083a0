"""A fit that also estimates numbers of its family, by maximum likelihood, or strengths of its penalty, by REML."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxglm.algebra.cholesky import only
from jaxglm.algebra.curvature import Joint
from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array, on_host
from jaxglm.basics.autodiff import custom_jvp, hold_unless, partial_jvp
from jaxglm.basics.precision import dot
from jaxglm.objective.posing import Problem
from jaxglm.optimum import implicit
from jaxglm.optimum.methods.likelihood import Attached, Method, degrees_of_freedom, following_bounds, predictor_at
from jaxglm.optimum.outer.concentrated import number_sums
from jaxglm.optimum.outer.search import criterion, search
from jaxglm.optimum.solution import Solution
from jaxglm.solvers import Solver


class NestedMethod(Method):
    def search(self, problem: Problem, solver: Solver, start: Array | None) -> Solution:
        return search(problem, solver, start, self.effort.thorough)

    def attach(self, problem: Problem, solution: Solution) -> Attached:
        found, unknowns = solution.found, problem.unknowns
        assert found is not None
        shifted = problem._replace(objective=following_bounds(problem.objective, solution.theta)[0])
        values = hold_unless(problem.valid, _optimum(shifted, solution.theta, solution.root, found.free, found.values))
        problem = problem.at(values)
        attached = super().attach(problem, solution)._replace(strengths=unknowns.strengths(values))
        if not (count := unknowns.n_numbers):
            return attached

        # The inverse root of the joint information is triangular, with that of the coefficients alone at its top left.
        objective, size = problem.objective._replace(barrier=None), solution.theta.size
        apart = objective.family.orthogonal
        across = xp.zeros((size, count), values) if apart else dot(found.follow, found.root)
        top, bottom = xp.concatenate([solution.information_root, across], 1), xp.pad(found.root, size, 0, axis=1)
        root = xp.concatenate([top, bottom])
        if not on_host(root):
            eta = predictor_at(objective, attached.theta, solution)
            sums = number_sums(objective, unknowns.places, count, eta)
            own = sums.own
            if objective.family.maximises_dispersion:
                own = criterion(problem, values, attached.theta, eta, solution.root).information
            joint = Joint(objective.information(eta), 0 * across if apart else sums.coupling, own)
            root = hold_unless(problem.valid, implicit.inverse_root(joint, root))
        if apart:
            return attached._replace(information_root=root)
        free = (~solution.aliased & ~attached.at_bound).sum(dtype=root.dtype) * objective.shape[1]
        # The intercept has been counted for a number that it stands in for.
        free = free + (~found.aliased).sum(dtype=root.dtype) - objective.family.replaces_intercept
        return attached._replace(information_root=root, rank=degrees_of_freedom(free, objective.penalty, root[:size]))


@custom_jvp
def _optimum(problem: Problem, theta: Array, root: Array, free: Array, values: Array) -> Array:
    """`values`, given as the criterion's minimum in the `free` unknowns, as a function of the problem."""
    return values


@_optimum.defjvp_with_zeros
def _optimum_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (problem, theta, root, free, _), values = primals, _optimum(*primals)

    def gradient(problem: Problem, values: Array) -> Array:
        objective = (problem := problem.at(values)).objective
        point = implicit.optimum(objective, theta, root)
        eta = objective.predictor(point)
        own = implicit.inverse_root(objective.hessian(eta), root)
        return xp.where(free, criterion(problem, values, point, eta, own).gradient, 0)

    pull = partial_jvp(lambda problem: gradient(problem, values), problem, tangents[0])[1]
    hessian = only(jax.jacfwd(gradient, 1)(problem, values), free & problem.valid)
    return values, -dot(jnp.linalg.inv(hessian), pull)
