"""The curve of η along one variable, through all the terms that hold it, averaged over some rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxglm.algebra import for_host
from jaxglm.backend import Array, dot, xp
from jaxglm.data.arguments import is_table
from jaxglm.data.validity import ON_WEIGHTS, valid_weights
from jaxglm.inference.per_model import check_columns, per_model
from jaxglm.inference.predicting import read_rows, require_given
from jaxglm.inference.record import FitRecord
from jaxglm.inference.wald import Contrast
from jaxglm.terms.variables import as_contrast, column_of

#: By default a curve has the variable's own values, or if it has more than this, so many evenly spaced.
POINTS = 100


def effect(
    result: FitRecord,
    X: Any,
    variable: Any,
    at: Any = None,
    *,
    weights: Any = None,
    freq_weights: Any = None,
    extrapolate: str = "raise",
) -> Contrast:
    """The change in η as a variable goes from the first value of `at` to each, averaged over the rows.

    Under a log link its exponential is a tariff's relativity, and under the logit an odds ratio.

    Args:
        at: By default a factor's reference and then its other levels, or up to 100 values across a number's range.

    The other arguments are those of `margins`. The rows and their weights matter only under an interaction.

    Examples:
        >>> import jaxglm
        >>> data = {"claims": [1, 2, 4, 8], "power": [1, 2, 4, 8]}
        >>> result = jaxglm.fit_formula("claims ~ log(power)", data, jaxglm.Poisson())
        >>> jaxglm.effect(result, data, "power", at=[2, 3, 6]).to_frame(exponentiate=True).estimate.round(6).tolist()
        [1.0, 1.5, 3.0]
    """
    if at is not None and (np.ndim(at) != 1 or not len(at)):
        raise ValueError("at must be a list of the variable's values, with the one to compare them with first.")
    at = None if at is None else list(at.tolist() if hasattr(at, "tolist") else np.asarray(at, object))
    if result._encoding is None or not is_table(X):
        name, at, places, rows, shifts = _along_column(result, X, variable, at)
    else:
        arrays = {"weights": weights, "freq_weights": freq_weights}
        name, at, places, rows, shifts = _along_table(result, X, variable, at, arrays, extrapolate)
    if rows.ndim > 2 and rows.shape[:-2] != result.batch_shape[2 - rows.ndim :]:
        raise ValueError(
            f"The weights are a batch of shape {rows.shape[:-2]}, but the result's is {result.batch_shape}."
        )
    changes = rows - rows[..., :1, :], shifts - shifts[..., :1]
    return as_contrast(result, name, at, *per_model(_change, result, None, (changes, rows.ndim - 2), (places, 0)))


def _grid(values: np.ndarray) -> list[float]:
    distinct = np.unique(values[np.isfinite(values)])
    return (distinct if len(distinct) <= POINTS else np.linspace(distinct[0], distinct[-1], POINTS)).tolist()


def _along_column(result: FitRecord, X: Any, variable: Any, at: Any) -> tuple[Any, ...]:
    """The variable's name and values, its columns of the design, their average at each value, and the offset's."""
    design, (name, column) = read_rows(result, X).X, column_of(result, variable)
    check_columns(result, design)
    if at is None:
        chosen = np.arange(design.n_columns) == column
        held = np.asarray(design.rows)[..., column] if design.costly_gram else for_host(design).matvec(chosen * 1.0)
        at = _grid(held)
    return name, at, np.array([column]), np.array(at, float)[:, None], np.zeros(len(at))


def _along_table(result: FitRecord, X: Any, variable: Any, at: Any, arrays: Any, extrapolate: str) -> tuple[Any, ...]:
    """Likewise. With a batch of weights, the averages have its axis first."""
    from jaxglm.data.tables import Subject, Varied

    assert result._encoding is not None
    subject = Subject.of(result._encoding, variable)
    encoding, places = subject.narrowed(result._encoding)
    alone = all(len(block) == 1 for block in encoding.blocks) and not encoding.offsets and len(encoding.columns) == 1
    arrays = ({} if alone else arrays) | ({"offset": None} if encoding.offsets else {})
    varied = Varied.read(encoding, subject, X, arrays, result._spec.drop_missing, extrapolate)
    at = at or varied.levels or _grid(varied.numbers)
    arrays = {name: x for name, x in varied.rows.arrays.items() if name != "offset"}
    require_given(result, arrays)
    distinct, groups = varied.distinct()
    totals = xp.segment_sum(_row_weights(arrays.values(), varied.counted).T, groups, len(distinct.counted))
    shares = totals / totals.sum(0)
    rows, shifts = zip(*((for_host(design).rmatvec(shares).T, shift @ shares) for design, shift in distinct.at(at)))
    return subject.name, at, places, np.stack(rows, -2), np.stack(shifts, -1)


def _row_weights(arrays: Iterable[Any], counted: np.ndarray) -> np.ndarray:
    """(..., rows that count)."""
    weights = np.ones(len(counted))
    for array in (np.asarray(x, float) for x in arrays if x is not None):
        array = array[:, 0] if array.shape == (len(counted), 1) else array
        if array.shape[-1:] not in ((), counted.shape):
            raise ValueError(f"The weights have shape {array.shape}, but the table has {len(counted)} rows.")
        weights = weights * array
    if not valid_weights(weights := weights[..., counted]).all():
        raise ValueError(ON_WEIGHTS)
    return weights


def _change(result: FitRecord, changes: tuple[Array, Array], places: Array) -> tuple[Array, Array]:
    """The estimates and their gradients, from the changes in some of the design's columns and in the offset."""
    (rows, shifts), size = changes, len(result.params)
    rows = xp.set_at(xp.zeros((len(rows), size), result.params), (slice(None), places + result._spec.intercept), rows)
    gradient = xp.kron(rows, xp.eye(width := result.params.size // size, rows))
    return dot(gradient, result.params.ravel()) + shifts.repeat(width), gradient
