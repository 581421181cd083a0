"""The user's table, whose columns are read as those of the training table were, whatever their dtypes are now."""

import copy
import re
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from jaxglm.basics import suggestion
from jaxglm.data.encoding import Dtype
from jaxglm.data.labels import check_indexes
from jaxglm.data.levels import label
from jaxglm.data.tables.columns import (
    LARGEST_INTEGER,
    Column,
    Factor,
    as_factor,
    as_numbers,
    in_native_order,
    point_out_spellings,
    read_column,
)

#: Text that a reader of files would make a number or a boolean, if its whole column were so.
LITERAL = re.compile(r"\s*(?:([-+]?\d+)|([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)|(true)|false)\s*", re.IGNORECASE)


class Table:
    """A column is read only when it is asked for, so the others may hold anything.

    Attributes:
        labelled: The user's object, if its index may label the rows.
        dtypes: How each column is read. The training table fills them in.
    """

    def __init__(self, data: Any, dtypes: dict[str, Dtype] | None = None) -> None:
        self.labelled, self.training, self.dtypes = data, dtypes is None, dtypes or {}
        if isinstance(data, dict):
            check_indexes(X=data)
            indexed = any(isinstance(column, pd.Series | dict) for column in data.values())
            data = pd.DataFrame(data if any(map(pd.api.types.is_list_like, data.values())) else [data])
            self.labelled = data if indexed else None
        frame = nw.from_native(data, allow_series=True, pass_through=True)
        if isinstance(frame, nw.Series):
            frame = frame.alias("x0" if frame.name in (None, "") else frame.name).to_frame()
        if not isinstance(frame, nw.DataFrame):
            remedy = "Call collect() on it first." if isinstance(frame, nw.LazyFrame) else ""
            raise TypeError(f"Expected a pandas, Polars or Arrow table, not a {type(data).__name__}. {remedy}".strip())
        self.frame, self.n_rows, self.backend = frame, len(frame), str(frame.implementation)
        self.names = {str(name): name for name in frame.columns}
        for name in frame.columns:
            if self.names[str(name)] != name:
                raise ValueError(f"The columns {name!r} and {self.names[str(name)]!r} would share a name. Rename one.")
        self._read: dict[str, Column] = {}

    def __getitem__(self, name: str) -> Column:
        if name not in self.names:
            raise ValueError(f"The table has no column {name!r}. {suggestion(name, self.names)}")
        if name not in self._read:
            try:
                column = read_column(self._series(name))
            except TypeError as error:
                raise ValueError(f"{name!r} must hold one number or level in each row: {error}") from None
            if self.training:
                self.dtypes[name] = dtype_of(column)
            self._read[name] = conformed(column, self.dtypes[name], name) if name in self.dtypes else column
        return self._read[name]

    def with_columns(self, columns: dict[str, Column], n_rows: int) -> "Table":
        """A table of just these columns, which are already as the dtypes say."""
        table = copy.copy(self)
        table._read, table.n_rows, table.labelled, table.names = columns, n_rows, None, {name: name for name in columns}
        return table

    def point_out_spellings(self, name: str) -> None:
        point_out_spellings(self[name], name)

    def groups(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The values that occur in a column, in order, and each row's place among them, or −1 where it is missing."""
        factor = as_factor(self[name])
        seen = np.flatnonzero(np.bincount(factor.codes + 1)[1:])
        places = np.full(len(factor.values) + 1, -1)
        places[seen] = np.arange(len(seen))
        labels = pd.Index([factor.values[i] for i in seen])
        return labels.to_numpy(int if self._series(name).dtype.is_integer() else None), places[factor.codes]

    def _series(self, name: str) -> Any:
        series = self.frame.get_column(self.names[name])
        return nw.from_native(in_native_order(series.to_native()), series_only=True)


def dtype_of(column: Column) -> Dtype:
    if not isinstance(column, Factor):
        return Dtype("numbers")
    categories = tuple(column.labels) if column.declared else None
    values = [value for value in column.values if not _is_blank(value)]
    words = [value for value in values if isinstance(value, str)]
    if values and all(isinstance(value, bool | np.bool_) for value in values):
        return Dtype("booleans", categories)
    if not words:
        return Dtype("numbers" if column._replace(values=values).numeric else "objects", categories)
    if any(isinstance(value, Real) for value in values) and not all(map(LITERAL.fullmatch, words)):
        # As a spreadsheet gives the levels 1, 2 and "3+".
        return Dtype("numbers", categories)
    return Dtype("text", categories, next((word for word in words if label(_parsed(word)) != word), None))


def conformed(column: Column, dtype: Dtype, name: str) -> Column:
    """The column as it would be in this dtype. Values that don't suit it stay as they are, and blanks are missing."""
    if dtype == Dtype("numbers") and not isinstance(column, Factor):
        return column
    factor, categories = as_factor(column), dtype.categories or ()
    if dtype.kind == "text" and _all_text(factor):
        if dtype.categories == tuple(factor.values):
            return factor._replace(declared=True)
        if dtype.categories is None and all(map(str.strip, factor.values)):
            return factor._replace(declared=False)
    used = np.bincount(factor.codes + 1, minlength=len(factor.values) + 1)[1:] > 0
    blank = [_is_blank(value) and value not in categories for value in factor.values]
    own = {i: _converted(factor.values[i], dtype, name) for i in np.flatnonzero(used).tolist() if not blank[i]}
    values = {label(value): value for value in (*(_converted(x, dtype, name) for x in categories), *own.values())}
    places, renumbered = {key: i for i, key in enumerate(values)}, np.full(len(used) + 1, -1, np.int32)
    renumbered[list(own)] = [places[label(value)] for value in own.values()]
    unchanged = np.array_equal(renumbered[:-1], np.arange(len(used)))
    factor = Factor(factor.codes if unchanged else renumbered[factor.codes], list(values.values()), order=factor.order)
    if dtype.categories is not None:
        # An unknown category has no code that other tables would agree on.
        return factor._replace(declared=len(values) <= len(categories))
    if dtype.kind == "objects":
        # Text or numbers in place of dates can still name levels. As a categorical, they can do nothing else.
        return factor._replace(declared=factor.numeric or _all_text(factor))
    if dtype.kind == "numbers" and factor.numeric and all(abs(value) < LARGEST_INTEGER for value in factor.values):
        return as_numbers(factor, name)
    return factor


def _all_text(factor: Factor) -> bool:
    return all(isinstance(value, str) for value in factor.values)


def _is_blank(value: Any) -> bool:
    return isinstance(value, str) and not value.strip()


def _parsed(value: Any) -> Any:
    if not isinstance(value, str) or not (match := LITERAL.fullmatch(value)):
        return value
    return int(match[1]) if match[1] else float(match[2]) if match[2] else bool(match[3])


def _converted(value: Any, dtype: Dtype, name: str) -> Any:
    if dtype.kind == "objects":
        return value
    if dtype.kind == "text":
        if dtype.spelling is not None and not isinstance(value, str):
            raise ValueError(
                f"{name!r} holds {value!r}, which is not text, while the fit saw text such as {dtype.spelling!r}, "
                "so it is unclear which level is meant. Read the column as text."
            )
        return label(value)
    value = _parsed(value)
    if not isinstance(value, int | float | Decimal | np.number | np.bool_):
        return value
    if dtype.kind == "booleans" and value in (0, 1):
        return bool(value)
    return int(value) if float(value).is_integer() else value if isinstance(value, np.float32) else float(value)
