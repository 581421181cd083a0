"""Products at full precision. NVIDIA GPUs and TPUs otherwise round float32 factors to about three digits."""

from functools import cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxglm.basics.arrays import Array, on_host


def dot(a: Array, b: Array) -> Array:
    return a @ b if on_host(a) and on_host(b) else jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def contract(a: Array, b: Array, axis_a: int, axis_b: int) -> Array:
    """The sum over one axis of each, with the rest of `a`'s axes first."""
    if on_host(a) and on_host(b):
        return np.tensordot(a, b, (axis_a, axis_b))
    return jnp.tensordot(a, b, (axis_a, axis_b), precision=lax.Precision.HIGHEST)


def einsum(subscripts: str, a: Array, b: Array) -> Array:
    if on_host(a) and on_host(b):
        return np.einsum(subscripts, a, b, optimize=True)
    return jnp.einsum(subscripts, a, b, precision=lax.Precision.HIGHEST)


def epsilon(like: Array) -> float:
    """The machine epsilon of an array's dtype."""
    return _epsilon(like.dtype)


@cache
def _epsilon(dtype: Any) -> float:
    return float(jnp.finfo(dtype).eps)
