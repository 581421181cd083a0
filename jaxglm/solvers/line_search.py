"""Backtracking along a direction. It works on the rows' η alone, so no trial touches the design."""

from typing import Any, NamedTuple

import numpy as np

from jaxglm.backend import Array, epsilon, row_sums, tied, while_loop, xp
from jaxglm.objective import Objective

#: The share of the predicted decrease that a step must achieve. A step that has been cut must achieve more, or it
#: could land as far beyond the optimum as it began before it.
FULL_STEP_SHARE, CUT_STEP_SHARE = 1e-4, 0.25
#: Enough halvings to undo a step that only the floor on the curvature kept finite.
MAX_HALVINGS = 120


class Search(NamedTuple):
    length: Array
    """The accepted multiple of the direction, or zero."""
    remaining: Array
    """The slope there, as a share of the slope at the start."""
    stuck: Array
    blocked: Array
    """Whether the first trial left the domain of the loss."""


class _Trial(NamedTuple):
    halvings: Any
    good: Array
    length: Array
    remaining: Array
    blocked: Array
    error: Array
    """The rounding error in the change of the loss."""


class Line(NamedTuple):
    """The objective along θ + t·step, where η changes by t·delta."""

    objective: Objective
    theta: Array
    eta: Array
    step: Array
    delta: Array
    terms: tuple[Array, Array] | None = None
    """The slope and curvature in t of a penalty that the objective does not hold."""

    @classmethod
    def along(cls, objective: Objective, theta: Array, step: Array) -> "Line":
        return cls(objective, theta, objective.predictor(theta), step, objective.move(step))

    def _free_delta(self) -> Array:
        return self.objective.family.coding.encode(self.delta)

    def slopes(self, slopes: Array) -> Array:
        """The derivative in t of each row's loss, (n,), from those in η."""
        return row_sums(slopes * self._free_delta())

    def curvatures(self, curvatures: Array) -> Array:
        """The second derivative likewise."""
        delta = self._free_delta()
        squares = delta**2 if delta.ndim == 1 else delta[:, :, None] * delta[:, None, :]
        return row_sums(curvatures * squares)

    def penalty(self) -> tuple[Array, Array]:
        """The penalty's slope and curvature in t at zero."""
        if self.terms is not None:
            return self.terms
        if self.objective.penalty is None:
            return 0, 0
        pull = self.objective.penalty_gradient(self.step)
        linear = 0 if self.objective.linear_term is None else self.objective.linear_term * self.step
        return (pull * self.theta + linear).sum(), (pull * self.step).sum()

    def search(self, slope: Array, first: Array, noise: Array, wanted: Array | bool = True) -> Search:
        """Halve `first` until the loss falls enough. `slope` is the derivative at zero, and `noise` the loss's.

        Unless a search is `wanted`, `first` is taken as it is.
        """
        objective, (penalty_slope, penalty_curvature) = self.objective, self.penalty()

        def rejected(state: _Trial) -> Array:
            return wanted & ~state.good & (state.halvings < MAX_HALVINGS)

        def trial(state: _Trial) -> _Trial:
            count, _, length, _, blocked, _ = state
            here, length = tied(self.eta, xp.where(count == 0, length, length / 2))
            eta = here + length * self.delta
            start, slopes = objective.losses(here), self.slopes(objective.slopes(eta))
            # Subtracting row by row keeps the change in a few small rows from drowning in the large ones.
            change, end_slope, size = objective.means(objective.losses(eta) - start, slopes, xp.abs(start))
            change = change + length * (penalty_slope + length * penalty_curvature / 2)
            remaining = (end_slope + penalty_slope + length * penalty_curvature) / slope
            error = noise + 4 * epsilon(noise) * size
            needed = xp.where(length < first, CUT_STEP_SHARE, FULL_STEP_SHARE) * xp.minimum(length, 1) * slope
            # Near the optimum the loss's rounding hides its change, and the slope has to judge.
            good = (change <= needed - error) | ((change <= needed + error) & (remaining >= -0.8))
            finite = xp.isfinite(change) & xp.isfinite(remaining)
            return _Trial(count + 1, good & finite, length, remaining, xp.where(count == 0, ~finite, blocked), error)

        no = np.False_
        untried = _Trial(0, no, first, 0 * first, no, noise)
        _, good, length, remaining, blocked, error = while_loop(rejected, trial, untried)
        # A step cut until its gain is noise, while the slope still says to go on, has found no way down.
        futile = (length < first) & (-length * slope <= error) & (remaining > 0.9)
        good = (good & (slope < 0) & ~futile) | xp.logical_not(wanted)
        return Search(xp.where(good, length, 0), remaining, ~good, blocked)
