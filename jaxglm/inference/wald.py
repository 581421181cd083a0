"""Inference from the estimates and their covariance."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxglm.algebra import DenseFactorisation, inverse_cholesky, only
from jaxglm.backend import Array, by_row, dot, epsilon, may_be_true, static_size, xp
from jaxglm.backend.autodiff import norm, ratio
from jaxglm.backend.mode import Mode
from jaxglm.backend.placement import settings_to_host
from jaxglm.backend.programs import USES, Program
from jaxglm.basics import as_array, listed
from jaxglm.basics.by_name import by_name
from jaxglm.basics.dataframes import as_frame
from jaxglm.data.labels import ModelLabels, model_column
from jaxglm.inference.covariance import family_root, params_root, signs, standard_error
from jaxglm.inference.determined import has_error, in_span, uncentred
from jaxglm.inference.per_model import per_model
from jaxglm.inference.record import FitRecord
from jaxglm.inference.tails import critical_value, log_two_sided
from jaxglm.inference.tests import Test, refer, refuse_penalised, wald_df


def read_level(level: Any) -> Any:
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


def intervals(estimate: Any, se: Any, df_resid: Any, level: Any) -> Any:
    return _elementwise(_interval, estimate, se, df_resid, settings_to_host(estimate, read_level(level)))


def pvalues(estimate: Any, se: Any, df_resid: Any, log: bool) -> Any:
    return _elementwise(_pvalues, estimate, se, df_resid, log=log)


def of_params(result: FitRecord) -> tuple[Any, Any, Any]:
    """The first three arguments of those two, for a result's parameters."""
    return result.params, result.se, wald_df(result)


def _read_combinations(result: FitRecord, values: Any, name: str) -> Any:
    """Weights on the parameters as (size,) or (m, size)."""
    shape = result.params.shape[len(result.batch_shape) :]
    values = settings_to_host(result.params, by_name(values, result.names, name, 0, -len(shape)))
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


def _spread(result: FitRecord, weights: Array, whole: Array) -> tuple[Array, Array]:
    """The root of the combinations' covariance, from that of `params`, and whether each is known."""
    root, known = dot(weights, whole), has_error(result, weights)
    if result._spec.constrained:
        # The difference between two tied parameters is held as they are.
        size = dot(xp.abs(weights), norm(whole))
        known = known & ((norm(root) > 64 * epsilon(root) * size) | (size == 0))
    return root, known


class _Numbers(NamedTuple):
    estimate: Any
    se: Any
    statistic: Any
    df_resid: Any
    pvalue: Any
    log_pvalue: Any


class Labels(NamedTuple):
    """What a contrast's numbers are of."""

    names: tuple[str, ...] = ("0",)
    backend: str = "pandas"
    variable: str | None = None
    values: tuple[Any, ...] | None = None
    """The variable's value for each name."""
    models: ModelLabels | None = None


