"""The quadratic model of the objective at a point, from all the rows: its Newton step, and how far that can be trusted.

Every verdict rests on it. The contributors' page of the manual defines the terms and derives the stopping rule.
"""

from functools import partial
from typing import NamedTuple

from jaxglm.algebra import DenseFactorisation, Factorisation, Region, inverse_cholesky
from jaxglm.algebra.active_set import excess, minimise_model
from jaxglm.algebra.whitening import whiten
from jaxglm.backend import Array, dot, epsilon, fori_loop, select, tied, when, xp
from jaxglm.backend.autodiff import ratio
from jaxglm.objective import Objective, Units, traces
from jaxglm.solvers.line_search import Line

#: How many epsilons a sum of rounded terms is allowed to be off.
ROUNDING = 4
#: While no curvature changes by more than e to this power, a full step must lower the loss: eˣ − 1 − x < x².
SAFE_CHANGE = 1.6


class StepCheck(NamedTuple):
    """What it takes another pass over the rows to learn about a Newton step."""

    curvature_change: Array
    """The largest relative change in any row's curvature over the step. Under a log link, the largest change in η."""
    spread: Array
    """The dispersion of the rows' slopes, in the decrement's units."""
    noise_floor: Array
    """The decrement that rounding alone would give."""


class NewtonModel(NamedTuple):
    objective: Objective
    units: Units
    theta: Array
    gradient: Array
    hessian: Factorisation
    """On the step's face. Where the Hessian is indefinite, it is that of a positive stand-in."""
    diagonal: Array
    """(Q,): the Hessian's."""
    definite: Array
    """Whether the Hessian is positive definite in all the free coefficients."""
    step: Array
    decrement: Array
    """The squared Newton decrement gᵀH⁻¹g: twice the decrease that the step predicts."""
    change_bound: Array
    """A bound on the step's change in any row's curvature, by self-concordance (Bach 2010). Infinite without that."""
    end: Array
    """θ after the whole step, exactly on any constraint that it meets."""
    reach: Array | None
    """The largest multiple of the step that constraints allow."""

    @property
    def norms(self) -> Array:
        return xp.sqrt(xp.abs(self.diagonal))

    def point(self, length: Array) -> Array:
        """θ after a multiple of the step."""
        theta, region = self.theta + length * self.step, self.objective.region
        return theta if region is None else xp.where(length == 1, self.end, region.project(theta.T).T)

    def line(self) -> Line:
        return Line.along(self.objective, self.theta, self.step)

    def curvature(self) -> Array:
        """The rows' mean curvature."""
        return self.objective.mean(traces(self.objective.curvatures(self.objective.predictor(self.theta))))

    @property
    def extent(self) -> Array:
        """The size of the terms that make up η, times the square root of the curvature."""
        return _extent(self.theta, self.norms, self.units)

    @property
    def noise(self) -> Array:
        """How much the rounding of η can change the loss."""
        return ROUNDING * epsilon(self.theta) * self.extent * (xp.sqrt(self.units.spread) + self.extent)

    def check_step(self) -> StepCheck:
        line, objective = self.line(), self.objective
        here, there = objective.derivatives(line.eta), objective.derivatives(line.eta + line.delta)
        spread = ratio(*objective.means(here.slope**2, traces(here.curvature)))
        # θ and y are rounded, and so is the gradient, whose error the inverse Hessian magnifies.
        magnified = (self.hessian.inverse_diagonal() * xp.abs(self.diagonal)).sum() * spread
        floor = (ROUNDING * epsilon(spread)) ** 2 * (self.extent**2 + magnified)

        before = line.curvatures(here.curvature)
        change = xp.abs(line.curvatures(there.curvature) - before)
        # A curvature near zero may change by any factor without mattering, so long as the row's slope hardly feels it.
        squared = xp.minimum((change / before) ** 2, change / xp.abs(line.slopes(here.slope)))
        counts = objective.rows.live & (change != 0)
        return StepCheck(xp.sqrt(xp.where(counts, xp.where(squared >= 0, squared, xp.inf), 0).max()), spread, floor)


def _extent(theta: Array, norms: Array, units: Units) -> Array:
    return (xp.abs(theta).ravel() * norms).sum() + xp.sqrt(units.curvature) * units.resolution


