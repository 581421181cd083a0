"""An eager batch, fitted a chunk at a time, by a compiled program or by the host.

The first program has no remedies for hard data, so that they hold up neither the compiler nor the other models. The
models that need a remedy, or a larger working set, are gathered and fitted afterwards.
"""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.backend import Array, stacked
from jaxglm.backend.block_sizes import footprint
from jaxglm.backend.mode import Mode
from jaxglm.backend.model_chunks import chunk_size
from jaxglm.backend.platforms import platform
from jaxglm.backend.programs import FITS, USES
from jaxglm.backend.progress import Progress
from jaxglm.backend.row_blocks import map_blocks
from jaxglm.batch.axes import Batch, as_index, cast_own, merge
from jaxglm.fitting.request import Metadata, Request
from jaxglm.fitting.single import fit_one
from jaxglm.inference.record import Spec
from jaxglm.optimum.compile_options import CompileOptions
from jaxglm.results import messages
from jaxglm.results.result import FitResult

#: Hard models are few, so their chunks are this many times smaller.
HARD_SHARE = 16
#: Hard models go to the host, and not to a second program, if it would also take a batch this many times as large.
HARD_COST = 4
#: The host fits so many models between two updates of the progress bar.
HOST_CHUNK = 32
#: A chunk is divided among at most this many cores.
LEAST_SHARE = 8


class OutputSelector(NamedTuple):
    keep: Callable[[FitResult], Any] | None
    metadata: Metadata

    def of(self, result: FitResult) -> Any:
        """What is stored of one model, or without `keep` of any number."""
        result = self.metadata.onto(result)
        return result if self.keep is None else self.keep(result)


@FITS.add
def _fit_chunk(shared: Request, own: Any, count: Array, *, spec: Spec, options: CompileOptions) -> FitResult:
    """Only the first `count` models are needed, so one program serves any number of them."""
    size = chunk_size(footprint(*merge(shared, own).sizes(spec)), own)
    return map_blocks(jax.vmap(lambda own: fit_one(merge(shared, own), spec=spec, options=options)), own, size, count)


@USES.add
def _keep_chunk(results: FitResult, *, kept: OutputSelector) -> Any:
    return jax.vmap(kept.of)(results)


@partial(jax.jit, donate_argnums=0)
def _placed(stored: Any, models: Array, output: Any) -> Any:
    return jax.tree.map(lambda whole, part: whole.at[models].set(part, mode="drop"), stored, output)


def fit_alone(request: Request, spec: Spec) -> FitResult:
    """As `fit` would, except that invalid input gives a status."""
    request, mode = request.bound(spec, request.data.y.shape[1:])
    options = CompileOptions.full(mode._replace(traced=mode.compiled), request.selects, *request.sizes(spec))
    return mode.run(fit_one, request.cast(mode), spec=spec, options=options)


def _rounded(results: FitResult, mode: Mode) -> FitResult:
    """The host's results in the mode's dtype, with what that takes off the statistic that tests compare."""
    exact = results.log_likelihood if results._spec.estimated else results.deviance
    finite = np.where(np.isfinite(exact), exact, 0)
    return mode.cast_floats(results._replace(_remainder=finite - finite.astype(mode.dtype)))


def _padded(array: np.ndarray, size: int) -> np.ndarray:
    return array[np.minimum(np.arange(size), len(array) - 1)]


