"""The arguments `bounds=` and `monotone=`."""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import numpy as np

from jaxglm.algebra import Chains, Region, Scaling
from jaxglm.backend import Array, xp
from jaxglm.basics import Setting, Terms, as_array, check_choice, check_size, find_labels
from jaxglm.basics.by_name import places

SIGNS = {"increasing": 1, "decreasing": -1}


class Constraints(Setting):
    """Bounds on each coefficient, and runs of them that must be in order.

    Attributes:
        bounds: (p, 2), with those that a monotone term's fixed zero implies.
        signs: (C,), 1 for a coefficient of an increasing run and −1 for one of a decreasing run.
        columns: (C,), which they are.
        linked: (C,), whether each is in one run with the one before.
    """

    ranks: ClassVar = {"bounds": 2, "signs": 1, "columns": 1, "linked": 1}

    def __init__(self, bounds: Any, monotone: Any, terms: Terms) -> None:
        signs, sides, linked = _read_monotone({} if monotone is None else monotone, terms)
        check_size(int(np.count_nonzero(signs)), "coefficients in monotone terms", "Merge neighbouring levels.")
        low, high = xp.moveaxis(_read_bounds({} if bounds is None else bounds, terms), -1, 0)
        low, high = xp.where((sides > 0) & (low < 0), 0, low), xp.where((sides < 0) & (high > 0), 0, high)
        self.bounds = xp.stack([low, high], -1)
        # A run of one constrains nothing, and spares every use a case without any.
        self.columns = np.flatnonzero((signs != 0) | (np.arange(len(signs)) == 0)).astype(np.int32)
        self.signs, self.linked = np.where(signs < 0, -1.0, 1.0)[self.columns], linked[self.columns]
        if not isinstance(self.bounds, jax.core.Tracer) and self.bounds.ndim == 2:
            self._refuse_crossing(terms, signs != 0)

    def _refuse_crossing(self, terms: Terms, monotone: np.ndarray) -> None:
        own = jax.device_get(self)
        if not (open_ := own._is_open()).all():
            j = int(open_.argmin())
            low, high = (ends[j] for ends in own._unscaled()[:2])
            raise ValueError(
                f"The bounds of {terms.names[j]!r} leave it no value: {'to be monotone ' * bool(monotone[j])}it must "
                f"be at least {low:g} and at most {high:g}. Give (low, high), with an infinity for an open side."
            )

    def _unscaled(self) -> Region:
        chains = Chains(self.columns, self.signs, self.linked)
        return Region(self.bounds[:, 0], self.bounds[:, 1], chains).tightened()

    def _is_open(self) -> Array:
        low, high, *_ = self._unscaled()
        return (low <= high) & (low < np.inf) & (high > -np.inf)

    def rules(self) -> dict[str, Any]:
        return {"the bounds must leave each coefficient a value": self._is_open()}

    def region(self, scaling: Scaling) -> Region:
        """The same for the standardised design's coefficients. Invalid bounds give way to none."""
        front, valid, own = int(scaling.intercept), self._is_open().all(), self._unscaled()
        sides = (own.low, -np.inf), (own.high, np.inf)
        low, high = (xp.pad(xp.where(valid, ends, far), front, 0, far) / scaling.scale for ends, far in sides)
        columns, linked = (xp.asarray(array, low, array.dtype) for array in (self.columns + front, self.linked))
        return Region(low, high, Chains(columns, self.signs * scaling.scale[columns], linked))


def _read_monotone(monotone: Any, terms: Terms) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each column: its run's direction, the side of zero that it must be on, and whether it follows another."""
    if not isinstance(monotone, Mapping):
        raise TypeError(f"monotone must be a dict such as {{'age': 'increasing'}}, not {monotone!r}.")
    (signs, sides), linked = np.zeros((2, len(terms.names))), np.zeros(len(terms.names), bool)
    for label, direction in zip(find_labels(monotone, terms.by_label, "monotone"), monotone.values()):
        check_choice(f"monotone[{label!r}]", direction, tuple(SIGNS))
        term = terms.by_label[label]
        if not term.ordered:
            raise ValueError(
                f"{label!r} can't be made monotone through its coefficients. That takes a number, a factor coded by "
                "indicators, or a B-spline bs(...), and no interaction."
            )
        term.require_order("monotone")
        position = np.arange(len(term.columns))
        signs[term.columns], linked[term.columns] = SIGNS[direction], (position > 0) & (position != term.zero)
        if term.zero is not None:
            sides[term.columns] = np.where(position < term.zero, -1, 1) * SIGNS[direction]
    return signs, sides, linked


def _read_bounds(bounds: Any, terms: Terms) -> Array:
    """(..., p, 2)."""
    count = len(terms.names)
    if (
        hasattr(bounds, "iloc")
        and places(list(map(str, bounds.index)), terms.names, "bounds", terms.groups) is not None
    ):
        bounds = dict(zip(bounds.index, bounds.to_numpy().tolist()))
    if isinstance(bounds, Mapping):
        keys = find_labels(bounds, dict.fromkeys([*terms.by_label, *terms.names]), "bounds")
        pairs = xp.broadcast_arrays(*map(_read_pair, (*keys, ""), (*bounds.values(), (None, None))))
        order = places(keys, terms.names, "bounds", terms.groups)
        return xp.stack(pairs, -2)[..., np.full(count, -1) if order is None else order, :]
    array = as_array(_with_infinities(bounds), "bounds") * 1.0
    if array.shape != (2,) and array.shape[-2:] != (count, 2):
        raise ValueError(
            f"bounds has shape {array.shape}, but it needs (low, high) for each of the {count} columns and none for "
            "the intercept. A dict gives them by name."
        )
    return xp.broadcast_to(array, (*array.shape[:-2], count, 2))


def _read_pair(key: str, pair: Any) -> Array:
    if not isinstance(pair, tuple | list) and np.shape(pair)[-1:] == (2,):
        return as_array(pair, "bounds") * 1.0
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise ValueError(f"bounds[{key!r}] must be (low, high), not {pair!r}.")
    return xp.stack(xp.broadcast_arrays(*(as_array(end, "bounds") * 1.0 for end in _with_infinities(pair))), -1)


def _with_infinities(bounds: Any) -> Any:
    """Nested lists of pairs, with `None` read as an open side."""
    if not isinstance(bounds, tuple | list):
        return bounds
    return [(np.inf if i else -np.inf) if part is None else _with_infinities(part) for i, part in enumerate(bounds)]
