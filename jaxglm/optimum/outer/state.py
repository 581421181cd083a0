"""Where the search goes next.

A trial that is no better than the last point gives way to a shorter step. Steps that go on without shrinking are
stretched. If they still do once there is nothing left to gain, their parameters have no finite optimum, and are held.
"""

from typing import NamedTuple

import numpy as np

from jaxglm.backend import Array, dot, epsilon, select, xp
from jaxglm.backend.autodiff import ratio
from jaxglm.basics import Status
from jaxglm.optimum.driver import RUNNING, first_status
from jaxglm.optimum.outer.concentrated import Local
from jaxglm.optimum.outer.steps import Box, Step

#: A step is stretched by at most this, and a rejected one is cut by this.
MAX_PACE, CUT = 6.0, 4.0

#: The rows are fitted exactly if the criterion's rounding is above this power of epsilon: 0.01, or 0.14 in float32.
EXACT = 1 / 8


class Limits(NamedTuple):
    """What stays the same through a search."""

    box: Box
    small: Array
    """A decrement at which it has converged."""
    negligible: Array
    """One that makes no difference to any statistic."""
    unbounded: Array
    """The parameters that may run off."""


class Point(NamedTuple):
    """A trial that was accepted."""

    values: Array
    theta: Array
    variances: Array
    """(P, K): the diagonal of θ's inverse Hessian."""
    local: Local
    step: Step

    def follow(self, change: Array) -> Array:
        """The change in θ for one in the values."""
        return dot(self.local.follow, change).reshape(self.theta.shape)


class Trial(NamedTuple):
    """How the next trial is made from the last point."""

    pace: Array
    """Each parameter's multiple of the step."""
    jumps: Array
    """The parameters that go straight to their bound."""
    elsewhere: Array
    """Unless it is NaN, a place to go to instead, and to accept as it is."""
    last: Array
    """Whether the search ends there."""

    @classmethod
    def along(cls, pace: Array, jumps: Array) -> "Trial":
        return cls(pace, jumps, xp.full_like(pace, xp.nan), np.False_)

    @property
    def fresh(self) -> Array:
        return ~xp.isnan(self.elsewhere).any()

    def place(self, point: Point, box: Box) -> tuple[Array, Array]:
        """Its values, and the θ that follows them."""
        # A step that has been cut keeps its direction, which is downhill.
        allowance = xp.where(self.pace < 1, xp.inf, point.step.allowance)
        step = xp.clip(self.pace * point.step.step, -allowance, allowance)
        values = xp.where(self.jumps, box.ahead(step), box.moved(point.values, step))
        # θ mostly levels off, so it follows the shorter of the move and its tangent.
        tangent = xp.abs(step) * box.rate(point.values)
        theta = point.theta + point.follow(xp.clip(values - point.values, -tangent, tangent))
        return select(self.fresh, (self.elsewhere, point.theta), (values, theta))


