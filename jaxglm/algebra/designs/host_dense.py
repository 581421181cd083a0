"""A dense design's products on the host: BLAS on blocks of the user's own array, which may be a memmap."""

from typing import Any

import numpy as np

from jaxglm.algebra.designs.base import Design, Scaling
from jaxglm.algebra.designs.dense import LARGEST_ENTRY, Dense
from jaxglm.algebra.designs.grams import MIN_PAIRED_WEIGHTS
from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.blocks import by_row
from jaxglm.basics.sizes import host_block_rows

#: Within these limits a scale can be applied to a product, in place of its factors, and nothing overflows.
TAME_SCALE = 2.0**50
#: A column whose distance from zero is at most this many times its range gains too few digits from centring.
NEAR_ZERO = 4
#: Some columns are copied out of X if they are at most this share of it, and so many numbers; or if they are few.
COPIED_SHARE, MAX_COPIED, FEW_COPIED = 0.25, 2**25, 2**21


class HostDense(Dense):
    """`rows` keep their own dtype and strides. A block is copied only if it must be converted, centred or cleaned.

    Attributes:
        tame: Whether no entry needs to be read as zero, and the scale can be applied afterwards.
    """

    static = ("intercept", "tame")
    tame = True

    @property
    def like(self) -> Array:
        return _EMPTY

    def _centre(self, low: Array, high: Array) -> Array:
        centre = super()._centre(low, high)
        return np.where(np.abs(centre) <= NEAR_ZERO * (high - low), 0, centre)

    def _squared_lengths(self, centre: Array, scale: Array) -> Array:
        def of_block(_: None, block: HostDense) -> Array:
            if _is_tame(scale):
                return np.square(block._centred()) @ scale**2
            return np.square(block._centred() * scale).sum(1)

        return self.replace(centre=centre if centre.any() else None).each_block(of_block, None)

    def finite_rows(self) -> Array:
        return np.isfinite(self.probe())

    def standardised(self, present: Array, intercept: bool) -> tuple[Design, Scaling, Array]:
        design: Any
        design, scaling, finite = super().standardised(present, intercept)
        tame = _is_tame(design.scale) and finite.all()
        if tame and not present.all():
            tame = self._squared_lengths(design.centre, design.scale).max() < LARGEST_ENTRY**2
        return design.replace(centre=design.centre if design.centre.any() else None, tame=bool(tame)), scaling, finite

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
        if self.tame:
            return self.replace(rows=self._centred(), centre=None)
        values = self._centred() * self.scale
        return self.replace(
            rows=np.where(np.abs(values) < LARGEST_ENTRY, values, 0), centre=None, scale=None, tame=True
        )

    def expand(self) -> Array:
        block = self.unpacked()
        values = block.rows if block.scale is None else block.rows * block.scale
        return xp.pad(values, 1, 0, 1, axis=1) if self.intercept else values

    def cached(self) -> Design:
        return self if self.n_rows > self.block_size() else HostDense(np.asfortranarray(self.expand()))

    def by_columns(self) -> Design:
        return self

    def take_columns(self, index: Array) -> Design:
        size = self.n_rows * len(index)
        if size > max(min(COPIED_SHARE * self.rows.size, MAX_COPIED), FEW_COPIED):
            return Selected(self, index)
        return HostDense(self.each_block(lambda index, block: block.expand_columns(index), index))

    def expand_columns(self, index: Array) -> np.ndarray:
        """Some of a block's columns, in increasing order."""
        ones = bool(self.intercept and len(index) and index[0] == 0)
        own = index[ones:] - self.intercept
        centre, scale = (None if x is None else x[own] for x in (self.centre, self.scale))
        return self.replace(rows=self.rows[:, own], centre=centre, scale=scale, intercept=ones).expand()

    def matvec(self, coefficients: Array) -> Array:
        def product(b: Array, block: HostDense) -> Array:
            block, own = block.unpacked(), b[int(self.intercept) :]
            values = block.rows @ (own if block.scale is None else by_row(block.scale, own) * own)
            return values + b[0] if self.intercept else values

        return self.each_block(product, coefficients)

    def _transposed(self, values: Array) -> Array:
        """ZᵀV for an unpacked block."""
        product = self.rows.T @ values
        product = product if self.scale is None else by_row(self.scale, product) * product
        return np.concatenate([values.sum(0, keepdims=True), product]) if self.intercept else product

    def rmatvec(self, values: Array) -> Array:
        return self.sum_blocks(lambda _, block, __, v: block.unpacked()._transposed(v), None, None, values)

    def gram(self, weights: Array) -> Array:
        def of_block(_: None, block: HostDense, __: None, weights: Array) -> Array:
            if weights.ndim > 1:
                return _paired_grams(block.expand(), weights)
            block = block.unpacked()
            inner = _gram(block.rows, weights)
            inner = inner if block.scale is None else inner * block.scale * block.scale[:, None]
            if not self.intercept:
                return inner
            whole = np.empty((self.n_columns, self.n_columns))
            whole[0] = whole[:, 0] = block._transposed(weights)
            whole[1:, 1:] = inner
            return whole

        return self.sum_blocks(of_block, None, None, weights)

    def _squared(self) -> "HostDense":
        """The squares of a block's entries."""
        block = self.unpacked()
        return block.replace(rows=np.square(block.rows), scale=None if block.scale is None else block.scale**2)

    def squares(self, weights: Array) -> Array:
        return self.sum_blocks(lambda _, block, __, w: block._squared()._transposed(w), None, None, weights)

    def row_squares(self, weights: Array) -> Array:
        return self.each_block(lambda w, block: block._squared().matvec(w), weights)


