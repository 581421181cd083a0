"""Products at full precision. NVIDIA GPUs and TPUs otherwise round float32 factors to about three digits."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax


def dot(a: Any, b: Any) -> Array:
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def contract(a: Any, b: Any, axis_a: int, axis_b: int) -> Array:
    """The sum over one axis of each, with the rest of `a`'s axes first."""
    return jnp.tensordot(a, b, (axis_a, axis_b), precision=lax.Precision.HIGHEST)


def einsum(subscripts: str, *operands: Any) -> Array:
    return jnp.einsum(subscripts, *operands, precision=lax.Precision.HIGHEST)


def epsilon(like: Any) -> float:
    """The machine epsilon of an array's dtype."""
    return float(jnp.finfo(like.dtype).eps)
