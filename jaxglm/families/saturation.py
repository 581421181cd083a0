"""The least value of a row's loss, for the families that have no formula for it."""

from typing import Any

import jax
import numpy as np

from jaxglm.algebra.cholesky import inverse_cholesky
from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.autodiff import stop_gradient
from jaxglm.basics.control import while_loop
from jaxglm.basics.kernels import over_rows
from jaxglm.basics.precision import dot, epsilon
from jaxglm.families.base import Family

#: A loss that is still falling after this many Newton steps on its own row has no least value that can be found.
SATURATION_STEPS = 200

MAX_STRETCH = 8


def searched_divergence(family: Family, eta: Array, y: Array, start: Array = None) -> Array:
    """`Family.divergence`, by a search from a start for each row, or else its η. It is NaN where that fails."""
    ranks = len(family.eta_shape), len(family.y_shape), len(family.eta_shape)
    return over_rows(_divergence, family, (eta, y, eta if start is None else start), ranks)


def _divergence(family: Family, eta: Array, y: Array, start: Array) -> Array:
    best, found = _saturate(*stop_gradient((family, start, y)))
    return xp.where(found, family.loss(eta, y) - family.loss(best, y), xp.nan)


def _saturate(family: Family, eta: Array, y: Array) -> tuple[Array, Array]:
    """The η at which this row's loss is least, by damped Newton steps, and whether it was found."""

    def step(state: Any) -> Any:
        count, eta, length, gained, _ = state
        value, slope = jax.value_and_grad(family.loss)(eta, y)
        curvature = jax.hessian(family.loss)(eta, y).reshape(eta.size, eta.size)
        curvature = xp.abs(curvature) if eta.size == 1 else curvature
        floor = 16 * epsilon(y) * (xp.trace(curvature) + xp.abs(slope).sum()) + np.finfo(y.dtype).tiny
        root = inverse_cholesky(curvature + floor * xp.eye(eta.size, y))
        move = -length * dot(root, dot(slope.ravel(), root)).reshape(eta.shape)
        gain = value - family.loss(eta + move, y)
        better = xp.isfinite(gain) & (gain > 0)
        predicted = xp.abs((slope * move).sum())
        done = predicted <= epsilon(y) * (xp.abs(value) + gained)
        # Down an exponential slope a step gains more than a parabola's half, and the next may be longer.
        longest = xp.where(gain * length > 0.6 * predicted, MAX_STRETCH, 1)
        length = xp.where(better, xp.minimum(2 * length, longest), xp.minimum(length / 8, 1))
        return count + 1, xp.where(better, eta + move, eta), length, gained + xp.where(better, gain, 0), done

    initial = 0, eta, xp.asarray(1, y), xp.asarray(0, y), np.False_
    _, best, _, _, found = while_loop(lambda state: (state[0] < SATURATION_STEPS) & ~state[4], step, initial)
    return best, found