_EMPTY = np.empty(0)


def _is_tame(scale: np.ndarray) -> bool:
    return bool(((scale < TAME_SCALE) & (scale > 1 / TAME_SCALE)).all())


def _gram(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if not weights.min() >= 0:
        return (values.T * weights) @ values
    # For the product of a matrix with its own transpose, BLAS forms only one triangle.
    weighted = values * np.sqrt(weights)[:, None]
    return weighted.T @ weighted


def _paired_grams(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(M, P, P) for weights (n, M). The product of each two columns is formed once, for all the weights."""
    size, count = values.shape[1], weights.shape[1]
    if count < MIN_PAIRED_WEIGHTS:
        return np.array([_gram(values, own) for own in weights.T])
    columns, grams = np.ascontiguousarray(values.T), np.empty((size, size, count))
    for j in range(size):
        grams[j, j:] = grams[j:, j] = (columns[j:] * columns[j]) @ weights
    return grams.transpose(2, 0, 1)


class Selected(Design):
    """Some of a host design's columns, too many to copy."""

    def __init__(self, whole: HostDense, index: Array) -> None:
        self.whole, self.index, self.rows = whole.replace(rows=None), index, whole.rows

    @property
    def like(self) -> Array:
        return _EMPTY

    @property
    def n_columns(self) -> int:
        return len(self.index)

    def _whole(self) -> HostDense:
        return self.whole.replace(rows=self.rows)

    def block_size(self, width: int = 0) -> int:
        return host_block_rows(max(self.rows.shape[1], width))

    def expand(self) -> Array:
        return self._whole().expand_columns(self.index)

    def unpacked(self) -> Design:
        return Selected(self._whole().unpacked(), self.index)

    def matvec(self, coefficients: Array) -> Array:
        whole = self._whole()
        return whole.matvec(xp.set_at(np.zeros((whole.n_columns, *coefficients.shape[1:])), self.index, coefficients))

    def rmatvec(self, values: Array) -> Array:
        return self._whole().rmatvec(values)[self.index]

    def gram(self, weights: Array) -> Array:
        return self.sum_blocks(lambda _, block, __, w: HostDense(block.expand()).gram(w), None, None, weights)
