"""Which rows count, and which values are invalid. A traced fit turns these into a status, an eager one into an error."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.families import Family
from jaxglm.inputs import Data
from jaxglm.pytree import Setting

LEAVE_OUT = "Fill it in, remove the row, or give the row weight 0."


class Screening(NamedTuple):
    present: Array
    """(n,): the rows with a positive weight and some exposure. The others may hold anything."""
    faults: dict[str, Array]
    """For each kind of fault, the rows that have it, (n,)."""

    @property
    def valid(self) -> Array:
        faulty = jnp.zeros_like(self.present)
        for rows in self.faults.values():
            faulty |= rows
        return self.present.any() & ~faulty.any()


def finite_rows(array: Array) -> Array:
    return jnp.isfinite(array).all(tuple(range(1, array.ndim)))


def screen(data: Data, family: Family) -> Screening:
    """Check the values of arranged data."""
    weighted, faults = jnp.ones(data.X.n_rows, bool), {}
    for name in "weights", "freq_weights":
        if (weights := getattr(data, name)) is not None:
            faults[name] = ~(jnp.isfinite(weights) & (weights >= 0))
            weighted &= jnp.isfinite(weights) & (weights > 0)
    present = weighted
    faults["y"] = weighted & ~finite_rows(data.y)
    if data.offset is not None:
        bottom = jnp.full((), -jnp.inf, data.offset.dtype)
        # An offset of −∞ means no exposure only if it sends the mean to zero.
        vanishes = not family.eta_shape and not family.y_shape and ~(jnp.abs(family.row_mean(bottom)) > 0)
        unexposed = (data.offset[:, 0] == bottom) & (not family.eta_shape)
        faults["offset"] = weighted & ~finite_rows(data.offset) & ~(unexposed & vanishes)
        faults["exposure"] = weighted & unexposed & (data.y.reshape(len(weighted), -1)[:, 0] != 0)
        present &= ~unexposed
    faults["support"] = present & ~jax.vmap(family.supports)(data.y)
    faults["X"] = present & ~data.X.finite_rows()
    if data.clusters is not None:
        faults["clusters"] = present & jnp.isnan(data.clusters)
    return Screening(present, faults)


def holds(setting: Setting | None) -> Array:
    """Whether a family's, penalty's or solver's numbers obey its rules."""
    rules = {} if setting is None else setting.rules()
    return jnp.array([jnp.all(rule) for rule in rules.values()], bool).all()


def explain(data: Data, family: Family, names: Any = None) -> None:
    """Raise for the first fault of concrete, arranged data, if it has one."""
    present, faults = screen(data, family)
    for kind, flags in faults.items():
        if (rows := np.flatnonzero(flags)).size:
            others = f" (and {rows.size - 1:,} more)" if rows.size > 1 else ""
            raise ValueError(_describe(kind, data, family, names, int(rows[0]), f"row {rows[0]}{others}"))
    if not present.any():
        raise ValueError("No row counts: the weights or freq_weights are all zero, or no row has any exposure.")


def _describe(kind: str, data: Data, family: Family, names: Any, row: int, where: str) -> str:
    if kind == "X":
        values = np.asarray(data.X.map_rows(lambda array: array[row : row + 1]).expand())[0]
        column = int(np.argmax(~np.isfinite(values)))
        label = column if names is None else repr(names[column])
        return f"X is {values[column]} in column {label} of {where}. {LEAVE_OUT}"
    if kind == "support":
        return f"y is {data.y[row]} in {where}, but for {type(family).__name__} it must be {family.support}."
    if kind == "exposure":
        return (
            f"offset is -inf in {where}, which means no exposure, yet y is {data.y[row]} there. "
            "Correct the exposure, or remove the row."
        )
    value = np.squeeze(getattr(data, kind)[row])
    if kind.endswith("weights"):
        return f"{kind} is {value} in {where}. Weights must be finite and not negative; 0 leaves a row out."
    return f"{kind} is {value} in {where}. {LEAVE_OUT}"
