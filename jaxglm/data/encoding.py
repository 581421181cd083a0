"""How a table becomes a design. It is plain data, so a result can hold it without the packages that read tables."""

import ast
import itertools
import math
from collections.abc import Hashable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxglm.basics import Term, Terms


class Dtype(NamedTuple):
    """What a column of the training table held."""

    kind: str
    """`"numbers"`, `"booleans"`, `"text"` or `"objects"`, such as dates."""
    categories: tuple[str, ...] | None = None
    """Those of a categorical, in its order."""
    spelling: str | None = None
    """A piece of its text, such as `"007"`, that would not survive being read as a number."""


class Variable(NamedTuple):
    """A column of the table, or an expression in a formula."""

    name: str
    columns: tuple[str, ...]
    """The table's columns that it is made from."""
    code: str | None = None
    """The expression, with those columns as `_0`, `_1` and so on. `None` for a column as it is."""
    state: dict[str, Any] | None = None
    """What the training table settled: `"transforms"` such as knots and `"aggregates"`, both by their source; its
    `"reach"`, which `tables/expressions.py` explains; and if it suits no other table, a `"digest"` of its own."""
    levels: tuple[str, ...] | None = None
    """`None` for numbers."""
    reference: int | None = None
    """The level that stands in for an unseen one. With `None`, no level does."""
    ordered: bool = True
    """Whether the order of its levels means something, as it does not for text in the alphabet's order."""

    @classmethod
    def column(cls, name: str) -> "Variable":
        return cls(name, (name,))


class Part(NamedTuple):
    """A variable as one term codes it."""

    variable: str
    labels: tuple[str, ...] | None = None
    """One for each column that it gives. `None` for a single number."""
    kept: tuple[int, ...] = (0,)
    """The levels, or the columns of a spline's basis, that have a column of the design."""
    marker: str = ""
    """`"T."` where the columns are differences from a reference level."""
    contrasts: np.ndarray | None = None
    """(levels, columns), for a factor that is not coded by indicators."""

    @property
    def names(self) -> list[str]:
        return [self.variable] if self.labels is None else [f"{self.variable}[{self.marker}{x}]" for x in self.labels]


#: A block's columns are all the products of one column from each part, with the first part's changing fastest.
Block = tuple[Part, ...]


def block_size(block: Block) -> int:
    return math.prod(len(part.kept) for part in block)


def crossed(choices: list[Any]) -> list[str]:
    """A word for each column of a block, from each part's words."""
    return [":".join(filter(None, words[::-1])) for words in itertools.product(*choices[::-1])]


