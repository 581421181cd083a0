"""The score test of many candidate columns against one fit."""

from typing import Any

import jax
import numpy as np

from jaxglm.algebra.cholesky import inverse_cholesky
from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.blocks import map_blocks
from jaxglm.basics.control import vmap
from jaxglm.basics.platforms import platform
from jaxglm.basics.precision import contract, dot, einsum, epsilon
from jaxglm.basics.reading import as_array
from jaxglm.basics.rowwise import where_rows
from jaxglm.basics.status import settled
from jaxglm.data.labels import check_indexes
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.fitted import Fitted, on_rows
from jaxglm.inference.predicting import read_rows, row_roots
from jaxglm.inference.tests import Test, model_df, refer, refuse_constrained, refuse_penalised

#: The fit's own columns score zero on its own rows. A χ² above this shows that the rows are not the fit's.
STRAY_SCORE = 1e-2
#: A candidate with less than this many epsilons of its information left by the model's columns is one of them.
SPANNED = 1_000


def score_test(
    smaller: Estimates, X: Any, y: Any, extra: Any, *, weights: Any = None, freq_weights: Any = None, offset: Any = None
) -> Test:
    """Test the addition of each column of `extra`, one at a time, without fitting any of the larger models.

    Args:
        smaller: A fit without a penalty, or a batch of them.
        X: The rows that it was fitted to, with the same `y`, `weights`, `freq_weights` and `offset`.
        extra: The candidates, (n, m), for m tests, or (n,) for one. Small integers stay small, and are converted a
            few columns at a time. A candidate that the model's columns already span gives NaN.

    Raises:
        ValueError: For a penalised model, and for one eager model if the rows are not the fit's or a candidate is
            not finite. In a batch or under a transformation those give NaN.
    """
    refuse_penalised(smaller, "score test")
    refuse_constrained(smaller, "score test")
    data = read_rows(smaller, X, y=y, weights=weights, freq_weights=freq_weights, offset=offset)
    check_indexes(X=X, y=y, extra=extra)
    extra = as_array(extra, "extra")
    batched = min(max(extra.ndim - 2, 0), len(smaller.batch_shape))
    test, own_rows, finite = on_rows(_score_test, smaller, data, (extra, batched))
    if not isinstance(own_rows, jax.core.Tracer) and not smaller.batch_shape:
        if not own_rows:
            raise ValueError(
                "The model is not at its optimum on these rows. Pass the X, y, weights and offset that it was fitted "
                "to, and check that it converged."
            )
        if not np.all(finite):
            raise ValueError(f"extra is not finite in column {np.argmin(finite)}. Fill in its missing values.")
    return test


def _score_test(fitted: Fitted, extra: Array) -> tuple[Test, Array, Array]:
    result, n, dtype = fitted.result, len(fitted.eta), fitted.eta.dtype
    if extra.ndim not in (1, 2) or len(extra) != n:
        raise ValueError(f"extra has shape {extra.shape}, but X has {n} rows, so it must have shape ({n}, candidates).")
    family, present = result.family, fitted.present
    roots = where_rows(present, row_roots(result, fitted.data.X, result.information_root, lambda roots: roots), 0)
    size, free = roots.shape[1], family.coding
    coding = xp.asarray(np.eye(size) if free is None else free, roots)
    slopes = fitted.weighted(fitted.each(family.row_slope), repeated=True).reshape(n, size)
    information = fitted.weighted(fitted.each(family.row_information), repeated=True).reshape(n, size, size)
    stray = einsum("nk,nkq->q", slopes, roots)
    information = dot(coding.T, information)
    slopes, shared, own = dot(slopes, coding), dot(information, roots), dot(information, coding)
    shares = xp.abs(xp.trace(own, axis1=1, axis2=2))

    candidates, width = extra.reshape(n, -1), coding.shape[1]

    def of_block(index: Array) -> tuple[Array, Array]:
        columns = where_rows(present, candidates[:, index].astype(dtype), 0)
        finite = xp.isfinite(columns).all(0)
        if result.spec.intercept:
            columns = where_rows(present, columns - dot(shares / shares.sum(), columns), 0)
        columns = columns / xp.abs(columns).max(0)
        overlap, total = contract(columns, shared, 0, 0), contract(columns**2, own, 0, 0)
        left = total - dot(overlap, overlap.swapaxes(1, 2))
        root = xp.rsqrt(left) if width == 1 else vmap(inverse_cholesky)(left)
        chi_squared = (((dot(columns.T, slopes) - dot(overlap, stray))[:, :, None] * root).sum(1) ** 2).sum(1)
        distinct = SPANNED * epsilon(result.params) * ((root**2).sum(2) * total.diagonal(0, 1, 2)).max(1) < 1
        return xp.where(distinct, chi_squared, xp.nan), finite

    chi_squared, finite = map_blocks(of_block, xp.arange(candidates.shape[1], roots), max(1, platform().transfer // n))
    own_rows = settled(result.status) & ~((stray**2).sum() > STRAY_SCORE * result.dispersion)
    chi_squared = xp.where(own_rows, chi_squared / result.dispersion, xp.nan).reshape(extra.shape[1:])
    return refer(chi_squared, width, model_df(result)), own_rows, finite
