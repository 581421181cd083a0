"""A formula's expressions, evaluated so that a row's value never depends on the other rows of its table.

The training table settles an expression's state: what its transforms learnt, the values of its aggregates, such as
`x.mean()`, and its reach.

- `"row"`: with those held fixed, its form proves that it goes by row.
- `"checked"`: it calls something unknown. On every table it must give the same values to rows alone and in pieces.
- `"table"`: it failed that check. It sees every row, as in R, and no other table is accepted.
"""

import ast
import copy
import hashlib
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.data.encoding import Variable
from jaxglm.data.tables.columns import (
    Column,
    Factor,
    Values,
    as_numbers,
    missing_rows,
    read_column,
    refuse_numbers_as_text,
)
from jaxglm.data.tables.formulaic_internals import is_stateful, unpack
from jaxglm.data.tables.scope import Scope
from jaxglm.data.tables.structure import goes_by_row, is_fixed, operands
from jaxglm.data.tables.table import Table
from jaxglm.data.tables.transforms import C, Refusal, Rows

#: The check takes so many distinct rows alone, and then all the rows in so many pieces.
ROWS_ALONE, PIECES = 32, 8
#: An aggregate sees each row as often as it occurs. If that would add more rows than this, the counts are scaled down.
MAX_REPEATS = 2**22
LOST = "has lost what it learnt, since this version of Python spells it differently. Fit it again."


def evaluate(variable: Variable, scope: Scope, table: Table, wanted: np.ndarray, rows: Rows) -> Values:
    """An expression's values in the `wanted` (n,) ones of all the `rows`. The first evaluation fills in its state."""
    expression = _Expression(variable, scope.names, table)
    state = expression.state
    if state.get("reach") == "table":
        expression.require(_digest(*expression.columns))
        return expression.run(rows)
    complete = np.logical_and.reduce([wanted, *(~missing_rows(column) for column in expression.columns)])
    own, training = rows.take(complete), not state
    if not (own.counts if training else complete).any():
        return Values(np.full(table.n_rows, np.nan))
    if training:
        state.update(expression.first_state(own))
    values = expression.run(own, training)
    if state["reach"] == "checked" and not expression.agrees_in_pieces(own, values):
        if not training:
            raise expression.refusal()
        state.update(transforms={}, aggregates={}, reach="table", digest=_digest(*expression.columns))
        return expression.run(rows, training)
    # Format 2 knew such an expression's own table by its values.
    if state["digest"]:
        expression.require(_digest(values.column))
    return values._replace(column=_spread(values.column, own.places, table.n_rows))


