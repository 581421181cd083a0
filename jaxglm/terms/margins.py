"""What one variable does to the mean, through all the terms that hold it, averaged over some rows."""

from typing import Any

import jax
import numpy as np

from jaxglm.algebra import Design
from jaxglm.backend import Array, by_row, epsilon, where_rows, xp
from jaxglm.backend.autodiff import ratio
from jaxglm.backend.kernels import over_rows
from jaxglm.data.arguments import Data, is_table
from jaxglm.data.encoding import class_names
from jaxglm.families import Family
from jaxglm.families.estimated import Places, slopes_in_parameters
from jaxglm.inference.fitted import Fitted, on_rows
from jaxglm.inference.predicting import read_rows, require_given
from jaxglm.inference.record import FitRecord
from jaxglm.inference.wald import Contrast
from jaxglm.terms.variables import as_contrast, column_of


def margins(
    result: FitRecord,
    X: Any,
    variable: Any,
    *,
    weights: Any = None,
    freq_weights: Any = None,
    offset: Any = None,
    extrapolate: str = "raise",
) -> Contrast:
    """The average marginal effect on the mean: its slope in a number, or each level's difference from the reference.

    It follows the variable through splines, transforms, interactions and a formula's offset. Each row counts by its
    weights, which a table supplies as for `residuals`.

    Args:
        result: A fit, or a batch of them. Without a covariance, the errors are NaN.
        X: The rows to average over.
        variable: A column's name, or for an array its number. A factor such as `cut(age, 3)` is named as a term.

    Examples:
        >>> import jaxglm
        >>> data = {"claims": [1, 3, 5, 7], "area": ["rural", "rural", "urban", "urban"]}
        >>> margin = jaxglm.margins(jaxglm.fit_formula("claims ~ area", data, jaxglm.Poisson()), data, "area")
        >>> margin.names, margin.estimate.round(6), margin.se.round(6)
        (('area[urban]',), array([4.]), array([2.]))
    """
    arrays = {"weights": weights, "freq_weights": freq_weights, "offset": offset}
    if result._encoding is None or not is_table(X):
        data, (name, column) = read_rows(result, X, **arrays), column_of(result, variable)
        slope, places = Data.read(np.ones((data.X.n_rows, 1))), np.array([column])
        return as_contrast(result, name, None, *on_rows(_average_slope, result, data, (slope, 0), (places, 0)))
    from jaxglm.data.tables import Subject, Varied

    subject = Subject.of(result._encoding, variable)
    varied = Varied.read(result._encoding, subject, X, arrays, result._spec.drop_missing, extrapolate)
    name, levels, (design, arrays) = subject.name, varied.levels, varied.as_given()
    require_given(result, arrays)
    data = Data.read(design, class_names(result._encoding, result.family.eta_shape), **arrays)
    if levels is None:
        design, places, shift = varied.slopes()
        slope = Data.read(design, offset=shift)
        return as_contrast(result, name, None, *on_rows(_average_slope, result, data, (slope, 0), (places, 0)))
    if len(levels) < 2:
        raise ValueError(f"{name!r} has only the level {levels[0]!r}, so there is nothing to compare it with.")
    averages = []
    for design, shift in varied.at(levels):
        own = data._replace(X=design, offset=data.offset + shift if shift.any() else data.offset)
        averages.append(on_rows(_average_mean, result, own, unseen="nan"))
    axis = len(result.batch_shape)
    changes = (xp.concatenate([own - first for own in others], axis) for first, *others in zip(*averages))
    return as_contrast(result, name, levels[1:], *changes)


def _average_mean(fitted: Fitted) -> tuple[Array, Array]:
    (means, _), (slopes, _), (own, _) = _kernel(fitted, xp.zeros_like(fitted.eta))
    return _average(fitted, means).sum(0), _with_numbers(fitted, _with_intercept(fitted, slopes), own)


def _average_slope(fitted: Fitted, slope: Data, places: Array) -> tuple[Array, Array]:
    """`slope` has the derivatives of the offset, and of the design's columns at these `places`."""
    places, (design, scale) = places + fitted.result._spec.intercept, _finite(fitted, slope.X)
    coefficients = xp.nan_to_num(fitted.result.params)[places]
    rate = design.matvec(coefficients / by_row(scale, coefficients))
    rate = where_rows(fitted.present, rate if slope.offset is None else rate + by_row(slope.offset, rate), 0)
    (means, values), (slopes, bends), (_, own) = _kernel(fitted, rate)
    values = xp.where(xp.isnan(means), xp.nan, values)
    direct = _gradient(fitted, design, scale, slopes)
    gradient = xp.add_at(_with_intercept(fitted, bends), (slice(None), places), direct)
    return _average(fitted, values).sum(0), _with_numbers(fitted, gradient, own)


def _with_numbers(fitted: Fitted, gradient: Array, slopes: Array | None) -> Array:
    """A gradient in `params`, flattened, and then that of the average of the rows' slopes in the family's numbers."""
    gradient = gradient.reshape(len(gradient), -1)
    if slopes is None:
        return gradient
    return xp.concatenate([gradient, _average(fitted, slopes).sum(0).reshape(len(gradient), -1)], 1)


def _mean_along(family: Family, eta: Array, rate: Array, places: Places) -> tuple[Any, Any, Any]:
    """A row's mean and its slope while η changes at this rate, and the derivatives of both in η and in any numbers."""

    def both(family: Family, eta: Array) -> tuple[Array, Array]:
        return jax.jvp(family.row_mean, (eta,), (rate,))

    own = slopes_in_parameters(both, family, places, eta) if places else (None, None)
    return both(family, eta), jax.jacfwd(both, 1)(family, eta), own


def _kernel(fitted: Fitted, rate: Array) -> Any:
    result, rows = fitted.result, (where_rows(fitted.present, fitted.eta, 1), rate)
    places = result._spec.estimated if result._joint else ()
    return over_rows(_mean_along, result.family, rows, [len(result.family.eta_shape)] * 2, places)


def _average(fitted: Fitted, values: Array) -> Array:
    """Each row's values as its share of their average, (n, m)."""
    total = fitted.weighted(xp.full(len(values), 1, values), repeated=True).sum()
    values = ratio(fitted.weighted(values, repeated=True), total).reshape(len(values), -1)
    # Where a row has run off under separation, what is left of its slope would deny the average its error.
    lost = fitted.result.diverging.any() & (xp.abs(values) < epsilon(values) ** 0.5 * xp.abs(values).mean())
    return xp.where(lost, 0, values)


def _finite(fitted: Fitted, design: Design) -> tuple[Design, Array]:
    """A design whose absent rows hold no NaN, and the scale that its columns have been given."""
    design, scaling, _ = design.standardised(fitted.present, False)
    return design, scaling.scale


def _gradient(fitted: Fitted, design: Design, scale: Array, slopes: Array) -> Array:
    """That of the average of a function of each row, (m, p, K′), from its slopes in η."""
    sums = design.rmatvec(_average(fitted, slopes)) / scale[:, None]
    return sums.reshape(len(sums), slopes[0].size // fitted.eta[0].size, fitted.eta[0].size).swapaxes(0, 1)


def _with_intercept(fitted: Fitted, slopes: Array) -> Array:
    gradient = _gradient(fitted, *_finite(fitted, fitted.data.X), slopes)
    if not fitted.result._spec.intercept:
        return gradient
    return xp.concatenate([_average(fitted, slopes).sum(0).reshape(len(gradient), 1, -1), gradient], 1)
