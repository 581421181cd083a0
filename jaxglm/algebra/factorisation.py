"""A Hessian in the form in which it is used: factorised, so that it can be asked for solves and for its inverse."""

from typing import Any, NamedTuple, Protocol, Self

import jax

from jaxglm.algebra.cholesky import inverse_cholesky, only, times_transpose
from jaxglm.backend import Array, all_finite, dot, select, xp
from jaxglm.backend.autodiff import custom_jvp, partial_jvp


class Factorisation(Protocol):
    """That of a Hessian H, (Q, Q). It is a pytree, and a vector is (Q,) or (Q, R).

    Coefficients that are aliased, or that a constraint holds, are left out: H⁻¹ is the inverse in the others.
    """

    def solve(self, vectors: Array) -> Array:
        """H⁻¹V. One vector may also be shaped as θ is."""

    def whiten(self, gradients: Array) -> Array:
        """Gradients in coordinates in which H is the identity. There a gradient's squared length is gᵀH⁻¹g."""

    def unwhiten(self, steps: Array) -> Array:
        """Steps in those coordinates as changes in the coefficients."""

    def moving(self) -> Array:
        """(Q,): the coefficients that have a direction of their own."""

    def inverse_pivots(self) -> Array:
        """(Q,): the inverse of each coefficient's curvature, once those before it follow it. Zero unless it moves."""

    def log_determinant(self) -> Array:
        """log |H|."""

    def inverse_diagonal(self) -> Array:
        """(Q,)."""

    def inverse_root(self) -> Array:
        """R, (Q, Q), with RRᵀ = H⁻¹. Some of its rows give the block of the inverse for those coefficients."""

    def inverse(self) -> Array:
        """H⁻¹. It is for a Hessian without constraints."""

    def scaled(self, factor: Array) -> Self:
        """That of H times a positive number."""

    def differentiable_in(self, curvature: Any) -> Self:
        """The same, as a function of the `Curvature` that it factorises. It has derivatives of every order."""


class DenseFactorisation(NamedTuple):
    """The inverse of a Cholesky factor, from `whitening.py`. It takes nQ² + Q³ to form."""

    root: Array
    """R, with RRᵀ = H⁻¹. Without constraints it is upper-triangular. It has a zero column for what is left out."""

    @classmethod
    def of(cls, matrix: Array, free: Array) -> "DenseFactorisation":
        """In the `free` coefficients, by one Cholesky factorisation with no check of its accuracy."""
        return cls(xp.where(free, inverse_cholesky(only(matrix, free)), 0))

    @classmethod
    def empty(cls, theta: Array) -> "DenseFactorisation":
        """One in which nothing moves, for a loop to begin with."""
        return cls(xp.zeros((theta.size, theta.size), theta))

    def solve(self, vectors: Array) -> Array:
        flat = vectors.ravel() if vectors.size == len(self.root) else vectors
        return self.unwhiten(self.whiten(flat)).reshape(vectors.shape)

    def whiten(self, gradients: Array) -> Array:
        return dot(gradients, self.root) if gradients.ndim == 1 else dot(self.root.T, gradients)

    def unwhiten(self, steps: Array) -> Array:
        return dot(self.root, steps)

    def moving(self) -> Array:
        return self.root.any(0)

    def inverse_pivots(self) -> Array:
        return xp.diagonal(self.root) ** 2

    def log_determinant(self) -> Array:
        return -2 * xp.log(xp.where(self.moving(), xp.abs(xp.diagonal(self.root)), 1)).sum()

    def inverse_diagonal(self) -> Array:
        return (self.root**2).sum(1)

    def inverse_root(self) -> Array:
        return self.root

    def inverse(self) -> Array:
        return times_transpose(self.root)

    def scaled(self, factor: Array) -> "DenseFactorisation":
        return DenseFactorisation(self.root * xp.rsqrt(factor))

    def differentiable_in(self, curvature: Any) -> "DenseFactorisation":
        return DenseFactorisation(_root_of(curvature, self.root))


def zeroed_unless_finite(hessian: Factorisation) -> Factorisation:
    """One that has failed moves nothing, so that it hands no NaN to the derivatives of other models."""
    return select(all_finite(hessian), hessian, jax.tree.map(xp.zeros_like, hessian))


@custom_jvp
def _root_of(curvature: Any, root: Array) -> Array:
    return root


@_root_of.defjvp_with_zeros
def _root_of_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    root = _root_of(*primals)
    # Any root that changes so has d(RRᵀ) = −H⁻¹·dH·H⁻¹.
    return root, -dot(root, partial_jvp(lambda curvature: curvature.between(root), primals[0], tangents[0])[1]) / 2
