"""Special functions whose values and first two derivatives keep their digits far into the tails.

Each branch of a `where` gets a harmless argument when it is not taken, or its NaN derivative would leak.
"""

import math
import operator
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any

import numpy as np
from jax.custom_derivatives import SymbolicZero
from numpy.polynomial import Polynomial

from jaxglm.backend import Array, epsilon, map_first, traced_once, when, xp
from jaxglm.backend.autodiff import custom_jvp, derivative, stop_gradient, with_value

LOG_2PI = math.log(2 * math.pi)


def polynomial(coefficients: list[float], x: Array) -> Array:
    """Σ cₖxᵏ by Horner's rule."""
    total: Array = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


@custom_jvp
def logistic_pair(x: Array) -> tuple[Array, Array]:
    """p = 1/(1 + e⁻ˣ) and 1 − p, from one exponential."""
    small = xp.exp(-xp.abs(x))
    large = 1 / (1 + small)
    return xp.where(x < 0, small * large, large), xp.where(x < 0, large, small * large)


@logistic_pair.defjvp
def _logistic_pair_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    p, q = logistic_pair(*primals)
    change = p * q * tangents[0]
    return (p, q), (change, -change)


@custom_jvp
def log_logistic_pair(x: Array) -> tuple[Array, Array]:
    """log p and log(1 − p). Differentiating `minimum` and `abs` would give the wrong slope at zero."""
    tail = xp.log1p(xp.exp(-xp.abs(x)))
    return xp.minimum(x, 0) - tail, -xp.maximum(x, 0) - tail


@log_logistic_pair.defjvp
def _log_logistic_pair_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    p, q = logistic_pair(*primals)
    return log_logistic_pair(*primals), (q * tangents[0], -p * tangents[0])


def softplus(x: Array) -> Array:
    """log(1 + eˣ)."""
    return -log_logistic_pair(x)[1]


@custom_jvp
def expm1(x: Array) -> Array:
    """eˣ − 1. JAX's own derivative adds 1 to the value, which cancels for negative x."""
    return xp.expm1(x)


expm1.defjvps(lambda tangent, _, x: xp.exp(x) * tangent)


@traced_once
def log1mexp(x: Array) -> Array:
    """log(1 − eˣ) for x ≤ 0, and NaN above."""
    near = x > -math.log(2)
    return xp.where(near, xp.log(-expm1(xp.where(near, x, -1))), xp.log1p(-xp.exp(xp.where(near, -1, x))))


@traced_once
def log1p_over(x: Array) -> Array:
    """log(1 + x)/x, smooth through zero."""
    small = xp.abs(x) < 0.03
    series = polynomial([(-1) ** k / (k + 1) for k in range(13)], xp.where(small, x, 0))
    x = xp.where(small, 1, x)
    return xp.where(small, series, xp.log1p(x) / x)


@custom_jvp
def scaled_logistic_pair(a: Array, x: Array) -> tuple[Array, Array]:
    """eˣ/(1 + aeˣ) and 1/(1 + aeˣ) for a ≥ 0, from one exponential. At a = 1 they are `logistic_pair`."""
    small = xp.exp(-xp.abs(x))
    top, bottom = xp.where(x < 0, small, 1), xp.where(x < 0, 1, small)
    return top / (bottom + a * top), bottom / (bottom + a * top)


@scaled_logistic_pair.defjvp_with_zeros
def _scaled_logistic_pair_jvp(primals: tuple[Array, Array], tangents: tuple[Any, Any]) -> tuple[Any, Any]:
    (a, _), (p, q) = primals, scaled_logistic_pair(*primals)
    return (p, q), _changes(tangents, lambda: (-p * p, -p * q), lambda: (p * q, -a * p * q))


def _scaled_softplus(a: Array, x: Array) -> tuple[Array, Array]:
    large = (a > 0) & (x + safe_log(a) > 0)
    safe, mean = xp.where(large, a, 1), xp.exp(xp.where(large, 0, x))
    log_p, log_q = log_logistic_pair(xp.where(large, x + xp.log(safe), 0))
    near = mean * log1p_over(a * mean)
    return xp.where(large, -log_q / safe, near), xp.where(large, xp.log(safe) - log_p, a * near - x)


