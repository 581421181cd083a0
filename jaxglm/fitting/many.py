"""Many models in one call, in bounded memory."""

from collections.abc import Callable, Mapping
from typing import Any

import jax

from jaxglm.basics.blocks import map_blocks
from jaxglm.basics.programs import FITS
from jaxglm.basics.rowwise import n_rows
from jaxglm.basics.status import Status
from jaxglm.basics.wording import warn
from jaxglm.families import Family
from jaxglm.fitting.batch_axes import Batch, cast_own, merge
from jaxglm.fitting.in_turn import InTurn, Kept
from jaxglm.fitting.request import read_call
from jaxglm.fitting.single import fit_one
from jaxglm.inference.estimates import Spec
from jaxglm.optimum.effort import Effort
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
    keep: Callable[[FitResult], Any] | None = None,
    progress: bool | None = None,
) -> Any:
    """Fit B models, a chunk at a time, and return one batched `FitResult`. It equals `jax.vmap` of `fit`.

    A batch of a few hundred models in NumPy arrays is fitted on the host, and a larger one by a compiled program.

    An array, or a number in the family, penalty or solver, is batched exactly when it has one more axis than in
    `fit`, and that axis is first. So X is (n, p) or (B, n, p), and y is (n,) or (B, n). No value raises: a model with
    invalid input gets the status `INVALID_INPUT`. An eager call emits one `FitWarning` with the count of each status.

    Args:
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
    rows = {"weights": weights, "freq_weights": freq_weights, "offset": offset, "clusters": clusters}
    options: dict[str, Any] = {"intercept": intercept, "cov": cov, "reference": reference, "missing": missing}
    options |= {"bounds": bounds, "monotone": monotone}
    request, spec, encoding = read_call(X, y, family, penalty, solver, start, **options, **rows)
    kept = Kept(keep, encoding)
    batch, mode = Batch.of(request, spec)
    if batch.size == 2 and spec.two_way and isinstance(clusters, list | tuple) and not isinstance(clusters[0], str):
        raise ValueError(
            "clusters could be two ways to cluster the rows, or one for each of the two models. Pass an array: (n, 2) "
            "for the first, or (2, n) for the second."
        )
    if not (mode.compiled or batch.suits_host(spec, batch.size)):
        mode = mode.compiled_for()
    if mode.traced or batch.sharded:
        parts = batch.shared.cast(mode), cast_own(batch.own, mode)
        like = max(jax.tree.leaves(batch.own), key=lambda leaf: isinstance(leaf, jax.Array) and leaf.size)
        effort = Effort.full(mode._replace(traced=True), request.selects, *batch.whole.sizes(spec))
        output, statuses, flags = mode.run(_fit_all, *parts, like=like, spec=spec, kept=kept, effort=effort)
    else:
        with mode.scope():
            output, statuses, flags = InTurn(batch, spec, mode, kept).run(progress)
    if not mode.traced:
        # Summed where they lie, since a process may hold only some of the models.
        counts = {status: int((statuses == int(status)).sum()) for status in Status}
        warn(messages.describe_batch(counts, flags.sum(0), spec, batch.shared.family))
    return output


@FITS.add
def _fit_all(shared: Any, own: Any, *, spec: Spec, kept: Kept, effort: Effort) -> Any:
    def one(own: Any) -> Any:
        result = fit_one(merge(shared, own), spec=spec, effort=effort)
        return kept.of(result), result.status, messages.flags(result)

    return map_blocks(jax.vmap(one), own, Batch(shared, own, n_rows(own)).chunk_size(spec))
