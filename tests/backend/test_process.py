"""A fit leaves the process as it found it, whatever threads and forks there are."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from numpy.testing import assert_array_equal
from oracles import simulate
from threadpoolctl import threadpool_info, threadpool_limits

import jaxglm
from jaxglm.backend import threads

POISSON = jaxglm.Poisson()


def counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture
def two_threads():
    """BLAS has two threads, and no Python thread is in control of that."""
    limiter = threadpool_limits(2)
    with threadpool_limits():
        pass
    yield
    with limiter:
        pass


def test_concurrent_fits_agree_and_leave_blas_as_they_found_it(two_threads):
    X, y = simulate("Poisson", 40_000, 20)
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda _: jaxglm.fit(X, y, POISSON).params, range(8)))
        assert counts() == {2}
    assert_array_equal(fits, [fits[0]] * 8)


def test_the_limit_lasts_until_the_last_call_ends_on_whichever_thread(two_threads):
    first, second = threads.host_scope(), threads.host_scope()
    with ThreadPoolExecutor(1) as other:
        first.__enter__()
        other.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        during = other.submit(counts).result()
        other.submit(second.__exit__, None, None, None).result()
        assert (during, counts(), other.submit(counts).result()) == ({1}, {2}, {2})


def test_another_thread_can_set_a_limit_after_a_fit(two_threads):
    def limited():
        with threadpool_limits(1):
            return counts()

    jaxglm.fit(*simulate("Poisson"), POISSON)
    with ThreadPoolExecutor(1) as other:
        assert other.submit(limited).result() == {1}


def test_a_limit_for_each_thread_is_set_in_the_workers_and_restored_in_the_caller(monkeypatch):
    class PerThread(threading.local):
        """As threadpoolctl sees MKL."""

        internal_api, num_threads = "mkl", 3

        def set_num_threads(self, count):
            self.num_threads = count

    library = PerThread()
    monkeypatch.setattr(threads, "_LIBRARIES", [library])
    monkeypatch.setattr(threads, "_THREAD", threads._Thread())
    monkeypatch.setattr(threads, "_PROCESS_LIMIT", threads._Limit([]))
    monkeypatch.setattr(threads, "os", SimpleNamespace(getpid=lambda: -1))  # for a pool of its own
    monkeypatch.setattr(threads, "_MOST_WORKERS", 8)
    with threads.host_scope():
        assert threads.workers() == 3
        assert {library.num_threads, *threads.in_parallel(lambda _: library.num_threads, range(6))} == {1}
    assert library.num_threads == 3


FORKS = """
import multiprocessing, jaxglm
def fit(): return jaxglm.fit([0, 0, 1, 1], [1, 3, 5, 7], jaxglm.Poisson())
def predict(): return result.predict([1]).round().item()
for _ in range(2):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try: print(pool.apply_async(fit).get(60).converged)
        except RuntimeError as error: print("spawn" in str(error), pool.apply_async(predict).get(60))
    result = fit()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_forked_worker_fits_unless_its_parent_has_and_then_names_spawn():
    printed = subprocess.run([sys.executable, "-c", FORKS], check=True, capture_output=True, text=True).stdout
    assert printed.splitlines() == ["True", "True 6.0"]
