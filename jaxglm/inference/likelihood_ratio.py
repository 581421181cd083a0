"""The comparison of two nested fits."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.basics.precision import epsilon
from jaxglm.basics.status import Status, settled
from jaxglm.families.user import UserFamily
from jaxglm.inference.tests import Test, refer, refuse_penalised, same_rows
from jaxglm.per_model import per_model
from jaxglm.result import FitResult

REFUSALS = (
    "The two models were fitted to different rows, responses or weights, so their likelihoods can't be compared.",
    "The two models' families have different numbers, so their likelihoods can't be compared.",
    "The first model has more parameters than the second. Pass the smaller one first.",
    "The smaller model fits better than the larger one, so it is not nested in it.",
    "A model did not reach its optimum, or has it on the edge of the link's domain, where the test does not hold.",
)


def likelihood_ratio_test(smaller: FitResult, larger: FitResult) -> Test:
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


def _kind(result: FitResult) -> tuple[object, ...]:
    family = result.family
    # Two copies of a user's function can't be told from two different functions.
    opaque = isinstance(family, UserFamily) or getattr(getattr(family, "link", None), "name", None) == "custom"
    return type(family) if opaque else jax.tree.structure(family), result.spec.estimated_overdispersion


def _compare(larger: FitResult, smaller: FitResult, dtype: np.dtype) -> tuple[Test, Array]:
    pairs = zip(*map(jax.tree.leaves, (smaller.family, larger.family)))
    df = ((~larger.aliased).sum() - (~smaller.aliased).sum()) * _free_share(larger)
    eps = epsilon(jnp.zeros((), dtype))
    if larger.spec.estimated_overdispersion:
        worse, better, same_family = -2 * smaller.log_likelihood, -2 * larger.log_likelihood, jnp.array(True)
    else:
        worse, better = smaller.deviance, larger.deviance
        same_family = jnp.array([jnp.allclose(a, b, 4 * eps, 0) for a, b in pairs], bool).all()
    checks = [
        same_rows(smaller.checksum, larger.checksum, dtype),
        same_family,
        df >= 0,
        ~(better - worse > eps**0.5 * (jnp.abs(worse) + larger.dispersion)),
    ]
    valid = (smaller.status != Status.INVALID_INPUT) & (larger.status != Status.INVALID_INPUT)
    refused = jnp.append(valid & ~jnp.array(checks), ~(settled(smaller.status) & settled(larger.status)))
    chi_squared = jnp.where(refused.any(), jnp.nan, jnp.maximum(worse - better, 0) / larger.dispersion)
    return refer(larger, chi_squared, jnp.round(df)), refused


def _free_share(result: FitResult) -> float:
    """The share of a row of `params` that is free: all but the reference class."""
    coding = result.family.coding
    return 1 if coding is None else coding.shape[1] / len(coding)
