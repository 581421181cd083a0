"""What a family says about a row, and its public methods."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.autodiff import hold_unless, stop_gradient, with_value
from jaxglm.basics.control import map_first, possibly
from jaxglm.basics.kernels import over_rows
from jaxglm.basics.mode import Mode
from jaxglm.basics.placeholder import Estimate
from jaxglm.basics.placement import beside
from jaxglm.basics.precision import epsilon
from jaxglm.basics.programs import USES, Program
from jaxglm.basics.pytree import Setting, number
from jaxglm.basics.reading import as_array, read_key
from jaxglm.families.derivatives import differentiate


class Family(Setting):
    """The distribution of one row's response y given its linear predictor η.

    A fit needs only `loss`, and differentiates it. That and the methods whose names start with `row_` treat each row by
    itself. They take η and y with any leading axes, which broadcast, on either route.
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
    #: Whether it has a `barrier`.
    has_barrier: Any = False
    #: How many `margins` a row has. With none, separation is not looked for.
    n_margins: Any = 0
    #: Whether `margins` is certain to know every way in which η can run off.
    transparent: ClassVar[bool] = True
    #: Whether the dispersion is a parameter of the distribution. If not, any other value than 1 is a quasi-likelihood.
    scalable: ClassVar[bool] = False
    #: Whether its likelihood is at the dispersion that maximises it, and not at R's `likelihood_dispersion`.
    maximises_dispersion: ClassVar[bool] = False
    #: If that likelihood can have several peaks: how narrow they may be in the dispersion's logarithm, or infinity.
    peak_width: Any = None
    #: Whether it takes prior weights other than 0 and 1, which must divide its variance.
    takes_weights: ClassVar[bool] = True
    #: Whether adding a constant to every element of η changes nothing.
    redundant: ClassVar[bool] = False
    #: Whether an offset multiplies the mean.
    multiplicative: Any = False
    #: Whether `Firth()` can correct it.
    suits_firth: Any = False
    #: The attribute that is estimated unless it is given, and the least and greatest estimate.
    optional: ClassVar[str | None] = None
    least: ClassVar[float] = -np.inf
    most: ClassVar[float] = np.inf
    #: Whether its estimated numbers are orthogonal to the coefficients, as a dispersion is, and are treated as one:
    #: they leave the coefficients' errors and `df_resid` alone, and tests use t and F.
    orthogonal: ClassVar[bool] = False
    #: Whether its numbers include a level of η, in place of an intercept. The first of them is then that level.
    replaces_intercept: ClassVar[bool] = False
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

    @property
    def unknown(self) -> str | None:
        """The name of an attribute that a fit is to estimate."""
        return self.optional if self.optional and isinstance(getattr(self, self.optional), Estimate | None) else None

    def left_out(self) -> dict[str, Estimate]:
        """An estimate for the optional number, if it has neither that nor a value."""
        return {self.optional: Estimate()} if self.optional and getattr(self, self.optional) is None else {}

    def read_estimate(self, estimate: Estimate) -> tuple[Array, Array]:
        """A valid value for one of its estimates, and its `limits`. A start of NaN is left to `guess_numbers`."""
        if (limits := estimate.limits()).shape != (3,):
            raise ValueError(f"The {self.optional} is one number, so {estimate!r} must have no axes.")
        limits = xp.stack([limits[0], xp.maximum(limits[1], self.least), xp.minimum(limits[2], self.most)])
        return np.asarray(np.clip(1.0, self.least, self.most)), limits

    def guess_numbers(self, y: Array, weights: Array) -> Array:
        """A start for its estimated numbers, (m,), given as for `guess`. It is NaN if the rows can't determine them."""
        raise NotImplementedError

    def why_undetermined(self, y: np.ndarray) -> str | None:
        """The message for that, from the responses of the rows that count."""
        return None

    def off_bound(self, eta: Array, y: Array, weights: Array) -> Array | None:
        """Where to go, (m,), after the fit at a start on a bound, if it knows better than a Newton step does."""
        return None

    def next_probe(self, last: Array, peak: Array, eta: Array, y: Array, live: Array) -> Array | None:
        """For a likelihood with several peaks in φ: where to look after the `last` probe, which at first is NaN.

        It is NaN when there is nowhere left. η and y are those of all rows, at the `peak` or the last probe.
        """
        return None

    def bind(self, y: jax.ShapeDtypeStruct) -> Self:
        """This family, ready for rows like `y`: shapes are known, and tracers in users' functions are leaves."""
        return self

    def loss(self, eta: Array, y: Array) -> Array:
        """The negative log-likelihood at dispersion 1, up to terms without η. It is NaN outside η's domain."""
        raise NotImplementedError

    def full_loss(self, eta: Array, y: Array) -> Array:
        """The loss with all its terms, for its derivatives in the family's own numbers."""
        one = xp.asarray(1, y)
        return self.divergence(eta, y) - self.saturated(y, one, one)

    def supports(self, y: Array) -> Array:
        """Whether a finite y can occur."""
        return np.True_

    def guess(self, y: Array, weights: Array) -> Array:
        """One η that suits all the rows (n, ...), whose weights sum to one."""
        raise NotImplementedError

    @property
    def has_local_optima(self) -> bool:
        """Whether it is a built-in loss that may have several, for which `textbook_start` is tried too."""
        return False

    def textbook_start(self, y: Array, weights: Array) -> Array:
        """Each row's η where R's `glm` starts, given the prior weights. It may be outside the domain."""
        raise NotImplementedError

    def fractional(self, y: Array, weights: Array) -> Array:
        """Whether a row with this prior weight implies a fractional number of successes."""
        return np.False_

    def null_model(self, y: Array, weights: Array) -> tuple["Family", Array] | None:
        """A family and one η that give the best constant mean, if there is a formula for it."""
        return None

    @property
    def has_cumulants(self) -> bool:
        """Whether it has a single η and a distribution, and can be put `in_natural_form`."""
        return False

    def in_natural_form(self, eta: Array) -> tuple["Family", Array]:
        """This family under its canonical link, and the η that gives the same means there."""
        return self, eta

    def coded(self, coding: str) -> Self:
        """This family with a redundant η's dimension fixed by a `"reference"`, `"centred"`, or left `"free"`."""
        return self

    @property
    def coding(self) -> np.ndarray | None:
        """The matrix that then gives η from its free coordinates, if they are fewer."""
        return None

    def decode(self, free: Array) -> Array:
        """η from its free coordinates: (..., K) to (..., K′)."""
        return free

    def encode(self, eta: Array) -> Array:
        """The inverse of `decode`, which drops what is common to all classes."""
        return eta

    def restrict(self, gradient: Array) -> Array:
        """A gradient in η as one in the free coordinates: (..., K′) to (..., K)."""
        return gradient

    def margins(self, y: Array, baseline: Array) -> tuple[Array, Array]:
        """The directions in which η can run off for ever without raising a row's loss, for all rows (n, ...).

        They are the Δ with aᵀΔ ≥ 0 for each a of the row's (m, K′) that its mask (m,) marks, and aᵀΔ = 0 for the
        other a. `baseline` is an ordinary value of η.
        """
        raise NotImplementedError

    def at_limit(self, gone: Array, weights: Array, offset: Any, live: Array) -> tuple[Array, Any, Array]:
        """All rows' weights, offset and liveness once the margins marked in `gone` (n, m) are infinite."""
        return xp.where(gone[:, 0], 0, weights), offset, live & ~gone[:, 0]

    def depth(self, like: Array) -> float:
        """How large a margin must be to count as infinite."""
        return -float(np.log(epsilon(like)))

    def barrier(self, eta: Array) -> Array:
        """A function that rises without bound at the edge of η's domain."""
        raise NotImplementedError

    def row_mean(self, eta: Array) -> Array:
        raise NotImplementedError

    def row_variance(self, eta: Array) -> Array:
        """At dispersion 1."""
        raise NotImplementedError

    def row_information(self, eta: Array, y: Array) -> Array:
        """The expected curvature of the loss, in all of η's coordinates."""
        return differentiate(self.coded("free"), eta, y).curvature

    def row_slope(self, eta: Array, y: Array) -> Array:
        """The gradient of the loss, likewise."""
        return differentiate(self.coded("free"), eta, y, curvature=False).slope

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

    def saturated_slopes(self, y: Array, dispersion: Array) -> tuple[Array, ...]:
        """That of a row of weight 1, and its slope and curvature in the logarithm of the dispersion."""
        return slopes_in_logarithm(partial(self.saturated, y, xp.asarray(1, y)), dispersion)

    def saturated_in_number(self, y: Array, dispersion: Array) -> tuple[Array, ...]:
        """If it `maximises_dispersion`: the same's slope and curvature in its optional number, and the mixed one."""
        raise NotImplementedError

    def row_log_likelihood(
        self, eta: Array, y: Array, weight: Array, dispersion: Array, deviance: Array = None
    ) -> Array:
        """`deviance` is the `row_deviance`, if that is already known."""
        deviance = self.row_deviance(eta, y) if deviance is None else deviance
        value = self.saturated(y, weight, dispersion) - weight * deviance / (2 * dispersion)
        return value if self.scalable or not possibly(dispersion != 1) else xp.where(dispersion == 1, value, xp.nan)

    def row_cost(self, eta: Array, y: Array, weight: Array) -> Array:
        """This row's share of `jaxglm.loss`, before the division by the total weight."""
        return -self.row_log_likelihood(eta, y, weight, xp.asarray(1, y))

    def likelihood_dispersion(self, deviance: Array, total_weight: Array, n_obs: Array) -> Array:
        """The estimate of the dispersion at which R evaluates the likelihood."""
        return deviance / total_weight

    def draw(self, key: Array, eta: Array, weights: Any, dispersion: Any) -> Array:
        """One row's response, with variance `dispersion / weights` times the variance function. It is JAX's alone."""
        raise TypeError(f"{type(self).__name__} does not determine how to draw samples.")

    def draw_rows(self, key: Array, eta: Array, weights: Any, dispersion: Any) -> Array:
        """`draw` for an array of η. Each row's key comes from its number, so both routes draw the same."""
        rank = len(self.eta_shape)
        rows = eta.shape[: eta.ndim - rank]
        arrays = xp.arange(math.prod(rows), eta).reshape(rows), eta, xp.asarray(weights, eta)
        return over_rows(_draw, (self, key, xp.asarray(dispersion, eta)), arrays, (0, rank, 0))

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

    def require_known(self) -> None:
        if self.unknown:
            raise ValueError(f"This needs a value for {self.unknown}. Give one, or use the family of a fitted result.")

    def _call(self, function: Program, *values: Any, **key: Any) -> Any:
        if function is not _mean or not self.orthogonal:
            self.require_known()
        arrays = [as_array(value, name) for value, name in zip(values, ("eta", "y"))]
        unbound, key = beside(arrays, (self, key))

        def bind(mode: Mode) -> Family:
            with mode.scope():
                return unbound.for_eta(jax.ShapeDtypeStruct(arrays[0].shape, mode.dtype))

        family, mode = Mode.after(bind, (unbound, arrays, key), arrays[0])
        if arrays[0].shape[arrays[0].ndim - len(family.eta_shape) :] != family.eta_shape:
            raise ValueError(f"eta has shape {arrays[0].shape}, but each row's must have shape {family.eta_shape}.")
        return mode.run(function, mode.cast_floats(family), *mode.cast(arrays), *key.values())


def slopes_in_logarithm(function: Callable[[Array], Array], x: Array) -> tuple[Array, Array, Array]:
    """An elementwise function, and its slope and curvature in log x, by differences. The host compiles nothing."""
    spacing = epsilon(x) ** 0.25
    below, here, above = map_first(lambda factor: function(factor * x), xp.exp(spacing * xp.asarray([-1, 0, 1], x)))
    return here, (above - below) / (2 * spacing), (above - 2 * here + below) / spacing**2


def _draw(shared: tuple[Family, Array, Array], number: Array, eta: Array, weight: Array) -> Array:
    family, key, dispersion = shared
    key = jax.random.key(key) if key.ndim == 0 and jnp.issubdtype(key.dtype, jnp.integer) else key
    return family.draw(jax.random.fold_in(key, number), eta, weight, dispersion).astype(eta.dtype)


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
    return family.draw_rows(key, eta, 1, family.given_dispersion)
