"""The families whose mean is a link's function of one η."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxglm.families.base import Family
from jaxglm.links import BaseLink, Identity, as_link


class LinkedFamily(Family):
    """A family with a link, and unless it says otherwise a positive mean."""

    default_link: ClassVar[str] = "log"
    canonical_link: ClassVar[str | None] = None
    #: The links, besides the canonical one, under which the loss is convex in η.
    convex_links: ClassVar[tuple[str, ...]] = ()

    concordant_link: ClassVar[str | None] = None

    def __init__(self, link: str | BaseLink | None = None, *, dispersion: Any = None) -> None:
        self.link = as_link(self.default_link if link is None else link)
        super().__init__(dispersion)

    @property
    def canonical(self) -> bool:
        return self.link.name == self.canonical_link

    @property
    def convex(self) -> bool:
        return self.canonical or self.link.name in self.convex_links

    @property
    def concordance(self) -> float | None:
        return 1 if self.link.name == self.concordant_link else None

    @property
    def bounded(self) -> bool:
        return not self.link.positive

    def bind(self, y: jax.ShapeDtypeStruct) -> Self:
        return self.replace(link=self.link.hoist(y))

    def interior(self, mean: Array) -> Array:
        """The average response, or where that is on the edge of the means, a mean inside."""
        return jnp.where(mean > 0, mean, 1)

    def guess(self, y: Array, weights: Array) -> Array:
        mean = self.interior((weights * y).sum())
        eta = self.link.predictor(mean)
        # Under a link that can't give this mean, such as the log of a negative one, start from the size of y.
        size = (weights * jnp.abs(y)).sum()
        return jnp.where(jnp.isfinite(eta), eta, jnp.nan_to_num(self.link.predictor(size), posinf=1, neginf=0))

    def null_model(self, y: Array, weights: Array) -> tuple[Family, Array]:
        return self.replace(link=Identity()), self.interior((weights * y).sum())

    def margins(self, y: Array, anchor: Array) -> tuple[Array, Array]:
        # The loss falls for ever towards an end of the link's range if y lies at that end or beyond.
        ends = self.link.limits(anchor)
        falls, rises = (jnp.isfinite(end) & (jnp.sign(end - self.link.mean(anchor)) * (y - end) >= 0) for end in ends)
        return jnp.where(falls, -1, 1).astype(y.dtype).reshape(1, 1), (falls | rises).reshape(1)

    def depth(self, like: Array) -> float:
        return self.link.depth(like)

    def barrier(self, eta: Array) -> Array | None:
        return self.link.barrier(eta) if self.bounded else None

    def row_mean(self, eta: Array) -> Array:
        return self.link.mean(eta)

    def row_information(self, eta: Array, y: Array) -> Array:
        # The curvature is linear in y, so its expectation is its value at the mean.
        return jax.hessian(self.loss)(eta, self.link.mean(eta))
