"""Which rows count, and which values are invalid. A traced fit makes that a status, an eager one an error."""

import operator
from functools import reduce

import jax
import numpy as np

from jaxglm.backend import Array, everywhere, xp
from jaxglm.backend.placement import settings_to_host
from jaxglm.basics import Setting
from jaxglm.data.arguments import Data
from jaxglm.data.encoding import Encoding
from jaxglm.families import Family

ON_WEIGHTS = "Weights must be finite and not negative; 0 leaves a row out."
LEAVE_OUT = 'Fill it in, remove the row, or give the row weight 0. Fitting with missing="drop" leaves out NaN.'
UNLOGGED = (
    "offset is so large that it can only be a size or an exposure itself. It is added to η, the logarithm of the mean, "
    "so pass np.log(size), or write offset(log(size)) in a formula."
)
#: No float64 has a much larger logarithm than the first. Whole numbers further apart than the second are sizes.
LARGEST_LOG, WIDEST_LOGS = 700, 100


def finite_rows(array: Array) -> Array:
    return xp.isfinite(array) if array.ndim == 1 else xp.isfinite(array).all(tuple(range(1, array.ndim)))


def valid_weights(weights: Array) -> Array:
    return xp.isfinite(weights) & (weights >= 0)


def _weighted(data: Data) -> Array:
    weighted = everywhere(data.X.n_rows, True, data.X.like, bool)
    for weights in data.weights, data.freq_weights:
        if weights is not None:
            weighted = weighted & xp.isfinite(weights) & (weights > 0)
    return weighted


def present_rows(data: Data) -> Array:
    """(n,): the rows with a positive weight and some exposure. The others may hold anything."""
    unexposed = data.offset is not None and data.offset.ndim == 1 and data.offset == -xp.inf
    return _weighted(data) & xp.logical_not(unexposed)


def _find_faults(data: Data, family: Family, finite_X: Array) -> dict[str, Array]:
    """For each kind of fault in arranged data, the rows that have it, (n,)."""
    weighted, present = _weighted(data), present_rows(data)
    weights = {name: getattr(data, name) for name in ("weights", "freq_weights")}
    faults = {name: ~valid_weights(w) for name, w in weights.items() if w is not None}
    if data.y is not None:
        faults["y"] = weighted & ~finite_rows(data.y)
    if data.offset is not None:
        faults["offset"] = weighted & ~finite_rows(data.offset)
        if data.offset.ndim == 1 and not family.y_shape:
            # An offset of −∞ means no exposure only if it sends the mean to zero.
            vanishes = ~(xp.abs(family.row_mean(xp.asarray(-xp.inf, data.offset))) > 0).any()
            faults["offset"] = faults["offset"] & (present | ~vanishes)
            faults["exposure"] = weighted & ~present & (data.y is not None and data.y != 0)
    if data.y is not None:
        faults["support"] = present & ~family.supports(data.y)
    faults["X"] = present & ~finite_X
    if data.clusters is not None:
        faults["clusters"] = present & reduce(operator.or_, map(xp.isnan, jax.tree.leaves(data.clusters)))
    return faults


def faultless(data: Data, family: Family, finite_X: Array) -> Array:
    return ~reduce(operator.or_, _find_faults(data, family, finite_X).values()).any()


def takes_weights(data: Data, family: Family) -> Array:
    """Whether the family can be fitted with these weights. Predictions and diagnostics take any."""
    if family.takes_weights or data.weights is None:
        return np.True_
    return ((data.weights == 1) | ~present_rows(data)).all()


def check_weights(data: Data, family: Family) -> None:
    if not takes_weights(data, family):
        raise ValueError(
            f"{type(family).__name__} can't divide its variance by weights, so they may only be 0 or 1. For rows that "
            "occur several times, pass freq_weights. For shares that differ in precision, use QuasiBinomial()."
        )


def holds(setting: Setting | None) -> Array:
    """Whether a family's, penalty's or solver's numbers obey its rules."""
    rules = {} if setting is None else setting.rules()
    return reduce(operator.and_, [rule.all() if hasattr(rule, "all") else rule for rule in rules.values()], np.True_)


def looks_unlogged(data: Data, family: Family) -> bool:
    """Whether every model's offset under a log link can only be a size itself. It looks at host arrays alone."""
    if not family.multiplicative:
        return False
    offset = settings_to_host((), data.offset) if np.ndim(data.offset) == 1 else data.offset
    if not (isinstance(offset, np.ndarray) and offset.ndim and offset.size):
        return False
    offset = offset[:, 0] if offset.shape[1:] == (1,) else offset
    if not np.fmax.reduce(offset, None) > WIDEST_LOGS:
        return False
    counted = np.isfinite(offset)
    for own in settings_to_host((), (data.weights, data.freq_weights)):
        if isinstance(own, np.ndarray) and own.size == offset.shape[-1]:
            counted = counted & (own.ravel() > 0)
    low, high = np.where(counted, offset, np.inf).min(-1), np.where(counted, offset, -np.inf).max(-1)
    whole = (~counted | (offset == np.round(offset))).all(-1)
    return bool(np.all((low >= 0) & ((high > LARGEST_LOG) | (whole & (high - low > WIDEST_LOGS)))))


def explain(data: Data, family: Family, encoding: Encoding | None = None) -> None:
    """Raise for the first fault of concrete, arranged data, if it has one."""
    present = present_rows(data)
    for kind, flags in _find_faults(data, family, data.X.finite_rows()).items():
        if count := int(flags.sum()):
            row, others = int(flags.argmax()), f" (and {count - 1:,} more)" if count > 1 else ""
            raise ValueError(_describe(kind, data, family, encoding, row, f"row {row}{others}"))
    if not present.any():
        raise ValueError("No row counts: the weights or freq_weights are all zero, or no row has any exposure.")


def _describe(kind: str, data: Data, family: Family, encoding: Encoding | None, row: int, where: str) -> str:
    if kind == "X":
        values = np.asarray(data.X.map_rows(lambda array: array[row : row + 1]).expand())[0]
        column = int(np.argmax(~np.isfinite(values)))
        label = column if encoding is None else repr(encoding.names[column])
        return f"X is {values[column]} in column {label} of {where}. {LEAVE_OUT}"
    if kind == "support":
        return f"y is {data.y[row]} in {where}, but for {type(family).__name__} it must be {family.support}."
    if kind == "exposure":
        return (
            f"offset is -inf in {where}, which means no exposure, yet y is {data.y[row]} there. "
            "Correct the exposure, or remove the row."
        )
    if kind == "clusters":
        return f"clusters has no label in {where}. {LEAVE_OUT}"
    value = np.squeeze(getattr(data, kind)[row])
    if kind.endswith("weights"):
        return f"{kind} is {value} in {where}. {ON_WEIGHTS}"
    return f"{kind} is {value} in {where}. {LEAVE_OUT}"
