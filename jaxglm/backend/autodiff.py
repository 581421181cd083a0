"""Small tools for controlling derivatives. Nothing is differentiated on the host, so there they cost nothing."""

from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxglm.backend import arrays as xp
from jaxglm.backend.arrays import Array, on_host


class custom_jvp:
    """`jax.custom_jvp`, which on the host is the plain function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.plain, self.differentiable = function, jax.custom_jvp(function)
        self.defjvp, self.defjvps = self.differentiable.defjvp, self.differentiable.defjvps
        #: For a rule whose tangents are `SymbolicZero` where they don't vary.
        self.defjvp_with_zeros = partial(self.defjvp, symbolic_zeros=True)
        update_wrapper(self, function, updated=())

    def __call__(self, *args: Any) -> Any:
        return (self.plain if on_host(args) else self.differentiable)(*args)


def stop_gradient(tree: Any) -> Any:
    return tree if on_host(tree) else lax.stop_gradient(tree)


def with_value(expression: Callable[[], Any], value: Any) -> Any:
    """`value`, with the derivatives of `expression()`: two forms of one pytree, each used for what it does best.

    The host never evaluates the expression, and the compiler drops it from a program that takes no derivative.
    """
    return value if on_host(value) else _with_value(expression(), value)


@jax.custom_jvp
def _with_value(expression: Array, value: Array) -> Array:
    return value


@_with_value.defjvp
def _with_value_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return _with_value(*primals), tangents[0]


def hold_unless(condition: Array, tree: Any) -> Any:
    """The same values, constant where `condition` fails. Not even a NaN derivative flows back through those."""
    if on_host(condition) and on_host(tree):
        return tree
    return jax.tree.map(lambda leaf: jnp.where(condition, leaf, lax.stop_gradient(leaf)), tree)


def derivative(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """The derivative of a function that acts on each element separately."""
    return lambda x: jax.jvp(function, (x,), (jnp.ones_like(x),))[1]


def times(factor: Array, function: Callable[[Array], Array], x: Array) -> Array:
    """`factor * function(x)`, which is zero with zero derivatives where that is 0·∞."""
    value = function(stop_gradient(x))
    void = (factor == 0) & xp.isinf(value)
    return factor * xp.where(void, 0, value if on_host(x) else function(hold_unless(~void, x)))


def safe_sqrt(x: Array) -> Array:
    """A square root whose derivative at zero is zero."""
    return xp.sqrt(x) if on_host(x) else jnp.where(x == 0, 0, jnp.sqrt(jnp.where(x == 0, 1, x)))


def ratio(numerator: Any, denominator: Any) -> Array:
    """A quotient that is zero, with finite derivatives, where the denominator is."""
    zero = denominator == 0
    if on_host(zero) and not zero.any():
        return numerator / denominator
    return xp.where(zero, 0, numerator / xp.where(zero, 1, denominator))


def partial_jvp(function: Callable[[Any], Any], primal: Any, tangent: Any) -> tuple[Any, Any]:
    """The JVP in only those leaves that vary, so that a constant X costs no array of zeros."""
    leaves, structure = jax.tree.flatten(primal)
    varying = {i: leaf for i, leaf in enumerate(jax.tree.leaves(tangent)) if not isinstance(leaf, SymbolicZero)}

    def of_varying(own: dict[int, Array]) -> Any:
        return function(jax.tree.unflatten(structure, (dict(enumerate(leaves)) | own).values()))

    return jax.jvp(of_varying, ({i: leaves[i] for i in varying},), (varying,))


def norm(vectors: Array) -> Array:
    """The length along the last axis, without overflow, and with a derivative at zero."""
    size = stop_gradient(xp.abs(vectors).max(-1))
    return size * safe_sqrt((ratio(vectors, size[..., None]) ** 2).sum(-1))
