from typing import Any, ClassVar, Self

import numpy as np

from jaxglm.algebra.designs import Design, Scaling
from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.limits import check_size
from jaxglm.basics.naming import keys_of, places
from jaxglm.basics.placeholder import known_or
from jaxglm.basics.precision import dot
from jaxglm.basics.pytree import number
from jaxglm.basics.terms import Term, Terms
from jaxglm.penalties.base import Penalty, read_strength


class Quadratic(Penalty):
    """Adds alpha/2·βᵀMβ, for smooth filters and splines.

    Args:
        alpha: The strength, or `Estimate()` to have REML choose it.
        matrix: M, (p, p), symmetric and positive semidefinite, with no row for the intercept. See `difference_matrix`.
            A pandas table is matched by name, and the columns that it leaves out are unpenalised. For one term it has
            a row for each of the term's columns, or for each level of a factor.
    """

    static: ClassVar[tuple[str, ...]] = ("labels",)
    ranks: ClassVar = {"matrix": 2}
    labels: tuple[str, ...] | None = None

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
        check_beside_matrix(terms)
        if (order := places(self.labels, terms.names, "matrix")) is None:
            return self._replace(labels=None)
        return self._replace(matrix=self.matrix[order][:, order] * np.outer(order >= 0, order >= 0), labels=None)

    def on_term(self, term: Term, terms: Terms) -> Self:
        check_beside_matrix(terms)
        own = self if self.labels is None else self.by_position(Terms.of_columns(terms.names_of(term)))
        matrix, coding = own.matrix, term.coding()
        if matrix.shape[-1] not in coding.shape:
            levels = f", for {len(coding)} levels" * (len(coding) > len(term.columns))
            raise ValueError(f"matrix has shape {matrix.shape}, but the term has {len(term.columns)} columns{levels}.")
        matrix = dot(coding.T, dot(matrix, coding)) if matrix.shape[-1] > len(term.columns) else matrix
        for axis in matrix.ndim - 2, matrix.ndim - 1:
            matrix = xp.pad(matrix, term.columns.start, len(terms.names) - term.columns.stop, axis=axis)
        return own._replace(matrix=matrix)

    def rules(self) -> dict[str, Any]:
        alpha = known_or(self.alpha, 1)
        return {
            "alpha must be finite and not negative": (alpha >= 0) & (alpha < np.inf),
            "matrix must be finite": self.matrix is None or abs(self.matrix) < np.inf,
        }

    def check_columns(self, n_columns: int) -> None:
        if len(self.matrix) != n_columns:
            raise ValueError(
                f"matrix has shape {self.matrix.shape}, but X has {n_columns} columns. Leave out the intercept."
            )

    def quadratic(self, design: Design, scaling: Scaling, weights: Array) -> Array:
        front = int(scaling.intercept)
        matrix = xp.pad(xp.pad(self.matrix + self.matrix.T, front, 0), front, 0, axis=1) / 2
        return self.alpha * matrix * scaling.scale * scaling.scale[:, None]


def check_beside_matrix(terms: Terms) -> None:
    """A penalty's matrix spans all the columns, those of a lasso too."""
    check_size(len(terms.names), "columns in a model with Quadratic or Differences", "Beside a lasso, use Ridge.")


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
