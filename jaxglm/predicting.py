"""A fitted model applied to rows."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxglm.designs import Design
from jaxglm.inputs import Data
from jaxglm.per_model import per_model
from jaxglm.precision import dot
from jaxglm.result import FitResult


def read_rows(result: FitResult, X: Any, **arrays: Any) -> Data:
    """The arguments as data, refused if they lack one of those named that the fit had."""
    for name, value in arrays.items():
        if value is None and name in result.spec.given:
            neutral = "offset=0 gives rates" if name == "offset" else f"{name}=1 weights all rows alike"
            raise ValueError(f"The model was fitted with {name}, so pass {name} here too. {neutral}.")
    return Data.read(X, **arrays)


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def apply_to_rows(result: FitResult, X: Design, coefficients: Array) -> Array:
    """Each row's product, (n, ...), with coefficients (P, ...) whose intercept is at the result's centre."""
    if not result.spec.intercept:
        return X.centred(result.centre).matvec(coefficients)
    return X.centred(result.centre[:, 1:]).matvec(coefficients[1:]) + coefficients[0]


def linear_predictor(result: FitResult, data: Data) -> Array:
    """η, (n, *eta_shape). It is finite for a failed model, so pass what comes of it through `unless_failed`."""
    eta = apply_to_rows(result, data.X, result.centred_params.reshape(result.params.shape))
    return eta if data.offset is None else eta + data.offset


def unless_failed(result: FitResult, values: Array) -> Array:
    return jnp.where(jnp.isnan(result.params).any(), jnp.nan, values)


def predict(result: FitResult, X: Any, offset: Any, kind: str) -> Any:
    check_choice("kind", kind, ("mean", "linear"))
    return per_model(_predict, result, read_rows(result, X, offset=offset), kind=kind)


def _predict(result: FitResult, data: Data, kind: str) -> Array:
    eta = linear_predictor(result, data)
    eta = jnp.where(jnp.isnan(result.params).any(), 1, eta)
    return unless_failed(result, eta if kind == "linear" else result.family.over_rows(result.family.row_mean, eta))


def params_root(result: FitResult) -> Array:
    """S with SSᵀ the covariance of the flattened `params`."""
    root = result.cov_root
    root = root.at[0].add(-(result.centre.sum(0)[:, None, None] * root).sum(0))
    return root.reshape(result.params.size, -1)


def covariance(result: FitResult) -> Any:
    return per_model(_covariance, result)


def _covariance(result: FitResult) -> Array:
    root, unknown = params_root(result), jnp.isnan(result.se).ravel()
    return jnp.where(unknown | unknown[:, None], jnp.nan, dot(root, root.T))
