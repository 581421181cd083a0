"""The objective, and the passes over the rows that evaluate it: row kernels, contracted through the design."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from jaxglm.algebra import Curvature, Design, Face, QuadraticForm, Region, Scaling, with_penalty
from jaxglm.backend import Array, by_row, may_be_true, weighted_sum, weighted_sums, where_rows, xp
from jaxglm.backend.row_blocks import map_and_sum, map_in_cache
from jaxglm.families.derivatives import Derivatives, differentiate


class Rows(NamedTuple):
    y: Array
    weights: Array
    """(n,), summing to one."""
    offset: Array | None
    live: Array
    """(n,). The other rows hold harmless values, and add nothing to any sum or derivative."""


def traces(curvatures: Array) -> Array:
    """The size of each row's curvature, (n,)."""
    return xp.abs(curvatures if curvatures.ndim == 1 else xp.trace(curvatures, axis1=1, axis2=2))


class Objective(NamedTuple):
    """Σ wᵢ·loss(ηᵢ, yᵢ) + ½θᵀMθ, where η = ZθCᵀ + offset.

    θ (P, K) holds the coefficients of the standardised design Z, and C (K′, K) is the family's coding. For a scalar
    η, K = K′ = 1 and the rows' arrays are (n,): a last axis of length 1 keeps XLA from vectorising them.
    """

    design: Design
    scaling: Scaling
    family: Any
    """A `Family`, with whatever abilities it has."""
    rows: Rows
    baseline: Array
    """The baseline η: one value that suits all rows."""
    penalty: QuadraticForm | None = None
    """M."""
    barrier: Any = None
    """The weight of the family's barrier in each row's loss."""
    linear_term: Array | None = None
    """(P, K): the gradient of a linear term, such as an ℓ₁ penalty whose signs are fixed."""
    region: Region | None = None
    """Where θ must lie. Only a scalar η has one."""
    fitted: Array | None = None
    """(P, K). The other coefficients are held at zero, and a column that has none counts as aliased."""

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of θ."""
        coding = self.family.coding.matrix
        return self.design.n_columns, self.baseline.size if coding is None else coding.shape[1]

    @property
    def baselines(self) -> Array:
        """The baseline as every row's η."""
        return xp.broadcast_to(self.baseline, (len(self.rows.live), *self.baseline.shape))

    @property
    def offset(self) -> Array:
        return xp.zeros_like(self.baselines) if self.rows.offset is None else self.rows.offset

    def with_offset(self, product: Array) -> Array:
        return product if self.rows.offset is None else product + self.rows.offset

    def product(self, theta: Array) -> Array:
        """ZθCᵀ, in every row."""
        return self.family.coding.decode(self.design.matvec(theta if self.baseline.shape else theta[:, 0]))

    def where_live(self, values: Array, otherwise: Any) -> Array:
        return where_rows(self.rows.live, values, otherwise)

    def move(self, step: Array) -> Array:
        """The change in η for a change in θ."""
        return self.where_live(self.product(step), 0)

    def largest_move(self, step: Array) -> Array:
        """A bound on that change in any row. For a dense design it takes no pass over them."""
        if self.design.has_short_rows:
            return xp.abs(self.move(step)).max()
        return self.scaling.row_norm * xp.sqrt((self.family.coding.decode(step) ** 2).sum(0).max())

    def predictor(self, theta: Array) -> Array:
        """η."""
        return self.where_live(self.with_offset(self.product(theta)), self.baseline)

    def weighted(self, values: Array) -> Array:
        """Each row's values (n, ...) times its weight."""
        return by_row(self.rows.weights, values) * self.where_live(values, 0)

    def mean(self, values: Array) -> Array:
        """The weighted sum of all the rows' values."""
        return weighted_sum(self.rows.weights, self.where_live(values, 0))

    def means(self, *terms: Array) -> list[Array]:
        """The `mean` of each, for the solvers."""
        return weighted_sums(self.rows.weights, [self.where_live(values, 0) for values in terms])

    def per_row(self, function: Callable[[Array, Array], Array], eta: Array) -> Array:
        """One of the family's functions of (η, y), for every row. `eta` may be one η for them all."""
        if eta.ndim == self.baseline.ndim:
            return map_in_cache(lambda y: function(eta, y), self.rows.y)
        return map_in_cache(lambda rows: function(*rows), (eta, self.rows.y))

    def losses(self, eta: Array) -> Array:
        """(n,), unweighted."""
        losses = self.per_row(self.family.loss, eta)
        return losses if self.barrier is None else losses + self.barrier * self.family.barrier(eta)

    def derivatives(self, eta: Array, curvature: bool = True) -> Derivatives:
        """Those of each row's loss, unweighted."""
        own = differentiate(self.family, eta, self.rows.y, curvature)
        if self.barrier is None or own.barrier is None:
            return own
        slope, bending = (self.barrier * values for values in own.barrier)
        return own._replace(slope=own.slope + slope, curvature=own.curvature + bending)

    def slopes(self, eta: Array) -> Array:
        """The gradient of each row's loss in its η's free coordinates, (n,) or (n, K), unweighted."""
        return self.derivatives(eta, curvature=False).slope

    def curvatures(self, eta: Array) -> Array:
        """The Hessian likewise, (n,) or (n, K, K)."""
        return self.derivatives(eta).curvature

    def penalty_value(self, theta: Array) -> Array:
        return (theta * self.penalty_gradient(theta)).sum() / 2

    def penalty_gradient(self, theta: Array) -> Array:
        return xp.zeros_like(theta) if self.penalty is None else self.penalty.times(theta)

    def _penalised(self, theta: Array, gradient: Array) -> Array:
        """The gradient, from that of the rows' losses."""
        gradient = gradient.reshape(theta.shape)
        gradient = gradient if self.penalty is None else gradient + self.penalty.times(theta)
        return gradient if self.linear_term is None else gradient + self.linear_term

    def contract(self, theta: Array, slopes: Array) -> Array:
        """The gradient, (P, K), from the rows' slopes."""
        return self._penalised(theta, self.design.rmatvec(self.weighted(slopes)))

    def _one_pass(self, function: Callable[["Objective", Array], Any], theta: Array) -> Any:
        """The sum of `function(block, θ)` over the objectives of blocks of rows, each expanded once."""
        if self.design.n_rows <= self.design.block_size():
            return function(self._replace(design=self.design.unpacked()), theta)

        def apply(shared: Any, design: Design, rows: Rows, weights: Array) -> Any:
            block = shared[0]._replace(design=design.unpacked(), rows=rows._replace(weights=weights))
            return function(block, shared[1])

        shared = self._replace(design=None, rows=None), theta  # type: ignore[arg-type]
        return self.design.sum_blocks(apply, shared, self.rows._replace(weights=None), self.rows.weights)

    def gradient(self, theta: Array) -> Array:
        """(P, K), in one pass over the design."""

        def of_block(block: Objective, theta: Array) -> Array:
            return block.design.rmatvec(block.weighted(block.slopes(block.predictor(theta))))

        gradient = of_block(self, theta) if self.design.fused else self._one_pass(of_block, theta)
        return self._penalised(theta, gradient)

    def predictor_and_gradient(self, theta: Array) -> tuple[Array, Array, Array]:
        """η, the rows' slopes times their weights, and the gradient of the loss alone."""

        def of_block(design: Design, rows: Rows) -> tuple[Any, Array]:
            block = self._replace(design=design, rows=rows)
            slopes = block.weighted(block.slopes(eta := block.predictor(theta)))
            return (eta, slopes), design.rmatvec(slopes).reshape(theta.shape)

        (eta, slopes), gradient = self.design.map_and_sum(of_block, self.rows)
        return eta, slopes, gradient

    def expansion(self, theta: Array, positive: Callable[[Array, Array], Array] | None = None) -> tuple[Array, ...]:
        """In one pass: the gradient, the Hessian, and whether any row is concave.

        `positive(slopes, curvatures)` gives the curvatures that the Hessian is to have in place of the rows' own.
        """

        def of_block(block: Objective, theta: Array) -> tuple[Array, Array, Array]:
            slopes, curvatures, *_ = block.derivatives(block.predictor(theta))
            concavity = xp.zeros((), theta) if self.family.convex else block.mean(xp.minimum(curvatures, 0))
            weights = block.weighted(curvatures if positive is None else positive(slopes, curvatures))
            if weights.ndim == 1 and (self.family.convex or positive is not None):
                return *block.design.normal_equations(block.weighted(slopes), weights), concavity
            return block.design.rmatvec(block.weighted(slopes)), Curvature(block.design, weights).matrix(), concavity

        by_blocks = self.design.blockwise_gram
        gradient, hessian, concavity = self._one_pass(of_block, theta) if by_blocks else of_block(self, theta)
        return self._penalised(theta, gradient), with_penalty(hessian, self.penalty), concavity < 0

    def curvature(self, per_row: Array) -> Curvature:
        return Curvature(self.design, self.weighted(per_row), self.penalty)

    def hessian(self, eta: Array) -> Curvature:
        return self.curvature(self.curvatures(eta))

    def information(self, eta: Array) -> Curvature:
        """The expected Hessian."""
        expected = self.curvatures(eta) if self.family.canonical else self.per_row(self.family.row_information, eta)
        return self.curvature(expected)

    def select(self, function: Callable[[Array], Array]) -> "Objective":
        """The objective on a selection of the rows, whose weights keep their size."""
        return self._replace(design=self.design.map_rows(function), rows=jax.tree.map(function, self.rows))

    def take_columns(self, index: Array) -> "Objective":
        """The objective without its penalty, where the other columns' coefficients are zero."""
        design, scaling = self.design.take_columns(index), self.scaling.take_columns(index)
        return self._replace(design=design, scaling=scaling, region=self.region and self.region.take(index))

    def face(self, theta: Array, free: Array) -> Face:
        """The directions in which the `free` coefficients (Q,) can move from θ while the active constraints hold."""
        if self.region is None:
            return Face(free)
        moved = self.region.spare is not None and self.region.spare & (theta[:, 0] != 0)
        return self.region.face(theta[:, 0], ~(free | moved))

    def at_limit(self, gone: Array | None, freed: Array | None = None) -> "Objective":
        """The objective once the margins marked in `gone` (n, m) are infinite, without the constraints `freed`."""
        if gone is None or not may_be_true(gone.any()):
            return self
        region = self.region if self.region is None or freed is None else self.region.without(freed)
        return self._replace(rows=Rows(self.rows.y, *self.family.at_limit(gone, *self.rows[1:])), region=region)


