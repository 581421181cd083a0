"""Which predictions and combinations of the parameters the data determine, as a result's probes tell."""

import math
from typing import Any

import jax
import numpy as np

from jaxglm.algebra import Design, probes
from jaxglm.backend import Array, dot, einsum, epsilon, may_be_true, when, xp
from jaxglm.backend.autodiff import stop_gradient, with_value
from jaxglm.basics import NO_OPTION, first_of
from jaxglm.inference.record import FitRecord


def apply_to_rows(result: FitRecord, X: Design, coefficients: Array) -> Array:
    """Each row's product, (n, ...), with coefficients (P, ...) whose intercept is at the result's centre."""
    X = X.centred(stop_gradient(result._centre)[:, int(result._spec.intercept) :])
    return X.matvec(coefficients) if len(coefficients) == X.n_columns else X.matvec(coefficients[1:]) + coefficients[0]


def centred_params(result: FitRecord) -> Array:
    """`params`, (P, K′), with the intercept at the result's centre. It follows any change to that leaf.

    An intercept far from the data has lost digits that the fit's own centred one has. That one is used for as long as
    it agrees with `params` to their rounding.
    """
    stored, centre = result._centred_params, stop_gradient(result._centre.sum(0))
    params = xp.where(xp.isnan(result.params), 0, result.params).reshape(stored.shape)
    if may_be_true(result.diverging.any()):
        # Parameters that diverge have no derivatives, but their finite combinations do.
        own = uncentred(result, stored[:, :, None])[:, :, 0] if result._spec.intercept else stored
        params = params + xp.where(result.diverging.reshape(stored.shape), own - stop_gradient(own), 0)
    if not result._spec.intercept:
        return params
    intercept, exact = params[0] + dot(centre, params), stop_gradient(stored[0])
    # A float32 fit may have been widened since.
    eps = xp.where((xp.to_single_digits(stored) == stored).all(), np.finfo(np.float32).eps, epsilon(stored))
    agrees = xp.abs(intercept - exact) <= 16 * eps * (xp.abs(params[0]) + dot(xp.abs(centre), xp.abs(params)))
    return xp.set_at(params, 0, with_value(lambda: intercept, xp.where(agrees, exact, stop_gradient(intercept))))


def uncentred(result: FitRecord, coefficients: Array) -> Array:
    """Such coefficients (P, K′, R) with the intercept at zero, as `params` has it."""
    if not result._spec.intercept:
        return coefficients[int(len(coefficients) > len(result.params)) :]
    return xp.add_at(coefficients, 0, -(result._centre.sum(0)[:, None, None] * coefficients).sum(0))


def outside_span(result: FitRecord, X: Design) -> Array:
    """(n,): the rows that are no combination of the training rows, and so would depend on an aliased parameter."""
    result, X = stop_gradient((result, X))

    def probed() -> Array:
        return (xp.abs(apply_to_rows(result, X, result._span_probes)) > 1).any(1)

    return when(result._span_probes.any(), probed, xp.zeros(X.n_rows, X.like, bool))


def refuse_outside(result: FitRecord, outside: Any, unseen: str) -> None:
    """Raise for such rows if this is an eager call on one model, unless they are to be NaN."""
    if unseen == "nan" or isinstance(outside, jax.core.Tracer) or result.batch_shape:
        return
    if (rows := np.flatnonzero(np.asarray(outside))).size:
        option = ' Or pass unseen="nan", or unseen="reference" to take the aliased coefficients as 0.'
        raise ValueError(
            f"The data that were fitted don't determine the mean in {first_of(rows)}: it depends on an aliased "
            "column, as a combination of levels that no training row had does. Leave such rows out."
            + option
            * (unseen != NO_OPTION)
        )


def row_drifts(result: FitRecord, X: Design, kind: str) -> Array:
    """(n, K′, 2): how each row's η moves along the directions that have no standard error. Up to 1 is not at all."""
    result, X = stop_gradient((result, X))
    own, shape = result._error_probes, (X.n_rows, *result._error_probes.shape[1:])
    # The mean can stand still while η runs off together with a level in the family.
    own = own[1:] if result._spec.level and kind == "linear" else own
    flat = own.reshape(len(own), -1)
    return when(own.any(), lambda: apply_to_rows(result, X, flat).reshape(shape), xp.zeros(shape, X.like))


def _cancels(weights: Array, subscripts: str, own: Array) -> Array:
    """Whether each combination (m, P, K′) stands still along some probes."""
    drift, scale = einsum(subscripts, weights, own), einsum(subscripts, xp.abs(weights), xp.abs(own))
    return (xp.abs(drift) <= probes.slack(own) * scale).reshape(len(weights), -1).all(1) & own.any()


def _uses(weights: Array, marks: Array) -> Array:
    return ((weights != 0) & marks.reshape(len(marks), -1)).any((1, 2))


def _stacked(result: FitRecord, weights: Array) -> tuple[FitRecord, Array]:
    size = len(result.params)
    shape = math.prod(weights.shape[:-1]), size, math.prod(result.family.eta_shape)
    return stop_gradient((result, weights.reshape(shape)))


def beyond_span(result: FitRecord, weights: Array) -> Array:
    """Whether each combination (..., P·K′) is none of the training rows', so that the data say nothing of it."""
    result, own = _stacked(result, weights)
    # Where the family has taken over the intercept, the probes keep its row.
    skipped = len(result._span_probes) - len(result.params)
    span_probes, scale, shift = result._span_probes[skipped:], result._scale[skipped:, None], xp.zeros_like(own)
    if result._spec.intercept:
        shift = own[:, :1] * result._centre.sum(0)[:, None]
    own = own - shift
    # As for a row, but relative to the combination's own size, since that of a slope is arbitrary.
    size = xp.where(own == 0, 0, xp.abs(own) * scale).max(1)
    rounding = 16 * epsilon(own) * einsum("mpk,pr->mkr", xp.abs(shift), xp.abs(span_probes))
    drift = xp.abs(einsum("mpk,pr->mkr", own, span_probes))
    return (drift > size[:, :, None] + rounding).any((1, 2)).reshape(weights.shape[:-1])


def in_span(result: FitRecord, weights: Array) -> Array:
    """Whether each combination means what its parameters' names say.

    One that leaves the aliased parameters alone is taken, as R takes it, to be of the model without their columns.
    """
    result, own = _stacked(result, weights)
    spanned = _cancels(own, "mpk,pr->mkr", uncentred(result, result._span_probes[:, None])[:, 0])
    doubtful = result.aliased if result.undetermined is None else result.aliased | result.undetermined
    return (spanned | ~_uses(own, doubtful)).reshape(weights.shape[:-1])


def has_error(result: FitRecord, weights: Array) -> Array:
    """Whether each combination has a standard error, though some of its parameters may have none."""
    result, own = _stacked(result, weights)
    finite = _cancels(own, "mpk,pkr->mr", uncentred(result, result._error_probes))
    finite = finite | ~_uses(own, xp.isnan(result._standard_errors) & ~result.aliased & ~result.at_bound)
    free = _uses(own, ~result.at_bound) | ~_uses(own, result.at_bound)
    return (finite & free).reshape(weights.shape[:-1]) & in_span(result, weights) & result._has_errors
