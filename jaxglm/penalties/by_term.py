"""What a dict of penalties becomes."""

import operator
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any, Self

from jaxglm.algebra import Design, QuadraticForm, Scaling
from jaxglm.backend import Array
from jaxglm.basics import Terms, find_labels
from jaxglm.penalties.base import Penalty, Shrinkage


class ByTerm(Penalty):
    """The sum of a penalty for each of some terms. They are its `parts`, in the order of `keys`."""

    _static, needs_terms = ("keys",), True

    def __init__(self, penalties: Mapping[Any, Penalty]) -> None:
        self.keys = tuple(penalties)
        for i, (key, penalty) in enumerate(penalties.items()):
            if not isinstance(penalty, Penalty):
                raise TypeError(f"penalty[{key!r}] must be an object such as jaxglm.Ridge(0.1), not {penalty!r}.")
            setattr(self, f"part{i}", penalty)

    @property
    def parts(self) -> dict[str, Penalty]:
        return {name: getattr(self, name) for name in map("part{}".format, range(len(self.keys)))}

    @property
    def summands(self) -> list[Penalty]:
        return list(self.parts.values())

    def map(self, function: Callable[[Any], Any]) -> Penalty:
        return self._replace(**{name: function(part) for name, part in self.parts.items()})

    def _labelled(self, labels: Mapping[str, Any]) -> dict[str, Penalty]:
        return dict(zip(find_labels(self.keys, labels, "penalty"), self.parts.values()))

    @property
    def method(self) -> str:
        return next((part.method for part in self.summands if part.method != Penalty.method), Penalty.method)

    @property
    def kind(self) -> str:
        return " and ".join(dict.fromkeys(part.kind for part in self.parts.values()))

    def whole_terms(self, sizes: Mapping[str, int]) -> set[str]:
        return {label for label, part in self._labelled(sizes).items() if part.keeps_levels_of(sizes[label])}

    def by_position(self, terms: Terms) -> Self:
        placed = {}
        for name, (label, part) in zip(self.parts, self._labelled(terms.by_label).items()):
            try:
                placed[name] = part.on_term(terms.by_label[label], terms)
            except ValueError as error:
                raise ValueError(f"The penalty does not suit the term {label!r}. {error}") from None
        return self._replace(**placed)

    def spared(self, terms: Terms) -> list[str]:
        reached = self._labelled(terms.by_label)
        return [label for label in terms.by_label if label not in reached]

    def for_path(self) -> Self:
        return self

    def rules(self) -> dict[str, Any]:
        parts = zip(self.keys, self.parts.values())
        return {f"for {key!r}, {rule}": holds for key, part in parts for rule, holds in part.rules().items()}

    def check(self) -> None:
        """Each part has its own."""

    def shrinkage(self, design: Design, scaling: Scaling, weights: Array) -> Shrinkage:
        return Shrinkage(*map(_total, zip(*(part.shrinkage(design, scaling, weights) for part in self.parts.values()))))

    def quadratic(self, design: Design, scaling: Scaling, weights: Array) -> QuadraticForm:
        return _total(part.quadratic(design, scaling, weights) for part in self.parts.values())

    def __repr__(self) -> str:
        return repr(dict(zip(self.keys, self.parts.values())))


def _total(terms: Iterable[Any]) -> Any:
    given = [term for term in terms if term is not None]
    return reduce(operator.add, given) if given else None


def read_penalty(penalty: Any) -> Penalty | None:
    """The argument `penalty=`."""
    if isinstance(penalty, Mapping):
        given = {key: part for key, part in penalty.items() if part is not None}
        return ByTerm(given) if given else None
    if not isinstance(penalty, Penalty | None):
        raise TypeError(f"penalty must be an object such as jaxglm.Ridge(0.1), or a dict by term, not {penalty!r}.")
    return penalty
