"""The range of each column of a dense design, from which it is centred and scaled."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxglm.backend import Array, n_rows, opaque
from jaxglm.backend.arrays import on_host
from jaxglm.backend.block_sizes import even_size, host_block_rows
from jaxglm.backend.platforms import platform
from jaxglm.backend.row_blocks import block_loop, each_slab, fold_blocks

#: NumPy is slow to reduce many short rows, so this many are taken as one long row first.
FOLDED_ROWS = 64
#: The same for a compiled program on a CPU.
SHORT_FOLD = 8


def _down_columns(extreme: np.ufunc, values: Array) -> Array:
    n, p = values.shape
    if values.flags.c_contiguous and n > 4 * FOLDED_ROWS:
        folded = values[: n - n % FOLDED_ROWS].reshape(n // FOLDED_ROWS, FOLDED_ROWS * p)
        values = np.concatenate([extreme.reduce(folded).reshape(FOLDED_ROWS, p), values[n - n % FOLDED_ROWS :]])
    return extreme.reduce(values, initial=np.inf if extreme is np.minimum else -np.inf)


def _block_ranges(block: tuple[Array, Array]) -> tuple[Array, Array]:
    values = np.asarray(block[0] if block[1].all() else block[0][block[1]], float)
    low, high = (_down_columns(extreme, values) for extreme in (np.minimum, np.maximum))
    if np.isfinite(high - low).all():
        return low, high
    finite = np.isfinite(values)
    return values.min(0, where=finite, initial=np.inf), values.max(0, where=finite, initial=-np.inf)


def _wider(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    return np.minimum(a[0], b[0]), np.maximum(a[1], b[1])


def column_ranges(values: Array, counted: Array) -> tuple[Array, Array]:
    """The least and greatest finite entry of each column of (n, p), among the rows that `counted` marks. ±∞ if none."""
    if on_host(values):
        return fold_blocks(_block_ranges, _wider, (values, counted), host_block_rows(*values.shape))

    def step(extremes: Any, block: Any, first: Any = None, fresh: Any = None) -> tuple[Array, Array]:
        (low, high), (x, rows) = extremes, block
        # What doesn't count becomes NaN, which loses every comparison.
        x = x * rows[:, None] + (x - x)
        return jnp.where(x < low, x, low), jnp.where(x > high, x, high)

    def scan(slab: Any) -> tuple[Array, Array]:
        # A CPU reduces down columns slowly, so it keeps a block of running extremes and reduces that once.
        size = even_size(n_rows(slab), max(1, platform().running // max(p := values.shape[1], 1)))
        top = jnp.full((size, p), jnp.inf, values.dtype)
        low, high = step((top, -top), slab) if size == n_rows(slab) else block_loop(step, (top, -top), slab, size)
        fold = 1 if platform().fuses else math.gcd(size, SHORT_FOLD)
        low, high = (x.reshape(size // fold, fold * p) for x in (low, high))
        return opaque(low.min(0)).reshape(fold, p).min(0), opaque(high.max(0)).reshape(fold, p).max(0)

    low, high = each_slab(scan, (values, jnp.where(counted, 1, jnp.nan).astype(values.dtype)))
    return low.min(0), high.max(0)
