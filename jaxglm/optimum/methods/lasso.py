"""The lasso and the elastic net.

The columns without an ℓ₁ or ridge term are fitted first, by the ordinary solver. Only they can be aliased or diverge,
and their fit is where a path begins. With the signs and the active constraints fixed the problem is smooth, which gives
its derivatives.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxglm.algebra import Face, zeroed_unless_finite
from jaxglm.algebra.active_set import excess
from jaxglm.backend import Array, may_be_true, static_size, when, xp
from jaxglm.backend.autodiff import custom_jvp, partial_jvp, ratio, stop_gradient, with_value
from jaxglm.basics import Status
from jaxglm.families import Family
from jaxglm.families.coding import coded
from jaxglm.objective import Objective, Problem, at_baseline
from jaxglm.optimum import implicit
from jaxglm.optimum.driver import CROWDED, RUNNING, UNFINISHED, first_status
from jaxglm.optimum.methods.smooth import Attached, Method, at_bound, degrees_of_freedom, following_bounds
from jaxglm.optimum.separation import run_off
from jaxglm.optimum.solution import Solution, solve
from jaxglm.optimum.starts.default import unless_far_off
from jaxglm.optimum.working_set import Point, Shared, WorkingSet, descend, most_wanted
from jaxglm.penalties import Shrinkage
from jaxglm.solvers import Solver


class Base(NamedTuple):
    """The fit of the unpenalised columns."""

    shared: Shared
    solution: Solution
    """With a row for every column."""


class PathState(NamedTuple):
    point: Point
    guess: Array
    """The θ at the next strength, if it goes on changing as it did."""
    working: WorkingSet


def _unpenalised(shrinkage: Shrinkage) -> Array:
    return (shrinkage.l1 == 0) & (shrinkage.ridge == 0)


def _centred(family: Family, theta: Array, shrinkage: Shrinkage) -> Array:
    """θ with each unpenalised column's coefficients summing to zero, where only their differences matter."""
    return theta - _unpenalised(shrinkage)[:, None] * theta.mean(1, keepdims=True) if family.redundant else theta


