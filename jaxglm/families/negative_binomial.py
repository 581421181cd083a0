from typing import Any

import jax
import numpy as np

from jaxglm.backend import Array, weighted_sum, where_rows, xp
from jaxglm.basics import known_or, number
from jaxglm.basics.special import exp_excess, log1p_over, safe_log, scaled_softplus_pair, stirling, stirling_error
from jaxglm.families.abilities import Estimable, SeveralPeaks
from jaxglm.families.linked import LinkedFamily
from jaxglm.families.poisson import COUNTS, draw_counts
from jaxglm.links import BaseLink

#: Large counts and small ones can favour different overdispersions, so after one peak larger values are probed. The
#: probes start here and fall by `STRIDE`, until they near the peak or a times the largest count is below `LAST_PROBE`.
#: There every row is all but Poisson, and the likelihood all but a straight line.
FIRST_PROBE, LAST_PROBE, STRIDE = 4.0, 0.1, 5.0

#: Two peaks are at least this factor apart, since each row's own likelihood is so broad in log a.
APART = 10


class NegativeBinomial(LinkedFamily, Estimable, SeveralPeaks):
    """Counts with variance μ + aμ².

    Args:
        overdispersion: a ≥ 0, which is 1/θ in R's terms. At 0 this is the Poisson. Left out, it is estimated by maximum
            likelihood, and found in `result.family.overdispersion`.
        link: A link's name, or a `Link`. The default is `"log"`.
        dispersion: 1 by default. With another number or `"pearson"` there is no likelihood.
        dispersion_df: The degrees of freedom of a `dispersion` that is an estimate, on which tests then use t and F.
            `estimate_overdispersion` gives a family that has them.
    """

    concordant_link = "log"
    convex_links = ("log",)
    support = COUNTS
    optional, least, orthogonal = "overdispersion", 0, True

    def __init__(
        self,
        overdispersion: Any = None,
        link: str | BaseLink = "log",
        *,
        dispersion: Any = 1,
        dispersion_df: Any = None,
    ) -> None:
        self.overdispersion = self.read_first(overdispersion, "overdispersion")
        if dispersion_df is not None:
            if self.unknown or isinstance(dispersion, str):
                raise ValueError("dispersion_df goes with numbers for both the overdispersion and the dispersion.")
            self.dispersion_df = number(dispersion_df, "dispersion_df")
        super().__init__(link, dispersion=dispersion)

    def rules(self) -> dict[str, Any]:
        a = known_or(self.overdispersion, 0)
        rules = super().rules() | {"overdispersion must be finite and not negative": (a >= 0) & (a < np.inf)}
        return rules | {"dispersion_df must be positive": self.dispersion_df is None or self.dispersion_df > 0}

    def off_bound(self, eta: Array, y: Array, weights: Array) -> Array:
        # The moment estimate.
        mean = self.link.mean(eta)
        excess = weighted_sum(weights, (y - mean) ** 2 - y) / weighted_sum(weights, mean**2)
        return xp.minimum(excess, FIRST_PROBE)[None]

    def next_probe(self, last: Array, peak: Array, eta: Array, y: Array, live: Array) -> Array:
        probe = xp.where(xp.isnan(last), FIRST_PROBE, last / STRIDE)
        # Where every row's variance is mostly its overdispersion, the likelihood is concave in log a.
        hopeful = (probe > APART * peak) & (peak * where_rows(live, self.link.mean(eta), xp.inf).min() < 1)
        return xp.where(hopeful & (probe * STRIDE * where_rows(live, y, 0).max() > LAST_PROBE), probe, xp.nan)

    def loss(self, eta: Array, y: Array) -> Array:
        # It is log(1 + aμ)/a + y·log(a + 1/μ). Where y is 0, so may μ be.
        log_mean = self.link.log_mean(eta)
        spread, odds = scaled_softplus_pair(self.overdispersion, log_mean)
        return spread + y * (odds if self.link.finite_logs[0] else xp.where(y == 0, 0, odds))

    def full_loss(self, eta: Array, y: Array) -> Array:
        one = xp.asarray(1, y)
        return self.divergence(eta, y) - self.saturated(y, one, one)

    def supports(self, y: Array) -> Array:
        return y >= 0

    def starting_mean(self, y: Array, weights: Array) -> Array:
        return xp.where(y == 0, 1 / 6, y)

    def row_variance(self, eta: Array) -> Array:
        mean = self.link.mean(eta)
        return mean + self.overdispersion * mean**2

    def divergence(self, eta: Array, y: Array) -> Array:
        # The sum of two Poisson divergences, of y and of 1/a, neither of which cancels. The second is
        # (x − log(1 + x))/a with x = a·shortfall, written to be smooth at a = 0.
        a, log_mean = self.overdispersion, self.link.log_mean(eta)
        mean = xp.exp(log_mean)
        shortfall, shrink = (y - mean) / (1 + a * mean), xp.log1p(a * y) - xp.log1p(a * mean)
        gap = xp.where(y == 0, 0, log_mean - safe_log(y) + shrink)
        near = xp.abs(a * shortfall) < 0.5
        spread = xp.where(near, shortfall * log1p_over(xp.where(near, a * shortfall, 0)), shrink / xp.where(near, 1, a))
        positive = y * exp_excess(gap) + shortfall - spread
        return xp.where(y == 0, mean * log1p_over(a * mean), positive)

    def saturated(self, y: Array, weight: Array, dispersion: Array) -> Array:
        a = self.overdispersion
        return weight * (stirling_error(a / (1 + a * y)) - stirling_error(a) - stirling(y) - xp.log1p(a * y) / 2)

    def draw(self, key: Array, eta: Array, weights: Any, dispersion: Any) -> Array:
        first, second = jax.random.split(key)
        shape = weights / xp.where(self.overdispersion > 0, self.overdispersion, 1)
        frailty = xp.where(self.overdispersion > 0, jax.random.gamma(first, shape, eta.shape, eta.dtype) / shape, 1)
        return xp.where(dispersion == 1, draw_counts(second, weights * frailty * self.link.mean(eta)) / weights, xp.nan)
