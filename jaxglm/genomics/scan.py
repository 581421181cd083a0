"""`fit_scan`: one model for each of many candidate columns."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxglm.algebra import for_host
from jaxglm.backend.placement import settings_to_host
from jaxglm.batch.axes import Batch, merge
from jaxglm.batch.many import fit_batch
from jaxglm.batch.runner import OutputSelector, fit_alone
from jaxglm.data.arguments import read_candidates
from jaxglm.families import Family
from jaxglm.fitting.request import Options, read_call, read_model
from jaxglm.inference.record import Spec
from jaxglm.penalties import Penalty
from jaxglm.results.result import FitResult
from jaxglm.solvers import Solver


def fit_scan(
    X: Any,
    y: Any,
    extra: Any,
    family: Family,
    *,
    weights: Any = None,
    freq_weights: Any = None,
    offset: Any = None,
    intercept: bool = True,
    penalty: Penalty | Mapping[Any, Penalty] | None = None,
    bounds: Any = None,
    monotone: Mapping[Any, str] | None = None,
    solver: Solver | None = None,
    start: Any = None,
    cov: str | None = "auto",
    clusters: Any = None,
    reference: dict[str, Any] | None = None,
    missing: str = "raise",
    keep: Callable[[FitResult], Any] | None = None,
    progress: bool | None = None,
) -> Any:
    """Fit one model for each column of `extra`, beside the shared covariates X, as a genome scan does.

    It returns a batched result whose last parameter is the candidate's. Beside a table that is named `"extra"`.

    Args:
        X: The covariates, or a formula, with its table in place of `y`.
        extra: The candidates, (n, M). They are read a few columns at a time, so they may be small integers or a
            memmap. A table's column names become the `labels`.
        missing: With `"drop"`, each model also leaves out the rows in which its own candidate is NaN.

    The other arguments are those of `fit_many`.

    Examples:
        >>> import jaxglm
        >>> variants = [[0, 0], [0, 1], [1, 0], [1, 1]]
        >>> jaxglm.fit_scan([[]] * 4, [1, 3, 5, 7], variants, jaxglm.Gaussian()).params.round(6)
        array([[2., 4.],
               [3., 2.]])
    """
    options, table = Options.among(locals()), y if isinstance(X, str) else X
    X, y, options = read_model(X, y, options, {})
    extra, labels = read_candidates(extra, X=table, y=y)
    request, spec, metadata = read_call(X, y, family, options, (extra[:, None] if extra.ndim == 1 else extra).T, labels)
    batch, mode = Batch.of(request, spec)
    if start is None and len(batch.own) == 1 and not (mode.traced or batch.sharded):
        batch = _from_null_model(batch, spec)
    return fit_batch(batch, spec, mode, OutputSelector(keep, metadata), labels, progress)


def _from_null_model(batch: Batch, spec: Spec) -> Batch:
    """The batch with the fit of the covariates alone as its start, if that converged."""
    shared = settings_to_host((), batch.shared)
    null = fit_alone(merge(shared, dict.fromkeys(batch.own, np.zeros(batch.sizes(spec)[0]))), spec)
    if not null.converged:
        return batch
    data = shared.data._replace(X=for_host(shared.data.X.base)).arranged(null.family)
    with np.errstate(all="ignore"):
        eta = data.X.matvec(null.coef[:-1]) + null.intercept + (0 if data.offset is None else data.offset)
    return replace(batch, shared=batch.shared._replace(start=null.params, start_eta=eta))
