"""A start from the optimum of a neighbouring model, so close that the solver forms only one Hessian.

The Hessian at the neighbour's η costs little, since models that share that η share most of it. Steps with it on the
exact gradient then gain about two digits each.
"""

from typing import Any

import numpy as np

from jaxglm.algebra.cholesky import inverse_cholesky
from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.control import select, while_any
from jaxglm.basics.precision import dot
from jaxglm.objective.passes import Objective
from jaxglm.optimum.warm_start import secant_root

MAX_STEPS = 8
#: No step changes a row's curvature by more than e to this power.
MAX_CHANGE = 8


def from_neighbour(objective: Objective, theta: Array, eta: Array, tol: Array) -> Array:
    """Improve the θ at which the rows have this η, under a concordant family. It stays as it is if nothing gains."""
    slopes, curvatures, *_ = objective.derivatives(objective.where_live(eta, objective.baseline))
    unit = objective.family.concordance * objective.scaling.row_norm

    def step(state: Any) -> Any:
        count, theta, best, root, before, done = state
        gradient = objective.gradient(theta).ravel()
        root = secant_root(root, before, dot(gradient, root))
        whitened = dot(gradient, root)
        gain, move = xp.sqrt((whitened**2).sum() / (before**2).sum()), -dot(root, whitened).reshape(theta.shape)
        size = unit * xp.sqrt((move**2).sum())
        sound = ~done & (gain < 1) & (size < MAX_CHANGE)
        return count + 1, theta + move, select(sound, theta + move, best), root, whitened, ~sound | (gain * size < tol)

    root = inverse_cholesky(objective.curvature(curvatures).matrix())
    whitened = dot(objective.contract(theta, slopes).ravel(), root)
    initial = np.int32(0), theta - dot(root, whitened).reshape(theta.shape), theta, root, whitened, np.False_
    return while_any(lambda state: (state[0] < MAX_STEPS) & ~state[5], step, initial)[2]
