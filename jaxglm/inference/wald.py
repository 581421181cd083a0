"""Inference from the estimates and their covariance."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxglm.algebra.cholesky import inverse_cholesky, only
from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.autodiff import norm
from jaxglm.basics.mode import Mode
from jaxglm.basics.naming import by_name
from jaxglm.basics.placement import beside
from jaxglm.basics.precision import dot, epsilon
from jaxglm.basics.programs import USES, Program
from jaxglm.basics.reading import as_array
from jaxglm.basics.rowwise import by_row
from jaxglm.inference.covariance import params_root, signs, standard_error
from jaxglm.inference.determined import has_error
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.per_model import per_model
from jaxglm.inference.tails import critical_value, log_two_sided
from jaxglm.inference.tests import Test, refer, refuse_penalised, wald_df


def _read_level(level: Any) -> Any:
    level = as_array(level, "level")
    if level.ndim or (not isinstance(level, jax.core.Tracer) and not 0 < level < 1):
        raise ValueError(f"level must be one number between 0 and 1, such as 0.95, not {level}.")
    return level


@USES.add
def _interval(estimate: Array, se: Array, df_resid: Array | None, level: Array) -> Array:
    half = by_row(critical_value(level, df_resid), se) * se
    return xp.stack([estimate - half, estimate + half], -1)


@USES.add
def _pvalues(estimate: Array, se: Array, df_resid: Array | None, *, log: bool) -> Array:
    values = log_two_sided(estimate / se, None if df_resid is None else by_row(df_resid, se))
    return values if log else xp.exp(values)


def _elementwise(program: Program, estimate: Any, *others: Any, **static: Any) -> Any:
    """These take all the models of a batch at once."""
    mode = Mode.of((estimate, others), estimate)
    return mode.run(program, *mode.cast((estimate, *others)), **static)


def conf_int(result: Estimates, level: Any) -> Any:
    return _elementwise(_interval, result.params, result.se, wald_df(result), beside(result.params, _read_level(level)))


def pvalues(result: Estimates, log: bool) -> Any:
    return _elementwise(_pvalues, result.params, result.se, wald_df(result), log=log)


def _read_combinations(result: Estimates, values: Any, name: str) -> Any:
    """Weights on the parameters as (size,) or (m, size)."""
    shape = result.params.shape[len(result.batch_shape) :]
    values = beside(result.params, by_name(values, result.names, name, 0, -len(shape)))
    if values.shape[-len(shape) :] == shape:
        values = values.reshape(*values.shape[: -len(shape)], -1)
    if values.ndim not in (1, 2) or values.shape[-1] != np.prod(shape):
        raise ValueError(
            f"{name} has shape {values.shape}, but it needs a weight for each of the {np.prod(shape)} parameters, "
            "any intercept first, in one row for each combination."
        )
    if isinstance(values, np.ndarray) and not np.isfinite(values).all():
        raise ValueError(f"{name} must be finite.")
    return values * 1.0


def _combine(result: Estimates, weights: Array, root: Array) -> tuple[Array, Array, Array]:
    """The combinations' estimates, the root of their covariance from that of `params`, and whether each is known."""
    return dot(weights, result.params.ravel()), dot(weights, root), has_error(result, weights)


class Contrast(NamedTuple):
    """Linear combinations of the parameters. Those that the data don't determine have only an estimate.

    Attributes:
        estimate: cᵀθ.
        se: Its standard error.
        statistic: Their ratio.
        df_resid: The degrees of freedom of its t distribution. They are infinite for the normal.
        pvalue: Two-sided.
        log_pvalue: Its natural logarithm.
    """

    estimate: Any
    se: Any
    statistic: Any
    df_resid: Any
    pvalue: Any
    log_pvalue: Any

    def conf_int(self, level: Any = 0.95) -> Any:
        """The interval's ends, in a last axis of length 2."""
        return _elementwise(_interval, self.estimate, self.se, self.df_resid, beside(self.se, _read_level(level)))


