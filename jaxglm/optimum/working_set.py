"""Minimisation under an ℓ₁ penalty, with no matrix larger than a working set of columns.

Each round takes the columns that are nonzero or nearest to entering, runs proximal Newton steps on those alone, and
then checks the optimality conditions on all columns. The working set and its Hessian are kept for as long as they
serve, from one strength of a path to the next.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxglm.algebra import Design, with_penalty
from jaxglm.algebra.active_set import excess, minimise_model
from jaxglm.algebra.designs.focused import Focused, focused
from jaxglm.backend import Array, dot, epsilon, fori_loop, may_be_true, select, static_size, when, while_loop, xp
from jaxglm.backend.autodiff import ratio
from jaxglm.basics import Status
from jaxglm.objective import Objective, Units
from jaxglm.optimum.driver import CROWDED, RUNNING, first_status
from jaxglm.penalties import Shrinkage
from jaxglm.solvers.line_search import Line
from jaxglm.solvers.newton_model import positive_curvatures

MAX_ROUNDS = 200
#: Far from the solution, a round aims at a strength this much below the one at which the point is optimal.
CONTINUATION = 4
#: A working set is crowded once this share of it is nonzero.
FULL = 0.85
#: On the host a new working set has this many times the nonzero columns, and so many more.
GROWTH, SPARE = 1.3, 4
#: The Hessian is formed again after a step that leaves more than this share of the violation. Where the steps
#: are focused on a few columns and the Hessian is not, it has to last longer.
STALE, STALE_IF_FOCUSED = 0.06, 0.25
#: A working set of fixed size is focused on the columns whose gradient is at least this share of their penalty.
NEAR = 0.85


class Shared(NamedTuple):
    """What the fits at all strengths of the penalty have in common."""

    objective: Objective
    """Without a penalty, and with its design stored by columns."""
    units: Units
    norms: Array
    """(P,): each column's length at the baseline's curvature."""
    allowed: Array
    """(P,): all but the aliased columns."""


class Point(NamedTuple):
    theta: Array
    eta: Array
    slopes: Array
    """The rows', times their weights."""
    gradient: Array
    """(P, K), of the loss alone."""

    @classmethod
    def at(cls, objective: Objective, theta: Array) -> "Point":
        return cls(theta, *objective.predictor_and_gradient(theta))


class WorkingSet(NamedTuple):
    columns: Array
    """(W,): which they are, or −1 before it is first filled."""
    design: Design | None
    """`None` if it has all the columns."""
    hessian: Array

    @classmethod
    def empty(cls, objective: Objective, capacity: int) -> "WorkingSet":
        like = objective.baseline
        index = xp.full(static_size(xp.zeros((), like), capacity), -1, like, np.int32)
        hessian = xp.zeros((len(index) * objective.shape[1],) * 2, like)
        return cls(index, None, hessian).with_columns(objective, xp.maximum(index, 0))._replace(columns=index)

    def with_columns(self, objective: Objective, index: Array) -> "WorkingSet":
        whole = len(index) == objective.design.n_columns
        return self._replace(columns=index, design=None if whole else objective.design.take_columns(index))

    def part_of(self, objective: Objective) -> Objective:
        if self.design is None:
            return objective
        return objective._replace(design=self.design, region=objective.region and objective.region.take(self.columns))


def most_wanted(priority: Array, count: int) -> Array:
    """The columns of highest priority, in their own order."""
    if count == len(priority):
        return xp.arange(count, priority, np.int32)
    return xp.sort(xp.largest(priority, count))


def _hessian(objective: Objective, eta: Array, units: Units) -> Array:
    return objective.curvature(positive_curvatures(objective, units, *objective.derivatives(eta)[:2])).matrix()


def _secant_update(hessian: Array, step: Array, change: Array, known: Array) -> Array:
    """The BFGS update, which keeps an old Hessian right along the path. A small or doubtful correction is left out.

    `change` is that of the gradient, where it is `known`.
    """
    predicted = dot(hessian, step)
    change = xp.where(known, change, predicted)
    expected, found = dot(step, predicted), dot(step, change)
    sound = (expected / 2 < found) & (found < 2 * expected)
    needed = sound & (((change - predicted) ** 2).sum() > 1e-12 * dot(change, change))

    if not may_be_true(needed):
        return hessian
    correction = dot(xp.stack([change / found, -predicted / expected], axis=1), xp.stack([change, predicted]))
    return select(needed, hessian + correction, hessian)


