"""Where a fit begins."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxglm.basics.autodiff import ratio
from jaxglm.basics.blocks import by_row, row_sums
from jaxglm.basics.precision import dot
from jaxglm.objective import Objective, traces

#: Alternating projections that have not entered the domain after this many rounds are unlikely to.
MAX_PROJECTIONS = 500
#: The opening move changes no row's η by more than this.
MAX_OPENING = 4
#: A factorisation of P columns costs several gradients of a compact design once P³ is this many times its rows.
DEAR_FACTORISATION = 500
MAX_APPROACH = 20
#: A user's start is far off if some row's curvature there differs from the default start's by this factor.
FAR = 1e3


def _regress(objective: Objective, basis: Array, target: Array) -> Array:
    """The θ whose η is nearest to a target (n, ...). `basis` (P, P) whitens the design under the prior weights."""
    return dot(
        basis,
        dot(basis.T, objective.encode(objective.design.rmatvec(objective.weighted(target)).reshape(len(basis), -1))),
    )


def default_start(objective: Objective, basis: Array) -> Array:
    """The θ that brings every row's η nearest to the anchor, whatever the offset."""
    level = objective.anchor
    if objective.rows.offset is not None:
        level -= objective.weighted(objective.offset).sum(0) / objective.rows.weights.sum()
    theta = (
        jnp.zeros(objective.shape, basis.dtype).at[0].set(objective.encode(level.ravel()) * objective.scaling.intercept)
    )
    if objective.scaling.intercept and objective.rows.offset is None:
        return theta
    return theta + _regress(objective, basis, objective.anchor - objective.predictor(theta))


def opening_move(objective: Objective, basis: Array, theta: Array, curvature: Array) -> Array:
    """A Newton step that forms no Hessian, since at the default start that is about the design's own Gram matrix.

    Then the intercept corrects the level that the step has shifted. This spares about two iterations. It needs a
    concordant family, whose η has no units, so that bounding the move makes it safe without a line search.
    """
    eta = (
        objective.anchor
        if objective.scaling.intercept and objective.rows.offset is None
        else objective.predictor(theta)
    )
    step = -dot(basis, dot(basis.T, objective.contract(theta, objective.slopes(eta)))) / curvature
    delta = objective.move(step)
    length = jnp.minimum(1, MAX_OPENING / jnp.abs(delta).max())
    theta, eta = theta + length * step, eta + length * delta
    if not objective.scaling.intercept:
        return theta
    slope, curvature = (
        objective.weighted(values).sum() for values in (objective.slopes(eta), objective.curvatures(eta))
    )
    return theta.at[0].add(-jnp.clip(ratio(slope, curvature), -1, 1))


def approach(objective: Objective, basis: Array, theta: Array, tol: Array) -> Array:
    """Conjugate gradients in the whitened design, for as long as they gain. It returns θ if Newton steps cost little.

    A dozen of these steps spare about three factorisations. As for `opening_move`, a bound on the move makes each safe.
    """
    if objective.design.costly_gram or len(basis) ** 3 < DEAR_FACTORISATION * objective.design.n_rows:
        return theta
    concordance = objective.family.concordance

    def step(state: Any) -> Any:
        count, theta, eta, direction, last, (latest, before, _) = state
        gradient = objective.contract(theta, objective.slopes(eta))
        whitened = dot(basis.T, gradient)
        share = jnp.maximum(ratio((whitened * (whitened - last)).sum(), (last**2).sum()), 0)
        direction = share * direction - dot(basis, whitened)
        delta = objective.move(direction)
        bend = objective.weighted(objective.curvatures(eta) * delta**2).sum()
        length = ratio(-(gradient * direction).sum(), bend + (direction * objective.penalty_gradient(direction)).sum())
        move = concordance * jnp.abs(length * delta).max()
        length /= jnp.maximum(move, 1)
        return count + 1, theta + length * direction, eta + length * delta, direction, whitened, (move, latest, before)

    def gaining(state: Any) -> Array:
        move, _, earlier = state[5]
        return (state[0] < MAX_APPROACH) & (move > tol) & (move < earlier / 2)

    zeros, moves = jnp.zeros_like(theta), tuple(jnp.array([jnp.finfo(theta.dtype).max, jnp.inf, jnp.inf], theta.dtype))
    end = lax.while_loop(gaining, step, (0, theta, objective.predictor(theta), zeros, zeros, moves))[1]
    return jnp.where(jnp.isfinite(end).all(), end, theta)


def inside_domain(objective: Objective, basis: Array, theta: Array) -> Array:
    """Move θ until the loss is defined in every row, by drawing the offending rows towards the anchor."""

    def outside(theta: Array) -> tuple[Array, Array]:
        eta = objective.predictor(theta)
        return eta, objective.rows.live & ~jnp.isfinite(objective.losses(eta) + row_sums(objective.slopes(eta)))

    def project(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, theta, _ = carry
        eta, bad = outside(theta)
        wanted = jnp.where(by_row(bad, eta), objective.anchor - eta, 0)
        step = _regress(objective, basis, wanted)
        # The other rows hold the regression back, so go on until the offending ones are halfway to the anchor.
        length = objective.weighted(wanted**2).sum() / objective.weighted(wanted * objective.move(step)).sum()
        return (
            count + 1,
            jnp.where(bad.any(), theta + jnp.maximum(length / (2 + count / 8), 1) * step, theta),
            bad.any(),
        )

    return lax.while_loop(lambda c: c[2] & (c[0] < MAX_PROJECTIONS), project, (jnp.array(0), theta, jnp.array(True)))[1]


def unless_far_off(objective: Objective, theta: Array, default: Array) -> Array:
    """The user's start, unless it is both worse than the default and so far out that its Hessian says little."""
    own, usual = objective.predictor(theta), objective.predictor(default)
    excess = objective.weighted(objective.losses(own) - objective.losses(usual)).sum()
    excess += (theta * objective.penalty_gradient(theta) - default * objective.penalty_gradient(default)).sum() / 2
    a, b = (traces(objective.curvatures(eta)) for eta in (own, usual))
    near = jnp.all(~objective.rows.live | ((a <= FAR * b) & (b <= FAR * a)))
    defined = jnp.isfinite(objective.weighted(objective.losses(own)).sum())
    return jnp.where(defined & (near | ~(excess > 0)), theta, default)
