"""The mark of a number that a fit is to estimate."""

from typing import Any, NoReturn

import numpy as np

from jaxglm.backend import Array, xp
from jaxglm.basics.pytree import Node, concrete, number


class Estimate(Node):
    """Stands in for a number, or a small array, that the fit is to estimate.

    As a Tweedie's power, or in the `args` of a family of your own, it is found by maximum likelihood, and comes back in
    `result.family`. As the strength of a `Ridge`, `Quadratic` or `Differences` it is chosen by REML, and comes back in
    `result.penalty`.

    Args:
        start: Where the search begins. An array stands for as many numbers. In `args` the default is 1, or where that
            is not inside the bounds, their middle or 1 from the only one.
        bounds: `(low, high)`, with `None` for an open side. Give them for a number that must be positive, such as a
            scale, which is then searched on its logarithm.

    Examples:
        >>> import jax.numpy as jnp, jaxglm
        >>> scale = jaxglm.Estimate(bounds=(0, None))
        >>> normal = jaxglm.CustomFamily(lambda eta, y, sd: ((y - eta) / sd) ** 2 / 2 + jnp.log(sd), args=(scale,))
        >>> float(jaxglm.fit([0, 0, 1, 1], [1, 5, 5, 9], normal).family.args[0].round(6))
        2.0
    """

    def __init__(self, start: Any = None, *, bounds: Any = None) -> None:
        if bounds is not None and (not hasattr(bounds, "__len__") or len(bounds) != 2):
            raise ValueError(f"bounds must be (low, high), with None for an open side, not {bounds!r}.")
        low, high = (None, None) if bounds is None else bounds
        self.start = number(start, "start")
        self.low = number(-np.inf if low is None else low, "bounds")
        self.high = number(np.inf if high is None else high, "bounds")
        if concrete(self) and not np.all(self.low < self.high):
            raise ValueError(f"{self!r}: the low bound must be below the high one. For a known number, pass it itself.")
        if concrete(self) and start is not None and not is_inside(self.limits()).all():
            raise ValueError(f"{self!r}: start must be finite and within the bounds.")

    def limits(self) -> Array:
        """(..., 3): each number's start, which is NaN if none was given, and its bounds."""
        return xp.stack(xp.broadcast_arrays(np.nan if self.start is None else self.start, self.low, self.high), -1)

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError(
            "This number can't be estimated. Estimate() stands for one of the args of CustomFamily or "
            "ExponentialFamily, an overdispersion, a precision, a Tweedie's power, or the alpha of Ridge, Quadratic "
            "or Differences."
        )

    def __repr__(self) -> str:
        bounded = not concrete(self) or np.isfinite(self.low).any() or np.isfinite(self.high).any()
        given = [f"{self.start}"] * (self.start is not None) + [f"bounds=({self.low}, {self.high})"] * bool(bounded)
        return f"Estimate({', '.join(given)})"


# Saved under its public name, so that moving it breaks no pickle.
Estimate.__module__ = "jaxglm"


def estimable(value: Any, name: str) -> Any:
    """`number`, which may also be an `Estimate`."""
    return value if isinstance(value, Estimate) else number(value, name)


def known_or(value: Any, otherwise: Any) -> Any:
    """A setting's number, or a harmless one while that is still to be estimated."""
    return otherwise if value is None or isinstance(value, Estimate) else value


def is_inside(limits: Array) -> Array:
    """Whether each start of some `Estimate.limits` is finite and within its bounds."""
    start, low, high = xp.moveaxis(limits, -1, 0)
    return xp.isfinite(start) & (low <= start) & (start <= high) & (low < high)
