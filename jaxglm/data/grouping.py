"""The argument `by=`: which group each row is in."""

from typing import Any, NamedTuple

import numpy as np

from jaxglm.basics.wording import first_of
from jaxglm.data.labels import read_labels

MAX_COLUMNS = 8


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
        return cls(np.asarray(by)[~missing][firsts], whole)

    @classmethod
    def crossed(cls, parts: list["Grouping"]) -> "Grouping":
        """The combinations that occur."""
        if len(parts) == 1:
            return parts[0]
        sizes, codes = [len(part.labels) for part in parts], np.array([part.codes for part in parts])
        joint = cls.of(np.ma.array(np.ravel_multi_index(tuple(codes), sizes, "clip"), mask=(codes < 0).any(0)))
        columns = (part.labels[own].tolist() for part, own in zip(parts, np.unravel_index(joint.labels, sizes)))
        return joint._replace(labels=np.fromiter(zip(*columns), object))

    def rows(self, n: int) -> list[np.ndarray]:
        """Each group's, in their order, of a table with n rows."""
        if len(self.codes) != n:
            raise ValueError(f"by has {len(self.codes):,} labels, but X has {n:,} rows.")
        # NumPy sorts small integers by their digits, in linear time.
        codes = (self.codes + 1).astype(np.min_scalar_type(len(self.labels)))
        return np.split(np.argsort(codes, stable=True), np.bincount(codes).cumsum()[:-1])[1:]


def grouping_columns(by: Any) -> list[str]:
    """Those that it names. A list of more than a few words holds labels."""
    few = isinstance(by, list | tuple) and len(by) <= MAX_COLUMNS and all(isinstance(name, str) for name in by)
    return [by] if isinstance(by, str) else list(by) if few and len(set(by)) == len(by) else []
