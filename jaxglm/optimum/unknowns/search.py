"""Newton's method on a criterion of the unknowns. Each round solves for the coefficients at one trial of them.

A trial that is no better than the last point gives way to a shorter step. Steps that go on without shrinking are
stretched. If they still do once there is nothing left to gain, their numbers have no finite optimum, and are held.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.autodiff import ratio
from jaxglm.basics.control import possibly, select, when, while_loop
from jaxglm.basics.precision import dot, epsilon
from jaxglm.basics.status import Status, arrived
from jaxglm.objective.posing import Problem
from jaxglm.optimum.driver import RUNNING, first_status
from jaxglm.optimum.solution import Solution, blank, solve
from jaxglm.optimum.unknowns.profile import Local, profile
from jaxglm.optimum.unknowns.reml import restricted, strength_limits
from jaxglm.optimum.unknowns.steps import Box, Step, newton_step
from jaxglm.solvers import Solver

MAX_ROUNDS = 200

#: A step is stretched by at most this, and a rejected one is cut by this.
MAX_PACE, CUT = 6.0, 4.0

#: A gain in the whole log-likelihood below this is of no consequence.
NEGLIGIBLE = 1e-3

#: In so many rounds the coefficients may fail to converge.
FAILURES = 6


def criterion(problem: Problem, values: Array, theta: Array, eta: Array, root: Array, tol: Any = 0) -> Local:
    """The profile of a problem that is at these values, or where strengths are among them, its REML."""
    local = profile(problem, values, theta, eta, root)
    assert problem.unknowns is not None
    return restricted(problem, values, eta, root, local, tol) if problem.unknowns.parts else local


class Point(NamedTuple):
    """The last trial that was accepted."""

    values: Array
    theta: Array
    local: Local
    step: Step
    correction: Array
    """What secants have added to an approximate Hessian, in units of its diagonal."""


class Trial(NamedTuple):
    """How the next trial is made from that point."""

    pace: Array
    """Each number's multiple of the step."""
    jumps: Array
    """The numbers that go straight to their bound."""
    elsewhere: Array
    """Unless it is NaN, a place to go to instead, and to accept as it is."""
    last: Array
    """Whether the search ends there."""


class Peak(NamedTuple):
    """The first that was found, while others are looked for."""

    values: Array
    value: Array
    probing: Array


class State(NamedTuple):
    rounds: Array
    failures: Array
    status: Array
    point: Point
    trial: Trial
    walled: Array
    """The numbers whose bound has been tried."""
    streak: Array
    """For how many steps each has gone on in one direction without slowing."""
    running: Array
    """Those that run off: 1 upwards, and −1 downwards."""
    drift: Array
    """(P, K): how the coefficients run off with them."""
    peak: Peak
    solution: Solution


