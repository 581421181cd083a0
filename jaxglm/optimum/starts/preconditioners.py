"""The approximate Hessians with which a start is improved: from the Gram matrix, a sample, or a neighbouring model."""

from functools import partial
from typing import Any

from jaxglm.algebra.factorisation import DenseFactorisation, Factorisation
from jaxglm.algebra.quadratic_form import QuadraticForm
from jaxglm.backend import arrays as xp
from jaxglm.backend.arrays import Array
from jaxglm.backend.autodiff import ratio
from jaxglm.objective.objective import Objective, Units
from jaxglm.optimum.starts.iteration import Preconditioner, approach, searched


def with_gram(objective: Objective, theta: Array, gram: Factorisation, slopes: Array, units: Units, tol: Any) -> Array:
    """From the default start, where the Hessian is about the design's Gram matrix times the baseline's curvature.

    Where a Hessian is cheap it takes one step, which spares about two of Newton's. Otherwise a dozen spare three
    factorisations. It needs a self-concordant family with a scalar η, whose `slopes` at the baseline are given.
    """
    at_baseline = objective.scaling.intercept and objective.rows.offset is None
    preconditioner = Preconditioner(
        gram.scaled(units.curvature), 20 if objective.design.dear_hessian else 1, slow=1 / 4
    )
    theta = approach(
        objective, theta, preconditioner, units, tol, objective.contract(theta, slopes) if at_baseline else None
    )
    if not objective.scaling.intercept or preconditioner.max_steps > 1:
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
    rows, empty = sample.design.n_rows, DenseFactorisation.empty(theta)

    def pulled(weight: float) -> Objective:
        """The weight of some rows pulls towards the start, so that a sample that is separated still has an optimum."""
        pull = QuadraticForm.of_block(weight / rows * units.curvature * matrix)
        return sample._replace(
            penalty=sample.penalty + pull if sample.penalty else pull, linear_term=-pull.times(theta)
        )

    def hessian(part: Objective, theta: Array) -> Factorisation:
        return DenseFactorisation.of(part.expansion(theta)[1], free)

    # The sample's optimum is near enough once the step is within its sampling error.
    own, error = pulled(4), 30 * len(free) / rows * units.spread
    rough = approach(own, theta, Preconditioner(empty, 15, 1, searched, partial(hessian, own), 15, error), units, 0)
    # Two steps on all the rows bring θ so close that the sample's Hessian changes no more.
    return approach(
        objective, rough, Preconditioner(empty, 15, 1 / 16, searched, partial(hessian, pulled(0.004)), 2), units, tol
    )


def with_neighbour(objective: Objective, theta: Array, eta: Array, free: Array, units: Units, tol: Any) -> Array:
    """From the optimum of a neighbouring model, at which the rows have this η. Each step gains about two digits.

    The Hessian there costs little, since models that share that η share most of it. It needs a self-concordant family.
    """
    slopes, curvatures, *_ = objective.derivatives(objective.where_live(eta, objective.baseline))
    preconditioner = Preconditioner(DenseFactorisation.of(objective.curvature(curvatures).matrix(), free), 9, slow=1)
    return approach(objective, theta, preconditioner, units, tol, objective.contract(theta, slopes))