def positive_curvatures(objective: Objective, units: Units, slopes: Array, curvatures: Array) -> Array:
    """The rows' curvatures, made fit to choose a step with."""
    # Far out on the wrong side a loss is straight. This floor, lost in rounding elsewhere, bounds the step.
    scaled = slopes * ratio(epsilon(slopes), units.spread)
    floor = slopes * scaled if slopes.ndim == 1 else slopes[:, :, None] * scaled[:, None, :]
    return (curvatures if objective.family.convex else xp.abs(curvatures)) + floor


def newton_model(objective: Objective, theta: Array, free: Array, units: Units, remedies: bool) -> NewtonModel:
    """The model at θ, (P, K), with the coefficients outside `free` (Q,) held fixed."""
    positive = partial(positive_curvatures, objective, units)

    def between(vectors: Array) -> Array:
        point, vectors = tied(theta, vectors)
        return objective.curvature(positive(*objective.derivatives(objective.predictor(point))[:2])).between(vectors)

    gradient, matrix, concave = objective.expansion(theta, positive)
    region, diagonal = objective.region, xp.diagonal(matrix)
    if region is None:
        whitening = whiten(matrix, between if remedies else None, free, None)
        definite = (whitening.kept == free).all()
    else:
        target, solved = _constrained_minimum(region, matrix, gradient[:, 0], theta[:, 0], free, units)
        face = objective.face(target[:, None], free)
        rounding = objective.curvature(objective.rows.weights).rounding(diagonal, objective.scaling)
        whitening = face.whiten(matrix, between if remedies else None, rounding)
        # A leader may be redundant if it, or one that follows it, is aliased.
        redundant = face.square().fold(region.spare.astype(theta.dtype)) > 0
        definite = solved & ((whitening.kept == face.free) | redundant).all()
    root = whitening.basis
    if not objective.family.convex:
        plain = root, definite
        root, definite = when(concave, lambda: _with_negative_curvature(objective, theta, *plain), plain)
    hessian = DenseFactorisation(root)

    whitened = hessian.whiten(-gradient.ravel())
    step, decrement = hessian.unwhiten(whitened).reshape(theta.shape), (whitened**2).sum()
    end, reach, concordance = theta + step, None, objective.family.concordance
    if region is not None:
        # Once θ is on the right face, the factorisation gives the same step with more digits.
        move, reach = target - theta[:, 0], region.crossings(theta[:, 0], step[:, 0]).min()
        step, decrement, end, reach = select(
            face.contains(move) & (reach > 0),
            (step, decrement, region.project(end.T).T, reach),
            (move[:, None], xp.abs(dot(gradient[:, 0], move)), target[:, None], xp.ones_like(reach)),
        )
    bound = xp.asarray(xp.inf, theta) if concordance is None else concordance * objective.largest_move(step)
    return NewtonModel(
        objective, units, theta, gradient, hessian, diagonal, definite, step, decrement, bound, end, reach
    )


def _constrained_minimum(
    region: Region, hessian: Array, gradient: Array, x: Array, free: Array, units: Units
) -> tuple[Array, Array]:
    """The quadratic model's minimum, (Q,), and whether it meets the optimality conditions."""
    norms, zeros, spare = xp.sqrt(xp.abs(xp.diagonal(hessian))), xp.zeros_like(x), region.spare
    slack = 2 * ROUNDING * epsilon(x) * norms * (_extent(x, norms, units) + xp.sqrt(units.spread))
    # Far from the optimum, the last digits of the model's minimum are of no use.
    pull = excess(x, gradient, zeros, region.holding(~free & ~spare, x), norms**2)
    slack = slack + epsilon(x) ** 0.5 * norms * ratio(xp.abs(pull), norms).max()

    def stage(i: Array, last: tuple[Array, Array]) -> tuple[Array, Array]:
        guess, _ = last
        own = region.holding(~free & (~spare | ((i == 0) & (x == 0))), x)
        return minimise_model(hessian, zeros, gradient, x, zeros, zeros == 0, slack, guess, region=own)

    target, pull = fori_loop(0, 1 + spare.any(), stage, (x, pull))
    return target, (xp.abs(pull) <= 16 * slack).all()


def _with_negative_curvature(objective: Objective, theta: Array, root: Array, full: Array) -> tuple[Array, Array]:
    """Turn the root for the rows' absolute curvatures into the Hessian's own, if the Hessian is positive definite."""
    negative = objective.curvature(xp.minimum(objective.curvatures(objective.predictor(theta)), 0))
    inner = inverse_cholesky(xp.eye(len(root), root) + 2 * negative._replace(penalty=None).between(root))
    definite = xp.isfinite(inner).all()
    return xp.where(definite, dot(root, inner), root), full & definite
