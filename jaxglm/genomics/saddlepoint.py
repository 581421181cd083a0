"""The tails of a score, from its cumulant function (Barndorff-Nielsen 1986; Dey, Schmidt, Abecasis and Lee 2017).

Under the canonical link a row's loss is a(η) − yη. So the score U = Σ wg(y − μ) of a column g has the cumulant function
K(t) = Σ w[a(η + tg) − a(η) − tgμ], in which the loss can stand for the log-partition a.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxglm.backend import Array, dot, epsilon, may_be_true, static_size, until_done, where_rows, xp
from jaxglm.backend.autodiff import ratio, stop_gradient, with_value
from jaxglm.families import Family
from jaxglm.families.derivatives import differentiate, mean_slopes
from jaxglm.inference.fitted import Fitted
from jaxglm.inference.tails import log_two_sided
from jaxglm.inference.tests import model_df

#: Within so many standard deviations of zero the score is taken for normal. At zero the formula is 0/0.
CENTRE = 1.0
MAX_STEPS = 60
#: One step multiplies t by at most this.
MAX_GROWTH = 8


class _Cumulants(NamedTuple):
    family: Family
    eta: Array
    y: Array
    weights: Array
    """Over the dispersion."""
    slopes: Array
    """The loss's, at η."""

    def value(self, columns: Array, t: Array) -> Array:
        """K for columns (m, n), each at its own t."""
        move, family = t[:, None] * columns, self.family
        change = family.loss(self.eta + move, self.y) - family.loss(self.eta, self.y)
        return dot(change - move * self.slopes, self.weights)

    def derivatives(self, columns: Array, t: Array) -> tuple[Array, Array]:
        """K′ and K″."""
        there = differentiate(self.family, self.eta + t[:, None] * columns, self.y)
        return dot(columns * (there.slope - self.slopes), self.weights), dot(columns**2 * there.curvature, self.weights)

    def saddlepoint(self, columns: Array, z: Array) -> Array:
        """The t at which K′ = z, for columns whose scores have variance 1. It is huge where z can't be reached."""
        tolerance = epsilon(z) ** 0.3

        def step(_: Array, state: Any) -> Any:
            t, low, high, pending = state
            own = xp.largest(pending, static_size(pending.sum(), len(z)))
            slope, curvature = (xp.set_at(xp.ones_like(t), own, x) for x in self.derivatives(columns[own], t[own]))
            low, high = xp.where(slope < z, t, low), xp.where(slope < z, high, t)
            # Newton's step for log K′, since K′ may grow exponentially.
            newton = xp.minimum(t + slope * xp.log(z / slope) / curvature, MAX_GROWTH * t)
            moved = xp.where((newton >= low) & (newton <= high), newton, xp.minimum((low + high) / 2, MAX_GROWTH * t))
            near, exhausted = xp.abs(moved - t) <= tolerance * t, (slope < z) & (curvature * t**2 < tolerance**2)
            t, pending = xp.where(pending, moved, t), pending & ~near & ~exhausted
            return (t, low, high, pending), ~pending.any()

        return until_done(step, (z / 2, xp.zeros_like(z), xp.full_like(z, xp.inf), z > 0), MAX_STEPS)[0]


def log_two_tails(fitted: Fitted, columns: Array, z: Array) -> Array:
    """log P(|U| ≥ z·sd) for candidates (m, n) that are orthogonal to the model's columns, given each z (m,)."""
    result, df_resid, far = fitted.result, model_df(fitted.result), z > CENTRE
    plain = log_two_sided(z, df_resid)
    if not may_be_true(far.any()):
        return plain
    own, anywhere = xp.largest(far, static_size(far.sum(), len(z))), fitted.present.argmax()
    eta, y = (where_rows(fitted.present, x, x[anywhere]) for x in (fitted.eta, fitted.data.y))
    family, natural = result.family.in_natural_form(eta)
    weights = fitted.weighted(xp.ones_like(eta), repeated=True) / result.dispersion
    slopes, curvatures, *_ = differentiate(family, natural, y)
    cumulants = _Cumulants(family, natural, y, weights, slopes)
    # Under another link, a column moves the natural parameter by so much for each unit of η.
    rates = 1 if natural is eta else ratio(mean_slopes(result.family, eta), mean_slopes(family, natural))
    columns = columns[own] * rates
    columns, reach = xp.where(far[own, None], columns, 1), xp.where(far, z, CENTRE)[own]
    columns = columns * xp.rsqrt(dot(columns**2, weights * curvatures))[:, None]
    tails = xp.logaddexp(*(_log_upper_tail(cumulants, sign * columns, reach, df_resid) for sign in (1, -1)))
    return xp.where(far, xp.set_at(plain, own, xp.minimum(tails, 0)), plain)


def _log_upper_tail(cumulants: _Cumulants, columns: Array, z: Array, df_resid: Array | None) -> Array:
    fixed = stop_gradient((cumulants, columns, z))
    found = _Cumulants.saddlepoint(*fixed)

    def differentiable() -> Array:
        slope, curvature = cumulants.derivatives(columns, found)
        return xp.where(curvature * found**2 > epsilon(z) ** 0.5, ratio(z - slope, stop_gradient(curvature)), 0)

    t = with_value(differentiable, found)
    exponent, curvature = t * z - cumulants.value(columns, t), cumulants.derivatives(columns, t)[1]
    w = xp.sqrt(2 * exponent)
    corrected = xp.maximum(w + xp.log(xp.maximum(t**2 * curvature, epsilon(z)) / w**2) / (2 * w), epsilon(z))
    tail = log_two_sided(corrected, df_resid) - np.log(2)
    # At the edge of the score's range the correction fails, and Chernoff's bound is the exact chance of that edge.
    return tail if df_resid is not None else xp.minimum(tail, -exponent)
