"""The comparison of two nested fits."""

import jax
import numpy as np

from jaxglm.backend import Array, xp
from jaxglm.basics import Status, has_interior_optimum
from jaxglm.families.user import UserFamily
from jaxglm.inference.per_model import per_model
from jaxglm.inference.record import FitRecord
from jaxglm.inference.tests import Test, model_df, refer, require_likelihood
from jaxglm.objective import checksums

REFUSALS = (
    "The two models were fitted to different rows, responses or weights, so their likelihoods can't be compared.",
    "The two models have their responses in different orders, so one y may be shuffled. Sort their rows alike.",
    "The two models' families have different numbers, so their likelihoods can't be compared.",
    "The first model has more parameters than the second. Pass the smaller one first.",
    "The two models have equally many parameters, so the test has no degrees of freedom. Compare their aic.",
    "The larger model leaves no degrees of freedom from which to estimate the dispersion.",
    "The smaller model fits better than the larger one, so it is not nested in it.",
    "A model did not reach its optimum, or has it on the edge of the link's domain, where the test does not hold.",
)


def likelihood_ratio_test(smaller: FitRecord, larger: FitRecord) -> Test:
    """Test a model against a larger one that contains it, as R's `anova` does. It holds under separation too.

    The statistic is the difference in deviance over the dispersion. Where the overdispersion was estimated it is the F
    that has this likelihood ratio in a linear model. Either model may be a batch.

    Raises:
        ValueError: For penalised or constrained models, a robust covariance, or different families. In an eager call
            also for models of different rows, of one size, in the wrong order or plainly not nested, which give NaN
            under a transformation.
    """
    for result in smaller, larger:
        if not isinstance(result, FitRecord):
            raise TypeError("This compares two fitted models. To test the terms of one on its data, use drop1.")
        require_likelihood(result, "likelihood-ratio test", "wald_test or drop1 on the larger model")
    if _kind(smaller) != _kind(larger):
        raise ValueError(
            f"The models must have the same family and link, not {smaller.family!r} and {larger.family!r}."
        )
    if smaller.batch_shape and larger.batch_shape and smaller.batch_shape != larger.batch_shape:
        raise ValueError(f"The batches have different shapes: {smaller.batch_shape} and {larger.batch_shape}.")
    if smaller.labels is not None and larger.labels is not None and smaller._model_labels != larger._model_labels:
        raise ValueError("The two batches have different labels, or the same in another order. Select the same models.")
    dtype = min(smaller.params.dtype, larger.params.dtype, key=lambda dtype: dtype.itemsize)
    test, refused = per_model(_compare, larger, None, (smaller._anonymous(), len(smaller.batch_shape)), dtype=dtype)
    if not isinstance(refused, jax.core.Tracer):
        for message, flags in zip(REFUSALS, np.asarray(refused).reshape(-1, len(REFUSALS)).T):
            # In a batch, a refusal that only some models earn is a NaN for those.
            if flags.all():
                raise ValueError(message)
    return test


def _kind(result: FitRecord) -> tuple[object, ...]:
    family = result.family
    # Two copies of a user's function can't be told from two different functions.
    opaque = isinstance(family, UserFamily) or getattr(getattr(family, "link", None), "name", None) == "custom"
    return type(family) if opaque else jax.tree.structure(family), result._apart


def lack_of_fit(result: FitRecord, other: FitRecord) -> Array:
    """The deviance, or where that depends on numbers that were estimated in either model, −2 log L."""
    return -2 * result.log_likelihood if result._spec.estimated or other._spec.estimated else result.deviance


def gain(larger: FitRecord, smaller: FitRecord) -> Array:
    """The fall in the `lack_of_fit`, with the digits that float32 rounded off."""
    scale = {(False, False): 1, (True, True): -2}.get((bool(larger._spec.estimated), bool(smaller._spec.estimated)), 0)
    rounded_off = (smaller._remainder - larger._remainder) * scale
    return lack_of_fit(smaller, larger) - lack_of_fit(larger, smaller) + rounded_off


def chi_squared(larger: FitRecord, gained: Array) -> Array:
    """A `gain` as the statistic times its degrees of freedom."""
    gained = xp.maximum(gained, 0)
    if larger._apart:
        # In a linear model 2·Δlog L = n·log(1 + q·F/df_resid).
        gained = xp.expm1(gained / larger.n_obs) * larger.df_resid
        # A Tweedie's likelihood is at its own dispersion, but its tests are at Pearson's, as its errors are.
        gained = gained * larger._likelihood_dispersion
    return gained / larger.dispersion


def extra_parameters(larger: FitRecord, smaller: FitRecord) -> Array:
    count = ((~larger.aliased).sum() - (~smaller.aliased).sum()).astype(larger.params.dtype)
    # A reference class has no parameters of its own.
    coding = larger.family.coding.matrix
    count = count if coding is None else xp.round(count * coding.shape[1] / len(coding))
    for result, sign in (larger, 1), (smaller, -1):
        count = count + sign * (~result.family_aliased).sum(dtype=count.dtype) if result._joint else count
    return count


def _compare(larger: FitRecord, smaller: FitRecord, dtype: np.dtype) -> tuple[Test, Array]:
    pairs, df_resid = zip(*map(jax.tree.leaves, (smaller.family, larger.family))), model_df(larger)
    df, gained, worse = extra_parameters(larger, smaller), gain(larger, smaller), lack_of_fit(smaller, larger)
    eps, same_family = float(np.finfo(dtype).eps), np.True_
    if not (larger._spec.estimated or smaller._spec.estimated):
        same_family = xp.asarray([xp.allclose(a, b, 4 * eps, 0) for a, b in pairs], worse, bool).all()
    checks = [
        *checksums.compare(smaller._checksum, larger._checksum, dtype),
        same_family,
        df >= 0,
        df != 0,
        np.True_ if df_resid is None else df_resid > 0,
        ~(-gained > eps**0.5 * (xp.abs(worse) + larger.dispersion)),
    ]
    valid = (smaller.status != Status.INVALID_INPUT) & (larger.status != Status.INVALID_INPUT)
    interior = has_interior_optimum(smaller.status) & has_interior_optimum(larger.status)
    refused = xp.append(valid & ~xp.asarray(checks, worse, bool), ~interior)
    return refer(xp.where(refused.any(), xp.nan, chi_squared(larger, gained)), df, df_resid), refused
