"""The approximate Hessians with which a start is improved: from the Gram matrix, a sample, or a neighbouring model."""

from collections.abc import Callable
from typing import Any

from jaxglm.algebra.factorisation import DenseFactorisation, Factorisation
from jaxglm.algebra.quadratic_form import QuadraticForm
from jaxglm.backend import arrays as xp
from jaxglm.backend.arrays import Array
from jaxglm.backend.autodiff import ratio
from jaxglm.backend.control import fori_loop, may_be_true, when
from jaxglm.objective.objective import Objective, Units
from jaxglm.optimum.starts.iteration import MAX_STEPS, SLOW, Preconditioner, approach, bounded, capped, searched


def _gradients(objective: Objective, slopes: Array | None) -> Callable[[Array, Array], Array]:
    """The objective's gradient, for `approach`. The rows' `slopes` at the start may be known."""

    def gradient_at(theta: Array, first: Array) -> Array:
        if slopes is None or not may_be_true(first):
            return objective.gradient(theta)
        return when(~first, lambda: objective.gradient(theta), objective.contract(theta, slopes))

    return gradient_at


def with_gram(objective: Objective, theta: Array, gram: Factorisation, slopes: Array, units: Units, tol: Any) -> Array:
    """From the default start, where the Hessian is about the design's Gram matrix times the baseline's curvature.

    Where a Hessian is cheap it takes one step, which spares about two of Newton's. Otherwise a dozen spare three
    factorisations. It needs a self-concordant family with a scalar η, whose `slopes` at the baseline are given.
    """
    at_baseline = objective.scaling.intercept and objective.rows.offset is None
    steps = MAX_STEPS if objective.design.dear_hessian else 1
    preconditioner = Preconditioner(gram.scaled(units.curvature), capped, steps, slow=1 / 4, rescaled=True)
    theta = approach(
        objective, theta, preconditioner, units, tol, _gradients(objective, slopes if at_baseline else None)
    )
    if not objective.scaling.intercept or steps > 1:
        return theta
    # A long step shifts the level, which the intercept alone can mend.
    slope, curvature = objective.means(*objective.derivatives(objective.predictor(theta))[:2])
    return xp.add_at(theta, 0, -xp.clip(ratio(slope, curvature), -1, 1))


def with_sample(
    objective: Objective, theta: Array, sample: Objective, matrix: Array, free: Array, units: Units, tol: Any
) -> Array:
    """Newton's method on a sample of the rows, and then steps on all of them that gain over a digit each.

    The solver then forms only one Hessian of all the rows. `matrix` is the design's Gram matrix.
    """
    rows, start = sample.design.n_rows, theta

    # A loop, so that a compiled program holds the iteration once.
    def stage(number: Array, theta: Array) -> Array:
        exact = xp.asarray(number, theta) > 0
        # The weight of a few rows pulls towards the start, so that a sample that is separated still has an optimum.
        pull = QuadraticForm.of_block(xp.where(exact, 0.004, 4) / rows * units.curvature * matrix)
        own = sample._replace(penalty=sample.penalty + pull if sample.penalty else pull, linear_term=-pull.times(start))

        def gradient_at(theta: Array, first: Array) -> Array:
            rough = own.gradient(theta) if may_be_true(~exact) else theta
            return when(exact, lambda: objective.gradient(theta), rough)

        def shorten(_: Objective, *step: Array) -> Array:
            return when(~exact, lambda: searched(own, *step), bounded(own, *step))

        preconditioner = Preconditioner(
            hessian=lambda theta: DenseFactorisation.of(own.expansion(theta)[1], free),
            shorten=shorten,
            slow=xp.where(exact, SLOW, 1),
            # The sample's optimum is near enough once the step is within its sampling error.
            enough=xp.where(exact, 0, 30 * len(free) / rows * units.spread),
        )
        return approach(objective, theta, preconditioner, units, tol, gradient_at)

    return fori_loop(0, 2, stage, theta)


def with_neighbour(objective: Objective, theta: Array, eta: Array, free: Array, units: Units, tol: Any) -> Array:
    """From the optimum of a neighbouring model, at which the rows have this η. Each step gains about two digits.

    The Hessian there costs little, since models that share that η share most of it. It needs a self-concordant family.
    """
    slopes, curvatures, *_ = objective.derivatives(objective.where_live(eta, objective.baseline))
    preconditioner = Preconditioner(DenseFactorisation.of(objective.curvature(curvatures).matrix(), free), slow=1)
    return approach(objective, theta, preconditioner, units, tol, _gradients(objective, slopes))
