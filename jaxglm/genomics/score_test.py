"""`score_test`: many candidate columns, tested against one fit."""

from functools import partial
from typing import Any

import jax
import numpy as np

from jaxglm.backend import Array, vmap, xp
from jaxglm.backend.block_sizes import footprint
from jaxglm.backend.mode import MAX_HOST_FITS
from jaxglm.backend.model_chunks import in_chunks
from jaxglm.backend.platforms import platform
from jaxglm.backend.progress import Progress, showing
from jaxglm.backend.threads import in_parallel
from jaxglm.basics import check_choice
from jaxglm.data.arguments import Data, is_table, read_candidates
from jaxglm.data.validity import present_rows
from jaxglm.families.abilities import Cumulants
from jaxglm.genomics.score_statistics import score_candidates
from jaxglm.inference.fitted import Fitted, on_rows
from jaxglm.inference.predicting import linear_predictor, read_rows
from jaxglm.inference.record import FitRecord
from jaxglm.inference.tests import Test, require_likelihood
from jaxglm.terms.refits import Refitter, require_own_rows


def score_test(
    smaller: FitRecord,
    X: Any,
    y: Any = None,
    extra: Any = None,
    *,
    weights: Any = None,
    freq_weights: Any = None,
    offset: Any = None,
    missing: str | None = None,
    saddlepoint: bool = False,
    progress: bool | None = None,
) -> Test:
    """Test the addition of each column of `extra`, one at a time, without fitting any of the larger models.

    Args:
        smaller: A fit without a penalty, constraints or a robust covariance, or a batch of them.
        X: The rows that it was fitted to, with the same `y`, `weights`, `freq_weights` and `offset`. A table
            supplies those as for `residuals`, and then the candidates may come third.
        extra: The candidates, (n, m), for m tests, or (n,) for one. Small integers stay small, and are converted a
            few columns at a time. A candidate that the model's columns already span gives NaN.
        missing: With `"drop"`, a candidate that has NaN is tested against the smaller model fitted to its other rows.
            The default is the fit's own choice.
        saddlepoint: Take the p-value from the score's own distribution, not from χ², which is far off for a rare
            candidate and a rare outcome. `statistic` stays the same.
        progress: Whether to show a progress bar. By default long work shows one in a terminal or notebook.

    Raises:
        ValueError: For a penalised model, and for one eager model if the rows are not the fit's or a candidate is
            not finite. In a batch or under a transformation those give NaN, unless no labelled model has these rows.
    """
    y, extra = (None, y) if extra is None and is_table(X) else (y, extra)
    if extra is None:
        raise TypeError("Pass the candidate columns as extra.")
    require_likelihood(smaller, "score test", "the p-values of fit_scan with that cov")
    check_choice("missing", missing, (None, "raise", "drop"))
    if saddlepoint and (smaller._joint or not Cumulants.of(smaller.family)):
        raise ValueError(
            f"The saddlepoint needs the cumulant function of the score, which is not known for {smaller.family!r}. It "
            "is for Binomial, Poisson, Gamma, Gaussian and an ExponentialFamily of one η, with no quasi-likelihood and "
            "no Estimate."
        )
    data = read_rows(smaller, X, y=y, weights=weights, freq_weights=freq_weights, offset=offset)
    extra = read_candidates(extra, X=X, y=y)[0]
    drops = smaller._spec.drop_missing if missing is None else missing == "drop"
    batched = min(max(extra.ndim - 2, 0), len(smaller.batch_shape))
    count = extra.shape[-1] if extra.ndim > 1 else 1
    with showing(Progress(count, "row", progress)):
        test, own_rows, finite = on_rows(
            score_candidates, smaller, data, (extra, batched), saddlepoint=bool(saddlepoint)
        )
    require_own_rows(smaller, own_rows)
    eager = not isinstance(own_rows, jax.core.Tracer)
    if drops and not eager:
        own = on_rows(_on_their_own_rows, smaller, data, (extra, batched), saddlepoint=bool(saddlepoint))
        own_rows = own_rows.reshape(*smaller.batch_shape, *[1] * (extra.ndim > 1))
        return Test(*(xp.where(own_rows, x, xp.nan) for x in own))
    if eager and (gaps := np.flatnonzero(~np.asarray(finite).reshape(-1, count).all(0))).size:
        if drops:
            return _with_gaps(test, smaller, data, extra, batched, gaps, bool(saddlepoint), progress)
        if not smaller.batch_shape:
            raise ValueError(
                f'extra is not finite in column {gaps[0]}. Fill in its missing values, or pass missing="drop".'
            )
    return test


def _with_gaps(
    test: Test,
    smaller: FitRecord,
    data: Data,
    extra: Any,
    batched: int,
    gaps: np.ndarray,
    saddlepoint: bool,
    progress: Any,
) -> Test:
    """The tests, with those of the candidates that have gaps done again, a chunk at a time."""
    run = partial(on_rows, _on_their_own_rows, smaller, data, fits=len(gaps), saddlepoint=saddlepoint)
    if extra.ndim == 1:
        return run((extra, 0))
    size = max(platform().transfer // data.X.n_rows, 1) if len(gaps) > MAX_HOST_FITS else 1
    chunks = [gaps[np.minimum(np.arange(first, first + size), len(gaps) - 1)] for first in range(0, len(gaps), size)]
    fields = [np.array(values) for values in test]
    with showing(Progress(len(gaps), "model", progress)) as bar:
        for chunk, own in zip(
            chunks, in_parallel(lambda chunk: jax.device_get(run((extra[..., chunk], batched))), chunks)
        ):
            for whole, part in zip(fields, own):
                whole[..., chunk] = part
            bar.update(len(set(chunk)))
    return Test(*(fields if isinstance(test.df, np.ndarray) else jax.device_put(fields)))


def _on_their_own_rows(fitted: Fitted, extra: Array, saddlepoint: bool) -> Test:
    """Each candidate's test against the fit of the rows in which it is not NaN."""

    def test(fitted: Fitted, column: Array) -> Test:
        data = fitted.data.without(xp.isnan(column))
        refitter = Refitter.of(fitted._replace(data=data))
        result = refitter.run(refitter.start_from(fitted.result)).result
        own = fitted._replace(result=result, data=data, eta=linear_predictor(result, data), present=present_rows(data))
        return score_candidates(own, column, saddlepoint)[0]

    size = footprint(len(fitted.eta), len(fitted.result.params), fitted.eta[0].size)
    chunked = partial(in_chunks(test, size, fitted.eta), fitted)
    return chunked(extra) if extra.ndim == 1 else vmap(chunked)(extra.T)