class Units(NamedTuple):
    """The sizes of things at the baseline, against which a solver measures, so that the data's units don't matter."""

    curvature: Array
    """A row's mean curvature."""
    spread: Array
    """The mean squared slope over the mean curvature: the dispersion about the baseline, in units of the loss."""
    resolution: Array
    """The size of y and the offset in units of η. Their rounding errors are epsilon times this."""


def at_baseline(objective: Objective, eta: Array = None) -> tuple[Units, Array]:
    """The objective's units, and the rows' slopes at the baseline, or at an η for each row in its place."""

    def of_rows(both: tuple[Rows, Array]) -> tuple[Array, Any]:
        rows, eta = both
        block = objective._replace(rows=rows)
        own = block.derivatives(objective.baseline if eta is None else eta)
        sizes = traces(own.curvature), own.slope**2, xp.abs(own.sensitivity)
        return own.slope, (*block.means(*sizes), 0 if rows.offset is None else block.mean(xp.abs(rows.offset)))

    slopes, sums = map_and_sum(of_rows, (objective.rows, eta), objective.baseline.size**2)
    curvature, squared, sensitivity, offset = (total / objective.shape[1] for total in sums)
    curvature = xp.where(curvature > 0, curvature, xp.where(squared > 0, xp.sqrt(squared), 1))
    # A family's own levels of η are rounded as an offset is.
    resolution, offset = sensitivity / curvature, offset + 1 if objective.family.has_intercept else offset
    return Units(curvature, squared / curvature, xp.where(resolution < xp.inf, resolution, 0) + offset), slopes
