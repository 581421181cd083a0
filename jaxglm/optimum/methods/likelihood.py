"""The plain method: the minimum of the objective."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array, on_host
from jaxglm.basics.autodiff import hold_unless, stop_gradient, with_value
from jaxglm.basics.control import if_needed
from jaxglm.basics.precision import einsum
from jaxglm.families import Family
from jaxglm.objective.passes import Objective
from jaxglm.objective.posing import Problem
from jaxglm.optimum import implicit
from jaxglm.optimum.effort import Effort
from jaxglm.optimum.neighbour import from_neighbour
from jaxglm.optimum.solution import Solution, solve
from jaxglm.solvers import Solver


class Attached(NamedTuple):
    """A solution's numbers as differentiable functions of the problem."""

    family: Family
    theta: Array
    information_root: Any
    """(Q + m, Q + m), with any m numbers of the family last."""
    rank: Array
    """The effective number of coefficients."""
    at_bound: Array
    """(P,)."""
    strengths: Array | None = None
    """Those that were estimated."""


def degrees_of_freedom(rank: Array, penalty: Array | None, information_root: Array) -> Array:
    """The trace of the hat matrix."""
    if penalty is None:
        return rank
    stacked = information_root.reshape(len(penalty), -1, information_root.shape[1])
    own = penalty.diagonal()

    def coupled(matrix: Array, stacked: Array) -> Array:
        return (einsum("pj,jkq->pkq", matrix, stacked) * stacked).sum()

    # A ridge is spared the product of two matrices.
    rest = penalty - xp.diag(own)
    return rank - (own * (stacked**2).sum((1, 2))).sum() - if_needed(rest.any(), coupled, rest, stacked)


def predictor_at(objective: Objective, theta: Array, solution: Solution) -> Array:
    """η, whose value the solver has already found."""
    return with_value(lambda: objective.predictor(theta), objective.where_live(solution.eta, objective.baseline))


def at_bound(objective: Objective, solution: Solution) -> Array:
    """(P,): the coefficients that a bound holds, or that a chain ties to another."""
    nowhere = xp.zeros_like(solution.aliased)
    if objective.region is None:
        return nowhere
    region = stop_gradient(objective.region._replace(spare=solution.aliased))
    return ~region.face(solution.theta[:, 0], nowhere).free & ~solution.aliased


def following_bounds(objective: Objective, theta: Array) -> tuple[Objective, Array]:
    """The objective of θ less a shift, and that shift, which is zero but has the derivatives of the active bounds."""
    if objective.region is None or on_host(theta):
        return objective, 0
    shift = objective.region.drag(theta[:, 0])[:, None]
    offset = with_value(lambda: objective.offset + objective.product(shift), objective.offset)
    linear = objective.penalty_gradient(shift) + (0 if objective.linear_term is None else objective.linear_term)
    return objective._replace(rows=objective.rows._replace(offset=offset), linear_term=linear), shift


@dataclass(frozen=True)
class Method:
    """A path calls `begin` once and `advance` for each strength. Only `attach` is ever differentiated."""

    effort: Effort

    def begin(self, problem: Problem, solver: Solver, start: Array | None) -> tuple[Any, Any]:
        """What does not depend on the penalty's strength, and the position to start from."""
        return None, start

    def scratch(self, base: Any) -> Any:
        """What is worth keeping from one strength to the next, but can be made again."""
        return None

    def advance(self, problem: Problem, solver: Solver, base: Any, position: Any, scratch: Any) -> Any:
        """The solution, and the new position and scratch."""
        solution = self.search(problem, solver, position)
        return solution, solution.theta, None

    def search(self, problem: Problem, solver: Solver, start: Array | None) -> Solution:
        objective, near = problem.objective, problem.start_eta is not None
        if near and objective.family.concordance and solver.second_order and objective.region is None:
            objective = objective._replace(design=objective.design.cached(objective.shape[1]))
            start = from_neighbour(objective, start, problem.start_eta, solver.tolerance(objective.baseline))
        return solve(objective, solver, start, problem.valid, self.effort.thorough, near=near)

    def find(self, problem: Problem, solver: Solver, start: Array | None) -> Solution:
        base, position = self.begin(problem, solver, start)
        return self.advance(problem, solver, base, position, self.scratch(base))[0]

    def optimum(self, problem: Problem, solution: Solution) -> Array:
        return implicit.optimum(problem.objective, solution.theta, solution.root)

    def attach(self, problem: Problem, solution: Solution) -> Attached:
        """`problem` has the objective at its limit, with no live rows if the model failed."""
        shifted, shift = following_bounds(problem.objective, solution.theta)
        theta = self.optimum(problem._replace(objective=shifted), solution)
        objective = problem.objective._replace(barrier=None)
        theta = hold_unless(problem.valid, theta + shift)
        root = solution.information_root
        if not on_host(root):
            information = objective.information(predictor_at(objective, theta, solution))
            root = hold_unless(problem.valid, implicit.inverse_root(information, root))
        held = at_bound(objective, solution)
        rank = (~solution.aliased & ~held).sum(dtype=theta.dtype) * theta.shape[1]
        return Attached(objective.family, theta, root, degrees_of_freedom(rank, objective.penalty, root), held)
