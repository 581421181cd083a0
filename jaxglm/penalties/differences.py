from typing import Any, Self

from jaxglm.algebra import QuadraticForm
from jaxglm.backend import Array
from jaxglm.basics import Term, Terms, check_size, whole_number
from jaxglm.penalties.base import read_strength
from jaxglm.penalties.quadratic import Quadratic, difference_matrix


class Differences(Quadratic):
    """Adds alpha/2 times the sum of the squared differences between neighbours, which smooths a term.

    The neighbours are all of a factor's levels in order, a spline's coefficients, or the columns of an array. A factor
    keeps its reference level, which fixes the constant that differences leave open (Eilers and Marx 1996).

    Args:
        alpha: The strength, or `Estimate()` to have REML choose it.
        order: With 1 it draws the term towards a constant, and with 2 towards a straight line.

    Examples:
        >>> import jaxglm
        >>> data = {"y": [0, 6, 0], "band": [1, 2, 3]}
        >>> penalty = {"C(band)": jaxglm.Differences(1 / 18, order=2)}
        >>> jaxglm.fit_formula("y ~ C(band)", data, jaxglm.Gaussian(), penalty=penalty).predict(data).round(6)
        array([1., 4., 1.])
    """

    _static, needs_terms = ("labels", "first", "order", "count"), True
    #: How many differences there are, once its term is known.
    count = 0

    def __init__(self, alpha: Any = 1.0, order: int = 1) -> None:
        self.alpha, self.order, self.matrix = read_strength(alpha), whole_number(order, "order"), None
        if self.order < 1:
            raise ValueError(
                f"order must be at least 1, not {order}. To shrink the coefficients themselves, use Ridge."
            )
        self.check()

    def keeps_levels_of(self, size: int) -> bool:
        return False

    def by_position(self, terms: Terms) -> Self:
        own = list(terms.by_label.values())
        if len(own) == 1:
            return self.on_term(own[0], terms)
        if any(term.omitted is not None or len(term.columns) > 1 for term in own):
            label = max(terms.by_label, key=lambda label: len(terms.by_label[label].columns))
            raise ValueError(f"Say which term the differences are of, as penalty={{{label!r}: Differences(...)}} does.")
        return self._over(len(terms.names))

    def on_term(self, term: Term, terms: Terms) -> Self:
        if len(term.variables) > 1:
            raise ValueError("An interaction's columns are in no order, so it has no differences. Use Ridge.")
        term.require_order("Differences")
        return Quadratic.on_term(self._over(len(term.coding())), term, terms)

    def _over(self, size: int) -> Self:
        if size <= self.order:
            raise ValueError(f"Differences of order {self.order} need more than {size} levels or coefficients.")
        check_size(size, "coefficients under Differences", "Merge some levels, or use Ridge.")
        return self._replace(matrix=difference_matrix(size, self.order), count=size - self.order)

    def rank(self, form: QuadraticForm) -> Array:
        # Its eigenvalues span too many powers of ten to be counted.
        return form.diagonal().any().astype(form.ridge.dtype) * self.count
