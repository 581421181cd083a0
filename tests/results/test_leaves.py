"""A result is a pytree, and its predictions follow its `params`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import simulate, with_ones

import jaxglm

X, Y = simulate("Poisson")


def with_params(result, params):
    return jax.tree.map_with_path(lambda path, leaf: params if path[0].name == "params" else leaf, result)


@pytest.mark.parametrize("family", [jaxglm.Poisson(), jaxglm.Multinomial(3), jaxglm.Ordinal(3)], ids=repr)
@pytest.mark.parametrize("change", [1e-9, 0.3])
def test_predictions_follow_a_change_to_params(family, change):
    result = jaxglm.fit(X + 50, Y % 3, family)
    params = result.params + change * np.cos(np.arange(result.params.size)).reshape(result.params.shape)
    eta = with_params(result, params).predict(X, kind="linear")
    assert_allclose(eta, (with_ones(X) if len(params) == 4 else X) @ params, atol=1e-11, rtol=0)


def test_the_gradient_of_a_prediction_goes_to_params_alone(x64):
    result = jax.device_put(jaxglm.fit(X + 50, Y, jaxglm.Poisson()))
    gradient = jax.grad(lambda result: result.predict(X + 50).sum(), allow_int=True)(result)
    assert_allclose(gradient.params, result.predict(X + 50) @ with_ones(X + 50))
    assert sum(bool(leaf.any()) for leaf in jax.tree.leaves(gradient) if leaf.dtype == float) == 1


def test_predictions_keep_the_digits_that_a_distant_intercept_lost():
    seconds = 1.7e9 + 100 * X[:, 0]
    result = jax.jit(lambda y: jaxglm.fit(seconds, y, jaxglm.Poisson()))(Y)
    expected = jaxglm.fit(X[:, 0], Y, jaxglm.Poisson()).predict(X[:, 0])
    assert result.params.dtype == jnp.float32 and abs(result.intercept) > 1e6
    assert_allclose(result.predict(seconds), expected, rtol=1e-4)
    assert_allclose(jax.device_get(result).predict(seconds), expected, rtol=1e-4)
    with jax.enable_x64(True):
        assert_allclose(result.predict(jnp.asarray(seconds)), expected, rtol=1e-4)


@pytest.mark.slow
def test_a_finite_prediction_from_diverging_parameters_has_its_derivative(x64):
    def mean(y):
        return jaxglm.fit(np.array([0, 0, 1, 1]), y, jaxglm.Poisson()).predict(np.ones(1))[0]

    assert_allclose(jax.grad(mean)(jnp.array([0.0, 0, 3, 5])), [0, 0, 0.5, 0.5], atol=1e-9)
