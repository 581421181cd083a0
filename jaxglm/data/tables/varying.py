"""A table in which one variable takes other values, while the rest stays as it is."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxglm.algebra import Design
from jaxglm.basics import NO_OPTION, check_choice, find_label, first_of, listed
from jaxglm.data.encoding import Encoding, Variable, block_size
from jaxglm.data.levels import label
from jaxglm.data.tables import expressions
from jaxglm.data.tables.applying import encode, read
from jaxglm.data.tables.columns import Column, Factor, Values, as_factor, as_numbers, missing_rows, read_column
from jaxglm.data.tables.rows import RowReader
from jaxglm.data.tables.slopes import derivative, find_jump
from jaxglm.data.tables.table import Table, conformed
from jaxglm.data.tables.transforms import Rows

#: An expression whose levels are its column's own values.
OWN_LEVELS = re.compile(r"C\(_0[,)].*|factor\(_0\)")
#: An expression of several columns is searched for jumps beside the other columns of so many rows.
ROWS_FOR_JUMPS = 64


class Subject(NamedTuple):
    """The variable that is varied: a column, or a factor such as `cut(x, 3)` whose levels are not a column's values."""

    name: str
    is_column: bool
    dependents: tuple[str, ...]
    """The predictors that change with it."""
    factor: Variable | None
    """One of them that has its levels."""

    @classmethod
    def of(cls, encoding: Encoding, key: Any) -> "Subject":
        columns = [*encoding.columns, *(column for offset in encoding.all_offsets for column in offset.columns)]
        name = find_label(key, dict.fromkeys([*columns, *encoding.predictors]), "variable")
        if name not in columns:
            own = encoding.predictors[name]
            if own.levels is not None and not OWN_LEVELS.fullmatch(own.code or ""):
                return cls(name, False, (name,), own)
            if own.levels is None and own.columns != (name,):
                raise ValueError(f"{name} is made from the table's {listed(own.columns)}. Name the column to vary.")
            name = own.columns[0]
        dependents = [variable for variable in encoding.predictors.values() if name in variable.columns]
        factors = (x for x in dependents if x.levels is not None and (x.code is None or OWN_LEVELS.fullmatch(x.code)))
        return cls(name, True, tuple(variable.name for variable in dependents), next(factors, None))

    def narrowed(self, encoding: Encoding) -> tuple[Encoding, np.ndarray]:
        """The encoding of only the blocks and offsets that change with it, and their columns in the design."""
        kept = [any(part.variable in self.dependents for part in block) for block in encoding.blocks]
        blocks = tuple(block for block, keep in zip(encoding.blocks, kept) if keep)
        predictors = {part.variable: encoding.predictors[part.variable] for block in blocks for part in block}
        offsets = tuple(offset for offset in encoding.all_offsets if self.name in offset.columns)
        arguments = {role: found for role, found in encoding.arguments.items() if role != "offset"}
        narrow = replace(
            encoding, predictors=predictors, blocks=blocks, labels=(), offsets=offsets, arguments=arguments
        )
        return narrow, np.flatnonzero(np.repeat(kept, [block_size(block) for block in encoding.blocks]))


