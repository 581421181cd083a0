"""What a family says about one row, and the public methods that map it over arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxglm.basics.autodiff import hold_unless, with_value
from jaxglm.basics.boundary import Mode, as_array
from jaxglm.basics.programs import USES
from jaxglm.basics.pytree import Setting, number


class Family(Setting):
    """The distribution of one row's response y given its linear predictor η.

    A fit needs only `loss`, and differentiates it. The methods whose names start with `row_` describe one row too.
    """

    dispersion: Any
    #: The support of y in words, and advice for a y outside it.
    support: ClassVar[str] = "finite"
    #: Whether the loss's curvature is the information, and so needs no second look for standard errors.
    canonical: Any = False
    #: Whether the loss's curvature is never negative.
    convex: Any = False
    #: A c with |loss‴| ≤ c·loss″ everywhere, if one is known: then no curvature changes by more than e^(c·|Δη|).
    concordance: Any = None
    #: Whether the loss is undefined for some η.
    bounded: Any = False
    #: Whether `margins` is certain to know every way in which η can run off.
    transparent: ClassVar[bool] = True
    #: Whether the dispersion is a parameter of the distribution. If not, any other value than 1 is a quasi-likelihood.
    scalable: ClassVar[bool] = False
    #: Whether adding a constant to every element of η changes nothing.
    redundant: ClassVar[bool] = False
    #: The name of a number that the fit is to estimate.
    unknown: Any = None
    #: The shapes of one row's η and y. `None` until they are known.
    eta_shape: Any = ()
    y_shape: Any = ()

    def __init__(self, dispersion: Any) -> None:
        if dispersion is None:
            dispersion = "pearson" if self.scalable else 1
        if isinstance(dispersion, str) and dispersion != "pearson":
            raise ValueError(f'dispersion must be a positive number or "pearson", not {dispersion!r}.')
        self.dispersion = dispersion if isinstance(dispersion, str) else number(dispersion)
        self.check()

    def rules(self) -> dict[str, Any]:
        phi = self.given_dispersion
        return {"dispersion must be positive and finite": (phi > 0) & (phi < np.inf)}

    @property
    def estimates_dispersion(self) -> bool:
        return isinstance(self.dispersion, str)

    @property
    def given_dispersion(self) -> Any:
        return 1.0 if self.estimates_dispersion else self.dispersion

    def bind(self, y: jax.ShapeDtypeStruct) -> Self:
        """This family, ready for rows like `y`: shapes are known, and tracers in users' functions are leaves."""
        return self

    def loss(self, eta: Array, y: Array) -> Array:
        """The negative log-likelihood at dispersion 1, up to terms without η. It is NaN outside η's domain."""
        raise NotImplementedError

    def supports(self, y: Array) -> Array:
        """Whether a finite y can occur."""
        return jnp.array(True)

    def guess(self, y: Array, weights: Array) -> Array:
        """One η that suits all the rows (n, ...), whose weights sum to one."""
        raise NotImplementedError

    def null_model(self, y: Array, weights: Array) -> tuple["Family", Array] | None:
        """A family and one η that give the best constant mean, if there is a formula for it."""
        return None

    def coded(self, coding: str) -> Self:
        """This family with a redundant η's dimension fixed by a `"reference"`, `"centred"`, or left `"free"`."""
        return self

    @property
    def coding(self) -> np.ndarray | None:
        """The matrix that then gives η from its free coordinates, if they are fewer."""
        return None

    def margins(self, y: Array, anchor: Array) -> tuple[Array, Array] | None:
        """The directions in which η can run off for ever without raising this row's loss.

        They are the Δ with aᵀΔ ≥ 0 for each row a of a matrix (m, K) that a mask (m,) marks, and aᵀΔ = 0 for its other
        rows. `anchor` is an ordinary value of η. `None` means that they are not known.
        """
        return None

    def at_limit(self, gone: Array, weights: Array, offset: Any, live: Array) -> tuple[Array, Any, Array]:
        """All rows' weights, offset and liveness once the margins marked in `gone` (n, m) are infinite."""
        return jnp.where(gone[:, 0], 0, weights), offset, live & ~gone[:, 0]

    def depth(self, like: Array) -> float:
        """How large a margin must be to count as infinite."""
        return -float(np.log(jnp.finfo(like.dtype).eps))

    def barrier(self, eta: Array) -> Any:
        """A function that rises without bound at the edge of η's domain, if the family knows of one."""
        return None

    def row_mean(self, eta: Array) -> Array:
        raise NotImplementedError

    def row_variance(self, eta: Array) -> Array:
        """At dispersion 1."""
        raise NotImplementedError

    def row_information(self, eta: Array, y: Array) -> Array:
        """The expected curvature of the loss."""
        return jax.hessian(self.loss)(eta, y)

    def row_residual(self, eta: Array, y: Array) -> Array:
        return y - self.row_mean(eta)

    def row_pearson(self, eta: Array, y: Array) -> Array:
        """The squared Pearson residual."""
        # The quotient's derivative squares the variance, which underflows where a row is fitted perfectly.
        eta = hold_unless(self.row_variance(eta) ** 2 > 0, eta)
        squared = self.row_residual(eta, y) ** 2
        return squared / jnp.where(squared == 0, 1, self.row_variance(eta))

    def divergence(self, eta: Array, y: Array) -> Array:
        """The loss less its least value for this y, in a form that keeps its digits when that is small."""
        raise NotImplementedError

    def row_deviance(self, eta: Array, y: Array) -> Array:
        """The unit deviance. Its derivatives in η are the loss's, which hold in the tails."""
        fixed = lax.stop_gradient(eta)
        value = self.divergence(fixed, y)
        return 2 * with_value(value + (self.loss(eta, y) - self.loss(fixed, y)), value)

    def saturated(self, y: Array, weight: Any, dispersion: Any) -> Array:
        """The log-likelihood of a row with this prior weight when its mean is y, as R counts it."""
        raise NotImplementedError

    def row_log_likelihood(self, eta: Array, y: Array, weight: Any, dispersion: Any) -> Array:
        value = self.saturated(y, weight, dispersion) - weight * self.row_deviance(eta, y) / (2 * dispersion)
        return value if self.scalable else jnp.where(dispersion == 1, value, jnp.nan)

    def row_cost(self, eta: Array, y: Array, weight: Array) -> Array:
        """This row's share of `jaxglm.loss`, before the division by the total weight."""
        return -self.row_log_likelihood(eta, y, weight, 1.0)

    def likelihood_dispersion(self, deviance: Array, total_weight: Array, n_obs: Array) -> Array:
        """The estimate of the dispersion at which R evaluates the likelihood."""
        return deviance / total_weight

    def draw(self, key: Array, eta: Array, weights: Any, dispersion: Any) -> Array:
        """Responses for an array of η, with variance `dispersion / weights` times the variance function."""
        raise TypeError(f"{type(self).__name__} does not determine how to draw samples.")

    def over_rows(self, function: Callable[..., Array], eta: Array, *y: Array) -> Array:
        """Map a function of one row's η, and optionally y, over any leading axes."""
        ranks = [len(self.eta_shape), len(self.y_shape)]
        split = [
            (array.shape[: array.ndim - rank], array.shape[array.ndim - rank :])
            for array, rank in zip((eta, *y), ranks)
        ]
        rows = jnp.broadcast_shapes(*(leading for leading, _ in split))
        for _ in rows:
            function = jax.vmap(function)
        return function(*(jnp.broadcast_to(array, rows + own) for array, (_, own) in zip((eta, *y), split)))

    def mean(self, eta: Any) -> Any:
        """E[y] for an array of η."""
        return self._call(_mean, eta)

    def variance(self, eta: Any) -> Any:
        """Var[y] for an array of η, at the family's dispersion, or at 1 if that is to be estimated.

        For a vector η it is a covariance matrix.
        """
        return self._call(_variance, eta)

    def log_prob(self, eta: Any, y: Any) -> Any:
        """log p(y; η), constants included, at the dispersion that `variance` uses. It is −∞ outside the support."""
        return self._call(_log_prob, eta, y)

    def sample(self, key: Any, eta: Any) -> Any:
        """One response for each η, as floats. `key` is a JAX random key or an integer seed."""
        return self._call(_sample, eta, key=key)

    def for_eta(self, eta: Any) -> Self:
        """This family with its shapes known, for an array of η."""
        return self.bind(jax.ShapeDtypeStruct(self.y_shape, eta.dtype))

    def require_known(self) -> None:
        if self.unknown:
            raise ValueError(f"This needs a value for {self.unknown}. Give one, or use the family of a fitted result.")

    def _call(self, function: Callable[..., Array], *values: Any, **key: Any) -> Any:
        if function is not _mean:
            self.require_known()
        arrays = [as_array(value, name) for value, name in zip(values, ("eta", "y"))]
        mode = Mode.of((self, arrays, key), arrays[0])
        arrays = mode.cast(arrays)
        with mode.scope():
            family = self.for_eta(arrays[0])
        if arrays[0].shape[arrays[0].ndim - len(family.eta_shape) :] != family.eta_shape:
            raise ValueError(f"eta has shape {arrays[0].shape}, but each row's must have shape {family.eta_shape}.")
        return Mode.of((family, arrays, key), arrays[0]).run(function, family, *arrays, *key.values())


def as_key(key: Any) -> Array:
    return jax.random.key(key) if jnp.ndim(key) == 0 and jnp.issubdtype(jnp.result_type(key), jnp.integer) else key


@USES.jit
def _mean(family: Family, eta: Array) -> Array:
    return family.over_rows(family.row_mean, eta)


@USES.jit
def _variance(family: Family, eta: Array) -> Array:
    return family.given_dispersion * family.over_rows(family.row_variance, eta)


@USES.jit
def _log_prob(family: Family, eta: Array, y: Array) -> Array:
    value = partial(family.row_log_likelihood, weight=1.0, dispersion=family.given_dispersion)
    return family.over_rows(
        lambda eta, y: jnp.where(family.supports(y) | jnp.isnan(y).any(), value(eta, y), -jnp.inf), eta, y
    )


@USES.jit
def _sample(family: Family, eta: Array, key: Any) -> Array:
    return family.draw(as_key(key), eta, 1.0, family.given_dispersion).astype(eta.dtype)
