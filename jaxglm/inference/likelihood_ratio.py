"""The comparison of two nested fits."""

import jax
import numpy as np

from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.status import Status, settled
from jaxglm.families.user import UserFamily
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.per_model import per_model
from jaxglm.inference.tests import Test, refer, refuse_penalised, same_rows

REFUSALS = (
    "The two models were fitted to different rows, responses or weights, so their likelihoods can't be compared.",
    "The two models' families have different numbers, so their likelihoods can't be compared.",
    "The first model has more parameters than the second. Pass the smaller one first.",
    "The smaller model fits better than the larger one, so it is not nested in it.",
    "A model did not reach its optimum, or has it on the edge of the link's domain, where the test does not hold.",
)


def likelihood_ratio_test(smaller: Estimates, larger: Estimates) -> Test:
    """Test a model against a larger one that contains it, as R's `anova` does. It holds under separation too.

    The statistic is the difference in deviance over the dispersion. Where the overdispersion was estimated it is twice
    the difference in log-likelihood. Either model may be a batch.

    Raises:
        ValueError: For penalised models or different families. In an eager call also for models of different rows,
            in the wrong order or plainly not nested, which give NaN under a transformation.
    """
    for result in smaller, larger:
        refuse_penalised(result, "likelihood-ratio")
    if _kind(smaller) != _kind(larger):
        raise ValueError(
            f"The models must have the same family and link, not {smaller.family!r} and {larger.family!r}."
        )
    if smaller.batch_shape and larger.batch_shape and smaller.batch_shape != larger.batch_shape:
        raise ValueError(f"The batches have different shapes: {smaller.batch_shape} and {larger.batch_shape}.")
    dtype = min(smaller.params.dtype, larger.params.dtype, key=lambda dtype: dtype.itemsize)
    test, refused = per_model(
        _compare, larger, None, (smaller.replace(encoding=None), len(smaller.batch_shape)), dtype=dtype
    )
    if not isinstance(refused, jax.core.Tracer):
        for message, flags in zip(REFUSALS, np.asarray(refused).reshape(-1, len(REFUSALS)).T):
            # In a batch, a refusal that only some models earn is a NaN for those.
            if flags.all():
                raise ValueError(message)
    return test


def _kind(result: Estimates) -> tuple[object, ...]:
    family = result.family
    # Two copies of a user's function can't be told from two different functions.
    opaque = isinstance(family, UserFamily) or getattr(getattr(family, "link", None), "name", None) == "custom"
    return type(family) if opaque else jax.tree.structure(family), result.spec.estimated_overdispersion


def _compare(larger: Estimates, smaller: Estimates, dtype: np.dtype) -> tuple[Test, Array]:
    pairs = zip(*map(jax.tree.leaves, (smaller.family, larger.family)))
    df = ((~larger.aliased).sum() - (~smaller.aliased).sum()).astype(larger.params.dtype) * _free_share(larger)
    eps = float(np.finfo(dtype).eps)
    if larger.spec.estimated_overdispersion:
        worse, better, same_family = -2 * smaller.log_likelihood, -2 * larger.log_likelihood, np.True_
    else:
        worse, better = smaller.deviance, larger.deviance
        same_family = xp.asarray([xp.allclose(a, b, 4 * eps, 0) for a, b in pairs], worse, bool).all()
    checks = [
        same_rows(smaller.checksum, larger.checksum, dtype),
        same_family,
        df >= 0,
        ~(better - worse > eps**0.5 * (xp.abs(worse) + larger.dispersion)),
    ]
    valid = (smaller.status != Status.INVALID_INPUT) & (larger.status != Status.INVALID_INPUT)
    refused = xp.append(valid & ~xp.asarray(checks, worse, bool), ~(settled(smaller.status) & settled(larger.status)))
    chi_squared = xp.where(refused.any(), xp.nan, xp.maximum(worse - better, 0) / larger.dispersion)
    return refer(larger, chi_squared, xp.round(df)), refused


def _free_share(result: Estimates) -> float:
    """The share of a row of `params` that is free: all but the reference class."""
    coding = result.family.coding
    return 1 if coding is None else coding.shape[1] / len(coding)
