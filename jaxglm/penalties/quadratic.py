import math
from typing import Any, ClassVar, Self

import numpy as np

from jaxglm.algebra import Design, QuadraticForm, Scaling
from jaxglm.backend import Array, dot, epsilon, xp
from jaxglm.basics import Term, Terms, known_or, number
from jaxglm.basics.by_name import keys_of, places
from jaxglm.penalties.base import Penalty, read_strength


class Quadratic(Penalty):
    """Adds alpha/2·βᵀMβ, for smooth filters and splines.

    Args:
        alpha: The strength, or `Estimate()` to have REML choose it.
        matrix: M, (p, p), symmetric and positive semidefinite, with no row for the intercept. See `difference_matrix`.
            A pandas table is matched by name, and the columns that it leaves out are unpenalised. For one term it has
            a row for each of the term's columns, or for each level of a factor.
    """

    _static: ClassVar[tuple[str, ...]] = ("labels", "first")
    ranks: ClassVar = {"matrix": 2}
    labels: tuple[str, ...] | None = None
    #: Once it is placed on a term: the column of X at which that begins.
    first: int | None = None

    def __init__(self, alpha: Any = 1.0, matrix: Any = None) -> None:
        self.alpha, self.matrix, self.labels = read_strength(alpha), number(matrix, "matrix"), keys_of(matrix)
        if (
            self.labels
            and hasattr(matrix, "loc")
            and places([str(x) for x in matrix.index], self.labels, "matrix") is not None
        ):
            self.matrix = number(matrix.loc[matrix.columns], "matrix")
        shape = np.shape(self.matrix)
        if len(shape) < 2 or shape[-1] != shape[-2]:
            raise ValueError(
                f"matrix must be square, not of shape {shape}. For a matrix D of differences, pass D.T @ D."
            )
        self.check()
        if isinstance(self.matrix, np.ndarray) and self.matrix.ndim == 2:
            rounding = 1e-6 * np.abs(self.matrix).max(initial=0)
            if np.any(np.abs(self.matrix - self.matrix.T) > rounding) or np.any(
                np.linalg.eigvalsh(self.matrix) < -rounding
            ):
                raise ValueError("matrix must be symmetric and positive semidefinite, as D.T @ D is for any D.")

    def keeps_levels_of(self, size: int) -> bool:
        # Where adding a constant to all levels costs nothing, the reference level is what determines them.
        known = isinstance(self.matrix, np.ndarray)
        level = known and np.abs(self.matrix.sum(-1)).max() <= 1e-9 * np.abs(self.matrix).max()
        return self.labels is None and self.matrix.shape[-1] == size and not level

    def by_position(self, terms: Terms) -> Self:
        if (order := places(self.labels, terms.names, "matrix")) is None:
            return self._replace(labels=None)
        return self._replace(matrix=self.matrix[order][:, order] * np.outer(order >= 0, order >= 0), labels=None)

    def on_term(self, term: Term, terms: Terms) -> Self:
        own = self if self.labels is None else self.by_position(Terms.of_columns(terms.names_of(term)))
        matrix, coding = own.matrix, term.coding()
        if matrix.shape[-1] not in coding.shape:
            levels = f", for {len(coding)} levels" * (len(coding) > len(term.columns))
            raise ValueError(f"matrix has shape {matrix.shape}, but the term has {len(term.columns)} columns{levels}.")
        matrix = dot(coding.T, dot(matrix, coding)) if matrix.shape[-1] > len(term.columns) else matrix
        return own._replace(matrix=matrix, first=term.columns.start)

    def rules(self) -> dict[str, Any]:
        alpha = known_or(self.alpha, 1)
        return {
            "alpha must be finite and not negative": (alpha >= 0) & (alpha < np.inf),
            "matrix must be finite": self.matrix is None or abs(self.matrix) < np.inf,
        }

    def check_columns(self, n_columns: int) -> None:
        if self.first is None and len(self.matrix) != n_columns:
            raise ValueError(
                f"matrix has shape {self.matrix.shape}, but X has {n_columns} columns. Leave out the intercept."
            )

    def quadratic(self, design: Design, scaling: Scaling, weights: Array) -> QuadraticForm:
        block = xp.asarray(self.alpha * (self.matrix + self.matrix.T) / 2, scaling.scale)
        form = QuadraticForm.of_block(block, scaling.intercept + (self.first or 0), len(scaling.scale))
        return form.in_units(scaling.scale)

    def rank(self, form: QuadraticForm) -> Array:
        (block,) = form.blocks
        sizes = xp.sqrt(xp.where(xp.diagonal(block) > 0, xp.diagonal(block), 1))
        values = xp.eigvalsh(block / sizes / sizes[:, None])
        return (values > epsilon(block) ** 0.8 * values.max()).sum(dtype=block.dtype)


def difference_matrix(size: int, order: int = 1) -> np.ndarray:
    """The M for which βᵀMβ is the sum of the squared differences, of this order, between neighbouring coefficients.

    Examples:
        >>> import jaxglm
        >>> jaxglm.difference_matrix(3)
        array([[ 1., -1.,  0.],
               [-1.,  2., -1.],
               [ 0., -1.,  1.]])
    """
    if not 0 <= order < size:
        raise ValueError(f"order must be at least 0 and less than the size, {size}, not {order}.")
    differences = np.diff(np.eye(size), order, axis=0)
    return differences.T @ differences


def without_matrices(penalty: Penalty) -> tuple[Penalty, tuple[bytes | None, ...]]:
    """A penalty without its NumPy matrices, and those as bytes. So they are no leaves, which a batch would copy."""

    def is_shared(part: Penalty) -> bool:
        return isinstance(part, Quadratic) and isinstance(part.matrix, np.ndarray) and part.matrix.ndim == 2

    matrices = tuple(vars(part)["matrix"].tobytes() if is_shared(part) else None for part in penalty.summands)
    return penalty.map(lambda part: part._replace(matrix=None) if is_shared(part) else part), matrices * any(matrices)


def with_matrices(penalty: Penalty, matrices: tuple[bytes | None, ...]) -> Penalty:
    """The inverse of `without_matrices`."""
    arrays = (own and {"matrix": np.frombuffer(own).reshape(math.isqrt(len(own) // 8), -1)} for own in matrices)
    return penalty.map(lambda part: part._replace(**next(arrays, None) or {}))
