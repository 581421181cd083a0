"""The names in a formula's expressions: the table's columns, the transforms, and the caller's own."""

import ast
import builtins
import copy
import importlib
import math
import unicodedata
from collections.abc import Iterable, Mapping
from operator import length_hint
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from jaxglm.basics import listed, suggestion
from jaxglm.data.encoding import Variable
from jaxglm.data.tables import splines, transforms
from jaxglm.data.tables.columns import Factor, point_out_spellings
from jaxglm.data.tables.formulaic_internals import TRANSFORMS
from jaxglm.data.tables.structure import column_number, resolve
from jaxglm.data.tables.syntax import parse_expression
from jaxglm.data.tables.table import Table

#: A saved expression calls these by name, so none may change its meaning without a migration.
FUNCTIONS: dict[str, Any] = (
    TRANSFORMS
    | {name: getattr(splines, name) for name in ("bs", "cc", "cr", "ns")}
    | {name: getattr(transforms, name) for name in ("C", "center", "cut", "factor", "poly", "scale", "standardize")}
    | {name: getattr(transforms, name) for name in ("c", "cbind", "exp10", "log", "pmax", "pmin")}
    | {"cs": splines.cr, "ifelse": np.where, "sqrt": np.sqrt, "TRUE": True, "FALSE": False, "Inf": math.inf}
    | {"_counted": transforms.counted, "_trials": transforms.trials}
)
LOGICAL = ast.BitAnd | ast.BitOr | ast.Invert | ast.Not


class Scope(NamedTuple):
    """The names in a formula that are the caller's."""

    context: dict[str, Any]
    modules: dict[str, str]

    @property
    def names(self) -> dict[str, Any]:
        modules = {word: importlib.import_module(module) for word, module in self.modules.items()}
        return FUNCTIONS | self.context | modules

    def compile(self, name: str, source: str, table: Table, caller: Mapping[str, Any]) -> Variable:
        """The variable for an expression. This scope gains whatever that takes from the caller's."""
        tree = parse_expression(source)
        # Python normalises the letters of a name.
        spellings = {unicodedata.normalize("NFKC", column): column for column in table.names}
        called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
        local = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
        local |= {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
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

        tree, names = Rewrite().visit(tree), self.names
        for node in list(ast.walk(tree)):
            _check_comparison(node, name, list(columns), table)
            _count_booleans(node, name, names)
        return Variable(name, tuple(columns), ast.unparse(tree), {})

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
        elif word not in FUNCTIONS and not hasattr(builtins, word):
            if not called:
                advice = suggestion(word, table.names)
                raise ValueError(f"The table has no column {word!r}, which {name} uses. {advice}")
            advice = f"NumPy's is np.{word}." if hasattr(np, word) else "Define or import it first."
            raise ValueError(f"{name} calls {word!r}, which is not defined. {advice}")


def _count_booleans(node: ast.AST, name: str, names: dict[str, Any]) -> None:
    """Change a node, if it is arithmetic, so that it takes booleans for numbers."""

    def counted(operand: ast.expr) -> ast.expr:
        number = isinstance(operand, ast.BinOp | ast.UnaryOp) and not isinstance(operand.op, LOGICAL)
        if number or not any(column_number(part) is not None for part in ast.walk(operand)):
            return operand
        return ast.Call(ast.Name("_counted", ast.Load()), [operand], [])

    match node:
        case ast.BinOp(left, operator, right) if not isinstance(operator, LOGICAL):
            node.left, node.right = counted(left), counted(right)
        case ast.UnaryOp(operator, operand) if not isinstance(operator, LOGICAL):
            node.operand = counted(operand)
        case ast.Call(ast.Attribute(value, "add" | "sub") as method) if resolve(method, names) is None:
            method.value = counted(value)
        case ast.Call(function, arguments) if isinstance(ufunc := resolve(function, names), np.ufunc):
            if len(arguments) > ufunc.nin:
                raise ValueError(f"In {name}, NumPy's {ufunc.__name__} takes {ufunc.nin}, not {len(arguments)} values.")
            if ufunc.__name__ != "invert" and not ufunc.__name__.startswith("bitwise"):
                node.args = [counted(argument) for argument in arguments]


def _check_comparison(node: ast.AST, name: str, columns: list[str], table: Table) -> None:
    """Raise if a column is compared with a constant of another kind, which in Python is never equal."""
    match node:
        case ast.Compare(left, _, [right]) | ast.Call(ast.Attribute(left, "isin" | "eq" | "ne"), [right]):
            if column_number(left) is None:
                left, right = right, left
        case _:
            return
    if (place := column_number(left)) is None:
        return
    values, kind = table[columns[place]], table.dtypes[columns[place]].kind
    point_out_spellings(values, columns[place])
    words = isinstance(values, Factor) and not values.numeric
    for constant in (part.value for part in getattr(right, "elts", [right]) if isinstance(part, ast.Constant)):
        if isinstance(constant, str) and not words:
            raise ValueError(f"{name} compares {columns[place]!r}, which holds {kind}, with text. Drop the quotes.")
        if isinstance(constant, int | float) and isinstance(values, Factor) and kind == "text":
            raise ValueError(
                f"{name} compares {columns[place]!r}, which holds text such as {listed(values.labels[:3])}, with "
                f"{constant!r}. Put that in quotes, or convert the column to numbers."
            )
