"""The array functions that both routes share, imported as `xp`.

Each is NumPy's when its arguments are on the host, and JAX's otherwise. A function that makes an array takes another,
`like`, for its route and dtype. Never update in place, as `x += y` does to a NumPy array but not to a JAX one.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.sparse
import scipy.special
from jax import lax

from jaxglm.backend.platforms import platform

#: A NumPy array or scalar on the host route, and a JAX array on the compiled one.
Array: TypeAlias = Any

inf, nan = np.inf, np.nan


class _HostTypes(dict[type, bool]):
    """Which types live on the host. Every array operation asks, so the answers are remembered."""

    def __missing__(self, kind: type) -> bool:
        return self.setdefault(kind, issubclass(kind, np.ndarray | np.generic | int | float | str | None | HostOnly))


class HostOnly:
    """Marks a class that only the host uses. A record that begins with one is on the host."""


_HOST = _HostTypes()


def on_host(tree: Any) -> bool:
    """Whether no array in a pytree is JAX's."""
    if _HOST[type(tree)]:
        return True
    if not isinstance(tree, (tuple, list)):
        return all(_HOST[type(leaf)] for leaf in jax.tree.leaves(tree))
    if tree and isinstance(tree[0], HostOnly):
        return True
    for part in tree:  # noqa: SIM110  (a generator takes twice as long)
        if not (_HOST[type(part)] or on_host(part)):
            return False
    return True


def native(dtype: Any) -> Any:
    """A dtype in this machine's byte order."""
    return dtype.newbyteorder() if isinstance(dtype, np.dtype) and not dtype.isnative else dtype


def _by_first(host: Callable[..., Any], device: Callable[..., Any]) -> Callable[..., Array]:
    return lambda x, *args, **options: (host if _HOST[type(x)] else device)(x, *args, **options)


def _unary(host: Callable[..., Any], device: Callable[..., Any]) -> Callable[..., Array]:
    return lambda x: host(x) if _HOST[type(x)] else device(x)


def _by_both(host: Callable[..., Any], device: Callable[..., Any]) -> Callable[..., Array]:
    return lambda a, b, *args: (host if _HOST[type(a)] and _HOST[type(b)] else device)(a, b, *args)


def _by_all(host: Callable[..., Any], device: Callable[..., Any]) -> Callable[..., Array]:
    return lambda *args, **options: (host if on_host(args) else device)(*args, **options)


def _same(names: str, route: Callable[..., Any] = _by_first) -> list[Callable[..., Array]]:
    return [route(getattr(np, name), getattr(jnp, name)) for name in names.split()]


abs, exp, expm1, log, log1p, sqrt, cos, sin, tan = _same("abs exp expm1 log log1p sqrt cos sin tan", _unary)
sign, floor, round, frexp, nan_to_num = _same("sign floor round frexp nan_to_num")
isfinite, isinf, isnan, logical_not = _same("isfinite isinf isnan logical_not", _unary)
broadcast_to, moveaxis = _same("broadcast_to moveaxis")
zeros_like = _unary(lambda x: np.zeros(x.shape, x.dtype), jnp.zeros_like)
ones_like = _unary(lambda x: np.ones(x.shape, x.dtype), jnp.ones_like)
diag, trace, sort, argsort = _same("diag trace sort argsort")
minimum, maximum, arctan2, ldexp, kron = _same("minimum maximum arctan2 ldexp kron", _by_both)
append, allclose, logaddexp = _same("append allclose logaddexp", _by_both)
stack, concatenate, broadcast_arrays, full_like = _same("stack concatenate broadcast_arrays full_like", _by_all)
rsqrt = _by_first(lambda x: 1 / np.sqrt(x), lax.rsqrt)
lgamma = _by_first(scipy.special.gammaln, lax.lgamma)
ndtr = _by_first(scipy.special.ndtr, jax.scipy.special.ndtr)
ndtri = _by_first(scipy.special.ndtri, jax.scipy.special.ndtri)
logsumexp = _by_first(np.logaddexp.reduce, jax.scipy.special.logsumexp)
cummin = _by_first(np.minimum.accumulate, lax.cummin)
cummax = _by_first(np.maximum.accumulate, lax.cummax)
eigvalsh = _by_first(np.linalg.eigvalsh, jnp.linalg.eigvalsh)
slogdet = _by_first(np.linalg.slogdet, jnp.linalg.slogdet)
eigh = _by_first(np.linalg.eigh, jnp.linalg.eigh)


def where(condition: Array, a: Array, b: Array) -> Array:
    return (np if _HOST[type(condition)] and _HOST[type(a)] and _HOST[type(b)] else jnp).where(condition, a, b)


def apply_where(needed: Array, function: Callable[..., Array], *arrays: Array) -> Array:
    """An elementwise `function(*arrays)` where it is `needed`, and zero elsewhere. The host computes only those.

    The function may put axes of its own in front.
    """
    if not on_host(needed):
        return jnp.where(needed, function(*arrays), 0)
    found = function(*(np.asarray(x)[needed] for x in arrays))
    values = np.zeros((*found.shape[:-1], *np.shape(needed)))
    values[..., needed] = found
    return values


def clip(x: Array, low: Array, high: Array) -> Array:
    return minimum(maximum(x, low), high) if _HOST[type(x)] else jnp.clip(x, low, high)


def select(conditions: Sequence[Array], choices: Sequence[Array], default: Array) -> Array:
    """The choice of the first condition that holds."""
    for condition, choice in zip(conditions[::-1], choices[::-1]):
        default = where(condition, choice, default)
    return default


