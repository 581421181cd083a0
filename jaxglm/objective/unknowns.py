"""The numbers beside the coefficients that a fit estimates: a family's φ, then the logarithms ρ of strengths."""

from typing import Any

from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.autodiff import stop_gradient
from jaxglm.basics.pytree import Node
from jaxglm.families.numbers import Places, with_numbers
from jaxglm.objective.passes import Objective
from jaxglm.penalties import Penalty


class Unknowns(Node):
    """Attributes:
    places: Those of φ in the family.
    limits: (m + J, 3): each one's start and bounds. A start of NaN is still to be guessed.
    parts: For each of the J strengths, its penalty's matrix (P, P) at strength 1.
    ranks: (J,), theirs.
    fixed: The matrix of the penalties whose strength was given, if there are any beside those.
    fixed_rank: Its rank.
    """

    static = ("places",)

    def __init__(self, places: Places, limits: Array) -> None:
        self.places, self.limits = places, limits
        self.parts: tuple[Array, ...] = ()
        self.ranks: Array = None
        self.fixed: Array = None
        self.fixed_rank: Array = None

    @property
    def n_numbers(self) -> int:
        """m."""
        return len(self.limits) - len(self.parts)

    def with_strengths(self, penalty: Penalty, *arguments: Any) -> "Unknowns":
        """These and a penalty's. The `arguments` are those of its `quadratic`."""
        estimated = [part for part in penalty.summands if part.estimates_strength]
        given = [part for part in penalty.summands if not part.estimates_strength]
        parts = tuple(part._replace(alpha=1.0).quadratic(*arguments) for part in estimated)
        fixed = [part.quadratic(*arguments) for part in given]
        limits = xp.log(xp.maximum(xp.stack([vars(part)["alpha"].limits() for part in estimated]), 0))
        limits = xp.asarray(limits, parts[0])
        return self._replace(
            limits=limits if self.limits is None else xp.concatenate([self.limits, limits]),
            parts=parts,
            ranks=xp.stack([part.rank(stop_gradient(matrix)) for part, matrix in zip(estimated, parts)]),
            fixed=sum(fixed) if fixed else None,
            fixed_rank=sum(part.rank(stop_gradient(matrix)) for part, matrix in zip(given, fixed)),
        )

    def strengths(self, values: Array) -> Array:
        return xp.exp(values[self.n_numbers :])

    def put(self, objective: Objective, values: Array) -> Objective:
        """The objective at these values of them."""
        if self.places:
            objective = objective._replace(family=with_numbers(objective.family, self.places, values))
        if not self.parts:
            return objective
        terms = (strength * part for strength, part in zip(self.strengths(values), self.parts))
        return objective._replace(penalty=sum(terms, 0 if self.fixed is None else self.fixed))
