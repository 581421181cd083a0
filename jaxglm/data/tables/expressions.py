"""The Python expressions in a formula, evaluated with formulaic's transforms."""

import ast
import builtins
import copy
import hashlib
import importlib
import re
import unicodedata
from collections.abc import Iterable, Mapping
from decimal import Decimal
from operator import length_hint
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.utils.cast import as_columns
from formulaic.utils.stateful_transforms import stateful_eval

from jaxglm.data.encoding import Variable
from jaxglm.data.tables.columns import (
    Column,
    Factor,
    Table,
    as_factor,
    label,
    missing_rows,
    read_column,
    refuse_numbers_as_text,
    suggestion,
)

#: A string, which is passed over, or a name in backticks.
QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")


class Values(NamedTuple):
    """A variable in every row of a table."""

    column: Column
    labels: tuple[str, ...] | None = None
    """The names of several numeric columns, or the levels that `C` was given."""
    contrasts: Any = None
    spans_intercept: bool | None = None
    """Whether its columns add up to a constant. By default a factor's do."""


def _categorical(data: Any, contrasts: Any = None, *, levels: Any = None, spans_intercept: bool = True) -> Values:
    """Formulaic's `C`, which stops at the codes."""
    factor = as_factor(read_column(pd.Series(getattr(data, "__wrapped__", data))))._replace(declared=True)
    return Values(factor, None if levels is None else tuple(map(label, levels)), contrasts, spans_intercept)


class Scope(NamedTuple):
    """The names in a formula that are not columns."""

    context: dict[str, Any]
    modules: dict[str, str]

    def compile(self, name: str, source: str, table: Table, caller: Mapping[str, Any]) -> Variable:
        """The variable for an expression. This scope gains whatever that takes from the caller's."""
        tree = ast.parse(QUOTED.sub(lambda match: match[1] or f"Q({match[2]!r})", source).strip(), mode="eval")
        # Python normalises the letters of a name.
        spellings = {unicodedata.normalize("NFKC", column): column for column in table.names}
        called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
        local = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
        columns: dict[str, int] = {}
        scope = self

        def placeholder(column: str) -> ast.Name:
            return ast.Name(f"_{columns.setdefault(column, len(columns))}", ast.Load())

        class Rewrite(ast.NodeTransformer):
            def visit_Call(self, node: ast.Call) -> ast.AST:
                match node:
                    case ast.Call(ast.Name("Q"), [ast.Constant(str(column))]):
                        return placeholder(column)
                return self.generic_visit(node)

            def visit_Name(self, node: ast.Name) -> ast.AST:
                if node.id in local:
                    return node
                if node.id in spellings and node not in called:
                    return placeholder(spellings[node.id])
                scope._adopt(node.id, node in called, name, table, caller)
                return node

        code = ast.unparse(Rewrite().visit(tree))
        return Variable(name, tuple(columns), code, {})

    def _adopt(self, word: str, called: bool, name: str, table: Table, caller: Mapping[str, Any]) -> None:
        value = caller.get(word)
        # A variable of the caller's that happens to be named C or scale hides no transform.
        if word in caller and value is not TRANSFORMS.get(word) and (callable(value) or not called):
            if isinstance(value, ModuleType):
                self.modules[word] = value.__name__
            elif (
                isinstance(value, Iterable) and length_hint(value) == table.n_rows and not isinstance(value, str | dict)
            ):
                raise ValueError(
                    f"{word!r} in {name} is not a column, yet it has a value for each row, which no new table would "
                    "bring. Make it a column of the table."
                )
            else:
                self.context[word] = copy.deepcopy(value)
        elif word not in TRANSFORMS and not hasattr(builtins, word):
            if called:
                raise ValueError(f"{name} calls {word!r}, which is not defined. NumPy's functions are np.{word}.")
            raise ValueError(f"The table has no column {word!r}, which {name} uses. {suggestion(word, table.names)}")

    def evaluate(self, variable: Variable, table: Table, rows: np.ndarray) -> Values:
        """An expression sees only `rows`, and is missing in the others. Its first evaluation fills in its state."""
        if variable.code is None or variable.state is None:
            return Values(table[variable.name])
        # A lag reaches into other rows on purpose, and into those that don't count too.
        lagged, first = re.search(r"\blag\(", variable.code), not variable.state
        complete = np.logical_and.reduce([rows, *(~missing_rows(table[column]) for column in variable.columns)])
        index = np.flatnonzero(complete | bool(lagged))
        if not index.size:
            return Values(np.full(table.n_rows, np.nan))
        learnt = copy.deepcopy(variable.state.get("transforms", {}))
        values = self._run(variable, table, index, learnt)
        if first:
            own = (
                lagged
                or self._is_arithmetic(variable.code)
                or self._goes_by_row(variable, table, index, learnt, values.column)
            )
            variable.state.update(transforms=learnt, digest=None if own else _digest(values.column))
        elif set(learnt) != set(variable.state["transforms"]):
            raise ValueError(f"This version of formulaic does not find what {variable.name} learnt. Fit it again.")
        elif variable.state["digest"] and variable.state["digest"] != _digest(values.column):
            raise ValueError(
                f"{variable.name} depends on the whole column, so in another table it would mean something else. Use "
                "center(), scale() or fixed numbers, which are remembered, or make it a column of the table."
            )
        return values._replace(column=_spread(values.column, index, table.n_rows))

    def _run(self, variable: Variable, table: Table, index: np.ndarray, learnt: dict[str, Any]) -> Values:
        modules = {word: importlib.import_module(module) for word, module in self.modules.items()}
        columns = {f"_{i}": _series(table[column], index) for i, column in enumerate(variable.columns)}
        names = {**TRANSFORMS, "C": _categorical, **self.context, **modules, **columns}
        try:
            with np.errstate(all="ignore"):
                values = _read(stateful_eval(str(variable.code), names, None, learnt, None))
        except Exception as error:
            for column in variable.columns:
                refuse_numbers_as_text(table[column], column)
            raise ValueError(f"{variable.name} can't be evaluated. {type(error).__name__}: {error}") from error
        if (count := len(missing_rows(values.column))) != len(index):
            raise ValueError(
                f"{variable.name} must give one value for each row, but gives {count:,} for {len(index):,}."
            )
        return values

    def _is_arithmetic(self, code: str) -> bool:
        """Whether an expression holds only columns, numbers, arithmetic and NumPy's elementwise functions."""

        def elementwise(node: ast.AST) -> bool:
            match node:
                case ast.Name(word):
                    return re.fullmatch(r"_\d+", word) is not None
                case ast.BinOp(left, operator, right):
                    return not isinstance(operator, ast.MatMult) and elementwise(left) and elementwise(right)
                case ast.Call(ast.Name(word), arguments, []):
                    function = self.context.get(word, TRANSFORMS.get(word))
                    return (
                        isinstance(function, np.ufunc) and not function.signature and all(map(elementwise, arguments))
                    )
            return isinstance(node, ast.Constant)

        return elementwise(ast.parse(code, mode="eval").body)

    def _goes_by_row(
        self, variable: Variable, table: Table, index: np.ndarray, learnt: dict[str, Any], whole: Column
    ) -> bool:
        """Whether the rows with the least and greatest value get it by themselves too, unlike under `x - x.mean()`."""
        sizes = whole.codes if isinstance(whole, Factor) else np.nan_to_num(whole.reshape(len(index), -1)[:, 0])
        # Twice over, since a function may well squeeze a single row.
        for few in [sizes.argmin()] * 2, [sizes.argmax()] * 2:
            try:
                alone, among = _by_row(self._run(variable, table, index[few], learnt).column), _by_row(whole, few)
            except ValueError:
                return False
            if alone.shape != among.shape or alone.dtype.kind != among.dtype.kind:
                return False
            if not (np.allclose(alone, among, equal_nan=True) if alone.dtype.kind == "f" else (alone == among).all()):
                return False
        return True


