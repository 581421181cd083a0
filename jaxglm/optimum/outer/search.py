"""Newton's method for the auxiliary parameters. Each round solves for the coefficients at one trial of them."""

from typing import Any, NamedTuple

import numpy as np

from jaxglm.algebra import Factorisation, probes
from jaxglm.backend import Array, epsilon, may_be_true, select, when, while_loop, xp
from jaxglm.basics import Status, has_interior_optimum, has_optimum
from jaxglm.families.abilities import LikeliestDispersion, SeveralPeaks
from jaxglm.objective import Auxiliary, Problem
from jaxglm.optimum.driver import RUNNING, first_status
from jaxglm.optimum.outer.concentrated import Local, concentrated
from jaxglm.optimum.outer.peaks import Peak, leave_bound, look_around
from jaxglm.optimum.outer.reml import restricted, strength_limits
from jaxglm.optimum.outer.state import Limits, OuterState, Point, Trial
from jaxglm.optimum.outer.steps import Box, factorise, newton_step, secant_correction
from jaxglm.optimum.outer.with_dispersion import as_likelihood
from jaxglm.optimum.solution import AuxiliaryFit, Solution, blank, solve_in_loop
from jaxglm.solvers import Solver

#: The most rounds, and the most in which the coefficients may fail to converge.
MAX_ROUNDS, FAILURES = 200, 6

#: A gain in the whole log-likelihood below this is of no consequence.
NEGLIGIBLE = 1e-3

#: A coefficient runs off if a vanishing strength's fall by a factor of e still moves it by this share of the largest.
DRIFTING = 1e-3


def criterion(problem: Problem, values: Array, theta: Array, eta: Array, hessian: Factorisation, tol: Any = 0) -> Local:
    """That of a problem which is at these values: the concentrated objective, or with strengths among them, REML."""
    local = concentrated(problem, values, theta, eta, hessian)
    if problem.auxiliary.parts:
        return restricted(problem, values, eta, hessian, local, tol)
    return as_likelihood(problem, local) if LikeliestDispersion.of(problem.objective.family) else local


def search(problem: Problem, solver: Solver, start: Array | None, remedies: bool) -> Solution:
    """The solution at the best values of the problem's auxiliary parameters, with what was `found` of them."""
    objective, auxiliary = problem.objective, problem.auxiliary
    problem = problem._replace(objective=objective._replace(design=objective.design.cached(objective.shape[1])))
    first, low, high = (strength_limits(problem) if auxiliary.parts else auxiliary.limits).T
    index, n_obs = xp.arange(len(first), first), xp.maximum(problem.n_obs, 1)
    logarithms = index >= auxiliary.n_family
    # A strength has only as much information as its term has coefficients, however many rows there are.
    small = solver.tolerance(first) ** 2 * (xp.minimum(400 / n_obs, 1) if auxiliary.parts else 1)
    negligible = xp.maximum(NEGLIGIBLE / xp.maximum(n_obs, 1e3), 16 * small)
    limits = Limits(Box(low, high, logarithms), small, negligible, logarithms | auxiliary.joint)
    own = _Search(problem, auxiliary, solver, remedies, limits, held=index < auxiliary.n_held)

    solution, count = blank(own.solve, problem.objective, start, first), np.int32(0)
    outer = OuterState.starting(first, solution.theta, auxiliary.n_family)
    peak = Peak(xp.full_like(first, xp.nan), xp.zeros((), first), np.False_)
    state = _State(count, count, outer, peak, xp.zeros((len(first),) * 2, first), solution)
    state = while_loop(lambda state: state.outer.status == RUNNING, own.round, state)
    return own.finish(state.outer, state.solution)


class _State(NamedTuple):
    rounds: Array
    failures: Array
    outer: OuterState
    peak: Peak
    correction: Array
    """What secants have added to REML's Hessian."""
    solution: Solution
    """That of the last trial."""


