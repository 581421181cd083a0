"""The host's cores. Each takes blocks of rows of its own, so BLAS is held to one thread meanwhile.

That also keeps NumPy's and SciPy's separate pools of BLAS threads from spinning against each other.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

#: More threads than this would wait for the interpreter's lock, or for memory.
_MOST_WORKERS = min(os.cpu_count() or 1, 16)


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


class _Blas:
    """The limit is the whole process's, so it lasts from the first of any concurrent calls to the last."""

    def __init__(self) -> None:
        self.lock, self.holders = threading.Lock(), 0
        self.usual: list[int] = []

    def change(self, holders: int) -> None:
        with self.lock:
            was_held, self.holders = self.holders > 0, self.holders + holders
            if was_held == (self.holders > 0):
                return
            if not was_held:
                self.usual = [library.num_threads for library in _libraries()]
            for library, count in zip(_libraries(), self.usual):
                library.set_num_threads(count if was_held else 1)


_BLAS = _Blas()

# Once it has seen a block of this size freed, glibc reuses the memory of smaller temporaries. Until then it maps fresh
# pages for each, which takes longer than the arithmetic on them. The block is never touched.
np.empty(31 * 2**20, np.uint8)


@contextmanager
def host_scope() -> Iterator[None]:
    """The context of a call on the host. As in JAX, NaN and infinity arise without a warning."""
    _BLAS.change(1)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _BLAS.change(-1)


@contextmanager
def blas_on_all_cores() -> Iterator[None]:
    """Lift this call's limit, for one large product or factorisation."""
    _BLAS.change(-1)
    try:
        yield
    finally:
        _BLAS.change(1)


def workers() -> int:
    """As many as BLAS would have used, so that `OMP_NUM_THREADS` and threadpoolctl limit them too."""
    return min([*_BLAS.usual, _MOST_WORKERS])


_worker = threading.local()


def _start_worker() -> None:
    _worker.inside = True
    np.seterr(all="ignore")


@cache
def _pool(count: int, process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork leaves the threads behind."""
    return ThreadPoolExecutor(count, "jaxglm", _start_worker)


def in_worker() -> bool:
    return hasattr(_worker, "inside")


def in_parallel(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """`map(function, items)` on all cores."""
    if len(items) == 1 or workers() == 1 or in_worker():
        return map(function, items)
    return _pool(workers(), os.getpid()).map(function, items)
