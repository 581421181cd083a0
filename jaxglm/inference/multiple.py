"""Corrections for multiple testing."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from jaxglm.backend import Array, vmap, xp
from jaxglm.backend.mode import Mode
from jaxglm.backend.programs import USES
from jaxglm.basics import as_array, check_choice


def adjust_pvalues(p: Any, method: str = "bh", *, axis: int | None = None) -> Any:
    """Adjusted p-values, as R's `p.adjust`. A NaN stays NaN and does not count as a test.

    Args:
        p: The p-values, of any shape.
        method: `"bh"` (Benjamini–Hochberg) bounds the false discovery rate, and `"holm"` the family-wise error rate.
        axis: The axis along which the p-values form one family. By default they all do.

    Examples:
        >>> import jaxglm
        >>> jaxglm.adjust_pvalues([0.01, float("nan"), 0.04, 0.03])
        array([0.03,  nan, 0.04, 0.04])
    """
    check_choice("method", method, ("bh", "holm"))
    p = as_array(p, "p")
    mode = Mode.of(p, p).for_batch(1 if axis is None else p.size // max(p.shape[normalize_axis_index(axis, p.ndim)], 1))
    if not mode.traced and (outside := np.flatnonzero((np.asarray(p) < 0) | (np.asarray(p) > 1))).size:
        raise ValueError(f"p must be between 0 and 1, but entry {outside[0]} is {np.ravel(p)[outside[0]]}.")
    return mode.run(_adjust, mode.cast(p), method=method, axis=axis)


@USES.add
def _adjust(p: Array, *, method: str, axis: int | None) -> Array:
    def family(p: Array) -> Array:
        tested = (p >= 0) & (p <= 1)
        order = xp.argsort(xp.where(tested, p, 2))
        rank, count = 1 + xp.arange(len(p), p, p.dtype), tested.sum(dtype=p.dtype)
        if method == "bh":
            adjusted = xp.cummin(xp.where(rank <= count, p[order] * count / rank, 1)[::-1])[::-1]
        else:
            adjusted = xp.cummax(xp.where(rank <= count, p[order] * (count - rank + 1), 1))
        return xp.where(tested, xp.set_at(p, order, xp.minimum(adjusted, 1)), xp.nan)

    if axis is None or not p.size:
        return family(p.ravel()).reshape(p.shape)
    p = xp.moveaxis(p, axis, -1)
    return xp.moveaxis(vmap(family)(p.reshape(-1, p.shape[-1])).reshape(p.shape), -1, axis)
