"""The default start, at which every row has the baseline's η, and when a user's start gives way to it."""

from jaxglm.algebra import Factorisation
from jaxglm.backend import Array, xp
from jaxglm.objective import Objective, traces

#: A user's start is far off if some row's curvature there differs from the default start's by this factor.
FAR = 1e3


def regress(objective: Objective, gram: Factorisation, target: Array) -> Array:
    """The θ whose η is nearest to a target (n, ...). `gram` is the design's Gram matrix under the prior weights."""
    products = objective.design.rmatvec(objective.weighted(target)).reshape(objective.shape[0], -1)
    return gram.solve(objective.family.coding.encode(products))


def level_start(objective: Objective) -> Array:
    """The intercept (K,) with which η is the baseline on average."""
    level = objective.baseline
    if objective.rows.offset is not None:
        level = level - objective.weighted(objective.offset).sum(0) / objective.rows.weights.sum()
    return objective.family.coding.encode(level.ravel())


def default_start(objective: Objective, gram: Factorisation) -> Array:
    """The θ that brings every row's η nearest to the baseline, whatever the offset."""
    level = level_start(objective) * objective.scaling.intercept
    theta = xp.set_at(xp.zeros(objective.shape, level), 0, level)
    if objective.scaling.intercept and objective.rows.offset is None:
        return theta
    return theta + regress(objective, gram, objective.baseline - objective.predictor(theta))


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
