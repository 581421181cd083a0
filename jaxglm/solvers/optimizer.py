"""An Optax optimiser on either route.

It is written in JAX, so the host compiles its step, once for each number of parameters.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax

from jaxglm.backend import Array
from jaxglm.backend.kernels import through_jax
from jaxglm.basics import Function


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

    def begin(self, params: Array) -> Any:
        """The optimiser's state."""
        return through_jax(_init, self, params)

    def step(self, gradient: Array, loss: Array, params: Array, state: Any) -> tuple[Array, Any]:
        return through_jax(_step, self, gradient, loss, params, state)


@jax.jit
def _init(optimizer: Optimizer, params: Array) -> Any:
    return optimizer.init(params)


@jax.jit
def _step(optimizer: Optimizer, gradient: Array, loss: Array, params: Array, state: Any) -> tuple[Array, Any]:
    changes, state = optimizer.update(gradient, state, params, loss)
    return params + changes.astype(params.dtype), state
