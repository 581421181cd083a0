"""A fit's status in words."""

import sys
import warnings
from typing import Any

import jax
import numpy as np

from jaxglm.basics.status import FitWarning, Status
from jaxglm.inference.estimates import Estimates

#: A message names at most this many parameters.
MAX_NAMED = 12

ADVICE = {
    Status.MAX_ITER: "the solver used up its iterations short of the optimum. Raise max_iter or epochs.",
    Status.STALLED: (
        "no step lowers the loss, yet the point is not a checked optimum. Lower a fixed learning rate, fit in float64, "
        "give a start inside the link's domain, or check that a family of your own is smooth and bounded below. "
        "Under an ℓ₁ penalty, more coefficients may be nonzero than the working set holds: raise alpha."
    ),
    Status.SEPARATED: (
        "no finite estimate exists, because some rows can be fitted perfectly. The other parameters have their "
        "limiting values. For finite estimates use penalty=Firth() or Ridge(), or merge rare levels."
    ),
    Status.BOUNDARY: (
        "the optimum lies on the edge of the link's domain, where standard errors do not hold. "
        "Use a link that keeps the mean in range, such as log for amounts and logit for probabilities."
    ),
    Status.INVALID_INPUT: "the data or a setting is invalid. Fit one such model eagerly to learn the cause.",
}


def _named(result: Estimates, mask: Any) -> str:
    marked: Any = np.asarray(mask).reshape(-1, len(result.names), int(np.prod(result.family.eta_shape))).any((0, 2))
    names = [name for name, flag in zip(result.names, marked) if flag]
    return ", ".join(names[:MAX_NAMED]) + (f" and {len(names) - MAX_NAMED:,} more" if len(names) > MAX_NAMED else "")


def tally(statuses: Any) -> dict[Status, int]:
    codes, counts = np.unique(np.asarray(statuses), return_counts=True)
    return {Status(code): int(count) for code, count in zip(codes, counts)}


def describe_batch(counts: dict[Status, int], aliased: int) -> str:
    """What went wrong in a batch, given how many models have each status and aliased columns. Empty if nothing."""
    total = sum(counts.values())
    lines = [
        f"{count:,} of {total:,} models {'is' if count == 1 else 'are'} {status.name}: {ADVICE[status]}"
        for status, count in counts.items()
        if count and status != Status.CONVERGED
    ]
    if aliased:
        lines.append(f"{aliased:,} of {total:,} models have aliased columns, which `aliased` marks.")
    return "\n".join(lines)


def describe(result: Estimates) -> str:
    """What a user should know about how a fit ended. Empty if nothing."""
    if result.batch_shape:
        aliased = np.asarray(result.aliased).reshape(np.size(result.status), -1).any(1)
        return describe_batch(tally(result.status), int(aliased.sum()))
    status, lines = Status(int(result.status)), []
    if status != Status.CONVERGED:
        lines.append(f"{status.name}: {ADVICE[status]}")
    if result.diverging.any():
        lines.append(f"Diverging: {_named(result, result.diverging)}.")
    if result.aliased.any():
        lines.append(
            f"Aliased: {_named(result, result.aliased)}. Each is a combination of earlier columns, so it gets "
            "coefficient 0. Remove such columns, or use penalty=Ridge() to keep them."
        )
    return " ".join(lines)


def warn(message: str) -> None:
    """Warn, if there is a message, from the line of the user's code that called the library."""
    if message:
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("jaxglm."):
            frame, level = frame.f_back, level + 1
        warnings.warn(message, FitWarning, stacklevel=level)


def brief(result: Estimates) -> str:
    """A result in a few lines."""
    if not isinstance(result.status, np.ndarray | np.generic | jax.Array) or isinstance(result.status, jax.core.Tracer):
        return f"FitResult({type(result.family).__name__}, params={result.params!r})"
    family = type(result.family).__name__
    if result.batch_shape:
        counts = ", ".join(f"{count:,} {status.name}" for status, count in tally(result.status).items())
        return (
            f"FitResult({family}, {np.size(result.status):,} models: {counts}, params of shape {result.params.shape})"
        )
    params = np.array2string(np.asarray(result.params), precision=4, threshold=12, edgeitems=2, prefix="  params=")
    return (
        f"FitResult({result.family!r}, {Status(int(result.status)).name} after {result.n_iter} steps,\n"
        f"  params={params},\n  deviance={result.deviance:.6g}, n_obs={result.n_obs:.12g})"
    )
