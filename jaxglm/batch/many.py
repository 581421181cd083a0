"""Many models in one call, in bounded memory."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxglm.backend import n_rows
from jaxglm.backend.mode import Mode
from jaxglm.backend.programs import FITS
from jaxglm.backend.progress import Progress, showing
from jaxglm.backend.row_blocks import map_blocks
from jaxglm.basics import warn
from jaxglm.batch.axes import Batch, cast_own, merge
from jaxglm.batch.groups import Groups
from jaxglm.batch.runner import BatchRunner, OutputSelector
from jaxglm.data.arguments import is_table
from jaxglm.data.grouping import Grouping, grouping_columns
from jaxglm.data.labels import ModelLabels, check_indexes, index_of
from jaxglm.families import Family
from jaxglm.fitting.request import Options, read_call, read_model
from jaxglm.fitting.single import fit_one
from jaxglm.inference.record import Spec
from jaxglm.optimum.compile_options import CompileOptions
from jaxglm.penalties import Penalty
from jaxglm.results import messages
from jaxglm.results.result import FitResult
from jaxglm.solvers import Solver


def fit_many(
    X: Any,
    y: Any,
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
    by: Any = None,
    keep: Callable[[FitResult], Any] | None = None,
    progress: bool | None = None,
) -> Any:
    """Fit B models, a chunk at a time, and return one batched `FitResult`. It equals `jax.vmap` of `fit`.

    A batch of a few hundred models in NumPy arrays is fitted on the host, and a larger one by a compiled program.

    An array, or a number in the family, penalty or solver, is batched exactly when it has one more axis than in
    `fit`, and that axis is first. So X is (n, p) or (B, n, p), and y is (n,) or (B, n). No value raises: a model with
    invalid input gets the status `INVALID_INPUT`. An eager call emits one `FitWarning` with the count of each status.

    Args:
        X: As in `fit`, or a formula, with its table in place of `y`.
        y: With a row for each model it may be a sparse matrix, or a pandas table, whose index gives the `labels`.
        by: Fit one model to each group of rows. It names a column or a list of them, or holds a label for each row. The
            groups share the factors' levels and the splines' knots, and their `labels` are sorted.
        keep: A function of one model's result, written with JAX. Only what it returns is stored and returned.
        progress: Whether to show a progress bar. By default long work shows one in a terminal or notebook.

    The other arguments are those of `fit`.

    Examples:
        >>> import jaxglm
        >>> counts = [[1, 3, 5, 7], [2, 2, 9, 7]]
        >>> jaxglm.fit_many([0, 0, 1, 1], counts, jaxglm.Poisson()).predict([0, 1]).round(6)
        array([[2., 6.],
               [2., 8.]])
    """
    options = Options.among(locals())
    check_indexes(X=y if isinstance(X, str) else X, by=by)
    taken = {f"by {name}": name for name in grouping_columns(by)}
    X, y, options = read_model(X, y, options, taken)
    grouping, table = None, X.table if taken and is_table(X) else None
    if by is not None:
        grouping = Grouping.read(by, table, missing == "drop")
        grouping.point_out_spellings(by, table)
    labels = index_of(y) if grouping is None else grouping.labels
    request, spec, metadata = read_call(X, y, family, options, labels=labels)
    batch, mode = Batch.of(request, spec, None if grouping is None else len(grouping.labels))
    two_lists = spec.two_way and isinstance(clusters, list | tuple) and not isinstance(clusters[0], str)
    if batch.size == 2 and two_lists and by is None:
        raise ValueError(
            "clusters could be two ways to cluster the rows, or one for each of the two models. Pass an array: (n, 2) "
            "for the first, or (2, n) for the second."
        )
    return fit_batch(batch, spec, mode, OutputSelector(keep, metadata), labels, progress, grouping)


def fit_batch(
    batch: Batch,
    spec: Spec,
    mode: Mode,
    kept: OutputSelector,
    labels: Any,
    progress: bool | None,
    grouping: Grouping | None = None,
) -> Any:
    """What is kept of all the models, with their labels. An eager call warns of those that went wrong."""
    named = ModelLabels.of(labels) if labels is not None and len(labels) == batch.size else None
    if mode.traced or batch.sharded:
        if grouping is not None:
            raise ValueError("by= runs eagerly. Under a transformation, pad the groups with rows of weight zero.")
        parts = batch.shared.cast(mode), cast_own(batch.own, mode)
        like = max(jax.tree.leaves(batch.own), key=lambda leaf: isinstance(leaf, jax.Array) and leaf.size)
        options = CompileOptions.full(mode._replace(traced=True), batch.shared.selects, *batch.sizes(spec))
        output, statuses, flags = mode.run(_fit_all, *parts, like=like, spec=spec, kept=kept, options=options)
    else:
        with mode.scope(), showing(Progress(batch.size, "model", progress)) as bar:
            runner = BatchRunner(batch.size, spec, mode, kept)
            for part, places in (
                [(batch, np.arange(batch.size))] if grouping is None else Groups.by_size(batch, grouping)
            ):
                runner.fit(part, places, bar)
            output, statuses, flags = runner.output, runner.statuses, runner.flags
    if not mode.traced:
        names = None if named is None else named.values
        warn(messages.describe_batch(statuses, flags, spec, batch.shared.family, names))
    return output._replace(_model_labels=named) if isinstance(output, FitResult) else output


@FITS.add
def _fit_all(shared: Any, own: Any, *, spec: Spec, kept: OutputSelector, options: CompileOptions) -> Any:
    def one(own: Any) -> Any:
        result = fit_one(merge(shared, own), spec=spec, options=options)
        return kept.of(result), result.status, messages.flags(result)

    return map_blocks(jax.vmap(one), own, Batch(shared, own, n_rows(own)).chunk_size(spec))