class Varied(NamedTuple):
    encoding: Encoding
    subject: Subject
    rows: RowReader
    """The table as it was given, and so are the `values`."""
    values: dict[str, Values]
    counted: np.ndarray
    """(n,): the rows that count."""

    @classmethod
    def read(
        cls, encoding: Encoding, subject: Subject, X: Any, arguments: dict[str, Any], drop: bool, extrapolate: str
    ) -> "Varied":
        check_choice("extrapolate", extrapolate, ("raise", "clip", "extend"))
        rows, values = read(encoding, X, arguments, drop, extrapolate)
        # The rows that the fit dropped stay out, though what they lack may not be needed here.
        gaps = [missing_rows(rows.table[name]) for name in encoding.dtypes if drop and name in rows.table.names]
        if not (counted := rows.present & rows.complete & ~np.any(gaps, 0)).any():
            raise ValueError("No row counts: each has a missing value, a weight of zero or no exposure.")
        return cls(encoding, subject, rows, values, counted)

    @property
    def levels(self) -> list[Any] | None:
        """Those of a factor, with the reference first. It is `None` for a number."""
        name, factor = self.subject.name, self.subject.factor
        if factor is not None:
            levels = list(factor.levels or ())
            return [levels.pop(factor.reference or 0), *levels]
        if not isinstance(column := self.rows.table[name], Factor):
            return None
        dtype = self.encoding.dtypes.get(name)
        return ["False", "True"] if dtype and dtype.kind == "booleans" else list(column.seen(self.counted))

    @property
    def numbers(self) -> np.ndarray:
        """A number's values in the rows that count."""
        return as_numbers(self.rows.table[self.subject.name], self.subject.name)[self.counted]

    def as_given(self) -> tuple[Design, dict[str, Any]]:
        return encode(self.encoding, self.rows, self.values, self.counted, NO_OPTION)

    def distinct(self) -> tuple["Varied", np.ndarray]:
        """The same with one row for each combination of the other columns, and which each row that counts has."""
        subject, rows, groups = self.subject, self.rows, np.zeros(self.counted.sum(), int)
        variables = [x for x in self.encoding.predictors.values() if subject.is_column or x.name != subject.name]
        names = dict.fromkeys(name for variable in (*variables, *rows.offsets) for name in variable.columns)
        for name in names.keys() - {subject.name}:
            codes = as_factor(rows.table[name]).codes[self.counted]
            groups = pd.factorize(groups * (codes.max() + 1) + codes)[0]
        firsts = np.flatnonzero(self.counted)[np.unique(groups, return_index=True)[1]]
        table = rows.table.with_columns({name: _taken(rows.table[name], firsts) for name in names}, len(firsts))
        values = {name: own._replace(column=_taken(own.column, firsts)) for name, own in self.values.items()}
        rows = RowReader(table, rows.scope, (), {}, rows.offsets, None, False, rows.extrapolate)
        return self._replace(rows=rows, values=values, counted=np.ones(len(firsts), bool)), groups

    def _with(self, column: Column) -> Table:
        """The table's columns that the subject meets in an expression, with this in its place."""
        table, name = self.rows.table, self.subject.name
        variables = *(self.encoding.predictors[x] for x in self.subject.dependents), *self.rows.offsets
        needed = {x: table[x] for own in variables for x in own.columns}
        return table.with_columns(needed | {name: column}, table.n_rows)

    def _evaluate(self, variable: Variable, table: Table, wanted: np.ndarray, checked: bool = True) -> Values:
        if variable.code is None:
            return Values(table[variable.name])
        rows = Rows(np.arange(table.n_rows), wanted * float(checked), self.rows.extrapolate)
        return expressions.evaluate(variable, self.rows.scope, table, wanted, rows)

    @property
    def _offsets(self) -> list[Variable]:
        subject = self.subject
        return [offset for offset in self.rows.offsets if subject.is_column and subject.name in offset.columns]

    def at(self, values: Sequence[Any]) -> Iterator[tuple[Design, np.ndarray]]:
        """For each value, the design when all rows have it, and the change in the offset, (n,)."""
        (encoding, subject, rows, _, counted), column = self, read_column(pd.Series(list(values)))
        if subject.is_column and subject.name in encoding.dtypes:
            column = conformed(column, encoding.dtypes[subject.name], subject.name)
        usual = sum(as_numbers(self._evaluate(x, rows.table, counted).column, x.name) for x in self._offsets)
        for i, value in enumerate(values):
            own = _taken(column, np.full(len(counted), i))
            changed = {name: self._given(encoding.predictors[name], own, value) for name in subject.dependents}
            offset = sum(as_numbers(self._given(x, own, value).column, x.name) for x in self._offsets)
            design = encode(encoding, rows, self.values | changed, counted, NO_OPTION)[0]
            yield design, np.where(counted, offset - usual, 0.0)

    def _given(self, variable: Variable, column: Column, value: Any) -> Values:
        """A variable's values where the subject is this column, which holds one value."""
        found = self._evaluate(variable, self._with(column), self.counted) if self.subject.is_column else Values(column)
        own = _taken(found.column, np.flatnonzero(self.counted))
        if missing_rows(own).any() or (not isinstance(own, Factor) and np.isinf(own).any()):
            raise ValueError(f"{variable.name} has no finite value where {self.subject.name} is {label(value)}.")
        if variable.levels is not None and (unseen := as_factor(own).recoded(variable.levels) < 0).any():
            new = as_factor(own).seen(unseen)
            raise ValueError(f"{variable.name} has no level {listed(new)}. Its levels are {listed(variable.levels)}.")
        return found

    def slopes(self) -> tuple[Design, np.ndarray, np.ndarray]:
        """The derivative in a number as a design, the model's column to which each of its own adds, and the offset's.

        By the product rule a block gives one for each of its parts that changes.
        """
        encoding, blocks, places, first = self.encoding, [], list[int](), 0
        slopes = {f"∂{name}": self._slope(encoding.predictors[name]) for name in self.subject.dependents}
        for block in encoding.blocks:
            for i, part in enumerate(block):
                if part.variable in self.subject.dependents:
                    blocks.append((*block[:i], part._replace(variable=f"∂{part.variable}"), *block[i + 1 :]))
                    places += range(first, first + block_size(block))
            first += block_size(block)
        predictors = encoding.predictors | {name: Variable.column(name) for name in slopes}
        own = replace(encoding, predictors=predictors, blocks=tuple(blocks), labels=())
        values = self.values | {name: Values(slope) for name, slope in slopes.items()}
        offset = sum((self._slope(x)[:, 0] for x in self._offsets), np.zeros(len(self.counted)))
        return encode(own, self.rows, values, self.counted, NO_OPTION)[0], np.array(places, int), offset

    def _slope(self, variable: Variable) -> np.ndarray:
        """(n, k)."""
        name = self.subject.name
        remedy = f"To compare values of {name}, use effect"
        if variable.levels is not None:
            raise ValueError(
                f"{variable.name} changes in steps, so it has no slope. {remedy}, or name that factor here."
            )
        if variable.code is None:
            return np.ones((len(self.counted), 1))

        def function(x: np.ndarray, wanted: np.ndarray) -> np.ndarray:
            column = self._evaluate(variable, self._with(x), wanted, checked=False).column
            return as_numbers(column, variable.name).reshape(len(x), -1)

        def in_rows(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
            columns = {other: _taken(self.rows.table[other], rows) for other in variable.columns} | {name: x}
            table, wanted = self.rows.table.with_columns(columns, len(x)), np.ones(len(x), bool)
            column = self._evaluate(variable, table, wanted, checked=False).column
            return as_numbers(column, variable.name).reshape(len(x), -1)

        slopes = derivative(function, as_numbers(self.rows.table[name], name).astype(float), self.counted)
        if (rows := np.flatnonzero(missing_rows(slopes))).size:
            raise ValueError(f"{variable.name} jumps, or has no finite slope, in {first_of(rows)}. {remedy}.")
        tried = np.flatnonzero(self.counted)
        tried = tried[:: -(-len(tried) // (1 if len(variable.columns) == 1 else ROWS_FOR_JUMPS))]
        if (place := find_jump(in_rows, self.numbers.astype(float), tried)) is not None:
            raise ValueError(f"{variable.name} jumps where {name} is {place:.6g}, which a slope would miss. {remedy}.")
        return slopes


def _taken(column: Column, rows: np.ndarray) -> Column:
    return column._replace(codes=column.codes[rows]) if isinstance(column, Factor) else column[rows]
