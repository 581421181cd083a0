"""The exact look at a point that every verdict rests on: its Newton step, and how far that can be trusted."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxglm.basics.autodiff import ratio
from jaxglm.basics.batching import when
from jaxglm.basics.precision import dot, epsilon
from jaxglm.linalg import inverse_cholesky, whiten
from jaxglm.objective import Objective, Units, traces
from jaxglm.solvers.line_search import Line

#: How many epsilons a sum of rounded terms is allowed to be off.
ROUNDING = 4


class Gauge(NamedTuple):
    """What it takes another pass over the rows to learn about a Newton step."""

    bend: Array
    """The largest relative change in any row's curvature over the step. Under a log link, the largest change in η."""
    spread: Array
    """The dispersion of the rows' slopes, in the decrement's units."""
    floor: Array
    """The decrement that rounding alone would give."""


class Review(NamedTuple):
    objective: Objective
    units: Units
    theta: Array
    gradient: Array
    root: Array
    """R, (Q, Q), upper triangular. RRᵀ is the inverse Hessian, or where that is indefinite a positive stand-in."""
    norms: Array
    """(Q,): the square roots of the Hessian's diagonal."""
    sound: Array
    """Whether the Hessian is positive definite in all the free coefficients."""
    step: Array
    decrement: Array
    """gᵀH⁻¹g: twice the decrease that the step predicts."""

    @property
    def reach(self) -> Array:
        """A bound on the bend, from the family's concordance and the length of the design's longest row."""
        concordance = self.objective.family.concordance
        if concordance is None:
            return jnp.full_like(self.decrement, jnp.inf)
        return concordance * self.objective.largest_move(self.step)

    def rarely(self, needed: Array, compute: Callable[[], Any], otherwise: Any) -> Any:
        """`when`, for work that a small reach spares. Without a reach it is always done, with no branch."""
        if self.objective.family.concordance is None:
            return compute()
        return when(needed, compute, otherwise)

    def line(self) -> Line:
        return Line.along(self.objective, self.theta, self.step)

    def curvature(self) -> Array:
        """The rows' mean curvature."""
        return self.objective.weighted(traces(self.objective.curvatures(self.objective.predictor(self.theta)))).sum()

    @property
    def extent(self) -> Array:
        """The size of the terms that make up η, times the square root of the curvature."""
        return (jnp.abs(self.theta).ravel() * self.norms).sum() + jnp.sqrt(self.units.curvature) * self.units.resolution

    @property
    def noise(self) -> Array:
        """How much the rounding of η can change the loss."""
        return ROUNDING * epsilon(self.theta) * self.extent * (jnp.sqrt(self.units.spread) + self.extent)

    def gauge(self) -> Gauge:
        line = self.line()
        spread = ratio(self.objective.weighted(self.objective.slopes(line.eta) ** 2).sum(), self.curvature())
        # θ and y are rounded, and so is the gradient, whose error the inverse Hessian magnifies.
        magnified = ((self.root * self.norms[:, None]) ** 2).sum() * spread
        return Gauge(_bend(line), spread, (ROUNDING * epsilon(spread)) ** 2 * (self.extent**2 + magnified))


def positive_curvatures(objective: Objective, units: Units, slopes: Array, curvatures: Array) -> Array:
    """The rows' curvatures, made fit to choose a step with."""
    # Far out on the wrong side a loss is straight. This floor, lost in rounding elsewhere, bounds the step.
    scaled = slopes * ratio(epsilon(slopes), units.spread)
    floor = slopes * scaled if slopes.ndim == 1 else slopes[:, :, None] * scaled[:, None, :]
    return (curvatures if objective.family.convex else jnp.abs(curvatures)) + floor


def review(objective: Objective, theta: Array, free: Array, units: Units, thorough: bool) -> Review:
    """Examine θ, (P, K), with the coefficients outside `free` (Q,) held fixed."""
    positive = partial(positive_curvatures, objective, units)

    def between(vectors: Array) -> Array:
        eta = objective.predictor(theta)
        return objective.curvature(positive(objective.slopes(eta), objective.curvatures(eta))).between(vectors)

    gradient, matrix, concave = objective.expansion(theta, positive)
    whitening = whiten(matrix, between if thorough else None, free, None)
    root, sound = whitening.basis, jnp.all(whitening.kept == free)
    if not objective.family.convex:
        root, sound = when(concave, lambda: _with_negative_curvature(objective, theta, root, sound), (root, sound))
    whitened, norms = dot(gradient.ravel(), root), jnp.sqrt(jnp.abs(jnp.diagonal(matrix)))
    step = -dot(root, whitened).reshape(theta.shape)
    return Review(objective, units, theta, gradient, root, norms, sound, step, (whitened**2).sum())


def _with_negative_curvature(objective: Objective, theta: Array, root: Array, sound: Array) -> tuple[Array, Array]:
    """Turn the root for the rows' absolute curvatures into the Hessian's own, if the Hessian is positive definite."""
    negative = objective.curvature(jnp.minimum(objective.curvatures(objective.predictor(theta)), 0))
    inner = inverse_cholesky(jnp.eye(len(root), dtype=root.dtype) + 2 * negative._replace(penalty=None).between(root))
    definite = jnp.isfinite(inner).all()
    return jnp.where(definite, dot(root, inner), root), sound & definite


def _bend(line: Line) -> Array:
    (_, slope, before), (_, _, after) = line.rows(0.0), line.rows(1.0)
    change = jnp.abs(after - before)
    # A curvature near zero may change by any factor without mattering, so long as the row's slope hardly feels it.
    squared = jnp.minimum((change / before) ** 2, change / jnp.abs(slope))
    counts = line.objective.rows.live & (change != 0)
    return jnp.sqrt(jnp.where(counts, jnp.where(squared >= 0, squared, jnp.inf), 0).max())
