"""A start that the constraints allow, and at which the loss is defined."""

from jaxglm.algebra import Factorisation
from jaxglm.algebra.active_set import minimise_model
from jaxglm.backend import Array, by_row, dot, epsilon, may_be_true, row_sums, until_done, xp
from jaxglm.objective import Objective
from jaxglm.optimum.starts.default import regress

#: Alternating projections that have not entered the domain after this many rounds are unlikely to.
MAX_PROJECTIONS = 500


def inside_region(objective: Objective, matrix: Array | None, theta: Array) -> Array:
    """The θ that any constraints allow whose η is nearest to this one's. `matrix` is the design's Gram matrix."""
    if (region := objective.region) is None:
        return theta
    wanted, zeros = theta[:, 0], xp.zeros_like(region.low)
    x, norms = region.project(wanted), xp.sqrt(xp.diagonal(matrix))
    slack = epsilon(x) ** 0.5 * norms * (norms * (xp.abs(x) + xp.abs(wanted))).max()
    own = region.holding(region.spare & (x == 0) & ~region.chained, x)
    nearest, _ = minimise_model(matrix, zeros, dot(matrix, x - wanted), x, zeros, zeros == 0, slack, x, region=own)
    return nearest[:, None]


def inside_domain(objective: Objective, gram: Factorisation, theta: Array, matrix: Array | None = None) -> Array:
    """Move θ until the loss is defined in every row, by drawing the offending rows towards the baseline.

    θ stays in any region, which needs the `matrix` of `inside_region`.
    """

    def project(rounds: Array, theta: Array) -> tuple[Array, Array]:
        eta = objective.predictor(theta)
        bad = objective.rows.live & ~xp.isfinite(objective.losses(eta) + row_sums(objective.slopes(eta)))
        if not may_be_true(bad.any()):
            return theta, ~bad.any()
        wanted = xp.where(by_row(bad, eta), objective.baseline - eta, 0)
        step = regress(objective, gram, wanted)
        # The other rows hold the regression back, so go on until the offending ones are halfway to the baseline.
        length = objective.mean(wanted**2) / objective.mean(wanted * objective.move(step))
        moved = inside_region(objective, matrix, theta + xp.maximum(length / (2 + rounds / 8), 1) * step)
        return xp.where(bad.any(), moved, theta), ~bad.any()

    return until_done(project, theta, MAX_PROJECTIONS)
