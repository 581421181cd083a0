"""Getting arrays onto devices, and working with those that are already spread over several."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh, PartitionSpec

from jaxglm.backend.arrays import on_host
from jaxglm.backend.platforms import CPU

#: JAX's CPU device shares the memory of an array that starts at a multiple of this many bytes.
ALIGNMENT = 64


def to_device(array: np.ndarray, dtype: Any) -> Any:
    """A host array in this dtype. A large one is converted by all cores at once, into memory that JAX then shares."""
    if array.size < 4 * CPU.transfer:
        return np.asarray(array, dtype)
    memory = np.empty(array.size * dtype.itemsize + ALIGNMENT, np.uint8)
    first = -memory.ctypes.data % ALIGNMENT
    copy = memory[first : first + array.size * dtype.itemsize].view(dtype).reshape(array.shape)
    with ThreadPoolExecutor(CPU.workers) as pool:
        list(pool.map(np.copyto, np.array_split(copy, CPU.workers), np.array_split(array, CPU.workers)))
    return copy


def settings_to_host(data: Any, settings: Any) -> Any:
    """The settings as NumPy arrays if the data are, so that a JAX array among them doesn't lower the data's precision.

    Settings that are traced, or spread over devices, stay where they are.
    """
    arrays = [leaf for leaf in jax.tree.leaves(settings) if isinstance(leaf, jax.Array)]
    if not arrays or not on_host(data) or not all(map(_fetchable, arrays)):
        return settings
    return jax.device_get(jax.tree.map(lambda x: jax.random.key_data(x) if _is_key(x) else x, settings))


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _fetchable(array: jax.Array) -> bool:
    if isinstance(array, jax.core.Tracer) or len(array.sharding.device_set) > 1:
        return False
    # A key's bare data stand for the default kind of key.
    return not _is_key(array) or jax.random.key_impl(array) == jax.default_prng_impl.value


def _meshes(tree: Any) -> list[AbstractMesh]:
    meshes = [jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array)]
    return [mesh for mesh in (*meshes, jax.sharding.get_abstract_mesh()) if not mesh.empty]


def device_count(tree: Any) -> int:
    """How many devices these arrays may be spread over."""
    for mesh in _meshes(tree):
        return math.prod(size for axis, size in mesh.shape.items() if axis not in mesh.manual_axes)
    return jax.device_count()


def call(function: Callable[..., Any], arguments: tuple[Any, ...], like: Any = None) -> Any:
    """`function(*arguments)`, with the compiler left to shard what happens inside, on an explicit mesh too.

    There the outputs are replicated, or else their first axis is sharded as that of the array `like`.
    """
    for mesh in _meshes(arguments):
        if mesh.explicit_axes:
            output = PartitionSpec(*jax.typeof(like).sharding.spec[:1]) if like is not None else PartitionSpec()
            with jax.sharding.use_abstract_mesh(mesh):
                return jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=output)(*arguments)
    return function(*arguments)
