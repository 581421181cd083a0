"""Products and sums at full precision. NVIDIA GPUs and TPUs otherwise round float32 factors to three digits."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxglm.backend.arrays import Array, on_host, to_single_digits
from jaxglm.backend.autodiff import stop_gradient, with_value
from jaxglm.backend.platforms import platform

#: From this size of matrix, a product with a vector is worth a call to a library.
LIBRARY_SIZE = 2**13


def _precision(a: Array, b: Array) -> lax.Precision:
    """No device rounds float64 factors, and to ask for more makes JAX 0.12's CPU products ten times slower."""
    return lax.Precision.DEFAULT if jnp.result_type(a, b) == np.float64 else lax.Precision.HIGHEST


def dot(a: Array, b: Array) -> Array:
    if on_host(a) and on_host(b):
        return a @ b
    precision, large = _precision(a, b), a.ndim == 1 and b.ndim == 2 and b.size >= LIBRARY_SIZE
    if large and precision == lax.Precision.HIGHEST and not platform().fuses:
        # A CPU would add the terms one by one. With a second row, it calls its library.
        return jnp.matmul(lax.optimization_barrier(jnp.stack([a, a])), b, precision=precision)[0]
    return jnp.matmul(a, b, precision=precision)


def contract(a: Array, b: Array, axis_a: int, axis_b: int) -> Array:
    """The sum over one axis of each, with the rest of `a`'s axes first."""
    if on_host(a) and on_host(b):
        return np.tensordot(a, b, (axis_a, axis_b))
    return jnp.tensordot(a, b, (axis_a, axis_b), precision=_precision(a, b))


def einsum(subscripts: str, a: Array, b: Array) -> Array:
    if on_host(a) and on_host(b):
        return np.einsum(subscripts, a, b, optimize=True)
    return jnp.einsum(subscripts, a, b, precision=_precision(a, b))


def in_double(total: Callable[..., Array], value: Array, *arguments: Any) -> tuple[Array, Array]:
    """A float32 `value`, found again as `total(*arguments)` in float64: its nearest float32, and what that leaves.

    Compensated summation would not do: rows with the same η make the same rounding error, which adds up.
    `total` must hold no `dot`, which a later `vmap` would take back to float32.
    """

    def widen(leaf: Any) -> Any:
        return jnp.asarray(leaf, float) if jnp.result_type(leaf) == value.dtype else leaf

    with jax.enable_x64(True):
        widened = jax.tree.map(widen, stop_gradient(arguments))
        leading = to_single_digits(exact := total(*widened))
        leading, remainder = (x.astype(value.dtype) for x in (leading, jnp.nan_to_num(exact - leading)))
    return with_value(lambda: value, leading), remainder


def epsilon(like: Array) -> float:
    """The machine epsilon of an array's dtype."""
    return _epsilon(like.dtype)


@cache
def _epsilon(dtype: Any) -> float:
    return float(jnp.finfo(dtype).eps)
