"""Small operations on arrays that have a row for each observation."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxglm.backend.arrays import Array, on_host
from jaxglm.backend.platforms import platform
from jaxglm.backend.precision import dot


def n_rows(rows: Any) -> int:
    return jax.tree.leaves(rows)[0].shape[0]


def by_row(values: Array, like: Array) -> Array:
    """`values` with last axes added, so that it broadcasts against `like`, whose first axes it shares."""
    return values if like.ndim == values.ndim else values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


def where_rows(marked: Array, values: Array, otherwise: Any) -> Array:
    """`values` (n, ...) in the rows that are marked (n,), and `otherwise` in the rest."""
    if on_host(marked) and on_host(values):
        return values if marked.all() else np.where(by_row(marked, values), values, otherwise)
    return jnp.where(by_row(marked, values), values, otherwise)


def everywhere(n: int, value: Any, like: Array, dtype: Any = None) -> Array:
    """A value for each of n rows, hidden from the compiler, which would otherwise sum it itself, and slowly."""
    if on_host(like):
        return np.full(n, value, dtype or like.dtype)
    return jnp.broadcast_to(lax.optimization_barrier(jnp.asarray(value, dtype or like.dtype)), (n,))


def opaque(tree: Any) -> Any:
    """The same arrays. If they are constants, XLA is kept from working on them as it compiles, which takes minutes."""
    return tree if on_host(tree) else jax.tree.map(lax.optimization_barrier, tree)


def tied(value: Any, other: Any) -> tuple[Any, Any]:
    """Both as they are, but XLA takes each to depend on the other.

    So it moves no work on one out of a loop over the other, and merges none with the same work elsewhere.
    """
    return (value, other) if on_host((value, other)) else lax.optimization_barrier((value, other))


def row_sums(values: Array) -> Array:
    """(n, ...) to (n,)."""
    return values if values.ndim == 1 else values.sum(tuple(range(1, values.ndim)))


def weighted_sum(weights: Array, values: Array) -> Array:
    """The sum of all `values` (n, ...), each times its row's weight."""
    # A product is quicker, but a CPU adds its terms in order, which costs float32 digits.
    if (on_host(weights) and on_host(values)) or (weights.dtype == np.float64 and not platform().fuses):
        return dot(row_sums(values), weights)
    return (by_row(weights, values) * values).sum()


def weighted_sums(weights: Array, terms: Sequence[Array]) -> list[Array]:
    """The `weighted_sum` of each, which an accelerator finds in one kernel. It can't be differentiated."""
    if (on_host(weights) and on_host(terms)) or not platform().fuses:
        return [weighted_sum(weights, values) for values in terms]
    return sums_down_rows([weights * row_sums(values) for values in terms])


def sums_down_rows(terms: Sequence[Array]) -> list[Array]:
    """The sums of arrays of one shape over their first axis, as one reduction. It can't be differentiated."""
    zeros = [np.zeros((), terms[0].dtype)] * len(terms)
    return lax.reduce(list(terms), zeros, lambda a, b: list(map(lax.add, a, b)), (0,))
