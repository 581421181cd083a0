"""A result's covariance, from the roots that it stores."""

from typing import Any

from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.autodiff import safe_sqrt
from jaxglm.basics.precision import dot
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.per_model import per_model


def cov_root(result: Estimates) -> Array:
    """S, (P, K′, Q), with SSᵀ the covariance of `centred_params`. It is zero where that is unknown."""
    if result.sandwich_root is not None:
        return result.sandwich_root
    return result.information_root * safe_sqrt(xp.nan_to_num(result.dispersion))


def params_root(result: Estimates) -> Array:
    """S with SSᵀ the covariance of the flattened `params`."""
    root = cov_root(result)
    root = xp.add_at(root, 0, -(result.centre.sum(0)[:, None, None] * root).sum(0))
    return root.reshape(result.params.size, -1)


def covariance(result: Estimates) -> Any:
    return per_model(_covariance, result)


def _covariance(result: Estimates) -> Array:
    root, unknown = params_root(result), xp.isnan(result.se).ravel()
    return xp.where(unknown | unknown[:, None], xp.nan, dot(root, root.T))
