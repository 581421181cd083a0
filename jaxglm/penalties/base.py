"""What a penalty tells the objective."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from jaxglm.algebra import Design, QuadraticForm, Scaling
from jaxglm.backend import Array, epsilon, xp
from jaxglm.backend.autodiff import safe_sqrt
from jaxglm.basics import Estimate, Setting, Term, Terms, estimable, known_or, number, unlabelled
from jaxglm.basics.by_name import keys_of, places


class Shrinkage(NamedTuple):
    """Σ l1ⱼ|θⱼ| plus a quadratic form, in the standardised design's coefficients."""

    l1: Array
    """(P,)."""
    quadratic: QuadraticForm | None
    """Its blocks touch only columns without an ℓ₁ term."""

    @property
    def ridge(self) -> Array:
        """(P,)."""
        return xp.zeros_like(self.l1) if self.quadratic is None else self.quadratic.ridge

    @property
    def blocks(self) -> QuadraticForm | None:
        """The quadratic form without its `ridge`."""
        own = self.quadratic
        return own._replace(ridge=xp.zeros_like(self.l1)) if own is not None and own.blocks else None

    def smooth_gradient(self, theta: Array) -> Array:
        """That of the quadratic form, at θ (P, K)."""
        return xp.zeros_like(theta) if self.quadratic is None else self.quadratic.times(theta)

    def value(self, theta: Array) -> Array:
        return (self.l1[:, None] * xp.abs(theta) + theta * self.smooth_gradient(theta) / 2).sum()

    def take(self, index: Array) -> "Shrinkage":
        """That of some columns. The others must be zero, or untouched by any block."""
        return Shrinkage(self.l1[index], self.quadratic and self.quadratic.take(index))


class Penalty(Setting):
    """A term added to the weighted mean of half the unit deviance. It never touches the intercept."""

    #: The name of the method that fits it, among those in `optimum/methods`.
    method: Any = "smooth"
    #: Whether it draws coefficients towards zero, which biases them, and determines those that the data don't.
    shrinks: ClassVar[bool] = True
    #: Whether it shrinks a factor's levels alike, so that none is made the reference.
    keeps_levels: ClassVar[bool] = False

    @property
    def selects(self) -> bool:
        """Whether it has an ℓ₁ part, which selects columns. It is then asked for its `shrinkage` alone."""
        return self.method == "working set"

    @property
    def coding(self) -> str:
        """How it fixes a redundant η. A quadratic penalty is least when each column's coefficients sum to zero."""
        return "free" if self.selects else "centred"

    @property
    def kind(self) -> str:
        """The name of the library's penalty that it is, or derives from."""
        own = [kind for kind in type(self).__mro__ if kind.__module__.startswith("jaxglm.") and kind is not Penalty]
        return (own[0] if issubclass(own[0], Penalty) else type(self)).__name__

    @property
    def summands(self) -> list["Penalty"]:
        """The penalties that it is the sum of, each on columns of its own."""
        return [self]

    @property
    def estimates_strength(self) -> bool:
        return any(isinstance(getattr(part, "alpha", None), Estimate) for part in self.summands)

    def map(self, function: Callable[[Any], Any]) -> "Penalty":
        """The sum of what a function makes of each of the `summands`, in order."""
        return function(self)

    def rank(self, form: QuadraticForm) -> Array:
        """That of its `quadratic`."""
        return (form.diagonal() > 0).sum(dtype=form.ridge.dtype)

    def whole_terms(self, sizes: Mapping[str, int]) -> set[str]:
        """The labels of the terms that keep all their levels, given how many columns each would then have."""
        return set(sizes) if self.keeps_levels else set()

    def keeps_levels_of(self, size: int) -> bool:
        """The same, where it is the penalty of one term alone."""
        return self.keeps_levels

    @property
    def needs_terms(self) -> bool:
        """Whether `by_position` has anything to do."""
        return getattr(self, "labels", None) is not None

    def by_position(self, terms: Terms) -> Self:
        """This penalty, with any labelled numbers in the order of the design's columns."""
        return self

    def on_term(self, term: Term, terms: Terms) -> Self:
        """This penalty on one term's columns, as a penalty on them all."""
        raise ValueError(f"{self!r} is for a whole model, so pass it by itself.")

    def spared(self, terms: Terms) -> list[str]:
        """The terms that it is known to leave alone."""
        return []

    def for_path(self) -> Self:
        """The penalty that a path's strengths multiply."""
        if not hasattr(self, "alpha"):
            raise ValueError(f"A path needs a penalty with a strength, such as Lasso() or Ridge(), not {self!r}.")
        return self._replace(alpha=np.ones(()))

    @property
    def reaches_all(self) -> bool:
        """Whether a positive strength is certain to penalise every column but the intercept."""
        return False

    def shrinkage(self, design: Design, scaling: Scaling, weights: Array) -> Shrinkage:
        return Shrinkage(xp.zeros_like(scaling.scale), self.quadratic(design, scaling, weights))

    def check_columns(self, n_columns: int) -> None:
        """Raise unless this penalty suits a design with so many columns, not counting the intercept."""

    def quadratic(self, design: Design, scaling: Scaling, weights: Array) -> QuadraticForm | None:
        """The penalty in the standardised design's coefficients, under the rows' weights (n,)."""
        raise TypeError(
            f"{type(self).__name__} defines no penalty. A subclass of Penalty gives `quadratic`, or with an ℓ₁ part "
            "gives `shrinkage` and names its `method`. For a matrix of your own, use Quadratic. For any other "
            "function, add it to jaxglm.loss and minimise that with an optimiser of your own."
        )


