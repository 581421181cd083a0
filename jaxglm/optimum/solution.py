"""From an objective to its verdict: aliasing, a start, the solver's run, and if need be separation or a barrier."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxglm.algebra import DenseFactorisation, probes
from jaxglm.backend import Array, all_finite, epsilon, initial_output, may_be_true, traced_once, when, xp
from jaxglm.basics import Status, has_optimum
from jaxglm.objective import Objective, at_baseline
from jaxglm.optimum.aliasing import movable, undetermined, whiten_design
from jaxglm.optimum.driver import SUSPECT, UNFINISHED, Run, Setup, first_status, is_flat, minimise
from jaxglm.optimum.remedies import looks_for_separation, run_with_remedies
from jaxglm.optimum.separation import no_separation
from jaxglm.optimum.starts.choice import Survey, choose_start
from jaxglm.optimum.starts.sampling import draw_sample, stride_of
from jaxglm.solvers.base import Solver


class AuxiliaryFit(NamedTuple):
    """What the search found of the auxiliary parameters. All but the first two fields are of the family's m alone."""

    values: Array
    free: Array
    """Those at a minimum that the data determine."""
    aliased: Array
    at_bound: Array
    diverging: Array
    follow: Array
    """(Q, m): the rate at which θ follows each."""
    root: Array
    """(m, m): the inverse root of their information, once θ is fitted too."""


class Solution(NamedTuple):
    """Under separation, all but `escape` describe the limit, with one coefficient pinned for each open direction."""

    theta: Any
    eta: Any
    """(n, ...), in a compiled program for the absent rows too. Rows that ran off are at their limit."""
    status: Array
    n_iter: Array
    hessian: Any
    """The Hessian's `Factorisation`, or `None` under an ℓ₁ penalty."""
    information: Any
    """The same for the expected Hessian."""
    aliased: Array
    """(P,)."""
    diverging: Array
    """(P, K′)."""
    gone: Any
    """(n, m): the margins that run off."""
    freed: Array | None
    """(P, 3): the constraints that they leave behind."""
    escape: Array
    """(P, K): added to θ, it takes those margins to their limit."""
    barrier: Array | None
    span_probes: Array
    """(P, 2): probes for the directions that aliasing leaves open."""
    limit_probes: Array
    """(Q, 2): those for the directions that separation does."""
    found: AuxiliaryFit | None = None
    dependent: Array | None = None
    """(P,), under constraints: the columns that the result calls aliased. Each depends on earlier ones, and is not
    settled by a constraint. `aliased` is then only what has no direction of its own on the solution's face."""


def blank(
    solve_at: Callable[[Any, Array], Solution], objective: Objective, start: Array | None, setting: Any
) -> Solution:
    """What a loop over `solve_at(setting, theta)` carries into its first round: only the start, which may be NaN."""
    start = xp.full(objective.shape, xp.nan, objective.baseline) if start is None else start
    empty = initial_output(solve_at, setting, start) or Solution._make([None] * len(Solution._fields))
    return empty._replace(theta=start, n_iter=np.int32(0))


