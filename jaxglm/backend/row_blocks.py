"""Loops over blocks of rows, so that no temporary is as large as the design.

The host hands the blocks to its cores. A compiled program first splits the rows into one slab for each device. A
sharded array is cut at the same places, so each device loops over its own rows and only the finished sums cross
between devices.
"""

import math
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxglm.backend.arrays import Array, on_host
from jaxglm.backend.autodiff import with_value
from jaxglm.backend.block_sizes import HOST_SHARED, even_size, host_block_rows
from jaxglm.backend.placement import device_count
from jaxglm.backend.progress import report
from jaxglm.backend.rowwise import by_row, n_rows
from jaxglm.backend.threads import in_parallel, workers

#: A core takes at most this many blocks at a time.
TASK_BLOCKS = 16
#: A float32 sum over more blocks than this is compensated.
PLAIN_BLOCKS = 64


def slabs(rows: Any) -> Any:
    """Arrays (n, ...) as (devices, n/devices, ...)."""
    n = n_rows(rows)
    count = 1 if on_host(rows) else math.gcd(n, device_count(rows))
    return jax.tree.map(lambda array: array.reshape(count, n // count, *array.shape[1:]), rows)


def every(stride: int, rows: Any) -> Any:
    """One row in `stride`, each from its own device."""
    return jax.tree.map(lambda array: _joined(array[:, ::stride]), slabs(rows))


def take_by_slab(array: Array, chosen: Array) -> Array:
    """The rows with these numbers within each slab, (devices, m)."""
    if on_host(array):
        return array.take(chosen[0], 0) if array.flags.c_contiguous else array[chosen[0]]
    return _joined(jax.vmap(lambda slab, rows: slab[rows])(slabs(array), chosen))


def running_sum(values: Array) -> Array:
    """The cumulative sum down the rows, (n,), for which only each device's total leaves it."""
    if on_host(values):
        return values.cumsum()
    totals = (split := slabs(values)).sum(1)
    return _joined(split.cumsum(1) + (totals.cumsum() - totals)[:, None])


def _joined(split: Array) -> Array:
    return split.reshape(split.shape[0] * split.shape[1], *split.shape[2:])


def fold_blocks(function: Callable[[Any], Any], combine: Callable[[Any, Any], Any], rows: Any, size: int) -> Any:
    """On the host, `function` of each block on all cores, combined in the order of the rows."""
    leaves, structure = jax.tree.flatten(rows)
    if (n := len(leaves[0])) <= size:
        return function(rows)
    starts = range(0, n, size)
    count = min(workers() * math.ceil(len(starts) / (workers() * TASK_BLOCKS)), len(starts))
    tasks = [starts[i * len(starts) // count : (i + 1) * len(starts) // count] for i in range(count)]

    def run(task: range) -> Any:
        blocks = (jax.tree.unflatten(structure, [leaf[i : i + size] for leaf in leaves]) for i in task)
        return reduce(combine, map(function, blocks))

    def finished() -> Iterator[Any]:
        for task, output in zip(tasks, in_parallel(run, tasks)):
            report(min(task[-1] + size, n) - task[0], "row", n)
            yield output

    return reduce(combine, finished())


def map_and_sum(function: Callable[[Any], tuple[Any, Any]], rows: Any, width: int = 1) -> tuple[Any, Any]:
    """`function(rows)`, which gives outputs for each row and sums over the rows, and makes `width` numbers of each.

    The compiler would fuse such work. The host goes by blocks, on all cores.
    """
    n = n_rows(rows)
    if n * (width + 2) < HOST_SHARED or not on_host(rows):
        return function(rows)
    return _map_and_sum(function, rows, host_block_rows(n, width))


def _map_and_sum(function: Callable[[Any], tuple[Any, Any]], rows: Any, size: int) -> tuple[Any, Any]:
    if n_rows(rows) <= size:
        return function(rows)

    def of_block(block: Any) -> tuple[list[Any], Any]:
        outputs, sums = function(block)
        return [outputs], sums

    parts, sums = fold_blocks(of_block, lambda a, b: (a[0] + b[0], _added(a[1], b[1])), rows, size)
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts), sums


def _added(a: Any, b: Any) -> Any:
    return jax.tree.map(np.add, a, b)


def sum_in_cache(function: Callable[[Any], Any], rows: Any) -> Any:
    """`map_and_sum` with only sums."""
    return map_and_sum(lambda block: (None, function(block)), rows)[1]


def map_in_cache(function: Callable[[Any], Any], rows: Any) -> Any:
    """`map_and_sum` with only outputs for each row, from special functions, which cost as a few numbers each do."""
    return map_and_sum(lambda block: (function(block), None), rows, width=4)[0]


def each_slab(function: Callable[[Any], Any], rows: Any) -> Any:
    split = slabs(rows)
    if n_rows(split) == 1:
        return jax.tree.map(lambda array: array[None], function(rows))
    return jax.vmap(function)(split)


def block_loop(
    step: Callable[[Any, Any, Array, Array], Any], initial: Any, rows: Any, size: int, needed: Any = None
) -> Any:
    """Fold `step(carry, block, first_row, fresh)`. The last block overlaps; `fresh` marks its rows not yet seen.

    It may stop once it has seen the number of rows that are `needed`.
    """
    n = n_rows(rows)
    size = even_size(n, size)

    def body(i: Array, carry: Any) -> Any:
        first = jnp.minimum(i * size, n - size)
        block = jax.tree.map(lambda array: lax.dynamic_slice_in_dim(array, first, size), rows)
        return step(carry, block, first, first + jnp.arange(size) >= i * size)

    return lax.fori_loop(0, -(-(n if needed is None else needed) // size), body, initial)


def map_blocks(function: Callable[[Any], Any], rows: Any, size: int, needed: Any = None) -> Any:
    """`function(rows)`, a block at a time, for a function that gives one row of each output for each row.

    If only so many rows are `needed`, the outputs for the others may be zero.
    """
    n = n_rows(rows)
    if n <= size:
        return function(rows)
    if on_host(rows):
        return _map_and_sum(lambda block: (function(block), None), rows, size)[0]

    def step(outputs: Any, block: Any, first: Array, fresh: Array) -> Any:
        return jax.tree.map(lambda a, b: lax.dynamic_update_slice_in_dim(a, b, first, 0), outputs, function(block))

    def fill(slab: Any) -> Any:
        like = jax.eval_shape(function, jax.tree.map(lambda array: array[: even_size(n_rows(slab), size)], slab))
        zeros = jax.tree.map(lambda a: jnp.zeros((n_rows(slab), *a.shape[1:]), a.dtype), like)
        return block_loop(step, zeros, slab, size, needed)

    if needed is not None:
        return fill(rows)
    return jax.tree.map(lambda array: array.reshape(n, *array.shape[2:]), each_slab(fill, rows))


def map_rows(function: Callable[[Any, Any], Array], shared: Any, rows: Any, size: int) -> Array:
    """`map_blocks` of `function(shared, rows)`, which can be differentiated."""
    if on_host(rows) or n_rows(rows) <= size:
        return map_blocks(lambda block: function(shared, block), rows, size)
    whole = function(shared, rows)
    shared, rows = lax.stop_gradient((shared, rows))
    # Reverse mode through the loop would build an array as large as the design for every block.
    return with_value(lambda: whole, map_blocks(lambda block: function(shared, block), rows, size))


def sum_rows(function: Callable[[Any, Any, Array], Any], shared: Any, rows: Any, weights: Array, size: int) -> Any:
    """`function(shared, rows, weights)` for a sum over rows, to which a row of zero weights adds nothing."""
    if on_host(weights):
        return fold_blocks(lambda block: function(shared, *block), _added, (rows, weights), size)
    whole = function(shared, rows, weights)
    if n_rows(rows) <= size:
        return whole
    shared, rows, weights = lax.stop_gradient((shared, rows, weights))
    compensated = weights.dtype != jnp.float64 and n_rows(rows) > PLAIN_BLOCKS * size

    def step(carry: Any, block: Any, first: Array, fresh: Array) -> Any:
        # Kahan's summation, or float32 would lose digits over thousands of blocks.
        total, lost = carry
        part = function(shared, block[0], jnp.where(by_row(fresh, weights), block[1], 0))
        if not compensated:
            return jax.tree.map(jnp.add, total, part), lost
        part = jax.tree.map(jnp.subtract, part, lost)
        updated = jax.tree.map(jnp.add, total, part)
        return updated, jax.tree.map(lambda new, old, added: (new - old) - added, updated, total, part)

    zero = jax.tree.map(lambda array: jnp.zeros(array.shape, array.dtype), whole)
    sums = each_slab(lambda slab: block_loop(step, (zero, zero), slab, size)[0], (rows, weights))
    return jax.tree.map(lambda expression, parts: with_value(lambda: expression, parts.sum(0)), whole, sums)
