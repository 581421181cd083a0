"""Numbers that users give by name, in a dict or a pandas object, put in the order of a model's columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxglm.basics.reading import as_array
from jaxglm.basics.wording import suggestion


def _keys(values: Any) -> Any:
    if hasattr(values, "keys"):
        return values.keys()
    return getattr(values, "column_names", None) or getattr(values, "columns", None)


def keys_of(values: Any) -> tuple[str, ...] | None:
    """A dict's keys, a series' index or a table's columns. `None` for what has no labels."""
    return None if (keys := _keys(values)) is None else tuple(map(str, keys))


def places(
    keys: Sequence[str] | None, names: Sequence[str], what: str, groups: Mapping[str, Sequence[str]] | None = None
) -> np.ndarray | None:
    """For each name the place of its key, or −1. A key may also stand for one of some `groups` of names.

    It is `None` where the keys are no labels, or only count from 0, as pandas does for want of any.
    """
    known, groups = set(names), groups or {}
    if keys is None or (all(key == str(i) for i, key in enumerate(keys)) and not known.issuperset(keys)):
        return None
    if len(set(keys)) < len(keys):
        raise ValueError(f"{what} has the label {next(key for key in keys if keys.count(key) > 1)!r} twice.")
    for key in keys:
        if key not in known and key not in groups:
            advice = suggestion(key, [*names, *groups])
            raise ValueError(f"{what} names {key!r}, which the model lacks. {advice} An array is matched by position.")
    found = {name: i for i, key in enumerate(keys) for name in groups.get(key, ())}
    found |= {key: i for i, key in enumerate(keys)}
    return np.array([found.get(name, -1) for name in names], int)


def by_name(values: Any, names: Sequence[str], what: str, default: float | None = None, axis: int = 0) -> Any:
    """An array, whose `axis` follows the names if the values have labels. Without a `default`, they need them all."""
    if (order := places(keys_of(values), names, what)) is None:
        return as_array(list(values.values()) if isinstance(values, Mapping) else values, what)
    if default is None and (order < 0).any():
        raise ValueError(f"{what} has labels, but no value for {names[int(order.argmin())]!r}.")
    entries: list[Any] = [*(as_array(values[key], what) for key in _keys(values)), default]
    return np.stack(np.broadcast_arrays(*(entries[i] for i in order)), axis)