def read_strength(alpha: Any) -> Any:
    """The alpha of a quadratic penalty."""
    if isinstance(alpha, Estimate):
        limits = alpha.limits()
        if limits.shape != (3,) or (isinstance(limits, np.ndarray) and (limits[[0, 2]] <= 0).any()):
            raise ValueError(f"A strength is one positive number, which {alpha!r} does not stand for.")
    return estimable(alpha, "alpha")


class ColumnPenalty(Penalty):
    """A penalty that is a sum over the coefficients."""

    _static, keeps_levels = ("standardize", "labels"), True
    ranks: ClassVar = {"factors": 1}
    labels: tuple[str, ...] | None = None

    def __init__(self, alpha: Any = 1.0, *, factors: Any = None, standardize: bool = False) -> None:
        if alpha is None:
            raise ValueError("alpha must be a number. To have it chosen, use fit_cv.")
        self.labels = keys_of(factors)
        if isinstance(factors, Mapping):
            self.factors = number(list(factors.values()), "factors").T
        else:
            self.factors = unlabelled(number(factors, "factors"))
        self.alpha = number(alpha, "alpha") if self.selects else read_strength(alpha)
        self.standardize = bool(standardize)
        self.check()

    def argument(self, name: str) -> Any:
        if name == "factors" and self.labels is not None:
            return dict(zip(self.labels, self.factors.T))
        return super().argument(name)

    def by_position(self, terms: Terms) -> Self:
        if self.labels is None:
            return self
        order = places(self.labels, terms.names, "factors", terms.groups)
        factors = self.factors if order is None else xp.where(order < 0, 1, self.factors[..., order])
        return self._replace(factors=factors, labels=None)

    def on_term(self, term: Term, terms: Terms) -> Self:
        own, size = self.by_position(Terms.of_columns(terms.names_of(term))), len(term.columns)
        factors = np.ones(size) if own.factors is None else own.factors
        if factors.shape[-1:] != (size,):
            raise ValueError(f"factors has shape {factors.shape}, but the term has {size} columns.")
        after = len(terms.names) - term.columns.stop
        return own._replace(factors=xp.pad(factors, term.columns.start, after, axis=factors.ndim - 1))

    def spared(self, terms: Terms) -> list[str]:
        factors = self.by_position(terms).factors
        if not isinstance(factors, np.ndarray) or factors.shape != (len(terms.names),):
            return []
        return [label for label, term in terms.by_label.items() if not factors[term.columns].any()]

    @property
    def reaches_all(self) -> bool:
        return self.factors is None and not self.standardize

    def rules(self) -> dict[str, Any]:
        numbers = {"alpha": known_or(self.alpha, 1), "factors": known_or(self.factors, 1)}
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