class _Expression:
    def __init__(self, variable: Variable, names: dict[str, Any], table: Table) -> None:
        assert variable.code is not None and variable.state is not None
        self.name, self.code, self.state, self.names = variable.name, variable.code, variable.state, names
        self.titles, self.columns = variable.columns, [table[column] for column in variable.columns]

    def refusal(self) -> ValueError:
        return ValueError(
            f"{self.name} depends on the whole column, so in another table it would mean something else. Make it a "
            "column of the table. Aggregates that the formula itself writes out, such as x.mean(), are remembered."
        )

    def require(self, digest: str) -> None:
        if self.state["digest"] not in (None, digest):
            raise self.refusal()

    def first_state(self, rows: Rows) -> dict[str, Any]:
        tree = ast.parse(self.code, mode="eval").body
        aggregates = dict(self._aggregates(tree, rows))
        reach = "row" if goes_by_row(tree, self.names, aggregates) else "checked"
        return {"transforms": {}, "aggregates": aggregates, "reach": reach, "digest": None}

    def _aggregates(self, node: ast.AST, rows: Rows) -> Iterator[tuple[str, Any]]:
        """The largest parts that reduce columns to a few values, each as its source and those values."""
        if is_fixed(node):
            return
        if isinstance(node, ast.Call | ast.Attribute | ast.Subscript) and operands(node, self.names) is None:
            source = ast.unparse(node)
            if (value := self._reduction(source, rows)) is not None:
                yield source, value if (rows.counts == 1).all() else self._reduction(source, _repeated(rows))
                return
        for child in ast.iter_child_nodes(node):
            yield from self._aggregates(child, rows)

    def _reduction(self, source: str, rows: Rows) -> Any:
        """The value of a part in built-in types, unless it has one for each row, or is no data at all."""
        try:
            value = self._execute(source, rows, {"transforms": {}, "aggregates": {}}, True)
        except Exception:  # Inside a lambda a part means nothing alone. A real fault is reported with the whole.
            return None
        if isinstance(value, np.generic | np.ndarray) and value.ndim == 0 and value.dtype.kind in "biuf":
            return value.item()
        if pd.api.types.is_scalar(value):
            return value
        vector = isinstance(value, list | tuple) or len(getattr(value, "shape", ())) == 1
        if not vector or len(value) == len(rows.places) or not all(map(pd.api.types.is_scalar, value)):
            return None
        return (value.index.tolist(), value.tolist()) if isinstance(value, pd.Series) else pd.Series(value).tolist()

    def _execute(self, source: str, rows: Rows, state: dict[str, Any], learning: bool) -> Any:
        learnt = state["transforms"] if learning else copy.deepcopy(state["transforms"])

        def call(key: str, function: Any, /, *args: Any, **options: Any) -> Any:
            if (own := getattr(function, "takes_rows", False) is True) or is_stateful(function):
                if not learning and key not in learnt:
                    raise Refusal(LOST)
                options |= {"_state": learnt.setdefault(key, {})} | ({"_rows": rows} if own else {})
            return function(*args, **options)

        names = {f"_{i}": _series(column, rows.places) for i, column in enumerate(self.columns)}
        names |= {f"_aggregate_{i}": _restored(value) for i, value in enumerate(state["aggregates"].values())}
        with np.errstate(all="ignore"):
            return eval(_compiled(source, tuple(state["aggregates"])), self.names | names | {"_call": call})

    def run(self, rows: Rows, learning: bool = False) -> Values:
        try:
            values = _read(self._execute(self.code, rows, self.state, learning))
        except Refusal as error:
            raise ValueError(f"{self.name} {error}") from None
        except Exception as error:
            for column, title in zip(self.columns, self.titles):
                refuse_numbers_as_text(column, title)
            raise ValueError(f"{self.name} can't be evaluated. {type(error).__name__}: {error}") from error
        if (count := len(missing_rows(values.column))) != len(rows.places):
            raise ValueError(
                f"{self.name} must give one value for each row, but gives {count:,} for {len(rows.places):,}."
            )
        return values

    def _comparable(self, column: Column) -> np.ndarray:
        numbers = isinstance(column, Factor) and column.numeric and not column.declared
        return as_numbers(column, self.name) if numbers else _by_row(column)

    def agrees_in_pieces(self, rows: Rows, whole: Values) -> bool:
        """Whether rows get the same values alone, and in pieces that are as unlike the whole as can be."""
        keys = np.array([(x.codes if isinstance(x, Factor) else x)[rows.places] for x in self.columns] or [rows.places])
        order = np.lexsort(keys)[::-1]
        distinct = order[np.r_[True, np.diff(keys[:, order]).any(0)]]
        alone = distinct[np.unique(np.linspace(0, len(distinct) - 1, ROWS_ALONE).astype(int))]
        expected = self._comparable(whole.column)
        numbers = expected.dtype.kind == "f"
        rounding = numbers and 256 * np.finfo(expected.dtype).eps * np.abs(expected[np.isfinite(expected)]).max(
            initial=0
        )
        for piece in *alone[:, None], *np.array_split(order, min(PIECES, len(order))):
            # A single row goes twice over, since a function may well squeeze it.
            piece = piece.repeat(2) if len(piece) == 1 else piece
            try:
                part = self.run(rows.take(piece))
            except ValueError:
                return False
            own, same = self._comparable(part.column), expected[piece]
            if (part.labels, own.shape, own.dtype.kind) != (whole.labels, same.shape, same.dtype.kind):
                return False
            if not (np.allclose(own, same, 0, rounding, equal_nan=True) if numbers else (own == same).all()):
                return False
        return True


