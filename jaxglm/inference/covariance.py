"""A result's covariance, from the roots that it stores."""

from typing import Any

import numpy as np

from jaxglm.backend import Array, dot, xp
from jaxglm.backend.autodiff import norm, ratio, safe_sqrt
from jaxglm.inference.determined import uncentred
from jaxglm.inference.per_model import per_model
from jaxglm.inference.record import FitRecord, Spec


def cov_root(result: FitRecord) -> Array:
    """S, (P, K′, Q), with SSᵀ the covariance of `centred_params`. It is zero where that is unknown."""
    if result._sandwich_root is not None:
        return result._sandwich_root
    return result._information_root * safe_sqrt(xp.nan_to_num(result.dispersion))


def family_root(result: FitRecord) -> Array:
    """The rows (m, Q) that the family's estimated numbers add to it."""
    if result._family_sandwich_root is not None:
        return result._family_sandwich_root
    return result._family_information_root * safe_sqrt(xp.nan_to_num(result._likelihood_dispersion))


def params_root(result: FitRecord) -> Array:
    """S with SSᵀ the covariance of the flattened `params`."""
    return (root := uncentred(result, cov_root(result))).reshape(result.params.size, root.shape[-1])


def signs(spec: Spec, root: Array) -> Array:
    """Whether each column of a root adds to the covariance, 1, or is subtracted from it, −1."""
    return xp.asarray(np.repeat([1, -1] if spec.two_way else [1], root.shape[-1] // (1 + spec.two_way)), root)


def standard_error(spec: Spec, root: Array) -> Array:
    """From a quantity's root, in the last axis. It is NaN where two-way clusters give a negative variance."""
    if not spec.two_way:
        return norm(root)
    added, subtracted = (norm(half) for half in xp.moveaxis(root.reshape(*root.shape[:-1], 2, -1), -2, 0))
    negative = subtracted > added
    return xp.where(negative, xp.nan, added * safe_sqrt(xp.where(negative, 0, 1 - ratio(subtracted, added) ** 2)))


def covariance(result: FitRecord) -> Any:
    return per_model(_covariance, result)


def _covariance(result: FitRecord) -> Array:
    root, unknown = params_root(result), xp.isnan(result.se).ravel()
    return xp.where(unknown | unknown[:, None], xp.nan, dot(root * signs(result._spec, root), root.T))
