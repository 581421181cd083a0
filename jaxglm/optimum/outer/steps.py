"""A Newton step for the auxiliary parameters, within their bounds.

A parameter with one bound moves on the logarithm of its distance from it, and one with two on its logit. Those are its
coordinate u. The others, and the logarithms of strengths, are their own.
"""

from typing import NamedTuple

from jaxglm.algebra import eliminate
from jaxglm.backend import Array, dot, epsilon, xp
from jaxglm.backend.autodiff import ratio
from jaxglm.optimum.outer.concentrated import Local

#: A step changes no logarithm or logit by more than this, and no other parameter by more than this or its own size.
MAX_STEP = 4.0

#: A parameter hardly matters if a unit of it changes the criterion by less than this.
FAINT = 1e-2


class Box(NamedTuple):
    low: Array
    high: Array
    logarithms: Array
    """Which of the parameters are logarithms already."""

    def nearness(self, x: Array) -> list[Array]:
        """The reciprocals of the distances to the two bounds. Both are 0 where u is x itself, as it is on a bound."""
        curved = ~self.logarithms & (x > self.low) & (x < self.high)
        return [xp.where(curved, ratio(1, distance), 0) for distance in (x - self.low, self.high - x)]

    def is_pure(self, x: Array) -> Array:
        """Whether each u is a logarithm or a logit, and so has no units."""
        return self.logarithms | (sum(self.nearness(x)) > 0)

    def rate(self, x: Array) -> Array:
        """dx/du."""
        total = sum(self.nearness(x))
        return xp.where(total > 0, ratio(1, total), 1)

    def moved(self, x: Array, step: Array) -> Array:
        """x after a step in u."""
        below, above = self.nearness(x)
        growth = xp.expm1(xp.where(below + above > 0, step, 0))
        return xp.clip(x + xp.where(below + above > 0, ratio(growth, below + above + growth * above), step), *self[:2])

    def reach(self, x: Array) -> Array:
        """The longest Newton step in u. A longer one could land where the criterion is too flat to show the way."""
        return xp.where(self.is_pure(x), MAX_STEP, xp.maximum(MAX_STEP, xp.abs(x)))

    def is_stride(self, x: Array, step: Array) -> Array:
        """Whether each step is as long as those of a parameter that runs off."""
        return xp.abs(step) > xp.where(self.is_pure(x), 1, xp.abs(x)) / 100

    def ahead(self, step: Array) -> Array:
        """The bound that each parameter heads for."""
        return xp.where(step > 0, self.high, self.low)


def factorise(matrix: Array, free: Array, floors: Array) -> tuple[Array, Array, Array]:
    """`eliminate` in the `free` coordinates, passing over pivots whose size is within the floors of their terms."""
    matrix = xp.where(free & free[:, None], matrix, 0)
    return eliminate(matrix, lambda j, pivot, vector: free[j] & (xp.abs(pivot) > dot(floors, vector**2)))


class Step(NamedTuple):
    step: Array
    """In u."""
    decrement: Array
    """The squared Newton decrement."""
    definite: Array
    """Whether no direction curves downwards."""
    material: Array
    """The parameters that have more than a small share in the step."""
    free: Array
    allowance: Array
    """The longest move that each may make, however the step is stretched."""


def _allowance(gradient: Array, curvatures: Array, x: Array, box: Box, decrement: Array, negligible: Array) -> Array:
    """A parameter that hardly matters waits for the others, which could drag it to where it is only noise."""
    pure = box.is_pure(x)
    unit = xp.where(pure, 1, xp.clip(ratio(xp.abs(gradient), curvatures), xp.abs(x) / 20, xp.abs(x)))
    gain = xp.abs(gradient) * unit + curvatures * unit**2
    faint = (curvatures > 0) & (gain < xp.minimum(FAINT, decrement / 2)) & (pure | (xp.abs(x) > MAX_STEP))
    # Down an exponential slope, each unit leaves 1/e of the gain.
    return xp.where(faint & ~box.logarithms, unit * xp.maximum(xp.log(gain / negligible) - 2, 0), xp.inf)


def newton_step(local: Local, x: Array, box: Box, held: Array, negligible: Array, noise: Array) -> Step:
    """The step with each pivot's absolute value, which goes downhill. A curvature's rounding is its `noise` share."""
    gradient, rate = local.gradient, box.rate(x)
    free = ~held & ~((x <= box.low) & (gradient >= 0)) & ~((x >= box.high) & (gradient <= 0))
    below, above = box.nearness(x)
    hessian = (local.hessian + xp.diag(gradient * (below - above))) * rate * rate[:, None]
    gradient, floors = xp.where(free, gradient * rate, 0), xp.where(free, noise * local.sizes * rate**2, 0)
    vectors, pivots, kept = factorise(hessian, free, floors)
    slopes = dot(gradient, vectors)
    # Where the criterion is straight, the last floor bounds the step.
    floor = xp.maximum(dot(floors, vectors**2), epsilon(x) ** 0.5 * slopes**2 / (1 + xp.abs(local.value)))
    curvatures, downwards = xp.maximum(xp.abs(pivots), floor), kept & (pivots < 0)
    amounts = -ratio(slopes, curvatures)
    decrement = -dot(amounts, slopes)
    # On a saddle the gradient shows no way down, but the curvature does.
    escape = xp.where(slopes > 0, -0.1, 0.1) * ratio(1, xp.sqrt(curvatures))
    amounts = xp.where(downwards & (decrement < negligible), escape, amounts)
    material = xp.where(free, dot(vectors, amounts), 0) ** 2 * xp.abs(xp.diagonal(hessian)) > decrement / 100
    allowance = _allowance(gradient, xp.abs(xp.diagonal(hessian)), x, box, decrement, negligible)
    # Each pivot's direction is downhill, so a faint one is shortened alone and does not hold up the others.
    most = xp.where(xp.isfinite(allowance), xp.minimum(allowance, box.reach(x)), xp.inf)
    step = xp.where(free, dot(vectors, xp.clip(amounts, -most, most)), 0)
    step = step / xp.maximum((xp.abs(step) / box.reach(x)).max(), 1)
    return Step(step, decrement, ~downwards.any(), material, free, allowance)


def secant_correction(correction: Array, before: Local, local: Local, move: Array, near: Array) -> tuple[Array, Local]:
    """Powell's symmetric update of what is added to an approximate Hessian, and the criterion with that added.

    The correction is in units of the Hessian's diagonal, so that it fades with it. It starts afresh unless the last
    point is `near`.
    """
    scale = xp.sqrt(xp.abs(xp.diagonal(local.hessian)))
    missed = ratio(local.gradient - before.gradient - dot(before.hessian + local.hessian, move) / 2, scale)
    missed, move = missed - dot(correction, move * scale), move * scale
    unit = ratio(move, dot(move, move))
    correction = correction + missed[:, None] * unit + unit[:, None] * (missed - dot(missed, move) * unit)
    correction = xp.where(near & (xp.abs(correction).max() < 0.9), correction, 0)
    return correction, local._replace(hessian=local.hessian + correction * scale * scale[:, None])
