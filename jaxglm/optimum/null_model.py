"""The model with an intercept and the offset alone, where no formula gives it."""

import numpy as np

from jaxglm.algebra import DenseFactorisation, Factorisation, no_columns
from jaxglm.backend import Array, select, until_done, xp
from jaxglm.backend.autodiff import stop_gradient, with_value
from jaxglm.backend.block_sizes import footprint
from jaxglm.backend.model_chunks import in_chunks
from jaxglm.basics import Status
from jaxglm.families.abilities import Separable
from jaxglm.objective import Objective, at_baseline
from jaxglm.optimum import implicit
from jaxglm.optimum.driver import RUNNING, Run, Setup, first_status, minimise
from jaxglm.optimum.separation import margins_of
from jaxglm.optimum.starts.default import level_start
from jaxglm.optimum.starts.feasible import inside_domain
from jaxglm.solvers.newton import Newton

#: The deviance's error is the square of the intercept's, which is already the square of this after the last step.
TOLERANCE = 1e-3
#: Down an exponential slope a damped step gains only log 2, so this many cross any range of η that a float can hold.
MAX_STEPS = 2_000
#: A step that changes the curvature by less than this is taken whole.
SMALL_MOVE = 0.5


def null_predictor(objective: Objective) -> Array:
    """η of the best fit of an intercept to the objective's rows."""
    rows = Objective(None, None, objective.family, objective.rows, objective.baseline)  # type: ignore[arg-type]
    size = footprint(len(rows.rows.live), 0, rows.baseline.size)
    theta, hessian = in_chunks(_solve, size, rows.baseline)(stop_gradient(rows))
    return _predictor(rows, with_value(lambda: implicit.optimum(_with_ones(rows), theta, hessian), theta))


def _with_ones(objective: Objective) -> Objective:
    """An objective that has no design, with the intercept's."""
    live = objective.rows.live
    design, scaling, _ = no_columns(len(live), objective.baseline).standardised(live, True)
    return objective._replace(design=design, scaling=scaling)


def _predictor(objective: Objective, theta: Array) -> Array:
    level = objective.family.coding.decode(theta[0]).reshape(objective.baseline.shape)
    return objective.where_live(objective.offset + level, objective.baseline)


def _solve(objective: Objective) -> tuple[Array, Factorisation]:
    family, status = objective.family, first_status((~objective.rows.live.any(), Status.INVALID_INPUT))
    if objective.rows.offset is not None and family.multiplicative:
        # It is the mean exposure that sets the level, and not the mean of its logarithm.
        top = objective.where_live(objective.rows.offset, -xp.inf).max()
        theta = (objective.baseline - top - xp.log(objective.mean(xp.exp(objective.rows.offset - top)))).reshape(1, 1)
    else:
        theta = level_start(objective)[None]
    if family.bounded:
        theta = inside_domain(_with_ones(objective), DenseFactorisation(xp.eye(1, theta)), theta)
    if not family.eta_shape and Separable.of(family):
        margins = margins_of(objective)
        # If every row can run off the same way, the best intercept is infinite.
        sign = xp.where(margins[1][:, 0], margins[0][:, 0, 0], 0)
        low, high = (objective.where_live(s * sign, 1).min() > 0 for s in (-1, 1))
        far = family.depth(theta) + xp.abs(objective.offset).max()
        theta = xp.select([low, high], [-far, far], theta)
        status = first_status((low | high, Status.SEPARATED), otherwise=status)
    if family.concordance and not family.eta_shape:
        return _damped_steps(objective, theta, status == RUNNING)
    return _driven(_with_ones(objective), theta, status)


def _driven(objective: Objective, theta: Array, status: Array) -> tuple[Array, Factorisation]:
    """The optimum, or NaN, and its Hessian."""
    width, solver = theta.size, Newton()
    # In one dimension, the point where steps jam against the domain's edge is the optimum.
    free, units = xp.full(width, True, theta, bool), at_baseline(objective)[0]
    setup = Setup(free, units, xp.full(width, 1, theta), False, max_blocked=int(solver.max_iter))
    start = Run.starting(theta, status)
    run = minimise(objective, solver, setup, start, TOLERANCE)
    found = xp.where(run.status == Status.MAX_ITER, xp.nan, run.theta)
    return found, select(run.status == Status.CONVERGED, run.hessian, start.hessian)


def _damped_steps(objective: Objective, theta: Array, wanted: Array) -> tuple[Array, Factorisation]:
    """The same for a concordant loss, with no line search, in a fraction of the driver's code.

    A Newton step d that is cut to log(1 + c|d|)/c always lowers it (Sun and Tran-Dinh 2019).
    """
    concordance, tiny = objective.family.concordance, float(np.finfo(theta.dtype).tiny) ** 0.5

    def step(number: Array, state: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        theta, _ = state
        slope, curvature = objective.means(*objective.derivatives(_predictor(objective, theta))[:2])
        move = concordance * slope / xp.maximum(curvature, tiny)
        move = xp.where(xp.abs(move) < SMALL_MOVE, move, xp.sign(move) * xp.log1p(xp.abs(move)))
        done = ~(xp.abs(move) > TOLERANCE)
        return (xp.where(done | (number < MAX_STEPS - 1), theta - move / concordance, xp.nan), curvature), done

    theta, curvature = until_done(step, (theta, xp.zeros_like(theta[0, 0])), MAX_STEPS, ~wanted)
    root = xp.where(curvature > 0, xp.rsqrt(curvature), 0).reshape(1, 1)
    return theta, DenseFactorisation(root)
