"""The density of a Poisson number of gamma amounts, by its series (Dunn and Smyth 2005).

The term for j claims is a Poisson probability times a gamma density. The terms form a smooth bell, so where it is wide
every few terms give the same sum as all of them.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from jaxglm.backend import Array, epsilon, may_be_true, scan, static_size, when, while_loop, xp
from jaxglm.backend.autodiff import stop_gradient, with_value
from jaxglm.basics.special import LOG_2PI, TABLE_SIZE, stirling

#: The terms on each side of the largest. At the stride chosen they span 11 deviations.
SERIES_TERMS = 56


class _Bell(NamedTuple):
    shape: Array
    """That of one claim's gamma distribution."""
    peak: Array
    """The number of claims with about the largest term."""
    gap: Array
    """The logarithm of the expected number over that."""
    excess: Array
    """The expected number less that."""

    def log_term(self, constant: Callable[[Array], Array], more: Array) -> Array:
        """That for `peak + more` claims. Written about the peak, nothing in it is much larger than `more`."""
        j = self.peak + more
        return constant(j) - (1 + self.shape) * (self.excess - more - j * (self.gap - xp.log1p(more / self.peak)))


def _constant(shape: Array, j: Array) -> Array:
    """The part of a term's logarithm that only depends on its number of claims."""
    return xp.log(j * shape) - stirling(j * shape) - stirling(j)


def _tabulated(shape: Array, most: Array) -> Callable[[Array], Array]:
    """`_constant`, for up to `most` claims in each row. It is most of the work, so small numbers are looked up."""
    size = static_size(most.max(initial=0) + 1, TABLE_SIZE, host_limit=8 * most.size + 1)
    table = _constant(shape, xp.arange(size, most, most.dtype))
    return lambda j: when(
        (j >= size).any(), lambda: _constant(shape, j), table[xp.minimum(j, size - 1).astype(np.int32)]
    )


def _moments(bell: _Bell, stride: Array, constant: Callable[[Array], Array], fixed_length: bool) -> Array:
    """The logarithm of the terms' sum, and the mean and variance under them of the claims beyond the peak."""
    first = bell.log_term(constant, xp.zeros_like(stride))

    def grow(sums: tuple[Array, ...], k: Array) -> tuple[Array, ...]:
        for more in k * stride, -k * stride:
            if may_be_true((exists := bell.peak + more >= 1).any()):
                # Near power 1 a neighbour can outweigh the peak's term by more than float32 holds.
                term = exists * xp.exp(xp.minimum(bell.log_term(constant, exists * more) - first, 60))
                sums = sums[0] + term, sums[1] + term * more, sums[2] + term * more * more
        return sums

    def growing(state: tuple[Array, tuple[Array, ...], Array]) -> Array:
        k, sums, previous = state
        return (k <= SERIES_TERMS) & (sums[0] - previous > epsilon(first) * previous).any()

    zeros, steps = xp.zeros_like(first), 1 + xp.arange(SERIES_TERMS, first, first.dtype)
    sums = zeros + 1, zeros, zeros
    if fixed_length:
        sums = scan(jax.checkpoint(lambda sums, k: (grow(sums, k), None)), sums, steps)[0]
    else:
        sums = while_loop(growing, lambda s: (s[0] + 1, grow(s[1], s[0]), s[1][0]), (steps[0], sums, zeros))[1]
    mean = sums[1] / sums[0]
    return xp.stack([first + xp.log(sums[0]), mean, sums[2] / sums[0] - mean**2])


def at_its_mean(y: Array, dispersion: Array, power: Array) -> Array:
    """(3, ...): the log-density at y > 0 of the distribution with mean y, and its two derivatives in log dispersion.

    The dispersion enters the term for j claims as a j-th power, so those are the mean and variance of j.
    """
    shape, rate = (2 - power) / (power - 1), y ** (2 - power) / (dispersion * (2 - power))
    # With so many claims the series would lose more digits than the normal limit does.
    normal = ~(rate * xp.minimum(shape, 1) < epsilon(y) ** (-2 / 3))
    limit = -(LOG_2PI + xp.log(dispersion) + power * xp.log(y)) / 2
    rate = xp.where(normal, 1, rate)
    peak = stop_gradient(xp.maximum(xp.round(rate), 1))
    stride = stop_gradient(xp.maximum(xp.floor(xp.sqrt(peak / (1 + shape)) / 2.5), 1))
    bell = _Bell(shape, peak, xp.log(rate / peak), rate - peak)
    fixed = stop_gradient(bell)
    # The value stops when the terms do. Reverse mode needs a loop of fixed length.
    value = _moments(fixed, stride, _tabulated(fixed.shape, peak + SERIES_TERMS * stride), False)
    total, mean, variance = with_value(lambda: _moments(bell, stride, partial(_constant, shape), True), value)
    slope, curvature = (1 + shape) * (bell.excess - mean), (1 + shape) * ((1 + shape) * variance - rate)
    series = total + xp.log(stride / y), slope, curvature
    return xp.stack([xp.where(normal, own, other) for own, other in zip((limit, -0.5, 0), series)])
