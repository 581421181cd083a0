"""Many estimates of a positive number, each drawn towards a trend by as much as the data call for (empirical Bayes).

Each model gives its log-likelihood on a grid of u, the number's logarithm. The trend maximises their sum. About it the
u are taken to be normal (Love, Huber and Anders 2014), with the mean and variance that maximise Laplace's approximation
to the marginal likelihood. Each estimate is the number's posterior mean, with which a variance is right on average. The
posterior mode is lower, and tests that use it reject too often.
"""

from typing import NamedTuple

import numpy as np
import scipy

#: The trend is a broken line with a knot for so many models, and at most so many knots.
MODELS_PER_KNOT, MAX_KNOTS = 100, 12
#: It is fitted to the summed curves of this many groups of neighbours for each knot.
GROUPS_PER_KNOT = 8
#: The log-likelihood that a kink in it of 1, from one knot to the next, costs.
STIFFNESS = 4.0
#: The prior is estimated from at most so many models, evenly spread, and the others are shrunk so many at a time.
SAMPLE = 4_096
#: The range of the prior's standard deviation.
SPREADS = 0.03, 3.0
NEWTON_STEPS = 3


class Curves(NamedTuple):
    """Functions of u, each a quintic spline through its values on an even grid."""

    grid: np.ndarray
    values: np.ndarray
    """(B, points)."""
    coefficients: np.ndarray
    """(6, B × intervals), in powers of the distance from each interval's start."""

    @classmethod
    def through(cls, grid: np.ndarray, values: np.ndarray) -> "Curves":
        basis = scipy.interpolate.make_interp_spline(grid, np.eye(len(grid)), 5)
        taylor = np.array([basis(grid[:-1], k).T / scipy.special.factorial(k) for k in range(6)])
        values = values - values.max(1, keepdims=True)
        return cls(grid, values, (values @ taylor).reshape(6, -1))

    def at(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each curve's value, slope and curvature at its own u."""
        count = len(self.grid) - 1
        interval = np.clip((u - self.grid[0]) // (self.grid[1] - self.grid[0]), 0, count - 1).astype(int)
        x, value, slope, bend = u - self.grid[interval], 0, 0, 0
        for own in self.coefficients[::-1].take(np.arange(len(u)) * count + interval, 1):
            value, slope, bend = value * x + own, slope * x + value, bend * x + 2 * slope
        return value, slope, bend  # type: ignore[return-value]

    def modes(self, mean: np.ndarray | float = 0, precision: float = 0) -> np.ndarray:
        """Where each is highest, once a normal prior is added."""
        grid, mean = self.grid, np.broadcast_to(mean, len(self.values))
        u = grid[(self.values - precision / 2 * (grid - mean[:, None]) ** 2).argmax(1)]
        low, high = np.maximum(u - (grid[1] - grid[0]), grid[0]), np.minimum(u + (grid[1] - grid[0]), grid[-1])
        for _ in range(NEWTON_STEPS):
            _, slope, bend = self.at(u)
            u = np.clip(u + (slope - precision * (u - mean)) / np.maximum(precision - bend, 1e-12), low, high)
        return u

    def log_marginals(self, mean: np.ndarray, precision: float) -> np.ndarray:
        """The logarithm of each likelihood's expectation under a normal prior, by Laplace's approximation."""
        value, _, bend = self.at(u := self.modes(mean, precision))
        return value - precision / 2 * (u - mean) ** 2 - np.log1p(np.maximum(-bend, 0) / precision) / 2

    def log_means(self, mean: np.ndarray, precision: float) -> np.ndarray:
        """log E[eᵘ] under the posterior (Tierney and Kadane 1986). The factor eᵘ shifts the prior by its variance."""
        ratio = self.log_marginals(mean + 1 / precision, precision) - self.log_marginals(mean, precision)
        return np.clip(mean + 0.5 / precision + ratio, self.grid[0], self.grid[-1])


class Shrunken(NamedTuple):
    """Logarithms, but for the `spread`."""

    common: float
    trend: np.ndarray
    own: np.ndarray
    shrunken: np.ndarray
    spread: float


def shrink(grid: np.ndarray, values: np.ndarray, x: np.ndarray) -> Shrunken:
    """From the log-likelihoods (B, points) and the covariate (B,) of the trend. A model with a NaN gets the trend."""
    usable = np.flatnonzero(np.isfinite(values).all(1))
    usable = usable[np.argsort(x[usable], stable=True)]
    common = float(Curves.through(grid, values[usable].sum(0, keepdims=True)).modes()[0])
    trend = np.where(np.isnan(x), common, np.interp(x, *_broken_line(grid, values[usable], x[usable], common)))
    sample = usable[np.linspace(0, len(usable) - 1, min(len(usable), SAMPLE)).astype(int)]
    shift, spread = _prior(Curves.through(grid, values[sample]), trend[sample])
    own, shrunken = np.full(len(x), np.nan), trend.copy()
    for part in np.array_split(usable, -(-len(usable) // SAMPLE)):
        curves = Curves.through(grid, values[part])
        own[part], shrunken[part] = curves.modes(), curves.log_means(trend[part] + shift, spread**-2)
    return Shrunken(common, trend, own, shrunken, spread)


def interpolate(grid: np.ndarray, values: np.ndarray, u: np.ndarray) -> np.ndarray:
    """Each of some curves (B, points) at its own u."""
    basis = scipy.interpolate.make_interp_spline(grid, np.eye(len(grid)), 5)
    return (basis(u) * values).sum(1)


def _broken_line(grid: np.ndarray, values: np.ndarray, x: np.ndarray, start: float) -> tuple[np.ndarray, np.ndarray]:
    """The knots and heights of the trend, for models in the order of x."""
    count = min(len(x) // MODELS_PER_KNOT, MAX_KNOTS)
    firsts = np.linspace(0, len(x), GROUPS_PER_KNOT * count, False).astype(int)
    if count < 2 or np.ptp(middles := np.add.reduceat(x, firsts) / np.diff(firsts, append=len(x))) < 1e-6:
        return x[:1], np.array([start])
    knots, curves = np.linspace(middles[0], middles[-1], count), Curves.through(grid, np.add.reduceat(values, firsts))
    basis = np.array([np.interp(middles, knots, unit) for unit in np.eye(count)]).T
    kinks = np.diff(np.eye(count), 2, axis=0)

    def cost(heights: np.ndarray) -> tuple[float, np.ndarray]:
        (value, slope, _), bent = curves.at(basis @ heights), kinks @ heights
        return STIFFNESS * bent @ bent - value.sum(), 2 * STIFFNESS * bent @ kinks - slope @ basis

    return knots, scipy.optimize.minimize(cost, np.full(count, start), jac=True, bounds=[grid[[0, -1]]] * count).x


def _prior(curves: Curves, trend: np.ndarray) -> tuple[float, float]:
    """The mean and standard deviation of u less its trend."""

    def cost(numbers: np.ndarray) -> float:
        return -curves.log_marginals(trend + numbers[0], np.exp(-2 * numbers[1])).mean()

    found = scipy.optimize.minimize(cost, [-0.1, -0.7], bounds=[(-3, 1), np.log(SPREADS)], tol=1e-6).x
    return float(found[0]), float(np.exp(found[1]))