@lru_cache
def _compiled(source: str, aggregates: tuple[str, ...]) -> CodeType:
    """The code, with a name for each aggregate, and each call made through `_call`, which is told its source."""

    class Rewrite(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            text = ast.unparse(node) if isinstance(node, ast.Call | ast.Attribute | ast.Subscript) else None
            if text in aggregates:
                found.add(text)
                return ast.Name(f"_aggregate_{aggregates.index(text)}", ast.Load())
            node = self.generic_visit(node)
            if not isinstance(node, ast.Call):
                return node
            return ast.Call(ast.Name("_call", ast.Load()), [ast.Constant(text), node.func, *node.args], node.keywords)

    found: set[str] = set()
    tree = Rewrite().visit(ast.parse(source, mode="eval"))
    if len(found) < len(aggregates):
        raise Refusal(LOST)
    return compile(ast.fix_missing_locations(tree), "<formula>", "eval")


def _restored(aggregate: Any) -> Any:
    if isinstance(aggregate, tuple):
        return pd.Series(aggregate[1], aggregate[0])
    return np.array(aggregate) if isinstance(aggregate, list) else aggregate


def _repeated(rows: Rows) -> Rows:
    """Each row as often as it occurs. Counts that are fractional or huge keep only their proportions, nearly."""
    counts, limit = rows.counts, len(rows.counts) + MAX_REPEATS
    if counts.sum() > limit or (counts % 1).any():
        counts = np.ceil(counts * (limit / counts.sum()))
    places = rows.places.repeat(counts.astype(int))
    return rows._replace(places=places, counts=np.ones(len(places)))


def _by_row(column: Column) -> np.ndarray:
    return np.array([*column.labels, ""])[column.codes] if isinstance(column, Factor) else column


def _digest(*columns: Column) -> str:
    return hashlib.sha256(b"".join(_by_row(column).tobytes() for column in columns)).hexdigest()


class _Categorical(pd.Series):
    """Pandas maps a categorical to a categorical, even of numbers, where it maps text to plain numbers."""

    def map(self, *args: Any, **options: Any) -> pd.Series:
        return self.astype(object).map(*args, **options)

    def apply(self, *args: Any, **options: Any) -> pd.Series:
        return self.astype(object).apply(*args, **options)


def _series(column: Column, rows: np.ndarray) -> pd.Series:
    """A column as an expression sees it. Integers are floats, so that a power can't overflow them."""
    if not isinstance(column, Factor):
        return pd.Series(column[rows], dtype=float, copy=False)
    if column.declared:
        # Not ordered, since a new table's order could make a comparison mean something else.
        return _Categorical(pd.Categorical.from_codes(column.codes[rows], column.values))
    values = [float(x) if isinstance(x, Decimal) else x for x in column.values]
    return pd.Series(values).reindex(column.codes[rows]).reset_index(drop=True)


def _read(output: Any) -> Values:
    if isinstance(output, Values):
        return output
    values, categorical, spans = unpack(output)
    if categorical:
        return C(values, spans_intercept=spans)
    if not isinstance(values, dict):
        return Values(read_column(pd.Series(values)))
    return Values(np.array(list(values.values()), float).T, tuple(map(str, values)), None, spans)


def _spread(column: Column, index: np.ndarray, n: int) -> Column:
    """Values of the rows in `index`, as n rows."""
    if isinstance(column, Factor):
        codes = np.full(n, -1, np.int32)
        codes[index] = column.codes
        return column._replace(codes=codes)
    numbers = np.full((n, *column.shape[1:]), np.nan)
    numbers[index] = column
    return numbers
