"""A `vmap` over models that runs a chunk of them at a time."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap

from jaxglm.backend.arrays import Array, on_host
from jaxglm.backend.autodiff import partial_jvp
from jaxglm.backend.platforms import platform
from jaxglm.backend.row_blocks import map_blocks

#: With fewer models in a chunk, they share too little of the work on a shared design. Large models get half as many.
MIN_CHUNK = 16


@custom_vmap
def _true_for_each(arguments: Any) -> Array:
    """True, and batched if any of the arguments is."""
    return jnp.array(True)


_true_for_each.def_vmap(lambda size, batched, arguments: (jnp.broadcast_to(_true_for_each(arguments), size), True))


def chunk_size(footprint: int, own: Any) -> int:
    """How many models iterate together, given one's working set and the batched arrays."""
    each = footprint + sum(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(own))
    return max(platform().chunk // each, MIN_CHUNK // (1 if MIN_CHUNK * each <= platform().transfer else 2))


def in_chunks(function: Callable[..., Any], footprint: int, like: Any) -> Callable[..., Any]:
    """`function`, whose `vmap` runs a chunk of models at a time, unless it is being differentiated.

    A chunk stays in cache and stops iterating on its own. `footprint` is the working set of one model, in elements.
    `like` is an argument that shows the route.
    """
    if on_host(like):
        return function
    # The rules below all need its trace.
    function = jax.jit(function)
    chunked = custom_vmap(function)

    @chunked.def_vmap
    def rule(size: int, batched: list[Any], *args: Any) -> tuple[Any, Any]:
        leaves, structure = jax.tree.flatten(args)
        mapped = {i: leaves[i] for i, flag in enumerate(jax.tree.leaves(batched)) if flag}

        def one(own: dict[int, Array]) -> Any:
            return function(*jax.tree.unflatten(structure, (dict(enumerate(leaves)) | own).values()))

        output = map_blocks(jax.vmap(one), mapped, chunk_size(footprint, mapped))
        return output, jax.tree.map(lambda _: True, output)

    def plain(args: Any) -> Any:
        # JAX takes a function and its derivative rule to agree on which outputs are batched.
        flag = _true_for_each(lax.stop_gradient(args))
        return jax.tree.map(lambda leaf: jnp.where(flag, leaf, leaf), function(*args))

    # Reverse mode can't pass through a custom batching rule, so derivatives go round it.
    wrapped = jax.custom_jvp(lambda *args: chunked(*args))
    wrapped.defjvp(partial(partial_jvp, plain), symbolic_zeros=True)
    return wrapped
