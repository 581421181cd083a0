from typing import Any

from jaxglm.penalties.base import Penalty


class Firth(Penalty):
    """Firth's bias reduction: adds half the log-determinant of the information to the log-likelihood.

    The estimates are finite even under separation. It is for logistic and log-link Poisson models.

    Examples:
        >>> import jaxglm
        >>> jaxglm.fit([0, 0, 1, 1], [0, 0, 1, 1], jaxglm.Binomial(), penalty=jaxglm.Firth()).predict([0, 1]).round(4)
        array([0.1667, 0.8333])
    """

    method, shrinks = "Firth", False

    def quadratic(self, *arguments: Any) -> None:
        """It has no quadratic part, and a method of its own."""
