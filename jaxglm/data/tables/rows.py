"""The row-wise arguments that come with a table, and which of its rows count."""

from collections.abc import Iterable
from typing import Any

import jax
import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from jaxglm.backend.placement import settings_to_host
from jaxglm.basics import NO_OPTION, first_of
from jaxglm.data.arguments import read_argument
from jaxglm.data.encoding import Variable
from jaxglm.data.labels import Crossed, check_indexes
from jaxglm.data.tables import expressions
from jaxglm.data.tables.columns import Column, Factor, Values, as_factor, as_numbers, missing_rows, read_column
from jaxglm.data.tables.scope import Scope
from jaxglm.data.tables.structure import own_row_columns
from jaxglm.data.tables.table import Table, conformed, dtype_of
from jaxglm.data.tables.transforms import Rows


class RowReader:
    """Reads the arguments, each a `Variable`, a series or an array, and refuses or marks what is missing.

    No row is taken out. Those that are dropped hold a NaN, for the fit to make them absent.

    Attributes:
        arrays: The arguments as numbers, except that y may be a `Factor`.
        names: The name of the column that each came from, or else the argument's own.
        offsets: The variables in the offset: the formula's, and a column that the argument names.
        weighted: (n,), the rows that are not known to have weight zero.
        exposed: (n,), those that are not known to have an offset of −∞.
        complete: (n,), those in which nothing read so far is missing.
        counts: (n,), how many times each row is known to occur.
    """

    def __init__(
        self,
        table: Table,
        scope: Scope,
        predictors: Iterable[Variable],
        arguments: dict[str, Any],
        offsets: tuple[Variable, ...],
        trials: Variable | None,
        drop: bool,
        extrapolate: str = NO_OPTION,
    ) -> None:
        """A formula's `offsets` are added to the argument, and its `trials` multiply the weights."""
        check_indexes(X=table.labelled, **arguments)
        self.table, self.scope, self.drop, self.extrapolate = table, scope, drop, extrapolate
        self.offsets = (*offsets, named) if isinstance(named := arguments.get("offset"), Variable) else offsets
        self.weighted, self.exposed, self.complete = np.ones((3, table.n_rows), bool)
        self.arrays: dict[str, Any] = dict(arguments)
        self.names: dict[str, str] = {}
        self._gaps: dict[str, np.ndarray] = {}
        self.counts = np.ones(table.n_rows)
        parts = (part for x in arguments.values() for part in (x if isinstance(x, Crossed) else [x]))
        for variable in *(x for x in (*parts, trials) if isinstance(x, Variable)), *offsets, *predictors:
            for name in own_row_columns(variable):
                self._note(name, table[name])
        for role in "weights", "freq_weights":
            if self._read(role) is not None:
                self.weighted &= self._known(self.arrays[role]) != 0
        if (counts := self.arrays.get("freq_weights")) is not None:
            # The fit itself reports a count that is invalid.
            self.counts = np.where(((known := self._known(counts)) >= 0) & (known < np.inf), known, 1.0)
        if trials is not None:
            self.weighted &= self._combine("weights", trials) != 0
        self._read("offset")
        for variable in offsets:
            self._combine("offset", variable)
        self.exposed &= self._known(self.arrays.get("offset")) != -np.inf
        for role in "clusters", "y":
            self._read(role)

    @property
    def present(self) -> np.ndarray:
        return self.weighted & self.exposed

    def evaluate(self, variable: Variable, wanted: np.ndarray, taught_by: np.ndarray) -> Values:
        """A variable, of which only the wanted rows matter. It learns from those present in `taught_by`."""
        if variable.code is None:
            return Values(self.table[variable.name])
        rows = Rows(np.arange(self.table.n_rows), self.counts * (taught_by & self.present), self.extrapolate)
        values = expressions.evaluate(variable, self.scope, self.table, wanted, rows)
        self._note(variable.name, values.column, wanted)
        return values

    def refuse_missing(self, remedy: str) -> None:
        """Raise for the first column that is missing in a row that counts, unless such rows are to be dropped."""
        for name, rows in self._gaps.items():
            if not self.drop and (rows := np.flatnonzero(rows & self.present)).size:
                raise ValueError(f"{name!r} is missing or NaN in {first_of(rows)}. {remedy}")

    def _note(self, name: str, column: Column, rows: Any = True) -> None:
        if (gaps := missing_rows(column)).any() and (gaps := gaps & rows).any():
            self._gaps[name] = gaps | self._gaps.get(name, False)
            self.complete &= ~gaps

    def _read(self, role: str) -> Any:
        value = self.arrays.get(role)
        if isinstance(value, Crossed):
            self.arrays[role] = Crossed(*(self._values(role, part) for part in value))
        elif value is not None:
            self.arrays[role] = self._values(role, value)
        return self.arrays.get(role)

    def _values(self, role: str, value: Any) -> Any:
        value = pd.Series(value) if role == "y" and isinstance(value, pd.Categorical) else value
        if isinstance(value, Variable):
            name, (column, levels, *_) = value.name, self.evaluate(value, self.weighted, self.complete)
            column = column._replace(order=levels) if levels and isinstance(column, Factor) else column
        elif nw.dependencies.is_into_series(value) and len(value) == self.table.n_rows:
            name, column = str(nw.from_native(value, series_only=True).name or role), read_column(value)
            self._note(name, column := conformed(column, dtype_of(column), name))
        else:
            if role == "offset" and hasattr(value, "columns") and value.shape[1] > 1:
                # Its columns may be labelled by class, and those are not yet known.
                return value
            array = read_argument(value, role)
            array = settings_to_host((), array) if role == "offset" and array.ndim < 2 else array
            # The fit itself reports a NaN in an array, which under a transformation is a status.
            self.complete &= ~(np.isnan(self._known(array)) & self.drop)
            return array
        if role == "clusters":
            column = np.where(missing_rows(column), np.nan, as_factor(column).codes)
        self.names[role] = name
        return column if role == "y" and isinstance(column, Factor) else as_numbers(column, name)

    def _combine(self, role: str, variable: Variable) -> np.ndarray:
        """Join a formula's term to an argument, and return the term."""
        term = as_numbers(self.evaluate(variable, self.weighted, self.complete).column, variable.name)
        if (given := self.arrays.get(role)) is not None:
            given = given[:, 0] if given.shape == (len(term), 1) else given
            if given.shape[-1:] not in ((), term.shape):
                raise ValueError(f"{role} has shape {given.shape}, but the table has {len(term)} rows.")
            # A row that has no weight was not evaluated.
            given = given + term if role == "offset" else given * np.where(self.weighted, term, 0)
        self.arrays[role] = term if given is None else given
        return term

    def _known(self, array: Any) -> np.ndarray:
        """The value in each row, or 1 where it is traced or not the same for all models."""
        n = self.table.n_rows
        known = array is not None and not isinstance(array, jax.core.Tracer) and array.shape in ((), (n,), (n, 1))
        return np.broadcast_to(np.ravel(np.asarray(array)), n) if known else np.ones(n)
