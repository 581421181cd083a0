"""The score statistics of many candidate columns against one fit."""

import numpy as np

from jaxglm.algebra import inverse_cholesky
from jaxglm.backend import Array, contract, dot, einsum, epsilon, vmap, where_rows, xp
from jaxglm.backend.platforms import platform
from jaxglm.backend.row_blocks import map_blocks
from jaxglm.basics import has_interior_optimum
from jaxglm.genomics.saddlepoint import log_two_tails
from jaxglm.inference.fitted import Fitted
from jaxglm.inference.tests import Test, model_df, refer

#: The fit's own columns score zero on its own rows. A χ² above this shows that the rows are not the fit's.
STRAY_SCORE = 1e-2
#: A candidate with less than this many epsilons of its information left by the model's columns is one of them.
SPANNED = 1_000


def score_candidates(fitted: Fitted, extra: Array, saddlepoint: bool) -> tuple[Test, Array, Array]:
    """The tests of candidates (n, m) or (n,), whether the rows are the fit's, and which candidates are finite."""
    result, n, dtype = fitted.result, len(fitted.eta), fitted.eta.dtype
    if extra.ndim not in (1, 2) or len(extra) != n:
        raise ValueError(f"extra has shape {extra.shape}, but X has {n} rows, so it must have shape ({n}, candidates).")
    family, present = result.family, fitted.present
    roots = where_rows(present, fitted.roots(lambda roots: roots), 0)
    slopes, information = (fitted.weighted(values, repeated=True) for values in fitted.expansion())
    free = np.eye(fitted.eta[0].size) if family.coding.matrix is None else family.coding.matrix
    coding = xp.asarray(xp.pad(free, 0, roots.shape[1] - len(free)), roots)
    stray = einsum("nk,nkq->q", slopes, roots)
    information = dot(coding.T, information)
    slopes, shared, own = dot(slopes, coding), dot(information, roots), dot(information, coding)
    shares = xp.abs(xp.trace(own, axis1=1, axis2=2))

    candidates, width = extra.reshape(n, -1), coding.shape[1]

    def of_block(index: Array) -> tuple[Array, Array, Array | None]:
        columns = where_rows(present, candidates[:, index].astype(dtype), 0)
        finite = xp.isfinite(columns).all(0)
        if result._spec.fits_intercept:
            columns = where_rows(present, columns - dot(shares / shares.sum(), columns), 0)
        columns = columns / xp.abs(columns).max(0)
        overlap, total = contract(columns, shared, 0, 0), contract(columns**2, own, 0, 0)
        left = total - dot(overlap, overlap.swapaxes(1, 2))
        root = xp.rsqrt(left) if width == 1 else vmap(inverse_cholesky)(left)
        chi_squared = (((dot(columns.T, slopes) - dot(overlap, stray))[:, :, None] * root).sum(1) ** 2).sum(1)
        distinct = SPANNED * epsilon(result.params) * ((root**2).sum(2) * total.diagonal(0, 1, 2)).max(1) < 1
        chi_squared = xp.where(distinct & own_rows, chi_squared / result.dispersion, xp.nan)
        if not saddlepoint:
            return chi_squared, finite, None
        adjusted = columns - dot(roots[:, 0], overlap[:, 0].T)
        return chi_squared, finite, log_two_tails(fitted, adjusted.T, xp.sqrt(chi_squared))

    own_rows = has_interior_optimum(result.status) & ~((stray**2).sum() > STRAY_SCORE * result.dispersion)
    every, size = xp.arange(candidates.shape[1], roots), max(1, platform().transfer // (4 * n if saddlepoint else n))
    chi_squared, finite, tails = map_blocks(of_block, every, size)
    test = refer(chi_squared, width, model_df(result))
    test = test if tails is None else test._replace(pvalue=xp.exp(tails), log_pvalue=tails)
    return Test(*(values.reshape(extra.shape[1:]) for values in test)), own_rows, finite
