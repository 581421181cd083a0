"""What a penalty tells the objective."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from jaxglm.algebra.designs import Design, Scaling
from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.autodiff import safe_sqrt
from jaxglm.basics.naming import keys_of, places
from jaxglm.basics.precision import epsilon
from jaxglm.basics.pytree import Setting, number, unlabelled


class Shrinkage(NamedTuple):
    """Σ l1ⱼ|θⱼ| + l2ⱼθⱼ²/2, in the standardised design's coefficients. Each is (P,)."""

    l1: Array
    l2: Array | None


class Penalty(Setting):
    """A term added to the weighted mean of half the unit deviance. It never touches the intercept."""

    #: Whether it has an ℓ₁ part, which selects columns, and so gives a `shrinkage` in place of a `quadratic`.
    selects: ClassVar[bool] = False
    #: Whether it draws coefficients towards zero, which biases them, and determines those that the data don't.
    shrinks: ClassVar[bool] = True
    #: Whether it shrinks a factor's levels alike, so that none is made the reference.
    keeps_levels: ClassVar[bool] = False

    @property
    def coding(self) -> str:
        """How it fixes a redundant η. A quadratic penalty is least when each column's coefficients sum to zero."""
        return "free" if self.selects else "centred"

    @property
    def kind(self) -> str:
        """The name of the library's penalty that it is, or derives from."""
        own = [kind for kind in type(self).__mro__ if kind.__module__.startswith("jaxglm.") and kind is not Penalty]
        return (own[0] if issubclass(own[0], Penalty) else type(self)).__name__

    def by_position(self, names: Sequence[str], terms: Mapping[str, list[str]]) -> Self:
        """This penalty, with any labelled numbers in the order of the design's columns."""
        return self

    def spared(self, names: Sequence[str], terms: Mapping[str, list[str]]) -> list[str]:
        """The terms that it is known to leave alone."""
        return []

    @property
    def reaches_all(self) -> bool:
        """Whether a positive strength is certain to penalise every column but the intercept."""
        return False

    def shrinkage(self, design: Design, scaling: Scaling, weights: Array) -> Shrinkage | None:
        return None

    def check_columns(self, n_columns: int) -> None:
        """Raise unless this penalty suits a design with so many columns, not counting the intercept."""

    def quadratic(self, design: Design, scaling: Scaling, weights: Array) -> Array | None:
        """M, (P, P), where the penalty's smooth part is ½θᵀMθ in the standardised design's coefficients."""
        return None


class ColumnPenalty(Penalty):
    """A penalty that is a sum over the coefficients."""

    static, keeps_levels = ("standardize", "labels"), True
    ranks: ClassVar = {"factors": 1}
    labels: tuple[str, ...] | None = None

    def __init__(self, alpha: Any = 1.0, *, factors: Any = None, standardize: bool = False) -> None:
        self.labels = keys_of(factors)
        self.factors = number(list(factors.values())).T if isinstance(factors, Mapping) else unlabelled(number(factors))
        self.alpha, self.standardize = number(alpha), bool(standardize)
        self.check()

    def argument(self, name: str) -> Any:
        if name == "factors" and self.labels is not None:
            return dict(zip(self.labels, self.factors.T))
        return super().argument(name)

    def by_position(self, names: Sequence[str], terms: Mapping[str, list[str]]) -> Self:
        if self.labels is None:
            return self
        order = places(self.labels, names, "factors", terms)
        factors = self.factors if order is None else xp.where(order < 0, 1, self.factors[..., order])
        return self._replace(factors=factors, labels=None)

    def spared(self, names: Sequence[str], terms: Mapping[str, list[str]]) -> list[str]:
        factors = self.by_position(names, terms).factors
        if not isinstance(factors, np.ndarray) or factors.shape != (len(names),):
            return []
        reached = {name for name, factor in zip(names, factors) if factor}
        return [term for term, columns in terms.items() if reached.isdisjoint(columns)]

    @property
    def reaches_all(self) -> bool:
        return self.factors is None and not self.standardize

    def rules(self) -> dict[str, Any]:
        numbers = {"alpha": self.alpha, "factors": 1 if self.factors is None else self.factors}
        return {f"{name} must be finite and not negative": (x >= 0) & (x < np.inf) for name, x in numbers.items()}

    def check_columns(self, n_columns: int) -> None:
        if self.factors is not None and self.factors.shape != (n_columns,):
            raise ValueError(
                f"factors has shape {self.factors.shape}, but X has {n_columns} columns. "
                "Give one factor for each column, or level of one, and none for the intercept; or name them in a dict."
            )

    def strengths(self, design: Design, scaling: Scaling, weights: Array) -> tuple[Array, Array]:
        """For each standardised column: alpha times its factor, and the penalised quantity per unit of θ."""
        factors = xp.ones_like(scaling.scale[scaling.intercept :]) if self.factors is None else self.factors
        units = scaling.scale
        if self.standardize:
            # What rounding leaves of a constant column's variance must not count as a penalty.
            mean, variance = design.moments(weights)
            units = safe_sqrt(xp.where(variance > (64 * epsilon(mean) * mean) ** 2, variance, 0))
        return self.alpha * xp.pad(factors, int(scaling.intercept), 0), units
