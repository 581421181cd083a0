"""Minimisation under an ℓ₁ penalty, with no matrix larger than a working set of columns.

Each round takes the columns that are nonzero or nearest to entering, runs proximal Newton steps on those alone, and
then checks the optimality conditions on all columns. The working set and its Hessian are kept for as long as they
serve, from one strength of a path to the next.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxglm.basics.autodiff import ratio
from jaxglm.basics.batching import when
from jaxglm.basics.precision import epsilon
from jaxglm.basics.status import Status
from jaxglm.designs import Design
from jaxglm.objective import Objective, Units
from jaxglm.penalties import Shrinkage
from jaxglm.solvers.driver import CROWDED, RUNNING
from jaxglm.solvers.line_search import Line
from jaxglm.solvers.orthant import excess, minimise_model
from jaxglm.solvers.review import positive_curvatures

MAX_ROUNDS = 200
#: Far from the solution, a round aims at a strength this much below the one at which the point is optimal.
CONTINUATION = 4
#: A working set is crowded once this share of it is nonzero.
FULL = 0.85
#: The Hessian is formed again after a step that leaves more than this share of the violation.
STALE = 0.06


class Ground(NamedTuple):
    """What does not depend on the strength."""

    objective: Objective
    """Without a penalty, and with its design stored by columns."""
    units: Units
    norms: Array
    """(P,): each column's length at the anchor's curvature."""
    allowed: Array
    """(P,): all but the aliased columns."""


class Point(NamedTuple):
    theta: Array
    eta: Array
    gradient: Array
    """(P, K), of the loss alone."""

    @classmethod
    def at(cls, objective: Objective, theta: Array) -> "Point":
        eta = objective.predictor(theta)
        return cls(theta, eta, objective.contract(theta, objective.slopes(eta)))


class WorkingSet(NamedTuple):
    columns: Array
    """(W,): which they are, or −1 before it is first filled."""
    design: Design
    hessian: Array

    @classmethod
    def empty(cls, objective: Objective, capacity: int) -> "WorkingSet":
        size, index = capacity * objective.shape[1], jnp.full(capacity, -1, jnp.int32)
        return cls(index, objective.design.take_columns(index), jnp.zeros((size, size), objective.anchor.dtype))


def most_wanted(priority: Array, capacity: int) -> Array:
    """The columns of highest priority, in their own order."""
    if capacity == len(priority):
        return jnp.arange(capacity, dtype=jnp.int32)
    return jnp.sort(lax.top_k(priority.astype(jnp.float32), capacity)[1])


def _once(needed: Array, update: Callable[[Any], Any], state: Any) -> Any:
    """`update(state) if needed else state`, as a loop, which unlike a branch copies nothing when it is not taken."""
    _, state = lax.while_loop(lambda c: c[0], lambda c: (jnp.array(False), update(c[1])), (needed, state))
    return state


def _hessian(objective: Objective, eta: Array, units: Units) -> Array:
    return objective.curvature(
        positive_curvatures(objective, units, objective.slopes(eta), objective.curvatures(eta))
    ).matrix()


def descend(
    ground: Ground,
    shrinkage: Shrinkage,
    point: Point,
    guess: Array,
    working: WorkingSet,
    max_iter: Any,
    tol: Any,
    status: Array,
) -> tuple[Point, WorkingSet, Array, Array]:
    """Iterate while the status is `RUNNING`. Also returns the status, which may be `CROWDED`, and the steps taken.

    `guess` is where θ may be heading. It is zero wherever θ is.
    """
    objective, units, capacity = ground.objective, ground.units, len(working.columns)
    l1, allowed, norms = shrinkage.l1[:, None], ground.allowed[:, None], ground.norms[:, None]
    l2 = jnp.zeros_like(l1) if shrinkage.l2 is None else shrinkage.l2[:, None]
    # An unpenalised column is held to the standard of the most weakly penalised one.
    natural = norms * jnp.sqrt(units.spread)
    weakest = jnp.where((l1 > 0) & (natural > 0), l1 / natural, 0.01).min(initial=0.01)

    def slack(theta: Array, boost: Array | float = 1) -> Array:
        extent = jnp.sqrt(((norms * theta) ** 2).sum()) + jnp.sqrt(units.curvature) * units.resolution
        return tol * boost * jnp.where(l1 > 0, jnp.minimum(l1, natural), weakest * natural) + 8 * epsilon(l1) * (
            natural + norms * extent
        )

    def violated(point: Point) -> Array:
        return allowed & ~(jnp.abs(excess(point.theta, point.gradient + l2 * point.theta, l1)) <= slack(point.theta))

    def round_(state: Any) -> Any:
        count, point, working, _, steps = state
        held = ((point.theta != 0) | (l1 == 0)).any(1) & ground.allowed
        pressure = jnp.where(held | ~ground.allowed, 0, ratio(jnp.abs(point.gradient), l1).max(1))
        outside = jnp.ones(len(held), bool).at[working.columns].set(working.columns < 0)
        wanted = jnp.any(outside & violated(point).any(1))
        crowded = (capacity < len(held)) & wanted & (held.sum() > FULL * capacity)

        def refill(working: WorkingSet) -> WorkingSet:
            index = most_wanted(jnp.where(held, jnp.inf, pressure), capacity)
            design = objective.design if capacity == len(held) else objective.design.take_columns(index)
            return WorkingSet(index, design, _hessian(objective._replace(design=design), point.eta, units))

        working = _once(wanted & ~crowded, refill, working)
        index, boost = working.columns, jnp.maximum(pressure.max() / CONTINUATION, 1)
        boost = jnp.where(boost < jnp.inf, boost, 1)
        terms = (
            boost * l1[index],
            l2[index],
            allowed[index],
            slack(point.theta, jnp.where(boost > 1, 0.01 / tol, 1))[index] / 2,
            guess[index],
        )
        part = Point(point.theta[index], point.eta, point.gradient[index])
        budget = jnp.where(crowded, 0, max_iter)
        part, hessian, taken, stuck = _newton(
            objective._replace(design=working.design), units, terms, part, working.hessian, budget
        )
        theta = jnp.where(crowded, point.theta, point.theta.at[index].set(part.theta))
        gradient = part.gradient if capacity == len(held) else objective.contract(theta, objective.slopes(part.eta))
        point = Point(theta, part.eta, gradient)
        status = jnp.select(
            [crowded, ~violated(point).any(), stuck, (taken >= max_iter) | (count >= MAX_ROUNDS)],
            [CROWDED, Status.CONVERGED, Status.STALLED, Status.MAX_ITER],
            RUNNING,
        )
        return count + 1, point, working._replace(hessian=hessian), status.astype(jnp.int32), steps + taken

    status = jnp.where((status == RUNNING) & ~violated(point).any(), Status.CONVERGED, status).astype(jnp.int32)
    return lax.while_loop(lambda state: state[3] == RUNNING, round_, (0, point, working, status, jnp.int32(0)))[1:]


def _newton(objective: Objective, units: Units, terms: Any, point: Point, hessian: Array, budget: Array) -> Any:
    """Proximal Newton steps on a working set. Returns the point, the Hessian, the steps and whether they stuck."""
    l1, l2, allowed, slack, guess = (jnp.broadcast_to(term, point.theta.shape) for term in terms)

    def violation(point: Point) -> Array:
        return jnp.where(
            allowed, ratio(jnp.abs(excess(point.theta, point.gradient + l2 * point.theta, l1)), slack), 0
        ).max()

    def step(state: Any) -> Any:
        count, point, hessian, current, best, stale, _ = state
        hessian = _once(stale, lambda _: _hessian(objective, point.eta, units), hessian)
        gradient = point.gradient + l2 * point.theta
        # There is no use in solving the model much better than it describes the loss.
        aim = slack * jnp.maximum(0.5, 1e-4 * current)
        theta = minimise_model(
            hessian, *(x.ravel() for x in (l2, gradient, point.theta, l1, allowed, aim, guess))
        ).reshape(l1.shape)
        trial, move = Point.at(objective, theta), theta - point.theta

        def searched() -> tuple[Point, Array]:
            # By convexity the ℓ₁ term lies below its chord, which stands in for it.
            chord = (l1 * (jnp.abs(theta) - jnp.abs(point.theta))).sum()
            line = Line(
                objective,
                point.theta,
                point.eta,
                move,
                objective.move(move),
                (chord + (l2 * point.theta * move).sum(), (l2 * move**2).sum()),
            )
            noise = 4 * epsilon(theta) * (units.spread + units.curvature * objective.weighted(point.eta**2).sum())
            search = line.search((gradient * move).sum() + chord, jnp.ones_like(noise), noise)
            return when(
                search.length < 1, lambda: Point.at(objective, point.theta + search.length * move), trial
            ), search.stuck

        # A convex loss that is defined everywhere can't go far wrong while the violation keeps halving.
        trusted = (objective.family.convex and not objective.family.bounded) & (violation(trial) < best / 2)
        trial, stuck = when(~trusted, searched, (trial, jnp.array(False)))
        left = violation(trial)
        return count + 1, trial, hessian, left, jnp.minimum(best, left), ~(left <= STALE * current), stuck & stale

    def unfinished(state: Any) -> Array:
        return (state[0] < budget) & ~(state[3] <= 1) & ~state[6]

    first, no = violation(point), jnp.array(False)
    count, point, hessian, *_, stuck = lax.while_loop(
        unfinished, step, (jnp.int32(0), point, hessian, first, first, no, no)
    )
    return point, hessian, count, stuck
