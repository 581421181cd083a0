"""A dense design's products on the host: BLAS on blocks of the user's own array, which may be a memmap."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxglm.algebra.designs.base import Design, Scaling
from jaxglm.algebra.designs.blas import MIN_GRAM_ROWS, block_gram, block_grams, down_rows
from jaxglm.algebra.designs.dense import LARGEST_ENTRY, Dense
from jaxglm.backend import Array, by_row, xp
from jaxglm.backend.arrays import HostOnly
from jaxglm.backend.block_sizes import HOST_BLOCK, HOST_SHARED, host_block_rows
from jaxglm.backend.progress import report
from jaxglm.backend.row_blocks import map_and_sum
from jaxglm.backend.threads import blas_on_all_cores

#: Within these limits a scale can be applied to a product, in place of its factors, and nothing overflows.
TAME_SCALE = 2.0**50
#: A column whose distance from zero is at most this many times its range gains too few digits from centring.
NEAR_ZERO = 4
#: From this many columns, a Gram matrix takes BLAS several times as long as a gradient.
DEAR_COLUMNS = 24
#: From this many columns the cores share one Gram matrix, and BLAS divides the work.
WIDE = 1_024
#: Some columns are copied out of X if they are at most this share of it, and so many numbers; or if they are few.
COPIED_SHARE, MAX_COPIED, FEW_COPIED = 1 / 6, 2**26, 2**22

_EMPTY = np.empty(0)


class HostRows(Design, HostOnly):
    """A design whose rows are those of a NumPy array."""

    @property
    def like(self) -> Array:
        return _EMPTY

    @property
    def blockwise_gram(self) -> bool:
        return self.n_columns < WIDE

    def _gram_by_blocks(self, function: Callable[[Any, Array], Array], weights: Array) -> Array:
        if self.blockwise_gram:
            return self.sum_blocks(lambda _, block, __, w: function(block, w), None, None, weights)
        total = 0
        with blas_on_all_cores():
            for first in range(0, self.n_rows, MIN_GRAM_ROWS):
                part = slice(first, first + MIN_GRAM_ROWS)
                total = total + function(self._replace(rows=self.rows[part]), weights[part])
                report(len(weights[part]), "row", self.n_rows)
        return total

    @property
    def fused(self) -> bool:
        """Whether it all stays in cache, where one core multiplies it by a vector sooner than another would wake."""
        return self.rows.size <= 2 * HOST_BLOCK

    def map_and_sum(self, function: Callable[[Any, Any], tuple[Any, Any]], rows: Any) -> tuple[Any, Any]:
        def of_block(block: Any) -> tuple[Any, Any]:
            return function(self._replace(rows=block[0]).unpacked(), block[1])

        both = self.rows, rows
        return of_block(both) if self.fused else map_and_sum(of_block, both, self.rows.shape[1])


class HostDense(HostRows, Dense):
    """`rows` keep their own dtype and strides. A block is copied only if it must be converted, centred or cleaned.

    Attributes:
        tame: Whether no entry needs to be read as zero, and the scale can be applied afterwards.
    """

    _static = ("intercept", "centres", "tame")
    tame = True

    @property
    def dear_hessian(self) -> bool:
        return self.n_columns >= DEAR_COLUMNS and self.rows.size >= HOST_SHARED

    def _centre(self, low: Array, high: Array) -> Array:
        centre = super()._centre(low, high)
        return np.where(np.abs(centre) <= NEAR_ZERO * (high - low), 0, centre)

    def _squared_lengths(self, centre: Array, scale: Array) -> Array:
        def of_block(_: None, block: HostDense) -> Array:
            if _is_tame(scale):
                return np.square(block._centred()) @ scale**2
            return np.square(block._centred() * scale).sum(1)

        return self._replace(centre=centre if centre.any() else None).each_block(of_block, None)

    probe = Design.probe

    def standardised(self, present: Array, intercept: bool) -> tuple[Design, Scaling, Array]:
        design: Any
        design, scaling, finite = super().standardised(present, intercept)
        tame = _is_tame(design.scale) and finite.all()
        if tame and not present.all():
            tame = self._squared_lengths(design.centre, design.scale).max() < LARGEST_ENTRY**2
        return design._replace(centre=design.centre if design.centre.any() else None, tame=bool(tame)), scaling, finite

    def centred(self, centre: Array) -> Design:
        return super().centred(centre.astype(float)) if centre.any() else self

    def _centred(self) -> np.ndarray:
        """The block less its centre, in a form that BLAS takes."""
        rows = self.rows
        if self.centre is not None:
            return np.subtract(rows, self.centre, dtype=float)
        usable = rows.dtype == float and min(rows.strides) == rows.itemsize and rows.flags.aligned
        return rows if usable else rows.astype(float)

    def unpacked(self) -> "HostDense":
        values = self._centred()
        if self.tame:
            return self if values is self.rows else self._replace(rows=values, centre=None)
        values = values * self.scale
        values[~(np.abs(values) < LARGEST_ENTRY)] = 0
        return self._replace(rows=values, centre=None, scale=None, tame=True)

    def expand(self) -> Array:
        block = self.unpacked()
        values = block.rows if block.scale is None else block.rows * block.scale
        return xp.pad(values, 1, 0, 1, axis=1) if self.intercept else values

    def cached(self, width: int = 1) -> Design:
        if self.rows.size <= HOST_SHARED:
            return Small.of(self)
        return self.unpacked() if self.fused else self

    def by_columns(self) -> Design:
        return self

    def take_columns(self, index: Array) -> Design:
        size = self.n_rows * len(index)
        if size > max(min(COPIED_SHARE * self.rows.size, MAX_COPIED), FEW_COPIED):
            return Selected(self, index)
        return self.copy_columns(index)

    def copy_columns(self, index: Array) -> "HostDense":
        """The design of some columns, in increasing order."""
        ones = bool(self.intercept and len(index) and index[0] == 0)
        own = index[ones:] - self.intercept
        centre, scale = (None if x is None else x[own] for x in (self.centre, self.scale))
        if self.rows.flags.c_contiguous:
            rows = self.each_block(lambda own, block: block.rows.take(own, 1, mode="clip"), own)
        else:
            rows = self.rows[:, own]
        return self._replace(rows=rows, centre=centre, scale=scale, intercept=ones).unpacked()

    def matvec(self, coefficients: Array) -> Array:
        def product(b: Array, block: HostDense) -> Array:
            block, own = block.unpacked(), b[int(self.intercept) :]
            values = block.rows @ (own if block.scale is None else by_row(block.scale, own) * own)
            return values + b[0] if self.intercept else values

        return product(coefficients, self) if self.fused else self.each_block(product, coefficients)

    def _transposed(self, values: Array) -> Array:
        """ZᵀV for an unpacked block."""
        product = down_rows(self.rows, values)
        product = product if self.scale is None else by_row(self.scale, product) * product
        return np.concatenate([values.sum(0, keepdims=True), product]) if self.intercept else product

    def rmatvec(self, values: Array) -> Array:
        if self.fused:
            return self.unpacked()._transposed(values)
        return self.sum_blocks(lambda _, block, __, v: block.unpacked()._transposed(v), None, None, values)

    def gram(self, weights: Array) -> Array:
        if weights.ndim > 1:
            return self._gram_by_blocks(lambda block, weights: block_grams(block.expand(), weights), weights)

        def of_block(block: HostDense, weights: Array) -> Array:
            return block_gram(block.unpacked().rows, weights, self.intercept)

        gram = self._gram_by_blocks(of_block, weights)
        if self.scale is None or not self.tame:
            return gram
        scale = xp.pad(self.scale, int(self.intercept), 0, 1)
        return gram * scale * scale[:, None]

    def _squared(self) -> "HostDense":
        """The squares of a block's entries."""
        block = self.unpacked()
        return block._replace(rows=np.square(block.rows), scale=None if block.scale is None else block.scale**2)

    def squares(self, weights: Array) -> Array:
        return self.sum_blocks(lambda _, block, __, w: block._squared()._transposed(w), None, None, weights)

    def row_squares(self, weights: Array) -> Array:
        return self.each_block(lambda w, block: block._squared().matvec(w), weights)


