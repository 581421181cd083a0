"""Where a fit begins."""

from typing import Any

import numpy as np

from jaxglm.algebra.active_set import minimise_model
from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.autodiff import ratio
from jaxglm.basics.control import possibly, while_loop
from jaxglm.basics.precision import dot, epsilon
from jaxglm.basics.rowwise import by_row, row_sums
from jaxglm.objective.passes import Objective, traces

#: Alternating projections that have not entered the domain after this many rounds are unlikely to.
MAX_PROJECTIONS = 500
#: The opening move changes no row's η by more than this.
MAX_OPENING = 4
MAX_APPROACH = 20
#: A user's start is far off if some row's curvature there differs from the default start's by this factor.
FAR = 1e3


def _regress(objective: Objective, basis: Array, target: Array) -> Array:
    """The θ whose η is nearest to a target (n, ...). `basis` (P, P) whitens the design under the prior weights."""
    products = objective.design.rmatvec(objective.weighted(target)).reshape(len(basis), -1)
    return dot(basis, dot(basis.T, objective.family.encode(products)))


def level_start(objective: Objective) -> Array:
    """The intercept (K,) with which η is the baseline on average."""
    level = objective.baseline
    if objective.rows.offset is not None:
        level = level - objective.weighted(objective.offset).sum(0) / objective.rows.weights.sum()
    return objective.family.encode(level.ravel())


def default_start(objective: Objective, basis: Array) -> Array:
    """The θ that brings every row's η nearest to the baseline, whatever the offset."""
    theta = xp.set_at(xp.zeros(objective.shape, basis), 0, level_start(objective) * objective.scaling.intercept)
    if objective.scaling.intercept and objective.rows.offset is None:
        return theta
    return theta + _regress(objective, basis, objective.baseline - objective.predictor(theta))


def opening_move(objective: Objective, basis: Array, theta: Array, slopes: Array, curvature: Array) -> Array:
    """A Newton step that forms no Hessian, since at the default start that is about the design's own Gram matrix.

    Then the intercept corrects the level that the step has shifted. This spares about two iterations. It needs a
    concordant family, whose η has no units, so that bounding the move makes it safe without a line search. `slopes`
    and `curvature` are those at the baseline.
    """
    eta = objective.baseline
    if not objective.scaling.intercept or objective.rows.offset is not None:
        eta = objective.predictor(theta)
        slopes = objective.slopes(eta)
    step = -dot(basis, dot(basis.T, objective.contract(theta, slopes))) / curvature
    delta = objective.move(step)
    length = xp.minimum(1, MAX_OPENING / xp.abs(delta).max())
    theta, eta = theta + length * step, eta + length * delta
    if not objective.scaling.intercept:
        return theta
    slope, curvature = objective.means(*objective.derivatives(eta)[:2])
    return xp.add_at(theta, 0, -xp.clip(ratio(slope, curvature), -1, 1))


def approach(objective: Objective, basis: Array, theta: Array, tol: Array) -> Array:
    """Conjugate gradients in the whitened design, for as long as they gain. It returns θ if Newton steps cost little.

    A dozen of these steps spare about three factorisations. As for `opening_move`, a bound on the move makes each safe.
    """
    if not objective.design.dear_hessian:
        return theta
    concordance = objective.family.concordance

    def step(state: Any) -> Any:
        count, theta, eta, direction, last, (latest, before, _) = state
        slopes, curvatures, *_ = objective.derivatives(eta)
        gradient = objective.contract(theta, slopes)
        whitened = dot(basis.T, gradient)
        share = xp.maximum(ratio((whitened * (whitened - last)).sum(), (last**2).sum()), 0)
        direction = share * direction - dot(basis, whitened)
        delta = objective.move(direction)
        curvature = objective.mean(curvatures * delta**2)
        length = ratio(
            -(gradient * direction).sum(), curvature + (direction * objective.penalty_gradient(direction)).sum()
        )
        move = concordance * xp.abs(length) * xp.abs(delta).max()
        length = length / xp.maximum(move, 1)
        return count + 1, theta + length * direction, eta + length * delta, direction, whitened, (move, latest, before)

    def gaining(state: Any) -> Array:
        move, _, earlier = state[5]
        return (state[0] < MAX_APPROACH) & (move > tol) & (move < earlier / 2)

    zeros, moves = xp.zeros_like(theta), tuple(xp.asarray([np.finfo(theta.dtype).max, xp.inf, xp.inf], theta))
    end = while_loop(gaining, step, (0, theta, objective.predictor(theta), zeros, zeros, moves))[1]
    return xp.where(xp.isfinite(end).all(), end, theta)


def inside_region(objective: Objective, gram: Array | None, theta: Array) -> Array:
    """The θ that any constraints allow whose η is nearest to this one's. `gram` is the design's, (P, P)."""
    if (region := objective.region) is None:
        return theta
    wanted, zeros = theta[:, 0], xp.zeros_like(region.low)
    x, norms = region.project(wanted), xp.sqrt(xp.diagonal(gram))
    slack = epsilon(x) ** 0.5 * norms * (norms * (xp.abs(x) + xp.abs(wanted))).max()
    own = region.holding(region.spare & (x == 0) & ~region.chained, x)
    return minimise_model(gram, zeros, dot(gram, x - wanted), x, zeros, zeros == 0, slack, x, region=own)[0][:, None]


def inside_domain(objective: Objective, basis: Array, theta: Array, gram: Array | None = None) -> Array:
    """Move θ until the loss is defined in every row, by drawing the offending rows towards the baseline.

    θ stays in any region, which needs the `gram` of `inside_region`.
    """

    def outside(theta: Array) -> tuple[Array, Array]:
        eta = objective.predictor(theta)
        return eta, objective.rows.live & ~xp.isfinite(objective.losses(eta) + row_sums(objective.slopes(eta)))

    def project(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, theta, _ = carry
        eta, bad = outside(theta)
        if not possibly(bad.any()):
            return count + 1, theta, bad.any()
        wanted = xp.where(by_row(bad, eta), objective.baseline - eta, 0)
        step = _regress(objective, basis, wanted)
        # The other rows hold the regression back, so go on until the offending ones are halfway to the baseline.
        length = objective.mean(wanted**2) / objective.mean(wanted * objective.move(step))
        moved = inside_region(objective, gram, theta + xp.maximum(length / (2 + count / 8), 1) * step)
        return count + 1, xp.where(bad.any(), moved, theta), bad.any()

    return while_loop(lambda c: c[2] & (c[0] < MAX_PROJECTIONS), project, (np.int32(0), theta, np.True_))[1]


def unless_far_off(objective: Objective, theta: Array, default: Array) -> Array:
    """The user's start, unless it is both worse than the default and so far out that its Hessian says little."""
    own, usual = objective.predictor(theta), objective.predictor(default)
    losses = objective.losses(own)
    excess = objective.mean(losses - objective.losses(usual))
    excess = excess + (objective.penalty_value(theta) - objective.penalty_value(default))
    a, b = (traces(objective.curvatures(eta)) for eta in (own, usual))
    near = (~objective.rows.live | ((a <= FAR * b) & (b <= FAR * a))).all()
    defined = xp.isfinite(objective.mean(losses))
    return xp.where(defined & (near | ~(excess > 0)), theta, default)
