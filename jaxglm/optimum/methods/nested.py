"""A fit that also estimates its family's parameters, by maximum likelihood, or its penalty's strengths, by REML."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxglm.algebra import DenseFactorisation, Factorisation, Joint, only
from jaxglm.backend import Array, dot, xp
from jaxglm.backend.autodiff import custom_jvp, hold_unless, partial_jvp, with_value
from jaxglm.families.abilities import LikeliestDispersion
from jaxglm.objective import Problem
from jaxglm.optimum import implicit
from jaxglm.optimum.methods.smooth import Attached, Method, degrees_of_freedom, following_bounds, predictor_at
from jaxglm.optimum.outer.concentrated import parameter_sums
from jaxglm.optimum.outer.search import criterion, search
from jaxglm.optimum.solution import Solution
from jaxglm.solvers import Solver


class NestedMethod(Method):
    def solve(self, problem: Problem, solver: Solver, start: Array | None) -> Solution:
        return search(problem, solver, start, self.options.remedies)

    def attach(self, problem: Problem, solution: Solution) -> Attached:
        found, auxiliary = solution.found, problem.auxiliary
        assert found is not None
        shifted = problem._replace(objective=following_bounds(problem.objective, solution.theta)[0])
        values = _optimum(shifted, solution.theta, solution.hessian, found.free, found.values)
        values = hold_unless(problem.valid, values)
        problem = problem.at(values)
        attached = super().attach(problem, solution)._replace(strengths=auxiliary.strengths(values))
        if not (count := auxiliary.n_family):
            return attached

        # The inverse root of the joint information is triangular, with that of the coefficients alone at its top left.
        objective, size = problem.objective._replace(barrier=None), solution.theta.size
        across = dot(found.follow, found.root) if auxiliary.joint else xp.zeros((size, count), values)
        top = xp.concatenate([solution.information.inverse_root(), across], 1)
        whole = DenseFactorisation(xp.concatenate([top, xp.pad(found.root, size, 0, axis=1)]))

        def differentiable() -> Factorisation:
            eta = predictor_at(objective, attached.theta, solution)
            sums = parameter_sums(objective, auxiliary.places, count, eta)
            own = sums.own
            if LikeliestDispersion.of(objective.family):
                own = criterion(problem, values, attached.theta, eta, solution.hessian).information
            joint = Joint(objective.information(eta), sums.coupling if auxiliary.joint else across, own)
            return hold_unless(problem.valid, whole.differentiable_in(joint))

        attached = attached._replace(information=with_value(differentiable, whole))
        if not auxiliary.joint:
            return attached
        free = (~solution.aliased & ~attached.at_bound).sum(dtype=values.dtype) * objective.shape[1]
        # The intercept has been counted for a parameter that is held in its place.
        free = free + (~found.aliased).sum(dtype=values.dtype) - auxiliary.n_held
        return attached._replace(rank=degrees_of_freedom(free, objective.penalty, attached.information, size))


@custom_jvp
def _optimum(problem: Problem, theta: Array, hessian: Factorisation, free: Array, values: Array) -> Array:
    """`values`, given as the criterion's minimum in the `free` ones, as a function of the problem."""
    return values


@_optimum.defjvp_with_zeros
def _optimum_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (problem, theta, inner, free, _), values = primals, _optimum(*primals)

    def gradient(problem: Problem, values: Array) -> Array:
        objective = (problem := problem.at(values)).objective
        point = implicit.optimum(objective, theta, inner)
        eta = objective.predictor(point)
        own = inner.differentiable_in(objective.hessian(eta))
        return xp.where(free, criterion(problem, values, point, eta, own).gradient, 0)

    pull = partial_jvp(lambda problem: gradient(problem, values), problem, tangents[0])[1]
    hessian = only(jax.jacfwd(gradient, 1)(problem, values), free & problem.valid)
    return values, -dot(jnp.linalg.inv(hessian), pull)
