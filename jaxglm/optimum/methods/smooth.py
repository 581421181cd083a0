"""The plain method: the minimum of the objective."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxglm.algebra import Factorisation, QuadraticForm
from jaxglm.backend import Array, epsilon, xp
from jaxglm.backend.autodiff import hold_unless, ratio, stop_gradient, with_value
from jaxglm.families import Family
from jaxglm.objective import Objective, Problem, at_baseline
from jaxglm.optimum import implicit
from jaxglm.optimum.compile_options import CompileOptions
from jaxglm.optimum.solution import Solution, solve
from jaxglm.penalties import Penalty
from jaxglm.solvers import Solver


class Attached(NamedTuple):
    """A solution's estimates as differentiable functions of the problem."""

    family: Family
    theta: Array
    information: Any
    """The expected Hessian's `Factorisation`, with any m parameters of the family last. `None` under an ℓ₁ penalty."""
    rank: Array
    """The effective number of coefficients."""
    at_bound: Array
    """(P,)."""
    strengths: Array | None = None
    """Those that were estimated."""


def degrees_of_freedom(rank: Array, penalty: QuadraticForm | None, information: Factorisation, size: int) -> Array:
    """The trace of the hat matrix, for `size` coefficients of which `rank` are free."""
    if penalty is None:
        return rank
    root = information.inverse_root()[:size]
    return rank - (root * penalty.times(root)).sum()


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
    if (region := objective.region) is None:
        return objective, 0
    shift = with_value(lambda: region.drag(theta[:, 0])[:, None], xp.zeros_like(theta))
    offset = with_value(lambda: objective.offset + objective.product(shift), objective.offset)
    linear = objective.penalty_gradient(shift) + (0 if objective.linear_term is None else objective.linear_term)
    return objective._replace(rows=objective.rows._replace(offset=offset), linear_term=linear), shift


@dataclass(frozen=True)
class Method:
    """How a problem is solved, and how its solution depends on it. A penalty names its own.

    Only `attach` and `penalty_value` are ever differentiated.
    """

    options: CompileOptions

    @staticmethod
    def check_family(family: Family) -> None:
        """Raise unless the method suits it."""

    def solve(self, problem: Problem, solver: Solver, start: Array | None) -> Solution:
        near, remedies = problem.start_eta is not None, self.options.remedies
        return solve(problem.objective, solver, start, problem.valid, remedies, near, problem.start_eta)

    def init_path(self, problem: Problem, solver: Solver, start: Array | None) -> tuple[Any, Any]:
        """Set up once for all strengths of the penalty. Returns what they share, and the state for the first."""
        return None, xp.full(problem.objective.shape, xp.nan, problem.objective.baseline) if start is None else start

    def advance(self, problem: Problem, solver: Solver, shared: Any, state: Any) -> tuple[Solution, Any]:
        """The solution at the next strength of a path, and the state after it."""
        solution = self.solve(problem, solver, state)
        return solution, solution.theta

    def strength_range(self, problem: Problem, shared: Any, state: Any) -> tuple[Array, Array]:
        """The ends of a path: where the penalised directions hold 0.01 degrees of freedom, and lose 1e-4 each."""
        objective = problem.objective
        assert objective.penalty is not None
        mean, variance = objective.design.moments(objective.rows.weights)
        squares = variance if objective.scaling.intercept else variance + mean**2
        spreads = xp.sqrt(at_baseline(objective)[0].curvature * squares)
        stiffness = xp.eigvalsh(ratio(objective.penalty.matrix(), spreads * spreads[:, None]))
        stiff = stiffness > len(stiffness) * epsilon(stiffness) * stiffness.max()
        return 100 * xp.where(stiff, 1 / stiffness, 0).sum(), 1e-4 / stiffness.max()

    def penalty_value(self, penalty: Penalty, problem: Problem, theta: Array, eta: Array) -> Array:
        """What the penalty adds to `jaxglm.loss`, for a problem that was posed without it."""
        objective = problem.objective
        return penalty.shrinkage(objective.design, objective.scaling, objective.rows.weights).value(theta)

    def optimum(self, problem: Problem, solution: Solution) -> Array:
        """The solution's θ as a function of the problem."""
        return implicit.optimum(problem.objective, solution.theta, solution.hessian)

    def attach(self, problem: Problem, solution: Solution) -> Attached:
        """`problem` has the objective at its limit, with no live rows if the model failed."""
        shifted, shift = following_bounds(problem.objective, solution.theta)
        theta = hold_unless(problem.valid, self.optimum(problem._replace(objective=shifted), solution) + shift)
        objective = problem.objective._replace(barrier=None)

        def information() -> Factorisation:
            expected = objective.information(predictor_at(objective, theta, solution))
            return hold_unless(problem.valid, solution.information.differentiable_in(expected))

        factorised, held = with_value(information, solution.information), at_bound(objective, solution)
        rank = (~solution.aliased & ~held).sum(dtype=theta.dtype) * theta.shape[1]
        rank = degrees_of_freedom(rank, objective.penalty, factorised, theta.size)
        return Attached(objective.family, theta, factorised, rank, held)