@jax.tree_util.register_pytree_node_class
class Contrast(_Numbers):
    """Functions of the parameters, such as linear combinations. Those without a standard error have NaN for it.

    Attributes:
        estimate: Their values.
        se: Their standard errors.
        statistic: The ratio of the two.
        df_resid: The degrees of freedom of its t distribution. They are infinite for the normal.
        pvalue: Two-sided.
        log_pvalue: Its natural logarithm.
    """

    labels = Labels()

    def tree_flatten(self) -> tuple[Any, Labels]:
        return tuple(self), self.labels

    @classmethod
    def tree_unflatten(cls, labels: Labels, numbers: Any) -> "Contrast":
        own = cls(*numbers)
        own.labels = labels
        return own

    @property
    def names(self) -> tuple[str, ...]:
        """One for each of a model's estimates."""
        return self.labels.names

    def conf_int(self, level: Any = 0.95) -> Any:
        """The interval's ends, in a last axis of length 2."""
        return intervals(self.estimate, self.se, self.df_resid, level)

    def to_frame(self, *, exponentiate: bool = False, level: float = 0.95, backend: str | None = None) -> Any:
        """A dataframe with a row for each estimate of each model. The options are those of `FitResult.to_frame`."""
        own, labels = jax.device_get(self), self.labels
        count, (lower, upper) = np.size(own.estimate) // len(self.names), own.conf_int(level).reshape(-1, 2).T
        columns = {"model": model_column(labels.models, count, len(self.names))} if count > 1 or labels.models else {}
        with np.errstate(all="ignore"):
            estimate, lower, upper = (np.exp(x) if exponentiate else x for x in (np.ravel(own.estimate), lower, upper))
            columns |= {"term": np.tile(self.names, count), "estimate": estimate, "lower": lower, "upper": upper}
            columns["se"] = np.ravel(own.se) * (estimate if exponentiate else 1)
        columns |= {"statistic": np.ravel(own.statistic), "pvalue": np.ravel(own.pvalue)}
        if labels.values is not None:
            columns |= {"variable": np.full(len(estimate), labels.variable), "level": np.tile(labels.values, count)}
        return as_frame(columns, backend, labels.backend)

    def __repr__(self) -> str:
        numbers = ", ".join(f"{name}={getattr(self, name)!r}" for name in ("estimate", "se", "pvalue"))
        return f"Contrast({listed(self.names)}: {numbers})"


def labelled(numbers: Any, result: FitRecord, names: Iterable[Any], *curve: Any) -> Contrast:
    labels = Labels(tuple(map(str, names)), result._backend, *curve)
    return Contrast.tree_unflatten(labels._replace(models=result._model_labels), numbers)


def propagate(result: FitRecord, estimate: Array, gradient: Array) -> Any:
    """The numbers of a contrast, for functions of one model's `params` that have this gradient (..., P·K′).

    It may go on with the gradient in the family's estimated numbers.
    """
    se, df_resid = xp.full_like(estimate, xp.nan), wald_df(result)
    own, rest = gradient[..., : result.params.size], gradient[..., result.params.size :]
    estimate = xp.where(in_span(result, own), estimate, xp.nan)
    if result._spec.cov is not None:
        root, known = _spread(result, own, params_root(result))
        root = root + dot(rest, family_root(result)) if rest.shape[-1] else root
        se = xp.where(known & ~xp.isnan(estimate), standard_error(result._spec, root), xp.nan)
    log_pvalue = log_two_sided(estimate / se, df_resid)
    df = xp.full_like(se, xp.inf if df_resid is None else df_resid)
    return _Numbers(estimate, se, estimate / se, df, xp.exp(log_pvalue), log_pvalue)


