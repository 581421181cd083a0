"""Links, each given by its inverse: the mean as a function of η.

Pickled estimators name this module, so it must keep its place.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np

from jaxglm.backend import Array, epsilon, until_done, xp
from jaxglm.backend.autodiff import derivative, times
from jaxglm.backend.kernels import over_rows
from jaxglm.basics import Function, Node, special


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
        return xp.log(self.mean(eta))

    def log_complement(self, eta: Array) -> Array:
        """log(1 − μ)."""
        return xp.log1p(-self.mean(eta))

    def logs(self, eta: Array) -> tuple[Array, Array]:
        """Both logarithms."""
        return self.log_mean(eta), self.log_complement(eta)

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
        return self.mean(xp.full_like(like, -xp.inf)), self.mean(xp.full_like(like, xp.inf))

    def barrier(self, eta: Array) -> Array:
        """A function that rises without bound where the mean stops being positive."""
        return xp.zeros_like(eta) if self.positive else -self.log_mean(eta)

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
        return xp.exp(eta)

    def log_mean(self, eta: Array) -> Array:
        return eta

    def log_complement(self, eta: Array) -> Array:
        return special.log1mexp(eta)

    def predictor(self, mean: Array) -> Array:
        return xp.log(mean)


class Logit(BaseLink):
    name, positive, below_one = "logit", True, True
    finite_logs = True, True

    def mean(self, eta: Array) -> Array:
        return special.logistic_pair(eta)[0]

    def log_mean(self, eta: Array) -> Array:
        return special.log_logistic_pair(eta)[0]

    def log_complement(self, eta: Array) -> Array:
        return special.log_logistic_pair(eta)[1]

    def logs(self, eta: Array) -> tuple[Array, Array]:
        return special.log_logistic_pair(eta)

    def predictor(self, mean: Array) -> Array:
        return xp.log(mean) - xp.log1p(-mean)


class Probit(BaseLink):
    name, positive, below_one = "probit", True, True
    finite_logs = True, True

    def mean(self, eta: Array) -> Array:
        return xp.ndtr(eta)

    def log_mean(self, eta: Array) -> Array:
        return special.log_ndtr(eta)

    def log_complement(self, eta: Array) -> Array:
        return special.log_ndtr(-eta)

    def predictor(self, mean: Array) -> Array:
        return xp.ndtri(mean)


class CLogLog(BaseLink):
    name, positive, below_one = "cloglog", True, True

    def _rate(self, eta: Array) -> Array:
        # Past η = 7, exp(−exp η) and its derivatives are zero in float64, while exp η goes on to overflow.
        return xp.exp(xp.where(eta > 7, 7, eta))

    def mean(self, eta: Array) -> Array:
        return -special.expm1(-self._rate(eta))

    def log_mean(self, eta: Array) -> Array:
        rate = self._rate(eta)
        small = rate < 0.2
        u = xp.where(small, rate, 0)
        series = special.polynomial([0, 1 / 24, -1 / 2880, 1 / 181440, -1 / 9676800, 1 / 479001600], u**2) - u / 2
        return xp.where(small, eta + series, special.log1mexp(-xp.where(small, 1, rate)))

    def log_complement(self, eta: Array) -> Array:
        return -xp.exp(eta)

    def predictor(self, mean: Array) -> Array:
        return xp.log(-xp.log1p(-mean))


class Cauchit(BaseLink):
    name, positive, below_one = "cauchit", True, True
    finite_logs = True, True

    def mean(self, eta: Array) -> Array:
        return xp.arctan2(1, -eta) / math.pi

    def log_mean(self, eta: Array) -> Array:
        smaller = self.mean(xp.where(eta < 0, eta, -eta))
        return xp.where(eta < 0, xp.log(smaller), xp.log1p(-smaller))

    def log_complement(self, eta: Array) -> Array:
        return self.log_mean(-eta)

    def predictor(self, mean: Array) -> Array:
        return -1 / xp.tan(math.pi * mean)

    def depth(self, like: Array) -> float:
        # The tail falls only as 1/η, and a larger η would round away the other parameters' share of it.
        return epsilon(like) ** -0.5


class Inverse(BaseLink):
    name = "inverse"
    depth = Cauchit.depth

    def mean(self, eta: Array) -> Array:
        return 1 / eta

    def log_mean(self, eta: Array) -> Array:
        return -xp.log(eta)

    def predictor(self, mean: Array) -> Array:
        return 1 / mean

    def limits(self, like: Array) -> tuple[Any, Any]:
        return xp.nan, 0.0

    def barrier(self, eta: Array) -> Array:
        return -xp.log(eta)


class Sqrt(BaseLink):
    name = "sqrt"

    def mean(self, eta: Array) -> Array:
        return eta**2

    def log_mean(self, eta: Array) -> Array:
        return 2 * xp.log(eta)

    def predictor(self, mean: Array) -> Array:
        return xp.sqrt(mean)

    def limits(self, like: Array) -> tuple[Any, Any]:
        return xp.nan, xp.inf


class Softplus(BaseLink):
    name, positive = "softplus", True
    finite_logs = True, False

    def mean(self, eta: Array) -> Array:
        return special.softplus(eta)

    def log_mean(self, eta: Array) -> Array:
        # Far down, the mean is eᶯ times a factor near 1, and would underflow.
        low = eta < 0
        ratio = special.log1p_over(xp.exp(xp.where(low, eta, 0)))
        return xp.where(low, eta + xp.log(ratio), xp.log(self.mean(xp.where(low, 0, eta))))

    def predictor(self, mean: Array) -> Array:
        return mean + special.log1mexp(-mean)


class Link(BaseLink):
    """A link of your own.

    Args:
        inverse: The mean as a monotonic function of one η, written with `jax.numpy`.

    Examples:
        >>> import jax, jaxglm
        >>> jaxglm.Poisson(link=jaxglm.Link(jax.nn.squareplus))
        Poisson(link=Link(squareplus), dispersion=1)
    """

    name = "custom"

    def __init__(self, inverse: Callable[[Array], Array]) -> None:
        self.inverse = Function(inverse)

    def mean(self, eta: Array) -> Array:
        return over_rows(_mean, self.inverse, (eta,), (0,))

    def predictor(self, mean: Array) -> Array:
        # Newton's method from the best of a wide grid, keeping only the steps that come closer.
        powers = 2.0 ** xp.asarray(np.arange(-40, 41), mean)
        grid, fractions = xp.concatenate([powers, xp.zeros(1, mean), -powers]), powers[20:41]

        def best(etas: Array) -> Array:
            misses = xp.abs(self.mean(etas) - mean)
            return etas[xp.where(xp.isnan(misses), xp.inf, misses).argmin()]

        def improve(_: Array, eta: Array) -> tuple[Array, Array]:
            step = (mean - self.mean(eta)) / over_rows(_mean_slope, self.inverse, (eta,), (0,))
            better = best(xp.append(eta, eta + fractions * step))
            return better, better == eta

        return until_done(improve, best(grid), 40)

    def limits(self, like: Array) -> tuple[Any, Any]:
        # The farthest point at which the user's formula still gives a number.
        distances = xp.asarray([30, 700, 1e30], like)
        ends = [self.mean(sign * distances) for sign in (-1, 1)]
        low, high = (means[xp.where(xp.isnan(means), 0, xp.arange(3, like)).max()] for means in ends)
        return low, high

    def hoist(self, eta: Any) -> BaseLink:
        return self._replace(inverse=self.inverse.hoist(eta))

    def __repr__(self) -> str:
        return f"Link({self.inverse!r})"


def _mean(inverse: Function, eta: Array) -> Array:
    return xp.asarray(inverse(eta), eta)


def _mean_slope(inverse: Function, eta: Array) -> Array:
    return derivative(partial(_mean, inverse))(eta)


LINKS = {link.name: link for link in (Identity, Log, Logit, Probit, CLogLog, Cauchit, Inverse, Sqrt, Softplus)}


def as_link(link: str | BaseLink) -> BaseLink:
    if isinstance(link, BaseLink):
        return link
    if not isinstance(link, str) or link not in LINKS:
        raise ValueError(f"Unknown link {link!r}. Choose one of {', '.join(LINKS)}, or pass Link(inverse).")
    return LINKS[link]()
