"""A lasso's products on a CPU, from only the columns that count. Reading them is what takes the time."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap

from jaxglm.algebra.designs.base import Design
from jaxglm.algebra.designs.columns import Columns
from jaxglm.backend import Array, contract, dot
from jaxglm.backend.platforms import platform

#: The columns are taken so many at a time.
GROUP = 8


def focused(design: Design, used: Array) -> "Focused | None":
    """The design with products in only the columns that are `used`, (P,), or `None` if that would spare nothing."""
    gains = type(design) is Columns and design.columns.size > 4 * platform().block and not platform().fuses
    return Focused(design.like, used) if gains else None


class Focused(Columns):
    """Coefficients must be zero outside `used`, and `rmatvec` may give zero there. Gram matrices are whole."""

    def __init__(self, columns: Array, used: Array) -> None:
        self.columns, self.used = columns, used

    def matvec(self, coefficients: Array) -> Array:
        return _times(self.columns, coefficients, self.used) if coefficients.ndim == 1 else super().matvec(coefficients)

    def rmatvec(self, values: Array) -> Array:
        return _transposed(self.columns, values, self.used) if values.ndim == 1 else super().rmatvec(values)


def _by_groups(step: Callable[[Array, Array, Array], Array], total: Array, used: Array) -> Array:
    """Fold `step(total, places, fresh)` over groups of the used columns. Those that fill the last are not `fresh`."""
    order, count = jnp.pad(jnp.argsort(~used, stable=True), (0, GROUP)), used.sum()

    def body(i: Array, total: Array) -> Array:
        return step(total, lax.dynamic_slice_in_dim(order, i * GROUP, GROUP), i * GROUP + jnp.arange(GROUP) < count)

    return lax.fori_loop(0, -(-count // GROUP), body, total)


@custom_vmap
def _times(columns: Array, coefficients: Array, used: Array) -> Array:
    def add(total: Array, places: Array, fresh: Array) -> Array:
        return total + sum(columns[j] * value for j, value in zip(places, jnp.where(fresh, coefficients[places], 0)))

    return _by_groups(add, jnp.zeros_like(columns[0]), used & (coefficients != 0))


@custom_vmap
def _transposed(columns: Array, values: Array, used: Array) -> Array:
    def add(total: Array, places: Array, fresh: Array) -> Array:
        return total.at[places].add(jnp.where(fresh, dot(columns[places], values), 0))

    return _by_groups(add, jnp.zeros_like(columns[:, 0]), used)


def _whole(axis: int) -> Callable[..., Any]:
    """The models of a batch use different columns, so they get the whole product."""

    def rule(size: int, batched: list[bool], columns: Array, vectors: Array, used: Array) -> tuple[Array, bool]:
        axes = [0 if flag else None for flag in batched]
        return jax.vmap(lambda columns, own, _: contract(own, columns, 0, axis), axes)(columns, vectors, used), True

    return rule


_times.def_vmap(_whole(0))
_transposed.def_vmap(_whole(1))