class _Search(NamedTuple):
    problem: Problem
    auxiliary: Auxiliary
    solver: Solver
    remedies: bool
    limits: Limits
    held: Array

    @property
    def noise(self) -> float:
        """The share of a curvature's terms that rounding may leave of it."""
        eps = epsilon(self.limits.box.low)
        return eps**0.6 if self.problem.objective.family.user_defined else 64 * eps

    def solve(self, values: Array, theta: Array, near: bool = False) -> Solution:
        objective, start = self.problem.at(values).objective, theta if may_be_true(~xp.isnan(theta).any()) else None
        typical = None
        if start is not None and objective.family.user_defined:
            # A user's domain may move with the parameters, and leave the baseline behind.
            typical = xp.where(xp.isnan(theta).any(), objective.baseline, objective.predictor(theta))
        valid = self.problem.valid
        return solve_in_loop(objective, self.solver, start, valid, self.remedies, near=near, typical=typical)

    def _place(self, trial: Trial, point: Point) -> tuple[Array, Array]:
        (values, theta), region = trial.place(point, self.limits.box), self.problem.objective.region
        return values, theta if region is None else region.project(theta.T).T

    def _solve_if_defined(self, values: Array, theta: Array, fresh: Array, last: Solution) -> tuple[Solution, Array]:
        """The solution, unless the parameters have left the loss's domain, where the solver would search in vain."""
        family, may_leave = self.problem.objective.family, self.auxiliary.joint

        def solved() -> Solution:
            # A θ that is not checked below may be outside the link's domain, and the solver then looks for another.
            solution = self.solve(values, theta, near=not may_be_true(fresh) and (may_leave or not family.bounded))
            return solution._replace(n_iter=solution.n_iter + last.n_iter)

        if not may_leave:
            return solved(), np.True_
        objective = self.problem.at(values).objective
        defined = fresh | xp.isfinite(objective.mean(objective.losses(objective.predictor(theta))))
        return when(defined, solved, last), defined

    def round(self, state: _State) -> _State:
        outer, limits, family = state.outer, self.limits, self.problem.objective.family
        before, fresh, box = outer.point, outer.trial.fresh, limits.box
        values, theta = self._place(outer.trial, before)
        solution, defined = self._solve_if_defined(values, theta, fresh, state.solution)
        problem = self.problem.at(values)
        objective = problem.objective.at_limit(solution.gone, solution.freed)
        eta, tol = objective.where_live(solution.eta, objective.baseline), self.solver.tolerance(values)
        local = criterion(problem._replace(objective=objective), values, solution.theta, eta, solution.hessian, tol)

        correction, corrected = state.correction, local
        if self.auxiliary.parts:
            near = ~fresh & (xp.where(box.logarithms, xp.abs(values - before.values), 0).max() < 0.7)
            correction, corrected = secant_correction(correction, before.local, local, values - before.values, near)
        step = newton_step(corrected, values, box, self.held | (outer.running != 0), limits.negligible, self.noise)
        point = Point(values, solution.theta, solution.hessian.inverse_diagonal().reshape(theta.shape), local, step)

        # A user's family may start so badly that the coefficients converge only once its parameters have moved.
        failed, strict = defined & ~has_optimum(solution.status), not family.user_defined or self.solver.fixed_steps
        fatal = (failed & ((fresh & strict) | (state.failures >= FAILURES))) | (solution.status < 0) | ~problem.valid
        sound = defined & xp.isfinite(local.value + step.decrement + step.step.sum())
        lower = local.value <= before.local.value + before.local.noise + local.noise
        accepted, exhausted = fatal | fresh | (sound & lower & ~(failed & strict)), state.rounds >= MAX_ROUNDS
        ahead = outer.advance(point, limits, xp.isnan(state.peak.values)), correction
        outer, correction = select(accepted, ahead, (outer.retreat(exhausted), state.correction))

        peak = state.peak
        if SeveralPeaks.of(family):
            outer = leave_bound(outer, box, objective, eta, self.auxiliary.n_family, state.rounds == 0)
            if not self.auxiliary.parts:
                outer, peak = look_around(outer, peak, box, objective, eta)
        status = first_status(
            (fatal | (failed & (outer.status != RUNNING)), solution.status),
            (fresh & ~sound, Status.STALLED),
            (exhausted & accepted & (outer.status != Status.CONVERGED), Status.MAX_ITER),
            otherwise=outer.status,
        )
        counts = state.rounds + defined, state.failures + failed
        return _State(*counts, outer._replace(status=status), peak, correction, solution)

    def finish(self, outer: OuterState, solution: Solution) -> Solution:
        point, objective = outer.point, self.problem.objective
        # The last step is taken too. It only corrects the last digits, so it needs no round of its own.
        tiny = (outer.status == Status.CONVERGED) & (point.step.decrement <= self.limits.small)
        short = xp.abs(point.step.step) < self.limits.box.reach(point.values) / 400
        last = self._place(Trial.along(short.astype(point.values.dtype), xp.zeros_like(short)), point)
        values, theta = select(tiny & has_interior_optimum(solution.status), last, (point.values, solution.theta))
        found = self._verdict(outer, values)
        drift = self._drift(outer, found)
        status = first_status(
            (outer.status != Status.CONVERGED, outer.status),
            ((found.diverging.any() | drift.any()) & has_interior_optimum(solution.status), Status.SEPARATED),
            otherwise=solution.status,
        )
        eta = solution.eta + objective.product(theta - solution.theta)
        solution = solution._replace(theta=theta, eta=eta, status=status, found=found)
        if not (self.auxiliary.joint or self.auxiliary.parts) or not may_be_true(drift.any()):
            return solution
        moved = objective.scaling.to_params(objective.family.coding.decode(drift)) != 0
        open_ = solution.limit_probes + probes.mix(drift.reshape(-1, 1), objective.scaling)
        return solution._replace(diverging=solution.diverging | moved, limit_probes=open_)

    def _drift(self, outer: OuterState, found: AuxiliaryFit) -> Array:
        """How the coefficients run off: with parameters of the family, or on separated data as a strength vanishes."""
        drift, point, box = xp.where(found.diverging.any(), outer.drift, 0), outer.point, self.limits.box
        if not self.auxiliary.parts:
            return drift
        sunk = ((outer.running < 0) | (point.values <= box.low)) & (point.values > self.auxiliary.limits[:, 1])
        own = -point.follow((sunk & box.logarithms).astype(drift.dtype))
        return drift + xp.where(xp.abs(own) > DRIFTING * xp.abs(point.theta).max(), own, 0)

    def _verdict(self, outer: OuterState, values: Array) -> AuxiliaryFit:
        local, box, count = outer.point.local, self.limits.box, self.auxiliary.n_family
        running, bounded = outer.running != 0, xp.isfinite(box.ahead(outer.running))
        at_bound, diverging = (values <= box.low) | (values >= box.high) | (running & bounded), running & ~bounded
        free, noise = ~(at_bound | diverging | self.held), self.noise
        if self.problem.objective.family.user_defined:
            # Along a curved valley, what is left of the gradient leaves as much curvature.
            noise = noise + 10 * xp.sqrt(xp.minimum(outer.point.step.decrement, self.limits.small))
        _, pivots, kept = factorise(local.hessian, free, noise * local.sizes)
        free, aliased = kept & (pivots > 0), free & ~kept & (outer.status == Status.CONVERGED)
        root = local.information
        if count:
            vectors, pivots, kept = factorise(local.information, free[:count], xp.zeros(count, values))
            root = xp.where(kept & (pivots > 0), vectors * xp.rsqrt(pivots), 0)
        aliased, at_bound, diverging = aliased[:count], at_bound[:count], diverging[:count]
        return AuxiliaryFit(values, free, aliased, at_bound, diverging, local.follow[:, :count], root)