def contrast(result: FitRecord, c: Any) -> Contrast:
    """The combination cᵀθ, with its standard error, interval and p-value.

    `c` is shaped like one model's `params`, or has a first axis for several combinations. A dict or a pandas object
    gives the weights by the parameters' names, and those left out are zero.

    Examples:
        >>> import jaxglm
        >>> result = jaxglm.fit([0, 0, 1, 1], [1, 3, 5, 7], jaxglm.Gaussian())
        >>> jaxglm.contrast(result, [1, 1]).conf_int().round(2)  # the second group's mean
        array([ 1.7, 10.3])
    """
    result._require_cov()
    weights = _read_combinations(result, c, "c")
    names = c.index if hasattr(c, "iloc") and c.ndim == 2 else range(weights.size // weights.shape[-1])
    return labelled(per_model(_contrast, result, None, (weights, 0)), result, names)


def _contrast(result: FitRecord, weights: Array) -> Any:
    return propagate(result, dot(weights, result.params.ravel()), weights)


def wald_test(result: FitRecord, R: Any, r: Any = 0) -> Test:
    """Test Rθ = r with the fit's covariance, which may be a robust one.

    Args:
        result: A fit without a penalty, or with Firth's.
        R: A term's label, or a list of them, whose parameters are tested together, less any that are aliased. Or else
            one row for each restriction, given as for `contrast`. Redundant rows don't count in `df`.
        r: A number, or one for each row.
    """
    refuse_penalised(result, "Wald test", takes_firth=True)
    result._require_cov()
    if hasattr(R, "columns") and hasattr(r, "iloc") and not r.index.equals(R.index):
        raise ValueError("R and r have different indexes, so it is unclear which value each restriction has.")
    by_label = isinstance(R, str) or (isinstance(R, list | tuple) and len(R) > 0 and all(isinstance(x, str) for x in R))
    if by_label and result.undetermined is not None:
        # Whether a whole term matters does not depend on which of its levels the others are compared with.
        named = set(result._rows_of(R, "R"))
        whole = [j for rows in result.terms.values() if named.issuperset(rows) for j in rows]
        rest = ~np.isin(np.arange(len(result.names)), whole).reshape(-1, *[1] * len(result.family.eta_shape))
        result = result._replace(undetermined=result.undetermined & rest)
    R = _selection(result, result._rows_of(R, "R")) if by_label else _read_combinations(result, R, "R")
    r = settings_to_host(result.params, as_array(r, "r") * 1.0)
    R = R.reshape(-1, R.shape[-1])
    if isinstance(R, np.ndarray) and not R.any():
        raise ValueError("R restricts nothing, so the test has no degrees of freedom.")
    if r.shape not in ((), (len(R),)):
        raise ValueError(f"r has shape {r.shape}, but R has {len(R)} rows.")
    return per_model(_wald_test, result, None, (R, 0), (r, 0), by_label=by_label)


def _selection(result: FitRecord, rows: list[int]) -> np.ndarray:
    """The combinations that are each of the parameters in some rows of `params`."""
    chosen = np.arange(len(result.names)) == np.array(rows, int)[:, None]
    return np.kron(chosen, np.eye(int(np.prod(result.family.eta_shape))))


def _unit_rows(matrix: Array) -> tuple[Array, Array]:
    lengths = norm(matrix)
    lengths = xp.where(lengths > 0, lengths, 1)
    return matrix / lengths[:, None], lengths


def partial_wald_test(result: FitRecord, tested: Array, absent: Array) -> Test:
    """The Wald test of some rows of one model's `params`, in the model that lacks others. Both are masks (P,).

    To first order that model's estimates are the fit's own, less their regression on the `absent` ones under the
    model's information. So they are combinations of the fit's parameters, to which its covariance applies.
    """
    root = uncentred(result, result._information_root).reshape(result.params.size, -1)
    tested, absent = (marks.repeat(len(root) // len(marks)) & root.any(1) for marks in (tested, absent))
    R = xp.diag(tested.astype(root.dtype))
    if may_be_true(absent.any()):
        unit = xp.where(absent[:, None], root, 0) * (scale := ratio(1, norm(root)))[:, None]
        inverse = DenseFactorisation.of(dot(unit, unit.T), absent).inverse_root()
        R = R - dot(dot(dot(dot(R, root), unit.T), inverse), inverse.T) * scale
    R = R[xp.largest(tested, static_size(tested.sum(), len(R)))]
    return _wald_test(result._replace(undetermined=None), R, xp.zeros((), root), True)


def _wald_test(result: FitRecord, R: Array, r: Array, by_label: bool) -> Test:
    whole, R = params_root(result), xp.where(result.aliased.ravel(), 0, R) if by_label else R
    estimate, (root, known) = dot(R, result.params.ravel()), _spread(result, R, whole)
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
    if result._spec.two_way:
        unit = xp.where(counted, dot(root.T, axes) / sizes, 0)
        distances = dot(distances, inverse_cholesky(only(dot(unit.T * signs(result._spec, root), unit), counted)))
    # A covariance from fewer clusters than restrictions is singular.
    holds = known.all() & consistent & (df > 0) & (df <= (sizes > tolerance).sum())
    return refer(xp.where(holds, (distances**2).sum(), xp.nan), df, wald_df(result))
