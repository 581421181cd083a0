"""Float32 storage, and JAX arrays among the settings, cost the statistics no digits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import simulate, with_ones
from scipy import special

import jaxglm

X, Y = simulate("Gaussian")
SINGLE, GAUSSIAN = np.float32(X), jaxglm.Gaussian()
EXPECTED = np.linalg.lstsq(with_ones(SINGLE), Y)[0][1:]


def test_a_float64_response_keeps_its_digits_beside_a_float32_design_and_jax_settings():
    X, y, tiny = np.float64(SINGLE), Y + 1.7e9, jnp.asarray(1e-30)
    for result in (
        jaxglm.fit(SINGLE, y, GAUSSIAN),
        jaxglm.fit(X, y, GAUSSIAN, start=jnp.zeros(4), weights=jnp.ones(len(y))),
        jaxglm.fit(X, y, jaxglm.Gaussian(dispersion=jnp.asarray(2.0)), penalty=jaxglm.Ridge(tiny)),
        jaxglm.fit_path(X, y, GAUSSIAN, penalty=jaxglm.Ridge(), alphas=tiny[None])[0],
    ):
        assert_allclose(result.coef, EXPECTED, atol=1e-6)
        assert_allclose(result.predict(SINGLE) - 1.7e9, X @ EXPECTED + result.intercept - 1.7e9, atol=1e-5)
    result = jaxglm.fit(X, y, GAUSSIAN)
    assert jaxglm.contrast(result, jnp.eye(4)[0]).estimate == result.intercept
    assert_allclose(result.simulate(jax.random.key(3), X), result.simulate(3, X), rtol=1e-14)


@pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
def test_a_batch_on_a_float32_design_is_fitted_in_float64_and_aliased_in_float32(route):
    batch = jaxglm.fit_many(np.c_[SINGLE, SINGLE[:, 0] + SINGLE[:, 1]], np.stack([Y + 1.7e9] * 2), GAUSSIAN)
    assert_allclose(batch.coef, [[*EXPECTED, 0]] * 2, atol=1e-6)


@pytest.mark.slow
def test_a_likelihood_ratio_on_a_million_rows_survives_float32(optimised):
    """With two groups, each row's rounding error is repeated half a million times."""
    rng = np.random.default_rng(0)
    x = rng.random(1_000_000) < 0.5
    y = rng.random(len(x)) < 0.3 + 0.01 * x

    def deviance(y):
        return 2 * len(y) * special.entr([y.mean(), 1 - y.mean()]).sum()

    # An aliased column in place of none lets both models share a program.
    fit = jax.jit(lambda x: jaxglm.fit(x, jnp.asarray(y), jaxglm.Binomial()))
    test = jaxglm.likelihood_ratio_test(fit(np.zeros_like(x)), fit(x))
    assert test.statistic.dtype == np.float32
    assert_allclose(test.statistic, deviance(y) - deviance(y[x]) - deviance(y[~x]), rtol=0, atol=1e-3)


def test_a_family_may_close_over_a_tracer_beside_numpy_data():
    def family(scale):
        return jaxglm.Gaussian(jaxglm.Link(lambda eta: scale * eta))

    eta, residuals = X[:, 0], Y - X[:, 0]
    assert_allclose(jax.grad(lambda s: family(s).mean(eta).sum())(1.0), eta.sum(), rtol=1e-5)
    slope = jax.grad(lambda s: jaxglm.loss([0, 1, 0, 0], X, Y, family(s)))(1.0)
    assert_allclose(slope, -np.mean(residuals * eta), rtol=1e-4)


@pytest.mark.slow
def test_so_may_one_that_is_fitted():
    slope = jax.grad(lambda s: jaxglm.fit(X, Y, jaxglm.CustomFamily(lambda eta, y: (y - s * eta) ** 2 / 2)).coef[0])(
        1.0
    )
    assert_allclose(slope, -EXPECTED[0], rtol=1e-4)
