"""An Optax optimiser on either route.

It is written in JAX, so the host has to compile it. The parameters get rows of zeros up to a fixed number, so that one
compilation serves every design. An optimiser that counts its parameters, as Adafactor does, gets their own shape.
"""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array, HostOnly, on_host
from jaxglm.basics.platforms import on_cpu
from jaxglm.basics.pytree import Function

#: On the host the parameters have a multiple of this many rows.
PADDED_ROWS = 1_024


@dataclass(frozen=True)
class _HostState(HostOnly):
    """An optimiser's state, which may hold random keys. It stays in JAX's arrays, out of sight of the host's loops."""

    state: Any


@dataclass(frozen=True)
class _WithLoss:
    """An Optax `update`, given the loss if it takes one. Equal ones share a compiled program."""

    update: Callable[..., Any]

    def __call__(self, gradient: Array, state: Any, params: Array, loss: Array) -> Any:
        taken = inspect.signature(self.update).parameters.values()
        wanted = any(p.name == "value" or p.kind == p.VAR_KEYWORD for p in taken)
        return self.update(gradient, state, params, **({"value": loss} if wanted else {}))


class Optimizer(NamedTuple):
    init: Function
    update: Function
    """Once it is bound, it takes the gradient, the state, the parameters and the loss."""

    def bound(self, params: jax.ShapeDtypeStruct) -> tuple["Optimizer", bool]:
        """The optimiser with its tracers as leaves, and whether it reads the loss. It raises unless it can work."""
        update, loss = Function(_WithLoss(self.update.function)), jax.ShapeDtypeStruct((), params.dtype)
        try:
            examples = params, jax.eval_shape(lambda params: self.init(params), params), params, loss
            traced, (changes, _) = jax.make_jaxpr(lambda *args: update(*args), return_shape=True)(*examples)
            if changes.shape != params.shape:
                raise TypeError(f"its step has shape {changes.shape}, and the parameters {params.shape}")
        except (AttributeError, TypeError, ValueError) as error:
            raise ValueError(
                f"This optimiser can't step from a minibatch's gradient and loss alone ({error}). One that needs the "
                "loss as a function, each row's gradient or parameters of its own kind is not supported. For a line "
                "search, use solver=jaxglm.LBFGS()."
            ) from error
        read = [*traced.jaxpr.outvars, *(variable for step in traced.eqns for variable in step.invars)]
        reads_loss = any(variable is traced.jaxpr.invars[-1] for variable in read)
        return Optimizer(self.init.hoist(params), update.hoist(*examples)), reads_loss

    def begin(self, params: Array) -> tuple[Array, Any]:
        """The parameters as `step` takes them, and the optimiser's state."""
        if not on_host(params):
            return params, self.init(params)
        padding = -len(params) % PADDED_ROWS
        with on_cpu():
            params = xp.pad(params, 0, padding) if self._ignores(params.shape, padding) else params
            return params, _HostState(_init(self, params))

    def step(self, gradient: Array, loss: Array, params: Array, state: Any) -> tuple[Array, Any]:
        if not on_host(params):
            return _step(self, gradient, loss, params, state)
        size = len(gradient)
        with on_cpu():
            params, state = _step(self, xp.pad(gradient, 0, len(params) - size), loss, params, state.state)
        return xp.pad(np.asarray(params)[:size], 0, len(params) - size), _HostState(state)

    def _ignores(self, shape: tuple[int, ...], padding: int) -> bool:
        """Whether it does the same operations, with the same constants, on parameters that have more rows."""

        def operations(rows: int) -> str:
            params = jax.ShapeDtypeStruct((rows, *shape[1:]), float)
            traced = jax.make_jaxpr(lambda x: _step(self, x, 0.0, x, self.init(x)))(params)
            return re.sub(r"\s|\[[\d,]*\]|(shape|sizes)=\([\d,\s]*\)", "", str(traced))

        try:
            return operations(shape[0]) == operations(shape[0] + padding)
        except (TypeError, ValueError):  # it holds an array with a number for each parameter
            return False


@jax.jit
def _init(optimizer: Optimizer, params: Array) -> Any:
    return optimizer.init(params)


@jax.jit
def _step(optimizer: Optimizer, gradient: Array, loss: Array, params: Array, state: Any) -> tuple[Array, Any]:
    changes, state = optimizer.update(gradient, state, params, loss)
    return params + changes.astype(params.dtype), state
