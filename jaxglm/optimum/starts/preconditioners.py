"""The approximate Hessians with which a start is improved: from the Gram matrix, a sample, or a neighbouring model."""

from functools import partial
from typing import Any

import numpy as np

from jaxglm.algebra import DenseFactorisation, Factorisation, QuadraticForm
from jaxglm.backend import Array, dot, may_be_true, when, xp
from jaxglm.backend.autodiff import ratio
from jaxglm.objective import Objective, Units
from jaxglm.optimum.starts.iteration import MAX_CHANGE, MAX_STEPS, Preconditioner, State, approach
from jaxglm.solvers.line_search import Line


def _fixed(objective: Objective, hessian: Factorisation, slopes: Array | None) -> Preconditioner:
    """One Hessian for all steps. The rows' `slopes` at the start may be known."""

    def local(state: State) -> tuple[Array, Factorisation, Array]:
        gradient = partial(objective.gradient, state.theta)
        if slopes is None or not may_be_true(state.steps == 0):
            return gradient(), hessian, np.False_
        return when(state.steps > 0, gradient, objective.contract(state.theta, slopes)), hessian, np.False_

    return Preconditioner(hessian, local)


def with_gram(objective: Objective, theta: Array, gram: Factorisation, slopes: Array, units: Units, tol: Any) -> Array:
    """From the default start, where the Hessian is about the design's Gram matrix times the baseline's curvature.

    Where a Hessian is cheap it takes one step, which spares about two of Newton's. Otherwise a dozen spare three
    factorisations. It needs a self-concordant family with a scalar η, whose `slopes` at the baseline are given.
    """
    known = slopes if objective.scaling.intercept and objective.rows.offset is None else None
    own = _fixed(objective, gram.scaled(units.curvature), known)
    steps = MAX_STEPS if objective.design.dear_hessian else 1
    own = own._replace(max_steps=steps, slow=1 / 4, rescaled=True)
    theta = approach(objective, theta, own, units, tol)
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
    rows = sample.design.n_rows
    # The weight of a few rows pulls towards the start, so that a sample that is separated still has an optimum.
    pull = 4 / rows * units.curvature * matrix
    penalty = QuadraticForm.of_block(pull)
    penalty = sample.penalty + penalty if sample.penalty else penalty
    sample = sample._replace(penalty=penalty, linear_term=dot(pull, -theta))

    def local(state: State) -> tuple[Array, Factorisation, Array]:
        def of_sample() -> tuple[Array, Factorisation]:
            gradient, hessian, _ = sample.expansion(state.theta)
            return gradient, DenseFactorisation.of(hessian, free)

        gradient, hessian = when(state.stale, of_sample, (state.theta, state.hessian))
        return when(state.stages == 1, lambda: objective.gradient(state.theta), gradient), hessian, state.stale

    def shorten(_: Objective, state: State, step: Array, slope: Array, bound: Array) -> Array:
        """A line search on all rows would cost more than a step, so there one that fails is taken back."""
        one, line = xp.ones_like(slope), partial(Line.along, sample, state.theta, step)
        return when(state.stages > 1, lambda: line().search(slope, one, 0 * one).length, one)

    # The sample's optimum is near enough once the step is within its sampling error.
    error = 30 * len(free) / rows * units.spread
    preconditioner = Preconditioner(DenseFactorisation.empty(theta), local, shorten, enough=error)
    return approach(objective, theta, preconditioner, units, tol)


def with_neighbour(objective: Objective, theta: Array, eta: Array, free: Array, units: Units, tol: Any) -> Array:
    """From the optimum of a neighbouring model, at which the rows have this η. Each step gains about two digits.

    The Hessian there costs little, since models that share that η share most of it. It needs a self-concordant family.
    """
    slopes, curvatures, *_ = objective.derivatives(objective.where_live(eta, objective.baseline))
    hessian = DenseFactorisation.of(objective.curvature(curvatures).matrix(), free)
    own = _fixed(objective, hessian, slopes)._replace(shorten=_within_bound, max_steps=9, slow=1)
    return approach(objective, theta, own, units, tol)


def _within_bound(objective: Objective, state: State, step: Array, slope: Array, bound: Array) -> Array:
    """Long steps are rare from a neighbour, so the bound will do to cut them, which takes no pass."""
    return xp.minimum(1, 2 * MAX_CHANGE / bound)
