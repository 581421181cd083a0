"""Laplace's approximation to the restricted likelihood, which integrates the coefficients out (Wood 2011).

The penalty is a normal prior. With the total weight N, the dispersion s and the penalised Hessian H, the criterion is

    N·objective/s − saturated log-likelihood(s) + ½·log|H| − ½·Σ rankⱼ·ρⱼ − ½·(unpenalised directions)·log s.

H changes with the unknowns through the rows' curvatures too, whose derivatives come from autodiff. The gradient is
exact. The Hessian leaves that change out, and the search makes up for it.
"""

import numpy as np

from jaxglm.algebra.cholesky import times_transpose
from jaxglm.algebra.curvature import Curvature, with_penalty
from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.autodiff import ratio
from jaxglm.basics.control import fori_loop, if_needed, map_first, possibly, room
from jaxglm.basics.precision import dot, epsilon
from jaxglm.basics.rowwise import where_rows
from jaxglm.families.numbers import curvature_changes
from jaxglm.objective.passes import at_baseline
from jaxglm.objective.posing import Problem
from jaxglm.optimum.outer.concentrated import ROUNDING, Local

#: A strength stays within this factor of the one at which its penalty curves as much as the data do.
FARTHEST = 1e13

#: It starts within e to this power of that one.
FARTHEST_START = 8

#: A penalty that couples columns cancels in what it leaves alone, so it may only take this share of the digits.
LOST_SHARE = 0.58

DISPERSION_STEPS = 8


def strength_limits(problem: Problem) -> Array:
    """The unknowns' limits, with a start for each strength, and bounds within which the arithmetic holds."""
    objective, unknowns = problem.objective, problem.unknowns
    curvatures = objective.design.squares(objective.rows.weights) * at_baseline(objective)[0].curvature
    limits = [*unknowns.limits[: unknowns.n_numbers]]
    for part, (start, low, high) in zip(unknowns.parts, unknowns.limits[unknowns.n_numbers :]):
        own = xp.diagonal(part)
        even = ratio(ratio(curvatures, own).sum(), (own > 0).sum(dtype=own.dtype))
        even = xp.where((even > 0) & (even < xp.inf), even, 1)
        most = xp.where((part != xp.diag(own)).any(), epsilon(own) ** -LOST_SHARE, FARTHEST)
        ends = [xp.clip(xp.log(even) + xp.log(factor), low, high) for factor in (1 / FARTHEST, most)]
        # Far out the criterion is too flat to show the way back.
        start = xp.log(even) + xp.clip(xp.nan_to_num(start - xp.log(even)), -FARTHEST_START, FARTHEST_START)
        limits.append(xp.stack([xp.clip(start, *ends), *ends]))
    return xp.stack(limits).astype(curvatures.dtype)


