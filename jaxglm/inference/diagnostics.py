"""Row by row: how well a model fits, and how much each row sways it.

Each function takes training or new rows, and refuses to run without the weights and offset that the fit had. With
`freq_weights`, a row's value is that of each one of its repeats. Given a table, they find the response, weights and
offset in it if the fit did. `unseen` and `extrapolate` are as for `FitResult.predict`.
"""

from typing import Any

from jaxglm.backend import Array, dot, epsilon, xp
from jaxglm.backend.autodiff import ratio, safe_sqrt
from jaxglm.basics import check_choice
from jaxglm.inference.fitted import Fitted, on_rows
from jaxglm.inference.predicting import read_rows
from jaxglm.inference.record import FitRecord


def _rows(result: FitRecord, X: Any, y: Any, weights: Any, freq_weights: Any, offset: Any, *options: str) -> Any:
    repeats = {} if freq_weights is None else {"freq_weights": freq_weights}
    return read_rows(result, X, *options, y=y, weights=weights, offset=offset, **repeats)


def residuals(
    result: FitRecord,
    X: Any,
    y: Any = None,
    *,
    kind: str = "deviance",
    weights: Any = None,
    freq_weights: Any = None,
    offset: Any = None,
    unseen: str = "raise",
    extrapolate: str = "raise",
) -> Any:
    """R's `"deviance"`, `"pearson"`, `"response"` or `"working"` residuals, (n,).

    For a vector η the response and Pearson residuals have a column for each class, the deviance residuals have no
    sign, and there are no working residuals. `Ordinal` has those columns too.
    """
    check_choice("kind", kind, ("deviance", "pearson", "response", "working"))
    if kind == "working" and result.family.eta_shape:
        raise ValueError('Working residuals need a single η for each row. Use kind="response" or "pearson".')
    data = _rows(result, X, y, weights, freq_weights, offset, unseen, extrapolate)
    return on_rows(_residuals, result, data, unseen=unseen, kind=kind)


def _residuals(fitted: Fitted, kind: str) -> Array:
    family = fitted.result.family
    response, slopes = fitted.each(family.row_residual), fitted.each(family.row_slope)
    if kind == "response":
        return response
    if kind == "working":
        return -ratio(slopes, fitted.each(family.row_information))
    if kind == "pearson":
        variance = fitted.each(lambda eta, y: family.row_variance(eta))
        deviations = safe_sqrt(variance.diagonal(0, 1, 2) if family.mean_shape else variance)
        return fitted.weighted(ratio(response, deviations), 0.5)
    direction = -slopes if family.y_shape or family.mean_shape else xp.where(xp.isnan(response), -slopes, response)
    sign = 1 if family.eta_shape else xp.sign(direction)
    return fitted.weighted(sign * safe_sqrt(xp.maximum(fitted.each(family.row_deviance), 0)), 0.5)


def deviance(
    result: FitRecord,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    freq_weights: Any = None,
    offset: Any = None,
    unseen: str = "raise",
    extrapolate: str = "raise",
) -> Any:
    """The model's total deviance on these rows."""
    data = read_rows(result, X, unseen, extrapolate, y=y, weights=weights, freq_weights=freq_weights, offset=offset)
    return on_rows(_deviance, result, data, unseen=unseen)


def _deviance(fitted: Fitted) -> Array:
    return fitted.weighted(fitted.each(fitted.result.family.row_deviance), repeated=True).sum()


def leverage(
    result: FitRecord,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    freq_weights: Any = None,
    offset: Any = None,
    unseen: str = "raise",
    extrapolate: str = "raise",
) -> Any:
    """The hat values wᵢxᵢᵀ(XᵀWX)⁻¹xᵢ, (n,), where XᵀWX is the fit's.

    For a vector η, or beside estimated numbers of the family, it is the trace of each row's block.
    """
    result._require_information()
    data = _rows(result, X, y, weights, freq_weights, offset, unseen, extrapolate)
    return on_rows(_leverage, result, data, unseen=unseen)


def _covariances(fitted: Fitted) -> Array:
    return fitted.roots(lambda roots: dot(roots, roots.swapaxes(1, 2)))


def _leverage(fitted: Fitted) -> Array:
    return fitted.weighted((fitted.expansion()[1] * _covariances(fitted)).sum((1, 2)))


def cooks_distance(
    result: FitRecord,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    freq_weights: Any = None,
    offset: Any = None,
    unseen: str = "raise",
    extrapolate: str = "raise",
) -> Any:
    """Cook's distance as R computes it, (n,). It is NaN for a row of leverage 1."""
    result._require_information()
    if result.family.eta_shape:
        raise ValueError("Cook's distance needs a single η for each row. Look at the leverage and residuals instead.")
    data = _rows(result, X, y, weights, freq_weights, offset, unseen, extrapolate)
    return on_rows(_cooks_distance, result, data, unseen=unseen)


def _cooks_distance(fitted: Fitted) -> Array:
    result, (slopes, information), covariances = fitted.result, fitted.expansion(), _covariances(fitted)
    hat = fitted.weighted((information * covariances).sum((1, 2)))
    pull = fitted.weighted((slopes[:, :, None] * covariances * slopes[:, None, :]).sum((1, 2)), 2)
    distance = pull / (1 - hat) ** 2 / (result.dispersion * (result.n_obs - result.df_resid))
    return xp.where(xp.abs(1 - hat) > epsilon(result.params) ** 0.5, distance, xp.nan)
