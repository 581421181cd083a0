"""A table's columns, from any library, as numbers or factors."""

import difflib
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd

#: A number as people and spreadsheets write one, and what they write in place of a missing one.
NUMBER = re.compile(r"[-+−(]?\s*[$€£¥]?\s*-?[.,]?\d[\d\s.,']*(e[-+]?\d+)?\s*[%$€£¥)]?|[-+]?inf")
BLANKS = {"", "-", "--", ".", "?", "na", "n/a", "#n/a", "nan", "none", "null", "missing", "unknown"}
#: Text is taken for numbers if this share of its distinct values are. Levels such as 0, 1, 2 and 3+ stay below it.
NUMERIC_SHARE = 0.9
#: A message lists at most this many names.
MAX_LISTED = 8


class Factor(NamedTuple):
    codes: np.ndarray
    """(n,): each row's place in `values`, or −1 where it is missing."""
    values: list[Any]
    """In a categorical's own order, or else sorted."""
    declared: bool = False
    """Whether the user said that it is categorical."""

    @property
    def numeric(self) -> bool:
        return all(isinstance(value, Real | Decimal | np.bool_) for value in self.values)

    @property
    def labels(self) -> list[str]:
        return [label(value) for value in self.values]

    def recoded(self, levels: Sequence[str]) -> np.ndarray:
        """Each row's place in `levels`, or −1."""
        if self.labels == list(levels):
            return self.codes
        places = {level: i for i, level in enumerate(levels)}
        return np.array([*(places.get(name, -1) for name in self.labels), -1], np.int32).take(self.codes)

    def seen(self, rows: np.ndarray) -> tuple[str, ...]:
        """The labels that occur in these rows, in order."""
        counts = np.bincount((self.codes if rows.all() else self.codes[rows]) + 1, minlength=len(self.values) + 1)[1:]
        return tuple(dict.fromkeys(name for name, count in zip(self.labels, counts) if count))


#: Numbers, NaN where they are missing, are (n,), or from an expression (n, k).
Column = np.ndarray | Factor


def label(value: Any) -> str:
    """A level's name. Levels are matched by it, so 7, 7.0 and "7" are one, whichever dtype a new table has."""
    return str(int(value)) if isinstance(value, float | np.floating) and float(value).is_integer() else str(value)


def listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - MAX_LISTED:,} more" if len(names) > MAX_LISTED else ""
    return ", ".join(map(repr, names[:MAX_LISTED])) + more


def suggestion(name: str, choices: Iterable[str]) -> str:
    lowered = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(name.lower(), lowered, 1)
    return f"Did you mean {lowered[close[0]]!r}?" if close else f"There are {listed(lowered.values()) or 'none'}."


def read_column(series: Any) -> Column:
    if isinstance(series, pd.Series) and series.dtype == np.float64:
        return series.to_numpy()
    series = nw.from_native(series, series_only=True)
    dtype, native = series.dtype, series.to_native()
    if dtype.is_float() or dtype.is_integer():
        numbers = np.asarray(series.to_numpy(), np.float32 if dtype == nw.Float32 else float)
        # Larger integers are identifiers, which float64 would merge.
        if dtype.is_float() or not (np.abs(numbers) >= 2**53).any():
            return numbers
    declared = dtype in (nw.Categorical, nw.Enum)
    if series.implementation.is_polars():
        # Polars orders a Categorical by its text, and only an Enum has an order of its own.
        own_order = pd.CategoricalDtype(dtype.categories) if isinstance(dtype, nw.Enum) else object
        native = pd.Series(series.to_list(), dtype=own_order)
    elif declared and not isinstance(getattr(native, "dtype", None), pd.CategoricalDtype):
        native = series.to_arrow().to_pandas()
    elif not isinstance(native, pd.Series):
        native = pd.Series(series.to_list(), dtype=object)
    if isinstance(native.dtype, pd.CategoricalDtype):
        return Factor(native.cat.codes.to_numpy(np.int32), native.cat.categories.tolist(), True)
    codes, distinct = pd.factorize(native)
    values = distinct.tolist()
    keys = [(isinstance(value, str), value) for value in values]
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


def _is_text(column: Factor) -> bool:
    return any(isinstance(value, str) for value in column.values)


def _kind(column: Factor) -> str:
    return f"{type(column.values[0]).__name__} values"


def _numbers_as_text(column: Factor) -> bool:
    words = [word for name in column.labels if (word := name.strip().lower()) not in BLANKS]
    return bool(words) and sum(bool(NUMBER.fullmatch(word)) for word in words) >= NUMERIC_SHARE * len(words)


class Table:
    """The user's table. A column is read only when it is asked for, so the others may hold anything."""

    def __init__(self, data: Any) -> None:
        if isinstance(data, dict):
            data = pd.DataFrame(data if any(map(pd.api.types.is_list_like, data.values())) else [data])
        self.native = data
        frame = nw.from_native(self.native, allow_series=True, pass_through=True)
        if isinstance(frame, nw.Series):
            frame = frame.alias(frame.name or "x0").to_frame()
        if not isinstance(frame, nw.DataFrame):
            remedy = "Call collect() on it first." if isinstance(frame, nw.LazyFrame) else ""
            raise TypeError(f"Expected a pandas, Polars or Arrow table, not a {type(data).__name__}. {remedy}".strip())
        self.frame, self.n_rows, self.backend = frame, len(frame), str(frame.implementation)
        self.names = {str(name): name for name in frame.columns}
        self._read: dict[str, Column] = {}

    def __getitem__(self, name: str) -> Column:
        if name not in self.names:
            raise ValueError(f"The table has no column {name!r}. {suggestion(name, self.names)}")
        if name not in self._read:
            try:
                self._read[name] = read_column(self.frame.get_column(self.names[name]))
            except TypeError as error:
                raise ValueError(f"{name!r} must hold one number or level in each row: {error}") from None
        return self._read[name]
