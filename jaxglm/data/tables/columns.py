"""A table's columns, from any library, as numbers or factors."""

import re
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from jaxglm.basics import listed
from jaxglm.data.levels import label, match_levels, warn_of_spellings

#: A number as people and spreadsheets write one, and what they write in place of a missing one.
NUMBER = re.compile(r"[-+−(]?\s*[$€£¥]?\s*-?[.,]?\d[\d\s.,']*(e[-+]?\d+)?\s*[%$€£¥)]?|[-+]?inf")
BLANKS = {"", "-", "--", ".", "?", "na", "n/a", "#n/a", "nan", "none", "null", "missing", "unknown"}
#: Text is taken for numbers if this share of its distinct values are. Levels such as 0, 1, 2 and 3+ stay below it.
NUMERIC_SHARE = 0.9
#: Larger integers are identifiers, which float64 would merge.
LARGEST_INTEGER = 2**53


class Factor(NamedTuple):
    codes: np.ndarray
    """(n,): each row's place in `values`, or −1 where it is missing."""
    values: list[Any]
    """In a categorical's own order, or else sorted."""
    declared: bool = False
    """Whether the user said that it is categorical."""
    order: tuple[str, ...] | None = None
    """The labels in an order that the user gave them, if there is one."""

    @property
    def numeric(self) -> bool:
        return all(isinstance(value, Real | Decimal | np.bool_) for value in self.values)

    @property
    def rises(self) -> bool:
        """Whether its values have an order of their own, as numbers and dates have, and stand in it."""
        return not _is_text(self) and pd.Index(self.values, object).is_monotonic_increasing

    @property
    def labels(self) -> list[str]:
        return [label(value) for value in self.values]

    def recoded(self, levels: Sequence[str]) -> np.ndarray:
        """Each row's place in `levels`, or −1."""
        if self.labels == list(levels):
            return self.codes
        return np.array([*match_levels(self.values, levels), -1], np.int32).take(self.codes)

    def seen(self, rows: np.ndarray) -> tuple[str, ...]:
        """The labels that occur in these rows, in order."""
        counts = np.bincount((self.codes if rows.all() else self.codes[rows]) + 1, minlength=len(self.values) + 1)[1:]
        return tuple(dict.fromkeys(name for name, count in zip(self.labels, counts) if count))


#: Numbers, NaN where they are missing, are (n,), or from an expression (n, k).
Column = np.ndarray | Factor


class Values(NamedTuple):
    """A variable in every row of a table."""

    column: Column
    labels: tuple[str, ...] | None = None
    """The names of several numeric columns, or the levels that a factor was given."""
    contrasts: Any = None
    spans_intercept: bool | None = None
    """Whether its columns add up to a constant. By default a factor's do."""


def in_native_order(series: Any) -> Any:
    """A pandas series may hold numbers in another machine's byte order, on which pandas itself fails."""
    swapped = isinstance(series, pd.Series) and isinstance(series.dtype, np.dtype) and not series.dtype.isnative
    return series.astype(series.dtype.newbyteorder()) if swapped else series


def read_column(series: Any) -> Column:
    series = in_native_order(series)
    if isinstance(series, pd.Series) and series.dtype == np.float64:
        return series.to_numpy()
    series = nw.from_native(series, series_only=True)
    dtype, native = series.dtype, series.to_native()
    if dtype.is_float() or dtype.is_integer():
        numbers = np.asarray(series.to_numpy(), np.float32 if dtype == nw.Float32 else float)
        if dtype.is_float() or not (np.abs(numbers) >= LARGEST_INTEGER).any():
            return numbers
    declared = dtype in (nw.Categorical, nw.Enum)
    if series.implementation.is_polars():
        # Polars orders a Categorical by its text, and only an Enum has an order of its own.
        own_order = pd.CategoricalDtype(dtype.categories, ordered=True) if isinstance(dtype, nw.Enum) else object
        native = pd.Series(series.to_list(), dtype=own_order)
    elif declared and not isinstance(getattr(native, "dtype", None), pd.CategoricalDtype):
        native = series.to_arrow().to_pandas()
    elif not isinstance(native, pd.Series):
        native = pd.Series(series.to_list(), dtype=object)
    if isinstance(native.dtype, pd.CategoricalDtype):
        factor = Factor(native.cat.codes.to_numpy(np.int32), native.cat.categories.tolist(), True)
        # Categories that are not marked as ordered may stand in the alphabet's order, or as they first occurred.
        return factor._replace(order=tuple(factor.labels)) if native.cat.ordered else factor
    codes, distinct = pd.factorize(native)
    values = distinct.tolist()
    keys = values if len(set(map(type, values))) == 1 else [(isinstance(value, str), value) for value in values]
    order = sorted(range(len(values)), key=keys.__getitem__)
    return Factor(np.append(np.argsort(order), -1).astype(np.int32)[codes], [values[i] for i in order], declared)


def missing_rows(column: Column) -> np.ndarray:
    if isinstance(column, Factor):
        return column.codes < 0
    missing = np.isnan(column)
    return np.asarray(missing.any(tuple(range(1, column.ndim)))) if missing.any() else np.zeros(len(column), bool)


def as_factor(column: Column) -> Factor:
    if isinstance(column, Factor):
        return column
    codes, values = pd.factorize(column, sort=True)
    return Factor(codes, list(values))


def as_numbers(column: Column, name: str) -> np.ndarray:
    if not isinstance(column, Factor):
        return column
    if not column.numeric:
        held = "numbers as text" if _numbers_as_text(column) else "text" if _is_text(column) else _kind(column)
        raise ValueError(
            f"{name!r} must hold numbers, but holds {held}, such as {listed(column.labels[:3])}. "
            "Convert it to a numeric dtype."
        )
    return np.append(np.array(column.values, float), np.nan)[column.codes]


def as_predictor(column: Column, name: str) -> Column:
    """Numbers or a factor, as the dtype says. It raises where the dtype may well not say what was meant."""
    if not isinstance(column, Factor) or column.declared:
        return column
    if column.numeric:
        return as_numbers(column, name)
    refuse_numbers_as_text(column, name)
    if not _is_text(column):
        raise ValueError(
            f"{name!r} holds {_kind(column)}. Convert it to numbers, such as days, or to fit a coefficient for each "
            "value make it categorical."
        )
    return column


def refuse_numbers_as_text(column: Column, name: str) -> None:
    if isinstance(column, Factor) and not column.declared and not column.numeric and _numbers_as_text(column):
        others = [value for value in column.labels if not NUMBER.fullmatch(value.strip().lower())]
        raise ValueError(
            f"{name!r} holds numbers as text, such as {listed([x for x in column.labels if x not in others][:3])}"
            + (f", among {listed(others)}" if others else "")
            + ". Convert it to a numeric dtype. If they are levels, make it categorical, or write C() round it in a "
            "formula."
        )


def point_out_spellings(column: Column, name: str) -> None:
    """Warn of a text column's levels that differ only in case or surrounding spaces."""
    if isinstance(column, Factor) and not column.declared:
        warn_of_spellings(column.labels, name)


def _is_text(column: Factor) -> bool:
    return any(isinstance(value, str) for value in column.values)


def _kind(column: Factor) -> str:
    return f"{type(column.values[0]).__name__} values"


def _numbers_as_text(column: Factor) -> bool:
    words = [word for name in column.labels if (word := name.strip().lower()) not in BLANKS]
    return bool(words) and sum(bool(NUMBER.fullmatch(word)) for word in words) >= NUMERIC_SHARE * len(words)
