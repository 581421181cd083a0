"""Control flow that stays cheap under `vmap`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxglm.basics.autodiff import partial_jvp, with_value
from jaxglm.basics.blocks import map_blocks
from jaxglm.basics.sizes import sizes

#: With fewer models in a chunk, they share too little of the work on a shared design.
MIN_CHUNK = 8


@custom_vmap
def for_any_model(flag: Array) -> Array:
    """`flag`, but under `vmap` one unbatched answer for the whole batch."""
    return flag


@for_any_model.def_vmap
def _for_any_model_vmap(size: int, batched: list[bool], flag: Array) -> tuple[Array, bool]:
    return for_any_model(flag.any(0)), False


def select(condition: Array, chosen: Any, otherwise: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def when(condition: Array, compute: Callable[[], Any], otherwise: Any) -> Any:
    """`compute() if condition else otherwise`. Unlike `cond`, a batch skips it when no model needs it."""
    return lax.cond(for_any_model(condition), lambda: select(condition, compute(), otherwise), lambda: otherwise)


def if_needed(needed: Array, function: Callable[..., Array], *args: Any) -> Array:
    """`function(*args)`, which is known to be zero unless `needed`. A batch skips it when no member needs it."""
    fixed, whole = lax.stop_gradient(args), function(*args)
    return with_value(whole, when(needed, lambda: function(*fixed), jnp.zeros_like(whole)))


@custom_vmap
def _true_for_each(arguments: Any) -> Array:
    """True, and batched if any of the arguments is."""
    return jnp.array(True)


_true_for_each.def_vmap(lambda size, batched, arguments: (jnp.broadcast_to(_true_for_each(arguments), size), True))


def in_chunks(function: Callable[..., Any], footprint: int) -> Callable[..., Any]:
    """`function`, whose `vmap` runs a chunk of models at a time, unless it is being differentiated.

    A chunk stays in cache and stops iterating on its own. `footprint` is the working set of one model, in elements.
    """
    chunked = custom_vmap(function)

    @chunked.def_vmap
    def rule(size: int, batched: list[Any], *args: Any) -> tuple[Any, Any]:
        leaves, structure = jax.tree.flatten(args)
        mapped = {i: leaves[i] for i, flag in enumerate(jax.tree.leaves(batched)) if flag}

        def one(own: dict[int, Array]) -> Any:
            return function(*jax.tree.unflatten(structure, (dict(enumerate(leaves)) | own).values()))

        each = footprint + sum(leaf.size for leaf in mapped.values()) // max(size, 1)
        output = map_blocks(jax.vmap(one), mapped, max(MIN_CHUNK, sizes().chunk // each))
        return output, jax.tree.map(lambda _: True, output)

    def plain(args: Any) -> Any:
        # JAX takes a function and its derivative rule to agree on which outputs are batched.
        flag = _true_for_each(lax.stop_gradient(args))
        return jax.tree.map(lambda leaf: jnp.where(flag, leaf, leaf), function(*args))

    # Reverse mode can't pass through a custom batching rule, so derivatives go round it.
    wrapped = jax.custom_jvp(lambda *args: chunked(*args))
    wrapped.defjvp(partial(partial_jvp, plain), symbolic_zeros=True)
    return wrapped
