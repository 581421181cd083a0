"""The plain method: the minimum of the objective."""

from dataclasses import dataclass

from jax import Array

from jaxglm.families import Family
from jaxglm.objective import Objective
from jaxglm.problem import Problem
from jaxglm.solvers import Solver, implicit
from jaxglm.solvers.solve import Solution, solve


@dataclass(frozen=True)
class Method:
    def find(self, problem: Problem, solver: Solver, start: Array | None, thorough: bool) -> tuple[Family, Solution]:
        """The family, with whatever was estimated of it, and the solution. Nothing here is differentiated."""
        return problem.objective.family, solve(problem.objective, solver, start, problem.valid, thorough)

    def attach(self, objective: Objective, solution: Solution, total_weight: Array) -> tuple[Family, Array]:
        """The same family and θ, as differentiable functions of the objective."""
        return objective.family, implicit.optimum(objective, solution.theta, solution.root)
