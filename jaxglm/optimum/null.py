"""The model with an intercept and the offset alone, where no formula gives it."""

import numpy as np

from jaxglm.algebra.designs import no_columns
from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.autodiff import stop_gradient
from jaxglm.basics.chunks import in_chunks
from jaxglm.basics.control import traced_once
from jaxglm.basics.sizes import footprint
from jaxglm.basics.status import Status
from jaxglm.objective.passes import Objective, at_baseline
from jaxglm.optimum import implicit
from jaxglm.optimum.driver import Run, Setup, first_status, minimise
from jaxglm.optimum.separation import margins_of
from jaxglm.optimum.start import default_start, inside_domain
from jaxglm.solvers.newton import Newton

#: The deviance's error is the square of the intercept's, which is already the square of this after the last step.
TOLERANCE = 1e-3


def null_predictor(objective: Objective) -> Array:
    """η of the best fit of an intercept to the objective's rows."""
    live = objective.rows.live
    design, scaling, _ = no_columns(len(live), objective.baseline).standardised(live, True)
    objective = objective._replace(design=design, scaling=scaling, penalty=None, barrier=None, region=None, fitted=None)
    theta, root = in_chunks(_solve, footprint(len(live), 0, objective.baseline.size), stop_gradient(objective))
    return objective.predictor(implicit.optimum(objective, theta, root))


@traced_once
def _solve(objective: Objective) -> tuple[Array, Array]:
    width, solver, basis = objective.shape[1], Newton(), xp.eye(1, objective.baseline)
    theta, status = default_start(objective, basis), first_status((~objective.rows.live.any(), Status.INVALID_INPUT))
    if objective.rows.offset is not None and not objective.baseline.shape:
        # Under a log link it is the mean exposure that sets the level, and not the mean of its logarithm.
        top = objective.where_live(objective.rows.offset, -xp.inf).max()
        level = objective.baseline - top - xp.log(objective.mean(xp.exp(objective.rows.offset - top)))
        losses = [objective.mean(objective.losses(objective.predictor(x))) for x in (theta, level.reshape(1, 1))]
        theta = xp.where(xp.isnan(losses[0]) | (losses[1] < losses[0]), level, theta)
    if objective.family.bounded:
        theta = inside_domain(objective, basis, theta)
    if not objective.family.eta_shape and objective.family.n_margins:
        margins = margins_of(objective)
        # If every row can run off the same way, the best intercept is infinite.
        sign = xp.where(margins[1][:, 0], margins[0][:, 0, 0], 0)
        low, high = (objective.where_live(s * sign, 1).min() > 0 for s in (-1, 1))
        far = objective.family.depth(theta) + xp.abs(objective.offset).max()
        theta = xp.select([low, high], [-far, far], theta)
        status = first_status((low | high, Status.SEPARATED), otherwise=status)
    # In one dimension, the point where steps jam against the domain's edge is the optimum.
    setup = Setup(
        xp.full(width, True, theta, bool),
        at_baseline(objective)[0],
        xp.full(width, 1, theta),
        False,
        max_blocked=int(solver.max_iter),
    )
    start = Run(theta, status, np.int32(0), xp.zeros((width, width), theta))
    run = minimise(objective, solver, setup, start, TOLERANCE)
    return xp.where(run.status == Status.MAX_ITER, xp.nan, run.theta), xp.where(
        run.status == Status.CONVERGED, run.root, 0
    )
