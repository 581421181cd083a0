"""Row kernels: JAX functions of one row, mapped over many.

A compiled program inlines them. The host runs each on blocks of one fixed length, so that it compiles once for a
family, whatever the shape of the data.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.basics.arrays import Array, on_host
from jaxglm.basics.blocks import map_blocks
from jaxglm.basics.sizes import kernel_rows

#: Kernels hold memory mappings as programs do, though far fewer. See `programs`.
MAX_KERNELS = 512


def over_rows(
    function: Callable[..., Any], shared: Any, arrays: Sequence[Array], ranks: Sequence[int], *static: Any
) -> Any:
    """`function(shared, *row, *static)` for each row of the arrays, whose leading axes broadcast.

    Args:
        function: Written for JAX. Its identity is the key to its compiled form, so it must not be a fresh closure.
        shared: A pytree whose shapes don't depend on the data.
        ranks: How many of each array's last axes belong to one row.
    """
    shapes = tuple(array.shape[array.ndim - rank :] for array, rank in zip(arrays, ranks))
    leading = [array.shape[: array.ndim - rank] for array, rank in zip(arrays, ranks)]
    rows = leading[0] if len(set(leading)) == 1 else np.broadcast_shapes(*leading)
    leaves, structure = jax.tree.flatten(shared)
    if not (on_host(arrays) and on_host(leaves)):
        return _inlined(shared, arrays, function=function, rows=rows, shapes=shapes, static=static)
    flat = [
        (array if own == rows else np.broadcast_to(array, rows + shape)).reshape(math.prod(rows), *shape)
        for array, own, shape in zip(arrays, leading, shapes)
    ]
    leaves, size = [np.asarray(leaf) for leaf in leaves], kernel_rows(max(map(math.prod, shapes)))
    output = map_blocks(partial(_run, _kernel(function, structure, static), leaves, size), flat, size)
    return output if len(rows) == 1 else jax.tree.map(lambda array: array.reshape(rows + array.shape[1:]), output)


@partial(jax.jit, static_argnames=("function", "rows", "shapes", "static"))
def _inlined(shared: Any, arrays: Sequence[Array], function: Any, rows: Any, shapes: Any, static: Any) -> Any:
    def mapped(*row: Array) -> Any:
        return function(shared, *row, *static)

    # An array without leading axes stays so, and what depends on it alone is computed once.
    axes = [None if array.shape == shape else 0 for array, shape in zip(arrays, shapes)]
    for _ in rows:
        mapped = jax.vmap(mapped, axes)
    return mapped(
        *(x if axis is None else jnp.broadcast_to(x, rows + own) for x, axis, own in zip(arrays, axes, shapes))
    )


@lru_cache(MAX_KERNELS)
def _kernel(function: Callable[..., Any], structure: Any, static: tuple[Any, ...]) -> Callable[..., Any]:
    def kernel(leaves: list[Array], *block: Array) -> Any:
        shared = jax.tree.unflatten(structure, leaves)
        return jax.vmap(lambda *row: function(shared, *row, *static))(*block)

    kernel.__name__ = function.__name__
    return jax.jit(kernel)


def _run(kernel: Callable[..., Any], leaves: list[Array], size: int, block: list[Array]) -> Any:
    count = len(block[0])
    output = call_on_cpu(kernel, leaves, *(array if count == size else _filled(array, size) for array in block))
    return jax.tree.map(lambda array: array[:count], output)


def _filled(array: np.ndarray, size: int) -> np.ndarray:
    """A short block, filled up with copies of its first row."""
    block = np.empty((size, *array.shape[1:]), array.dtype)
    block[: len(array)], block[len(array) :] = array, array[0] if len(array) else 0
    return block


def call_on_cpu(jitted: Callable[..., Any], *args: Any) -> Any:
    """Call a jitted function from NumPy to NumPy, in float64, with no trip to an accelerator."""
    with jax.enable_x64(True), jax.default_device(_cpu()):
        return jax.tree.map(np.asarray, jitted(*args))


@cache
def _cpu() -> Any:
    # JAX has no CPU device if `JAX_PLATFORMS` leaves it out.
    with suppress(RuntimeError):
        return jax.local_devices(backend="cpu")[0]
    return None
