"""Row kernels: JAX functions of one row, mapped over many.

A compiled program inlines them. The host runs each on blocks of a fixed length, so that it compiles once for a family,
whatever the shape of the data.
"""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.backend.arrays import Array, HostOnly, on_host
from jaxglm.backend.block_sizes import KERNEL_ROWS, kernel_rows
from jaxglm.backend.forks import refuse_if_forked
from jaxglm.backend.platforms import on_cpu

#: Kernels hold memory mappings as programs do, though far fewer. See `programs`.
MAX_KERNELS = 256


def over_rows(
    function: Callable[..., Any],
    shared: Any,
    arrays: Sequence[Array],
    ranks: Sequence[int],
    *static: Any,
    lengths: tuple[int, ...] = (KERNEL_ROWS,),
) -> Any:
    """`function(shared, *row, *static)` for each row of the arrays, whose leading axes broadcast.

    Args:
        function: Written for JAX. Its identity is the key to its compiled form, so it must not be a fresh closure.
        shared: A pytree whose shapes don't depend on the data.
        ranks: How many of each array's last axes belong to one row.
        lengths: Those of the host's blocks, shortest first. All are compiled at the first call.
    """
    shapes = tuple([array.shape[array.ndim - rank :] for array, rank in zip(arrays, ranks)])
    leading = [array.shape[: array.ndim - rank] for array, rank in zip(arrays, ranks)]
    rows = max(leading) if len({*leading, ()}) <= 2 else np.broadcast_shapes(*leading)
    leaves, structure = jax.tree.flatten(shared)
    if not on_host([*arrays, *leaves]):
        return _inlined(shared, arrays, function=function, rows=rows, shapes=shapes, static=static)
    leaves, count = list(map(np.asarray, leaves)), math.prod(rows)
    arrays = [
        array if own == (count,) else np.broadcast_to(array, rows + shape).reshape(count, *shape)
        for array, own, shape in zip(arrays, leading, shapes)
    ]
    kinds = tuple([(x.shape, x.dtype) for x in leaves]), tuple(zip(shapes, [x.dtype for x in arrays]))
    refuse_if_forked()
    with _COMPILING:
        kernel = _kernel(function, structure, static, lengths, *kinds)
    output = kernel.run(leaves, arrays)
    return output if len(rows) == 1 else jax.tree.map(lambda array: array.reshape(rows + array.shape[1:]), output)


class _HostKey(HostOnly):
    """A random key among the host's arrays. NumPy has no type for it."""

    def __init__(self, key: Array) -> None:
        self.key = key


def through_jax(function: Callable[..., Any], *arguments: Any) -> Any:
    """A jitted `function(*arguments)` on either route. The host compiles it for their shapes, and gets NumPy arrays."""

    def to_host(leaf: Array) -> Any:
        return _HostKey(leaf) if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) else np.asarray(leaf)

    if not on_host(arguments):
        return function(*arguments)
    with on_cpu():
        output = function(*jax.tree.map(lambda leaf: leaf.key if isinstance(leaf, _HostKey) else leaf, arguments))
    return jax.tree.map(to_host, output)


def permutation(seed: Any, epoch: Array, n: int, like: Array) -> Array:
    """A random order of n rows. Each route has its own, since JAX's would compile for each n."""
    if on_host(like):
        return np.random.default_rng([int(seed) % 2**64, int(epoch)]).permutation(n)
    return jax.random.permutation(jax.random.fold_in(jax.random.key(seed), epoch), n)


@partial(jax.jit, static_argnames=("function", "rows", "shapes", "static"))
def _inlined(shared: Any, arrays: Sequence[Array], function: Any, rows: Any, shapes: Any, static: Any) -> Any:
    def mapped(*row: Array) -> Any:
        return function(shared, *row, *static)

    # An array without leading axes stays so, and what depends on it alone is computed once.
    axes = [None if array.shape == shape else 0 for array, shape in zip(arrays, shapes)]
    for _ in rows:
        mapped = jax.vmap(mapped, axes)
    return mapped(*(x if x.shape == own else jnp.broadcast_to(x, rows + own) for x, own in zip(arrays, shapes)))


class _Kernel:
    def __init__(self, function: Any, structure: Any, static: Any, lengths: Any, shared: Any, row: Any) -> None:
        """`shared` and `row` hold the shape and dtype of each array."""

        @jax.jit
        def of_row(leaves: list[Array], *arrays: Array) -> Any:
            return function(structure.unflatten(leaves), *arrays, *static)

        def of_block(leaves: list[Array], *block: Array) -> list[Array]:
            outputs, self.structure = jax.tree.flatten(jax.vmap(partial(of_row, leaves))(*block))
            return outputs

        def lowered(size: int) -> Any:
            block = [jax.ShapeDtypeStruct((size, *shape), dtype) for shape, dtype in row]
            return jax.jit(of_block).lower([jax.ShapeDtypeStruct(*kind) for kind in shared], *block)

        of_block.__name__, width = function.__name__, max(math.prod(shape) for shape, _ in row)
        self.sizes = [kernel_rows(length, width) for length in lengths]
        with on_cpu(), jax.disable_jit(False), ThreadPoolExecutor(len(lengths)) as compiler:
            # One length compiles while the next is lowered.
            compiling = [compiler.submit(lowered(size).compile) for size in self.sizes]
        self.compiled = {size: job.result() for size, job in zip(self.sizes, compiling)}

    def run(self, leaves: list[Array], arrays: Sequence[Array]) -> Any:
        n, parts, shortest, longest = len(arrays[0]), [], self.sizes[0], self.sizes[-1]
        # The calls return at once, so XLA works on one block while Python hands over the next.
        with jax.enable_x64(True), jax.disable_jit(False):
            for first in range(0, max(n, 1), longest):
                size = shortest if n - first <= shortest else longest
                parts.append(self.compiled[size](leaves, *[_filled(x[first : first + size], size) for x in arrays]))
        outputs = [np.concatenate(own) if len(own) > 1 else np.asarray(own[0]) for own in zip(*parts)]
        return jax.tree.unflatten(self.structure, [output[:n] for output in outputs])


_kernel, _COMPILING = lru_cache(MAX_KERNELS)(_Kernel), threading.RLock()


def _filled(array: np.ndarray, size: int) -> np.ndarray:
    """A block, filled up to its size with copies of its first row."""
    if len(array) == size:
        return array
    block = np.empty((size, *array.shape[1:]), array.dtype)
    block[: len(array)], block[len(array) :] = array, array[0] if len(array) else 0
    return block
