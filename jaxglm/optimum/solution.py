"""From an objective to its verdict: aliasing, a start, the solver's run, and if need be separation or a barrier."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxglm.algebra import probes
from jaxglm.algebra.curvature import Curvature
from jaxglm.algebra.region import Region
from jaxglm.algebra.whitening import Whitening, whiten_once
from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array, on_host
from jaxglm.basics.control import either, possibly, select, traced_once, when, while_any
from jaxglm.basics.precision import dot, epsilon
from jaxglm.basics.status import Status, arrived
from jaxglm.objective.passes import Objective, Units, at_baseline
from jaxglm.optimum.barrier import follow_barrier
from jaxglm.optimum.driver import RUNNING, SUSPECT, UNFINISHED, Run, Setup, first_status, has_barrier, is_flat, minimise
from jaxglm.optimum.separation import Separation, find_separation, no_separation, run_off
from jaxglm.optimum.start import approach, default_start, inside_domain, inside_region, opening_move, unless_far_off
from jaxglm.optimum.warm_start import draw_sample, stride_of, warm_start
from jaxglm.solvers.base import Solver


class Found(NamedTuple):
    """What a search found of a problem's unknowns. All but the first two are of the family's m numbers alone."""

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
    root: Any
    """(Q, Q): RRᵀ is the inverse Hessian. `None` under an ℓ₁ penalty."""
    information_root: Any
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
    found: Found | None = None
    dependent: Array | None = None
    """(P,), under constraints: the columns that the result calls aliased. Each depends on earlier ones, and is not
    settled by a constraint. `aliased` is then only what has no direction of its own on the solution's face."""


def blank(
    solve_at: Callable[[Any, Array], Solution], objective: Objective, start: Array | None, setting: Any
) -> Solution:
    """What a loop over `solve_at(setting, theta)` carries into its first round: only the start, which may be NaN."""
    start = xp.full(objective.shape, xp.nan, objective.baseline) if start is None else start
    if on_host(start):
        return Solution._make([None] * len(Solution._fields))._replace(theta=start, n_iter=np.int32(0))
    shapes = jax.eval_shape(solve_at, setting, start)
    return jax.tree.map(lambda x: xp.zeros(x.shape, start, x.dtype), shapes)._replace(theta=start)


@partial(traced_once, static=("thorough", "near"))
def solve(
    objective: Objective,
    solver: Solver,
    start: Array | None,
    valid: Array,
    thorough: bool,
    near: bool = False,
    typical: Array = None,
) -> Solution:
    """Minimise the objective from a given θ, unless that is `None` or NaN. Nothing here can be differentiated.

    A start that is known to be `near` the optimum is not compared with the default one. `typical` is an η for
    each row, at which to measure the `Units` where the baseline may not suit.
    """
    objective = objective._replace(design=objective.design.cached(objective.shape[1]))
    width, tol = objective.shape[1], solver.tolerance(objective.baseline)
    units, slopes = at_baseline(objective, typical)
    fitted, region = objective.fitted, objective.region
    stride, columns = (stride_of(objective), None) if fitted is None else (None, fitted.any(1))
    sample = objective if stride is None else draw_sample(objective, slopes, stride)
    whitening, gram = _whiten_design(objective, sample, units, thorough, columns)
    dropped = ~whitening.kept if columns is None else ~whitening.kept & columns
    reference = xp.diagonal(whitening.basis).repeat(width) / xp.sqrt(units.curvature)
    free = whitening.kept.repeat(width)
    if region is not None:
        objective = objective._replace(region=region._replace(spare=dropped))
        reference = xp.where(free, reference, xp.inf)
    setup = Setup(free if fitted is None else free & fitted.ravel(), units, reference, thorough)
    theta, interior = _starts(
        objective, None if stride is None else sample, solver, setup, start, near, whitening.basis, gram, slopes
    )

    status = first_status((~valid, Status.INVALID_INPUT))
    run = Run(theta, status, np.int32(0), xp.zeros((theta.size, theta.size), theta))
    if thorough:
        run, separation, barrier, escape = _run_with_remedies(objective, solver, setup, run, interior)
        limit = objective.at_limit(separation.gone, separation.freed)
    else:
        run = minimise(objective, solver, setup, run, tol, _watches(objective, solver))
        limit, barrier, escape = objective, None, xp.zeros_like(theta)
        separation = no_separation(objective)._replace(gone=None)

    eta = limit.with_offset(objective.product(run.theta))
    information_root, face = run.root, limit.face(run.theta, setup.free & ~separation.pinned)
    if not objective.family.canonical:
        information = limit.information(limit.where_live(eta, objective.baseline))
        information_root = information.whiten(face, thorough, region and objective.scaling)[0].basis
    status = run.status
    if not objective.family.transparent:
        # Where the curvature has all but vanished, a slope that rounds to zero proves nothing.
        vanished = is_flat(run.root, setup, 64 * epsilon(theta))
        status = first_status((vanished & (status == Status.CONVERGED), Status.STALLED), otherwise=status)
    if thorough:
        eta = when(separation.pinned.any(), lambda: limit.where_live(eta, eta + objective.move(escape)), eta)
    else:
        troubled = (status == SUSPECT) | (status == Status.STALLED)
        troubled = troubled | (valid & ~xp.isfinite(whitening.vectors.sum() + information_root.sum()))
        status = xp.where(troubled, UNFINISHED, status)
    aliased, dependent = ~whitening.kept, None
    if region is not None:
        # Separation or a tie can make a leader redundant, and with it all that follow it.
        open_ = face.extend((arrived(status) & face.free & ~run.root.any(0)).astype(theta.dtype)) != 0
        aliased = open_ | _undetermined(limit, run, units, gram, aliased)
        movable = when(dropped.any(), lambda: _movable(region, run.theta, whitening), xp.zeros_like(dropped))
        dependent = (dropped & (aliased | movable)) | (aliased & separation.pinned.any())
        dropped = dropped & (aliased | dependent).any()
    marks = aliased, separation.diverging, separation.gone, separation.freed
    found = (
        probes.mix(xp.where(marked & xp.isfinite(vectors), vectors, 0), objective.scaling)
        if thorough and possibly(marked.any())
        else xp.zeros((len(marked), probes.COUNT), theta)
        for vectors, marked in ((whitening.vectors, dropped), (separation.null, separation.pinned))
    )
    numbers = run.theta, eta, status, run.n_iter, run.root, information_root
    return Solution(*numbers, *marks, escape, barrier, *found)._replace(dependent=dependent)


