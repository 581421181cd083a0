"""Every use of a name that formulaic does not export. The bound on its version in `pyproject.toml` protects these."""

from functools import lru_cache
from typing import Any, NamedTuple

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Factor, Operator, Term
from formulaic.transforms import TRANSFORMS, encode_contrasts
from formulaic.utils.cast import as_columns

__all__ = ["TRANSFORMS", "FormulaicError"]

#: Each term is the words of its factors. The intercept is `("1",)`.
Terms = tuple[tuple[str, ...], ...]
#: For each term its blocks of columns. A block is its variables' names, each with whether it leaves out the column
#: that other terms span.
Layout = dict[tuple[str, ...], list[list[tuple[str, bool]]]]


def tokens(text: str) -> list[tuple[str, str]]:
    """A formula's tokens, each as its kind and its text. The variables are of the kinds "name" and "python"."""
    found: list[tuple[str, str]] = []
    for token in tokenize(text):
        # Formulaic cuts a chain of methods after each call.
        if found and found[-1][0] == "python" and token.kind.value in ("name", "python") and token.token[0] == ".":
            found[-1] = "python", found[-1][1] + token.token
        else:
            found.append((token.kind.value, token.token))
    return found


class AbsentTerm(Exception):
    """A formula removes a term that it does not have."""


class _StrictResolver(DefaultOperatorResolver):
    """Formulaic's operators, with a minus that refuses to remove what is not there, unless that is `spare`."""

    def __init__(self, spare: tuple[str, ...]) -> None:
        self.spare = {"1", *spare}
        super().__init__()

    @property
    def operators(self) -> list[Operator]:
        def remove(terms: Any, unwanted: Any) -> Any:
            for term in unwanted:
                if term not in terms and str(term) not in self.spare:
                    raise AbsentTerm(str(term))
            return terms - unwanted

        operators = super().operators
        for minus in (operator for operator in operators if operator.symbol == "-"):
            minus._to_terms = remove if minus.arity == 2 else lambda terms: remove(terms - terms, terms)
        return operators


@lru_cache
def expand(text: str, dot: tuple[str, ...], spare: tuple[str, ...]) -> Terms | None:
    """The terms on the right side of a formula of plain words, or `None` unless it has two simple sides."""
    parser = DefaultFormulaParser(operator_resolver=_StrictResolver(spare))
    formula = formulaic.Formula.from_spec(text, parser=parser, context={"__formulaic_variables_available__": dot})
    sides: list[Any] = [getattr(formula, side, None) for side in ("lhs", "rhs")]
    if not all(isinstance(side, formulaic.SimpleFormula) for side in sides):
        return None
    return tuple(tuple(factor.expr for factor in term.factors) for term in sides[1])


@lru_cache
def full_rank_layout(names: Terms, spanning: frozenset[str], intercept: bool) -> Layout:
    """Formulaic decides which levels each term can do without, from a table of two rows with the same structure."""
    words = {name: f"v{i}" for i, name in enumerate(dict.fromkeys(name for term in names for name in term))}
    miniature = pd.DataFrame({word: pd.Categorical([0, 1]) if x in spanning else [0, 1] for x, word in words.items()})
    terms = [Term([Factor("1", eval_method="literal")])] * intercept
    terms += [Term([Factor(words[name], eval_method="lookup") for name in term]) for term in names]
    structure = formulaic.Formula(terms).get_model_matrix(miniature).model_spec.structure
    meanings = {word: name for name, word in words.items()}
    return {
        tuple(meanings[factor.expr] for factor in row.term.factors): [
            [(meanings[factor.factor.expr], factor.reduced) for factor in block.factors]
            for block in row.scoped_terms
            if block.factors
        ]
        for row in structure[intercept:]
    }


def contrast_matrix(levels: list[Any], contrasts: Any) -> tuple[list[tuple[str, Any]], np.ndarray]:
    """The matrix (levels, columns) of some contrasts, and for each column a marker such as "S." and its level."""
    coded = encode_contrasts(pd.Series(levels), contrasts, levels=levels, reduced_rank=True, output="pandas")
    marker = coded.__formulaic_metadata__.get_format().format(name="", field="")[1:-1]
    return [(marker, level) for level in coded.columns], coded.to_numpy(float)


def is_stateful(function: Any) -> bool:
    """Whether it is a transform that keeps what it learns in a dict, which it takes as `_state`."""
    return getattr(function, "__is_stateful_transform__", False) is True


class Output(NamedTuple):
    """What an expression gave."""

    values: Any
    """One column, or a dict of several."""
    categorical: bool
    spans_intercept: bool


def unpack(output: Any) -> Output:
    output = as_columns(output)
    metadata, values = getattr(output, "__formulaic_metadata__", None), getattr(output, "__wrapped__", output)
    if isinstance(values, dict):
        values = {key: column for key, column in values.items() if not str(key).startswith("__")}
    if metadata is None:
        return Output(values, False, False)
    return Output(values, metadata.kind.value == "categorical", metadata.spans_intercept)
