"""How a table becomes a design. It is plain data, so a result can hold it without the packages that read tables."""

import itertools
import math
from collections.abc import Hashable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np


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


#: A term's columns are all the products of one column from each part, with the first part's changing fastest.
Term = tuple[Part, ...]


def term_size(term: Term) -> int:
    return math.prod(len(part.kept) for part in term)


def crossed(choices: list[Any]) -> list[str]:
    """A word for each column of a term, from each part's words."""
    return [":".join(filter(None, words[::-1])) for words in itertools.product(*choices[::-1])]


@dataclass(frozen=True, eq=False, repr=False)
class Encoding:
    """Equal encodings compare equal, since they are part of a result's tree structure."""

    predictors: dict[str, Variable]
    terms: tuple[Term, ...]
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
        return tuple(name for term in self.terms for name in crossed([part.names for part in term]))

    @cached_property
    def term_columns(self) -> dict[str, list[str]]:
        """The names of each term's columns."""
        found: dict[str, list[str]] = {}
        for term in self.terms:
            found.setdefault(":".join(part.variable for part in term), []).extend(crossed([x.names for x in term]))
        return found

    @property
    def columns(self) -> list[str]:
        """The table's columns that the predictors need."""
        return list(dict.fromkeys(column for variable in self.predictors.values() for column in variable.columns))

    @property
    def plain(self) -> bool:
        """Whether the design is the table's own columns."""
        return self.names == tuple(self.columns)

    def flatten(self) -> dict[str, Any]:
        """In built-in types and arrays, to be saved."""
        return {field.name: getattr(self, field.name) for field in fields(self)} | {
            "predictors": [variable._asdict() for variable in self.predictors.values()],
            "terms": [[part._asdict() for part in term] for term in self.terms],
            "arguments": {name: variable and variable._asdict() for name, variable in self.arguments.items()},
            "offsets": [variable._asdict() for variable in self.offsets],
            "trials": self.trials and self.trials._asdict(),
            "dtypes": {name: dtype._asdict() for name, dtype in self.dtypes.items()},
        }

    @classmethod
    def restore(cls, state: dict[str, Any]) -> "Encoding":
        rebuilt: dict[str, Any] = {
            "predictors": {saved["name"]: Variable(**saved) for saved in state["predictors"]},
            "terms": tuple(tuple(Part(**saved) for saved in term) for term in state["terms"]),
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
        return f"Encoding({' + '.join(':'.join(part.variable for part in term) for term in self.terms)})"


def column_names(encoding: Encoding | None, count: int) -> tuple[str, ...]:
    """Those of a design, which has no encoding if it was an array."""
    return tuple(f"x{j}" for j in range(count)) if encoding is None else encoding.names


def class_names(encoding: Encoding | None, eta_shape: tuple[int, ...]) -> tuple[str, ...]:
    """For a vector η, a name for each element: the levels of a table's response, or else numbers."""
    return (encoding and encoding.classes) or tuple(str(k) for size in eta_shape for k in range(size))
