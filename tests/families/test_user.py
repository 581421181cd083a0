import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import simulate, with_ones
from scipy import optimize

import jaxglm


def test_a_log_partition_alone_gives_the_built_in_fit_and_its_deviances():
    X, y = simulate("Poisson")
    ours, built_in = jaxglm.fit(X, y, jaxglm.ExponentialFamily(jnp.exp)), jaxglm.fit(X, y, jaxglm.Poisson())
    for field in "params", "se", "deviance", "null_deviance":
        assert_allclose(getattr(ours, field), getattr(built_in, field), rtol=1e-7, err_msg=field)
    assert np.isnan(ours.aic)


def test_a_custom_loss_may_take_a_vector_response_and_reports_observed_information():
    X, time = simulate("Gamma")
    observed, design = time < 2, with_ones(X)
    time = np.minimum(time, 2)
    family = jaxglm.CustomFamily(lambda eta, y: y[0] * jnp.exp(-eta) + y[1] * eta)
    result = jaxglm.fit(X, np.c_[time, observed], family)
    best = optimize.root(lambda b: design.T @ (observed - time * np.exp(-design @ b)), np.zeros(4), tol=1e-13).x
    assert_allclose(result.params, best, atol=1e-9)
    assert_allclose(result.cov, np.linalg.inv(design.T * time * np.exp(-design @ best) @ design), rtol=1e-5)
    assert np.isnan(result.predict(X)).all()


@pytest.mark.slow
def test_args_and_closed_over_tracers_batch_and_differentiate(x64):
    X, y = simulate("Poisson")
    scales, expected = np.array([1.0, 2.0]), jaxglm.fit(X, y, jaxglm.Poisson()).params[0]
    with_args = jaxglm.ExponentialFamily(lambda eta, scale: scale * jnp.exp(eta), args=(scales,))
    assert_allclose(jaxglm.fit_many(X, y, with_args).intercept, expected - np.log(scales))

    def intercept(scale):
        return jaxglm.fit(X, y, jaxglm.Poisson(jaxglm.Link(lambda eta: scale * jnp.exp(eta)))).intercept

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(intercept)))(scales)
    assert_allclose([values, slopes], [expected - np.log(scales), -1 / scales], rtol=1e-6)


def test_a_function_that_returns_a_vector_is_refused():
    with pytest.raises(ValueError, match="one number for one row"):
        jaxglm.fit(*simulate("Poisson"), jaxglm.CustomFamily(lambda eta, y: jnp.stack([eta, y])))
