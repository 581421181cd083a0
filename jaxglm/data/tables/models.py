"""Which terms a table gives: one for each column, or those of a formula."""

from collections.abc import Collection, Mapping
from typing import Any

from jaxglm.data.encoding import Variable
from jaxglm.data.tables import syntax
from jaxglm.data.tables.formulaic_internals import Layout, full_rank_layout
from jaxglm.data.tables.scope import Scope
from jaxglm.data.tables.structure import own_row_columns
from jaxglm.data.tables.syntax import Atom, call_arguments
from jaxglm.data.tables.table import Table


def named_columns(arguments: Mapping[str, Any]) -> list[str]:
    """The columns that the row-wise arguments name."""
    parts = (part for x in arguments.values() for part in (x if isinstance(x, list | tuple) and len(x) <= 2 else [x]))
    return [part for part in parts if isinstance(part, str)]


class Model:
    """A table with a term for each column that no argument has `taken`."""

    def __init__(self, table: Table, taken: Collection[str], intercept: bool) -> None:
        self.table, self.intercept, self.scope = table, intercept, Scope({}, {})
        self.predictors = {name: Variable.column(name) for name in table.names if name not in taken}
        self.terms: list[tuple[str, ...]] = [(name,) for name in self.predictors]
        self.offsets: tuple[Variable, ...] = ()
        self.trials: Variable | None = None

    @property
    def columns(self) -> list[str]:
        """With this, a model passes for a table on its way through `fit`."""
        return list(self.table.names)

    def layout(self, spanning: Collection[str], whole: Collection[str]) -> Layout:
        """`spanning` are the variables whose columns add up to a constant. The terms labelled `whole` keep them all.

        Those are shrunk towards zero, so no other term leaves a column to them, unless it is their own interaction.
        """
        kept = {term: [[(name, False) for name in term]] for term in self.terms if ":".join(term) in whole}
        free = [term for term in self.terms if term not in kept]
        if spanning and free and any(len(term) > 1 for term in self.terms):
            extended = (term for term in kept if any(_adds_factors(other, term, spanning) for other in free))
            layout = full_rank_layout((*free, *extended), frozenset(spanning), self.intercept)
        else:
            first = None if self.intercept else next((term[0] for term in free if term[0] in spanning), None)
            layout = {term: [[(name, name in spanning and name != first) for name in term]] for term in free}
        return {term: kept.get(term) or layout[term] for term in self.terms}


def _adds_factors(larger: tuple[str, ...], smaller: tuple[str, ...], spanning: Collection[str]) -> bool:
    """Whether one term is another's interaction with factors."""
    return set(smaller) < set(larger) and all(name in spanning for name in larger if name not in smaller)


def as_model(X: Any, arguments: Mapping[str, Any], intercept: bool) -> Model:
    return X if isinstance(X, Model) else Model(Table(X), named_columns(arguments), intercept)


class Formula(Model):
    """A table with formulaic's terms, R's `offset(...)`, and perhaps the response `cbind(successes, failures)`."""

    def __init__(self, text: str, data: Any, taken: Collection[str], caller: Mapping[str, Any]) -> None:
        super().__init__(Table(data), taken, False)
        sentence = syntax.read(text)

        def variable(atom: Atom, source: str | None = None) -> Variable:
            if atom.is_column:
                return Variable.column(atom.text)
            return self.scope.compile(atom.text, source or atom.text, self.table, caller)

        match call_arguments(left := sentence.response, "cbind"):
            case None:
                self.response = variable(left)
            case [successes, failures]:
                self.trials = variable(left, total := f"_trials({successes}, {failures})")
                self.response = variable(left, f"({successes}) / {total}")
            case _:
                raise ValueError(f"The response {left.text} must have two columns: the successes and the failures.")
        dot = [name for name in self.predictors if name not in self.response.columns]
        atoms: dict[str, Atom] = {}
        self.terms = []
        for term in sentence.terms(dot, [*taken, *self.response.columns]):
            offsets = [call_arguments(atom, "offset") for atom in term]
            if not term:
                self.intercept = True
            elif all(offset is None for offset in offsets):
                if clashes := [atom.text for atom in term if atoms.setdefault(atom.text, atom) != atom]:
                    raise ValueError(f"{clashes[0]} is both a column and an expression in {text!r}. Rename the column.")
                self.terms.append(tuple(atom.text for atom in term))
            elif len(offsets) == 1 and offsets[0] and len(offsets[0]) == 1:
                self.offsets += (variable(term[0], offsets[0][0]),)
            else:
                written = ":".join(atom.text for atom in term)
                raise ValueError(f"An offset has no coefficient and one argument, so {written} is no term.")
        self.predictors = {name: variable(atom) for name, atom in atoms.items()}
        self._refuse_response_on_the_right()

    def _refuse_response_on_the_right(self) -> None:
        own = own_row_columns(self.response)
        for term in *self.predictors.values(), *self.offsets:
            if shared := [column for column in own_row_columns(term) if column in own]:
                raise ValueError(
                    f"{shared[0]!r} is in the response {self.response.name} and on the right side too, in {term.name}. "
                    "Remove that term. If it is meant, as a baseline is, give it a copy of the column."
                )
