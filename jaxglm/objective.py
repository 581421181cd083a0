"""The cost of a fit: the family differentiated row by row, and contracted through the design."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.basics.autodiff import derivative
from jaxglm.basics.blocks import by_row
from jaxglm.basics.precision import dot
from jaxglm.curvature import Curvature, with_penalty
from jaxglm.designs import Design, Scaling
from jaxglm.families import Family


class Rows(NamedTuple):
    y: Array
    weights: Array
    """(n,), summing to one."""
    offset: Array | None
    live: Array
    """(n,). The other rows hold harmless values, and add nothing to any sum or derivative."""


def traces(curvatures: Array) -> Array:
    """The size of each row's curvature, (n,)."""
    return jnp.abs(curvatures if curvatures.ndim == 1 else jnp.trace(curvatures, axis1=1, axis2=2))


class Objective(NamedTuple):
    """Σ wᵢ·loss(ηᵢ, yᵢ) + ½θᵀMθ, where η = ZθCᵀ + offset.

    θ (P, K) holds the coefficients of the standardised design Z, and C (K′, K) is the family's coding. For a scalar
    η, K = K′ = 1 and the rows' arrays are (n,): a last axis of length 1 keeps XLA from vectorising them.
    """

    design: Design
    scaling: Scaling
    family: Family
    rows: Rows
    anchor: Array
    """One η that suits all rows."""
    penalty: Array | None = None
    """M, (P, P)."""
    barrier: Any = None
    """The weight of the family's barrier in each row's loss."""
    tilt: Array | None = None
    """(P, K): the gradient of a linear term, such as an ℓ₁ penalty whose signs are fixed. Only `gradient` has it."""

    @property
    def coding(self) -> np.ndarray | None:
        coding = self.family.coding
        return None if coding is None else coding.astype(self.anchor.dtype)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of θ."""
        return self.design.n_columns, self.anchor.size if self.coding is None else self.coding.shape[1]

    @property
    def anchors(self) -> Array:
        """The anchor as every row's η."""
        return jnp.broadcast_to(self.anchor, (len(self.rows.live), *self.anchor.shape))

    @property
    def offset(self) -> Array:
        return jnp.zeros_like(self.anchors) if self.rows.offset is None else self.rows.offset

    def decode(self, free: Array) -> Array:
        """(..., K) to (..., K′)."""
        return free if self.coding is None else dot(free, self.coding.T)

    def encode(self, full: Array) -> Array:
        """(..., K′) to (..., K), dropping what is common to all classes."""
        if self.coding is None:
            return full
        basis = np.c_[self.coding, np.ones(len(self.coding))]
        return dot(full, np.linalg.inv(basis)[:-1].T.astype(full.dtype))

    def product(self, theta: Array) -> Array:
        """ZθCᵀ, in every row."""
        return self.design.matvec(self.decode(theta).reshape(len(theta), *self.anchor.shape))

    def where_live(self, values: Array, otherwise: Any) -> Array:
        return jnp.where(by_row(self.rows.live, values), values, otherwise)

    def move(self, step: Array) -> Array:
        """The change in η for a change in θ."""
        return self.where_live(self.product(step), 0)

    def largest_move(self, step: Array) -> Array:
        """A bound on that change in any row. For a dense design it takes no pass over them."""
        if not self.design.costly_gram:
            return jnp.abs(self.move(step)).max()
        return self.scaling.row_norm * jnp.sqrt((self.decode(step) ** 2).sum(0).max())

    def predictor(self, theta: Array) -> Array:
        """η."""
        return self.where_live(self.product(theta) + self.offset, self.anchor)

    def row_loss(self, eta: Array, y: Array) -> Array:
        loss = self.family.loss(eta, y)
        return loss if self.barrier is None else loss + self.barrier * self.family.barrier(eta)

    def per_row(self, function: Callable[[Array, Array], Any], eta: Array) -> Any:
        """A function of one row's (η, y), for every row. `eta` may be one η for them all."""
        return jax.vmap(function, (0 if eta.ndim > self.anchor.ndim else None, 0))(eta, self.rows.y)

    def weighted(self, values: Array) -> Array:
        """Each row's values (n, ...) times its weight."""
        return by_row(self.rows.weights, values) * self.where_live(values, 0)

    def losses(self, eta: Array) -> Array:
        """(n,), unweighted."""
        return self.per_row(self.row_loss, eta)

    def slopes(self, eta: Array) -> Array:
        """The gradient of each row's loss in its η's free coordinates, (n,) or (n, K), unweighted."""
        slopes = self.per_row(jax.grad(self.row_loss), eta)
        return slopes if self.coding is None else dot(slopes, self.coding)

    def curvatures(self, eta: Array) -> Array:
        """The Hessian likewise, (n,) or (n, K, K)."""
        if not self.anchor.shape:
            return self.per_row(lambda eta, y: derivative(lambda eta: jax.grad(self.row_loss)(eta, y))(eta), eta)

        def hessian(eta: Array, y: Array) -> Array:
            return jax.hessian(lambda free: self.row_loss(eta + self.decode(free), y))(
                jnp.zeros(self.shape[1], eta.dtype)
            )

        return self.per_row(hessian, eta)

    def penalty_gradient(self, theta: Array) -> Array:
        return jnp.zeros_like(theta) if self.penalty is None else dot(self.penalty, theta)

    def contract(self, theta: Array, slopes: Array) -> Array:
        """The gradient, (P, K), from the rows' slopes."""
        return self.design.rmatvec(self.weighted(slopes)).reshape(theta.shape) + self.penalty_gradient(theta)

    def _one_pass(self, function: Callable[["Objective", Array], Any], theta: Array) -> Any:
        """The sum of `function(block, θ)` over the objectives of blocks of rows, each expanded once."""

        def apply(shared: Any, design: Design, rows: Rows, weights: Array) -> Any:
            block = shared[0]._replace(design=design.unpacked(), rows=rows._replace(weights=weights))
            return function(block, shared[1])

        shared = self._replace(design=None, rows=None), theta  # type: ignore[arg-type]
        return self.design.sum_blocks(apply, shared, self.rows, self.rows.weights)

    def gradient(self, theta: Array) -> Array:
        """(P, K), in one pass over the design."""

        def of_block(block: Objective, theta: Array) -> Array:
            return block.design.rmatvec(block.weighted(block.slopes(block.predictor(theta))))

        gradient = self._one_pass(of_block, theta).reshape(theta.shape) + self.penalty_gradient(theta)
        return gradient if self.tilt is None else gradient + self.tilt

    def expansion(self, theta: Array, adjust: Callable[[Array, Array], Array]) -> tuple[Array, Array, Array]:
        """In one pass: the gradient, the Hessian from `adjust(slopes, curvatures)`, and whether any row is concave."""

        def of_block(block: Objective, theta: Array) -> tuple[Array, Array, Array]:
            eta = block.predictor(theta)
            slopes, curvatures = block.slopes(eta), block.curvatures(eta)
            hessian = Curvature(block.design, block.weighted(adjust(slopes, curvatures))).matrix()
            concavity = (
                jnp.zeros((), eta.dtype) if self.family.convex else block.weighted(jnp.minimum(curvatures, 0)).sum()
            )
            return block.design.rmatvec(block.weighted(slopes)), hessian, concavity

        gradient, hessian, concavity = self._one_pass(of_block, theta)
        return (
            gradient.reshape(theta.shape) + self.penalty_gradient(theta),
            with_penalty(hessian, self.penalty),
            concavity < 0,
        )

    def curvature(self, per_row: Array) -> Curvature:
        return Curvature(self.design, self.weighted(per_row), self.penalty)

    def hessian(self, eta: Array) -> Curvature:
        return self.curvature(self.curvatures(eta))

    def information(self, eta: Array) -> Curvature:
        """The expected Hessian."""
        return (
            self.hessian(eta)
            if self.family.canonical
            else self.curvature(self.per_row(self.family.row_information, eta))
        )

    def select(self, function: Callable[[Array], Array]) -> "Objective":
        """The objective on a selection of the rows, whose weights keep their size."""
        return self._replace(design=self.design.map_rows(function), rows=jax.tree.map(function, self.rows))

    def at_limit(self, gone: Array | None) -> "Objective":
        """The objective once the margins marked in `gone` (n, m) are infinite."""
        return (
            self if gone is None else self._replace(rows=Rows(self.rows.y, *self.family.at_limit(gone, *self.rows[1:])))
        )


class Units(NamedTuple):
    """The sizes of things at the anchor, against which a solver measures, so that the data's units don't matter."""

    curvature: Array
    """A row's mean curvature."""
    spread: Array
    """The mean squared slope over the mean curvature: the dispersion about the anchor, in units of the loss."""
    resolution: Array
    """The size of y and the offset in units of η. Their rounding errors are epsilon times this."""

    @classmethod
    def of(cls, objective: Objective) -> "Units":
        rows, anchor = objective.rows, objective.anchor

        def mean(values: Array) -> Array:
            return objective.weighted(jnp.abs(values)).sum() / objective.shape[1]

        slopes, sensitivity = jax.jvp(
            lambda y: objective._replace(rows=rows._replace(y=y)).slopes(anchor), (rows.y,), (rows.y,)
        )
        curvature, squared = mean(traces(objective.curvatures(anchor))), mean(slopes**2)
        curvature = jnp.where(curvature > 0, curvature, jnp.where(squared > 0, jnp.sqrt(squared), 1))
        resolution = jnp.nan_to_num(mean(sensitivity) / curvature, posinf=0) + (
            0 if rows.offset is None else mean(rows.offset)
        )
        return cls(curvature, squared / curvature, resolution)
