"""A fitted model applied to rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxglm.algebra import Dense, Design, for_host
from jaxglm.backend import Array, dot, may_be_true, row_sums, where_rows, xp
from jaxglm.backend.mode import Mode
from jaxglm.backend.placement import settings_to_host
from jaxglm.backend.row_blocks import map_blocks
from jaxglm.basics import NO_OPTION, check_choice, check_option, listed, read_key
from jaxglm.data.arguments import Data, is_table
from jaxglm.data.encoding import class_names
from jaxglm.data.grouping import Grouping, grouping_columns
from jaxglm.data.labels import check_indexes, check_models, index_of
from jaxglm.data.responses import read_response
from jaxglm.data.validity import present_rows
from jaxglm.families.abilities import draw_rows
from jaxglm.families.derivatives import mean_slopes
from jaxglm.families.estimated import mean_slopes_in_parameters
from jaxglm.inference.covariance import cov_root, family_root, standard_error
from jaxglm.inference.determined import apply_to_rows, centred_params, outside_span, refuse_outside, row_drifts
from jaxglm.inference.per_model import check_columns, per_model
from jaxglm.inference.record import FitRecord


def read_rows(result: FitRecord, X: Any, unseen: str = NO_OPTION, extrapolate: str = NO_OPTION, **arrays: Any) -> Data:
    """The arguments as data, refused if they lack one of those named that the fit had."""
    check_option("unseen", unseen, ("raise", "reference", "nan"))
    check_option("extrapolate", extrapolate, ("raise", "clip", "extend"))
    check_models(result.labels, **{name: index_of(value) for name, value in arrays.items()})
    if result._encoding is not None and is_table(X):
        from jaxglm.data.tables import apply

        X, arrays = apply(result._encoding, X, arrays, unseen, result._spec.drop_missing, extrapolate)
    elif result._encoding is not None and not result._encoding.plain and not isinstance(X, Design):
        columns = ", ".join(result._encoding.columns)
        raise ValueError(f"The model encodes a table's columns, so X must be a table or a dict with these: {columns}.")
    elif "y" in arrays:
        arrays["y"] = read_response(arrays["y"], result.family)
    require_given(result, arrays)
    return Data.read(X, class_names(result._encoding, result.family.eta_shape), **arrays)


def require_given(result: FitRecord, arrays: dict[str, Any]) -> None:
    if arrays.get("y", 0) is None:
        raise ValueError("Pass y. Only a response that the fit found in its table can be left out.")
    for name, value in arrays.items():
        if value is None and name in result._spec.given:
            neutral = "offset=0 gives rates" if name == "offset" else f"{name}=1 weights all rows alike"
            raise ValueError(f"The model was fitted with {name}, so pass {name} here too. {neutral}.")


def design_matrix(result: FitRecord, X: Any, *, unseen: str = "raise", extrapolate: str = "raise") -> Any:
    """The dense matrix (n, P) whose product with `params` is η without any offset. An intercept's column comes first.

    X and the options are as for `FitResult.predict`. The models of a batch share it, unless X is a batch too.

    Examples:
        >>> import jaxglm
        >>> result = jaxglm.fit_formula("y ~ area", {"y": [1, 3, 5], "area": ["a", "b", "b"]}, jaxglm.Poisson())
        >>> jaxglm.design_matrix(result, {"area": ["b", "a"]})
        array([[1., 1.],
               [1., 0.]])
    """
    design = read_rows(result, X, unseen, extrapolate).X
    check_columns(result, design)
    matrix = design.rows if isinstance(design, Dense) else for_host(design).expand()
    matrix = Mode.of(matrix, matrix).cast(matrix) * 1
    return xp.pad(matrix, int(result._spec.intercept), 0, 1, axis=matrix.ndim - 1)


def linear_predictor(result: FitRecord, data: Data) -> Array:
    """η, (n, *eta_shape). It is finite for a failed model, so pass what comes of it through `unless_failed`."""
    eta = apply_to_rows(result, data.X, centred_params(result).reshape(result.params.shape))
    return eta if data.offset is None else eta + data.offset


def unless_failed(result: FitRecord, values: Array) -> Array:
    return xp.where(xp.isnan(result.params).any(), xp.nan, values)


def _where_determined(
    function: Callable[..., Array], result: FitRecord, data: Data, unseen: str, *others: Any, **static: Any
) -> Any:
    """`per_model` of a function of each row. One outside the training rows' span is treated as `unseen` says."""
    if unseen == "reference":
        return per_model(function, result, data, *others, **static)
    values, outside = per_model(_masked, result, data, *others, inner=function, **static)
    refuse_outside(result, outside, unseen)
    return values


def _masked(result: FitRecord, data: Data, *others: Any, inner: Any, **static: Any) -> tuple[Array, Array]:
    if may_be_true((outside := outside_span(result, data.X)).any()):
        outside = outside & present_rows(data)
    return where_rows(~outside, inner(result, data, *others, **static), xp.nan), outside