class Search(NamedTuple):
    """What stays the same through a search."""

    problem: Problem
    solver: Solver
    thorough: bool
    box: Box
    held: Array
    small: Array
    """A decrement at which it has converged."""
    negligible: Array
    """One that makes no difference to any statistic."""

    @classmethod
    def run(cls, problem: Problem, solver: Solver, start: Array | None, thorough: bool) -> tuple["Search", State]:
        unknowns, objective = problem.unknowns, problem.objective
        assert unknowns is not None
        objective = objective._replace(design=objective.design.cached(objective.shape[1]))
        problem = problem._replace(objective=objective)
        first, low, high = (strength_limits(problem) if unknowns.parts else unknowns.limits).T
        index, n_obs = xp.arange(len(first), first), xp.maximum(problem.n_obs, 1)
        # The intercept is fitted in place of a number that is a level of η.
        held = (index == 0) & (objective.family.replaces_intercept and unknowns.n_numbers > 0)
        # A strength has only as much information as its term has coefficients, however many rows there are.
        small = solver.tolerance(first) ** 2 * (xp.minimum(400 / n_obs, 1) if unknowns.parts else 1)
        negligible = xp.maximum(NEGLIGIBLE / xp.maximum(n_obs, 1e3), 16 * small)
        search = cls(problem, solver, thorough, Box(low, high, index >= unknowns.n_numbers), held, small, negligible)
        return search, while_loop(lambda state: state.status == RUNNING, search.round, search.begin(first, start))

    @property
    def noise(self) -> float:
        """The share of a curvature's terms that rounding may leave of it."""
        eps = epsilon(self.box.low)
        return 64 * eps if self.problem.objective.family.transparent else eps**0.6

    def solve(self, values: Array, theta: Array, near: bool = False) -> Solution:
        start = theta if possibly(~xp.isnan(theta).any()) else None
        return solve(
            self.problem.at(values).objective, self.solver, start, self.problem.valid, self.thorough, near=near
        )

    def begin(self, first: Array, start: Array | None) -> State:
        solution, zero, zeros = blank(self.solve, self.problem.objective, start, first), first[0] * 0, first * 0
        square, none, count = xp.diag(zeros), zeros != 0, self.n_numbers
        follow = xp.zeros((solution.theta.size, len(first)), first)
        local = Local(zero, zero, zeros, square, zeros, follow, square[:count, :count])
        point = Point(first, solution.theta, local, Step(zeros, zero, np.True_, none, none), square)
        trial, peak = Trial(zeros, none, first, np.False_), Peak(zeros + xp.nan, zero, np.False_)
        drift = xp.zeros_like(solution.theta)
        return State(
            np.int32(0), np.int32(0), np.int32(RUNNING), point, trial, none, zeros, zeros, drift, peak, solution
        )

    @property
    def n_numbers(self) -> int:
        assert self.problem.unknowns is not None
        return self.problem.unknowns.n_numbers

    def place(self, point: Point, trial: Trial) -> tuple[Array, Array]:
        """The trial's values, and the θ that follows them."""
        step = trial.pace * point.step.step
        values = xp.where(trial.jumps, self.box.ahead(step), self.box.moved(point.values, step))
        # θ mostly levels off, so it follows the shorter of the move and its tangent.
        tangent = xp.abs(step) * self.box.rate(point.values)
        change = dot(point.local.follow, xp.clip(values - point.values, -tangent, tangent))
        theta, region = point.theta + change.reshape(point.theta.shape), self.problem.objective.region
        theta = theta if region is None else region.project(theta.T).T
        return select(xp.isnan(trial.elsewhere).any(), (values, theta), (trial.elsewhere, point.theta))

    def round(self, state: State) -> State:
        before, family, fresh = state.point, self.problem.objective.family, ~xp.isnan(state.trial.elsewhere).any()
        values, theta = self.place(before, state.trial)
        solution, defined = self._solve_if_defined(values, theta, fresh, state.solution)
        problem = self.problem.at(values)
        limit = problem.objective.at_limit(solution.gone, solution.freed)
        eta, tol = limit.where_live(solution.eta, limit.baseline), self.solver.tolerance(values)
        local = criterion(problem._replace(objective=limit), values, solution.theta, eta, solution.root, tol)
        point = self._point(state, values, solution.theta, local, fresh)

        sound = defined & xp.isfinite(local.value + point.step.decrement + point.step.step.sum())
        # A family of the user's own may start so badly that the coefficients converge only once its numbers have moved.
        failed, strict = defined & ~arrived(solution.status), family.transparent or self.solver.textbook
        lower = local.value <= before.local.value + before.local.noise + local.noise
        accepted = fresh | (sound & lower & ~(failed & strict))
        fatal = (failed & ((fresh & strict) | (state.failures >= FAILURES))) | (solution.status < 0) | ~problem.valid
        state = state._replace(rounds=state.rounds + defined, failures=state.failures + failed, solution=solution)
        state = select(accepted | fatal, self._advance(state, point, fresh), self._retreat(state))
        state = self._among_peaks(state, limit, eta)
        status = first_status(
            (fatal | (failed & (state.status != RUNNING)), solution.status),
            (fresh & ~sound, Status.STALLED),
            ((state.status == RUNNING) & (state.rounds >= MAX_ROUNDS) & accepted, Status.MAX_ITER),
            otherwise=state.status,
        )
        return state._replace(status=status)

    def _solve_if_defined(self, values: Array, theta: Array, fresh: Array, last: Solution) -> tuple[Solution, Array]:
        """The solution, unless the numbers have left the loss's domain, where the solver would search in vain."""

        def solved() -> Solution:
            solution = self.solve(values, theta, near=not possibly(fresh))
            return solution._replace(n_iter=solution.n_iter + last.n_iter)

        objective = self.problem.at(values).objective
        if objective.family.orthogonal or not self.n_numbers:
            return solved(), np.True_
        defined = fresh | xp.isfinite(objective.mean(objective.losses(objective.predictor(theta))))
        return when(defined, solved, last), defined

    def _point(self, state: State, values: Array, theta: Array, local: Local, fresh: Array) -> Point:
        correction, corrected = state.point.correction, local
        if len(values) > self.n_numbers:
            scale = xp.sqrt(xp.abs(xp.diagonal(local.hessian)))
            moves = xp.abs(values - state.point.values) / self.box.rate(values)
            near = ~fresh & (xp.where(self.box.logarithms, moves, 0).max() < 0.7)
            correction = xp.where(near, _secant_update(state.point, values, local, scale), 0)
            corrected = local._replace(hessian=local.hessian + correction * scale * scale[:, None])
        held = self.held | (state.running != 0)
        return Point(
            values,
            theta,
            local,
            newton_step(corrected, values, self.box, held, self.negligible, self.noise),
            correction,
        )

    def _advance(self, state: State, point: Point, fresh: Array) -> State:
        """The state once a point is accepted."""
        step, before, box = point.step, state.point.step, self.box
        onward = ~fresh & step.material & (step.step * before.step > before.step**2 / 2) & (state.trial.pace >= 1)
        onward = onward & box.is_stride(point.values, step.step)
        streak, fading = xp.where(onward, state.streak + 1, 0), (step.decrement < self.negligible) & step.definite
        runs = (
            (streak > 1)
            & fading
            & (step.decrement < before.decrement)
            & (not self.problem.objective.family.orthogonal or box.logarithms)
        )
        # Each unit of an exponential's approach gains a factor of e, and what is negligible is not to be overshot.
        most = xp.clip(1 + xp.log(step.decrement / self.negligible), 1, MAX_PACE)
        pace = xp.select([runs, onward], [MAX_PACE, xp.minimum(2 * state.trial.pace, most)], 1).astype(most.dtype)
        pace = xp.clip(2 * ratio(box.reach(point.values), xp.abs(step.step)), 1, pace)
        # A number that keeps heading for its bound tries the bound itself, and so does a strength that runs off.
        heading = xp.where(box.logarithms, runs, onward & (xp.abs(step.step) > 0.5) & xp.isnan(state.peak.values))
        jumps = heading & xp.isfinite(box.ahead(step.step)) & ~state.walled

        floor = fading & ((step.decrement <= self.small) | (step.decrement > before.decrement / 2))
        converged = ~step.free.any() | (floor & ~fresh & ~onward.any())
        rounding = step.decrement < self.negligible + 16 * point.local.noise
        status = first_status(
            (converged | (state.trial.last & rounding), Status.CONVERGED), (state.trial.last, Status.STALLED)
        )

        moves, earlier = (self._coefficient_step(own, runs) for own in (point, state.point))
        drift = xp.where(moves * earlier > earlier**2 / 2, moves, 0)
        spread = (state.solution.root**2).sum(1).reshape(drift.shape)
        drift = xp.where(drift**2 > spread * step.decrement / 100, drift, state.drift)
        running = xp.where(runs, xp.sign(step.step), state.running)
        trial = Trial(pace, jumps, xp.full_like(pace, xp.nan), np.False_)
        return state._replace(status=status, point=point, trial=trial, streak=streak, running=running, drift=drift)

    def _coefficient_step(self, point: Point, marked: Array) -> Array:
        """That which follows the step of some of the numbers."""
        step = xp.where(marked, point.step.step * self.box.rate(point.values), 0)
        return dot(point.local.follow, step).reshape(point.theta.shape)

    def _retreat(self, state: State) -> State:
        """The state once a trial is rejected: first without any jump, then without any stretch, then ever shorter."""
        point, trial = state.point, state.trial
        pace = xp.select(
            [trial.jumps.any(), trial.pace.max() > 1], [trial.pace, xp.minimum(trial.pace, 1)], trial.pace / CUT
        )
        stuck = (pace.max() * xp.maximum(point.step.decrement, 1e-2 * ~point.step.definite) < point.local.noise) | (
            state.rounds >= MAX_ROUNDS
        )
        shorter = Trial(pace, xp.zeros_like(trial.jumps), xp.where(stuck, point.values, xp.nan), stuck)
        return state._replace(trial=shorter, walled=state.walled | trial.jumps)

    def _among_peaks(self, state: State, objective: Any, eta: Array) -> State:
        """The state after a family's own advice: on leaving a bound, and on where to look for a higher peak."""
        family, point, peak, (y, weights, _, live) = objective.family, state.point, state.peak, objective.rows
        count, values, box = self.n_numbers, state.point.values, self.box

        def going_to(numbers: Array, wanted: Array, last: Array = np.False_) -> State:
            trial = state.trial._replace(elsewhere=xp.clip(numbers, box.low, box.high), last=last)
            return state._replace(
                **select(
                    wanted,
                    {"trial": trial, "status": np.int32(RUNNING)},
                    {"trial": state.trial, "status": state.status},
                )
            )

        def padded(numbers: Array, others: Array) -> Array:
            return xp.concatenate([numbers, others[count:]])

        leaving = (state.rounds == 1) & (point.step.free & (values <= box.low))[:count].any()
        if count and possibly(leaving) and (guess := family.off_bound(eta, y, xp.where(live, weights, 0))) is not None:
            state = going_to(padded(guess, values), leaving & (guess > values[:count]).all())
        found = (state.status == Status.CONVERGED) & ~peak.probing
        if len(values) > count or not possibly(found | peak.probing):
            return state
        first = found & xp.isnan(peak.values).any()
        peak = select(first, Peak(values, point.local.value, np.False_), peak)
        probe = family.next_probe(xp.where(first, xp.nan, values), peak.values, eta, y, live)
        if probe is None:
            return state
        # From a probe at which the way down leads back to the peak, the search goes on to the next.
        onward = first | (peak.probing & (dot(point.local.gradient, values - peak.values) >= 0))
        probing = onward & (probe < box.high).all()
        beaten = found & ~first & (values != peak.values).any() & (point.local.value > peak.value)
        state = going_to(xp.where(probing, probe, peak.values), probing | (onward & ~first) | beaten, ~probing)
        return state._replace(peak=peak._replace(probing=probing))


def _secant_update(before: Point, values: Array, local: Local, scale: Array) -> Array:
    """Powell's symmetric update of the correction, so that the Hessians explain the last change in the gradient."""
    move = values - before.values
    expected = dot(before.local.hessian + local.hessian, move) / 2
    move, missed = move * scale, ratio(local.gradient - before.local.gradient - expected, scale)
    missed, unit = missed - dot(before.correction, move), ratio(move, dot(move, move))
    update = missed[:, None] * unit + unit[:, None] * (missed - dot(missed, move) * unit)
    return xp.where(xp.abs(before.correction + update).max() < 0.9, before.correction + update, 0)
