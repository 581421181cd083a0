"""Which terms a table gives: one for each column, or those of a formula."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

import formulaic
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term

from jaxglm.data.encoding import Variable
from jaxglm.data.tables.columns import Table
from jaxglm.data.tables.expressions import Scope

#: For each term, its variables' names, each with whether it leaves out the column that other terms span.
Layout = list[list[tuple[str, bool]]]


class Model:
    """A table with a term for each column that no argument has `taken`."""

    def __init__(self, table: Table, taken: Collection[str], intercept: bool) -> None:
        self.table, self.intercept, self.scope = table, intercept, Scope({}, {})
        self.predictors = {name: Variable.column(name) for name in table.names if name not in taken}
        self.offsets: tuple[Variable, ...] = ()

    @property
    def columns(self) -> list[str]:
        """With this, a model passes for a table on its way through `fit`."""
        return list(self.table.names)

    def layout(self, spanning: Collection[str], full_rank: bool) -> Layout:
        """`spanning` are the variables whose columns add up to a constant."""
        whole = None if self.intercept else next((name for name in self.predictors if name in spanning), None)
        return [[(name, full_rank and name in spanning and name != whole)] for name in self.predictors]


class Formula(Model):
    """A table with formulaic's terms, and R's `offset(...)`."""

    def __init__(self, text: str, data: Any, taken: Collection[str], caller: Mapping[str, Any]) -> None:
        if not isinstance(text, str):
            raise TypeError(f"The formula comes first, as text such as 'y ~ x', not a {type(text).__name__}.")
        super().__init__(Table(data), taken, False)
        left, right = _parse(text, tuple(self.predictors))

        def variable(factor: Factor, source: str | None = None) -> Variable:
            if factor.eval_method.value == "lookup":
                return Variable.column(factor.expr)
            if factor.eval_method.value == "literal":
                raise ValueError(f"{factor.expr} in {text!r} is not a column. Put arithmetic inside I(), as in I(2*x).")
            return self.scope.compile(factor.expr, source or factor.expr, self.table, caller)

        if len(left) != 1 or len(left[0].factors) != 1:
            raise ValueError(
                f"{text!r} must have one response before the ~. Put arithmetic inside I(). For successes out of "
                "trials, write I(successes / trials) ~ ... and pass weights='trials'."
            )
        self.response, self.predictors = variable(left[0].factors[0]), {}
        self.terms: list[list[str]] = []
        for term in right:
            offsets = [re.fullmatch(r"offset\((.+)\)", factor.expr) for factor in term.factors]
            if term == "1":
                self.intercept = True
            elif not any(offsets):
                self.predictors |= {factor.expr: variable(factor) for factor in term.factors}
                self.terms.append([factor.expr for factor in term.factors])
            elif len(offsets) == 1 and offsets[0]:
                self.offsets += (variable(term.factors[0], offsets[0][1]),)
            else:
                raise ValueError(f"An offset has no coefficient, so it can't be part of the interaction {term}.")

    def layout(self, spanning: Collection[str], full_rank: bool) -> Layout:
        if not full_rank or not spanning:
            return [[(name, False) for name in term] for term in self.terms]
        if all(len(term) == 1 for term in self.terms):
            return super().layout(spanning, full_rank)
        return _full_rank_layout(tuple(map(tuple, self.terms)), frozenset(spanning), self.intercept)


@lru_cache
def _full_rank_layout(names: tuple[tuple[str, ...], ...], spanning: frozenset[str], intercept: bool) -> Layout:
    """Formulaic decides which levels each term can do without, from a table of two rows with the same structure."""
    miniature = pd.DataFrame({x: pd.Categorical([0, 1]) if x in spanning else [0, 1] for term in names for x in term})
    terms = [Term([Factor("1", eval_method="literal")])] * intercept
    terms += [Term([Factor(name, eval_method="lookup") for name in term]) for term in names]
    structure = formulaic.Formula(terms).get_model_matrix(miniature).model_spec.structure
    scoped = [term.factors for row in structure for term in row.scoped_terms if term.factors]
    return [[(factor.factor.expr, factor.reduced) for factor in factors] for factors in scoped]


@lru_cache
def _parse(text: str, available: tuple[str, ...]) -> tuple[Any, Any]:
    """The terms on each side. `available` are the columns that a dot stands for."""
    try:
        formula = formulaic.Formula.from_spec(text, context={"__formulaic_variables_available__": list(available)})
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(
            f"{text!r} is not a formula: {str(error).splitlines()[0]} Arithmetic and comparisons go inside I(), and a "
            "name with spaces or signs in backticks, as `my column`."
        ) from None
    sides = [getattr(formula, side, None) for side in ("lhs", "rhs")]
    if not all(isinstance(side, formulaic.SimpleFormula) for side in sides):
        raise ValueError(f"{text!r} must have the form 'response ~ terms', with no | in it.")
    return sides[0], sides[1]
