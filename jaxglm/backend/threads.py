"""The host's cores. Each takes blocks of rows of its own, so BLAS is held to one thread meanwhile.

That also keeps NumPy's and SciPy's separate pools of BLAS threads from spinning against each other.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

#: More threads than this would wait for the interpreter's lock, or for memory.
_MOST_WORKERS = min(os.cpu_count() or 1, 16)


class _Limit:
    """Holds some BLAS libraries to one thread, from the first of any nested or concurrent calls to the last."""

    def __init__(self, libraries: list[Any]) -> None:
        self.libraries, self.lock, self.holders = libraries, threading.Lock(), 0
        self.usual: list[int] = []

    def counts(self) -> list[int]:
        """How many threads each has when it is not held."""
        return self.usual if self.holders else [library.num_threads for library in self.libraries]

    def change(self, holders: int) -> None:
        with self.lock:
            was_held, self.usual, self.holders = self.holders > 0, self.counts(), self.holders + holders
            if was_held == (self.holders > 0) or not self.libraries:
                return
            # OpenBLAS obeys only the thread that last set its limit, until that thread leaves a `limit` block. The last
            # call to end may be on another thread than the first, so each gives up that control at once.
            with _NO_LIBRARIES.limit():
                for library, count in zip(self.libraries, self.usual):
                    library.set_num_threads(count if was_held else 1)


def _limited_per_thread(library: Any) -> bool:
    """Whether threadpoolctl sets its limit for the calling thread alone, and not for the process."""
    return library.internal_api == "mkl" or (library.internal_api == "openblas" and library.threading_layer == "openmp")


_CONTROLLER = ThreadpoolController()
_LIBRARIES, _NO_LIBRARIES = _CONTROLLER.select(user_api="blas").lib_controllers, _CONTROLLER.select(user_api=[])


class _Thread(threading.local):
    """What each thread has of its own."""

    def __init__(self) -> None:
        self.limit, self.is_worker = _Limit(list(filter(_limited_per_thread, _LIBRARIES))), False


_THREAD, _PROCESS_LIMIT = _Thread(), _Limit([library for library in _LIBRARIES if not _limited_per_thread(library)])
# A fork leaves behind any thread that held the lock.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(_PROCESS_LIMIT, "lock", threading.Lock()))

# Once it has seen a block of this size freed, glibc reuses the memory of smaller temporaries. Until then it maps fresh
# pages for each, which takes longer than the arithmetic on them. The block is never touched.
np.empty(31 * 2**20, np.uint8)


@contextmanager
def _holding(change: int) -> Iterator[None]:
    limits = _PROCESS_LIMIT, _THREAD.limit
    for limit in limits:
        limit.change(change)
    try:
        yield
    finally:
        for limit in limits:
            limit.change(-change)


@contextmanager
def host_scope() -> Iterator[None]:
    """The context of a call on the host. As in JAX, NaN and infinity arise without a warning."""
    with _holding(1), np.errstate(all="ignore"):
        yield


def blas_on_all_cores() -> AbstractContextManager[None]:
    """Lift this call's limit, for one large product or factorisation."""
    return nullcontext() if in_worker() else _holding(-1)


def workers() -> int:
    """As many as BLAS would have used, so that `OMP_NUM_THREADS` and threadpoolctl limit them too."""
    return min([*_PROCESS_LIMIT.counts(), *_THREAD.limit.counts(), _MOST_WORKERS])


def _start_worker() -> None:
    _THREAD.is_worker = True
    _THREAD.limit.change(1)
    np.seterr(all="ignore")


@cache
def _pool(count: int, process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork leaves the threads behind."""
    return ThreadPoolExecutor(count, "jaxglm", _start_worker)


def in_worker() -> bool:
    return _THREAD.is_worker


def in_parallel(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """`map(function, items)` on all cores."""
    if len(items) == 1 or in_worker() or workers() == 1:
        return map(function, items)
    return _pool(workers(), os.getpid()).map(function, items)
