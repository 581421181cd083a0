"""What a family may offer beyond its loss. Each ability is a small class, which the family also derives from."""

import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.backend import Array, epsilon, xp
from jaxglm.backend.kernels import over_rows
from jaxglm.basics import Estimate


class Ability:
    #: For an ability that depends on the link or other settings: the name of the attribute that says whether it holds.
    condition: ClassVar[str | None] = None

    @classmethod
    def of(cls, family: Any) -> Self | None:
        """The family, if it has this ability, and otherwise `None`."""
        return family if isinstance(family, cls) and (not cls.condition or getattr(family, cls.condition)) else None


class Separable(Ability):
    """It knows how a row's η can run off to infinity, so that separation can be found."""

    condition = "n_margins"
    #: How many `margins` a row has.
    n_margins: Any = 1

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


class Barrier(Ability):
    """It knows the edge of η's domain, so that an optimum on that edge can be reached."""

    condition = "bounded"

    def barrier(self, eta: Array) -> Array:
        """A function that rises without bound at the edge."""
        raise NotImplementedError


class LocalOptima(Ability):
    """Its loss may have several minima, so the start that R's `glm` takes is tried too."""

    condition = "has_local_optima"

    def glm_start(self, y: Array, weights: Array) -> Array:
        """Each row's η there, given the prior weights. It may be outside the domain."""
        raise NotImplementedError


class NullModel(Ability):
    """The best constant mean has a formula."""

    def null_model(self, y: Array, weights: Array) -> tuple[Any, Array]:
        """A family and one η that give it, for weights that sum to one."""
        raise NotImplementedError


class Estimable(Ability):
    """It has parameters of its own, such as an overdispersion, that a fit can estimate by maximum likelihood."""

    #: The attribute that is estimated unless it is given, and the least and greatest estimate.
    optional: ClassVar[str] = ""
    least: ClassVar[float] = -np.inf
    most: ClassVar[float] = np.inf
    #: Whether the parameters are orthogonal to the coefficients, as a dispersion is, and are treated as one: they
    #: leave the coefficients' errors and `df_resid` alone, and tests use t and F.
    orthogonal: ClassVar[bool] = False

    @property
    def unknown(self) -> str | None:
        """The name of an attribute that a fit is to estimate."""
        return self.optional if isinstance(getattr(self, self.optional), Estimate | None) else None

    def require_known(self) -> None:
        if self.unknown:
            raise ValueError(f"This needs a value for {self.unknown}. Give one, or use the family of a fitted result.")

    def read_estimate(self, estimate: Estimate) -> tuple[Array, Array]:
        """A valid value for one of its estimates, and its `limits`. A start of NaN is left to `guess_parameters`."""
        if (limits := estimate.limits()).shape != (3,):
            raise ValueError(f"The {self.optional} is one number, so {estimate!r} must have no axes.")
        limits = xp.stack([limits[0], xp.maximum(limits[1], self.least), xp.minimum(limits[2], self.most)])
        return np.asarray(np.clip(1.0, self.least, self.most)), limits

    def guess_parameters(self, y: Array, weights: Array) -> Array:
        """A start for them, (m,), for weights that sum to one. It is NaN if the rows can't determine them."""
        return xp.zeros(1, y)

    def why_undetermined(self, y: np.ndarray) -> str | None:
        """The message for that, from the responses of the rows that count."""
        return None

    def full_loss(self, eta: Array, y: Array) -> Array:
        """The loss with all the terms that hold the parameters."""
        raise NotImplementedError


class SeveralPeaks(Ability):
    """The likelihood of its estimated parameters may have several peaks, and it knows where to look for them."""

    def off_bound(self, eta: Array, y: Array, weights: Array) -> Array:
        """Where to go, (m,), after the fit at a start on a bound."""
        raise NotImplementedError

    def next_probe(self, last: Array, peak: Array, eta: Array, y: Array, live: Array) -> Array:
        """Where to look after the `last` probe, which at first is NaN. It is NaN when there is nowhere left.

        η and y are those of all rows, at the `peak` or the last probe.
        """
        raise NotImplementedError


class LikeliestDispersion(Ability):
    """Its likelihood is taken at the dispersion that maximises it, and not at R's `likelihood_dispersion`."""

    #: How narrow that likelihood's peaks may be in the dispersion's logarithm. It is infinite if there is only one.
    peak_width: Any

    def saturated_slopes(self, y: Array, dispersion: Array) -> tuple[Array, ...]:
        """`Family.saturated` for a row of weight 1, and its slope and curvature in the logarithm of the dispersion."""
        raise NotImplementedError

    def saturated_in_parameter(self, y: Array, dispersion: Array) -> tuple[Array, ...]:
        """Its slope and curvature in the family's estimated parameter, and the mixed derivative."""
        raise NotImplementedError


class Cumulants(Ability):
    """It is an exponential family of one η, so the distribution of a score is known."""

    condition = "has_cumulants"

    def in_natural_form(self, eta: Array) -> tuple[Any, Array]:
        """This family under its canonical link, and the η that gives the same means there."""
        return self, eta


class BiasReduction(Ability):
    """Firth's penalty amounts to adding events to its responses."""

    condition = "canonical"
    #: The trials that come with each added event.
    added_trials: ClassVar[int] = 0


class Proportions(Ability):
    """Its response is a number of successes over the trials."""

    def fractional(self, y: Array, weights: Array) -> Array:
        """Whether a row with this prior weight implies a fractional number of successes."""
        raise NotImplementedError


class Sampler(Ability):
    """It can draw responses."""

    def draw(self, key: Array, eta: Array, weights: Any, dispersion: Any) -> Array:
        """One row's, with variance `dispersion / weights` times the variance function. It is JAX's alone."""
        raise NotImplementedError


def draw_rows(family: Any, key: Array, eta: Array, weights: Any, dispersion: Any) -> Array:
    """`Sampler.draw` for an array of η. Each row's key comes from its number, so both routes draw the same."""
    if not Sampler.of(family):
        raise TypeError(f"{type(family).__name__} does not determine how to draw samples.")
    rank = len(family.eta_shape)
    rows = eta.shape[: eta.ndim - rank]
    arrays = xp.arange(math.prod(rows), eta).reshape(rows), eta, xp.asarray(weights, eta)
    return over_rows(_draw, (family, key, xp.asarray(dispersion, eta)), arrays, (0, rank, 0))


def _draw(shared: tuple[Sampler, Array, Array], number: Array, eta: Array, weight: Array) -> Array:
    family, key, dispersion = shared
    key = jax.random.key(key) if key.ndim == 0 and jnp.issubdtype(key.dtype, jnp.integer) else key
    return family.draw(jax.random.fold_in(key, number), eta, weight, dispersion).astype(eta.dtype)
