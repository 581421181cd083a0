"""A family's derivatives in η. JAX derives them all, here, from the family's functions of one row.

On the host each of these row kernels is compiled once. For a scalar η a fit needs only one, so that hard data, which
take other branches, compile nothing more.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxglm.backend import Array, xp
from jaxglm.backend.autodiff import derivative
from jaxglm.backend.block_sizes import LONG_KERNEL, SHORT_KERNEL
from jaxglm.backend.kernels import over_rows
from jaxglm.families.abilities import Barrier


class Derivatives(NamedTuple):
    """Of each row's loss. For a vector η they are in its free coordinates, (..., K) and (..., K, K)."""

    slope: Array
    curvature: Array
    """`None` for a vector η, unless it was asked for."""
    sensitivity: Array
    """y·∂slope/∂y: how much the rounding of y moves the slope, in units of epsilon."""
    barrier: tuple[Array, Array] | None
    """The slope and curvature of the family's barrier, if it has one."""


def differentiate(family: Any, eta: Array, y: Array, curvature: bool = True) -> Derivatives:
    ranks = len(family.eta_shape), len(family.y_shape)
    curvature = curvature or not family.eta_shape
    return over_rows(_derivatives, family, (eta, y), ranks, curvature, lengths=(SHORT_KERNEL, LONG_KERNEL))


def _derivatives(family: Any, eta: Array, y: Array, curvature: bool) -> Derivatives:
    @jax.jit  # so that the derivatives below share one trace of the loss
    def slope(eta: Array, y: Array) -> Array:
        return family.coding.restrict(jax.grad(family.loss)(eta, y))

    first, sensitivity = jax.jvp(partial(slope, eta), (y,), (y,))
    second = barrier = None
    if not family.eta_shape:
        second = derivative(lambda eta: slope(eta, y))(eta)
    elif curvature:
        moves = family.coding.decode(np.eye(len(first), dtype=eta.dtype))
        second = jax.vmap(lambda move: jax.jvp(lambda eta: slope(eta, y), (eta,), (move,))[1])(moves)
    if Barrier.of(family):
        barrier = jax.jvp(jax.grad(family.barrier), (eta,), (xp.ones_like(eta),))
    return Derivatives(first, second, sensitivity, barrier)


def mean_slopes(family: Any, eta: Array) -> Array:
    """∂μ/∂η in each row: (...,), or for a vector η (..., K′, K′)."""
    return over_rows(_mean_slope, family, (eta,), (len(family.eta_shape),))


def _mean_slope(family: Any, eta: Array) -> Array:
    return jax.jacfwd(family.row_mean)(eta)