class _Round(NamedTuple):
    rounds: Any
    point: Point
    working: WorkingSet
    status: Array
    steps: Array
    failing: Array
    """(P,): the columns that fail the optimality conditions."""


def descend(
    shared: Shared,
    shrinkage: Shrinkage,
    point: Point,
    guess: Array,
    working: WorkingSet,
    capacity: int,
    max_iter: Any,
    tol: Any,
    status: Array,
) -> tuple[Point, WorkingSet, Array, Array]:
    """Iterate while the status is `RUNNING`. Also returns the status, which may be `CROWDED`, and the steps taken.

    `guess` is where θ may be heading. It is zero wherever θ is. The working set holds at most `capacity` columns.
    """
    objective, units, region = shared.objective, shared.units, shared.objective.region
    l1, norms = shrinkage.l1[:, None], shared.norms[:, None]
    # An unpenalised column is held to the standard of the most weakly penalised one.
    natural = norms * xp.sqrt(units.spread)
    weakest = xp.where((l1 > 0) & (natural > 0), l1 / natural, 0.01).min(initial=0.01)

    def slack(theta: Array, boost: Array | float = 1) -> Array:
        extent = xp.sqrt(((norms * theta) ** 2).sum()) + xp.sqrt(units.curvature) * units.resolution
        rounding = 8 * epsilon(l1) * (natural + norms * extent)
        return tol * boost * xp.where(l1 > 0, xp.minimum(l1, natural), weakest * natural) + rounding

    def violated(point: Point) -> Array:
        """(P,): the columns that fail the optimality conditions."""
        gradient = point.gradient + shrinkage.smooth_gradient(point.theta)
        met = (xp.abs(excess(point.theta, gradient, l1, region, norms**2)) <= slack(point.theta)).all(1)
        return shared.allowed & ~met if region is None else ~met

    def round_(state: _Round) -> _Round:
        count, point, working, _, steps, failing = state
        allowed, pull = shared.allowed, point.gradient
        held = ((point.theta != 0) | (l1 == 0)).any(1) & allowed
        if region is not None:
            # An aliased column joins in only where the others can't do without it.
            held = held | region.chained | (point.theta[:, 0] != 0) | (~allowed & ~(failing & allowed).any())
            allowed, pull = allowed | held, excess(point.theta, pull, xp.zeros_like(l1), region, norms**2)
        pressure = xp.where(held | ~allowed, 0, ratio(xp.abs(pull), l1).max(1))
        outside = xp.set_at(xp.full(len(held), True, held), working.columns, working.columns < 0)
        entering, wanted = failing & ~held, (outside & failing).any()
        crowded = (capacity < len(held)) & wanted & (held.sum() > FULL * capacity)

        def refill(_: Array, working: WorkingSet) -> WorkingSet:
            count = static_size(GROWTH * held.sum() + xp.minimum(entering.sum(), held.sum()) + SPARE, capacity)
            working = working.with_columns(objective, most_wanted(xp.where(held, xp.inf, pressure), count))
            return working._replace(hessian=_hessian(working.part_of(objective), point.eta, units))

        # A loop of one round or none, since a branch that is not taken would still copy the working set.
        working = fori_loop(0, (wanted & ~crowded).astype(np.int32), refill, working)
        index, boost = working.columns, xp.maximum(pressure.max() / CONTINUATION, 1)
        boost = xp.where(boost < xp.inf, boost, 1)
        own, used = working.part_of(objective), (held | (pressure >= NEAR * boost))[index]
        narrowed = focused(own.design, used)
        terms = _Terms(
            shrinkage.take(index)._replace(l1=boost * shrinkage.l1[index]),
            (allowed[index] if narrowed is None else allowed[index] & used)[:, None],
            slack(point.theta, xp.where(boost > 1, 0.01 / tol, 1))[index] / 2,
            guess[index],
            norms[index] ** 2,
        )
        part = point._replace(theta=point.theta[index], gradient=point.gradient[index])
        budget = xp.where(crowded, 0, max_iter)
        own = own._replace(design=narrowed or own.design)
        part, hessian, taken, stuck = _newton(own, units, terms, part, working.hessian, budget)
        theta = xp.where(crowded, point.theta, xp.set_at(point.theta, index, part.theta))
        whole = len(index) == len(held) and narrowed is None
        gradient = part.gradient if whole else objective.design.rmatvec(part.slopes).reshape(theta.shape)
        point = part._replace(theta=theta, gradient=gradient)
        failing = violated(point)
        status = first_status(
            (crowded, CROWDED),
            (~failing.any(), Status.CONVERGED),
            (stuck, Status.STALLED),
            ((taken >= max_iter) | (count >= MAX_ROUNDS), Status.MAX_ITER),
        )
        return _Round(count + 1, point, working._replace(hessian=hessian), status, steps + taken, failing)

    failing = violated(point)
    status = first_status(((status == RUNNING) & ~failing.any(), Status.CONVERGED), otherwise=status)
    first = _Round(0, point, working, status, np.int32(0), failing)
    end = while_loop(lambda state: state.status == RUNNING, round_, first)
    return end.point, end.working, end.status, end.steps


