"""The standard error of any function of the parameters."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxglm.backend.mode import Mode
from jaxglm.backend.platforms import on_cpu
from jaxglm.inference.per_model import per_model
from jaxglm.inference.record import FitRecord
from jaxglm.inference.wald import Contrast, labelled, propagate


def delta_method(result: FitRecord, function: Callable[[Any], Any]) -> Contrast:
    """A function of the parameters, with the standard error that its gradient gives.

    Args:
        result: A fit, or a batch of them. Without a covariance, the errors are NaN.
        function: Of one model's `params`, written with JAX. It returns a number, an array, or a dict of numbers, whose
            keys become the `names`.

    Examples:
        >>> import jaxglm
        >>> result = jaxglm.fit([0, 0, 1, 1], [1, 3, 5, 7], jaxglm.Gaussian())
        >>> ratio = jaxglm.delta_method(result, lambda params: params[1] / params[0])
        >>> float(ratio.estimate.round(6)), float(ratio.se.round(4))
        (2.0, 1.5811)
    """
    names: list[Any] = []

    def flat(params: jax.Array) -> tuple[jax.Array, jax.Array]:
        value = function(params.reshape(result.params.shape[depth:]))
        array = jnp.asarray(list(value.values()) if isinstance(value, Mapping) else value, params.dtype)
        names[:] = value if isinstance(value, Mapping) and array.ndim == 1 else range(array.size)
        return array, array

    mode, depth = Mode.of(result, result.params), len(result.batch_shape)
    mapped = jax.jacrev(flat, has_aux=True)
    for _ in range(depth):
        mapped = jax.vmap(mapped)
    with mode.scope() if mode.compiled else on_cpu():
        gradient, estimate = mapped(jnp.asarray(result.params.reshape(*result.batch_shape, -1)))
    if not (mode.compiled or isinstance(estimate, jax.core.Tracer)):
        gradient, estimate = jax.device_get((gradient, estimate))
    return labelled(per_model(propagate, result, None, (estimate, depth), (gradient, depth)), result, names)
