"""Many models in one call, in bounded memory."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxglm.basics.arrays import Array
from jaxglm.basics.blocks import map_blocks
from jaxglm.basics.mode import Mode
from jaxglm.basics.programs import FITS, USES
from jaxglm.basics.progress import Progress, showing
from jaxglm.basics.sizes import sizes
from jaxglm.basics.status import Status
from jaxglm.basics.wording import warn
from jaxglm.data.encoding import Encoding
from jaxglm.families import Family
from jaxglm.fitting.batch_axes import Batch, cast_own, merge
from jaxglm.fitting.request import read_call
from jaxglm.fitting.single import fit_one
from jaxglm.inference.estimates import Spec
from jaxglm.optimum.effort import Effort
from jaxglm.penalties import Penalty
from jaxglm.results import messages
from jaxglm.results.result import FitResult
from jaxglm.solvers import Solver

#: Hard models are few, so their chunks are this many times smaller.
HARD_SHARE = 16


def fit_many(
    X: Any,
    y: Any,
    family: Family,
    *,
    weights: Any = None,
    freq_weights: Any = None,
    offset: Any = None,
    intercept: bool = True,
    penalty: Penalty | None = None,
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
    request, spec, encoding = read_call(X, y, family, penalty, solver, start, **options, **rows)
    kept = _Kept(keep, encoding)
    batch, mode = Batch.of(request, spec)
    if batch.size == 2 and spec.two_way and isinstance(clusters, list | tuple) and not isinstance(clusters[0], str):
        raise ValueError(
            "clusters could be two ways to cluster the rows, or one for each of the two models. Pass an array: (n, 2) "
            "for the first, or (2, n) for the second."
        )
    mode = mode.for_batch()
    if mode.traced or batch.sharded:
        parts, size = (batch.shared.cast(mode), cast_own(batch.own, mode)), batch.chunk_size(spec)
        like = max(jax.tree.leaves(batch.own), key=lambda leaf: isinstance(leaf, jax.Array) and leaf.size)
        effort = Effort.full(mode._replace(traced=True), request.selects, *batch.whole.sizes(spec))
        output, statuses, flags = mode.run(_fit_all, *parts, like=like, spec=spec, size=size, kept=kept, effort=effort)
    else:
        with mode.scope():
            output, statuses, flags = _fit_in_turn(batch, spec, mode, kept, progress)
    if not mode.traced:
        # Summed where they lie, since a process may hold only some of the models.
        counts = {status: int((statuses == int(status)).sum()) for status in Status}
        warn(messages.describe_batch(counts, flags.sum(0), spec, batch.shared.family))
    return output


class _Kept(NamedTuple):
    keep: Callable[[FitResult], Any] | None
    encoding: Encoding | None

    def of(self, result: FitResult) -> tuple[Any, Array, Array]:
        """What is stored of one model: the output, and what the warning needs."""
        result = result._replace(encoding=self.encoding)
        return result if self.keep is None else self.keep(result), result.status, messages.flags(result)


@FITS.add
def _fit_all(shared: Any, own: Any, *, spec: Spec, size: int, kept: _Kept, effort: Effort) -> Any:
    return map_blocks(jax.vmap(lambda own: kept.of(fit_one(merge(shared, own), spec=spec, effort=effort))), own, size)


@FITS.add
def _fit_chunk(shared: Any, own: Any, *, spec: Spec, effort: Effort) -> FitResult:
    return jax.vmap(lambda own: fit_one(merge(shared, own), spec=spec, effort=effort))(own)


@USES.add
def _keep_chunk(result: FitResult, *, kept: _Kept) -> Any:
    return jax.vmap(kept.of)(result)


def _fit_in_turn(batch: Batch, spec: Spec, mode: Mode, kept: _Kept, progress: bool | None) -> Any:
    """Hand the device one chunk at a time. Models that ask for more effort are gathered and fitted afterwards.

    So a few hard models don't hold up the chunks that they happen to be in.
    """
    shared, first = jax.device_put(mode.cast_floats(batch.shared.cast(mode))), batch.first_effort(spec)

    def run(effort: Effort, size: int, models: np.ndarray) -> Any:
        with mode.scope():
            own = cast_own(batch.take(np.pad(models, (0, size - len(models)), "edge")), mode)
            results = _fit_chunk(shared, mode.cast_floats(own), spec=spec, effort=effort)
            output = jax.device_get(_keep_chunk(results, kept=kept))
        return jax.tree.map(lambda part: part[: len(models)], output)

    stored: Any = None
    queue = [(first, np.arange(batch.size))]
    with showing(Progress(batch.size, "model", progress)) as bar, ThreadPoolExecutor(sizes().workers) as pool:
        for effort, pending in queue:
            # Chunks of one size, rounded up, so that neither a short last chunk nor a slightly larger batch compiles.
            size = max(batch.chunk_size(spec) // (1 if effort == first else HARD_SHARE), 1)
            size = min(size, 2 ** (batch.size - 1).bit_length())
            chunks = [pending[i : i + size] for i in range(0, len(pending), size)]
            for models, output in zip(chunks, pool.map(partial(run, effort, size), chunks)):
                if stored is None:
                    stored = jax.tree.map(lambda part: np.empty((batch.size, *part.shape[1:]), part.dtype), output)
                for whole, part in zip(jax.tree.leaves(stored), jax.tree.leaves(output)):
                    whole[models] = part
                bar.update(int((output[1] >= 0).sum()))
            statuses = stored[1][pending]
            queue += [
                (effort.after(status), pending[statuses == status]) for status in np.unique(statuses[statuses < 0])
            ]
    return stored if mode.numpy else jax.device_put(stored)