class _Terms(NamedTuple):
    """For the columns of a working set. The arrays broadcast to the shape of its θ."""

    shrinkage: Shrinkage
    allowed: Array
    slack: Array
    guess: Array
    curvatures: Array


class _Step(NamedTuple):
    steps: Array
    point: Point
    hessian: Array
    violation: Array
    """That of the optimality conditions, in units of the slack."""
    least_violation: Array
    stale: Array
    """Whether the Hessian is to be formed again."""
    stuck: Array


def _newton(objective: Objective, units: Units, terms: _Terms, point: Point, hessian: Array, budget: Array) -> Any:
    """Proximal Newton steps on a working set. Returns the point, the Hessian, the steps and whether they stuck."""
    shrinkage, region = terms.shrinkage, objective.region
    arrays = shrinkage.l1[:, None], shrinkage.ridge[:, None], terms.allowed, terms.slack, terms.guess
    l1, l2, allowed, slack, guess = (xp.broadcast_to(array, point.theta.shape) for array in arrays)
    patience = STALE_IF_FOCUSED if isinstance(objective.design, Focused) else STALE

    def smooth_gradient(point: Point) -> Array:
        return point.gradient + shrinkage.smooth_gradient(point.theta)

    def violation(point: Point) -> Array:
        pull = excess(point.theta, smooth_gradient(point), l1, region, terms.curvatures)
        return xp.where(allowed, ratio(xp.abs(pull), slack), 0).max()

    def step(state: _Step) -> _Step:
        count, point, hessian, current, best, stale, _ = state
        hessian = fori_loop(0, stale.astype(np.int32), lambda *_: _hessian(objective, point.eta, units), hessian)
        gradient = smooth_gradient(point)
        # There is no use in solving the model much better than it describes the loss.
        aim = slack * xp.maximum(0.5, 1e-4 * current)
        vectors = (x.ravel() for x in (l2, gradient, point.theta, l1, allowed, aim, guess))
        theta = minimise_model(with_penalty(hessian, shrinkage.blocks), *vectors, region=region)[0].reshape(l1.shape)
        trial, move = Point.at(objective, theta), theta - point.theta

        def searched() -> tuple[Point, Array]:
            # By convexity the ℓ₁ term lies below its chord, which stands in for it.
            chord = (l1 * (xp.abs(theta) - xp.abs(point.theta))).sum()
            bending = shrinkage.smooth_gradient(move)
            own = chord + (bending * point.theta).sum(), (bending * move).sum()
            line = Line(objective, point.theta, point.eta, move, objective.move(move), own)
            noise = 4 * epsilon(theta) * (units.spread + units.curvature * objective.mean(point.eta**2))
            search = line.search((gradient * move).sum() + chord, xp.ones_like(noise), noise)
            short = point.theta + search.length * move
            short = short if region is None else region.project(short.T).T
            return when(search.length < 1, lambda: Point.at(objective, short), trial), search.stuck

        # A convex loss that is defined everywhere can't go far wrong while the violation keeps halving.
        trusted = (objective.family.convex and not objective.family.bounded) & (violation(trial) < best / 2)
        trial, stuck = when(~trusted, searched, (trial, np.False_))
        left = violation(trial)
        # A compiled program rewrites a matrix of the full capacity, which is worth it only beside many rows.
        if static_size(xp.zeros((), hessian), len(hessian)) <= max(len(point.eta) // 4, 1):
            changes = trial.theta - point.theta, trial.gradient - point.gradient, allowed
            hessian = _secant_update(hessian, *(array.ravel() for array in changes))
        slow = ~(left <= patience * current)
        return _Step(count + 1, trial, hessian, left, xp.minimum(best, left), slow, stuck & stale)

    def unfinished(state: _Step) -> Array:
        return (state.steps < budget) & ~(state.violation <= 1) & ~state.stuck

    first, no = violation(point), np.False_
    end = while_loop(unfinished, step, _Step(np.int32(0), point, hessian, first, first, no, no))
    return end.point, end.hessian, end.steps, end.stuck
