"""The cost of a fit: the family differentiated row by row, and contracted through the design."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxglm.autodiff import ratio
from jaxglm.curvature import Curvature
from jaxglm.designs import Design, Frame
from jaxglm.families import Family
from jaxglm.precision import dot


class Rows(NamedTuple):
    y: Array
    weights: Array
    """(n,), summing to one."""
    offset: Array | None
    """(n, K′), where K′ is the size of one row's η."""
    live: Array
    """(n,). The other rows hold harmless values, and add nothing to any sum or derivative."""


class Objective(NamedTuple):
    """Σ wᵢ·loss(ηᵢ, yᵢ) + ½θᵀMθ, where η = ZθCᵀ + offset.

    θ (P, K) holds the coefficients of the standardised design Z, and C (K′, K) is the family's coding.
    """

    design: Design
    frame: Frame
    family: Family
    rows: Rows
    anchor: Array
    """(K′,): one η that suits all rows."""
    penalty: Array | None = None
    """M, (P, P)."""
    barrier: Array | None = None
    """The weight of the family's barrier in each row's loss."""

    @property
    def coding(self) -> np.ndarray | None:
        coding = self.family.coding(self.penalty is not None)
        return None if coding is None else coding.astype(self.anchor.dtype)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of θ."""
        return self.design.n_columns, len(self.anchor) if self.coding is None else self.coding.shape[1]

    @property
    def offset(self) -> Array:
        return jnp.zeros(self.anchors.shape, self.anchor.dtype) if self.rows.offset is None else self.rows.offset

    @property
    def anchors(self) -> Array:
        """The anchor as every row's η."""
        return jnp.broadcast_to(self.anchor, (len(self.rows.live), len(self.anchor)))

    def decode(self, free: Array) -> Array:
        """(..., K) to (..., K′)."""
        return free if self.coding is None else dot(free, self.coding.T)

    def encode(self, full: Array) -> Array:
        """(..., K′) to (..., K), dropping what is common to all classes."""
        if self.coding is None:
            return full
        basis = np.c_[self.coding, np.ones(len(self.coding))]
        return dot(full, np.linalg.inv(basis)[:-1].T.astype(full.dtype))

    def move(self, theta: Array) -> Array:
        """The change in η, (n, K′), for a change in θ."""
        return jnp.where(self.rows.live[:, None], self.design.matvec(self.decode(theta)), 0)

    def predictor(self, theta: Array) -> Array:
        """η, (n, K′)."""
        return jnp.where(self.rows.live[:, None], self.design.matvec(self.decode(theta)) + self.offset, self.anchor)

    def row_loss(self, eta: Array, y: Array) -> Array:
        eta = eta.reshape(self.family.eta_shape)
        loss = self.family.loss(eta, y)
        return loss if self.barrier is None else loss + self.barrier * self.family.barrier(eta)

    def per_row(self, function: Callable[[Array, Array], Array], eta: Array) -> Array:
        """A family's function of one row's (η, y), for every row."""
        return jax.vmap(function)(eta.reshape(len(eta), *self.family.eta_shape), self.rows.y)

    def weighted(self, values: Array) -> Array:
        """Each row's values (n, ...) times its weight."""
        live, weights = (jnp.expand_dims(x, range(1, values.ndim)) for x in (self.rows.live, self.rows.weights))
        return weights * jnp.where(live, values, 0)

    def losses(self, eta: Array) -> Array:
        """(n,), unweighted."""
        return jax.vmap(self.row_loss)(eta, self.rows.y)

    def _differentiated(self, operator: Callable[..., Any], eta: Array) -> Array:
        def row(eta: Array, y: Array) -> Array:
            return operator(lambda free: self.row_loss(eta + self.decode(free), y))(jnp.zeros(self.shape[1], eta.dtype))

        return jax.vmap(row)(eta, self.rows.y)

    def slopes(self, eta: Array) -> Array:
        """The gradient of each row's loss in its η, (n, K), unweighted."""
        return self._differentiated(jax.grad, eta)

    def curvatures(self, eta: Array) -> Array:
        """The Hessian of each row's loss in its η, (n, K, K), unweighted."""
        return self._differentiated(jax.hessian, eta)

    def penalty_gradient(self, theta: Array) -> Array:
        return jnp.zeros_like(theta) if self.penalty is None else dot(self.penalty, theta)

    def contract(self, theta: Array, slopes: Array) -> Array:
        """The gradient, (P, K), from the rows' slopes."""
        return self.design.rmatvec(self.weighted(slopes)) + self.penalty_gradient(theta)

    def gradient(self, theta: Array) -> Array:
        """(P, K), in one pass over the design."""

        def block_gradient(shared: Any, design: Design, rows: Rows, weights: Array) -> Array:
            block = shared[0]._replace(design=design.cached(), rows=rows._replace(weights=weights))
            return block.design.rmatvec(block.weighted(block.slopes(block.predictor(shared[1]))))

        shared = self._replace(design=None, rows=None), theta  # type: ignore[arg-type]
        return self.design.sum_blocks(block_gradient, shared, self.rows, self.rows.weights) + self.penalty_gradient(theta)

    def curvature(self, per_row: Array) -> Curvature:
        return Curvature(self.design, self.weighted(per_row), self.penalty)

    def hessian(self, eta: Array) -> Curvature:
        return self.curvature(self.curvatures(eta))

    def information(self, eta: Array) -> Curvature:
        """The expected Hessian."""
        if self.family.canonical:
            return self.hessian(eta)
        return self.curvature(self.per_row(self.family.row_information, eta)[:, None, None])

    def select(self, function: Callable[[Array], Array]) -> "Objective":
        """The objective on a selection of the rows, whose weights keep their size."""
        return self._replace(design=self.design.map_rows(function), rows=jax.tree.map(function, self.rows))

    def at_limit(self, gone: Array) -> "Objective":
        """The objective once the margins marked in `gone` (n, m) are infinite."""
        weights, offset = jax.vmap(self.family.at_limit)(gone, self.rows.weights, self.offset)
        live = self.rows.live & ((weights > 0) | ~gone.any(1))
        return self._replace(rows=Rows(self.rows.y, weights, offset, live))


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
        rows, width, eta = objective.rows, objective.shape[1], objective.anchors

        def mean(values: Array) -> Array:
            return objective.weighted(jnp.abs(values)).sum() / width

        slopes, sensitivity = jax.jvp(lambda y: objective._replace(rows=rows._replace(y=y)).slopes(eta), (rows.y,), (rows.y,))
        curvature = mean(jnp.diagonal(objective.curvatures(eta), axis1=1, axis2=2))
        curvature = jnp.where(curvature > 0, curvature, jnp.where(mean(slopes) > 0, mean(slopes), 1))
        resolution = jnp.nan_to_num(mean(sensitivity) / curvature, posinf=0) + mean(objective.offset)
        return lax.stop_gradient(cls(curvature, ratio(mean(slopes**2), curvature), resolution))
