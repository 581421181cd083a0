"""The sizes of blocks and chunks. They change speed and scratch memory, never results beyond rounding."""

import math

from jaxglm.backend.arrays import Array, on_host
from jaxglm.backend.platforms import platform
from jaxglm.backend.threads import in_worker, workers

#: Fewer rows than this make a poor inner dimension for a matrix product.
MIN_BLOCK_ROWS = 256

#: The rows in a call of one of the host's row kernels. The family's derivatives, which every pass takes, have two
#: lengths: the short one keeps a small fit quick, and the long one spreads the cost of a call over many rows.
KERNEL_ROWS, SHORT_KERNEL, LONG_KERNEL = 2**11, 2**10, 2**14
#: The most numbers in one of the host's blocks, and the most rows. Each core's block stays in the shared cache.
HOST_BLOCK, HOST_ROWS = 2**20, 2**16
#: Work on fewer numbers than this takes less time than waking the other cores.
HOST_SHARED = 2**18
#: The columns that a rank-revealing elimination takes at a time.
PANEL = 32


def most_unpanelled(like: Array) -> int:
    """The most columns that are eliminated one by one, with no matrix products."""
    return PANEL if on_host(like) else platform().unpanelled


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


def block_rows(width: int) -> int:
    """How many rows of `width` numbers make a block."""
    rows = min(max(MIN_BLOCK_ROWS, platform().block // max(width, 1)), platform().rows)
    return rows - rows % _step(rows)


def even_size(n: int, size: int) -> int:
    """The least round block size that needs no more blocks than `size` does."""
    least = math.ceil(n / math.ceil(n / size))
    return min(least + -least % _step(least), size, n)


def _step(size: int) -> int:
    """A round size is a multiple of this. A GPU would copy a block of any other to pad it."""
    return 2 ** max(size.bit_length() - 6, 0)


def footprint(rows: int, columns: int, width: int) -> int:
    """The size of one model's working arrays, for an η of `width` numbers."""
    return (rows + columns**2) * width**2
