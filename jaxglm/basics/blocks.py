"""Loops over blocks of rows, so that no temporary is as large as the design.

The rows are first split into one slab for each device. A sharded array is cut at the same places, so each device
loops over its own rows and only the finished sums cross between devices.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxglm.basics.autodiff import with_value
from jaxglm.basics.placement import device_count
from jaxglm.basics.sizes import sizes


def n_rows(rows: Any) -> int:
    return jax.tree.leaves(rows)[0].shape[0]


def by_row(values: Array, like: Array) -> Array:
    """`values` (n,) with axes added, so that it broadcasts against `like` (n, ...)."""
    return jnp.expand_dims(values, range(1, like.ndim))


def everywhere(n: int, value: Any) -> Array:
    """A value for each of n rows, hidden from the compiler, which would otherwise sum it itself, and slowly."""
    return jnp.broadcast_to(lax.optimization_barrier(jnp.asarray(value)), (n,))


def row_sums(values: Array) -> Array:
    """(n, ...) to (n,)."""
    return values.sum(tuple(range(1, values.ndim)))


def slabs(rows: Any) -> Any:
    """Arrays (n, ...) as (devices, n/devices, ...)."""
    n = n_rows(rows)
    count = math.gcd(n, device_count(rows))
    return jax.tree.map(lambda array: array.reshape(count, n // count, *array.shape[1:]), rows)


def every(stride: int, rows: Any) -> Any:
    """One row in `stride`, each from its own device."""
    return jax.tree.map(lambda array: lax.collapse(array[:, ::stride], 0, 2), slabs(rows))


def _each_slab(function: Callable[[Any], Any], rows: Any) -> Any:
    split = slabs(rows)
    if n_rows(split) == 1:
        return jax.tree.map(lambda array: array[None], function(rows))
    return jax.vmap(function)(split)


def _even(n: int, size: int) -> int:
    """The least block size that needs no more blocks than `size` does."""
    return math.ceil(n / math.ceil(n / size))


def _loop(step: Callable[[Any, Any, Array, Array], Any], initial: Any, rows: Any, size: int) -> Any:
    """Fold `step(carry, block, first_row, fresh)`. The last block overlaps; `fresh` marks its rows not yet seen."""
    n = n_rows(rows)
    size = _even(n, size)

    def body(i: Array, carry: Any) -> Any:
        first = jnp.minimum(i * size, n - size)
        block = jax.tree.map(lambda array: lax.dynamic_slice_in_dim(array, first, size), rows)
        return step(carry, block, first, first + jnp.arange(size) >= i * size)

    return lax.fori_loop(0, math.ceil(n / size), body, initial)


def map_blocks(function: Callable[[Any], Any], rows: Any, size: int) -> Any:
    """`function(rows)`, a block at a time, for a function that gives one row of each output for each row."""
    n = n_rows(rows)
    if n <= size:
        return function(rows)

    def step(outputs: Any, block: Any, first: Array, fresh: Array) -> Any:
        return jax.tree.map(lambda a, b: lax.dynamic_update_slice_in_dim(a, b, first, 0), outputs, function(block))

    def fill(slab: Any) -> Any:
        like = jax.eval_shape(function, jax.tree.map(lambda array: array[: _even(n_rows(slab), size)], slab))
        return _loop(step, jax.tree.map(lambda a: jnp.zeros((n_rows(slab), *a.shape[1:]), a.dtype), like), slab, size)

    return jax.tree.map(lambda array: array.reshape(n, *array.shape[2:]), _each_slab(fill, rows))


def map_rows(function: Callable[[Any, Any], Array], shared: Any, rows: Any, size: int) -> Array:
    """`map_blocks` of `function(shared, rows)`, which can be differentiated."""
    whole = function(shared, rows)
    if n_rows(rows) <= size:
        return whole
    shared, rows = lax.stop_gradient((shared, rows))
    # Reverse mode through the loop would build an array as large as the design for every block.
    return with_value(whole, map_blocks(lambda block: function(shared, block), rows, size))


def sum_rows(function: Callable[[Any, Any, Array], Any], shared: Any, rows: Any, weights: Array, size: int) -> Any:
    """`function(shared, rows, weights)` for a sum over rows, to which a row of zero weights adds nothing."""
    whole = function(shared, rows, weights)
    if n_rows(rows) <= size:
        return whole
    shared, rows, weights = lax.stop_gradient((shared, rows, weights))

    def step(carry: Any, block: Any, first: Array, fresh: Array) -> Any:
        # Kahan's summation, or float32 would lose digits over thousands of blocks.
        total, lost = carry
        part = function(shared, block[0], jnp.where(by_row(fresh, weights), block[1], 0))
        if weights.dtype == jnp.float64:
            return jax.tree.map(jnp.add, total, part), lost
        part = jax.tree.map(jnp.subtract, part, lost)
        updated = jax.tree.map(jnp.add, total, part)
        return updated, jax.tree.map(lambda new, old, added: (new - old) - added, updated, total, part)

    zero = jax.tree.map(lambda array: jnp.zeros(array.shape, array.dtype), whole)
    sums = _each_slab(lambda slab: _loop(step, (zero, zero), slab, size)[0], (rows, weights))
    return jax.tree.map(lambda expression, parts: with_value(expression, parts.sum(0)), whole, sums)


def column_ranges(values: Array, counted: Array) -> tuple[Array, Array]:
    """The least and greatest finite entry of each column of (n, p), among the rows that `counted` marks. ±∞ if none."""

    def step(extremes: Any, block: Any, first: Any = None, fresh: Any = None) -> tuple[Array, Array]:
        (low, high), (x, rows) = extremes, block
        # What doesn't count becomes NaN, which loses every comparison.
        x = x * rows[:, None] + (x - x)
        return jnp.where(x < low, x, low), jnp.where(x > high, x, high)

    def scan(slab: Any) -> tuple[Array, Array]:
        # A CPU reduces down columns slowly, so it keeps a block of running extremes and reduces that once.
        size = _even(n_rows(slab), max(1, sizes().running // max(values.shape[1], 1)))
        top = jnp.full((size, values.shape[1]), jnp.inf, values.dtype)
        low, high = step((top, -top), slab) if size == n_rows(slab) else _loop(step, (top, -top), slab, size)
        return low.min(0), high.max(0)

    low, high = _each_slab(scan, (values, jnp.where(counted, 1, jnp.nan).astype(values.dtype)))
    return low.min(0), high.max(0)
