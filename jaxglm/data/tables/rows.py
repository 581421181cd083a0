"""The row-wise arguments that come with a table, and which of its rows count."""

from collections.abc import Iterable
from typing import Any

import jax
import narwhals as nw
import numpy as np

from jaxglm.data.arguments import check_indexes, read_argument
from jaxglm.data.encoding import Variable
from jaxglm.data.tables.columns import Column, Factor, Table, as_factor, as_numbers, missing_rows, read_column
from jaxglm.data.tables.expressions import Scope, Values


class RowReader:
    """Reads the arguments, each a `Variable`, a series or an array, and refuses or marks what is missing.

    No row is taken out. Those that are dropped hold a NaN, for the fit to make them absent.

    Attributes:
        arrays: The arguments as numbers, except that y may be a `Factor`.
        names: The name of the column that each came from, or else the argument's own.
        weighted: (n,), the rows that are not known to have weight zero.
        exposed: (n,), those that are not known to have an offset of −∞.
        complete: (n,), those in which nothing read so far is missing.
    """

    def __init__(
        self, table: Table, scope: Scope, arguments: dict[str, Any], offsets: Iterable[Variable], drop: bool
    ) -> None:
        check_indexes(X=table.native, **arguments)
        self.table, self.scope, self.drop = table, scope, drop
        self.weighted, self.exposed, self.complete = np.ones((3, table.n_rows), bool)
        self.arrays: dict[str, Any] = dict(arguments)
        self.names: dict[str, str] = {}
        self._gaps: dict[str, np.ndarray] = {}
        for role in "weights", "freq_weights":
            self.weighted &= self._known(self._read(role)) != 0
        offset = self._read("offset")
        for variable in offsets:
            term = as_numbers(self.evaluate(variable, self.weighted).column, variable.name)
            offset = self.arrays["offset"] = term if offset is None else _add(term, offset)
        self.exposed &= self._known(offset) != -np.inf
        for role in "clusters", "y":
            self._read(role)

    @property
    def present(self) -> np.ndarray:
        return self.weighted & self.exposed

    def note_columns(self, variables: Iterable[Variable]) -> None:
        for variable in variables:
            for name in variable.columns:
                self._note(name, self.table[name])

    def evaluate(self, variable: Variable, rows: np.ndarray) -> Values:
        """A variable, of which only these rows matter."""
        self.note_columns([variable])
        values = self.scope.evaluate(variable, self.table, rows)
        if variable.code is not None:
            self._note(variable.name, values.column, rows)
        return values

    def refuse_missing(self, remedy: str) -> None:
        """Raise for the first column that is missing in a row that counts, unless such rows are to be dropped."""
        for name, rows in self._gaps.items():
            if not self.drop and (count := int((rows := rows & self.present).sum())):
                where = f"row {rows.argmax()}" + (f" and {count - 1:,} more" if count > 1 else "")
                raise ValueError(f"{name!r} is missing or NaN in {where}. {remedy}")

    def _note(self, name: str, column: Column, rows: Any = True) -> None:
        if (gaps := missing_rows(column)).any() and (gaps := gaps & rows).any():
            self._gaps[name] = gaps | self._gaps.get(name, False)
            self.complete &= ~gaps

    def _read(self, role: str) -> Any:
        value: Any = self.arrays.get(role)
        if value is None:
            return None
        if isinstance(value, Variable):
            name, column = value.name, self.evaluate(value, self.weighted).column
        elif nw.dependencies.is_into_series(value) and len(value) == self.table.n_rows:
            name, column = str(nw.from_native(value, series_only=True).name or role), read_column(value)
            self._note(name, column)
        else:
            self.arrays[role] = read_argument(value, role)
            # The fit itself reports a NaN in an array, which under a transformation is a status.
            self.complete &= ~(np.isnan(self._known(self.arrays[role])) & self.drop)
            return self.arrays[role]
        if role == "clusters":
            column = np.where(missing_rows(column), np.nan, as_factor(column).codes)
        self.names[role] = name
        self.arrays[role] = column if role == "y" and isinstance(column, Factor) else as_numbers(column, name)
        return self.arrays[role]

    def _known(self, array: Any) -> np.ndarray:
        """The value in each row, or 1 where it is traced or not the same for all models."""
        n = self.table.n_rows
        known = array is not None and not isinstance(array, jax.core.Tracer) and array.shape in ((n,), (n, 1))
        return np.asarray(array).reshape(n) if known else np.ones(n)


def _add(term: np.ndarray, offset: Any) -> Any:
    offset = offset[:, 0] if offset.shape == (len(term), 1) else offset
    if offset.shape[-1:] not in ((), term.shape):
        raise ValueError(f"offset has shape {offset.shape}, but the table has {len(term)} rows.")
    return offset + term
