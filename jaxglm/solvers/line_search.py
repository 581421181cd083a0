"""Backtracking along a direction. It works on the rows' η alone, so no trial touches the design."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxglm.basics.precision import epsilon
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

    def rows(self, length: Array | float) -> tuple[Array, Array, Array]:
        """Each row's loss and its first two derivatives in t, (n,) each."""

        def first(eta: Array) -> tuple[Array, Array]:
            return jax.jvp(self.objective.losses, (eta,), (self.delta,))

        (loss, slope), (_, curvature) = jax.jvp(first, (self.eta + length * self.delta,), (self.delta,))
        return loss, slope, curvature

    def penalty(self) -> tuple[Array, Array]:
        """The penalty's slope and curvature in t at zero."""
        if self.terms is not None:
            return self.terms
        pull = self.objective.penalty_gradient(self.step)
        return (pull * self.theta).sum(), (pull * self.step).sum()

    def search(self, slope: Array, first: Array, noise: Array, wanted: Array | bool = True) -> Search:
        """Halve `first` until the loss falls enough. `slope` is the derivative at zero, and `noise` the loss's."""
        weighted, (penalty_slope, penalty_curvature) = self.objective.weighted, self.penalty()
        start = self.objective.losses(self.eta)
        noise = noise + 4 * epsilon(noise) * weighted(jnp.abs(start)).sum()

        def rejected(state: Any) -> Array:
            return wanted & ~state[1] & (state[0] < MAX_HALVINGS)

        def trial(state: Any) -> Any:
            count, _, length, _, blocked = state
            length = length / 2
            losses, slopes, _ = self.rows(length)
            # Subtracting row by row keeps the change in a few small rows from drowning in the large ones.
            change = weighted(losses - start).sum() + length * (penalty_slope + length * penalty_curvature / 2)
            remaining = (weighted(slopes).sum() + penalty_slope + length * penalty_curvature) / slope
            needed = jnp.where(length < first, CUT_STEP_SHARE, FULL_STEP_SHARE) * jnp.minimum(length, 1) * slope
            # Near the optimum the loss's rounding hides its change, and the slope has to judge.
            good = (change <= needed - noise) | ((change <= needed + noise) & (remaining >= -0.8))
            finite = jnp.isfinite(change) & jnp.isfinite(remaining)
            return count + 1, good & finite, length, remaining, jnp.where(count == 0, ~finite, blocked)

        no = jnp.array(False)
        _, good, length, remaining, blocked = lax.while_loop(rejected, trial, (0, no, 2 * first, first, no))
        # A step cut until its gain is noise, while the slope still says to go on, has found no way down.
        futile = (length < first) & (-length * slope <= noise) & (remaining > 0.9)
        good &= (slope < 0) & ~futile
        return Search(jnp.where(good, length, 0), remaining, ~good, blocked)
