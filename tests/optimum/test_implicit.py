import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose
from oracles import simulate, with_ones

import jaxglm

pytestmark = pytest.mark.usefixtures("x64")
FIELDS = "params", "se", "deviance", "null_deviance", "log_likelihood", "dispersion", "df_resid"


@pytest.mark.parametrize("data, family", [("Gamma", jaxglm.Gamma()), ("Multinomial", jaxglm.Multinomial(3))], ids=repr)
@pytest.mark.slow
def test_every_field_has_its_first_and_second_derivative_in_every_input(data, family):
    X, y = simulate(data, n=40, p=2)
    inputs = {"X": X, "weights": np.linspace(1, 2, 40), "offset": np.zeros((40, *family.eta_shape)), "alpha": 0.1}
    flat, unflatten = ravel_pytree(inputs | ({"y": y} if data == "Gamma" else {}))
    direction = np.random.default_rng(0).standard_normal(len(flat)) / 10

    def fields(t):
        arrays = {"y": y} | unflatten(flat + t * direction)
        result = jaxglm.fit(family=family, penalty=jaxglm.Ridge(arrays.pop("alpha")), cov="model", **arrays)
        return ravel_pytree([getattr(result, field) for field in FIELDS])[0]

    def first(t):
        return jax.jvp(fields, (t,), (1.0,))

    both, h = jax.jit(lambda t: jax.jvp(first, (t,), (1.0,))), 1e-4
    (_, slope), (_, curvature) = both(0.0)
    above, below = np.array(both(h)[0]), np.array(both(-h)[0])
    assert_allclose([slope, curvature], (above - below) / (2 * h), rtol=1e-4, atol=1e-5)


def test_reverse_mode_gives_each_rows_influence_even_at_weight_zero():
    X, y = simulate("Poisson")
    weights, design = np.arange(len(y)) % 3.0, with_ones(X)

    def params(weights, start):
        return jaxglm.fit(X, y, jaxglm.Poisson(), weights=weights, start=start).params

    mean = np.exp(design @ params(weights, np.zeros(4)))
    influence, of_start = jax.jit(jax.jacrev(params, (0, 1)))(weights, np.zeros(4))
    assert_allclose(influence, np.linalg.solve(design.T * weights * mean @ design, design.T * (y - mean)), atol=1e-8)
    assert not of_start.any()


def test_hard_and_invalid_models_have_finite_derivatives_and_spoil_no_shared_one():
    X, y = simulate("Poisson")
    X = np.c_[X[:, :2], X[:, 2] > 1, X[:, 0]]
    Y = np.stack([y, y * (X[:, 2] == 0), y * np.nan, -y - 1, 0 * y])

    def total(X, Y, chosen):
        batch = jax.vmap(lambda y: jaxglm.fit(X, y, jaxglm.QuasiPoisson()))(Y)
        values = batch.params[:, 1] + batch.se[:, 1] + batch.deviance + batch.predict(X[:3]).sum(1)
        return jnp.where(chosen, values, 0).sum()

    both = jax.jit(jax.value_and_grad(total, (0, 1)))
    for model in range(2):
        chosen, direction = np.arange(5) == model, np.zeros_like(X)
        direction[:, 1] = np.cos(np.arange(len(X)))
        of_X, of_Y = both(X, Y, chosen)[1]
        assert np.isfinite(of_X).all() and np.isfinite(of_Y).all() and not of_Y[~chosen].any()
        above, below = (both(X + h * direction, Y, chosen)[0] for h in (1e-4, -1e-4))
        assert_allclose((of_X * direction).sum(), (above - below) / 2e-4, rtol=1e-4)
