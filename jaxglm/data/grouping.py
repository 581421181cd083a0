"""The argument `by=`: which group each row is in."""

from typing import Any, NamedTuple

import numpy as np

from jaxglm.backend.arrays import native
from jaxglm.basics import first_of
from jaxglm.data.labels import read_labels
from jaxglm.data.levels import label, match_levels, warn_of_spellings

MAX_COLUMNS = 8
#: How the dtypes of categoricals begin in pandas, Polars and Arrow.
CATEGORICALS = "categor", "enum", "dictionary"


class Grouping(NamedTuple):
    labels: np.ndarray
    """The groups', in order. Those of several columns are tuples."""
    codes: np.ndarray
    """(n,): each row's group, or −1 where a label is missing."""

    @classmethod
    def read(cls, by: Any, table: Any, drop: bool) -> "Grouping":
        """From a label for each row, or the names of some columns of a `Table`."""
        names = grouping_columns(by)
        if names and table is None:
            raise ValueError(f"by={by!r} would name a column, but X is not a table. Pass the labels.")
        own = cls.crossed([cls(*table.groups(name)) for name in names]) if names else cls.of(by)
        if (own.codes < 0).all() or (not drop and (own.codes < 0).any()):
            raise ValueError(
                f'by is missing in {first_of(np.flatnonzero(own.codes < 0))}. Fill it in, or with missing="drop" leave '
                "such rows out."
            )
        return own

    @classmethod
    def of(cls, by: Any) -> "Grouping":
        keys, missing = read_labels(by)
        if keys.ndim != 1 or not keys.size:
            raise ValueError("by must name a column or a list of them, or hold a label for each row.")
        _, firsts, codes = np.unique(keys[~missing], return_index=True, return_inverse=True)
        whole = np.full(len(keys), -1)
        whole[~missing] = codes
        labels = np.asarray(by)[~missing][firsts]
        return cls(labels.astype(native(labels.dtype)), whole)

    @classmethod
    def crossed(cls, parts: list["Grouping"]) -> "Grouping":
        """The combinations that occur."""
        if len(parts) == 1:
            return parts[0]
        sizes, codes = [len(part.labels) for part in parts], np.array([part.codes for part in parts])
        joint = cls.of(np.ma.array(np.ravel_multi_index(tuple(codes), sizes, "clip"), mask=(codes < 0).any(0)))
        columns = (_items(part.labels[own]) for part, own in zip(parts, np.unravel_index(joint.labels, sizes)))
        return joint._replace(labels=np.fromiter(zip(*columns), object))

    def point_out_spellings(self, by: Any, table: Any) -> None:
        """Warn, as for a factor, of labels that differ only in case or spaces. The arguments are those of `read`."""
        for name in (names := grouping_columns(by)):
            table.point_out_spellings(name)
        declared = str(getattr(by, "dtype", getattr(by, "type", ""))).lower().startswith(CATEGORICALS)
        if not (names or declared):
            warn_of_spellings((x for x in self.labels.tolist() if isinstance(x, str)), "by")

    def places_in(self, known: np.ndarray) -> list[int]:
        """Each group's place among some other labels, or −1. They are matched as a factor's levels are."""
        own, others = (
            list(zip(*(x if isinstance(x, tuple) else (x,) for x in _items(a)))) for a in (self.labels, known)
        )
        if len(own) != len(others):
            return [-1] * len(self.labels)
        levels = [list(dict.fromkeys(map(label, column))) for column in others]
        wanted, found = (zip(*map(match_levels, columns, levels)) for columns in (own, others))
        places = {key: i for i, key in enumerate(found)}
        return [places.get(key, -1) for key in wanted]

    def rows(self, n: int) -> list[np.ndarray]:
        """Each group's, in their order, of a table with n rows."""
        if len(self.codes) != n:
            raise ValueError(f"by has {len(self.codes):,} labels, but X has {n:,} rows.")
        # NumPy sorts small integers by their digits, in linear time.
        codes = (self.codes + 1).astype(np.min_scalar_type(len(self.labels)))
        return np.split(np.argsort(codes, stable=True), np.bincount(codes).cumsum()[:-1])[1:]


def _items(labels: np.ndarray) -> list[Any]:
    """As Python's own values. Times in nanoseconds would become integers."""
    return (labels.astype(f"{labels.dtype.kind}8[us]") if labels.dtype.kind in "mM" else labels).tolist()


def grouping_columns(by: Any) -> list[str]:
    """Those that it names. A list of more than a few words holds labels."""
    few = isinstance(by, list | tuple) and len(by) <= MAX_COLUMNS and all(isinstance(name, str) for name in by)
    return [by] if isinstance(by, str) else list(by) if few and len(set(by)) == len(by) else []
