"""A fitted model set against rows, for the diagnostics, the tests and the margins."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax

from jaxglm.backend import Array, by_row, where_rows, xp
from jaxglm.backend.autodiff import stop_gradient
from jaxglm.backend.mode import Mode
from jaxglm.backend.row_blocks import map_in_cache
from jaxglm.basics import NO_OPTION
from jaxglm.data import validity
from jaxglm.data.arguments import Data
from jaxglm.families.estimated import row_terms
from jaxglm.inference.determined import outside_span, refuse_outside
from jaxglm.inference.per_model import per_model
from jaxglm.inference.predicting import linear_predictor, row_roots
from jaxglm.inference.record import FitRecord


class Fitted(NamedTuple):
    result: FitRecord
    data: Data
    eta: Array
    present: Array
    dropped: Array
    """The rows left out for their missing values, and those that the fit says nothing of."""

    def each(self, function: Callable[[Array, Array], Array]) -> Array:
        """One of the family's functions of (η, y), for every row."""
        return map_in_cache(lambda rows: function(*rows), (self.eta, self.data.y))

    def expansion(self) -> tuple[Array, Array]:
        """Each row's slopes (n, S) and information (n, S, S), in η and then in any numbers that share its errors."""
        result, n = self.result, len(self.eta)
        slopes = self.each(result.family.row_slope).reshape(n, -1)
        information = self.each(result.family.row_information).reshape(n, slopes.shape[1], -1)
        if not result._joint:
            return slopes, information
        own = row_terms(result.family, result._spec.estimated, self.eta, self.data.y)
        top = xp.concatenate([information, own.coupling], 2)
        bottom = xp.concatenate([own.coupling.swapaxes(1, 2), own.own], 2)
        return xp.concatenate([slopes, own.score], 1), xp.concatenate([top, bottom], 1)

    def roots(self, reduce: Callable[[Array], Array]) -> Array:
        """`reduce` of the roots (n, S, Q) of the inverse information about the same, a block of rows at a time."""
        result = self.result

        def extended(roots: Array) -> Array:
            own = result._family_information_root
            return reduce(xp.concatenate([roots, xp.broadcast_to(own, (len(roots), *own.shape))], 1))

        return row_roots(result, self.data.X, result._information_root, extended if result._joint else reduce)

    def weighted(self, values: Array, power: float = 1, repeated: bool = False) -> Array:
        """Values times a power of the prior weights, and if `repeated` the frequency weights.

        They are zero in absent rows. In dropped rows they are NaN, unless `repeated`, which is for sums.
        """
        weights = xp.full(len(values), 1, values) if self.data.weights is None else self.data.weights**power
        if repeated and self.data.freq_weights is not None:
            weights = weights * self.data.freq_weights
        values = where_rows(self.present, by_row(weights, values) * values, 0)
        return values if repeated else where_rows(~self.dropped, values, xp.nan)


def on_rows(
    function: Callable[..., Any],
    result: FitRecord,
    data: Data,
    *others: tuple[Any, int],
    unseen: str = NO_OPTION,
    **static: Any,
) -> Any:
    """`function(fitted, *others, **static)` for each model. Invalid rows raise for one eager model, else give NaN.

    Rows outside the span of the fit's are treated as `unseen` says.
    """
    output, valid, outside = per_model(_checked, result, data, *others, inner=function, unseen=unseen, **static)
    if not isinstance(valid, jax.core.Tracer) and not result.batch_shape and not valid:
        mode = Mode.of((result, data), (result.params, data.X))
        mode.inspect(partial(_explain, result), data.cast(mode))
    refuse_outside(result, outside, unseen)
    return output


def _explain(result: FitRecord, data: Data) -> None:
    validity.explain(_complete(result, data.arranged(result.family))[0], result.family, result._encoding)


def _complete(result: FitRecord, data: Data) -> tuple[Data, Array]:
    """The data without the rows that the fit would have dropped, and which those are."""
    if not result._spec.drop_missing:
        return data, xp.zeros(data.X.n_rows, data.X.like, bool)
    dropped = data.missing()
    return data.without(dropped), dropped


def _checked(
    result: FitRecord, data: Data, *others: Any, inner: Callable[..., Any], unseen: str, **static: Any
) -> tuple[Any, Array, Array]:
    data, dropped = _complete(result, data)
    present = validity.present_rows(data)
    finite, outside = data.X.finite_rows(), outside_span(result, data.X) & present & (unseen != "reference")
    if unseen == "nan":
        # A row with an unseen level has come as a row of NaN.
        unknown = present & xp.isnan(stop_gradient(data.X).probe())
        finite, outside = finite | unknown, outside | unknown
    valid, eta = validity.faultless(data, result.family, finite), linear_predictor(result, data)
    fitted = Fitted(result, data, where_rows(~outside, eta, xp.nan), present, dropped | outside)
    output = inner(fitted, *others, **static)
    usable = valid & ~xp.isnan(result.params).any()
    return jax.tree.map(lambda x: xp.where(usable, x, xp.nan) if x.dtype.kind == "f" else x, output), valid, outside
