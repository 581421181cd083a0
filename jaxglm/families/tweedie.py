from typing import Any

import jax
import numpy as np

from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.autodiff import stop_gradient, times, with_value
from jaxglm.basics.control import scan, where_needed, while_loop
from jaxglm.basics.precision import epsilon
from jaxglm.basics.pytree import number
from jaxglm.basics.special import exp_excess, safe_log, stirling
from jaxglm.families.gamma import gamma_at_its_mean
from jaxglm.families.inverse_gaussian import draw_inverse_gaussian, inverse_gaussian_at_its_mean
from jaxglm.families.linked import LinkedFamily
from jaxglm.families.poisson import draw_counts
from jaxglm.links import BaseLink

#: The terms of the density's series on each side of the largest. At the stride chosen they span 11 deviations.
SERIES_TERMS = 56


class Tweedie(LinkedFamily):
    """Amounts whose variance is proportional to a power of their mean.

    A power between 1 and 2 is a Poisson number of gamma amounts, such as a policy's total claims, and allows zeros.
    Powers 1, 2 and 3 are the Poisson, gamma and inverse Gaussian. Other powers above 2 can be fitted, but their
    likelihood and samples are NaN.

    Args:
        power: At least 1.
        link: A link's name, or a `Link`. The default is `"log"`.
        dispersion: A number, or `"pearson"` (the default) to estimate it.
    """

    scalable = True
    support = "zero or more, and above zero for a power of 2 or more"

    def __init__(self, power: Any, link: str | BaseLink = "log", *, dispersion: Any = "pearson") -> None:
        self.power = number(power)
        super().__init__(link, dispersion=dispersion)

    def rules(self) -> dict[str, Any]:
        rule = "power must be finite and at least 1 (for 0, use Gaussian)"
        return super().rules() | {rule: (self.power >= 1) & (self.power < np.inf)}

    def loss(self, eta: Array, y: Array) -> Array:
        def integral(exponent: Array, eta: Array) -> Array:
            log_mean, safe = self.link.log_mean(eta), xp.where(exponent == 0, 1, exponent)
            # The second term of the limit is zero, but gives the derivative with respect to the power.
            limit = log_mean + exponent * log_mean**2 / 2
            return xp.where(exponent == 0, limit, xp.exp(exponent * log_mean) / safe)

        return integral(2 - self.power, eta) - times(y, lambda eta: integral(1 - self.power, eta), eta)

    def supports(self, y: Array) -> Array:
        return (y > 0) | ((y == 0) & (self.power < 2))

    @property
    def has_local_optima(self) -> bool:
        known = not isinstance(self.power, jax.core.Tracer)
        return super().has_local_optima and not (self.link.name == "log" and known and (self.power <= 2).all())

    def starting_mean(self, y: Array, weights: Array) -> Array:
        return xp.where(y == 0, 0.1, y)

    def depth(self, like: Array) -> Any:
        # The deviance of a zero falls only as a power of the mean.
        return super().depth(like) / xp.where(self.power < 2, 2 - self.power, 1)

    def row_variance(self, eta: Array) -> Array:
        return xp.exp(self.power * self.link.log_mean(eta))

    def divergence(self, eta: Array, y: Array) -> Array:
        log_mean, log_y, upper = self.link.log_mean(eta), safe_log(y), 2 - self.power
        gap = xp.where(y == 0, 0, log_mean - log_y)
        positive = xp.exp(upper * log_y) * (_box_cox(upper, gap) - _box_cox(1 - self.power, gap))
        return xp.where(y == 0, xp.exp(upper * log_mean) / xp.where(y == 0, upper, 1), positive)

    def saturated(self, y: Array, weight: Array, dispersion: Array) -> Array:
        power, positive = self.power, xp.where(y == 0, 1, y)
        compound = (power > 1) & (power < 2)

        def series(y: Array, dispersion: Array) -> Array:
            return _compound_at_its_mean(y, xp.where(compound, power, 1.5), dispersion)

        choices = [
            -stirling(y / dispersion),
            where_needed(compound & (y != 0), series, positive, dispersion),
            gamma_at_its_mean(positive, 1 / dispersion),
            inverse_gaussian_at_its_mean(positive, dispersion),
        ]
        return weight * xp.select([power == 1, compound, power == 2, power == 3], choices, xp.nan)

    def draw(self, key: Array, eta: Array, weights: Any, dispersion: Any) -> Array:
        power, mean, phi = self.power, self.link.mean(eta), dispersion / weights
        first, second = jax.random.split(key)
        counts = draw_counts(first, xp.where(power < 2, mean ** (2 - power) / (phi * (2 - power)), 0))
        shape = xp.where(power == 2, 1 / phi, counts * (2 - power) / (power - 1))
        total = jax.random.gamma(second, xp.where((shape > 0) & (power > 1), shape, 1), eta.shape, eta.dtype)
        amounts = xp.where(shape > 0, total * phi * (power - 1) * mean ** (power - 1), 0)
        choices = [phi * counts, amounts, draw_inverse_gaussian(first, mean, phi)]
        return xp.select([power == 1, power <= 2, power == 3], choices, xp.nan)


def _box_cox(exponent: Array, log_x: Array) -> Array:
    """(xᵃ − 1)/a, and its limit at a = 0."""
    safe = xp.where(exponent == 0, 1, exponent)
    return xp.where(exponent == 0, log_x + exponent * log_x**2 / 2, xp.expm1(exponent * log_x) / safe)


def _compound_at_its_mean(y: Array, power: Array, dispersion: Array) -> Array:
    """The log-density at y > 0 of the Poisson–gamma distribution with mean y, by its series.

    The term for j claims is a Poisson probability times a gamma density. The terms form a smooth bell, so where it is
    wide every few terms give the same sum as all of them.
    """
    shape, rate = (2 - power) / (power - 1), y ** (2 - power) / (dispersion * (2 - power))
    peak = stop_gradient(xp.maximum(xp.round(rate), 1))
    stride = stop_gradient(xp.maximum(xp.floor(xp.sqrt(peak / (1 + shape)) / 2.5), 1))

    def log_term(terms: tuple[Array, Array], steps: Array) -> Array:
        (shape, rate), j = terms, xp.maximum(peak + steps * stride, 1)
        gap = xp.log(rate / j)
        value = xp.log(j * shape) - stirling(j * shape) - stirling(j) - (1 + shape) * j * exp_excess(gap)
        return xp.where(peak + steps * stride >= 1, value, -xp.inf)

    def grow(terms: tuple[Array, Array], total: Array, k: Array) -> Array:
        return xp.logsumexp(xp.stack([total, log_term(terms, k), log_term(terms, -k)]), 0)

    def growing(state: tuple[Array, Array, Array]) -> Array:
        k, total, previous = state
        return (k <= SERIES_TERMS) & (total - previous > epsilon(y)).any()

    def whole() -> Array:
        return scan(jax.checkpoint(lambda total, k: (grow((shape, rate), total, k), None)), first, steps)[0]

    # The value stops when the terms do. Reverse mode needs a loop of fixed length.
    first, steps = log_term((shape, rate), xp.zeros_like(peak)), 1 + xp.arange(SERIES_TERMS, y, y.dtype)
    fixed, start = stop_gradient(((shape, rate), first))
    value = while_loop(growing, lambda s: (s[0] + 1, grow(fixed, s[1], s[0]), s[1]), (steps[0], start, start - xp.inf))[
        1
    ]
    return with_value(whole, value) + xp.log(stride / y)
