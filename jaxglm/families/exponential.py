from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.backend import Array, dot, xp
from jaxglm.families.abilities import Cumulants
from jaxglm.families.derivatives import mean_slopes
from jaxglm.families.user import UserFamily, of_one_row


class ExponentialFamily(UserFamily, Cumulants):
    """The family p(y; η) = b(y)·exp(ηᵀT(y) − a(η)), from its log-partition function a.

    The mean of T(y) is a′(η) and its variance a″(η), both by autodiff. η has the shape of T(y).

    Args:
        log_partition: `a(eta, *args)` for one row.
        statistic: `T(y)`. The default is y itself.
        log_base: `log b(y)`. Without it the log-likelihood, AIC and BIC are NaN.
        support: Says whether one y can occur. By default any finite y can.
        args: Arrays handed on to `log_partition`, and to each other function that takes more than y. Any may
            be an `Estimate`, which needs `log_base`.
        dispersion: 1 by default. With another number or `"pearson"` the log-likelihood is NaN.

    Examples:
        >>> import jax.numpy as jnp, jaxglm
        >>> poisson = jaxglm.ExponentialFamily(jnp.exp)
        >>> jaxglm.fit([0, 0, 1, 1], [1, 3, 5, 7], poisson).predict([0, 1]).round(6)
        array([2., 6.])
    """

    canonical = convex = True
    signatures: ClassVar = {"log_partition": ("eta",), "statistic": ("y",), "log_base": ("y",), "support": ("y",)}

    def __init__(
        self,
        log_partition: Callable[..., Any],
        *,
        statistic: Callable[..., Any] | None = None,
        log_base: Callable[..., Any] | None = None,
        support: Callable[..., Any] | None = None,
        args: Any = (),
        dispersion: Any = 1,
    ) -> None:
        super().__init__(dict(zip(self.signatures, (log_partition, statistic, log_base, support))), args, dispersion)
        if self.unknown and (log_base is None or self.estimates_dispersion or np.any(self.dispersion != 1)):
            raise ValueError(
                "An Estimate is found from the whole likelihood, so it needs log_base, and the dispersion at 1. A "
                "dispersion of your own can be one of the args."
            )

    def _statistic(self, y: Array) -> Array:
        return self.evaluate("statistic", y) if "statistic" in self.functions else y

    def shape_of_eta(self, y: jax.ShapeDtypeStruct) -> tuple[int, ...]:
        shape = jax.eval_shape(ExponentialFamily._statistic, self, y).shape
        if len(shape) > 1:
            raise ValueError(f"The statistic of one row must be a number or a vector, not of shape {shape}.")
        return shape

    def for_eta(self, eta: Any) -> Self:
        if self.y_shape is None and "statistic" not in self.functions and eta.ndim:
            # With no y to go by, η is a vector if the function makes one number of a vector.
            with suppress(TypeError, ValueError):
                return self.bind(jax.ShapeDtypeStruct(eta.shape[-1:], eta.dtype))
        return super().for_eta(eta)

    def _log_partition(self, eta: Array) -> Array:
        return self.evaluate("log_partition", eta)

    @of_one_row("eta", "y")
    def loss(self, eta: Array, y: Array) -> Array:
        return self._log_partition(eta) - (eta * self._statistic(y)).sum()

    @property
    def has_cumulants(self) -> bool:
        return not self.eta_shape and not self.estimates_dispersion

    @property
    def n_margins(self) -> int:
        return 1 + sum(self.eta_shape)

    def margins(self, y: Array, baseline: Array) -> tuple[Array, Array]:
        return (self._softmax_margins if self.eta_shape else super().margins)(y, baseline)

    @of_one_row("y", "eta")
    def _softmax_margins(self, y: Array, baseline: Array) -> tuple[Array, Array]:
        # Of the vector families only softmax is recognised, by its means filling the simplex between 0 and the axes.
        size, far = len(baseline), self.depth(baseline)
        corners = xp.eye(size + 1, baseline)[:, 1:]
        reached = self.row_mean(far * (2 * corners - 1))
        total = self.row_mean(xp.full_like(baseline, far)).sum()
        factors = self._statistic(y) - corners
        observed = (factors == 0).all(1)
        softmax = (xp.abs(reached - corners).max() < 1e-3) & (xp.abs(total - 1) < 1e-3) & observed.any()
        return xp.where(softmax, factors, corners), softmax & ~observed

    def at_limit(self, gone: Array, weights: Array, offset: Any, live: Array) -> tuple[Array, Any, Array]:
        if not self.eta_shape:
            return super().at_limit(gone, weights, offset, live)
        # The reference class has no η of its own, so it vanishes by the rise of all the others.
        push = 3 * self.depth(weights) * (gone[:, :1].astype(weights.dtype) - gone[:, 1:])
        return weights, push if offset is None else offset + push, live

    @of_one_row("eta")
    def row_mean(self, eta: Array) -> Array:
        return jax.grad(self._log_partition)(eta)

    def row_variance(self, eta: Array) -> Array:
        return mean_slopes(self, eta)

    @of_one_row("eta", "y")
    def row_residual(self, eta: Array, y: Array) -> Array:
        return self._statistic(y) - self.row_mean(eta)

    @of_one_row("eta", "y")
    def row_pearson(self, eta: Array, y: Array) -> Array:
        if not self.eta_shape:
            return super().row_pearson(eta, y)
        residual = self.row_residual(eta, y)
        return dot(residual, jnp.linalg.solve(self.row_variance(eta), residual))

    @of_one_row("y")
    def _log_base(self, y: Array) -> Array:
        return self.evaluate("log_base", y)

    def row_cost(self, eta: Array, y: Array, weight: Array) -> Array:
        return weight * (self.loss(eta, y) - (self._log_base(y) if "log_base" in self.functions else 0))

    def row_log_likelihood(
        self, eta: Array, y: Array, weight: Array, dispersion: Array, deviance: Array = None
    ) -> Array:
        return xp.where(("log_base" in self.functions) & (dispersion == 1), -self.row_cost(eta, y, weight), xp.nan)
