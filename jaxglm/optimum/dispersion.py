"""The dispersion s that maximises the likelihood, or the restricted likelihood, of a family that has one.

With u = log s, and D the sum of the rows' weighted divergences and any penalty, minus the log-likelihood is
D·e⁻ᵘ + rest(u). The rest is minus the saturated log-likelihood, less u/2 for each direction that REML integrates out.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxglm.backend import Array, epsilon, fori_loop, select, until_done, where_rows, xp
from jaxglm.backend.autodiff import custom_jvp, partial_jvp, stop_gradient
from jaxglm.backend.row_blocks import map_in_cache
from jaxglm.basics.special import slopes_in_logarithm
from jaxglm.families.abilities import LikeliestDispersion
from jaxglm.objective import Problem

MAX_STEPS, LONGEST_STEP = 40, 2.0
#: Other peaks are looked for within this distance in u, in steps of at least this.
SCANNED, NARROWEST = 1.6, 0.01


class Saturated(NamedTuple):
    """The saturated model of a problem's rows."""

    family: Any
    y: Array
    weights: Array
    counts: Array
    unpenalised: Array

    @classmethod
    def of(cls, problem: Problem, unpenalised: Any = 0) -> "Saturated":
        objective, present = problem.objective, problem.objective.rows.live & (problem.weights > 0)
        counts, weights = where_rows(present, problem.counts, 0), where_rows(present, problem.weights, 1)
        return cls(objective.family, objective.rows.y, weights, counts, xp.asarray(unpenalised, counts))

    def _slopes(self, y: Array, dispersion: Array) -> tuple[Array, ...]:
        if own := LikeliestDispersion.of(self.family):
            return own.saturated_slopes(y, dispersion)
        return slopes_in_logarithm(partial(self.family.saturated, y, xp.asarray(1, y)), dispersion)

    def by_row(self, u: Array) -> list[Array]:
        """Each row's share of the rest, and that share's slope and curvature in u.

        A family without a likelihood takes the normal's, which gives the extended quasi-likelihood.
        """
        normal = u / 2, 0.5, 0.0
        if not self.family.scalable:
            return [xp.zeros_like(self.counts) + x for x in normal]
        own = map_in_cache(lambda rows: self._slopes(*rows), (self.y, xp.exp(u) / self.weights))
        return [xp.where(xp.isfinite(own[0]), -x, otherwise) for x, otherwise in zip(own, normal)]

    def rest(self, u: Array) -> tuple[Array, Array, Array]:
        """Its value, slope and curvature."""
        value, slope, curvature = ((self.counts * x).sum() for x in self.by_row(u))
        integrated = xp.minimum(self.unpenalised, self.counts.sum() - 1) / 2
        return value - integrated * u, slope - integrated, curvature

    def in_parameter(self, u: Array) -> list[Array]:
        """Each row's slope and curvature in the family's estimated parameter, and its derivative in that and u."""
        own = map_in_cache(lambda rows: self.family.saturated_in_parameter(*rows), (self.y, xp.exp(u) / self.weights))
        return [-x for x in own]

    def best_log_dispersion(self, divergence: Array) -> Array:
        """The u at which `divergence`·e⁻ᵘ + rest(u) is least, as a differentiable function."""
        divergence = xp.maximum(divergence, float(np.finfo(divergence.dtype).tiny) ** 0.5)
        return _optimum(self, divergence, _search(*stop_gradient((self, divergence))))


def _search(saturated: Saturated, divergence: Array) -> Array:
    """The nearest minimum. Where the likelihood may have several peaks, the best near that one is found next."""
    # A row that is exactly zero may have a probability, not a density, and then says little of the dispersion.
    informative = xp.where(saturated.y != 0, saturated.counts, 0).sum()
    start = xp.log(2 * divergence / xp.maximum(informative - saturated.unpenalised, 1))
    if not LikeliestDispersion.of(saturated.family):
        return _descend(saturated, divergence, start, LONGEST_STEP)
    width = saturated.family.peak_width
    steps = xp.where(width < xp.inf, xp.floor(SCANNED / xp.maximum(width, NARROWEST)), 0).astype(np.int32)

    def attempt(i: Array, u: Array) -> Array:
        def compare(k: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
            (_, lowest), trial = best, u + (k - steps) * SCANNED / steps
            value = divergence * xp.exp(-trial) + saturated.rest(trial)[0]
            return select(value < lowest, (trial.astype(u.dtype), value.astype(u.dtype)), best)

        # Among peaks the steps are short, or they would leap far from the start, and later off the best peak.
        best = fori_loop(0, i * (2 * steps + 1), compare, (u, u + xp.inf))[0]
        longest = xp.minimum(xp.where(i > 0, 1, 10) * width, LONGEST_STEP).astype(u.dtype)
        return _descend(saturated, divergence, best, longest)

    return fori_loop(0, 1 + (steps > 0), attempt, start)


def _descend(saturated: Saturated, divergence: Array, u: Array, longest: Any) -> Array:
    """Newton's method for log(D·e⁻ᵘ) = log rest′(u), which is nearly linear in u, with bisection as a safeguard."""

    def improve(_: Array, state: tuple[Array, ...]) -> tuple[tuple[Array, ...], Array]:
        last, low, high = state
        _, slope, curvature = saturated.rest(last)
        fit, positive = divergence * xp.exp(-last), xp.maximum(slope, 1e-6)
        step = xp.log(fit / positive) * positive / xp.maximum(positive + curvature, positive / 10)
        # Between peaks the slope may pass through zero, where its logarithm would all but stop the search.
        step = xp.where(fit > slope, xp.maximum(step, (fit - slope) / xp.maximum(fit + curvature, fit)), step)
        low, high = xp.where(fit > slope, last, low), xp.where(fit > slope, high, last)
        u = last + xp.clip(step, -longest, longest)
        u = xp.where((u >= low) & (u <= high), u, (low + high) / 2)
        return (u, low, high), ~(xp.abs(u - last) > epsilon(u) ** (1 / 3))

    return until_done(improve, (u, u - xp.inf, u + xp.inf), MAX_STEPS)[0]


@custom_jvp
def _optimum(saturated: Saturated, divergence: Array, u: Array) -> Array:
    return u


@_optimum.defjvp_with_zeros
def _optimum_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    u = _optimum(*primals)

    def derivatives(arguments: tuple[Saturated, Array]) -> tuple[Array, Array]:
        (_, slope, curvature), fit = arguments[0].rest(u), arguments[1] * xp.exp(-u)
        return slope - fit, curvature + fit

    (_, curvature), (pull, _) = partial_jvp(derivatives, tuple(primals[:2]), tuple(tangents[:2]))
    return u, -pull / xp.where(curvature > 0, curvature, xp.inf)
