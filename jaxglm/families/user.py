"""What the families that users write as one function have in common: all else is found from that function."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, ClassVar, Self

import jax
import numpy as np

from jaxglm.backend import Array, dot, epsilon, map_first, scan, xp
from jaxglm.backend.kernels import over_rows
from jaxglm.basics import Estimate, Function, as_array
from jaxglm.families.abilities import Estimable, Separable
from jaxglm.families.base import Family
from jaxglm.families.saturation import searched_divergence


def of_one_row(*kinds: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turns a method that JAX must see a row at a time into one for arrays. Each argument is an `"eta"` or a `"y"`."""

    def decorate(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def mapped(family: Family, *arrays: Array) -> Any:
            return over_rows(method, family, arrays, [len(getattr(family, f"{kind}_shape")) for kind in kinds])

        return mapped

    return decorate


class UserFamily(Family, Estimable, Separable):
    _static = ("eta_shape", "y_shape", "with_args")
    support = "in the family's support"
    bounded = user_defined = True
    eta_shape: Any = None
    y_shape: Any = None
    #: Each function that the user may give, and which of η and y it takes.
    signatures: ClassVar[dict[str, tuple[str, ...]]]

    def __init__(self, functions: dict[str, Callable[..., Any] | None], args: Any, dispersion: Any) -> None:
        self.functions = {name: Function(function) for name, function in functions.items() if function is not None}
        args = args if isinstance(args, tuple | list) else (args,)
        self.args = tuple(as_array(arg, "args") if isinstance(arg, list) else arg for arg in args)
        main = next(iter(self.signatures))
        self.with_args = tuple(name for name in self.functions if name == main or _asks_for_more(functions[name]))
        super().__init__(dispersion)

    def argument(self, name: str) -> Any:
        if name in self.signatures:
            return self.functions[name].function if name in self.functions else None
        return super().argument(name)

    @property
    def unknown(self) -> str | None:
        leaves = jax.tree.leaves(self.args, lambda leaf: isinstance(leaf, Estimate))
        return "args" if any(isinstance(leaf, Estimate) for leaf in leaves) else None

    def read_estimate(self, estimate: Estimate) -> tuple[Array, Array]:
        start, low, high = xp.moveaxis(estimate.limits(), -1, 0)
        if estimate.start is None:
            ends = xp.where(low > -np.inf, low, high - 2), xp.where(high < np.inf, high, low + 2)
            with np.errstate(invalid="ignore"):
                start = xp.where((low < 1) & (high > 1), 1.0, sum(ends) / 2)
        return start, xp.stack([start, low, high], -1)

    def full_loss(self, eta: Array, y: Array) -> Array:
        return self.row_cost(eta, y, xp.asarray(1, y))

    def evaluate(self, name: str, *row: Any) -> Array:
        """One of the user's functions, for one row."""
        return xp.asarray(self.functions[name](*row, *self._args_of(name)), row[0])

    def _args_of(self, name: str) -> tuple[Any, ...]:
        return self.args if name in self.with_args else ()

    def shape_of_eta(self, y: jax.ShapeDtypeStruct) -> tuple[int, ...]:
        return ()

    def bind(self, y: jax.ShapeDtypeStruct) -> Self:
        row = {"y": y, "eta": jax.ShapeDtypeStruct(self.shape_of_eta(y), y.dtype)}
        functions = {
            name: function.hoist(*(row[kind] for kind in self.signatures[name]), *self._args_of(name))
            for name, function in self.functions.items()
        }
        family = self._replace(functions=functions, eta_shape=row["eta"].shape, y_shape=y.shape)
        shape = jax.eval_shape(type(family).loss, family, row["eta"], y).shape
        if shape != ():
            raise ValueError(
                f"The family's function must return one number for one row, but it returns shape {shape} "
                f"for eta of shape {family.eta_shape} and y of shape {y.shape}."
            )
        return family

    def for_eta(self, eta: Any) -> Self:
        return self.bind(jax.ShapeDtypeStruct(self.y_shape or (), eta.dtype))

    def supports(self, y: Array) -> Array:
        return self._supports(y) if "support" in self.functions else np.True_

    @of_one_row("y")
    def _supports(self, y: Array) -> Array:
        return (self.evaluate("support", y) != 0).all()

    def guess(self, y: Array, weights: Array) -> Array:
        # The best of what the usual links would make of the average response.
        mean = dot(weights, y.reshape(len(y), -1)[:, 0])
        log = xp.log(xp.abs(mean))
        candidates = xp.asarray([0, 1, -1, 0.5, -0.5, mean, -mean, log, -log, 1 / mean, -1 / mean, -0.5 / mean**2], y)
        etas = xp.broadcast_to(candidates.reshape(12, *[1] * len(self.eta_shape)), (12, *self.eta_shape))

        def total(eta: Array) -> Array:
            finite = xp.isfinite(eta).all() & xp.isfinite(self.row_slope(eta, y)).all()
            return xp.where(finite, dot(weights, self.loss(eta, y)), xp.nan)

        losses = map_first(total, etas)
        return etas[xp.where(xp.isfinite(losses), losses, xp.inf).argmin()]

    @property
    def n_margins(self) -> int:
        return 0 if self.eta_shape else 1

    @of_one_row("y", "eta")
    def margins(self, y: Array, baseline: Array) -> tuple[Array, Array]:
        # Walk downhill in doubling steps. The way is open if the slope never turns, and dies away before the user's
        # formula overflows.
        slope = jax.grad(self.loss)
        first = slope(baseline, y)
        direction = xp.where(first > 0, -1, 1).astype(y.dtype)

        def walk(state: tuple[Array, Array], distance: Array) -> tuple[tuple[Array, Array], None]:
            (remaining, ended), eta = state, baseline + direction * distance
            value, sensitivity = jax.jvp(lambda y: slope(eta, y), (y,), (y,))
            # A slope that is only what rounding leaves of a′(η) − y is zero.
            share = xp.where(xp.abs(value) <= 4 * epsilon(y) * xp.abs(sensitivity), 0, value / first)
            ended |= ~xp.isfinite(share + self.loss(eta, y)) | (remaining <= 0)
            return (xp.where(ended, remaining, share), ended), None

        distances = 0.7 * 2.0 ** xp.arange(60, y, y.dtype)
        remaining, _ = scan(walk, (xp.ones_like(first), first == 0), distances)[0]
        return direction.reshape(1, 1), ((remaining >= 0) & (remaining < epsilon(y) ** 0.4)).reshape(1)

    divergence = searched_divergence

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.functions[next(iter(self.signatures))]!r})"


def _asks_for_more(function: Any) -> bool:
    """Whether a function needs more than one positional argument."""
    parameters = inspect.signature(function).parameters.values()
    return sum(p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters) > 1