@dataclass(frozen=True)
class LassoMethod(Method):
    def solve(self, problem: Problem, solver: Solver, start: Array | None) -> Solution:
        return self.advance(problem, solver, *self.init_path(problem, solver, start))[0]

    def init_path(self, problem: Problem, solver: Solver, start: Array | None) -> tuple[Base, PathState]:
        objective, free, region = problem.objective, _unpenalised(problem.shrinkage), problem.objective.region
        objective = first = objective._replace(design=objective.design.by_columns())
        used = free
        if region is not None:
            # The other columns are held as near to zero as their bounds allow.
            nearest = region.project(xp.zeros_like(region.low))
            first = objective._replace(region=region.holding(~free, nearest))
            used = free | region.chained | (nearest != 0)
        index = most_wanted(used, static_size(used.sum(), min(self.capacity, self.options.unpenalised)))
        family, blocks = coded(objective.family, "centred"), problem.shrinkage.take(index).blocks
        part = first.take_columns(index)._replace(family=family, penalty=blocks)
        part = part._replace(fitted=xp.broadcast_to(used[index, None], part.shape))
        found = solve(part, solver, None, problem.valid & (used.sum() <= self.capacity), self.options.remedies)

        def placed(values: Array) -> Array:
            return xp.set_at(xp.zeros((len(free), *values.shape[1:]), values), index, values)

        theta, aliased = placed(part.family.coding.decode(found.theta)), placed(found.aliased) & free
        solution = found._replace(
            status=first_status((problem.valid & (used.sum() > self.capacity), CROWDED), otherwise=found.status),
            aliased=aliased,
            dependent=None if found.dependent is None else placed(found.dependent) & free,
            diverging=placed(found.diverging),
            freed=None if found.freed is None else placed(found.freed),
            escape=placed(part.family.coding.decode(found.escape)),
            hessian=None,
            information=None,
            barrier=None,
            span_probes=placed(found.span_probes),
            limit_probes=None,
        )
        limit, units = objective.at_limit(found.gone, solution.freed), at_baseline(objective)[0]
        if start is not None:
            start = xp.where(aliased[:, None], 0, start) if limit.region is None else limit.region.project(start.T).T
            roomy = (2 * (start != 0).any(1).sum() <= self.capacity) | (self.capacity == len(free))
            theta = xp.where(roomy, unless_far_off(limit, start, theta), theta)
        norms = xp.sqrt(objective.design.squares(objective.rows.weights) * units.curvature)
        base = Base(Shared(limit, units, norms, ~aliased), solution._replace(theta=None, eta=None))
        return base, PathState(Point.at(limit, theta), theta, WorkingSet.empty(limit, self.capacity))

    def strength_range(self, problem: Problem, base: Base, state: PathState) -> tuple[Array, Array]:
        """From the strength at which the first column enters to 1e-4 of it, or 1e-2 with more columns than rows."""
        shrinkage, gradient, curvatures = problem.shrinkage, state.point.gradient, base.shared.norms**2
        if (region := problem.objective.region) is not None:
            gradient = excess(state.point.theta, gradient, xp.zeros_like(gradient), region, curvatures)
        high = ratio(xp.abs(gradient).max(1), shrinkage.l1).max()
        if shrinkage.quadratic is not None:
            # With no ℓ₁ part at all nothing ever enters, so start where the ridge leaves the model nearly constant.
            high = xp.where(shrinkage.l1.any(), high, 100 * ratio(curvatures, shrinkage.ridge).sum())
        wide = problem.n_obs < len(gradient) - problem.objective.scaling.intercept
        return high, high * xp.where(wide, 1e-2, 1e-4)

    def advance(self, problem: Problem, solver: Solver, base: Base, state: PathState) -> tuple[Solution, PathState]:
        first, objective = base.solution, problem.objective
        status = xp.where((first.status == UNFINISHED) | (first.status == CROWDED), first.status, RUNNING)
        status = xp.where(problem.valid, status, Status.INVALID_INPUT)
        tol = solver.tolerance(state.point.theta)
        limits = self.capacity, solver.max_iter, tol
        point, working, status, steps = descend(base.shared, problem.shrinkage, *state, *limits, status)
        theta, eta, escape = _centred(objective.family, point.theta, problem.shrinkage), point.eta, first.escape
        separated = first.diverging.any()
        if problem.intact is not None and may_be_true(~objective.rows.live.all()):
            # Only derivatives in the weights need η in the absent rows.
            eta = objective.where_live(eta, objective.with_offset(base.shared.objective.product(theta)))
        if first.gone is not None:

            def at_the_limit() -> tuple[Array, Array]:
                escape = run_off(objective, first.gone, first.freed, first.escape, theta)
                return base.shared.objective.where_live(eta, objective.predictor(theta + escape)), escape

            eta, escape = when(separated, at_the_limit, (eta, escape))
        status = xp.where(separated & (status == Status.CONVERGED), Status.SEPARATED, status)
        if self.options.last:
            status = xp.where(status == CROWDED, Status.STALLED, status)
        solution = first._replace(theta=theta, eta=eta, status=status, n_iter=xp.maximum(steps, 1), escape=escape)
        guess = 2 * point.theta - state.point.theta
        guess = xp.where(guess * point.theta > 0, guess, 0) if objective.region is None else point.theta
        return solution, PathState(point, guess, working)

    @property
    def capacity(self) -> int:
        return self.options.capacities[0]

    def attach(self, problem: Problem, solution: Solution) -> Attached:
        objective, shrinkage, theta = problem.objective, problem.shrinkage, solution.theta
        free = ((theta != 0) | (shrinkage.l1 == 0)[:, None]) & ~solution.aliased[:, None]
        if objective.family.redundant:
            # Without a ridge, adding a constant to all of a column's coefficients changes nothing.
            loose = free.all(1) & (shrinkage.quadratic is None or shrinkage.quadratic.diagonal() == 0)
            free = xp.set_at(free, (slice(None), 0), free[:, 0] & ~loose)
        held, region, used = at_bound(objective, solution), objective.region, free.any(1)
        if region is not None:
            used = used | region.chained | (theta[:, 0] != 0)
            objective = objective._replace(region=region._replace(spare=solution.aliased))
        rank = objective.face(theta, free.ravel()).free.sum(dtype=theta.dtype)

        def on_the_face() -> tuple[Array, Array]:
            """θ and the degrees of freedom, from the smooth problem of the columns in use."""
            index = most_wanted(used, static_size(used.sum(), self.capacity))
            own = shrinkage.take(index)
            linear = own.l1[:, None] * xp.sign(theta[index])
            part = objective.take_columns(index)._replace(penalty=own.quadratic, linear_term=linear)
            face = stop_gradient(part).face(theta[index], free[index].ravel())
            shifted, shift = following_bounds(part, theta[index])
            chosen = _optimum(shifted, theta[index], face) + shift
            whole = _centred(objective.family, xp.set_at(theta, index, chosen), shrinkage)
            if own.quadratic is None:
                return whole, rank
            expected = part.information(part.predictor(chosen))
            information = stop_gradient(expected).factorise(face, True).differentiable_in(expected)
            return whole, degrees_of_freedom(rank, part.penalty, information, chosen.size)

        # Without a quadratic part, only derivatives need that problem.
        attached = with_value(on_the_face, (theta, rank)) if shrinkage.quadratic is None else on_the_face()
        return Attached(objective.family, attached[0], None, attached[1], held)


@custom_jvp
def _optimum(objective: Objective, theta: Array, face: Face) -> Array:
    """As `implicit.optimum`, but the Hessian is formed only if a derivative is taken."""
    return theta


@_optimum.defjvp_with_zeros
def _optimum_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    objective = primals[0]
    fixed, theta, face = stop_gradient(primals)
    hessian = zeroed_unless_finite(fixed.hessian(fixed.predictor(theta)).factorise(face, True, fixed.scaling))
    return partial_jvp(lambda objective: implicit.optimum(objective, theta, hessian), objective, tangents[0])
