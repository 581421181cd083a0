"""A curvature of the coefficients: small matrices, one for each row, contracted through the design."""

from typing import Any, NamedTuple

from jaxglm.algebra.designs import Design, Scaling
from jaxglm.algebra.designs.grams import triangle_index
from jaxglm.algebra.factorisation import DenseFactorisation, Factorisation
from jaxglm.algebra.quadratic_form import QuadraticForm, with_penalty
from jaxglm.algebra.region import Face
from jaxglm.algebra.whitening import Whitening, accurate
from jaxglm.backend import Array, dot, einsum, epsilon, when, xp
from jaxglm.backend.autodiff import stop_gradient, with_value
from jaxglm.backend.model_chunks import in_chunks

#: With more vectors than this, their products with the rows would outgrow all else in a chunk of models.
MANY_VECTORS = 16


class Curvature(NamedTuple):
    """Σᵢ zᵢzᵢᵀ ⊗ Wᵢ + M ⊗ I, for coefficients (P, K) flattened to Q = P·K."""

    design: Design
    weights: Array
    """Wᵢ, (n,) or (n, K, K). With `factors` Aᵢ (n, m, K), the diagonal D (n, m) of Wᵢ = AᵢᵀDAᵢ."""
    penalty: QuadraticForm | None = None
    """M."""
    factors: Array | None = None

    @property
    def width(self) -> int:
        """K."""
        return 1 if self.weights.ndim == 1 else (self.weights if self.factors is None else self.factors).shape[-1]

    def matrix(self) -> Array:
        """(Q, Q)."""
        k, weights = self.width, self.weights
        if self.factors is not None:
            weights = (weights[:, :, None, None] * self.factors[:, :, :, None] * self.factors[:, :, None, :]).sum(1)
        if k == 1:
            total = self.design.gram(weights.reshape(-1))
        else:
            upper = xp.concatenate([weights[:, i, i:] for i in range(k)], axis=1)
            grams = self.design.gram(upper)[triangle_index(k)]
            total = grams.transpose(2, 0, 3, 1).reshape(k * grams.shape[-1], -1)
        return with_penalty(total, self.penalty)

    def diagonal(self) -> Array:
        """That of the matrix, (Q,), at the cost of a gradient."""
        weights = self.weights
        if self.factors is not None:
            weights = (weights[:, :, None] * self.factors**2).sum(1)
        elif weights.ndim > 1:
            weights = weights.diagonal(0, 1, 2)
        squares = self.design.squares(weights.ravel() if self.width == 1 else weights).ravel()
        return squares if self.penalty is None else squares + self.penalty.diagonal().repeat(self.width)

    def between(self, vectors: Array) -> Array:
        """VᵀHV for V (Q, R), with its digits even where the columns of V nearly cancel in every row."""
        if self.design.costly_gram:
            if (width := self.width * vectors.shape[1]) <= MANY_VECTORS:
                return self._between_rows(vectors)
            rows = min(self.design.n_rows, self.design.block_size(width))
            return in_chunks(Curvature._between_rows, 2 * rows * width, vectors)(self, vectors)
        # A compact design's matrix costs far less than a dense product in every row, and mostly has the digits.
        fixed, held = stop_gradient((self, vectors))
        matrix = fixed.matrix()
        quick = dot(held.T, dot(matrix, held))
        enough = accurate(held, xp.abs(xp.diagonal(quick)), xp.abs(xp.diagonal(matrix))).all()
        return with_value(lambda: self._between_rows(vectors), when(~enough, lambda: fixed._between_rows(held), quick))

    def _between_rows(self, vectors: Array) -> Array:
        """Each row is multiplied by V first, so what cancels does so before it is squared."""
        stacked = vectors.reshape(-1, self.width, vectors.shape[1])

        def contract(stacked: Array, block: Design, factors: Any, weights: Array) -> Array:
            rows = block.matvec(stacked.reshape(len(stacked), -1)).reshape(-1, *stacked.shape[1:])
            if factors is not None:
                rows = _apply(factors, rows)
            weighted = _apply(weights, rows) if factors is None else weights[:, :, None] * rows
            return einsum("nkq,nkr->qr", weighted, rows)

        total = self.design.sum_blocks(contract, stacked, self.factors, self.weights, stacked[0].size)
        return total if self.penalty is None else total + dot(vectors.T, self.penalty.times(vectors))

    def rounding(self, diagonal: Array, scaling: Scaling) -> Array:
        """(Q,): the norm of each column's rounding error, given the matrix's diagonal."""
        norms = xp.sqrt(xp.abs(diagonal)).reshape(-1, self.width)
        # Only a design with an intercept is centred, and then the first norm is that of a column of ones.
        rounding = scaling.rank_tolerance * (norms + scaling.centre_size[:, None] * norms[0])
        if self.penalty is not None and self.penalty.blocks:
            # A block is known only as a matrix, so where it couples columns it cancels with half the digits.
            sizes = self.penalty.coupled() * xp.abs(self.penalty.diagonal())
            rounding = rounding + xp.sqrt(2 * epsilon(norms) * sizes)[:, None]
        return rounding.ravel()

    def whiten(self, free: Array | Face, remedies: bool, scaling: Scaling | None = None) -> tuple[Whitening, Array]:
        """The whitening of the `free` coefficients (Q,), or of a face, and the matrix.

        With `scaling` it decides the rank. Without `remedies`, a whitening that would need refinement is NaN.
        """
        matrix = self.matrix()
        rounding = None if scaling is None else self.rounding(xp.diagonal(matrix), scaling)
        face = free if isinstance(free, Face) else Face(free)
        return face.whiten(matrix, self.between if remedies else None, rounding), matrix

    def factorise(self, free: Array | Face, remedies: bool, scaling: Scaling | None = None) -> Factorisation:
        """The arguments are those of `whiten`."""
        return DenseFactorisation(self.whiten(free, remedies, scaling)[0].basis)


class Joint(NamedTuple):
    """A curvature of the coefficients, bordered by that of m numbers which all rows share."""

    inner: Curvature
    coupling: Array
    """(Q, m)."""
    own: Array
    """(m, m)."""

    def between(self, vectors: Array) -> Array:
        """VᵀHV for V (Q + m, R)."""
        top, bottom = vectors[: len(self.coupling)], vectors[len(self.coupling) :]
        cross = dot(dot(top.T, self.coupling), bottom)
        return self.inner.between(top) + cross + cross.T + dot(bottom.T, dot(self.own, bottom))


def _apply(matrices: Array, rows: Array) -> Array:
    return matrices.reshape(-1, 1, 1) * rows if matrices.size == len(matrices) else dot(matrices, rows)
