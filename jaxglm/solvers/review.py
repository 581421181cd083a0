"""The exact look at a point that every verdict rests on: its Newton step, and how far that can be trusted."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxglm.autodiff import ratio
from jaxglm.batching import when
from jaxglm.linalg import inverse_cholesky
from jaxglm.objective import Objective, Units
from jaxglm.precision import dot, epsilon
from jaxglm.solvers.line_search import Line

#: How many epsilons a sum of rounded terms is allowed to be off.
ROUNDING = 4


class Review(NamedTuple):
    line: Line
    """The Newton step from the point."""
    gradient: Array
    root: Array
    """R, (Q, Q), upper triangular. RRᵀ is the inverse Hessian, or where that is indefinite a positive stand-in."""
    sound: Array
    """Whether the Hessian is positive definite in all the free coefficients."""
    decrement: Array
    """gᵀH⁻¹g: twice the decrease that the step predicts."""
    spread: Array
    """The dispersion of the rows' slopes, in the same units."""
    floor: Array
    """The decrement that rounding alone would give."""
    bend: Array
    """The largest relative change in any row's curvature over the step. Under a log link, the largest change in η."""
    noise: Array
    """How much the rounding of η can change the loss."""
    size: Array
    """The size of the terms that make up η."""


def review(objective: Objective, theta: Array, free: Array, units: Units, thorough: bool) -> Review:
    """Examine θ, (P, K), with the coefficients outside `free` (Q,) held fixed."""
    eps, eta = epsilon(theta), objective.predictor(theta)
    slopes, curvatures = objective.slopes(eta), objective.curvatures(eta)
    gradient = objective.contract(theta, slopes)
    positive = curvatures if objective.family.convex else jnp.abs(curvatures)
    # Far out on the wrong side a loss is a straight line. This floor, which rounding hides elsewhere, bounds the step.
    outer = slopes[:, :, None] * (slopes * ratio(eps, units.spread))[:, None, :]
    whitening, matrix = objective.curvature(positive + outer).whiten(free, thorough)
    root, sound = whitening.basis, jnp.all(whitening.kept == free)
    if not objective.family.convex:
        root, definite = _with_negative_curvature(objective, curvatures, root)
        sound &= definite

    whitened = dot(gradient.ravel(), root)
    step = -dot(root, whitened).reshape(theta.shape)
    line = Line(objective, theta, eta, step, objective.move(step))

    curvature = objective.weighted(jnp.abs(jnp.trace(positive, axis1=1, axis2=2))).sum()
    spread = ratio(objective.weighted((slopes**2).sum(1)).sum(), curvature)
    norms = jnp.sqrt(jnp.abs(jnp.diagonal(matrix)))
    # θ and y are rounded, and so is the gradient, whose error the inverse Hessian magnifies.
    extent = (jnp.abs(theta).ravel() * norms).sum() + jnp.sqrt(curvature) * units.resolution
    floor = (ROUNDING * eps * extent) ** 2 + (ROUNDING * eps) ** 2 * ((root * norms[:, None]) ** 2).sum() * spread
    size = ratio(extent, jnp.sqrt(curvature))
    noise = ROUNDING * eps * extent * (jnp.sqrt(spread) + extent)
    return Review(line, gradient, root, sound, (whitened**2).sum(), spread, floor, _bend(line), noise, size)


def _with_negative_curvature(objective: Objective, curvatures: Array, root: Array) -> tuple[Array, Array]:
    """Turn the root for the rows' absolute curvatures into the Hessian's own, if the Hessian is positive definite."""
    negative = objective.curvature(jnp.minimum(curvatures, 0))._replace(penalty=None)

    def corrected() -> tuple[Array, Array]:
        inner = inverse_cholesky(jnp.eye(len(root), dtype=root.dtype) + 2 * negative.between(root))
        definite = jnp.isfinite(inner).all()
        return jnp.where(definite, dot(root, inner), root), definite

    return when(jnp.any(negative.weights < 0), corrected, (root, jnp.array(True)))


def _bend(line: Line) -> Array:
    (_, slope, before), (_, _, after) = line.rows(0.0), line.rows(1.0)
    change = jnp.abs(after - before)
    # A curvature near zero may change by any factor without mattering, so long as the row's slope hardly feels it.
    squared = jnp.minimum((change / before) ** 2, change / jnp.abs(slope))
    counts = line.objective.rows.live & (change != 0)
    return jnp.sqrt(jnp.where(counts, jnp.where(squared >= 0, squared, jnp.inf), 0).max())
