"""Newton's method on a criterion of the unknowns. Each round solves for the coefficients at one trial of them."""

from typing import Any, NamedTuple

import numpy as np

from jaxglm.algebra import probes
from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.control import possibly, select, when, while_loop
from jaxglm.basics.precision import epsilon
from jaxglm.basics.status import Status, arrived, settled
from jaxglm.objective.posing import Problem
from jaxglm.objective.unknowns import Unknowns
from jaxglm.optimum.driver import RUNNING, first_status
from jaxglm.optimum.outer.concentrated import Local, concentrated
from jaxglm.optimum.outer.course import Course, Limits, Point, Trial
from jaxglm.optimum.outer.likelihood import as_likelihood
from jaxglm.optimum.outer.peaks import Peak, leave_bound, look_around
from jaxglm.optimum.outer.reml import restricted, strength_limits
from jaxglm.optimum.outer.steps import Box, factorise, newton_step, secant_correction
from jaxglm.optimum.solution import Found, Solution, blank, solve
from jaxglm.solvers import Solver

#: The most rounds, and the most in which the coefficients may fail to converge.
MAX_ROUNDS, FAILURES = 200, 6

#: A gain in the whole log-likelihood below this is of no consequence.
NEGLIGIBLE = 1e-3

#: A coefficient runs off if a vanishing strength's fall by a factor of e still moves it by this share of the largest.
DRIFTING = 1e-3


def criterion(problem: Problem, values: Array, theta: Array, eta: Array, root: Array, tol: Any = 0) -> Local:
    """That of a problem which is at these values: the concentrated objective, or with strengths among them, REML."""
    local = concentrated(problem, values, theta, eta, root)
    if problem.unknowns.parts:
        return restricted(problem, values, eta, root, local, tol)
    return as_likelihood(problem, local) if problem.objective.family.maximises_dispersion else local


def search(problem: Problem, solver: Solver, start: Array | None, thorough: bool) -> Solution:
    """The solution at the best values of the problem's unknowns, with what was `found` of them."""
    objective, unknowns = problem.objective, problem.unknowns
    problem = problem._replace(objective=objective._replace(design=objective.design.cached(objective.shape[1])))
    first, low, high = (strength_limits(problem) if unknowns.parts else unknowns.limits).T
    index, n_obs = xp.arange(len(first), first), xp.maximum(problem.n_obs, 1)
    logarithms = index >= unknowns.n_numbers
    # A strength has only as much information as its term has coefficients, however many rows there are.
    small = solver.tolerance(first) ** 2 * (xp.minimum(400 / n_obs, 1) if unknowns.parts else 1)
    negligible = xp.maximum(NEGLIGIBLE / xp.maximum(n_obs, 1e3), 16 * small)
    limits = Limits(Box(low, high, logarithms), small, negligible, logarithms | (not objective.family.orthogonal))
    # The intercept is fitted in place of a number that is a level of η.
    held = (index == 0) & ~logarithms & objective.family.replaces_intercept
    own = _Search(problem, unknowns, solver, thorough, limits, held)

    solution, count = blank(own.solve, problem.objective, start, first), np.int32(0)
    course = Course.starting(first, solution.theta, unknowns.n_numbers)
    peak = Peak(xp.full_like(first, xp.nan), xp.zeros((), first), np.False_)
    state = _State(count, count, course, peak, xp.zeros((len(first),) * 2, first), solution)
    state = while_loop(lambda state: state.course.status == RUNNING, own.round, state)
    return own.finish(state.course, state.solution)


class _State(NamedTuple):
    rounds: Array
    failures: Array
    course: Course
    peak: Peak
    correction: Array
    """What secants have added to REML's Hessian."""
    solution: Solution
    """That of the last trial."""


