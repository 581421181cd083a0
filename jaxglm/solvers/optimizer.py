"""An Optax optimiser on either route.

It is written in JAX, so the host has to compile it. The parameters get rows of zeros up to a fixed number, so that one
compilation serves every design. An optimiser that counts its parameters, as Adafactor does, gets their own shape.
"""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array, HostOnly, on_host
from jaxglm.basics.kernels import on_cpu
from jaxglm.basics.pytree import Function

#: On the host the parameters have a multiple of this many rows.
PADDED_ROWS = 1_024


@dataclass(frozen=True)
class _HostState(HostOnly):
    """An optimiser's state, which may hold random keys. It stays in JAX's arrays, out of sight of the host's loops."""

    state: Any


class Optimizer(NamedTuple):
    init: Function
    update: Function

    def begin(self, params: Array) -> tuple[Array, Any]:
        """The parameters as `step` takes them, and the optimiser's state."""
        if not on_host(params):
            return params, self.init(params)
        padding = -len(params) % PADDED_ROWS
        with on_cpu():
            params = xp.pad(params, 0, padding) if self._ignores(params.shape, padding) else params
            return params, _HostState(_init(self, params))

    def step(self, gradient: Array, params: Array, state: Any) -> tuple[Array, Any]:
        if not on_host(params):
            return _step(self, gradient, params, state)
        size = len(gradient)
        with on_cpu():
            params, state = _step(self, xp.pad(gradient, 0, len(params) - size), params, state.state)
        return xp.pad(np.asarray(params)[:size], 0, len(params) - size), _HostState(state)

    def _ignores(self, shape: tuple[int, ...], padding: int) -> bool:
        """Whether it does the same operations, with the same constants, on parameters that have more rows."""

        def operations(rows: int) -> str:
            params = jax.ShapeDtypeStruct((rows, *shape[1:]), float)
            traced = jax.make_jaxpr(lambda x: _step(self, x, x, self.init(x)))(params)
            return re.sub(r"\s|\[[\d,]*\]|(shape|sizes)=\([\d,\s]*\)", "", str(traced))

        try:
            return operations(shape[0]) == operations(shape[0] + padding)
        except (TypeError, ValueError):  # it holds an array with a number for each parameter
            return False


@jax.jit
def _init(optimizer: Optimizer, params: Array) -> Any:
    return optimizer.init(params)


@jax.jit
def _step(optimizer: Optimizer, gradient: Array, params: Array, state: Any) -> tuple[Array, Any]:
    changes, state = optimizer.update(gradient, state, params)
    return params + changes.astype(params.dtype), state
