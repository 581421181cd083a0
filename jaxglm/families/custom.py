from collections.abc import Callable
from typing import Any, ClassVar

from jaxglm.backend import Array, xp
from jaxglm.families.user import UserFamily, of_one_row


class CustomFamily(UserFamily):
    """Any smooth loss of one η. Its model covariance is the inverse of the observed information.

    Args:
        nll: `nll(eta, y, *args)`, the negative log-likelihood of one row. y may be a vector, such as a time and
            whether it was censored.
        mean: E[y] as a function of η. Without it, only `predict(kind="linear")` gives numbers.
        support: Says whether one y can occur. By default any finite y can.
        args: Arrays handed on to `nll`, and to each other function that takes more than one argument. Any may be
            an `Estimate`, for which `nll` must include every term that holds it.

    Examples:
        >>> import jax.numpy as jnp, jaxglm
        >>> robust = jaxglm.CustomFamily(lambda eta, y, df: (df + 1) / 2 * jnp.log1p((y - eta) ** 2 / df), args=(3.0,))
        >>> jaxglm.fit([1, 2, 3, 4, 5, 6, 7], [2, 4, 6, 90, 10, 12, 14], robust).coef.round(3)
        array([2.])
    """

    canonical = True
    signatures: ClassVar = {"nll": ("eta", "y"), "mean": ("eta",), "support": ("y",)}

    def __init__(
        self,
        nll: Callable[..., Any],
        *,
        mean: Callable[..., Any] | None = None,
        support: Callable[..., Any] | None = None,
        args: Any = (),
    ) -> None:
        super().__init__(dict(zip(self.signatures, (nll, mean, support))), args, 1)

    @of_one_row("eta", "y")
    def loss(self, eta: Array, y: Array) -> Array:
        return self.evaluate("nll", eta, y)

    @of_one_row("eta")
    def row_mean(self, eta: Array) -> Array:
        return self.evaluate("mean", eta) if "mean" in self.functions else xp.full_like(eta, xp.nan)

    def row_variance(self, eta: Array) -> Array:
        return xp.full_like(eta, xp.nan)

    def row_pearson(self, eta: Array, y: Array) -> Array:
        return xp.full_like(eta, xp.nan)

    def row_log_likelihood(
        self, eta: Array, y: Array, weight: Array, dispersion: Array, deviance: Array = None
    ) -> Array:
        return -weight * self.loss(eta, y)
