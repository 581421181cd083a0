"""An accelerator's sizes and code paths, run on the CPU, and devices without float64."""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import scoring_step, simulate
from routes import as_accelerator, forced_to_compile

import jaxglm
from jaxglm import Status
from jaxglm.backend.mode import Mode
from jaxglm.backend.platforms import ACCELERATOR, CPU, platform

POISSON = jaxglm.Poisson()


def default_backend(name):
    return mock.patch("jax.default_backend", lambda: name)


def assert_optimum(X, y, result):
    step, se = scoring_step(X, y, result.params, lambda mean: mean, "log")
    assert result.status == Status.CONVERGED and np.abs(step / se).max() < 0.01
    assert_allclose(result.se, se, rtol=1e-3)


def test_the_platform_is_that_of_the_arrays_and_for_tracers_the_default():
    seen = []

    def look(x):
        with Mode.of(x, x).scope():
            seen.append(platform())

    x = jax.device_put(np.ones(3, np.float32), jax.devices("cpu")[0])
    with default_backend("gpu"):
        look(x)
        jax.eval_shape(look, x)
    assert seen == [CPU, ACCELERATOR]


@pytest.mark.slow
def test_a_tall_float32_fit_of_several_blocks_ignores_what_absent_rows_hold(optimised):
    X, y = simulate("Poisson", n=1_100_000, p=23)
    X, weights = np.float32(X + 3), np.arange(len(y)) % 1_000 > 0
    X[~weights] = np.nan
    with as_accelerator():
        result = jaxglm.fit(jnp.asarray(X), y, POISSON, weights=weights)
    assert_optimum(X[weights], y[weights], result)


@pytest.mark.slow
@pytest.mark.parametrize("shared", [True, False], ids=["shared design", "own designs"])
def test_a_batch_of_designs_too_wide_to_unroll_refines_its_hard_models(shared, optimised):
    Xs, Ys = map(np.float32, zip(*(simulate("Poisson", n=300, p=18, seed=seed) for seed in range(20))))
    Xs[..., 1] = Xs[..., 0] + Xs[..., 1] / 200
    with as_accelerator(block=2**13):
        batch = jax.jit(lambda X, Y: jaxglm.fit_many(X, Y, POISSON))(Xs[0] if shared else Xs, Ys)
    for i in 0, 19:
        assert_optimum(Xs[0 if shared else i], Ys[i], batch[i])


@pytest.mark.slow
def test_a_batch_of_device_arrays_is_never_fetched_whole():
    X, _ = simulate("Poisson")
    Y = np.random.default_rng(0).poisson(2, (150, len(X))).astype(np.float32)
    Y[70], Y[71, 0], fetched = 0, -1, []

    def device_get(tree, fetch=jax.device_get):
        fetched.extend(x.size for x in jax.tree.leaves(tree) if isinstance(x, jax.Array) and x.dtype == "f4")
        return fetch(tree)

    with as_accelerator(transfer=2**14), mock.patch("jax.device_get", device_get), pytest.warns(jaxglm.FitWarning):
        batch = jaxglm.fit_many(np.float32(X), jnp.asarray(Y), POISSON)
    assert fetched == [len(X)], "only the response of the one hard model"
    assert isinstance(batch.params, jax.Array) and batch.params.dtype == np.float32
    assert_array_equal(np.flatnonzero(~batch.converged), [70, 71])
    assert_array_equal(batch.status[70:72], [Status.SEPARATED, Status.INVALID_INPUT])
    for i in 0, 72, 149:
        assert_optimum(X, Y[i], batch[i])


def test_a_device_without_float64_refuses_it_and_is_never_given_it(x64):
    X, y = simulate("Poisson")

    def trace(X):
        return str(jax.make_jaxpr(lambda X, y: jaxglm.fit(X, y, POISSON, weights=y + 1))(X, np.float32(y)))

    with default_backend("tpu"):
        with pytest.raises(ValueError, match="float64, which JAX's device lacks"):
            trace(X)
        with jax.enable_x64(False):
            assert "f64" not in trace(np.float32(X))


def test_host_data_stay_on_the_cpu_beside_such_a_device():
    with default_backend("tpu"), forced_to_compile():
        mode = Mode.of(np.ones(3)).for_batch(10**6)
    assert mode.compiled and mode.device.platform == "cpu" and mode.dtype == np.float64
