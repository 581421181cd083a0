"""Laplace's approximation to the restricted likelihood, which integrates the coefficients out (Wood 2011).

The penalty is a normal prior. With the total weight N, the dispersion s and the penalised Hessian H, the criterion is

    N·objective/s − saturated log-likelihood(s) + ½·log|H| − ½·Σ rankⱼ·ρⱼ − ½·(unpenalised directions)·log s.

H changes with the unknowns through the rows' curvatures too, whose derivatives come from autodiff. The gradient is
exact. The Hessian leaves that change out, and the search makes up for it.
"""

from jaxglm.algebra.cholesky import times_transpose
from jaxglm.algebra.curvature import Curvature, with_penalty
from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.autodiff import ratio
from jaxglm.basics.control import if_needed, map_first, room
from jaxglm.basics.precision import dot, epsilon
from jaxglm.families.numbers import curvature_changes
from jaxglm.objective.passes import at_baseline
from jaxglm.objective.posing import Problem
from jaxglm.optimum.outer.concentrated import ROUNDING, Local
from jaxglm.optimum.outer.likelihood import as_likelihood

#: A strength stays within this factor of the one at which its penalty curves as much as the data do.
FARTHEST = 1e13

#: It starts within e to this power of that one.
FARTHEST_START = 8

#: A penalty that couples columns cancels in what it leaves alone, so it may only take this share of the digits.
LOST_SHARE = 0.58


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
    local, share = as_likelihood(problem, local, unpenalised), ratio(0.5, problem.n_obs)
    noise = tol * kept.sum(dtype=ranks.dtype) + ROUNDING * epsilon(root) * xp.abs(logs).sum()
    return local._replace(
        value=local.value + share * determinants,
        noise=local.noise + share * noise,
        gradient=local.gradient + share * slopes,
        hessian=local.hessian + share * bending,
        sizes=local.sizes + share * xp.pad(ranks, count, 0),
    )


def _times_penalty(matrix: Array, penalty: Array) -> Array:
    """A matrix (Q, Q) times a penalty's. A ridge is spared the product."""
    whole = with_penalty(xp.zeros_like(matrix), penalty) if len(matrix) > len(penalty) else penalty
    coupled = (rest := whole - xp.diag(own := xp.diagonal(whole))).any(0)
    index = xp.largest(coupled, room(coupled.sum(), len(coupled)))
    return matrix * own + if_needed(coupled.any(), dot, matrix[:, index], rest[index])


def _trace(curvature: Curvature, inverse: Array) -> Array:
    return (curvature.matrix() * inverse).sum()
