"""Upper tails as logarithms, accurate in float32 too. The F distribution's serves for t and χ² as well.

JAX's `betainc` underflows in the tail, and in float32 has no digits left at the degrees of freedom of a large fit.
"""

import math
from typing import Any

from jaxglm.backend import Array, epsilon, fori_loop, may_be_true, until_done, xp
from jaxglm.backend.autodiff import custom_jvp, stop_gradient
from jaxglm.backend.row_blocks import map_in_cache
from jaxglm.basics.special import exp_excess, log1mexp, log_ndtr, stirling

#: So many denominator degrees of freedom that F is χ²/df in either dtype.
INFINITE_DF = 1e30
MAX_TERMS = 5_000


def _log_kernel(a: Array, b: Array, odds: Array) -> Array:
    """log[xᵃ(1 − x)ᵇ/B(a, b)] for (1 − x)/x = odds, with no term larger than the result."""
    gap_a, gap_b = xp.log1p(b / a) - xp.log1p(odds), xp.log(odds / (1 + odds) * (a + b) / b)
    constant = stirling(a + b) - stirling(a) - stirling(b) + xp.log(b) - xp.log1p(b / a)
    return constant - a * exp_excess(gap_a) - b * exp_excess(gap_b)


def _fraction(a: Array, b: Array, x: Array, y: Array) -> Array:
    """xᵃyᵇ/B(a, b) over the incomplete beta ratio, by DiDonato and Morris's continued fraction, in Lentz's form."""
    excess = a * y - b * x + 1

    def term(number: Array, state: Any) -> Any:
        m, (value, c, d, settled) = xp.asarray(number + 1, x), state
        below, spread = a + 2 * m - 1, m * ((b - m) * x)
        top = (a + m - 1) / below * ((a + b + m - 1) * x / below) * spread
        bottom = m + spread / below + (a + m) / (below + 2) * (excess + m * (1 + y))
        c, d = bottom + top / c, 1 / (bottom + top * d)
        value, settled = xp.where(settled, value, value * c * d), settled | ~(xp.abs(c * d - 1) > epsilon(x))
        return (value, c, d, settled), settled.all()

    first = a / (a + 1) * excess
    return until_done(term, (first, first, xp.zeros_like(first), xp.zeros(first.shape, first, bool)), MAX_TERMS)[0]


@custom_jvp
def _log_beta_tail(a: Array, b: Array, odds: Array) -> Array:
    x, y = 1 / (1 + odds), odds / (1 + odds)
    # The fraction converges quickly on the side of the mean where the tail is small.
    small = a * y - b * x > (x - y) / 2
    pairs = (a, b), (b, a), (x, y), (y, x)
    tail = _log_kernel(a, b, odds) - xp.log(_fraction(*(xp.where(small, *pair) for pair in pairs)))
    return xp.select([odds == 0, odds == xp.inf, small], [0, -xp.inf, tail], log1mexp(tail))


@_log_beta_tail.defjvp
def _log_beta_tail_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    value, odds = _log_beta_tail(*primals), primals[2]
    inside = (odds > 0) & (odds < xp.inf)
    slope = xp.where(inside, -xp.exp(_log_kernel(*primals) - value), 0)
    return value, slope * (tangents[2] / xp.where(inside, odds, 1))


def log_tail(chi_squared: Array, df: Any, df_resid: Any = xp.inf) -> Array:
    """log P(F > χ²/df) on df and df_resid degrees of freedom, which derivatives treat as constants."""
    df, df_resid = (xp.asarray(value, chi_squared) for value in (df, df_resid))
    a, b = stop_gradient((xp.minimum(df_resid, INFINITE_DF) / 2, df / 2))
    arrays = xp.broadcast_arrays(a, b, chi_squared / (2 * a))
    tails = map_in_cache(lambda flat: _log_beta_tail(*flat), [array.ravel() for array in arrays])
    return xp.where((a > 0) & (b > 0), tails.reshape(arrays[0].shape), xp.nan)


def log_two_sided(z: Array, df_resid: Array | None) -> Array:
    """log P(|T| > |z|), for Student's t, or with `None` for the normal."""
    return math.log(2) + log_ndtr(-xp.abs(z)) if df_resid is None else log_tail(z**2, 1, df_resid)


def critical_value(level: Array, df_resid: Array | None) -> Array:
    """The z with P(|T| ≤ z) = level."""
    z = -xp.ndtri((1 - level) / 2)
    if df_resid is None:
        return z

    a = stop_gradient(xp.minimum(xp.asarray(df_resid, z), INFINITE_DF) / 2)

    def improve(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        # The log of the tail is concave in log z, so Newton's method converges from any start.
        log_z, last = state
        if not may_be_true((xp.abs(last) > epsilon(z) ** 0.6).any()):
            return state
        z_now = xp.exp(log_z)
        value = log_two_sided(z_now, df_resid)
        slope = -2 * xp.exp(_log_kernel(a, xp.full_like(a, 0.5), z_now**2 / (2 * a)) - value)
        step = (value - xp.log1p(-level)) / slope
        return log_z - step, step

    first = xp.where(a > 0, xp.log(z) + xp.log1p((z**2 + 1) / (4 * df_resid)), xp.nan)
    return xp.exp(fori_loop(0, 10, improve, (first, xp.ones_like(first)))[0])
