"""Aliased columns: those that depend on earlier ones, unless a constraint settles their coefficients."""

from jaxglm.algebra import Curvature, Region, probes
from jaxglm.algebra.whitening import Whitening, whiten_once
from jaxglm.backend import Array, epsilon, when, xp
from jaxglm.basics import has_optimum
from jaxglm.objective import Objective, Units
from jaxglm.optimum.driver import Run


def whiten_design(
    objective: Objective, sample: Objective | None, units: Units, remedies: bool, columns: Array
) -> tuple[Whitening, Array]:
    """The whitening of the marked `columns` under the prior weights, without the aliased ones; and the Gram matrix."""
    penalty, scaling = objective.penalty and objective.penalty.scaled(1 / units.curvature), objective.scaling
    full = Curvature(objective.design, objective.rows.weights, penalty)
    if sample is None:
        return full.whiten(columns, remedies, scaling)
    # Columns that are independent in a sample are independent.
    rough = Curvature(sample.design, sample.rows.weights, penalty)
    gram = rough.matrix()
    whitening, trusted = whiten_once(gram, columns, rough.rounding(xp.diagonal(gram), scaling))
    return when(~trusted, lambda: full.whiten(columns, remedies, scaling), (whitening, gram))


def movable(region: Region, theta: Array, whitening: Whitening) -> Array:
    """For each dropped column, whether the constraints let θ move along its null vector, one way or the other."""
    vectors = xp.where(whitening.kept, 0, whitening.vectors).T
    slack = probes.slack(theta) * xp.abs(vectors).max(1, keepdims=True)
    return region.allows(theta[:, 0], vectors, slack) | region.allows(theta[:, 0], -vectors, slack)


def undetermined(limit: Objective, run: Run, units: Units, gram: Array, aliased: Array) -> Array:
    """Those of the `aliased` columns that constraints don't settle.

    One is settled if it moves in place of a column that is held, or if the gradient presses it against a constraint.
    """
    noise = epsilon(gram) ** 0.4 * xp.sqrt(xp.diagonal(gram) * units.curvature * units.spread)
    pressed = when(aliased.any(), lambda: xp.abs(limit.gradient(run.theta)[:, 0]) > noise, xp.zeros_like(aliased))
    return aliased & ~(pressed & has_optimum(run.status)) & ~run.hessian.moving()
