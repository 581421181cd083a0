"""The limited-memory BFGS inverse (Liu and Nocedal 1989), with its two loops multiplied out."""

from typing import NamedTuple

from jaxglm.backend import Array, dot, xp

#: How many of the latest steps correct the Hessian.
HISTORY = 10


class History(NamedTuple):
    """Steps s and their changes y in the gradient, each divided by √(sᵀy). There is a row for each, newest first."""

    projectors: Array
    """The steps, changed so that their products with a gradient are what the first of the two loops finds."""
    changes: Array

    @classmethod
    def empty(cls, like: Array) -> "History":
        """For vectors of the size of `like`."""
        return cls(rows := xp.zeros((HISTORY, like.size), like), rows)

    def added(self, step: Array, change: Array) -> "History":
        """A pair that shows no positive curvature has no effect."""
        curvature = dot(step, change)
        step, change = (xp.where(curvature > 0, vector * xp.rsqrt(curvature), 0) for vector in (step, change))
        older = self.projectors[:-1] - dot(self.projectors[:-1], change)[:, None] * step
        return History(xp.concatenate([step[None], older]), xp.concatenate([change[None], self.changes[:-1]]))

    def scale(self) -> Array:
        """The inverse curvature that the last step met: a guess for the directions that no step has tried."""
        curvature = dot(self.changes[0], self.changes[0])
        return 1 / xp.where(curvature > 0, curvature, 1)

    def solve(self, gradient: Array, scale: Array | float) -> Array:
        """H⁻¹g, where the steps have corrected `scale` times the identity."""
        shares = dot(self.projectors, gradient)
        rest = scale * (gradient - dot(shares, self.changes))
        return rest + dot(shares - dot(self.changes, rest), self.projectors)
