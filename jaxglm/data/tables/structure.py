"""What an expression's form tells: which of its parts go by row, and which reach into other rows."""

import ast
import builtins
import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np

from jaxglm.data.encoding import Variable
from jaxglm.data.tables import splines, transforms
from jaxglm.data.tables.formulaic_internals import TRANSFORMS

#: Functions that, like NumPy's ufuncs, take any mixture of columns and single values, row by row.
ELEMENTWISE = {abs, np.clip, np.round, round, TRANSFORMS["I"]} | {
    getattr(transforms, name) for name in ("cbind", "counted", "exp10", "log", "pmax", "pmin", "trials")
}
#: Those that go by row in their first argument, once they have learnt what they need, while the others are fixed.
BY_FIRST = {np.digitize, np.interp, np.isin, TRANSFORMS["hashed"], splines.bs, splines.cc, splines.cr, splines.ns} | {
    getattr(transforms, name) for name in ("C", "center", "cut", "factor", "poly", "scale", "standardize")
}
#: The same two kinds among the methods of a pandas series.
ELEMENTWISE_METHODS = {"abs", "between", "clip", "eq", "ge", "gt", "le", "lt", "mask", "ne", "round", "where"}
BY_FIRST_METHODS = {"astype", "isin", "map"}


def column_number(node: ast.AST) -> int | None:
    """Which of its variable's columns a node is, if any."""
    return int(node.id[1:]) if isinstance(node, ast.Name) and re.fullmatch(r"_\d+", node.id) else None


def resolve(node: ast.AST, names: dict[str, Any]) -> Any:
    """The value of a name, or of an attribute of a module. It is `None` for any other node."""
    match node:
        case ast.Name(word):
            return names.get(word, getattr(builtins, word, None))
        case ast.Attribute(value, attribute) if isinstance(module := resolve(value, names), ModuleType):
            return getattr(module, attribute, None)
    return None


def is_fixed(node: ast.AST, aggregates: Collection[str] = ()) -> bool:
    """Whether a node uses no column, other than within these aggregates."""
    if aggregates and ast.unparse(node) in aggregates:
        return True
    return column_number(node) is None and all(is_fixed(child, aggregates) for child in ast.iter_child_nodes(node))


def operands(node: ast.AST, names: dict[str, Any]) -> tuple[list[ast.expr], list[ast.expr]] | None:
    """If a node is an operation that goes by row: its operands that may be columns, and those that must be fixed."""
    match node:
        case ast.BinOp(left, operator, right) if not isinstance(operator, ast.MatMult):
            return [left, right], []
        case ast.UnaryOp(_, operand):
            return [operand], []
        case ast.Compare(left, [ast.Eq() | ast.NotEq() | ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()], [right]):
            return [left, right], []
        case ast.Call(called, positional, keywords):
            arguments, function = [*positional, *(keyword.value for keyword in keywords)], resolve(called, names)
            if isinstance(called, ast.Attribute) and function is None:
                if called.attr in ELEMENTWISE_METHODS:
                    return [called.value, *arguments], []
                return ([called.value], arguments) if called.attr in BY_FIRST_METHODS else None
            if (isinstance(function, np.ufunc) and not function.signature) or _among(function, ELEMENTWISE):
                return arguments, []
            if function is np.where and len(positional) == 3:
                return arguments, []
            if _among(function, BY_FIRST) and positional:
                return arguments[:1], arguments[1:]
    return None


def _among(function: Any, known: set[Any]) -> bool:
    """By identity, since a user's callable need not be hashable."""
    return any(function is own for own in known)


def goes_by_row(node: ast.AST, names: dict[str, Any], aggregates: dict[str, Any]) -> bool:
    """Whether the form proves that each row's value comes from that row alone, with the aggregates held fixed."""
    if column_number(node) is not None or isinstance(node, ast.Constant) or np.isscalar(resolve(node, names)):
        return True
    if aggregates and (source := ast.unparse(node)) in aggregates:
        return not isinstance(aggregates[source], list | tuple)
    if (parts := operands(node, names)) is None:
        return False
    columns, fixed = parts
    # Fixed operands that are not single values would meet the rows by position.
    return all(goes_by_row(x, names, aggregates) for x in columns) and all(is_fixed(x, aggregates) for x in fixed)


def own_row_columns(variable: Variable) -> tuple[str, ...]:
    """A variable's columns, but for those of which it takes only lags."""
    if variable.code is None:
        return variable.columns
    return tuple(variable.columns[number] for number in sorted(_unlagged(variable.code)))


@lru_cache
def _unlagged(code: str) -> frozenset[int]:
    def walk(node: ast.AST) -> Iterator[int]:
        match node:
            case ast.Call(ast.Name("lag"), [_, *steps], keywords) | ast.Call(
                ast.Attribute(_, "shift"), steps, keywords
            ):
                steps = [*steps, *(keyword.value for keyword in keywords if keyword.arg in ("offset", "periods"))]
                if not any(isinstance(step, ast.Constant) and step.value == 0 for step in steps[:1]):
                    return
        if (number := column_number(node)) is not None:
            yield number
        for child in ast.iter_child_nodes(node):
            yield from walk(child)

    return frozenset(walk(ast.parse(code, mode="eval")))
