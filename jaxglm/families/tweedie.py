from functools import partial
from typing import Any

import jax
import numpy as np

from jaxglm.backend import Array, epsilon, map_first, may_be_true, select, xp
from jaxglm.backend.autodiff import stop_gradient, times
from jaxglm.basics import known_or
from jaxglm.basics.special import safe_log, slopes_in_logarithm, stirling
from jaxglm.families.abilities import Estimable, LikeliestDispersion
from jaxglm.families.compound import at_its_mean
from jaxglm.families.gamma import gamma_at_its_mean
from jaxglm.families.inverse_gaussian import draw_inverse_gaussian, inverse_gaussian_at_its_mean
from jaxglm.families.linked import LinkedFamily
from jaxglm.families.poisson import draw_counts
from jaxglm.links import BaseLink

#: The range of an estimated power. Nearer to 1 the density is a comb of spikes, and at 2 it allows no zero.
LEAST_POWER, MOST_POWER = 1.01, 1.99
#: Below this power the likelihood can have several peaks in the dispersion.
COMB_POWER = 1.1


class Tweedie(LinkedFamily, Estimable, LikeliestDispersion):
    """Amounts whose variance is proportional to a power of their mean.

    A power between 1 and 2 is a Poisson number of gamma amounts, such as a policy's total claims, and allows zeros.
    Powers 1, 2 and 3 are the Poisson, gamma and inverse Gaussian. Other powers above 2 can be fitted, but their
    likelihood and samples are NaN.

    Standard errors use Pearson's dispersion. The likelihood and `simulate` use the one that maximises the likelihood,
    which a result holds as `ml_dispersion`.

    Args:
        power: At least 1, or `Estimate()` to find it by maximum likelihood, between 1.01 and 1.99.
        link: A link's name, or a `Link`. The default is `"log"`.
        dispersion: A number, or `"pearson"` (the default) to estimate it.
    """

    scalable = True
    optional, least, most, orthogonal = "power", LEAST_POWER, MOST_POWER, True
    support = "zero or more, and above zero for a power of 2 or more"

    def __init__(self, power: Any, link: str | BaseLink = "log", *, dispersion: Any = "pearson") -> None:
        self.power = self.read_first(power, "power")
        super().__init__(link, dispersion=dispersion)

    def rules(self) -> dict[str, Any]:
        rule = "power must be finite and at least 1 (for 0, use Gaussian)"
        power = known_or(self.power, 1.5)
        return super().rules() | {rule: (power >= 1) & (power < np.inf)}

    @property
    def peak_width(self) -> Array:
        # Near power 1 the claims are almost of one size, and the likelihood peaks wherever amounts are its multiples.
        comb = (self.power > 1) & (self.power < COMB_POWER)
        return xp.where(comb, xp.sqrt(xp.abs(self.power - 1)) / 6, xp.inf)

    def guess_parameters(self, y: Array, weights: Array) -> Array:
        return xp.where(((y > 0) & (weights > 0)).any(), xp.full(1, 1.5, y), xp.nan)

    def why_undetermined(self, y: np.ndarray) -> str | None:
        return None if y.any() else "y is zero in every row, so nothing shows the power. Give it a value."

    def loss(self, eta: Array, y: Array) -> Array:
        def integral(exponent: Array, eta: Array) -> Array:
            log_mean, safe = self.link.log_mean(eta), xp.where(exponent == 0, 1, exponent)
            # The second term of the limit is zero, but gives the derivative with respect to the power.
            limit = log_mean + exponent * log_mean**2 / 2
            return xp.where(exponent == 0, limit, xp.exp(exponent * log_mean) / safe)

        return integral(2 - self.power, eta) - times(y, lambda eta: integral(1 - self.power, eta), eta)

    def full_loss(self, eta: Array, y: Array) -> Array:
        """Without the saturated term, which depends on the dispersion and the weights. The search adds that."""
        return self.divergence(eta, y)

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
        # A weight divides the dispersion. A policy in force for half a year has fewer claims, not half a likelihood.
        return self.saturated_slopes(y, dispersion / weight)[0]

    def saturated_slopes(self, y: Array, dispersion: Array) -> tuple[Array, ...]:
        power, (y, dispersion) = self.power, xp.broadcast_arrays(y, dispersion)
        compound, positive = (power > 1) & (power < 2), xp.where(y == 0, 1, y)

        def series(y: Array, dispersion: Array) -> Array:
            return at_its_mean(y, dispersion, xp.where(compound, power, 1.5))

        def closed_form(dispersion: Array) -> Array:
            gamma = gamma_at_its_mean(positive, 1 / dispersion)
            choices = [-stirling(y / dispersion), gamma, inverse_gaussian_at_its_mean(positive, dispersion)]
            return xp.select([power == 1, power == 2, power == 3], choices, xp.nan)

        def others() -> Array:
            return xp.stack(slopes_in_logarithm(closed_form, dispersion))

        summed = xp.apply_where(compound & (y != 0), series, positive, dispersion) if may_be_true(compound) else y
        return tuple(select(compound, summed, others()) if may_be_true(~compound) else summed)

    def saturated_in_parameter(self, y: Array, dispersion: Array) -> tuple[Array, ...]:
        # JAX would have to compile the series for the host, so they come from differences, which shrink near 1 and 2.
        spacing = stop_gradient(4 * (self.power - 1) * (2 - self.power)) * epsilon(y) ** (1 / 3)

        def at(step: Array) -> Array:
            series = partial(at_its_mean, power=self.power + step)
            return xp.apply_where(y != 0, series, xp.where(y == 0, 1, y), dispersion)[:2]

        below, here, above = map_first(at, spacing * xp.asarray([-1, 0, 1], y))
        slope, coupling = (above - below) / (2 * spacing)
        return slope, (above[0] - 2 * here[0] + below[0]) / spacing**2, coupling

    def row_cost(self, eta: Array, y: Array, weight: Array) -> Array:
        return weight * super().row_cost(eta, y, xp.ones_like(weight))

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
