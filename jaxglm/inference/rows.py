"""A fitted model set against rows with responses, for the diagnostics and the score test."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxglm import validity
from jaxglm.basics.blocks import by_row
from jaxglm.basics.boundary import Mode
from jaxglm.inputs import Data
from jaxglm.per_model import per_model
from jaxglm.predicting import linear_predictor
from jaxglm.result import FitResult


class Fitted(NamedTuple):
    result: FitResult
    data: Data
    eta: Array
    present: Array
    dropped: Array
    """The rows left out for their missing values."""

    def each(self, function: Callable[[Array, Array], Array]) -> Array:
        """A function of one row's (η, y), for every row."""
        return jax.vmap(function)(self.eta, self.data.y)

    def weighted(self, values: Array, power: float = 1, repeated: bool = False) -> Array:
        """Values times a power of the prior weights, and if `repeated` the frequency weights.

        They are zero in absent rows. In dropped rows they are NaN, unless `repeated`, which is for sums.
        """
        weights = jnp.ones(len(values), values.dtype) if self.data.weights is None else self.data.weights**power
        if repeated and self.data.freq_weights is not None:
            weights *= self.data.freq_weights
        values = jnp.where(by_row(self.present, values), by_row(weights, values) * values, 0)
        return values if repeated else jnp.where(by_row(self.dropped, values), jnp.nan, values)


def on_rows(
    function: Callable[..., Any], result: FitResult, data: Data, *others: tuple[Any, int], **static: Any
) -> Any:
    """`function(fitted, *others, **static)` for each model. Invalid rows raise for one eager model, else give NaN."""
    output, valid = per_model(_checked, result, data, *others, inner=function, **static)
    if not isinstance(valid, jax.core.Tracer) and not result.batch_shape and not valid:
        mode = Mode.of((result, data), (result.params, data.X))
        with mode.scope():
            data = _complete(result, data.cast(mode).arranged(result.family))[0]
            validity.explain(data, result.family, result.encoding)
    return output


def _complete(result: FitResult, data: Data) -> tuple[Data, Array]:
    """The data without the rows that the fit would have dropped, and which those are."""
    if not result.spec.drop_missing:
        return data, jnp.zeros(data.X.n_rows, bool)
    dropped = data.missing()
    return data.without(dropped), dropped


def _checked(
    result: FitResult, data: Data, *others: Any, inner: Callable[..., Any], **static: Any
) -> tuple[Any, Array]:
    data, dropped = _complete(result, data)
    present = validity.present_rows(data)
    valid = validity.faultless(data, result.family, data.X.standardised(present, False)[2])
    output = inner(Fitted(result, data, linear_predictor(result, data), present, dropped), *others, **static)
    usable = valid & ~jnp.isnan(result.params).any()
    return jax.tree.map(
        lambda x: jnp.where(usable, x, jnp.nan) if jnp.issubdtype(x.dtype, jnp.floating) else x, output
    ), valid