def solve(
    objective: Objective,
    solver: Solver,
    start: Array | None,
    valid: Array,
    remedies: bool,
    near: bool = False,
    start_eta: Array = None,
    typical: Array = None,
) -> Solution:
    """Minimise the objective. Nothing here can be differentiated.

    Args:
        start: A θ. With `None` or NaN it takes the default.
        valid: Without it nothing is fitted, and the status is `INVALID_INPUT`.
        remedies: Without them, a model that needs one is `UNFINISHED`.
        near: Whether the start is known to be near the optimum, and so need not be compared with the default.
        start_eta: The rows' η at the start, if that is the optimum of a neighbouring model.
        typical: An η for each row, at which to measure the `Units` where the baseline may not suit.
    """
    objective = objective._replace(design=objective.design.cached(objective.shape[1]))
    (size, width), fitted, region = objective.shape, objective.fitted, objective.region

    # Find the aliased columns.
    units, slopes = at_baseline(objective, typical)
    stride = stride_of(objective) if fitted is None else None
    sample = None if stride is None else draw_sample(objective, slopes, stride)
    columns = xp.full(size, True, slopes, bool) if fitted is None else fitted.any(1)
    whitening, matrix = whiten_design(objective, sample, units, remedies, columns)
    gram, free, dropped = DenseFactorisation(whitening.basis), whitening.kept.repeat(width), ~whitening.kept & columns
    reference = gram.inverse_pivots().repeat(width) / units.curvature
    if region is not None:
        objective = objective._replace(region=region._replace(spare=dropped))
        reference = xp.where(free, reference, xp.inf)
    setup = Setup(free if fitted is None else free & fitted.ravel(), units, reference, remedies)

    # Run the solver.
    survey = Survey(gram, matrix, sample, slopes)
    theta, interior = choose_start(objective, solver, setup, survey, start, near, start_eta)
    run = Run.starting(theta, first_status((~valid, Status.INVALID_INPUT)))
    if remedies:
        run, separation, escape, barrier = run_with_remedies(objective, solver, setup, run, interior)
    else:
        run = minimise(objective, solver, setup, run, solver.tolerance(theta), looks_for_separation(objective, solver))
        separation, escape, barrier = no_separation(objective)._replace(gone=None), xp.zeros_like(theta), None

    # Describe its end.
    limit, status = objective.at_limit(separation.gone, separation.freed), run.status
    eta, face = limit.with_offset(objective.product(run.theta)), limit.face(run.theta, setup.free & ~separation.pinned)
    information = run.hessian
    if not objective.family.canonical:
        expected = limit.information(limit.where_live(eta, objective.baseline))
        information = expected.factorise(face, remedies, region and objective.scaling)
    if objective.family.user_defined:
        # Where the curvature has all but vanished, a slope that rounds to zero proves nothing.
        vanished = is_flat(run.hessian, setup, 64 * epsilon(theta))
        status = first_status((vanished & (status == Status.CONVERGED), Status.STALLED), otherwise=status)
    if remedies:
        eta = when(separation.pinned.any(), lambda: limit.where_live(eta, eta + objective.move(escape)), eta)
    else:
        unrefined = valid & ~all_finite((whitening.vectors, information))
        status = xp.where((status == SUSPECT) | (status == Status.STALLED) | unrefined, UNFINISHED, status)
    aliased, dependent = ~whitening.kept, None
    if region is not None:
        # Separation or a tie can make a leader redundant, and with it all that follow it.
        open_ = face.extend((has_optimum(status) & face.free & ~run.hessian.moving()).astype(theta.dtype)) != 0
        aliased = open_ | undetermined(limit, run, units, matrix, aliased)
        loose = when(dropped.any(), lambda: movable(region, run.theta, whitening), xp.zeros_like(dropped))
        dependent = (dropped & (aliased | loose)) | (aliased & separation.pinned.any())
        dropped = dropped & (aliased | dependent).any()

    def probes_for(vectors: Array, marked: Array) -> Array:
        if not (remedies and may_be_true(marked.any())):
            return xp.zeros((len(marked), probes.COUNT), theta)
        return probes.mix(xp.where(marked & xp.isfinite(vectors), vectors, 0), objective.scaling)

    return Solution(
        theta=run.theta,
        eta=eta,
        status=status,
        n_iter=run.n_iter,
        hessian=run.hessian,
        information=information,
        aliased=aliased,
        diverging=separation.diverging,
        gone=separation.gone,
        freed=separation.freed,
        escape=escape,
        barrier=barrier,
        span_probes=probes_for(whitening.vectors, dropped),
        limit_probes=probes_for(separation.null, separation.pinned),
        dependent=dependent,
    )


#: For a loop over solutions, which needs the trace twice: once for the `blank`.
solve_in_loop = traced_once(solve, static=("remedies", "near"))