def diagonal(matrix: Array) -> Array:
    """Of a square matrix, (Q, Q, ...). JAX's own is a gather, which the compiler fuses less readily than a slice."""
    if _HOST[type(matrix)]:
        return matrix.diagonal()
    if (size := len(matrix)) <= platform().unrolled:
        return jnp.stack([matrix[i, i] for i in range(size)])
    return lax.slice_in_dim(matrix.reshape(size * size, *matrix.shape[2:]), 0, size * size, size + 1)


def left_singular(matrix: Array) -> tuple[Array, Array]:
    """The left singular vectors and the singular values."""
    if _HOST[type(matrix)] and not np.isfinite(matrix).all():
        # NumPy would raise, where JAX gives NaN.
        size = min(matrix.shape)
        return np.full((len(matrix), size), nan), np.full(size, nan)
    return (np if _HOST[type(matrix)] else jnp).linalg.svd(matrix, full_matrices=False)[:2]


def asarray(value: Any, like: Array, dtype: Any = None) -> Array:
    return (np if _HOST[type(like)] and on_host(value) else jnp).asarray(value, dtype or like.dtype)


def full(shape: Any, value: Any, like: Array, dtype: Any = None) -> Array:
    return (np if _HOST[type(like)] else jnp).full(shape, value, dtype or like.dtype)


def zeros(shape: Any, like: Array, dtype: Any = None) -> Array:
    return (np if _HOST[type(like)] else jnp).zeros(shape, dtype or like.dtype)


def eye(size: int, like: Array, dtype: Any = None) -> Array:
    return (np if _HOST[type(like)] else jnp).eye(size, dtype=dtype or like.dtype)


def arange(count: int, like: Array, dtype: Any = None) -> Array:
    """Integers, unless a dtype is given."""
    return (np if _HOST[type(like)] else jnp).arange(count, dtype=dtype)


def pad(array: Array, before: int, after: int, value: Any = 0, axis: int = 0) -> Array:
    """The array with copies of `value` added at the ends of one axis."""
    shape = array.shape
    if not _HOST[type(array)]:
        widths = [(before, after) if i == axis else (0, 0) for i in range(len(shape))]
        return jnp.pad(array, widths, constant_values=value)
    padded = np.full((*shape[:axis], before + shape[axis] + after, *shape[axis + 1 :]), value, array.dtype)
    padded[(slice(None),) * axis + (slice(before, before + shape[axis]),)] = array
    return padded


def set_at(array: Array, index: Any, values: Array) -> Array:
    """A copy with `array[index] = values`."""
    if not _HOST[type(array)]:
        return array.at[index].set(values)
    array = array.copy()
    array[index] = values
    return array


def add_at(array: Array, index: Any, values: Array) -> Array:
    """A copy with `values` added at `index`, as often as a place occurs in it."""
    if not _HOST[type(array)]:
        return array.at[index].add(values)
    array = array.copy()
    if isinstance(index, int):
        array[index] += values
    else:
        # NumPy 2.3 adds garbage if it has to broadcast the values itself.
        np.add.at(array, index, np.broadcast_to(values, array[index].shape))
    return array


def segment_sum(values: Array, labels: Array, count: int) -> Array:
    """The sum of the rows of `values` that have each label, from 0 to `count` − 1."""
    if not _HOST[type(values)]:
        return jax.ops.segment_sum(values, labels, count)
    n = len(labels)
    return scipy.sparse.csc_array((np.ones(n), labels, np.arange(n + 1)), (count, n)) @ values


def segment_max(values: Array, labels: Array, count: int) -> Array:
    """The greatest of the values that have each label, or zero."""
    if not _HOST[type(values)]:
        return jnp.zeros(count, values.dtype).at[labels].max(values)
    np.maximum.at(greatest := np.zeros(count, values.dtype), labels.ravel(), values.ravel())
    return greatest


def numbered(labels: Array) -> Array:
    """Each label's place among the distinct ones."""
    if _HOST[type(labels)]:
        return np.unique(labels, return_inverse=True)[1]
    return jnp.unique(labels, return_inverse=True, size=len(labels))[1].reshape(len(labels))


def largest(values: Array, count: int) -> Array:
    """The places of the `count` largest values. Of equal ones, the first win."""
    if _HOST[type(values)]:
        return np.argsort(-values.astype(float), stable=True)[:count]
    return lax.top_k(values.astype(jnp.float32), count)[1]


def window(array: Array, first: Array, size: int, axis: int = 0) -> Array:
    """`size` entries along an axis, from a place that may be traced."""
    if not _HOST[type(array)]:
        return lax.dynamic_slice_in_dim(array, first, size, axis)
    return array[(slice(None),) * axis + (slice(first, first + size),)]


def set_window(array: Array, values: Array, first: Array, axis: int = 0) -> Array:
    if not _HOST[type(array)]:
        return lax.dynamic_update_slice_in_dim(array, values, first, axis)
    return set_at(array, (slice(None),) * axis + (slice(first, first + values.shape[axis]),), values)


def to_single_digits(x: Array) -> Array:
    """x rounded to a float32's digits, in its own dtype and range."""
    if not _HOST[type(x)]:
        return lax.reduce_precision(x, jnp.finfo(x.dtype).nexp, 23)
    fraction, exponent = np.frexp(x)
    return np.ldexp(fraction.astype(np.float32).astype(x.dtype), exponent)