def _by_row(column: Column, index: Any = slice(None)) -> np.ndarray:
    return np.array([*column.labels, ""])[column.codes[index]] if isinstance(column, Factor) else column[index]


def _digest(column: Column) -> str:
    return hashlib.sha256(_by_row(column).tobytes()).hexdigest()


def _series(column: Column, rows: np.ndarray) -> pd.Series:
    """A column as an expression sees it. Integers are floats, so that a power can't overflow them."""
    if not isinstance(column, Factor):
        return pd.Series(column[rows], dtype=float)
    if column.declared:
        # Not ordered, since a new table's order could make a comparison mean something else.
        return pd.Series(pd.Categorical.from_codes(column.codes[rows], column.values))
    values = [float(x) if isinstance(x, Decimal) else x for x in column.values]
    return pd.Series(values).reindex(column.codes[rows]).reset_index(drop=True)


def _read(output: Any) -> Values:
    if isinstance(output, Values):
        return output
    output = as_columns(output)
    metadata, output = getattr(output, "__formulaic_metadata__", None), getattr(output, "__wrapped__", output)
    spans = metadata is not None and metadata.spans_intercept
    if metadata is not None and metadata.kind.value == "categorical":
        return _categorical(output, spans_intercept=spans)
    if not isinstance(output, dict):
        return Values(read_column(pd.Series(output)))
    columns = {str(key): column for key, column in output.items() if not str(key).startswith("__")}
    return Values(np.array(list(columns.values()), float).T, tuple(columns), None, spans)


def _spread(column: Column, index: np.ndarray, n: int) -> Column:
    """Values of the rows in `index`, as n rows."""
    if isinstance(column, Factor):
        codes = np.full(n, -1, np.int32)
        codes[index] = column.codes
        return column._replace(codes=codes)
    numbers = np.full((n, *column.shape[1:]), np.nan)
    numbers[index] = column
    return numbers
