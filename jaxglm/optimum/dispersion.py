"""The dispersion s that maximises the likelihood, or the restricted likelihood, of a family that has one.

With u = log s, and D the sum of the rows' weighted divergences and any penalty, minus the log-likelihood is
D·e⁻ᵘ + rest(u). The rest is minus the saturated log-likelihood, less u/2 for each direction that REML integrates out.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.autodiff import custom_jvp, partial_jvp, stop_gradient
from jaxglm.basics.blocks import map_in_cache
from jaxglm.basics.control import while_loop
from jaxglm.basics.precision import epsilon
from jaxglm.basics.rowwise import where_rows
from jaxglm.families import Family
from jaxglm.objective.posing import Problem

MAX_STEPS = 30


class Saturated(NamedTuple):
    """The saturated model of a problem's rows."""

    family: Family
    y: Array
    weights: Array
    counts: Array
    unpenalised: Array

    @classmethod
    def of(cls, problem: Problem, unpenalised: Any = 0) -> "Saturated":
        objective, present = problem.objective, problem.objective.rows.live & (problem.weights > 0)
        counts, weights = where_rows(present, problem.counts, 0), where_rows(present, problem.weights, 1)
        return cls(objective.family, objective.rows.y, weights, counts, xp.asarray(unpenalised, counts))

    def by_row(self, u: Array) -> list[Array]:
        """Each row's share of the rest, and that share's slope and curvature in u.

        A family without a likelihood takes the normal's, which gives the extended quasi-likelihood.
        """
        normal = u / 2, 0.5, 0.0
        if not self.family.scalable:
            return [xp.zeros_like(self.counts) + x for x in normal]
        own = map_in_cache(lambda rows: self.family.saturated_slopes(*rows), (self.y, xp.exp(u) / self.weights))
        return [xp.where(xp.isfinite(own[0]), -x, otherwise) for x, otherwise in zip(own, normal)]

    def rest(self, u: Array) -> tuple[Array, Array, Array]:
        """Its value, slope and curvature."""
        value, slope, curvature = ((self.counts * x).sum() for x in self.by_row(u))
        integrated = xp.minimum(self.unpenalised, self.counts.sum() - 1) / 2
        return value - integrated * u, slope - integrated, curvature

    def in_number(self, u: Array) -> list[Array]:
        """Each row's slope and curvature in the family's estimated number, and its derivative in that and u."""
        own = map_in_cache(lambda rows: self.family.saturated_in_number(*rows), (self.y, xp.exp(u) / self.weights))
        return [-x for x in own]

    def best_log_dispersion(self, divergence: Array) -> Array:
        """The u at which `divergence`·e⁻ᵘ + rest(u) is least, as a differentiable function."""
        divergence = xp.maximum(divergence, float(np.finfo(divergence.dtype).tiny) ** 0.5)
        return _optimum(self, divergence, _search(*stop_gradient((self, divergence))))


def _search(saturated: Saturated, divergence: Array) -> Array:
    """Newton's method for log(D·e⁻ᵘ) = log rest′(u), which is nearly linear in u."""
    # A row that is exactly zero may have a probability, not a density, and then says little of the dispersion.
    informative = xp.where((saturated.y.reshape(len(saturated.y), -1) != 0).any(1), saturated.counts, 0).sum()
    half_df = xp.maximum(informative - saturated.unpenalised, 1) / 2

    def improve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, u, _ = state
        _, slope, curvature = saturated.rest(u)
        slope = xp.maximum(slope, half_df / 1e6)
        step = xp.clip((xp.log(divergence / slope) - u) * slope / xp.maximum(slope + curvature, slope / 10), -2, 2)
        return count + 1, u + step, step

    def unfinished(state: tuple[Array, Array, Array]) -> Array:
        return (state[0] < MAX_STEPS) & (xp.abs(state[2]) > epsilon(divergence) ** (1 / 3))

    return while_loop(unfinished, improve, (np.int32(0), xp.log(divergence / half_df), xp.ones_like(divergence)))[1]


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