@custom_jvp
def scaled_softplus_pair(a: Array, x: Array) -> tuple[Array, Array]:
    """log(1 + aeˣ)/a and log(a + e⁻ˣ), smooth at a = 0. Their slopes in x are `scaled_logistic_pair`, up to sign."""
    return _scaled_softplus(a, x)


@scaled_softplus_pair.defjvp_with_zeros
def _scaled_softplus_pair_jvp(primals: tuple[Array, Array], tangents: tuple[Any, Any]) -> tuple[Any, Any]:
    (a, x), (p, q) = primals, scaled_logistic_pair(*primals)
    in_a = partial(derivative(lambda a: _scaled_softplus(a, x)[0]), a)
    return scaled_softplus_pair(a, x), _changes(tangents, lambda: (in_a(), p), lambda: (p, -q))


def _changes(tangents: tuple[Any, ...], *slopes: Callable[[], tuple[Array, Array]]) -> tuple[Array, ...]:
    """A pair's tangents, from its slopes in those of its arguments that vary."""
    varying = [(own(), tangent) for own, tangent in zip(slopes, tangents) if not isinstance(tangent, SymbolicZero)]
    return tuple(reduce(operator.add, (pair[i] * tangent for pair, tangent in varying)) for i in range(2))


def safe_log(x: Array) -> Array:
    """log x, but 0 at 0: for terms that are multiplied by x."""
    return xp.log(xp.where(x == 0, 1, x))


#: Counts below this have their logarithms and factorials looked up.
TABLE_SIZE = 256


def on_counts(function: Callable[[Array], Array], y: Array) -> Array:
    """`function(y)`. If y holds only small counts, a table takes the place of the slow function."""
    fixed = stop_gradient(y)
    index = xp.clip(fixed.astype(np.int32), 0, TABLE_SIZE - 1)
    looked_up = xp.asarray(_table(function), y)[index]
    return with_value(lambda: function(y), when((index != fixed).any(), lambda: function(fixed), looked_up))


@cache
def _table(function: Callable[[Array], Array]) -> np.ndarray:
    return function(np.arange(TABLE_SIZE, dtype=float))


SERIES_BELOW = 0.2


def _exp_series(x: Array) -> Array:
    """eˣ − 1 − x for |x| < `SERIES_BELOW`."""
    return x * x * polynomial([1 / math.factorial(k) for k in range(2, 13)], x)


@traced_once
def exp_excess(x: Array) -> Array:
    """eˣ − 1 − x."""
    near = xp.abs(x) < SERIES_BELOW
    return xp.where(near, _exp_series(xp.where(near, x, 0)), xp.exp(x) - 1 - x)


def poisson_divergence(y: Array, log_mean: Array) -> Array:
    """y·log(y/μ) − y + μ, without the cancellation between those terms when μ is near y."""
    gap = log_mean - on_counts(safe_log, y)
    near = (y > 0) & (xp.abs(gap) < SERIES_BELOW)
    far = xp.exp(log_mean) - y - y * xp.where(xp.isinf(gap) & (y == 0), 0, gap)
    return xp.where(near, y * _exp_series(xp.where(near, gap, 0)), far)


#: Above this, five terms of Stirling's series are exact in float64.
STIRLING_FROM = 15


def stirling_series(reciprocal: Array) -> Array:
    """log Γ(x + 1) − (x + ½)·log x + x − ½·log 2π as a function of 1/x, for x ≥ `STIRLING_FROM`."""
    return reciprocal * polynomial([1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188], reciprocal**2)


#: From this far up, these terms of the digamma function's series, B₂ₖ/2k, are exact in float64.
_SHIFT, _SLOPE_SERIES = 8, [0, 1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12, -3617 / 8160]


