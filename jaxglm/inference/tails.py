"""Upper tails as logarithms, accurate in float32 too. The F distribution's serves for t and χ² as well.

JAX's `betainc` underflows in the tail, and in float32 has no digits left at the degrees of freedom of a large fit.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxglm.basics.precision import epsilon
from jaxglm.basics.special import exp_excess, log1mexp, log_ndtr, stirling

#: So many denominator degrees of freedom that F is χ²/df in either dtype.
INFINITE_DF = 1e30
MAX_TERMS = 5_000


def _log_kernel(a: Array, b: Array, odds: Array) -> Array:
    """log[xᵃ(1 − x)ᵇ/B(a, b)] for (1 − x)/x = odds, with no term larger than the result."""
    gap_a, gap_b = jnp.log1p(b / a) - jnp.log1p(odds), jnp.log(odds / (1 + odds) * (a + b) / b)
    constant = stirling(a + b) - stirling(a) - stirling(b) + jnp.log(b) - jnp.log1p(b / a)
    return constant - a * exp_excess(gap_a) - b * exp_excess(gap_b)


def _fraction(a: Array, b: Array, x: Array, y: Array) -> Array:
    """xᵃyᵇ/B(a, b) over the incomplete beta ratio, by DiDonato and Morris's continued fraction, in Lentz's form."""
    excess = a * y - b * x + 1

    def term(state: Any) -> Any:
        m, value, c, d, settled = state
        below, spread = a + 2 * m - 1, m * ((b - m) * x)
        top = (a + m - 1) / below * ((a + b + m - 1) * x / below) * spread
        bottom = m + spread / below + (a + m) / (below + 2) * (excess + m * (1 + y))
        c, d = bottom + top / c, 1 / (bottom + top * d)
        return m + 1, jnp.where(settled, value, value * c * d), c, d, settled | ~(jnp.abs(c * d - 1) > epsilon(x))

    first = a / (a + 1) * excess
    initial = jnp.ones((), x.dtype), first, first, jnp.zeros_like(first), jnp.zeros(first.shape, bool)
    return lax.while_loop(lambda state: (state[0] < MAX_TERMS) & ~state[4].all(), term, initial)[1]


@jax.custom_jvp
def _log_beta_tail(a: Array, b: Array, odds: Array) -> Array:
    x, y = 1 / (1 + odds), odds / (1 + odds)
    # The fraction converges quickly on the side of the mean where the tail is small.
    small = a * y - b * x > (x - y) / 2
    pairs = (a, b), (b, a), (x, y), (y, x)
    tail = _log_kernel(a, b, odds) - jnp.log(_fraction(*(jnp.where(small, *pair) for pair in pairs)))
    return jnp.select([odds == 0, odds == jnp.inf, small], [0, -jnp.inf, tail], log1mexp(tail))


@_log_beta_tail.defjvp
def _log_beta_tail_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    value, odds = _log_beta_tail(*primals), primals[2]
    inside = (odds > 0) & (odds < jnp.inf)
    return value, jnp.where(inside, -jnp.exp(_log_kernel(*primals) - value), 0) * (
        tangents[2] / jnp.where(inside, odds, 1)
    )


def log_tail(chi_squared: Array, df: Any, df_resid: Any = jnp.inf) -> Array:
    """log P(F > χ²/df) on df and df_resid degrees of freedom, which derivatives treat as constants."""
    df, df_resid = (jnp.asarray(value, chi_squared.dtype) for value in (df, jnp.minimum(df_resid, INFINITE_DF)))
    a, b = lax.stop_gradient((df_resid / 2, df / 2))
    return jnp.where((a > 0) & (b > 0), _log_beta_tail(*jnp.broadcast_arrays(a, b, chi_squared / (2 * a))), jnp.nan)


def log_two_sided(z: Array, df_resid: Array | None) -> Array:
    """log P(|T| > |z|), for Student's t, or with `None` for the normal."""
    return math.log(2) + log_ndtr(-jnp.abs(z)) if df_resid is None else log_tail(z**2, 1, df_resid)


def critical_value(level: Array, df_resid: Array | None) -> Array:
    """The z with P(|T| ≤ z) = level."""
    z = -jax.scipy.special.ndtri((1 - level) / 2)
    if df_resid is None:
        return z

    def improve(_: int, log_z: Array) -> Array:
        # The log of the tail is concave in log z, so Newton's method converges from any start.
        value, slope = jax.jvp(lambda log_z: log_two_sided(jnp.exp(log_z), df_resid), (log_z,), (jnp.ones_like(log_z),))
        return log_z - (value - jnp.log1p(-level)) / slope

    return jnp.exp(lax.fori_loop(0, 10, improve, jnp.log(z) + jnp.log1p((z**2 + 1) / (4 * df_resid))))
