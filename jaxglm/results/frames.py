"""A result's coefficients as a dataframe."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxglm.basics.dataframes import as_frame
from jaxglm.data.encoding import crossed
from jaxglm.data.labels import model_column
from jaxglm.inference import wald
from jaxglm.inference.record import FitRecord
from jaxglm.results.summary import estimated_classes, notes, shown_params


class _Line(NamedTuple):
    term: str
    variable: str
    level: str
    place: int
    """Its row of `params`, or −1 for a reference level."""


def _lines(result: FitRecord, references: bool) -> list[_Line]:
    names, encoding, place = result.names, result._encoding, int(result._spec.intercept)
    lines = [_Line(name, name, "", j) for j, name in enumerate(names[: None if encoding is None else place])]
    for block in () if encoding is None else encoding.blocks:
        variable = ":".join(part.variable for part in block)
        labels = crossed([[""] if part.labels is None else part.labels for part in block])
        own = [_Line(names[j], variable, label, j) for j, label in enumerate(labels, place)]
        place += len(own)
        if references and encoding and len(block) == 1 and block[0].marker:
            factor = encoding.predictors[variable]
            assert factor.levels is not None and factor.reference is not None
            level = factor.levels[factor.reference]
            own.insert(factor.reference, _Line(f"{variable}[{block[0].marker}{level}]", variable, level, -1))
        lines += own
    return lines


def to_frame(result: FitRecord, exponentiate: bool, references: bool, level: float, backend: str | None) -> Any:
    result = jax.device_get(result)
    lines, classes, count = _lines(result, references), estimated_classes(result), np.size(result.status)
    places, width = np.array([line.place for line in lines], int), math.prod(result.family.eta_shape)

    def flat(values: np.ndarray, of_reference: Any) -> np.ndarray:
        """From the shape of `params` to one for each model, class and line."""
        values = values.reshape(count, len(result.names), width)[:, places][:, :, classes].swapaxes(1, 2)
        return np.where(places < 0, of_reference, values).ravel()

    def each(values: Any, axis: int) -> np.ndarray:
        shape = count, len(classes), len(lines)
        return np.broadcast_to(np.expand_dims(values, [i for i in range(3) if i != axis]), shape).ravel()

    height = len(classes) * len(lines)
    columns = {"model": model_column(result._model_labels, count, height)} if result.batch_shape else {}
    if result.alphas is not None:
        columns["alpha"] = each(np.ravel(result.alphas), 0)
    if result.family.eta_shape:
        columns["class"] = each(np.array(result.classes)[classes], 1)
    columns["term"] = each([line.term for line in lines], 2)
    with np.errstate(all="ignore"):
        transform = np.exp if exponentiate else np.asarray
        columns["estimate"] = estimate = transform(flat(shown_params(result), 0))
        if result._spec.cov is not None:
            ends = wald.intervals(*wald.of_params(result), level)
            columns |= {
                "lower": transform(flat(ends[..., 0], np.nan)),
                "upper": transform(flat(ends[..., 1], np.nan)),
                "se": flat(result.se, np.nan) * (estimate if exponentiate else 1),
                "statistic": flat(result.params / result.se, np.nan),
                "pvalue": flat(wald.pvalues(*wald.of_params(result), log=False), np.nan),
            }
    columns["note"] = flat(notes(result), "reference")
    columns |= {title: each([getattr(line, title) for line in lines], 2) for title in ("variable", "level")}
    return as_frame(columns, backend, result._backend)