@dataclass(frozen=True, eq=False, repr=False)
class Encoding:
    """Equal encodings compare equal, since they are part of a result's tree structure."""

    predictors: dict[str, Variable]
    blocks: tuple[Block, ...]
    labels: tuple[str, ...]
    """The term of each block. An interaction has several where the model lacks the terms that it contains."""
    arguments: dict[str, Variable | None]
    """Where the fit found each row-wise argument that it had. `None` for one that was not in the table."""
    offsets: tuple[Variable, ...]
    """A formula's `offset(...)` terms."""
    trials: Variable | None
    """The total of the response `cbind(successes, failures)`, which multiplies the weights."""
    dtypes: dict[str, Dtype]
    """How to read the columns of a new table. One that is not listed is taken as it comes."""
    classes: tuple[str, ...] | None
    """The levels of a categorical response."""
    context: dict[str, Any]
    """The user's functions and values that the expressions name."""
    modules: dict[str, str]
    """The same for modules, by their importable names."""
    backend: str
    """The library that the table came from."""

    @cached_property
    def names(self) -> tuple[str, ...]:
        """One for each column of the design."""
        return tuple(name for block in self.blocks for name in crossed([part.names for part in block]))

    @cached_property
    def terms(self) -> Terms:
        found: dict[str, Term] = {}
        end = 0
        for label, block in zip(self.labels, self.blocks):
            earlier, end = found.get(label, Term(range(end, end), ())), end + block_size(block)
            variables = dict.fromkeys([*earlier.variables, *(part.variable for part in block)])
            own = Term(range(earlier.columns.start, end), tuple(variables))
            found[label] = self._described(own, block[0]) if label == block[0].variable else own._replace(ordered=False)
        return Terms(self.names, found)

    def _described(self, term: Term, part: Part) -> Term:
        """A term of one variable."""
        variable = self.predictors[part.variable]
        term = term._replace(arbitrary_order=not variable.ordered)
        if part.labels is None or part.contrasts is not None:
            return term._replace(contrasts=part.contrasts, ordered=part.contrasts is None)
        size = max(part.kept, default=0) + 1 if variable.levels is None else len(variable.levels)
        omitted = next(iter(set(range(size)).difference(part.kept)), None)
        if variable.levels is not None:
            return term._replace(omitted=omitted, zero=omitted)
        match ast.parse(variable.code or "None", mode="eval").body:
            case ast.Call(ast.Name("bs")) if "bs" not in self.context:
                # The columns are labelled by their basis functions, which count from 0.
                return term._replace(omitted=omitted, zero=None if part.labels[0] == "0" else 0)
        return term._replace(omitted=omitted, ordered=size == 1)

    @property
    def columns(self) -> list[str]:
        """The table's columns that the predictors need."""
        return list(dict.fromkeys(column for variable in self.predictors.values() for column in variable.columns))

    @property
    def all_offsets(self) -> tuple[Variable, ...]:
        """The formula's, and the column that `offset=` named."""
        return *self.offsets, *filter(None, [self.arguments.get("offset")])

    @property
    def plain(self) -> bool:
        """Whether the design is the table's own columns."""
        return self.names == tuple(self.columns)

    def with_column(self, name: str) -> "Encoding":
        """That of the design with one more column, a number."""
        if name in (*self.names, *self.columns):
            raise ValueError(f"The candidates' parameter is named {name!r}, so rename the table's column of that name.")
        predictors, dtypes = self.predictors | {name: Variable.column(name)}, self.dtypes | {name: Dtype("numbers")}
        blocks, labels = (*self.blocks, (Part(name),)), (*self.labels, name)
        return replace(self, predictors=predictors, blocks=blocks, labels=labels, dtypes=dtypes)

    def flatten(self) -> dict[str, Any]:
        """In built-in types and arrays, to be saved."""
        return {field.name: getattr(self, field.name) for field in fields(self)} | {
            "predictors": [variable._asdict() for variable in self.predictors.values()],
            "blocks": [[part._asdict() for part in block] for block in self.blocks],
            "arguments": {name: variable and variable._asdict() for name, variable in self.arguments.items()},
            "offsets": [variable._asdict() for variable in self.offsets],
            "trials": self.trials and self.trials._asdict(),
            "dtypes": {name: dtype._asdict() for name, dtype in self.dtypes.items()},
        }

    @classmethod
    def restore(cls, state: dict[str, Any]) -> "Encoding":
        rebuilt: dict[str, Any] = {
            "predictors": {saved["name"]: Variable(**saved) for saved in state["predictors"]},
            "blocks": tuple(tuple(Part(**saved) for saved in block) for block in state["blocks"]),
            "arguments": {name: saved and Variable(**saved) for name, saved in state["arguments"].items()},
            "offsets": tuple(Variable(**saved) for saved in state["offsets"]),
            "trials": state["trials"] and Variable(**state["trials"]),
            "dtypes": {name: Dtype(**saved) for name, saved in state["dtypes"].items()},
        }
        return cls(**state | rebuilt)

    @cached_property
    def _key(self) -> Hashable:
        def hashable(leaf: Any) -> Hashable:
            if isinstance(leaf, np.ndarray):
                return leaf.shape, leaf.tobytes()
            return leaf if isinstance(leaf, Hashable) else id(leaf)

        leaves, structure = jax.tree.flatten(self.flatten())
        return structure, tuple(map(hashable, leaves))

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Encoding) and self._key == other._key)

    def __hash__(self) -> int:
        return hash(tuple(self.predictors))

    def __repr__(self) -> str:
        return f"Encoding({' + '.join(dict.fromkeys(self.labels))})"


def column_names(encoding: Encoding | None, count: int) -> tuple[str, ...]:
    """Those of a design, which has no encoding if it was an array."""
    return tuple(f"x{j}" for j in range(count)) if encoding is None else encoding.names


def terms_of(encoding: Encoding | None, count: int) -> Terms:
    """Likewise. Each column of an array is a term."""
    return Terms.of_columns(column_names(None, count)) if encoding is None else encoding.terms


def class_names(encoding: Encoding | None, shape: tuple[int, ...]) -> tuple[str, ...]:
    """A name for each element of a vector η or mean: the levels of a table's response, or else numbers."""
    return (shape and encoding and encoding.classes) or tuple(str(k) for size in shape for k in range(size))
