"""Links, each given by its inverse: the mean as a function of η."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxglm.basics import special
from jaxglm.basics.autodiff import derivative, times
from jaxglm.basics.precision import epsilon
from jaxglm.basics.pytree import Function, Node


class BaseLink(Node):
    """The mean and its logarithms, element by element. A logarithm is NaN where η leaves its domain."""

    name: ClassVar[str]
    #: Whether every η gives a mean above 0, and whether every η gives one below 1.
    positive: ClassVar[bool] = False
    below_one: ClassVar[bool] = False
    #: Whether log μ and log(1 − μ) are finite for every finite η.
    finite_logs: ClassVar[tuple[bool, bool]] = False, False

    def mean(self, eta: Array) -> Array:
        raise NotImplementedError

    def log_mean(self, eta: Array) -> Array:
        """log μ."""
        return jnp.log(self.mean(eta))

    def log_complement(self, eta: Array) -> Array:
        """log(1 − μ)."""
        return jnp.log1p(-self.mean(eta))

    def times_log_mean(self, factor: Array, eta: Array) -> Array:
        """factor·log μ, which is 0 for a factor of 0."""
        return factor * self.log_mean(eta) if self.finite_logs[0] else times(factor, self.log_mean, eta)

    def times_log_complement(self, factor: Array, eta: Array) -> Array:
        return factor * self.log_complement(eta) if self.finite_logs[1] else times(factor, self.log_complement, eta)

    def predictor(self, mean: Array) -> Array:
        """The η that gives this mean: the link itself."""
        raise NotImplementedError

    def limits(self, like: Array) -> tuple[Any, Any]:
        """The mean as η falls and as it rises without bound."""
        return self.mean(jnp.full_like(like, -jnp.inf)), self.mean(jnp.full_like(like, jnp.inf))

    def barrier(self, eta: Array) -> Array:
        """A function that rises without bound where the mean stops being positive."""
        return jnp.zeros_like(eta) if self.positive else -self.log_mean(eta)

    def depth(self, like: Array) -> float:
        """How far η must go for the mean to reach its limit, to rounding."""
        return -math.log(epsilon(like))

    def hoist(self, eta: Any) -> "BaseLink":
        return self

    def __repr__(self) -> str:
        return repr(self.name)


class Identity(BaseLink):
    name = "identity"

    def mean(self, eta: Array) -> Array:
        return eta

    def predictor(self, mean: Array) -> Array:
        return mean


class Log(BaseLink):
    name, positive = "log", True
    finite_logs = True, False

    def mean(self, eta: Array) -> Array:
        return jnp.exp(eta)

    def log_mean(self, eta: Array) -> Array:
        return eta

    def log_complement(self, eta: Array) -> Array:
        return special.log1mexp(eta)

    def predictor(self, mean: Array) -> Array:
        return jnp.log(mean)


class Logit(BaseLink):
    name, positive, below_one = "logit", True, True
    finite_logs = True, True

    def mean(self, eta: Array) -> Array:
        return special.logistic_pair(eta)[0]

    def log_mean(self, eta: Array) -> Array:
        return special.log_logistic_pair(eta)[0]

    def log_complement(self, eta: Array) -> Array:
        return special.log_logistic_pair(eta)[1]

    def predictor(self, mean: Array) -> Array:
        return jnp.log(mean) - jnp.log1p(-mean)


class Probit(BaseLink):
    name, positive, below_one = "probit", True, True
    finite_logs = True, True

    def mean(self, eta: Array) -> Array:
        return jax.scipy.special.ndtr(eta)

    def log_mean(self, eta: Array) -> Array:
        return special.log_ndtr(eta)

    def log_complement(self, eta: Array) -> Array:
        return special.log_ndtr(-eta)

    def predictor(self, mean: Array) -> Array:
        return jax.scipy.special.ndtri(mean)


class CLogLog(BaseLink):
    name, positive, below_one = "cloglog", True, True

    def _rate(self, eta: Array) -> Array:
        # Past η = 7, exp(−exp η) and its derivatives are zero in float64, while exp η goes on to overflow.
        return jnp.exp(jnp.where(eta > 7, 7, eta))

    def mean(self, eta: Array) -> Array:
        return -special.expm1(-self._rate(eta))

    def log_mean(self, eta: Array) -> Array:
        rate = self._rate(eta)
        small = rate < 0.2
        u = jnp.where(small, rate, 0)
        series = special.polynomial([0, 1 / 24, -1 / 2880, 1 / 181440, -1 / 9676800, 1 / 479001600], u**2) - u / 2
        return jnp.where(small, eta + series, special.log1mexp(-jnp.where(small, 1, rate)))

    def log_complement(self, eta: Array) -> Array:
        return -jnp.exp(eta)

    def predictor(self, mean: Array) -> Array:
        return jnp.log(-jnp.log1p(-mean))


class Cauchit(BaseLink):
    name, positive, below_one = "cauchit", True, True
    finite_logs = True, True

    def mean(self, eta: Array) -> Array:
        return jnp.arctan2(1, -eta) / jnp.pi

    def log_mean(self, eta: Array) -> Array:
        smaller = self.mean(jnp.where(eta < 0, eta, -eta))
        return jnp.where(eta < 0, jnp.log(smaller), jnp.log1p(-smaller))

    def log_complement(self, eta: Array) -> Array:
        return self.log_mean(-eta)

    def predictor(self, mean: Array) -> Array:
        return -1 / jnp.tan(jnp.pi * mean)

    def depth(self, like: Array) -> float:
        # The tail falls only as 1/η, and a larger η would round away the other parameters' share of it.
        return epsilon(like) ** -0.5


class Inverse(BaseLink):
    name = "inverse"
    depth = Cauchit.depth

    def mean(self, eta: Array) -> Array:
        return 1 / eta

    def log_mean(self, eta: Array) -> Array:
        return -jnp.log(eta)

    def predictor(self, mean: Array) -> Array:
        return 1 / mean

    def limits(self, like: Array) -> tuple[Any, Any]:
        return jnp.nan, 0.0

    def barrier(self, eta: Array) -> Array:
        return -jnp.log(eta)


class Sqrt(BaseLink):
    name = "sqrt"

    def mean(self, eta: Array) -> Array:
        return eta**2

    def log_mean(self, eta: Array) -> Array:
        return 2 * jnp.log(eta)

    def predictor(self, mean: Array) -> Array:
        return jnp.sqrt(mean)

    def limits(self, like: Array) -> tuple[Any, Any]:
        return jnp.nan, jnp.inf


class Link(BaseLink):
    """A link of your own.

    Args:
        inverse: The mean as a monotonic function of one η, written with `jax.numpy`.

    Examples:
        >>> import jax, jaxglm
        >>> jaxglm.Poisson(link=jaxglm.Link(jax.nn.softplus))
        Poisson(link=Link(softplus), dispersion=1)
    """

    name = "custom"

    def __init__(self, inverse: Callable[[Array], Array]) -> None:
        self.inverse = Function(inverse)

    def mean(self, eta: Array) -> Array:
        return jnp.vectorize(self.inverse.__call__)(eta)

    def predictor(self, mean: Array) -> Array:
        # Newton's method from the best of a wide grid, keeping only the steps that come closer.
        powers = 2.0 ** jnp.arange(-40, 41, dtype=mean.dtype)
        grid, fractions = jnp.concatenate([powers, jnp.zeros(1, mean.dtype), -powers]), powers[20:41]

        def best(etas: Array) -> Array:
            return etas[jnp.nanargmin(jnp.abs(self.mean(etas) - mean))]

        def improve(_: int, eta: Array) -> Array:
            step = (mean - self.mean(eta)) / derivative(self.mean)(eta)
            return best(jnp.append(eta, eta + fractions * step))

        return jax.lax.fori_loop(0, 40, improve, best(grid))

    def limits(self, like: Array) -> tuple[Any, Any]:
        # The farthest point at which the user's formula still gives a number.
        distances = jnp.array([30, 700, 1e30], like.dtype)
        ends = [self.mean(sign * distances) for sign in (-1, 1)]
        low, high = (means[jnp.where(jnp.isnan(means), 0, jnp.arange(3)).max()] for means in ends)
        return low, high

    def hoist(self, eta: Any) -> BaseLink:
        return self.replace(inverse=self.inverse.hoist(eta))

    def __repr__(self) -> str:
        return f"Link({self.inverse!r})"


LINKS = {link.name: link for link in (Identity, Log, Logit, Probit, CLogLog, Cauchit, Inverse, Sqrt)}


def as_link(link: str | BaseLink) -> BaseLink:
    if isinstance(link, BaseLink):
        return link
    if not isinstance(link, str) or link not in LINKS:
        raise ValueError(f"Unknown link {link!r}. Choose one of {', '.join(LINKS)}, or pass Link(inverse).")
    return LINKS[link]()
