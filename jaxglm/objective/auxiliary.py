"""The auxiliary parameters: what a fit estimates beside the coefficients."""

from functools import reduce
from operator import add
from typing import Any

from jaxglm.algebra import QuadraticForm
from jaxglm.backend import Array, xp
from jaxglm.backend.autodiff import stop_gradient
from jaxglm.basics import Node
from jaxglm.families.estimated import Places, is_joint, with_parameters
from jaxglm.objective.objective import Objective
from jaxglm.penalties import Penalty


class Auxiliary(Node):
    """One vector: the m parameters φ of the family, then the logarithms ρ of J strengths of the penalty.

    Attributes:
        places: Those of φ in the family.
        limits: (m + J, 3): each one's start and bounds. A start of NaN is still to be guessed.
        joint: Whether φ shares a covariance with the coefficients. If not, it is orthogonal to them, as a dispersion
            is: it can't run off or leave the loss's domain, and takes none of their degrees of freedom.
        n_held: So many of the first of φ stay at their start, since the intercept is fitted in their place.
        parts: For each strength, its penalty at strength 1.
        ranks: (J,), theirs.
        fixed: The penalties whose strength was given.
        fixed_rank: The sum of their ranks.
    """

    _static = ("places", "joint", "n_held")

    def __init__(self, family: Any, places: Places, limits: Array) -> None:
        self.places, self.limits = places, limits
        self.joint, self.n_held = is_joint(family, places), int(bool(places) and family.has_intercept)
        self.parts: tuple[QuadraticForm, ...] = ()
        self.fixed: tuple[QuadraticForm, ...] = ()
        self.ranks: Array = None
        self.fixed_rank: Array = None

    @property
    def n_family(self) -> int:
        """m."""
        return len(self.limits) - len(self.parts)

    def with_strengths(self, penalty: Penalty, *arguments: Any) -> "Auxiliary":
        """These and a penalty's. The `arguments` are those of its `quadratic`."""
        estimated = [part for part in penalty.summands if part.estimates_strength]
        given = [part for part in penalty.summands if not part.estimates_strength]
        parts: Any = tuple(part._replace(alpha=1.0).quadratic(*arguments) for part in estimated)
        fixed = tuple(part.quadratic(*arguments) for part in given)
        limits = xp.log(xp.maximum(xp.stack([vars(part)["alpha"].limits() for part in estimated]), 0))
        limits = xp.asarray(limits, parts[0].ridge)
        return self._replace(
            limits=limits if self.limits is None else xp.concatenate([self.limits, limits]),
            parts=parts,
            ranks=xp.stack([part.rank(stop_gradient(form)) for part, form in zip(estimated, parts)]),
            fixed=fixed,
            fixed_rank=sum(part.rank(stop_gradient(form)) for part, form in zip(given, fixed)),
        )

    def strengths(self, values: Array) -> Array:
        return xp.exp(values[self.n_family :])

    def penalties(self, values: Array) -> list[QuadraticForm]:
        """The `parts` at their strengths."""
        return [part.scaled(strength) for strength, part in zip(self.strengths(values), self.parts)]

    def put(self, objective: Objective, values: Array) -> Objective:
        """The objective at these values of them."""
        if self.places:
            objective = objective._replace(family=with_parameters(objective.family, self.places, values))
        if not self.parts:
            return objective
        return objective._replace(penalty=reduce(add, [*self.penalties(values), *self.fixed]))