def _log_factorial_slope(x: Array) -> Array:
    """The series further up, less the terms between, two at a time."""
    top, between = x + _SHIFT, sum((2 * x + (2 * k + 1)) / ((x + k) * (x + (k + 1))) for k in range(1, _SHIFT, 2))
    return xp.log(top) + 0.5 / top - polynomial(_SLOPE_SERIES, 1 / top**2) - between


@custom_jvp
def _log_factorial(x: Array) -> Array:
    """log Γ(x + 1) below `STIRLING_FROM`. JAX's own derivatives take many times as long to compile and to run."""
    return xp.lgamma(x + 1)


_log_factorial.defjvps(lambda tangent, _, x: _log_factorial_slope(x) * tangent)


@traced_once
def stirling(x: Array) -> Array:
    """log Γ(x + 1) − x·log x + x, which grows only as ½·log 2πx."""
    large, log_x = x >= STIRLING_FROM, safe_log(x)
    small = xp.where(large, 1, x)
    series = (LOG_2PI + log_x) / 2 + stirling_series(1 / xp.where(large, x, STIRLING_FROM))
    return xp.where(large, series, _log_factorial(small) - small * log_x + small)


@traced_once
def stirling_error(reciprocal: Array) -> Array:
    """`stirling_series` for every x > 0, smooth at 1/x = 0."""
    large = reciprocal <= 1 / STIRLING_FROM
    x = 1 / xp.where(large, 1, reciprocal)
    return xp.where(large, stirling_series(xp.where(large, reciprocal, 0)), stirling(x) - (LOG_2PI + xp.log(x)) / 2)


#: Below minus this, the normal's tail comes from Laplace's continued fraction.
_NORMAL_TAIL = 4.0


def _convergent(depth: int) -> tuple[list[float], list[float]]:
    """The two polynomials in 1/t² whose ratio is t/(t + 2/(t + 3/(t + …))), cut off at this depth."""
    top = bottom = Polynomial([1])
    for k in range(depth, 1, -1):
        top, bottom = top + Polynomial([0, k]) * bottom, top
    return list(map(float, bottom)), list(map(float, top))


_TAIL_RATIO = _convergent(40)


@traced_once
def _tail_gap(x: Array) -> Array:
    """φ(x)/Φ(x) + x in the lower tail."""
    t = xp.maximum(-x, _NORMAL_TAIL)
    return polynomial(_TAIL_RATIO[0], 1 / t**2) / polynomial(_TAIL_RATIO[1], 1 / t**2) / t


@custom_jvp
@traced_once
def _mills(x: Array) -> tuple[Array, Array]:
    """m = φ(x)/Φ(x), and m + x, which cancels in the lower tail unless it is found first."""
    tail, gap = x < -_NORMAL_TAIL, _tail_gap(x)
    direct = xp.exp(-(x**2 + LOG_2PI) / 2) / xp.ndtr(x)
    return xp.where(tail, gap - x, direct), xp.where(tail, gap, direct + x)


@_mills.defjvp
def _mills_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    m, gap = _mills(*primals)
    return (m, gap), (-m * gap * tangents[0], (1 - m * gap) * tangents[0])


@custom_jvp
@traced_once
def log_ndtr(x: Array) -> Array:
    """log Φ(x). JAX's own has the wrong curvature in the lower tail."""
    smaller = xp.ndtr(-xp.abs(x))
    tail = -(x**2 + LOG_2PI) / 2 - xp.log(_tail_gap(x) - x)
    return xp.where(x < -_NORMAL_TAIL, tail, xp.where(x < 0, xp.log(smaller), xp.log1p(-smaller)))


log_ndtr.defjvps(lambda tangent, _, x: _mills(x)[0] * tangent)


def slopes_in_logarithm(function: Callable[[Array], Array], x: Array) -> tuple[Array, Array, Array]:
    """An elementwise function, and its slope and curvature in log x, by differences. The host compiles nothing."""
    spacing = epsilon(x) ** 0.25
    below, here, above = map_first(lambda factor: function(factor * x), xp.exp(spacing * xp.asarray([-1, 0, 1], x)))
    return here, (above - below) / (2 * spacing), (above - 2 * here + below) / spacing**2