class OuterState(NamedTuple):
    status: Array
    point: Point
    trial: Trial
    streak: Array
    """For how many steps each parameter has gone on in one direction without slowing."""
    heading: Array
    """The direction of its last long streak, or 0."""
    walled: Array
    """Those whose bound has been tried, and was worse."""
    running: Array
    """Those that run off: 1 upwards, and −1 downwards."""
    drift: Array
    """(P, K): how the coefficients run off with them."""

    @classmethod
    def starting(cls, values: Array, theta: Array, n_family: int) -> "OuterState":
        zeros, zero, none = xp.zeros_like(values), xp.zeros((), values), xp.zeros(len(values), values, bool)
        square, follow = xp.diag(zeros), xp.zeros((theta.size, len(values)), values)
        local = Local(zero, zero, zeros, square, zeros, follow, square[:n_family, :n_family])
        point = Point(values, theta, xp.zeros_like(theta), local, Step(zeros, zero, np.True_, none, none, zeros))
        trial = Trial(zeros, none, values, np.False_)
        return cls(np.int32(RUNNING), point, trial, zeros, zeros, none, zeros, xp.zeros_like(theta))

    def to(self, values: Array, last: Array) -> "OuterState":
        """The state that goes on at another place."""
        return self._replace(status=np.int32(RUNNING), trial=self.trial._replace(elsewhere=values, last=last))

    def advance(self, point: Point, limits: Limits, may_jump: Array) -> "OuterState":
        """The state once a trial is accepted."""
        step, before, trial, box = point.step, self.point.step, self.trial, limits.box
        onward = (step.step * before.step > before.step**2 / 2) & (trial.pace >= 1) & ~trial.fresh
        onward = onward & step.material & box.is_stride(point.values, step.step)
        streak, fading = xp.where(onward, self.streak + 1, 0), (step.decrement < limits.negligible) & step.definite
        runs = limits.unbounded & (streak > 1) & fading & (step.decrement < before.decrement)

        # Each unit of an exponential's approach gains a factor of e, and what is negligible is not to be overshot.
        most, pure = xp.clip(1 + xp.log(step.decrement / limits.negligible), 1, MAX_PACE), box.is_pure(point.values)
        most = xp.maximum(most / xp.where(pure, xp.maximum(xp.abs(step.step), 1), 1), 1)
        pace = xp.select([runs, onward], [MAX_PACE, xp.minimum(2 * trial.pace, most)], 1).astype(most.dtype)
        pace = xp.clip(ratio(box.reach(point.values), xp.abs(step.step)) * (1 + pure), 1, pace)
        # A parameter that keeps heading for its bound tries the bound itself, and so does a strength that is infinite.
        bound_for = xp.where(box.logarithms, runs & (step.step > 0), onward & (xp.abs(step.step) > 0.5) & may_jump)
        jumps = bound_for & xp.isfinite(box.ahead(step.step)) & ~self.walled

        # Rounding may keep the decrement from getting small.
        at_floor = fading & ((step.decrement <= limits.small) | (step.decrement > before.decrement / 2))
        converged = ~step.free.any() | (at_floor & ~trial.fresh & ~onward.any())
        converged = converged | (trial.last & (step.decrement < limits.negligible + 16 * point.local.noise))
        # Where the rows are fitted exactly, it is only their rounding that stops a scale.
        heading = xp.where(limits.unbounded & (streak > 1), xp.sign(step.step), self.heading)
        exact = (point.local.noise > epsilon(point.values) ** EXACT) & (step.decrement < 1 + point.local.noise)
        rounded = exact & ~box.logarithms & (heading != 0)
        converged = converged | rounded.any()
        status = first_status((converged, Status.CONVERGED), (trial.last, Status.STALLED))

        now, then = (own.follow(xp.where(runs, own.step.step * box.rate(own.values), 0)) for own in (point, self.point))
        drifts = (now * then > then**2 / 2) & (now**2 > point.variances * step.decrement / 100)
        running = xp.select([runs, rounded], [xp.sign(step.step), heading], self.running)
        drift = xp.where(drifts, now, self.drift)
        return OuterState(status, point, Trial.along(pace, jumps), streak, heading, self.walled, running, drift)

    def retreat(self, exhausted: Array) -> "OuterState":
        """The state once a trial is rejected: first without any jump, then without any stretch, then ever shorter."""
        point, (pace, jumps, *_) = self.point, self.trial
        pace = xp.select([jumps.any(), pace.max() > 1], [pace, xp.minimum(pace, 1)], pace / CUT)
        expected = pace.max() * xp.maximum(point.step.decrement, xp.where(point.step.definite, 0, 1e-2))
        shorter = self._replace(trial=Trial.along(pace, xp.zeros_like(jumps)), walled=self.walled | jumps)
        return select(exhausted | (expected < point.local.noise), shorter.to(point.values, np.True_), shorter)