class _Search(NamedTuple):
    problem: Problem
    unknowns: Unknowns
    solver: Solver
    thorough: bool
    limits: Limits
    held: Array

    @property
    def noise(self) -> float:
        """The share of a curvature's terms that rounding may leave of it."""
        eps = epsilon(self.limits.box.low)
        return 64 * eps if self.problem.objective.family.transparent else eps**0.6

    def solve(self, values: Array, theta: Array, near: bool = False) -> Solution:
        objective, start = self.problem.at(values).objective, theta if possibly(~xp.isnan(theta).any()) else None
        typical = None
        if start is not None and not objective.family.transparent:
            # A user's domain may move with the numbers, and leave the baseline behind.
            typical = xp.where(xp.isnan(theta).any(), objective.baseline, objective.predictor(theta))
        return solve(objective, self.solver, start, self.problem.valid, self.thorough, near=near, typical=typical)

    def _place(self, trial: Trial, point: Point) -> tuple[Array, Array]:
        (values, theta), region = trial.place(point, self.limits.box), self.problem.objective.region
        return values, theta if region is None else region.project(theta.T).T

    def _solve_if_defined(self, values: Array, theta: Array, fresh: Array, last: Solution) -> tuple[Solution, Array]:
        """The solution, unless the numbers have left the loss's domain, where the solver would search in vain."""

        family = self.problem.objective.family
        may_leave = bool(self.unknowns.places) and not family.orthogonal

        def solved() -> Solution:
            # A θ that is not checked below may be outside the link's domain, and the solver then looks for another.
            solution = self.solve(values, theta, near=not possibly(fresh) and (may_leave or not family.bounded))
            return solution._replace(n_iter=solution.n_iter + last.n_iter)

        if not may_leave:
            return solved(), np.True_
        objective = self.problem.at(values).objective
        defined = fresh | xp.isfinite(objective.mean(objective.losses(objective.predictor(theta))))
        return when(defined, solved, last), defined

    def round(self, state: _State) -> _State:
        course, limits, family = state.course, self.limits, self.problem.objective.family
        before, fresh, box = course.point, course.trial.fresh, limits.box
        values, theta = self._place(course.trial, before)
        solution, defined = self._solve_if_defined(values, theta, fresh, state.solution)
        problem = self.problem.at(values)
        objective = problem.objective.at_limit(solution.gone, solution.freed)
        eta, tol = objective.where_live(solution.eta, objective.baseline), self.solver.tolerance(values)
        local = criterion(problem._replace(objective=objective), values, solution.theta, eta, solution.root, tol)

        correction, corrected = state.correction, local
        if self.unknowns.parts:
            near = ~fresh & (xp.where(box.logarithms, xp.abs(values - before.values), 0).max() < 0.7)
            correction, corrected = secant_correction(correction, before.local, local, values - before.values, near)
        step = newton_step(corrected, values, box, self.held | (course.running != 0), limits.negligible, self.noise)
        point = Point(values, solution.theta, (solution.root**2).sum(1).reshape(theta.shape), local, step)

        # A family of the user's own may start so badly that the coefficients converge only once its numbers have moved.
        failed, strict = defined & ~arrived(solution.status), family.transparent or self.solver.textbook
        fatal = (failed & ((fresh & strict) | (state.failures >= FAILURES))) | (solution.status < 0) | ~problem.valid
        sound = defined & xp.isfinite(local.value + step.decrement + step.step.sum())
        lower = local.value <= before.local.value + before.local.noise + local.noise
        accepted, exhausted = fatal | fresh | (sound & lower & ~(failed & strict)), state.rounds >= MAX_ROUNDS
        ahead = course.advance(point, limits, xp.isnan(state.peak.values)), correction
        course, correction = select(accepted, ahead, (course.retreat(exhausted), state.correction))

        course, peak = leave_bound(course, box, objective, eta, self.unknowns.n_numbers, state.rounds == 0), state.peak
        if not self.unknowns.parts:
            course, peak = look_around(course, peak, box, objective, eta)
        status = first_status(
            (fatal | (failed & (course.status != RUNNING)), solution.status),
            (fresh & ~sound, Status.STALLED),
            (exhausted & accepted & (course.status != Status.CONVERGED), Status.MAX_ITER),
            otherwise=course.status,
        )
        counts = state.rounds + defined, state.failures + failed
        return _State(*counts, course._replace(status=status), peak, correction, solution)

    def finish(self, course: Course, solution: Solution) -> Solution:
        point, objective = course.point, self.problem.objective
        # The last step is taken too. It only corrects the last digits, so it needs no round of its own.
        tiny = (course.status == Status.CONVERGED) & (point.step.decrement <= self.limits.small)
        short = xp.abs(point.step.step) < self.limits.box.reach(point.values) / 400
        last = self._place(Trial.along(short.astype(point.values.dtype), xp.zeros_like(short)), point)
        values, theta = select(tiny & settled(solution.status), last, (point.values, solution.theta))
        found = self._verdict(course, values)
        drift = self._drift(course, found)
        status = first_status(
            (course.status != Status.CONVERGED, course.status),
            ((found.diverging.any() | drift.any()) & settled(solution.status), Status.SEPARATED),
            otherwise=solution.status,
        )
        eta = solution.eta + objective.product(theta - solution.theta)
        solution = solution._replace(theta=theta, eta=eta, status=status, found=found)
        if (objective.family.orthogonal and not self.unknowns.parts) or not possibly(drift.any()):
            return solution
        moved = objective.scaling.to_params(objective.family.decode(drift)) != 0
        open_ = solution.limit_probes + probes.mix(drift.reshape(-1, 1), objective.scaling)
        return solution._replace(diverging=solution.diverging | moved, limit_probes=open_)

    def _drift(self, course: Course, found: Found) -> Array:
        """How the coefficients run off: with numbers of the family, or on separated data as a strength vanishes."""
        drift, point, box = xp.where(found.diverging.any(), course.drift, 0), course.point, self.limits.box
        if not self.unknowns.parts:
            return drift
        sunk = ((course.running < 0) | (point.values <= box.low)) & (point.values > self.unknowns.limits[:, 1])
        own = -point.follow((sunk & box.logarithms).astype(drift.dtype))
        return drift + xp.where(xp.abs(own) > DRIFTING * xp.abs(point.theta).max(), own, 0)

    def _verdict(self, course: Course, values: Array) -> Found:
        local, box, count = course.point.local, self.limits.box, self.unknowns.n_numbers
        running, bounded = course.running != 0, xp.isfinite(box.ahead(course.running))
        at_bound, diverging = (values <= box.low) | (values >= box.high) | (running & bounded), running & ~bounded
        free, noise = ~(at_bound | diverging | self.held), self.noise
        if not self.problem.objective.family.transparent:
            # Along a curved valley, what is left of the gradient leaves as much curvature.
            noise = noise + 10 * xp.sqrt(xp.minimum(course.point.step.decrement, self.limits.small))
        _, pivots, kept = factorise(local.hessian, free, noise * local.sizes)
        free, aliased = kept & (pivots > 0), free & ~kept & (course.status == Status.CONVERGED)
        root = local.information
        if count:
            vectors, pivots, kept = factorise(local.information, free[:count], xp.zeros(count, values))
            root = xp.where(kept & (pivots > 0), vectors * xp.rsqrt(pivots), 0)
        return Found(values, free, aliased[:count], at_bound[:count], diverging[:count], local.follow[:, :count], root)
