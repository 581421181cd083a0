"""Corrections for multiple testing."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxglm.basics.boundary import Mode, as_array, check_choice
from jaxglm.basics.programs import USES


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
    mode = Mode.of(p, p)
    if not mode.traced and (outside := np.flatnonzero((np.asarray(p) < 0) | (np.asarray(p) > 1))).size:
        raise ValueError(f"p must be between 0 and 1, but entry {outside[0]} is {np.ravel(p)[outside[0]]}.")
    return mode.run(_adjust, mode.cast(p), method=method, axis=axis)


@USES.jit
def _adjust(p: Array, *, method: str, axis: int | None) -> Array:
    def family(p: Array) -> Array:
        tested = (p >= 0) & (p <= 1)
        order = jnp.argsort(jnp.where(tested, p, 2))
        rank, count = jnp.arange(1, len(p) + 1, dtype=p.dtype), tested.sum(dtype=p.dtype)
        if method == "bh":
            adjusted = lax.cummin(jnp.where(rank <= count, p[order] * count / rank, 1), reverse=True)
        else:
            adjusted = lax.cummax(jnp.where(rank <= count, p[order] * (count - rank + 1), 1))
        return jnp.where(tested, jnp.empty_like(p).at[order].set(jnp.minimum(adjusted, 1)), jnp.nan)

    return family(p.ravel()).reshape(p.shape) if axis is None else jnp.apply_along_axis(family, axis, p)
