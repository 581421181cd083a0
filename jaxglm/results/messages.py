"""A fit's status in words."""

from typing import Any

import jax
import numpy as np

from jaxglm.backend import epsilon, xp
from jaxglm.basics import Status, listed
from jaxglm.families import Family
from jaxglm.inference.record import FitRecord, Spec
from jaxglm.results import advice

#: A message names at most this many parameters.
MAX_NAMED = 12

#: The fields that `flags` reads, and how many flags there are.
FLAGGED, N_FLAGS = ("aliased", "_fractional", "family_aliased", "family_at_bound"), 3

FRACTIONAL = (
    "y times the weights is not a whole number of successes in some rows. Pass the trials as weights, or for "
    "fractions that are not counts use QuasiBinomial(), since the binomial's standard errors don't hold for them."
)


def _named(result: FitRecord, mask: Any) -> str:
    marked: Any = np.asarray(mask).reshape(-1, len(result.names), int(np.prod(result.family.eta_shape))).any((0, 2))
    return _some_of(result.names, marked)


def _some_of(names: tuple[str, ...], marked: Any) -> str:
    return listed((name for name, flag in zip(names, marked) if flag), str, MAX_NAMED)


def tally(statuses: Any) -> dict[Status, int]:
    codes, counts = np.unique(np.asarray(statuses), return_counts=True)
    return {Status(code): int(count) for code, count in zip(codes, counts)}


def flags(result: FitRecord) -> Any:
    """(..., `N_FLAGS`): whether each model has aliased columns, fractional successes, and numbers without errors."""
    aliased, numbers = result.aliased.reshape(*result._fractional.shape, -1).any(-1), xp.zeros_like(result._fractional)
    if result._joint:
        numbers = (result.family_aliased | result.family_at_bound).any(-1)
    return xp.stack([aliased, result._fractional, numbers], -1)


def describe_batch(statuses: Any, flagged: Any, spec: Spec, family: Family, labels: Any) -> str:
    """What went wrong in a batch, from each model's status and `flags`, and perhaps its label. Empty if nothing."""

    def some(marks: Any) -> tuple[int, str, str]:
        # Summed where they lie, since a process may hold only some of the models.
        count = int(marks.sum())
        named = count and labels is not None and f" ({listed(labels[np.asarray(marks)].tolist())})"
        return count, f"{count:,} of {marks.size:,} models", named or ""

    lines = []
    for status in list(Status)[1:]:
        count, models, named = some(statuses == int(status))
        if count:
            verdict = f"{'is' if count == 1 else 'are'} {status.name}{named}"
            lines.append(f"{models} {verdict}: {advice.for_status(status, spec, family)}")
    sentences = (
        "{} have aliased columns{}, which `aliased` marks.",
        "In {}{} " + FRACTIONAL,
        "In {}{} a number of the family is undetermined or at a bound: see `family_aliased` and `family_at_bound`.",
    )
    for i, sentence in enumerate(sentences):
        count, *words = some(flagged[..., i])
        lines += [sentence.format(*words)] * bool(count)
    return "\n".join(lines)


def describe(result: FitRecord) -> str:
    """What a user should know about how a fit ended. Empty if nothing."""
    result = jax.device_get(result) if isinstance(result.status, jax.Array) else result
    spec, family = result._spec, result.family
    if result.batch_shape:
        return describe_batch(result.status, flags(result), spec, family, result.labels)
    status, lines = Status(int(result.status)), []
    if status != Status.CONVERGED:
        constant = spec.intercept and result.null_deviance < epsilon(result.params) ** 0.5
        lines.append(f"{status.name}: {advice.for_status(status, spec, family, constant)}")
    if result.diverging.any():
        lines += [f"Diverging: {_named(result, result.diverging)}.", advice.for_references(result)]
    if result.aliased.any():
        lines.append(
            f"Aliased: {_named(result, result.aliased)}. Each is a combination of earlier columns, so it gets "
            f"coefficient 0{', or one that the constraints allow' * spec.constrained}. {advice.for_aliasing(spec)}"
        )
    if result.undetermined is not None and (hidden := result.undetermined & ~result.aliased).any():
        lines.append(f"Undetermined: {_named(result, hidden)}. {advice.FOR_UNDETERMINED}")
    if result._joint:
        for name, sentence in advice.FOR_FAMILY_PARAMETERS.items():
            if marked := _some_of(result.family_names, getattr(result, f"family_{name}")):
                lines.append(sentence.format(marked))
    if result._fractional:
        lines.append(FRACTIONAL)
    return " ".join(filter(None, lines))


def brief(result: FitRecord) -> str:
    """A result in a few lines."""
    if not isinstance(result.status, np.ndarray | np.generic | jax.Array) or isinstance(result.status, jax.core.Tracer):
        return f"FitResult({type(result.family).__name__}, params={result.params!r})"
    family = type(result.family).__name__
    if result.batch_shape:
        counts = ", ".join(f"{count:,} {status.name}" for status, count in tally(result.status).items())
        models = f"{np.size(result.status):,} model" + "s" * (np.size(result.status) != 1)
        return f"FitResult({family}, {models}: {counts}, params of shape {result.params.shape})"
    params = np.array2string(np.asarray(result.params), precision=4, threshold=12, edgeitems=2, prefix="  params=")
    return (
        f"FitResult({result.family!r}, {Status(int(result.status)).name} after {result.n_iter} steps,\n"
        f"  params={params},\n  deviance={result.deviance:.6g}, n_obs={result.n_obs:.12g})"
    )
