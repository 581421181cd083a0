"""Control flow for both routes: Python's own on the host, and in a compiled program what stays cheap under `vmap`."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from jaxglm.backend import arrays as xp
from jaxglm.backend.arrays import Array, on_host
from jaxglm.backend.autodiff import with_value


def while_loop(unfinished: Callable[[Any], Array], step: Callable[[Any], Any], state: Any) -> Any:
    """The route is that of `state`, so it must hold one of the route's own arrays. So too for the loops below."""
    if not on_host(state):
        return lax.while_loop(unfinished, step, state)
    while unfinished(state):
        state = step(state)
    return state


def until_done(step: Callable[[Any, Any], tuple[Any, Array]], state: Any, limit: Any, done: Any = np.False_) -> Any:
    """Repeat `state, done = step(number, state)` at most `limit` times, and return the state."""

    def round_(last: _Counted) -> _Counted:
        return _Counted(last.number + 1, *step(last.number, last.state))

    return while_loop(lambda last: (last.number < limit) & ~last.done, round_, _Counted(np.int32(0), state, done)).state


class _Counted(NamedTuple):
    number: Array
    state: Any
    done: Array


def fori_loop(first: Any, end: Any, step: Callable[[Any, Any], Any], state: Any) -> Any:
    if not on_host(state):
        return lax.fori_loop(first, end, step, state)
    for i in range(first, end):
        state = step(i, state)
    return state


def scan(step: Callable[[Any, Array], tuple[Any, Any]], state: Any, inputs: Array) -> tuple[Any, Any]:
    if not on_host(inputs):
        return lax.scan(step, state, inputs)
    outputs = []
    for item in inputs:
        state, output = step(state, item)
        outputs.append(output)
    return state, stacked(outputs)


def map_first(function: Callable[[Array], Any], inputs: Array) -> Any:
    """`function` of each entry along the first axis, one after another."""
    return scan(lambda _, item: (None, function(item)), None, inputs)[1]


def vmap(function: Callable[..., Any], axes: Any = 0) -> Callable[..., Any]:
    """`jax.vmap` over first axes, which on the host is a loop."""

    def mapped(*args: Any) -> Any:
        if not on_host(args):
            return jax.vmap(function, axes)(*args)
        leaves, structure = jax.tree.flatten(args)
        batched = jax.tree.leaves(jax.tree.broadcast(flags, args))
        models = range(len(leaves[batched.index(True)]))
        parts = ([leaf[i] if own else leaf for leaf, own in zip(leaves, batched)] for i in models)
        return stacked([function(*jax.tree.unflatten(structure, part)) for part in parts])

    flags = jax.tree.map(lambda axis: axis is not None, axes, is_leaf=lambda axis: axis is None)
    return mapped


def stacked(trees: list[Any]) -> Any:
    """Pytrees on the host as one, whose arrays have a new first axis."""
    return jax.tree.map(lambda *leaves: np.array(leaves), *trees)


@custom_vmap
def for_any_model(flag: Array) -> Array:
    """`flag`, but under `vmap` one unbatched answer for the whole batch."""
    return flag


@for_any_model.def_vmap
def _for_any_model_vmap(size: int, batched: list[bool], flag: Array) -> tuple[Array, bool]:
    return for_any_model(flag.any(0)), False


@custom_vmap
def _given_any(flag: Array) -> Array:
    """`flag`, where `for_any_model(flag)` is known to hold."""
    return jnp.array(True)


_given_any.def_vmap(lambda size, batched, flag: (flag, True))


def while_any(unfinished: Callable[[Any], Array], step: Callable[[Any], Any], state: Any) -> Any:
    """`while_loop` for a step that leaves a finished model as it is, so that `vmap` has nothing to mask."""
    if not on_host(state):
        return lax.while_loop(lambda state: for_any_model(unfinished(state)), step, state)
    while unfinished(state):
        state = step(state)
    return state


def may_be_true(condition: Array) -> bool:
    """False only if the condition is known to fail, as on the host. It guards work that would then change nothing."""
    return not on_host(condition) or bool(condition)


def select(condition: Array, chosen: Any, otherwise: Any) -> Any:
    """One of two pytrees."""
    if on_host(condition):
        return chosen if condition else otherwise
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def when(condition: Array, compute: Callable[[], Any], otherwise: Any) -> Any:
    """`compute() if condition else otherwise`. Unlike `lax.cond`, a batch skips it when no model needs it."""
    if on_host(condition):
        return compute() if condition else otherwise

    def taken() -> Any:
        # XLA takes sums and elementwise work for cheap, and but for the barrier would do them in either case.
        return select(_given_any(condition), lax.optimization_barrier(compute()), otherwise)

    return lax.cond(for_any_model(condition), taken, lambda: otherwise)


def zero_unless(needed: Array, function: Callable[..., Array], *args: Any) -> Array:
    """`when` for a `function(*args)` that is known to be zero unless `needed`. This one can be differentiated."""
    if on_host(needed):
        return function(*args) if needed else np.zeros(())
    fixed, whole = lax.stop_gradient(args), function(*args)
    return with_value(lambda: whole, when(needed, lambda: function(*fixed), jnp.zeros_like(whole)))


def all_finite(tree: Any) -> Array:
    """Whether a pytree's arrays hold no NaN or infinity, and nothing so large that their sum is one."""
    return xp.isfinite(sum(leaf.sum() for leaf in jax.tree.leaves(tree)))


def first_true(*cases: tuple[Array, Any], otherwise: Any) -> Array:
    """The int32 choice of the first case `(condition, choice)` that holds."""
    if on_host((*cases, otherwise)):
        return np.int32(next((choice for holds, choice in cases if holds), otherwise))
    return xp.select([holds for holds, _ in cases], [choice for _, choice in cases], otherwise).astype(np.int32)


def initial_output(function: Callable[..., Any], *arguments: Any) -> Any:
    """Zeros shaped as `function(*arguments)` is, for a compiled loop to begin with. The host needs only `None`."""
    if on_host(arguments):
        return None
    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(function, *arguments))


def static_size(needed: Array, limit: int, host_limit: int | None = None) -> int:
    """The length of an array for `needed` things. A compiled program can't know that, so it has room for the limit."""
    return min(max(int(needed), 1), host_limit or limit) if on_host(needed) else limit


def traced_once(function: Callable[..., Any], static: tuple[str, ...] = ()) -> Callable[..., Any]:
    """`function`, whose trace a compiled program reuses wherever it is called with the same shapes."""
    jitted = jax.jit(function, static_argnames=static)
    return wraps(function)(lambda *args, **options: (function if on_host(args) else jitted)(*args, **options))
