"""The families that have a link."""

from typing import Any, ClassVar, Self

import jax

from jaxglm.backend import Array, may_be_true, xp
from jaxglm.basics import estimable, listed
from jaxglm.families.abilities import Barrier, Cumulants, LocalOptima, NullModel, Sampler, Separable
from jaxglm.families.base import Family
from jaxglm.links import LINKS, BaseLink, Identity, as_link


class WithLink(Family):
    """A family that has a link."""

    default_link: ClassVar[str] = "log"
    concordant_link: ClassVar[str | None] = None

    def __init__(self, link: str | BaseLink | None = None, *, dispersion: Any = None) -> None:
        self.link = as_link(self.default_link if link is None else link)
        super().__init__(dispersion)

    @property
    def concordance(self) -> float | None:
        return 1 if self.link.name == self.concordant_link else None

    def read_first(self, value: Any, name: str) -> Any:
        """A parameter of the family, which its constructor takes where the other families take their link."""
        if isinstance(value, BaseLink) or (isinstance(value, str) and value in LINKS):
            raise ValueError(f"{type(self).__name__} takes its {name} first. For the link, write link={value!r}.")
        return estimable(value, name)

    def argument(self, name: str) -> Any:
        return self.link.name if name == "link" and self.link.name in LINKS else super().argument(name)

    def bind(self, y: jax.ShapeDtypeStruct) -> Self:
        return self._replace(link=self.link.hoist(y))

    def depth(self, like: Array) -> float:
        return self.link.depth(like)

    def require_probabilities(self) -> None:
        """Raise for a built-in link whose means are not all between 0 and 1."""
        if self.link.name in LINKS and not (self.link.positive and self.link.below_one):
            choices = listed(name for name, link in LINKS.items() if link.positive and link.below_one)
            raise ValueError(f"{type(self).__name__} needs a link for probabilities, {choices}, not {self.link!r}.")


class LinkedFamily(WithLink, Separable, Barrier, LocalOptima, NullModel, Cumulants, Sampler):
    """A family whose mean is its link's function of η, and unless it says otherwise is positive."""

    canonical_link: ClassVar[str | None] = None
    #: The links, besides the canonical one, under which the loss is convex in η.
    convex_links: ClassVar[tuple[str, ...]] = ()

    @property
    def canonical(self) -> bool:
        return self.link.name == self.canonical_link

    @property
    def convex(self) -> bool:
        return self.canonical or self.link.name in self.convex_links

    @property
    def multiplicative(self) -> bool:
        return self.link.name == "log"

    @property
    def bounded(self) -> bool:
        return not self.link.positive

    def interior(self, mean: Array) -> Array:
        """The average response, or where that is on the edge of the means, a mean inside."""
        return xp.where(mean > 0, mean, 1)

    def guess(self, y: Array, weights: Array) -> Array:
        eta = self.link.predictor(self.interior((weights * y).sum()))
        if not may_be_true(~xp.isfinite(eta)):
            return eta
        # Under a link that can't give this mean, such as the log of a negative one, start from the size of y.
        size = (weights * xp.abs(y)).sum()
        return xp.where(xp.isfinite(eta), eta, xp.nan_to_num(self.link.predictor(size), posinf=1, neginf=0))

    @property
    def has_local_optima(self) -> bool:
        return not self.convex and self.link.name != "custom"

    def glm_start(self, y: Array, weights: Array) -> Array:
        return self.link.predictor(self.starting_mean(y, weights))

    def starting_mean(self, y: Array, weights: Array) -> Array:
        """R's `mustart`."""
        return y

    def null_model(self, y: Array, weights: Array) -> tuple[Family, Array]:
        return self._replace(link=Identity()), self.interior((weights * y).sum())

    @property
    def has_cumulants(self) -> bool:
        return self.canonical_link is not None and (self.scalable or not self.estimates_dispersion)

    def in_natural_form(self, eta: Array) -> tuple[Family, Array]:
        if self.canonical or self.canonical_link is None:
            return self, eta
        link, depth = as_link(self.canonical_link), 2 * self.depth(eta)
        natural = link.predictor(self.link.mean(eta))
        # A mean at the end of its range has an infinite natural parameter.
        return self._replace(link=link), xp.where(xp.isinf(natural), xp.sign(natural) * depth, natural)

    def margins(self, y: Array, baseline: Array) -> tuple[Array, Array]:
        # The loss falls for ever towards an end of the link's range if y lies at that end or beyond.
        ends = self.link.limits(baseline)
        falls, rises = (xp.isfinite(end) & (xp.sign(end - self.link.mean(baseline)) * (y - end) >= 0) for end in ends)
        return xp.where(falls, -1, 1).astype(y.dtype)[:, None, None], (falls | rises)[:, None]

    def barrier(self, eta: Array) -> Array:
        return self.link.barrier(eta)

    def row_mean(self, eta: Array) -> Array:
        return self.link.mean(eta)

    def row_information(self, eta: Array, y: Array) -> Array:
        # The curvature is linear in y, so its expectation is its value at the mean.
        return super().row_information(eta, self.link.mean(eta))
