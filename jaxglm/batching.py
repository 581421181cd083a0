"""Control flow that stays cheap under `vmap`. None of it can be differentiated, so it belongs inside the solver."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxglm.blocks import map_blocks
from jaxglm.sizes import sizes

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


def in_chunks(function: Callable[..., Any], footprint: int) -> Callable[..., Any]:
    """`function`, whose `vmap` runs a chunk of models at a time.

    A chunk stays in cache and stops iterating on its own. `footprint` is the working set of one model, in elements.
    """
    wrapped = custom_vmap(function)

    @wrapped.def_vmap
    def rule(size: int, batched: list[Any], *args: Any) -> tuple[Any, Any]:
        leaves, structure = jax.tree.flatten(args)
        mapped = [i for i, flag in enumerate(jax.tree.leaves(batched)) if flag]

        def one(own: list[Array]) -> Any:
            merged = dict(enumerate(leaves)) | dict(zip(mapped, own))
            return function(*jax.tree.unflatten(structure, merged.values()))

        output = map_blocks(jax.vmap(one), [leaves[i] for i in mapped], max(MIN_CHUNK, sizes().chunk // footprint))
        return output, jax.tree.map(lambda _: True, output)

    return wrapped