def through_program(
    program: Callable[..., Any], batch: Batch, mode: Mode, pending: np.ndarray, size: int
) -> Iterator[tuple[np.ndarray, Any]]:
    """Each chunk of the `pending` models, with `program(shared, own, count)`. `own` is filled up to `size`."""
    shared = jax.device_put(mode.cast_floats(batch.shared.cast(mode)))

    def run(models: np.ndarray) -> Any:
        with mode.scope():
            # The models that follow fill it up, which mostly spares a copy.
            filled = np.minimum(np.r_[models, models[-1] + 1 : models[-1] + 1 + size][:size], batch.size - 1)
            return program(shared, mode.cast_floats(cast_own(batch.take(filled), mode)), np.int32(len(models)))

    count, workers = math.ceil(len(pending) / size), platform().workers
    if not platform().own_memory:
        # Every core gets as many models.
        count = max(count, min(count + -count % workers, len(pending) * LEAST_SHARE // size))
    chunks = np.array_split(pending, min(count, len(pending))) if len(pending) else []
    with ThreadPoolExecutor(workers) as pool:
        yield from zip(chunks, pool.map(run, chunks))


class BatchRunner:
    """Fits the parts of a batch, and holds what is kept of its models, with their statuses and flags.

    It must be made and used within the mode's scope.
    """

    def __init__(self, count: int, spec: Spec, mode: Mode, kept: OutputSelector) -> None:
        self.spec, self.mode, self.kept = spec, mode, kept
        self.on_device = not mode.numpy and platform().own_memory
        self.statuses, self.flags = np.empty(count, np.int32), np.empty((count, messages.N_FLAGS), bool)
        self.stored: Any = None

    @property
    def output(self) -> Any:
        return self.stored if self.mode.numpy else jax.device_put(self.stored)

    def fit(self, batch: Batch, places: np.ndarray, bar: Progress) -> None:
        """Fit a part, whose models have these places in the whole."""
        # To slice a JAX array compiles for its length.
        batch, spec = batch if self.on_device else batch.fetched(), self.spec
        compiled = self.mode.compiled or not batch.suits_host(spec, batch.size)
        mode = self.mode.compiled_for() if compiled and not self.mode.compiled else self.mode
        with mode.scope():
            first, size = batch.first_options(spec), batch.chunk_size(spec) if compiled else HOST_CHUNK
            queue = [(first, np.arange(batch.size))]
            for options, pending in queue:
                if not compiled or (options != first and batch.suits_host(spec, HARD_COST * len(pending))):
                    chunks = self._by_host(batch, pending, size)
                else:
                    own = size if options == first else max(size // HARD_SHARE, 1)
                    chunks = self._by_program(batch, mode, pending, options, own)
                for models, (output, statuses, flags) in chunks:
                    self._store(whole := places[models], output)
                    self.statuses[whole], self.flags[whole] = statuses[: len(models)], flags[: len(models)]
                    bar.update(int((self.statuses[whole] >= 0).sum()))
                asked = self.statuses[places[pending]]
                queue += [(options.after(status), pending[asked == status]) for status in np.unique(asked[asked < 0])]

    def _by_program(
        self, batch: Batch, mode: Mode, pending: np.ndarray, options: CompileOptions, size: int
    ) -> Iterator[tuple[np.ndarray, Any]]:
        def fit(*arguments: Any) -> Any:
            return self._finished(_fit_chunk(*arguments, spec=self.spec, options=options))

        return through_program(fit, batch, mode, pending, size)

    def _by_host(self, batch: Batch, pending: np.ndarray, size: int) -> Iterator[tuple[np.ndarray, Any]]:
        for first in range(0, len(pending), step := min(HOST_CHUNK, size)):
            models = pending[first : first + step]
            fits = [fit_alone(request, self.spec) for request in batch.requests(models)]
            results = _rounded(stacked(fits), self.mode)
            if self.kept.keep is not None or self.on_device:
                # The shape for which their programs have been compiled.
                results = jax.tree.map(partial(_padded, size=size), results)
            yield models, self._finished(results)

    def _finished(self, results: FitResult) -> tuple[Any, np.ndarray, np.ndarray]:
        """What is kept of a chunk, with its statuses and flags on the host. It waits for the device."""
        if self.kept.keep is None:
            output = self.kept.of(results if self.on_device else jax.device_get(results))
        else:
            with (self.mode if self.mode.compiled else self.mode.compiled_for()).scope():
                output = _keep_chunk(results, kept=self.kept)
        marks = jax.device_get({name: getattr(results, name) for name in ("status", *messages.FLAGGED)})
        output = output if self.on_device else jax.device_get(output)
        return output, marks["status"], messages.flags(results._replace(**marks))

    def _store(self, models: np.ndarray, output: Any) -> None:
        count, parts = len(self.statuses), jax.tree.leaves(output)
        if self.stored is None:
            empty = (jnp if self.on_device else np).empty
            self.stored = jax.tree.map(lambda part: empty((count, *part.shape[1:]), part.dtype), output)
        wholes, structure = jax.tree.flatten(self.stored)
        if self.on_device:
            places = np.pad(models, (0, len(parts[0]) - len(models)), constant_values=count)
            self.stored = jax.tree.unflatten(structure, _placed(wholes, places, parts))
        else:
            index = as_index(models)
            for whole, part in zip(wholes, parts, strict=True):
                whole[index] = part[: len(models)]
