"""What a family says about a row, and its public methods."""

from typing import Any, ClassVar, Self

import jax
import numpy as np

from jaxglm.backend import Array, may_be_true, xp
from jaxglm.backend.autodiff import hold_unless, stop_gradient, with_value
from jaxglm.backend.mode import Mode
from jaxglm.backend.placement import settings_to_host
from jaxglm.backend.programs import USES, Program
from jaxglm.basics import Setting, as_array, number, read_key
from jaxglm.families.abilities import Estimable, draw_rows
from jaxglm.families.coding import Coding, coded
from jaxglm.families.derivatives import differentiate


class Family(Setting):
    """The distribution of one row's response y given its linear predictor η.

    A fit needs only `loss`, and differentiates it. That and the methods whose names start with `row_` treat each row by
    itself. They take η and y with any leading axes, which broadcast, on either route. What else a family may
    offer is in `abilities.py`.
    """

    dispersion: Any
    #: For a dispersion that was estimated elsewhere: its degrees of freedom, on which tests then use t and F.
    dispersion_df: Any = None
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
    #: Whether the loss is a user's function, whose domain, rounding and ways to run off can only be probed.
    user_defined: ClassVar[bool] = False
    #: Whether the dispersion is a parameter of the distribution. If not, any other value than 1 is a quasi-likelihood.
    scalable: ClassVar[bool] = False
    #: Whether it takes prior weights other than 0 and 1, which must divide its variance.
    takes_weights: ClassVar[bool] = True
    #: Whether adding a constant to every element of η changes nothing.
    redundant: ClassVar[bool] = False
    #: Whether an offset multiplies the mean.
    multiplicative: Any = False
    #: Whether its own parameters include a level of η, as thresholds do, so that the model has no other intercept.
    has_intercept: ClassVar[bool] = False
    #: How η follows from the coordinates that are fitted.
    coding: Any = Coding()
    #: The shapes of one row's η and y. `None` until they are known.
    eta_shape: Any = ()
    y_shape: Any = ()

    def __init__(self, dispersion: Any) -> None:
        if dispersion is None:
            dispersion = "pearson" if self.scalable else 1
        if isinstance(dispersion, str) and dispersion != "pearson":
            raise ValueError(f'dispersion must be a positive number or "pearson", not {dispersion!r}.')
        self.dispersion = dispersion if isinstance(dispersion, str) else number(dispersion, "dispersion")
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

    @property
    def mean_shape(self) -> Any:
        """That of one row's mean."""
        return self.eta_shape

    def bind(self, y: jax.ShapeDtypeStruct) -> Self:
        """This family, ready for rows like `y`: shapes are known, and tracers in users' functions are leaves."""
        return self

    def loss(self, eta: Array, y: Array) -> Array:
        """The negative log-likelihood at dispersion 1, up to terms without η. It is NaN outside η's domain."""
        raise NotImplementedError

    def supports(self, y: Array) -> Array:
        """Whether a finite y can occur."""
        return np.True_

    def guess(self, y: Array, weights: Array) -> Array:
        """One η that suits all the rows (n, ...), whose weights sum to one."""
        raise NotImplementedError

    def row_mean(self, eta: Array) -> Array:
        raise NotImplementedError

    def row_variance(self, eta: Array) -> Array:
        """At dispersion 1."""
        raise NotImplementedError

    def row_information(self, eta: Array, y: Array) -> Array:
        """The expected curvature of the loss, in all of η's coordinates."""
        return differentiate(coded(self, "free"), eta, y).curvature

    def row_slope(self, eta: Array, y: Array) -> Array:
        """The gradient of the loss, likewise."""
        return differentiate(coded(self, "free"), eta, y, curvature=False).slope

    def row_residual(self, eta: Array, y: Array) -> Array:
        return y - self.row_mean(eta)

    def row_pearson(self, eta: Array, y: Array) -> Array:
        """The squared Pearson residual."""
        # The quotient's derivative squares the variance, which underflows where a row is fitted perfectly.
        eta = hold_unless(self.row_variance(eta) ** 2 > 0, eta)
        squared = self.row_residual(eta, y) ** 2
        return squared / xp.where(squared == 0, 1, self.row_variance(eta))

    def divergence(self, eta: Array, y: Array) -> Array:
        """The loss less its least value for this y, in a form that keeps its digits when that is small."""
        raise NotImplementedError

    def row_deviance(self, eta: Array, y: Array) -> Array:
        """The unit deviance. Its derivatives in η are the loss's, which hold in the tails."""
        fixed = stop_gradient(eta)
        value = self.divergence(fixed, y)
        return 2 * with_value(lambda: value + (self.loss(eta, y) - self.loss(fixed, y)), value)

    def saturated(self, y: Array, weight: Array, dispersion: Array) -> Array:
        """The log-likelihood of a row with this prior weight when its mean is y, as R counts it."""
        raise NotImplementedError

    def row_log_likelihood(
        self, eta: Array, y: Array, weight: Array, dispersion: Array, deviance: Array = None
    ) -> Array:
        """`deviance` is the `row_deviance`, if that is already known."""
        deviance = self.row_deviance(eta, y) if deviance is None else deviance
        value = self.saturated(y, weight, dispersion) - weight * deviance / (2 * dispersion)
        return value if self.scalable or not may_be_true(dispersion != 1) else xp.where(dispersion == 1, value, xp.nan)

    def row_cost(self, eta: Array, y: Array, weight: Array) -> Array:
        """This row's share of `jaxglm.loss`, before the division by the total weight."""
        return -self.row_log_likelihood(eta, y, weight, xp.asarray(1, y))

    def likelihood_dispersion(self, deviance: Array, total_weight: Array, n_obs: Array) -> Array:
        """The estimate of the dispersion at which R evaluates the likelihood."""
        return deviance / total_weight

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
        return self._call(_sample, eta, key=read_key(key))

    def for_eta(self, eta: Any) -> Self:
        """This family with its shapes known, for an array of η."""
        return self.bind(jax.ShapeDtypeStruct(self.y_shape, eta.dtype))

    def _call(self, function: Program, *values: Any, **key: Any) -> Any:
        if isinstance(self, Estimable) and not (function is _mean and self.orthogonal):
            self.require_known()
        arrays = [as_array(value, name) for value, name in zip(values, ("eta", "y"))]
        unbound, key = settings_to_host(arrays, (self, key))

        def bind(mode: Mode) -> Family:
            with mode.scope():
                return unbound.for_eta(jax.ShapeDtypeStruct(arrays[0].shape, mode.dtype))

        family, mode = Mode.after(bind, (unbound, arrays, key), arrays[0])
        if arrays[0].shape[arrays[0].ndim - len(family.eta_shape) :] != family.eta_shape:
            raise ValueError(f"eta has shape {arrays[0].shape}, but each row's must have shape {family.eta_shape}.")
        return mode.run(function, mode.cast_floats(family), *mode.cast(arrays), *key.values())


@USES.add
def _mean(family: Family, eta: Array) -> Array:
    return family.row_mean(eta)


@USES.add
def _variance(family: Family, eta: Array) -> Array:
    return family.given_dispersion * family.row_variance(eta)


@USES.add
def _log_prob(family: Family, eta: Array, y: Array) -> Array:
    value = family.row_log_likelihood(eta, y, xp.asarray(1, y), xp.asarray(family.given_dispersion, y))
    unknown = xp.isnan(y).any(tuple(range(y.ndim - len(family.y_shape), y.ndim)))
    return xp.where(family.supports(y) | unknown, value, -xp.inf)


@USES.add
def _sample(family: Family, eta: Array, key: Any) -> Array:
    return draw_rows(family, key, eta, 1, family.given_dispersion)
