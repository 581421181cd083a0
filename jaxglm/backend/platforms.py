"""What a compiled program does differently on each platform. None of it changes a result beyond rounding.

A CPU wants its working set in cache, and its products from a library. An accelerator wants few, large kernels that
move few bytes. `Mode` finds the platform of a call's arrays, and everything else asks `platform()`.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

import jax

from jaxglm.backend.forks import refuse_if_forked


class Platform(NamedTuple):
    """Sizes are numbers of array elements."""

    block: int
    """Of the design, in one block of rows."""
    rows: int
    """The most rows in a block. A CPU's products add them up in order, which costs float32 digits."""
    running: int
    """In the block of running extremes that finds the range of each column."""
    group: int
    """The rows of a sparse design whose entries are paired together."""
    tables: int
    """In the copies of a table of sums that are filled side by side."""
    chunk: int
    """In the working set of the models that iterate together."""
    transfer: int
    """In the models that `fit_many` hands to the device at once."""
    workers: int
    """The threads that hand them over. On a CPU each keeps a core busy, and elsewhere one copies while one waits."""
    unpanelled: int
    """The most columns that are eliminated one by one, with no matrix products."""
    unrolled: int
    """The most columns whose sums and factorisation are written out number by number, for the compiler to fuse."""
    fuses: bool
    """Whether a sum of products is one quick kernel that reads its factors where they lie."""
    own_memory: bool
    """Whether its arrays must be copied for NumPy to read them."""
    float64: bool = True


CPU = Platform(
    block=2**18,
    rows=2**13,
    running=2**14,
    group=128,
    tables=0,
    chunk=2**15,
    transfer=2**20,
    workers=min(os.cpu_count() or 1, 16),
    unpanelled=128,
    unrolled=0,
    fuses=False,
    own_memory=False,
)
ACCELERATOR = Platform(
    block=3 * 2**23,
    rows=2**20,
    running=2**62,
    group=2**15,
    tables=2**23,
    chunk=3 * 2**24,
    transfer=2**25,
    workers=2,
    unpanelled=1024,
    unrolled=10,
    fuses=True,
    own_memory=True,
)
#: By JAX's names. Any other is an `ACCELERATOR`.
PLATFORMS = {"cpu": CPU} | dict.fromkeys(("tpu", "METAL"), ACCELERATOR._replace(float64=False))

#: `with on_platform(p):` traces for p. JAX keeps the traces for different values apart.
on_platform = jax.make_user_context(None)


def platform() -> Platform:
    """That for which a program is being traced."""
    return on_platform.value or platform_of(device_of(()))


def device_of(tree: Any) -> Any:
    """That of the first array which lies on one. A tracer does not say where it will be, so JAX's default serves.

    It may be only the name of a platform.
    """
    arrays = (x for x in jax.tree.leaves(tree) if isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer))
    devices = (device for array in arrays for device in array.sharding.addressable_devices)
    return next(devices, None) or jax.default_device.value or jax.default_backend()


def platform_of(device: Any) -> Platform:
    return PLATFORMS.get(getattr(device, "platform", device), ACCELERATOR)


def accelerator_memory() -> int:
    """The bytes of memory on JAX's default device, or 0 unless that is an accelerator that computes in float64."""
    if not (platform().own_memory and platform().float64):
        return 0
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)


@contextmanager
def on_cpu() -> Iterator[None]:
    """Within this, JAX serves the host: in float64, and with no trip to an accelerator."""
    refuse_if_forked()
    with jax.enable_x64(True), jax.default_device(cpu_device()), on_platform(CPU):
        yield


@cache
def cpu_device() -> Any:
    """`None` if `JAX_PLATFORMS` leaves the CPU out."""
    with suppress(RuntimeError):
        return jax.local_devices(backend="cpu")[0]
    return None