def _by_group(
    function: Callable[..., Array], result: FitRecord, data: Data, groups: Any, unseen: str, kind: str
) -> Array:
    """A function of each row, under the model of its own group, or without `groups` under every model."""
    if groups is None:
        return _where_determined(function, result, data, unseen, kind=kind)
    if result.labels is None:
        raise ValueError("by= takes each row's model by its label, so it needs a batch from fit_many(..., by=).")
    places = groups.places_in(result.labels)
    if unseen == "raise" and (unknown := groups.labels[np.less(places, 0)].tolist()):
        raise ValueError(f'No model was fitted to the group {listed(unknown)}. Pass unseen="nan" to give its rows NaN.')
    result, data = jax.device_get((result._replace(_model_labels=None), data))
    data = data._replace(X=for_host(data.X)).arranged(result.family)
    shape = result.family.mean_shape if kind == "mean" else result.family.eta_shape
    values, rule = np.full((data.X.n_rows, *shape), np.nan), "nan" if unseen == "raise" else unseen
    for place, rows in zip(places, groups.rows(len(values))):
        if place >= 0:
            values[rows] = _where_determined(function, result[place], data.take(rows), rule, kind=kind)
    return values


def _read_groups(result: FitRecord, X: Any, by: Any) -> Grouping | None:
    if by is None:
        return None
    check_indexes(X=X, by=by)
    table = None
    if is_table(X) and grouping_columns(by):
        from jaxglm.data.tables import Table

        table = Table(X)
    return Grouping.read(by, table, result._spec.drop_missing)


def predict(result: FitRecord, X: Any, offset: Any, kind: str, unseen: str, extrapolate: str, by: Any) -> Any:
    check_choice("kind", kind, ("mean", "linear"))
    data = read_rows(result, X, unseen, extrapolate, offset=offset)
    return _by_group(_predict, result, data, _read_groups(result, X, by), unseen, kind)


def _predict(result: FitRecord, data: Data, kind: str) -> Array:
    eta = linear_predictor(result, data)
    eta = xp.where(xp.isnan(result.params).any(), 1, eta)
    return unless_failed(result, eta if kind == "linear" else result.family.row_mean(eta))


def predict_se(result: FitRecord, X: Any, offset: Any, kind: str, unseen: str, extrapolate: str, by: Any) -> Any:
    check_choice("kind", kind, ("mean", "linear"))
    result._require_cov()
    data = read_rows(result, X, unseen, extrapolate, **({"offset": offset} if kind == "mean" else {}))
    return _by_group(_predict_se, result, data, _read_groups(result, X, by), unseen, kind)


def _predict_se(result: FitRecord, data: Data, kind: str) -> Array:
    eta, family, root = linear_predictor(result, data), result.family, cov_root(result)
    drifts, error = row_drifts(result, data.X, kind), partial(standard_error, result._spec)
    unknown = (xp.abs(drifts) > 1).any(2)
    if kind == "linear" or not (family.mean_shape or result._joint):
        se = row_roots(result, data.X, root, error).reshape(eta.shape)
        se, unknown = se if kind == "linear" else se * xp.abs(mean_slopes(family, eta)), unknown.reshape(se.shape)
        return xp.where(result._has_errors & ~unknown, se, xp.nan)
    slopes = mean_slopes(family, eta).reshape(len(eta), -1, root.shape[1])

    def of_rows(rows: Array) -> Array:
        block = data.X if len(rows) == len(eta) else data.X.map_rows(lambda array: array[rows])
        roots = dot(slopes[rows], row_roots(result, block, root, lambda roots: roots))
        if result._joint:
            own = mean_slopes_in_parameters(family, result._spec.estimated, eta[rows])
            roots = roots + dot(own.reshape(*roots.shape[:2], -1), family_root(result))
        return error(roots)

    se = map_blocks(of_rows, xp.arange(len(eta), eta), data.X.block_size(slopes[0].size * root.shape[2]))
    unknown = unknown.any(1, keepdims=True)
    if family.eta_shape:
        # A probability has a limit between 0 and 1 if its odds stand still, whatever the vanishing classes do.
        unknown = unknown & ~(xp.abs(dot(slopes, drifts)) < slopes.diagonal(0, 1, 2)[:, :, None]).all(2)
    return xp.where(result._has_errors & ~unknown, se, xp.nan).reshape(len(eta), *family.mean_shape)


def simulate(result: FitRecord, key: Any, X: Any, weights: Any, offset: Any, unseen: str, extrapolate: str) -> Any:
    family = result.family
    if (family.estimates_dispersion or family.dispersion_df is not None) and not family.scalable:
        raise ValueError(
            "A quasi-likelihood gives a mean and a variance, but no distribution to draw from. Fit a family that has "
            "one, such as NegativeBinomial for overdispersed counts, with its dispersion at 1."
        )
    data = read_rows(result, X, unseen, extrapolate, weights=weights, offset=offset)
    key = settings_to_host((result.params, data), read_key(key))
    batched = min(key.ndim - (key.dtype == np.uint32 and key.shape[-1:] == (2,)), len(result.batch_shape))
    return _where_determined(_simulate, result, data, unseen, (key, batched))


def _simulate(result: FitRecord, data: Data, key: Array) -> Array:
    eta, weights = linear_predictor(result, data), 1.0 if data.weights is None else data.weights
    known = ~xp.isnan(row_sums(eta))
    draws = draw_rows(result.family, key, where_rows(known, eta, 1), weights, result._likelihood_dispersion)
    return unless_failed(result, where_rows(known, draws, xp.nan))


def row_roots(result: FitRecord, X: Design, root: Array, reduce: Callable[[Array], Array]) -> Array:
    """`reduce` of the roots (n, K′, Q) of the covariance of each row's η, a block of rows at a time."""

    def of_block(shared: tuple[FitRecord, Array], block: Design) -> Array:
        return reduce(apply_to_rows(shared[0], block, shared[1].reshape(len(root), width)).reshape(-1, *root.shape[1:]))

    width = root.shape[1] * root.shape[2]
    return X.each_block(of_block, (result, root), width)
