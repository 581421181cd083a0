"""A fitted model applied to rows."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxglm.algebra.designs import Design
from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.autodiff import norm
from jaxglm.basics.control import possibly
from jaxglm.basics.precision import dot
from jaxglm.basics.reading import check_choice
from jaxglm.basics.rowwise import where_rows
from jaxglm.data.arguments import Data, is_table
from jaxglm.families.derivatives import mean_slopes
from jaxglm.inference.covariance import cov_root
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.per_model import per_model


def read_rows(result: Estimates, X: Any, unseen: str = "raise", **arrays: Any) -> Data:
    """The arguments as data, refused if they lack one of those named that the fit had."""
    check_choice("unseen", unseen, ("raise", "reference", "nan"))
    if result.encoding is not None and is_table(X):
        from jaxglm.data.tables import apply

        X, arrays = apply(result.encoding, X, arrays, unseen, result.spec.drop_missing)
    elif result.encoding is not None and not result.encoding.plain and not isinstance(X, Design):
        columns = ", ".join(result.encoding.columns)
        raise ValueError(f"The model encodes a table's columns, so X must be a table or a dict with these: {columns}.")
    if arrays.get("y", 0) is None:
        raise ValueError("Pass y. Only a response that the fit found in its table can be left out.")
    for name, value in arrays.items():
        if value is None and name in result.spec.given:
            neutral = "offset=0 gives rates" if name == "offset" else f"{name}=1 weights all rows alike"
            raise ValueError(f"The model was fitted with {name}, so pass {name} here too. {neutral}.")
    return Data.read(X, **arrays)


def apply_to_rows(result: Estimates, X: Design, coefficients: Array) -> Array:
    """Each row's product, (n, ...), with coefficients (P, ...) whose intercept is at the result's centre."""
    if not result.spec.intercept:
        return X.centred(result.centre).matvec(coefficients)
    return X.centred(result.centre[:, 1:]).matvec(coefficients[1:]) + coefficients[0]


def linear_predictor(result: Estimates, data: Data) -> Array:
    """η, (n, *eta_shape). It is finite for a failed model, so pass what comes of it through `unless_failed`."""
    eta = apply_to_rows(result, data.X, result.centred_params.reshape(result.params.shape))
    return eta if data.offset is None else eta + data.offset


def unless_failed(result: Estimates, values: Array) -> Array:
    return xp.where(xp.isnan(result.params).any(), xp.nan, values)


def predict(result: Estimates, X: Any, offset: Any, kind: str, unseen: str) -> Any:
    check_choice("kind", kind, ("mean", "linear"))
    return per_model(_predict, result, read_rows(result, X, unseen, offset=offset), kind=kind)


def _predict(result: Estimates, data: Data, kind: str) -> Array:
    eta = linear_predictor(result, data)
    eta = xp.where(xp.isnan(result.params).any(), 1, eta)
    return unless_failed(result, eta if kind == "linear" else result.family.row_mean(eta))


def predict_se(result: Estimates, X: Any, offset: Any, kind: str, unseen: str) -> Any:
    check_choice("kind", kind, ("mean", "linear"))
    result.require_cov()
    data = read_rows(result, X, unseen, **({"offset": offset} if kind == "mean" else {}))
    return per_model(_predict_se, result, data, kind=kind)


def _predict_se(result: Estimates, data: Data, kind: str) -> Array:
    eta, family, root = linear_predictor(result, data), result.family, cov_root(result)
    if kind == "mean" and family.eta_shape:
        se = norm(dot(mean_slopes(family, eta), row_roots(result, data.X, root, lambda roots: roots)))
    else:
        se = row_roots(result, data.X, root, norm).reshape(eta.shape)
        se = se if kind == "linear" else se * xp.abs(mean_slopes(family, eta))
    first, diverging = int(result.spec.intercept), result.diverging.reshape(len(root), -1).any(1)

    def uses(marks: Array, block: Design) -> Array:
        return ((block.expand() != 0) & marks).any(1).astype(se.dtype)

    raw = data.X.centred(xp.zeros_like(result.centre[:, first:]))
    if possibly(diverging[first:].any()):
        se = where_rows(raw.each_block(uses, diverging[first:], len(root)) == 0, se, xp.nan)
    unknown = diverging[:first].any() | (xp.isnan(result.se) & ~result.aliased & ~result.diverging).any()
    return xp.where(unknown, xp.nan, se)


def simulate(result: Estimates, key: Any, X: Any, weights: Any, offset: Any) -> Any:
    if result.family.estimates_dispersion and not result.family.scalable:
        raise ValueError("A quasi-likelihood gives a mean and a variance, but no distribution to draw from.")
    key = key if isinstance(key, jax.Array) else np.asarray(key)
    batched = min(key.ndim - (key.dtype == np.uint32 and key.shape[-1:] == (2,)), len(result.batch_shape))
    return per_model(_simulate, result, read_rows(result, X, weights=weights, offset=offset), (key, batched))


def _simulate(result: Estimates, data: Data, key: Array) -> Array:
    eta, weights = linear_predictor(result, data), 1.0 if data.weights is None else data.weights
    return unless_failed(result, result.family.draw_rows(key, eta, weights, result.dispersion))


def row_roots(result: Estimates, X: Design, root: Array, reduce: Callable[[Array], Array]) -> Array:
    """`reduce` of the roots (n, K′, Q) of the covariance of each row's η, a block of rows at a time."""

    def of_block(shared: tuple[Estimates, Array], block: Design) -> Array:
        return reduce(apply_to_rows(shared[0], block, shared[1].reshape(len(root), -1)).reshape(-1, *root.shape[1:]))

    return X.each_block(of_block, (result, root), root[0].size)