def _is_tame(scale: np.ndarray) -> bool:
    return bool(((scale < TAME_SCALE) & (scale > 1 / TAME_SCALE)).all())


class Small(HostDense):
    """A standardised design that is small or narrow, copied, whose products are bare calls of BLAS."""

    @classmethod
    def of(cls, design: Design) -> "Small":
        if not isinstance(design, HostDense):
            return cls(np.asfortranarray(design.expand()))
        block, rows = design.unpacked(), np.ones((design.n_rows, design.n_columns), order="F")
        np.multiply(block.rows, 1 if block.scale is None else block.scale, out=rows[:, int(design.intercept) :])
        return cls(rows)

    def cached(self, width: int = 1) -> Design:
        return self

    def block_size(self, width: int = 0) -> int:
        return super().block_size(width) if width > self.n_columns else max(self.n_rows, 1)

    def unpacked(self) -> "Small":
        return self

    def matvec(self, coefficients: Array) -> Array:
        return np.dot(self.rows, coefficients)

    def rmatvec(self, values: Array) -> Array:
        return self.rows.T @ values

    def gram(self, weights: Array) -> Array:
        return block_gram(self.rows, weights) if weights.ndim == 1 else block_grams(self.rows, weights)


class Selected(HostRows):
    """Some of a host design's columns, too many to copy."""

    def __init__(self, whole: HostDense, index: Array) -> None:
        self.whole, self.index, self.rows = whole._replace(rows=None), index, whole.rows

    @property
    def n_columns(self) -> int:
        return len(self.index)

    def _whole(self) -> HostDense:
        return self.whole._replace(rows=self.rows)

    def block_size(self, width: int = 0) -> int:
        return host_block_rows(self.n_rows, max(self.rows.shape[1], width))

    def expand(self) -> Array:
        return self._whole().copy_columns(self.index).expand()

    def unpacked(self) -> Design:
        return Selected(self._whole().unpacked(), self.index)

    def matvec(self, coefficients: Array) -> Array:
        whole = self._whole()
        return whole.matvec(xp.set_at(np.zeros((whole.n_columns, *coefficients.shape[1:])), self.index, coefficients))

    def rmatvec(self, values: Array) -> Array:
        return self._whole().rmatvec(values)[self.index]

    def gram(self, weights: Array) -> Array:
        return self._gram_by_blocks(lambda block, weights: Small(block.expand()).gram(weights), weights)
