"""The model with an intercept and the offset alone, where no formula gives it."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxglm.basics.batching import in_chunks
from jaxglm.basics.sizes import footprint
from jaxglm.basics.status import Status
from jaxglm.designs import Dense
from jaxglm.objective import Objective, Units
from jaxglm.solvers import implicit
from jaxglm.solvers.driver import RUNNING, Run, Setup, minimise
from jaxglm.solvers.newton import Newton
from jaxglm.solvers.separation import margins_of
from jaxglm.solvers.start import default_start, inside_domain

#: The deviance's error is the square of the intercept's, which is already the square of this after the last step.
TOLERANCE = 1e-3


def null_predictor(objective: Objective) -> Array:
    """η of the best fit of an intercept to the objective's rows."""
    live, dtype = objective.rows.live, objective.anchor.dtype
    design, scaling, _ = Dense(jnp.zeros((len(live), 0), dtype)).standardised(live, True)
    objective = objective._replace(design=design, scaling=scaling, penalty=None, barrier=None)
    theta, root = in_chunks(_solve, footprint(len(live), 0, objective.anchor.size))(lax.stop_gradient(objective))
    return objective.predictor(implicit.optimum(objective, theta, root))


@jax.jit
def _solve(objective: Objective) -> tuple[Array, Array]:
    width, solver, basis = objective.shape[1], Newton(), jnp.ones((1, 1), objective.anchor.dtype)
    theta, status = default_start(objective, basis), jnp.where(objective.rows.live.any(), RUNNING, Status.INVALID_INPUT)
    if objective.rows.offset is not None and not objective.anchor.shape:
        # Under a log link it is the mean exposure that sets the level, and not the mean of its logarithm.
        level = objective.anchor - jax.nn.logsumexp(objective.rows.offset, b=objective.rows.weights)
        losses = [
            objective.weighted(objective.losses(objective.predictor(x))).sum() for x in (theta, level.reshape(1, 1))
        ]
        theta = jnp.where(jnp.isnan(losses[0]) | (losses[1] < losses[0]), level, theta)
    if objective.family.bounded:
        theta = inside_domain(objective, basis, theta)
    if not objective.family.eta_shape and (margins := margins_of(objective)) is not None:
        # If every row can run off the same way, the best intercept is infinite.
        sign = jnp.where(margins[1][:, 0], margins[0][:, 0, 0], 0)
        low, high = (jnp.where(objective.rows.live, s * sign, 1).min() > 0 for s in (-1, 1))
        far = objective.family.depth(theta) + jnp.abs(objective.offset).max()
        theta = jnp.select([low, high], [-far, far], theta)
        status = jnp.where(low | high, Status.SEPARATED, status)
    # In one dimension, the point where steps jam against the domain's edge is the optimum.
    setup = Setup(
        jnp.ones(width, bool),
        Units.of(objective),
        jnp.ones(width, theta.dtype),
        False,
        max_blocked=int(solver.max_iter),
    )
    start = Run(theta, status.astype(jnp.int32), jnp.zeros((), jnp.int32), jnp.zeros((width, width), theta.dtype))
    run = minimise(objective, solver, setup, start, TOLERANCE)
    return jnp.where(run.status == Status.MAX_ITER, jnp.nan, run.theta), jnp.where(
        run.status == Status.CONVERGED, run.root, 0
    )
