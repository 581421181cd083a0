"""The least value of a row's loss, for the families that have no formula for it."""

from typing import NamedTuple

import jax
import numpy as np

from jaxglm.algebra.cholesky import inverse_cholesky
from jaxglm.backend import Array, dot, epsilon, select, while_loop, xp
from jaxglm.backend.autodiff import stop_gradient
from jaxglm.backend.kernels import over_rows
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


class _Search(NamedTuple):
    count: Array
    eta: Array
    value: Array
    gained: Array
    length: Array
    """The multiple of Newton's step that is being tried."""
    trial: Array
    """The η that it leads to."""
    trial_value: Array
    predicted: Array
    """The fall in the loss that the slope alone predicts for it."""


def _saturate(family: Family, eta: Array, y: Array) -> tuple[Array, Array]:
    """The η at which this row's loss is least, by damped Newton steps, and whether it was found.

    Each round judges the trial of the round before. Within one round XLA may compute a loss twice and round it
    differently, so that a trial would count as better in one place and as worse in another.
    """

    def step(last: _Search) -> _Search:
        gain = last.value - last.trial_value
        better = xp.isfinite(gain) & (gain > 0)
        # Down an exponential slope a step gains more than a parabola's half, and the next may be longer.
        longest = xp.where(gain * last.length > 0.6 * last.predicted, MAX_STRETCH, 1)
        length = xp.where(better, xp.minimum(2 * last.length, longest), xp.minimum(last.length / 8, 1))
        eta, value = select(better, (last.trial, last.trial_value), (last.eta, last.value))
        slope, curvature = jax.grad(family.loss)(eta, y), jax.hessian(family.loss)(eta, y).reshape(eta.size, eta.size)
        curvature = xp.abs(curvature) if eta.size == 1 else curvature
        floor = 16 * epsilon(y) * (xp.trace(curvature) + xp.abs(slope).sum()) + np.finfo(y.dtype).tiny
        root = inverse_cholesky(curvature + floor * xp.eye(eta.size, y))
        move = -length * dot(root, dot(slope.ravel(), root)).reshape(eta.shape)
        gained, predicted = last.gained + xp.where(better, gain, 0), xp.abs((slope * move).sum())
        return _Search(last.count + 1, eta, value, gained, length, eta + move, family.loss(eta + move, y), predicted)

    def found(state: _Search) -> Array:
        return state.predicted <= epsilon(y) * (xp.abs(state.value) + state.gained)

    value, zero = family.loss(eta, y), xp.asarray(0, y)
    # The first trial is the start itself. It gains nothing, which cuts the length to 1.
    initial = _Search(0, eta, value, zero, zero + 8, eta, value, zero + xp.nan)
    last = while_loop(lambda state: (state.count < SATURATION_STEPS) & ~found(state), step, initial)
    return select(last.trial_value < last.value, last.trial, last.eta), found(last)
