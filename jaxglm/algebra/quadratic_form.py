"""The quadratic part of a penalty, as an operator."""

from typing import Self

from jaxglm.backend import Array, by_row, dot, xp
from jaxglm.basics import Node


class QuadraticForm(Node):
    """½θᵀMθ for coefficients θ (P, K), where M (P, P) is a diagonal plus a few dense blocks. It treats classes alike.

    Attributes:
        ridge: The diagonal part, (P,).
        blocks: Symmetric matrices, each on a run of neighbouring columns.
        firsts: The column at which each block begins.
    """

    _static = ("firsts",)

    def __init__(self, ridge: Array, blocks: tuple[Array, ...] = (), firsts: tuple[int, ...] = ()) -> None:
        self.ridge, self.blocks, self.firsts = ridge, blocks, firsts

    @classmethod
    def of_block(cls, block: Array, first: int = 0, size: int | None = None) -> Self:
        return cls(xp.zeros(size or len(block), block), (block,), (first,))

    def __add__(self, other: "QuadraticForm") -> "QuadraticForm":
        return QuadraticForm(self.ridge + other.ridge, self.blocks + other.blocks, self.firsts + other.firsts)

    def scaled(self, factor: Array) -> Self:
        return self._replace(ridge=factor * self.ridge, blocks=tuple(factor * block for block in self.blocks))

    def in_units(self, units: Array) -> Self:
        """The form of θ, where this one is of `units`·θ. They are (P,)."""
        parts = (units[first : first + len(block)] for first, block in zip(self.firsts, self.blocks))
        blocks = tuple(block * own * own[:, None] for block, own in zip(self.blocks, parts))
        return self._replace(ridge=self.ridge * units * units, blocks=blocks)

    def _placed(self, rows: Array, first: int, axis: int = 0) -> Array:
        return xp.pad(rows, first, len(self.ridge) - first - rows.shape[axis], axis=axis)

    def times(self, vectors: Array) -> Array:
        """(M ⊗ I)V, for V shaped as θ is, or flattened to (P·K, ...)."""
        rows = vectors.reshape(len(self.ridge), -1)
        total = by_row(self.ridge, rows) * rows
        for first, block in zip(self.firsts, self.blocks):
            total = total + self._placed(dot(block, rows[first : first + len(block)]), first)
        return total.reshape(vectors.shape)

    def diagonal(self) -> Array:
        """(P,)."""
        return sum((self._placed(xp.diagonal(x), first) for first, x in zip(self.firsts, self.blocks)), self.ridge)

    def coupled(self) -> Array:
        """(P,): the columns that M ties to others. A product with M may cancel in those."""
        counts = (self._placed((block != 0).sum(1), first) for first, block in zip(self.firsts, self.blocks))
        return sum(counts, xp.zeros(len(self.ridge), self.ridge, bool)) > 1

    def matrix(self, width: int = 1) -> Array:
        """M ⊗ I, (P·K, P·K), for a dense factorisation."""
        blocks = (self._placed(self._placed(block, first), first, 1) for first, block in zip(self.firsts, self.blocks))
        total = sum(blocks, xp.diag(self.ridge))
        return total if width == 1 else xp.kron(total, xp.eye(width, total))

    def take(self, index: Array) -> "QuadraticForm":
        """The form of some columns, while the others' coefficients are zero."""

        def taken(block: Array, first: int) -> Array:
            own = xp.clip(index - first, 0, len(block) - 1)
            return xp.where((own == index - first) & (own == index - first)[:, None], block[own][:, own], 0)

        blocks = (sum(map(taken, self.blocks, self.firsts)),) if self.blocks else ()
        return QuadraticForm(self.ridge[index], blocks, (0,) * len(blocks))


def with_penalty(matrix: Array, penalty: QuadraticForm | None) -> Array:
    """A Hessian (P·K, P·K) plus that of a penalty."""
    return matrix if penalty is None else matrix + penalty.matrix(len(matrix) // len(penalty.ridge))
