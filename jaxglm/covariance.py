"""A result's covariance, from the roots that it stores."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxglm.basics.autodiff import safe_sqrt
from jaxglm.basics.precision import dot
from jaxglm.per_model import per_model
from jaxglm.result import FitResult


def cov_root(result: FitResult) -> Array:
    """S, (P, K′, Q), with SSᵀ the covariance of `centred_params`. It is zero where that is unknown."""
    if result.sandwich_root is not None:
        return result.sandwich_root
    return result.information_root * safe_sqrt(jnp.nan_to_num(result.dispersion))


def params_root(result: FitResult) -> Array:
    """S with SSᵀ the covariance of the flattened `params`."""
    root = cov_root(result)
    root = root.at[0].add(-(result.centre.sum(0)[:, None, None] * root).sum(0))
    return root.reshape(result.params.size, -1)


def covariance(result: FitResult) -> Any:
    return per_model(_covariance, result)


def _covariance(result: FitResult) -> Array:
    root, unknown = params_root(result), jnp.isnan(result.se).ravel()
    return jnp.where(unknown | unknown[:, None], jnp.nan, dot(root, root.T))
