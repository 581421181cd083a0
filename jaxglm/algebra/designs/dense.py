"""A dense design. It is centred and scaled inside each product, so X is never copied."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from jax.custom_batching import custom_vmap

from jaxglm.algebra.designs.base import Design, Scaling
from jaxglm.algebra.designs.columns import by_columns, is_narrow
from jaxglm.algebra.designs.grams import unless_shared
from jaxglm.algebra.designs.ranges import column_ranges
from jaxglm.backend import Array, by_row, contract, dot, may_be_true, opaque, tied, when, where_rows, xp
from jaxglm.backend.arrays import on_host
from jaxglm.backend.autodiff import stop_gradient
from jaxglm.backend.mode import Mode
from jaxglm.backend.placement import to_device
from jaxglm.backend.platforms import platform
from jaxglm.backend.row_blocks import every

#: No standardised row that counts is longer than `FAR_ROW`. An entry above `LARGEST_ENTRY` could overflow a product.
FAR_ROW, LARGEST_ENTRY = 2.0**10, 2.0**40
#: A tall design's columns are centred and scaled by about this many of its rows.
SURVEY_ROWS = 4096
#: With more vectors than this, a matrix product is quicker than a fused sum.
FEW_VECTORS = 16
#: For a vector η, an accelerator copies a design of at most this many blocks.
COPIED_BLOCKS = 5


class Dense(Design):
    """The matrix `(rows − centre)·scale`, where `origin` (2, p) has already been subtracted from the user's X.

    Attributes:
        widened: Whether the rows were float32 before they were cast, and so carry its rounding.
        centres: Whether to centre them beside an intercept.
    """

    _static: ClassVar[tuple[str, ...]] = ("intercept", "widened", "centres")
    widened, centres = False, True

    def __init__(self, rows: Any, origin: Any = None) -> None:
        self.rows, self.origin = rows, origin
        self.centre: Array | None = None
        self.scale: Array | None = None
        self.intercept = False

    def cast(self, mode: Mode) -> "Dense":
        if not isinstance(self.rows, np.ndarray) or self.origin is not None:
            return mode.cast(self)
        if mode.dtype != np.float32 or self.dtype == np.float32:
            design = Dense(to_device(self.rows, mode.dtype))
            return design._replace(widened=True) if self.widened or self.dtype == np.float32 != mode.dtype else design
        # Centred before it is rounded, so that timestamps keep their digits.
        X, dtype = np.asarray(self.rows, float), mode.dtype
        finite = np.isfinite(X)
        low, high = X.min(-2, where=finite, initial=np.inf), X.max(-2, where=finite, initial=-np.inf)
        centre = _safe_centre(np.where(low > high, 0, low), np.where(low > high, 0, high))
        leading = centre.astype(dtype)
        origin = np.stack([leading, (centre - leading).astype(dtype)], -2)
        return Dense((X - origin.sum(-2, keepdims=True, dtype=X.dtype)).astype(dtype), origin)

    @property
    def n_rows(self) -> int:
        return self.rows.shape[-2]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.rows.shape[:-2]

    @property
    def n_columns(self) -> int:
        return self.rows.shape[-1] + self.intercept

    def expand(self) -> Array:
        block = self.rows if self.centre is None else self.rows - self.centre
        if self.scale is not None:
            block = block * self.scale
            block = xp.where(xp.abs(block) < LARGEST_ENTRY, block, 0)
        return xp.pad(block, 1, 0, 1, axis=1) if self.intercept else block

    def _centre(self, low: Array, high: Array) -> Array:
        return _safe_centre(low, high)

    def _squared_lengths(self, centre: Array, scale: Array) -> Array:
        """Those of the rows, once standardised so."""
        return (((self.rows - centre) * scale) ** 2).sum(1)

    def probe(self) -> Array:
        return dot(self.rows, xp.full(self.n_columns, 2.0**-30, self.like))

    def standardised(self, present: Array, intercept: bool) -> tuple[Design, Scaling, Array]:
        fixed, like, centres = stop_gradient(self), self.like, intercept and self.centres
        (n, p), used = self.rows.shape, rows_in_use(fixed.rows, present)
        origin = xp.zeros((2, p), like) if fixed.origin is None else fixed.origin

        def transform(low: Array, high: Array) -> tuple[Array, Array]:
            low, high = xp.where(low > high, 0, low), xp.where(low > high, 0, high)
            centre = self._centre(low, high) if centres else -origin.sum(0)
            return centre, power_of_two_below_reciprocal(xp.maximum(high - centre, centre - low))

        def from_all_rows() -> tuple[Array, ...]:
            return *transform(*column_ranges(fixed.rows, used)), fixed.finite_rows(), xp.asarray(p**0.5, like)

        def from_sample(low: Array, high: Array) -> tuple[Array, ...]:
            # A sample's ranges will do if no column is constant in it and no row lies far outside them.
            centre, scale = transform(low, high)
            squares = fixed._squared_lengths(centre, scale)
            finite = squares < xp.inf
            row_norm = xp.sqrt(where_rows(used, where_rows(finite, squares, xp.inf), 0).max())
            return when((low >= high).any() | (row_norm > FAR_ROW), from_all_rows, (centre, scale, finite, row_norm))

        sampled = n >= 8 * SURVEY_ROWS and column_ranges(*every(n // SURVEY_ROWS, (fixed.rows, used)))
        promising = sampled and may_be_true((sampled[0] < sampled[1]).all())
        centre, scale, finite, row_norm = from_sample(*sampled) if sampled and promising else from_all_rows()
        if centres:
            # What `cast` took away in float64 left only float64's rounding behind.
            shift = _split(origin[0], origin[1] + centre)
            centre_size = (xp.abs(centre) + xp.abs(origin[0]) * 2.0**-29) * scale
        else:
            shift, centre_size = xp.zeros_like(origin), xp.zeros_like(scale)
        scaling = Scaling(shift, scale, centre_size, row_norm, intercept, np.float32 if self.widened else self.dtype)
        return self._replace(centre=centre, scale=scale, intercept=intercept, origin=None), scaling, finite

    def uncentred(self) -> Design:
        return self._replace(centres=False)

    def centred(self, centre: Array) -> Design:
        shift = centre if self.origin is None else centre - self.origin
        return self._replace(centre=shift[0] + shift[1], origin=None)

    def cached(self, width: int = 1) -> Design:
        small, fuses = self.n_rows <= self.block_size(), platform().fuses
        if small and is_narrow(self.n_columns):
            return self.by_columns()
        if not fuses:
            return self.unpacked() if small else self
        if width == 1 and not small:
            return Streamed(self.rows)._replace(**vars(self))
        # XLA standardises X on the way into a product with one vector, but for several it copies all of it each time.
        return Streamed(opaque(self.expand())) if self.n_rows <= COPIED_BLOCKS * self.block_size() else self

    def unpacked(self) -> Design:
        return Dense(self.expand())

    def by_columns(self) -> Design:
        return by_columns(self.expand())

    def take_columns(self, index: Array) -> Design:
        if self.centre is None or self.scale is None or len(index) == self.n_columns:
            return Dense(self.expand()[:, index])
        own = index - self.intercept
        part = self._replace(rows=self.rows[:, own], centre=self.centre[own], scale=self.scale[own], intercept=False)
        return Dense(xp.where(own < 0, 1, part.expand()))


class Streamed(Dense):
    """A standardised design for an accelerator's solver, whose products read X where it lies. It has no derivatives.

    Models that share it have many vectors between them, which a matrix product on a copy of each block serves better.
    """

    fused = True

    def cached(self, width: int = 1) -> Design:
        return self

    def unpacked(self) -> Design:
        return self

    def _beside(self, vectors: Array) -> tuple[Array, Array]:
        """Z for one product alone. The compiler would write out what two of them have in common."""
        centre, vectors = tied(self.centre, vectors)
        return self._replace(centre=centre).expand(), vectors

    def _by(self, fused: Callable[..., Array], general: Callable[..., Array], vectors: Array) -> Array:
        few = vectors.size <= (FEW_VECTORS if self.scale is None else 1) * len(vectors)
        return (unless_shared(fused, general) if few else general)(self, vectors)

    def matvec(self, coefficients: Array) -> Array:
        def product(design: Streamed, coefficients: Array) -> Array:
            Z, coefficients = design._beside(coefficients)
            return (Z * coefficients).sum(1) if coefficients.ndim == 1 else dot(Z, coefficients)

        return self._by(product, Design.matvec, coefficients)

    def _column_sums(self, power: int, general: Callable[..., Array], values: Array) -> Array:
        def product(design: Streamed, values: Array) -> Array:
            Z, values = design._beside(values)
            return (by_row(Z**power, values[:, None]) * values[:, None]).sum(0)

        return self._by(product, general, values)

    def rmatvec(self, values: Array) -> Array:
        return self._column_sums(1, Design.rmatvec, values)

    def squares(self, weights: Array) -> Array:
        return self._column_sums(2, Design.squares, weights)

    def row_squares(self, weights: Array) -> Array:
        return (self.expand() ** 2 * weights).sum(1)

    def normal_equations(self, values: Array, weights: Array) -> tuple[Array, Array]:
        def products(design: Streamed, values: Array, weights: Array) -> tuple[Array, Array]:
            # One kernel reads the block for both, and writes the one factor that the matrix product takes twice.
            (Z, values), (same, roots) = design._beside(values), design._beside(xp.sqrt(xp.abs(weights)))
            factor = same * roots[:, None]
            return (Z * values[:, None]).sum(0), contract(factor, factor, 0, 0)

        return unless_shared(products, Design.normal_equations)(self, values, weights)


def _safe_centre(low: Array, high: Array) -> Array:
    """The point nearest the middle of a column's range that brings no entry farther from zero.

    Subtracting it can lose no digits under any weights, so models that share X can share it, and indicators stay
    exact. Whitening does the rest of the centring.
    """
    return 2 * xp.clip(low / 4 + high / 4, xp.minimum(high, 0), xp.maximum(low, 0))


def power_of_two_below_reciprocal(magnitude: Array) -> Array:
    limit = np.finfo(magnitude.dtype).maxexp - 2
    return xp.ldexp(xp.ones_like(magnitude), -xp.clip(xp.frexp(magnitude)[1], -limit, limit))


def _split(a: Array, b: Array) -> Array:
    """a + b as two terms, of which the first has a float32's digits."""
    leading = xp.to_single_digits(a + b)
    return xp.stack([leading, (a - leading) + b])


def rows_in_use(values: Array, present: Array) -> Array:
    """`present`, but for models that share X the rows that any of them uses, so that they share its centre too."""
    return present if on_host(present) else _rows_in_use(values, present)


@custom_vmap
def _rows_in_use(values: Array, present: Array) -> Array:
    return present


@_rows_in_use.def_vmap
def _rows_in_use_vmap(size: int, batched: list[bool], values: Array, present: Array) -> tuple[Array, bool]:
    if batched[0]:
        return present, batched[1]
    return _rows_in_use(values, present.any(0)), False
