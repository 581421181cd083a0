import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import margins, separation_by_lp, simulate, tricky_problem
from routes import forced_to_compile

import jaxglm

TWO_LINE_SOFTMAX = jaxglm.ExponentialFamily(
    lambda eta: jax.nn.logsumexp(jnp.append(eta, 0.0)), statistic=lambda y: y == jnp.arange(1, 3)
)


@pytest.mark.parametrize(
    "kind, family, dtype",
    [
        ("Binomial", jaxglm.Binomial(), np.float64),
        pytest.param("Binomial", jaxglm.Binomial("cloglog"), np.float32, marks=pytest.mark.slow),
        pytest.param("Poisson", jaxglm.NegativeBinomial(0.5), np.float32, marks=pytest.mark.slow),
        pytest.param("Poisson", jaxglm.ExponentialFamily(jnp.exp), np.float64, marks=pytest.mark.slow),
        pytest.param("Multinomial", jaxglm.Multinomial(3), np.float64, marks=pytest.mark.slow),
        pytest.param("Multinomial", TWO_LINE_SOFTMAX, np.float64, marks=pytest.mark.slow),
    ],
    ids=repr,
)
def test_verdicts_agree_with_a_linear_program(kind, family, dtype):
    rng = np.random.default_rng(0)
    X, y, weights = map(np.array, zip(*(tricky_problem(rng, kind) for _ in range(120))))
    with pytest.warns(jaxglm.FitWarning, match="SEPARATED"), forced_to_compile(dtype == np.float32):
        batch = jax.device_get(
            jaxglm.fit_many(X if dtype == np.float64 else jnp.asarray(X), y, family, weights=weights)
        )
    assert 10 < batch.converged.sum() < 110
    for result, X_i, y_i, present, means in zip(batch, X, y, weights > 0, batch.predict(X)):
        gone, diverging = separation_by_lp(*margins(X_i[present], y_i[present], kind))
        assert result.status == (jaxglm.Status.SEPARATED if gone.any() else jaxglm.Status.CONVERGED)
        assert np.array_equal(
            result.diverging[:, -2:].ravel() if kind == "Multinomial" else result.diverging, diverging
        )
        assert np.isfinite(result.params).all() and np.array_equal(np.isnan(result.se), result.diverging)
        if kind != "Multinomial":
            assert_allclose(means[present][gone], y_i[present][gone], atol=1e-5)


def test_the_other_parameters_have_their_limiting_values():
    X, y = simulate("Poisson")
    X[:, 2] = X[:, 2] > -1  # the reference group has no events, so the intercept runs off with the indicator
    kept = X[:, 2] == 1
    with pytest.warns(jaxglm.FitWarning, match="Diverging: Intercept, x2"):
        result = jaxglm.fit(X, y * kept, jaxglm.Poisson())
    limit = jaxglm.fit(X[kept, :2], y[kept], jaxglm.Poisson())
    assert_allclose([result.params[1:3], result.se[1:3]], [limit.coef, limit.se[1:]], rtol=1e-6)
    assert_allclose([result.deviance, result.log_likelihood], [limit.deviance, limit.log_likelihood], rtol=1e-10)
    assert_allclose(result.predict(X[kept]), limit.predict(X[kept, :2]), rtol=1e-9)


def test_a_ridge_stops_all_but_the_intercept_from_diverging():
    X, _ = simulate("Binomial")
    assert jaxglm.fit(X, X[:, 0] > 0, jaxglm.Binomial(), penalty=jaxglm.Ridge(1e-9)).converged
    with pytest.warns(jaxglm.FitWarning, match=r"Diverging: Intercept\."):
        jaxglm.fit(X, np.ones(len(X)), jaxglm.Binomial(), penalty=jaxglm.Ridge(0.1))
