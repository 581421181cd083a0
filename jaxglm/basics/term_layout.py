"""A model's terms: which columns of the design belong together, and what they stand for."""

import re
from collections.abc import Collection, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from jaxglm.basics.wording import suggestion


class Term(NamedTuple):
    columns: range
    """Of the design, which has none for the intercept."""
    variables: tuple[str, ...]
    omitted: int | None = None
    """The place of the reference level, or of the basis function that the intercept stands in for."""
    contrasts: np.ndarray | None = None
    """(levels, columns), for a factor that is not coded by indicators."""
    ordered: bool = True
    """Whether it is monotone when its coefficients are, as a number, a factor's indicators and a B-spline are."""
    zero: int | None = 0
    """The place in that order of a coefficient that is fixed at 0, if there is one."""
    arbitrary_order: bool = False
    """Whether it is a factor whose levels nobody put in order."""

    def require_order(self, what: str) -> None:
        if self.arbitrary_order:
            raise ValueError(
                f"{what} needs the levels of {self.variables[0]!r} in order, but they were given none. Make the column "
                "an ordered categorical, as pd.Categorical(x, [lowest, ..., highest], ordered=True) does, or write "
                "C(x, levels=[lowest, ..., highest]) in a formula."
            )

    def coding(self) -> np.ndarray:
        """The matrix that gives the value of each level or basis function from the coefficients."""
        if self.contrasts is not None:
            return self.contrasts
        identity = np.eye(len(self.columns))
        return identity if self.omitted is None else np.insert(identity, self.omitted, 0, axis=0)


class Terms(NamedTuple):
    names: Sequence[str]
    """Those of the design's columns."""
    by_label: dict[str, Term]

    @classmethod
    def of_columns(cls, names: Sequence[str]) -> "Terms":
        return cls(names, {name: Term(range(j, j + 1), (name,)) for j, name in enumerate(names)})

    def names_of(self, term: Term) -> Sequence[str]:
        return self.names[term.columns.start : term.columns.stop]

    @property
    def groups(self) -> dict[str, Sequence[str]]:
        """The names of each term's columns."""
        return {label: self.names_of(term) for label, term in self.by_label.items()}


def find_label(key: Any, labels: Collection[str], what: str) -> str:
    """The label that a user means. Spaces, quotes and the order within an interaction may differ.

    The number j stands for an array's column `xj`.
    """
    text = f"x{key}" if isinstance(key, Integral) and str(key) not in labels else str(key)
    if text in labels:
        return text
    if len(alike := [label for label in labels if _plain(label) == _plain(text)]) == 1:
        return alike[0]
    around = [label for label in labels if re.search(rf"\({re.escape(text)}\b", label)]
    advice = f"Did you mean {around[0]!r}?" if around else suggestion(text, labels)
    raise ValueError(f"{what} names {key!r}, which is no term of the model. {advice}")


def find_labels(keys: Collection[Any], labels: Collection[str], what: str) -> list[str]:
    found = [find_label(key, labels, what) for key in keys]
    if len(set(found)) < len(found):
        raise ValueError(f"{what} names {next(label for label in found if found.count(label) > 1)!r} twice.")
    return found


def _plain(label: str) -> list[str]:
    return sorted(re.sub(r"[\s`]", "", label).replace('"', "'").split(":"))
