"""The parameters whose names promise a comparison with a level that the model never saw.

An aliased number only drops out, and the other parameters are those of the model without it. An aliased level is merged
with the reference. So in a group that lacks the reference level a, "b against a" is really b against its last level.
"""

from typing import TypeVar

import numpy as np

from jaxglm.backend import Array, dot, epsilon, may_be_true, xp
from jaxglm.backend.autodiff import stop_gradient
from jaxglm.data.encoding import Encoding, block_size
from jaxglm.inference.record import FitRecord

Result = TypeVar("Result", bound=FitRecord)


def with_encoding(result: Result, encoding: Encoding | None) -> Result:
    """One model or a batch with its names, and with those that mislead marked as `undetermined`."""
    factors = [] if encoding is None else [name for name, x in encoding.predictors.items() if x.levels is not None]
    if encoding is None or not factors:
        return result._replace(_encoding=encoding)
    marks = xp.zeros_like(result.aliased)
    if may_be_true(result._span_probes.any()):
        variables = [{part.variable for part in block} for block in encoding.blocks]
        holds = np.array([[name in own for own in variables] for name in factors])
        columns = np.repeat(holds, [block_size(block) for block in encoding.blocks], 1)
        marks = _undetermined(stop_gradient(result), np.pad(columns, ((0, 0), (int(result._spec.intercept), 0))))
    return result._replace(_encoding=encoding, undetermined=marks)


def _undetermined(result: FitRecord, columns: np.ndarray) -> Array:
    """`columns` (factors, P) says which parameters belong to a term that holds each factor."""
    shape = *result.batch_shape, columns.shape[1], -1
    aliased, at_bound = result.aliased.reshape(shape).any(-1), result.at_bound.reshape(shape).any(-1)
    beyond = _each_beyond_span(result)
    # A factor has lost a level on which its other parameters relied.
    lost, relying = (dot(marks * 1.0, columns.T * 1.0) > 0 for marks in (aliased | at_bound, beyond & ~aliased))
    marks = (beyond & (lost & relying).any(-1, keepdims=True)) | (aliased & columns.any(0))
    return xp.broadcast_to(marks[..., None], result.aliased.reshape(shape).shape).reshape(result.aliased.shape)


def _each_beyond_span(result: FitRecord) -> Array:
    """(..., P): `beyond_span` of each parameter alone."""
    probes, scale, size = result._span_probes, result._scale, result._centre.shape[-1]
    beyond = (xp.abs(probes) > scale[..., None]).any(-1)[..., -size:]
    if not result._spec.intercept:
        return beyond
    shifts = (centre := result._centre.sum(-2))[..., None] * probes
    rounding = 16 * epsilon(probes) * xp.abs(shifts).sum(-2)
    allowed = xp.maximum(xp.abs(centre * scale).max(-1, keepdims=True), 1) + rounding
    return xp.set_at(beyond, (..., 0), (xp.abs(probes[..., 0, :] - shifts.sum(-2)) > allowed).any(-1))
