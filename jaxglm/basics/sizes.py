"""Block and chunk sizes for each platform. They change speed and scratch memory, never results beyond rounding.

A CPU wants its working set in cache. An accelerator wants few, large kernels.
"""

import math
import os
from typing import NamedTuple

import jax
import numpy as np

from jaxglm.basics.threads import in_worker, workers


class Sizes(NamedTuple):
    """Each is a number of array elements."""

    block: int
    """Of the design, in one block of rows."""
    rows: int
    """The most rows in a block. A CPU's products add them up in order, which costs float32 digits."""
    running: int
    """In the block of running extremes that finds the range of each column."""
    group: int
    """The rows of a sparse design whose entries are paired together."""
    chunk: int
    """In the working set of the models that iterate together."""
    transfer: int
    """In the models that `fit_many` hands to the device at once."""
    workers: int
    """Not a size: the threads that hand them over. On a CPU a chunk in cache keeps only one core busy."""


CPU = Sizes(
    block=20_000,
    rows=2**12,
    running=2**14,
    group=128,
    chunk=2**15,
    transfer=2**20,
    workers=min(os.cpu_count() or 1, 16),
)
ACCELERATOR = Sizes(block=2**25, rows=2**20, running=2**62, group=2**15, chunk=2**26, transfer=2**26, workers=2)

#: Fewer rows than this make a poor inner dimension for a matrix product.
MIN_BLOCK_ROWS = 256


#: The rows in a call of one of the host's row kernels. The family's derivatives, which every pass takes, have two
#: lengths: the short one keeps a small fit quick, and the long one spreads the cost of a call over many rows.
KERNEL_ROWS, SHORT_KERNEL, LONG_KERNEL = 2**11, 2**10, 2**14
#: The most numbers in one of the host's blocks, and the most rows. Each core's block stays in the shared cache.
HOST_BLOCK, HOST_ROWS = 2**20, 2**16
#: Work on fewer numbers than this takes less time than waking the other cores.
HOST_SHARED = 2**18


def kernel_rows(length: int, width: int) -> int:
    """A kernel's length for an η of `width` numbers. It shrinks once the curvatures, of `width`², outgrow a block."""
    return max(length >> ((LONG_KERNEL * width**2 - 1) // HOST_BLOCK).bit_length(), 4)


def host_block_rows(n: int, width: int = 1) -> int:
    """How many of n rows of `width` numbers make a block on the host. Where they are few, every core gets as many."""
    rows = min(max(HOST_BLOCK // max(width, 1), MIN_BLOCK_ROWS), HOST_ROWS)
    rows -= rows % LONG_KERNEL if rows > LONG_KERNEL else 0
    if n * (width + 2) < HOST_SHARED or in_worker():
        return max(rows, n if n * width <= HOST_BLOCK else 0)
    if n > 8 * workers() * rows:
        return rows
    return math.ceil(n / (workers() * math.ceil(n / (workers() * rows))))


def sizes() -> Sizes:
    return CPU if jax.default_backend() == "cpu" else ACCELERATOR


def block_rows(width: int) -> int:
    """How many rows of `width` numbers make a block."""
    return min(max(MIN_BLOCK_ROWS, sizes().block // max(width, 1)), sizes().rows)


def summed_rows(sums: int, terms: int, dtype: np.dtype) -> int:
    """How many rows, of so many `terms` each, one segment sum takes into a table of so many `sums`.

    It adds them in order, so float32 gets the fewest that are worth the cost of a fresh table.
    """
    return max(sizes().rows, sums // (4 * terms)) * (1 if dtype == np.float32 else 64)


def footprint(rows: int, columns: int, width: int) -> int:
    """The size of one model's working arrays, for an η of `width` numbers."""
    return (rows + columns**2) * width**2
