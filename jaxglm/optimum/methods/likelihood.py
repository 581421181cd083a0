"""The plain method: the minimum of the objective."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array, on_host
from jaxglm.basics.autodiff import hold_unless, with_value
from jaxglm.basics.control import if_needed
from jaxglm.basics.precision import einsum
from jaxglm.families import Family
from jaxglm.objective.passes import Objective
from jaxglm.objective.posing import Problem
from jaxglm.optimum import implicit
from jaxglm.optimum.effort import Effort
from jaxglm.optimum.solution import Solution, solve
from jaxglm.solvers import Solver


class Attached(NamedTuple):
    """A solution's numbers as differentiable functions of the problem."""

    family: Family
    theta: Array
    information_root: Any
    rank: Array
    """The effective number of coefficients."""


def degrees_of_freedom(rank: Array, penalty: Array | None, information_root: Array) -> Array:
    """The trace of the hat matrix."""
    if penalty is None:
        return rank
    stacked = information_root.reshape(len(penalty), -1, len(information_root))
    own = penalty.diagonal()

    def coupled(matrix: Array, stacked: Array) -> Array:
        return (einsum("pj,jkq->pkq", matrix, stacked) * stacked).sum()

    # A ridge is spared the product of two matrices.
    rest = penalty - xp.diag(own)
    return rank - (own * (stacked**2).sum((1, 2))).sum() - if_needed(rest.any(), coupled, rest, stacked)


def predictor_at(objective: Objective, theta: Array, solution: Solution) -> Array:
    """η, whose value the solver has already found."""
    return with_value(lambda: objective.predictor(theta), objective.where_live(solution.eta, objective.baseline))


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
        """The family with whatever was estimated of it, the solution, and the new position and scratch."""
        family, solution = self.search(problem, solver, position)
        return family, solution, solution.theta, None

    def search(self, problem: Problem, solver: Solver, start: Array | None) -> tuple[Family, Solution]:
        return problem.objective.family, solve(problem.objective, solver, start, problem.valid, self.effort.thorough)

    def find(self, problem: Problem, solver: Solver, start: Array | None) -> tuple[Family, Solution]:
        base, position = self.begin(problem, solver, start)
        return self.advance(problem, solver, base, position, self.scratch(base))[:2]

    def optimum(self, problem: Problem, solution: Solution) -> tuple[Family, Array]:
        return problem.objective.family, implicit.optimum(problem.objective, solution.theta, solution.root)

    def attach(self, problem: Problem, solution: Solution) -> Attached:
        """`problem` has the objective at its limit, with no live rows if the model failed."""
        family, theta = self.optimum(problem, solution)
        objective = problem.objective._replace(family=family, barrier=None)
        theta = hold_unless(problem.valid, theta)
        root = solution.information_root
        if not on_host(root):
            information = objective.information(predictor_at(objective, theta, solution))
            root = hold_unless(problem.valid, implicit.inverse_root(information, root))
        rank = (~solution.aliased).sum(dtype=theta.dtype) * theta.shape[1]
        return Attached(family, theta, root, degrees_of_freedom(rank, objective.penalty, root))
