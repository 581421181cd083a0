"""How a table becomes a design. It is plain data, so a result can hold it without the packages that read tables."""

import itertools
import math
from collections.abc import Hashable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np


class Variable(NamedTuple):
    """A column of the table, or an expression in a formula."""

    name: str
    columns: tuple[str, ...]
    """The table's columns that it is made from."""
    code: str | None = None
    """The expression, with those columns as `_0`, `_1` and so on. `None` for a column as it is."""
    state: dict[str, Any] | None = None
    """What its `"transforms"` learnt, such as knots, and if it suits no other table its values' `"digest"`."""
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
        }

    @classmethod
    def restore(cls, state: dict[str, Any]) -> "Encoding":
        rebuilt: dict[str, Any] = {
            "predictors": {saved["name"]: Variable(**saved) for saved in state["predictors"]},
            "terms": tuple(tuple(Part(**saved) for saved in term) for term in state["terms"]),
            "arguments": {name: saved and Variable(**saved) for name, saved in state["arguments"].items()},
            "offsets": tuple(Variable(**saved) for saved in state["offsets"]),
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