def contrast(result: Estimates, c: Any) -> Contrast:
    """The combination cᵀθ, with its standard error, interval and p-value.

    `c` is shaped like one model's `params`, or has a first axis for several combinations. A dict or a pandas object
    gives the weights by the parameters' names, and those left out are zero.

    Examples:
        >>> import jaxglm
        >>> result = jaxglm.fit([0, 0, 1, 1], [1, 3, 5, 7], jaxglm.Gaussian())
        >>> jaxglm.contrast(result, [1, 1]).conf_int().round(2)  # the second group's mean
        array([ 1.7, 10.3])
    """
    result.require_cov()
    return per_model(_contrast, result, None, (_read_combinations(result, c, "c"), 0))


def _contrast(result: Estimates, weights: Array) -> Contrast:
    (estimate, root, known), df_resid = _combine(result, weights, params_root(result)), wald_df(result)
    se = xp.where(known, standard_error(result.spec, root), xp.nan)
    log_pvalue = log_two_sided(estimate / se, df_resid)
    df = xp.full_like(se, xp.inf if df_resid is None else df_resid)
    return Contrast(estimate, se, estimate / se, df, xp.exp(log_pvalue), log_pvalue)


def wald_test(result: Estimates, R: Any, r: Any = 0) -> Test:
    """Test Rθ = r with the fit's covariance, which may be a robust one.

    Args:
        result: A fit without a penalty, or with Firth's.
        R: One row for each restriction, given as for `contrast`. Redundant rows don't count in `df`.
        r: A number, or one for each row.
    """
    refuse_penalised(result, "Wald", ("Firth",))
    result.require_cov()
    if hasattr(R, "columns") and hasattr(r, "iloc") and not r.index.equals(R.index):
        raise ValueError("R and r have different indexes, so it is unclear which value each restriction has.")
    R, r = _read_combinations(result, R, "R"), beside(result.params, as_array(r, "r") * 1.0)
    R = R.reshape(-1, R.shape[-1])
    if isinstance(R, np.ndarray) and not R.any():
        raise ValueError("R restricts nothing, so the test has no degrees of freedom.")
    if r.shape not in ((), (len(R),)):
        raise ValueError(f"r has shape {r.shape}, but R has {len(R)} rows.")
    return per_model(_wald_test, result, None, (R, 0), (r, 0))


def _unit_rows(matrix: Array) -> tuple[Array, Array]:
    lengths = norm(matrix)
    lengths = xp.where(lengths > 0, lengths, 1)
    return matrix / lengths[:, None], lengths


def _wald_test(result: Estimates, R: Array, r: Array) -> Test:
    whole = params_root(result)
    estimate, root, known = _combine(result, R, whole)
    tolerance = 16 * len(R) * epsilon(result.params)
    # The restrictions' own rank, in units of each parameter's standard error.
    scaled, lengths = _unit_rows(R * norm(whole))
    own, sizes = xp.left_singular(scaled)
    own, df = own * (sizes > tolerance), (sizes > tolerance).sum()
    target = xp.broadcast_to(r, estimate.shape) / lengths
    consistent = norm(target - dot(own, dot(target, own))) <= tolerance**0.5 * norm(target)
    root, lengths = _unit_rows(root)
    axes, sizes = xp.left_singular(root)
    counted = xp.arange(len(sizes), sizes) < df
    distances = xp.where(counted, dot((estimate - r) / lengths, axes) / sizes, 0)
    if result.spec.two_way:
        unit = xp.where(counted, dot(root.T, axes) / sizes, 0)
        distances = dot(distances, inverse_cholesky(only(dot(unit.T * signs(result.spec, root), unit), counted)))
    # A covariance from fewer clusters than restrictions is singular.
    holds = known.all() & consistent & (df > 0) & (df <= (sizes > tolerance).sum())
    return refer(xp.where(holds, (distances**2).sum(), xp.nan), df, wald_df(result))