def _movable(region: Region, theta: Array, whitening: Whitening) -> Array:
    """For each dropped column, whether the constraints let θ move along its null vector, one way or the other."""
    vectors = xp.where(whitening.kept, 0, whitening.vectors).T
    slack = probes.slack(theta) * xp.abs(vectors).max(1, keepdims=True)
    return region.allows(theta[:, 0], vectors, slack) | region.allows(theta[:, 0], -vectors, slack)


def _undetermined(limit: Objective, run: Run, units: Units, gram: Array, aliased: Array) -> Array:
    """Those of the `aliased` columns that constraints don't settle.

    One is settled if it moves in place of a column that is held, or if the gradient presses it against a constraint.
    """
    noise = epsilon(gram) ** 0.4 * xp.sqrt(xp.diagonal(gram) * units.curvature * units.spread)
    pressed = when(aliased.any(), lambda: xp.abs(limit.gradient(run.theta)[:, 0]) > noise, xp.zeros_like(aliased))
    return aliased & ~(pressed & arrived(run.status)) & ~run.root.any(0)


def _starts(
    objective: Objective,
    sample: Objective | None,
    solver: Solver,
    setup: Setup,
    given: Array | None,
    near: bool,
    basis: Array,
    gram: Array,
    slopes: Array,
) -> tuple[Array, Array]:
    """The θ to start from, and one inside the domain. `basis` whitens `gram`, and `slopes` are the baseline's."""
    family, region, tol = objective.family, objective.region, solver.tolerance(objective.baseline)
    free = setup.free.reshape(objective.shape)
    if near and given is not None and region is None and not has_barrier(objective, solver):
        return (xp.where(free, given, 0),) * 2
    theta = default_start(sample or objective, basis)
    theta = interior = theta if objective.fitted is None else xp.where(free, theta, 0)
    if family.bounded:
        theta = interior = inside_domain(objective, basis, inside_region(objective, gram, theta), gram)
    if given is not None:
        given = xp.where(free, given, 0) if region is None else region.project(given.T).T
        if solver.textbook:
            return xp.where(xp.isnan(given).any(), theta, given), interior
        theta = given if near and region is None else unless_far_off(objective, given, theta)
    elif sample is not None and solver.second_order and not family.bounded:
        theta = warm_start(objective, sample, theta, setup.free, setup.units, gram, tol)
    elif solver.second_order and family.concordance and not objective.baseline.shape:
        theta = approach(objective, basis, opening_move(objective, basis, theta, slopes, setup.units.curvature), tol)
    return theta if family.bounded else inside_region(objective, gram, theta), interior


