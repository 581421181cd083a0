"""Laplace's approximation to the restricted likelihood, which integrates the coefficients out (Wood 2011).

The penalty is a normal prior. With the total weight N, the dispersion s and the penalised Hessian H, the criterion is

    N·objective/s − saturated log-likelihood(s) + ½·log|H| − ½·Σ rankⱼ·ρⱼ − ½·(unpenalised directions)·log s.

H changes with the auxiliary parameters through the rows' curvatures too, whose derivatives come from autodiff. The
gradient is exact. The Hessian leaves that change out, and the search makes up for it.
"""

from jaxglm.algebra import Curvature, Factorisation
from jaxglm.backend import Array, epsilon, map_first, xp, zero_unless
from jaxglm.backend.autodiff import ratio
from jaxglm.families.estimated import curvature_changes
from jaxglm.objective import Problem, at_baseline
from jaxglm.optimum.outer.concentrated import ROUNDING, Local
from jaxglm.optimum.outer.with_dispersion import as_likelihood

#: A strength stays within this factor of the one at which its penalty curves as much as the data do.
FARTHEST = 1e13

#: It starts within e to this power of that one.
FARTHEST_START = 8

#: A penalty that couples columns cancels in what it leaves alone, so it may only take this share of the digits.
LOST_SHARE = 0.58


def strength_limits(problem: Problem) -> Array:
    """`Auxiliary.limits`, with a start for each strength, and bounds within which the arithmetic holds."""
    objective, auxiliary = problem.objective, problem.auxiliary
    curvatures = objective.design.squares(objective.rows.weights) * at_baseline(objective)[0].curvature
    limits = [*auxiliary.limits[: auxiliary.n_family]]
    for part, (start, low, high) in zip(auxiliary.parts, auxiliary.limits[auxiliary.n_family :]):
        own = part.diagonal()
        even = ratio(ratio(curvatures, own).sum(), (own > 0).sum(dtype=own.dtype))
        even = xp.where((even > 0) & (even < xp.inf), even, 1)
        most = xp.where(part.coupled().any(), epsilon(own) ** -LOST_SHARE, FARTHEST)
        ends = [xp.clip(xp.log(even) + xp.log(factor), low, high) for factor in (1 / FARTHEST, most)]
        # Far out the criterion is too flat to show the way back.
        start = xp.log(even) + xp.clip(xp.nan_to_num(start - xp.log(even)), -FARTHEST_START, FARTHEST_START)
        limits.append(xp.stack([xp.clip(start, *ends), *ends]))
    return xp.stack(limits).astype(curvatures.dtype)


def restricted(problem: Problem, values: Array, eta: Array, hessian: Factorisation, local: Local, tol: Array) -> Local:
    """The criterion per observation, from the `concentrated` objective. The Hessian is within `tol` of exact."""
    objective, auxiliary = problem.objective, problem.auxiliary
    count, width, kept = auxiliary.n_family, objective.shape[1], hessian.moving()
    ranks, inverse = auxiliary.ranks * width, hessian.inverse()
    shares = [part.times(inverse) for part in auxiliary.penalties(values)]
    traces = xp.stack([xp.trace(share) for share in shares])
    products = xp.stack([xp.stack([(a * b.T).sum() for b in shares]) for a in shares])
    bending = xp.pad(xp.pad(xp.diag(traces) - products, count, 0), count, 0, axis=1)

    def through_rows(j: Array) -> Array:
        moves = objective.move(local.follow[:, j].reshape(objective.shape))
        unit = (xp.arange(len(values), values) == j).astype(values.dtype)
        changes = curvature_changes(objective.family, auxiliary.places, eta, objective.rows.y, moves, unit)
        weights = objective.weighted(changes)
        return zero_unless(weights.any(), _trace, Curvature(objective.design, weights), inverse)

    slopes = map_first(through_rows, xp.arange(len(values), values)) + xp.pad(traces - ranks, count, 0)
    determinants = hessian.log_determinant() - (ranks * values[count:]).sum()

    unpenalised = kept.sum(dtype=ranks.dtype) - ranks.sum() - auxiliary.fixed_rank * width
    local, share = as_likelihood(problem, local, unpenalised), ratio(0.5, problem.n_obs)
    logs = xp.log(xp.where(kept, hessian.inverse_pivots(), 1)) / 2
    noise = tol * kept.sum(dtype=ranks.dtype) + ROUNDING * epsilon(logs) * xp.abs(logs).sum()
    return local._replace(
        value=local.value + share * determinants,
        noise=local.noise + share * noise,
        gradient=local.gradient + share * slopes,
        hessian=local.hessian + share * bending,
        sizes=local.sizes + share * xp.pad(ranks, count, 0),
    )


def _trace(curvature: Curvature, inverse: Array) -> Array:
    return (curvature.matrix() * inverse).sum()