def restricted(problem: Problem, values: Array, eta: Array, root: Array, local: Local, tol: Array) -> Local:
    """The criterion per observation, from the `concentrated` objective. The root is within `tol` of exact."""
    objective, unknowns = problem.objective, problem.unknowns
    count, width, kept = unknowns.n_numbers, objective.shape[1], root.any(0)
    ranks, inverse = unknowns.ranks * width, times_transpose(root)
    shares = [s * _times_penalty(inverse, part) for s, part in zip(unknowns.strengths(values), unknowns.parts)]
    traces = xp.stack([xp.trace(share) for share in shares])
    products = xp.stack([xp.stack([(a * b.T).sum() for b in shares]) for a in shares])
    bending = xp.pad(xp.pad(xp.diag(traces) - products, count, 0), count, 0, axis=1)

    def through_rows(j: Array) -> Array:
        moves = objective.move(local.follow[:, j].reshape(objective.shape))
        unit = (xp.arange(len(values), values) == j).astype(values.dtype)
        changes = curvature_changes(objective.family, unknowns.places, eta, objective.rows.y, moves, unit)
        weights = objective.weighted(changes)
        return if_needed(weights.any(), _trace, Curvature(objective.design, weights), inverse)

    slopes = map_first(through_rows, xp.arange(len(values), values)) + xp.pad(traces - ranks, count, 0)
    logs = xp.log(xp.where(kept, xp.abs(xp.diagonal(root)), 1))
    determinants = -2 * logs.sum() - (ranks * values[count:]).sum()

    unpenalised = kept.sum(dtype=ranks.dtype) - ranks.sum() - unknowns.fixed_rank * width
    total, value, hessian = problem.total_weight, local.value, local.hessian
    # A family's own numbers are those of its likelihood, which has no other dispersion.
    weight = total / (1 if count else objective.family.given_dispersion)
    if objective.family.estimates_dispersion and not count:
        log_dispersion, rest, curvature = _best_dispersion(problem, total * value, unpenalised)
        weight = total * xp.exp(-log_dispersion)
        value = value + rest / weight
        hessian = hessian - weight * local.gradient[:, None] * local.gradient / curvature
    share, weight = ratio(0.5, problem.n_obs), ratio(weight, problem.n_obs)
    noise = tol * kept.sum(dtype=ranks.dtype) + ROUNDING * epsilon(root) * xp.abs(logs).sum()
    return local._replace(
        value=weight * value + share * determinants,
        noise=weight * (local.noise + ROUNDING * epsilon(root) * xp.abs(value)) + share * noise,
        gradient=weight * local.gradient + share * slopes,
        hessian=weight * hessian + share * bending,
        sizes=weight * local.sizes + share * xp.pad(ranks, count, 0),
    )


def _times_penalty(matrix: Array, penalty: Array) -> Array:
    """A matrix (Q, Q) times a penalty's. A ridge is spared the product."""
    whole = with_penalty(xp.zeros_like(matrix), penalty) if len(matrix) > len(penalty) else penalty
    coupled = (rest := whole - xp.diag(own := xp.diagonal(whole))).any(0)
    index = xp.largest(coupled, room(coupled.sum(), len(coupled)))
    return matrix * own + if_needed(coupled.any(), dot, matrix[:, index], rest[index])


def _trace(curvature: Curvature, inverse: Array) -> Array:
    return (curvature.matrix() * inverse).sum()


def _best_dispersion(problem: Problem, penalised: Array, unpenalised: Array) -> tuple[Array, Array, Array]:
    """The u = log s that minimises `penalised`/s + rest(u), that rest, and the sum's curvature in u.

    A family without a likelihood takes the normal's saturated one, which is the extended quasi-likelihood.
    """
    objective, present = problem.objective, problem.objective.rows.live & (problem.weights > 0)
    counts, weights = where_rows(present, problem.counts, 0), where_rows(present, problem.weights, 1)
    half_df, one = xp.maximum(counts.sum() - unpenalised, 1) / 2, xp.ones_like(penalised)
    penalised = xp.maximum(penalised, float(np.finfo(one.dtype).tiny) ** 0.5)
    first = xp.log(penalised / half_df)
    if not objective.family.scalable:
        return first, half_df * first, half_df

    def excess(u: Array) -> Array:
        """What the rest has beyond the normal's."""
        own = objective.family.saturated(objective.rows.y, one, xp.exp(u) / weights) + u / 2
        return -(counts * where_rows(present & xp.isfinite(own), own, 0)).sum()

    # The host has no kernel for a density that is a series, so differences give these two derivatives.
    spacing = epsilon(one) ** 0.25

    def improve(_: int, state: tuple[Array, ...]) -> tuple[Array, ...]:
        u, _, _, last = state
        if not possibly(xp.abs(last) > spacing**2):
            return state
        below, here, above = map_first(excess, u + spacing * xp.asarray([-1, 0, 1], u))
        slope = xp.maximum(half_df + (above - below) / (2 * spacing), half_df / 1e6)
        curvature = xp.maximum(slope + (above - 2 * here + below) / spacing**2, slope / 10)
        step = xp.clip((xp.log(penalised / slope) - u) * slope / curvature, -2, 2)
        return u + step, half_df * u + here + slope * step, curvature, step

    return fori_loop(0, DISPERSION_STEPS, improve, (first, one, one, one))[:3]