def _run_with_remedies(
    objective: Objective, solver: Solver, setup: Setup, start: Run, interior: Array
) -> tuple[Run, Separation, Array | None, Array]:
    """Returns the run, any separation, the barrier's weight and the escape. `interior` is a θ inside the domain."""
    run, separation = _to_the_limit(objective, solver, setup, start)
    barrier, escape, separated = None, xp.zeros_like(run.theta), separation.pinned.any()
    if has_barrier(objective, solver) and possibly(run.status == Status.STALLED):
        jammed, limit = run.status == Status.STALLED, objective.at_limit(separation.gone, separation.freed)
        restart = run._replace(theta=_pin(limit, interior, separation), status=xp.where(jammed, RUNNING, run.status))
        setup, unchanged = setup._replace(free=setup.free & ~separation.pinned), (run, xp.zeros((), escape))
        run, barrier = when(jammed, lambda: follow_barrier(limit, solver, setup, restart), unchanged)
    if _watches(objective, solver):
        way = separation.gone, separation.freed, separation.direction
        escape = when(separated, lambda: run_off(objective, *way, run.theta), escape)
    status = first_status((separated & arrived(run.status), Status.SEPARATED), otherwise=run.status)
    return run._replace(status=status), separation, barrier, escape


def _whiten_design(
    objective: Objective, sample: Objective, units: Units, thorough: bool, columns: Array | None
) -> tuple[Whitening, Array]:
    """Whiten the design under the prior weights, which finds the aliased columns. Also returns the Gram matrix."""
    penalty = None if objective.penalty is None else objective.penalty / units.curvature
    everything = xp.full(objective.shape[0], True, objective.baseline, bool) if columns is None else columns
    scaling = objective.scaling
    full, rough = (Curvature(part.design, part.rows.weights, penalty) for part in (objective, sample))
    if sample is objective:
        return full.whiten(everything, thorough, scaling)
    # Columns that are independent in a sample are independent.
    gram = rough.matrix()
    whitening, trusted = whiten_once(gram, everything, rough.rounding(xp.diagonal(gram), scaling))
    return when(~trusted, lambda: full.whiten(everything, thorough, scaling), (whitening, gram))


def _watches(objective: Objective, solver: Solver) -> bool:
    """Whether separation can be looked for, and acted on."""
    return not solver.textbook and objective.family.n_margins > 0


def _pin(limit: Objective, theta: Array, separation: Separation) -> Array:
    """θ with its pinned coefficients at zero, and the same η in the rows that stay."""
    theta = theta - dot(separation.null, xp.where(separation.pinned, theta.ravel(), 0)).reshape(theta.shape)
    return theta if limit.region is None else limit.region.project(theta.T).T


def _to_the_limit(objective: Objective, solver: Solver, setup: Setup, start: Run) -> tuple[Run, Separation]:
    """Run the solver. If it suspects separation, settle that and let it go on with what remains."""
    tol, none = solver.tolerance(objective.baseline), no_separation(objective)
    if not _watches(objective, solver):
        return minimise(objective, solver, setup, start, tol), none

    def attempt(carry: tuple[Run, Separation]) -> tuple[Run, Separation]:
        run, last = carry
        suspect = run.status == SUSPECT
        separation = either(suspect, lambda: find_separation(objective, setup.free, suspect, last), lambda: last)
        limit = objective.at_limit(separation.gone, separation.freed)
        restart = select(separation.pinned.any(), _pin(limit, start.theta, separation), run.theta)
        run = run._replace(theta=restart, status=xp.where(suspect, RUNNING, run.status))
        remaining = setup._replace(free=setup.free & ~separation.pinned)
        if limit.region is not None:
            # A coefficient whose rows have all run off, but which a constraint keeps from following, is undetermined.
            spare = limit.region.spare | (remaining.free & separation.pinned.any())
            limit = limit._replace(region=limit.region._replace(spare=spare))
        # Rows that are not live add nothing, so a batch can go on sharing its weights.
        rows = limit.rows._replace(weights=objective.rows.weights)
        return minimise(limit._replace(rows=rows), solver, remaining, run, tol, ~suspect), separation

    # There is a second attempt at most, which leaves the models that finished in the first as they are.
    return while_any(lambda carry: carry[0].status < 0, attempt, (start, none))
