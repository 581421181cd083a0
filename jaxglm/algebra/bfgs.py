"""The limited-memory BFGS inverse (Liu and Nocedal 1989), with its two loops multiplied out."""

from typing import NamedTuple

from jaxglm.backend import Array, dot, xp

#: How many of the latest steps correct the Hessian.
HISTORY = 10


class History(NamedTuple):
    """Steps s and their changes y in the gradient, each divided by √(sᵀy). There is a row for each, newest first."""

    pairs: Array
    """(2, m, Q): the steps, changed so that their products with a gradient are what the first loop finds; and y."""

    @classmethod
    def empty(cls, like: Array) -> "History":
        """For vectors of the size of `like`."""
        return cls(xp.zeros((2, HISTORY, like.size), like))

    def added(self, step: Array, change: Array) -> "History":
        """A pair that shows no positive curvature has no effect."""
        curvature, (steps, changes) = dot(step, change), self.pairs[:, :-1]
        step, change = pair = xp.where(curvature > 0, xp.stack([step, change]) * xp.rsqrt(curvature), 0)
        older = xp.stack([steps - dot(steps, change)[:, None] * step, changes])
        return History(xp.concatenate([pair[:, None], older], 1))

    def scale(self) -> Array:
        """The inverse curvature that the last step met: a guess for the directions that no step has tried."""
        curvature = (self.pairs[1, 0] ** 2).sum()
        return 1 / xp.where(curvature > 0, curvature, 1)

    def solve(self, gradient: Array, scale: Array | float) -> Array:
        """H⁻¹g, where the steps have corrected `scale` times the identity."""
        steps, changes = self.pairs
        rest = scale * (gradient - dot(shares := dot(steps, gradient), changes))
        return rest + dot(shares - dot(changes, rest), steps)
