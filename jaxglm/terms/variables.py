"""What `margins` and `effect` share: their variable, and the contrast that they return."""

from typing import Any

import numpy as np

from jaxglm.backend import Array, xp
from jaxglm.basics import find_label
from jaxglm.inference.determined import beyond_span
from jaxglm.inference.per_model import per_model
from jaxglm.inference.predicting import unless_failed
from jaxglm.inference.record import FitRecord
from jaxglm.inference.wald import Contrast, labelled, propagate


def column_of(result: FitRecord, variable: Any) -> tuple[str, int]:
    """The name and place of an array's column."""
    names = result._layout.names
    return (name := find_label(variable, names, "variable")), names.index(name)


def as_contrast(result: FitRecord, name: str, values: list[Any] | None, estimate: Array, gradient: Array) -> Contrast:
    """From an estimate for each value and, within that, each class."""
    depth = len(result.batch_shape)
    numbers = per_model(_determined, result, None, (estimate, depth), (gradient, depth))
    names = (
        [name] if values is None else [f"{name}[{x:.10g}]" if isinstance(x, float) else f"{name}[{x}]" for x in values]
    )
    if (width := estimate.shape[-1] // len(names)) > 1:
        classes = result.classes if len(result.classes) == width else range(width)
        names, values = [f"{k}: {x}" for x in names for k in classes], values and np.repeat(values, width).tolist()
    return labelled(numbers, result, names, name, values and tuple(values))


def _determined(result: FitRecord, estimate: Array, gradient: Array) -> Any:
    """An effect is about predictions, so it must lie in the span even if it touches no aliased parameter."""
    beyond = beyond_span(result, gradient[..., : result.params.size])
    return propagate(result, unless_failed(result, xp.where(beyond, xp.nan, estimate)), gradient)
