"""Small tools for controlling derivatives."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero


@jax.custom_jvp
def with_value(expression: Array, value: Array) -> Array:
    """`value`, with the derivatives of `expression`: two forms of one quantity, each used for what it does best.

    The compiler drops `expression` from a program that takes no derivative.
    """
    return value


@with_value.defjvp
def _with_value_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return with_value(*primals), tangents[0]


def hold_unless(condition: Any, tree: Any) -> Any:
    """The same values, constant where `condition` fails. Not even a NaN derivative flows back through those."""
    return jax.tree.map(lambda leaf: jnp.where(condition, leaf, lax.stop_gradient(leaf)), tree)


def derivative(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """The derivative of a function that acts on each element separately."""
    return lambda x: jax.jvp(function, (x,), (jnp.ones_like(x),))[1]


def times(factor: Array, function: Callable[[Array], Array], x: Array) -> Array:
    """`factor * function(x)`, which is zero with zero derivatives where that is 0·∞."""
    void = (factor == 0) & jnp.isinf(function(lax.stop_gradient(x)))
    return factor * jnp.where(void, 0, function(hold_unless(~void, x)))


def safe_sqrt(x: Array) -> Array:
    """A square root whose derivative at zero is zero."""
    return jnp.where(x == 0, 0, jnp.sqrt(jnp.where(x == 0, 1, x)))


def ratio(numerator: Any, denominator: Any) -> Array:
    """A quotient that is zero, with finite derivatives, where the denominator is."""
    return jnp.where(denominator == 0, 0, numerator / jnp.where(denominator == 0, 1, denominator))


def partial_jvp(function: Callable[[Any], Any], primal: Any, tangent: Any) -> tuple[Any, Any]:
    """The JVP in only those leaves that vary, so that a constant X costs no array of zeros."""
    leaves, structure = jax.tree.flatten(primal)
    varying = {i: leaf for i, leaf in enumerate(jax.tree.leaves(tangent)) if not isinstance(leaf, SymbolicZero)}

    def of_varying(own: dict[int, Array]) -> Any:
        return function(jax.tree.unflatten(structure, (dict(enumerate(leaves)) | own).values()))

    return jax.jvp(of_varying, ({i: leaves[i] for i in varying},), (varying,))


def norm(vectors: Array) -> Array:
    """The length along the last axis, without overflow, and with a derivative at zero."""
    size = lax.stop_gradient(jnp.abs(vectors).max(-1))
    return size * safe_sqrt((ratio(vectors, size[..., None]) ** 2).sum(-1))
