from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import simulate, with_ones
from scipy import special
from sklearn.linear_model import ElasticNet

import jaxglm
from jaxglm.backend.platforms import CPU, PLATFORMS


def assert_optimal(X, residuals, coef, l1, l2=0.0, tol=1e-5):
    """The optimality conditions, given minus each row's slope."""
    scores = X.T @ residuals / len(X) - l2 * coef
    assert_allclose(
        np.where(coef != 0, scores - l1 * np.sign(coef), np.maximum(np.abs(scores) - l1, 0)) / np.max(l1), 0, atol=tol
    )
    assert_allclose(residuals.mean(0) / np.max(l1), 0, atol=tol)


@pytest.mark.parametrize(
    "data, family, residuals, route",
    [
        ("Binomial", jaxglm.Binomial(), lambda y, mean: y - mean, "host"),
        pytest.param("Binomial", jaxglm.Binomial(), lambda y, mean: y - mean, "compiled", marks=pytest.mark.slow),
        ("Gamma", jaxglm.InverseGaussian(), lambda y, mean: (y - mean) / mean**2, "host"),
        ("Poisson", jaxglm.ExponentialFamily(jnp.exp), lambda y, mean: y - mean, "host"),
        ("Multinomial", jaxglm.Multinomial(3), lambda y, mean: np.eye(3)[y.astype(int)] - mean, "host"),
    ],
    ids=["logistic", "logistic, compiled", "inverse Gaussian", "a user's", "softmax"],
    indirect=["route"],
)
def test_a_wide_lasso_on_awkward_columns_is_optimal_at_any_strength(data, family, residuals, route):
    X, y = simulate(data, n=40)
    noise = np.random.default_rng(1).standard_normal((40, 100))
    X = np.c_[X, X[:, 0], np.ones(40), 1e4 + noise[:, 0], 0.1 * noise + noise[:, :1]]
    alphas = np.array([0.1, 0.01, 0.001])
    batch = jaxglm.fit_many(X, y, family, penalty=jaxglm.Lasso(alphas))
    for result, alpha, mean in zip(batch, alphas, batch.predict(X)):
        assert_optimal(X - X.mean(0), residuals(y, mean), result.coef, alpha)
        assert np.count_nonzero(result.coef) < result.coef.size / 2
    assert np.count_nonzero(batch.coef[-1]) > 10
    assert_allclose(batch.intercept.sum(-1) * (data == "Multinomial"), 0, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("models", [(), (2,)], ids=["one", "a batch"])
def test_a_compiled_path_that_skips_idle_columns_is_optimal_in_all(models, x64):
    X, y = simulate("Binomial", n=400, p=45)
    X[:, 5:10] = X[:, :5] + X[:, 5:10] / 30
    alphas = np.array([0.1, 0.08, 0.05, 0.01, 1e-4])

    def coefficients(y):
        return jaxglm.fit_path(X, y, jaxglm.Binomial(), alphas=alphas).params

    with mock.patch.dict(PLATFORMS, cpu=CPU._replace(block=2**10)):
        paths = jax.jit(jax.vmap(coefficients) if models else coefficients)(np.broadcast_to(y, (*models, len(y))))
    for params, alpha in zip(np.reshape(paths, (-1, 5, 46))[-1], alphas):
        assert_optimal(X, y - special.expit(with_ones(X) @ params), params[1:], alpha)


def test_an_elastic_net_with_more_nonzeros_than_rows_matches_scikit_learn(route):
    X, y = simulate("Gaussian", n=30, p=400)
    weights = np.linspace(1, 3, 30)
    result = jaxglm.fit(X, y, jaxglm.Gaussian(), weights=weights, penalty=jaxglm.ElasticNet(0.5, 0.02))
    expected = ElasticNet(0.5, l1_ratio=0.02, tol=1e-13, max_iter=10**5).fit(X, y, weights)
    active = np.r_[True, expected.coef_ != 0]
    assert active.sum() > 128 and np.array_equal(result.params != 0, active)
    assert_allclose(result.coef, expected.coef_, atol=1e-7)
    gram = with_ones(X)[:, active].T * weights @ with_ones(X)[:, active] / weights.sum()
    assert_allclose(
        30 - result.df_resid, np.trace(np.linalg.solve(gram + 0.49 * np.diag(np.arange(len(gram)) > 0), gram))
    )


def test_only_unpenalised_columns_are_aliased_or_diverge():
    X, y = simulate("Poisson")
    X = np.c_[X[:, 0], X[:, 0], (y == 0) & (X[:, 1] > 0), X[:, 1:], y == 0]
    factors = np.array([0, 0, 0, 1, 50, 1])
    with pytest.warns(jaxglm.FitWarning, match="Diverging: x2. Aliased: x1"):
        result = jaxglm.fit(X, y, jaxglm.Poisson(), penalty=jaxglm.Lasso(0.02, factors=factors, standardize=True))
    assert_optimal(X, y - result.predict(X), result.coef, 0.02 * factors * X.std(0))
    assert result.coef[4] == 0 and result.df_resid == len(y) - 5


def test_derivatives_are_those_on_the_active_set(x64):
    X, y = simulate("Binomial", p=8)

    def params(factors):
        return jaxglm.fit(X, y, jaxglm.Binomial(), penalty=jaxglm.Lasso(0.03, factors=factors)).params

    jacobian, theta = jax.jit(jax.jacrev(lambda factors: (params(factors),) * 2, has_aux=True))(np.ones(8))
    active, mean = np.asarray(theta != 0), special.expit(with_ones(X) @ theta)
    hessian = (with_ones(X).T * mean * (1 - mean) @ with_ones(X) / len(y))[active][:, active]
    assert 2 < active.sum() < 9 and not jacobian[~active].any()
    assert_allclose(jacobian[active], -np.linalg.solve(hessian, 0.03 * np.diag(np.sign(theta))[active, 1:]), atol=1e-7)


def test_a_lasso_on_very_many_columns_forms_no_matrix_of_them():
    def fit(X, y):
        return jaxglm.fit(X, y, jaxglm.Gaussian(), penalty=jaxglm.Lasso(0.1))

    text = jax.jit(fit).lower(jax.ShapeDtypeStruct((50, 99_999), "float32"), jnp.zeros(50)).as_text()
    assert "100000x50" in text and "100000x100000" not in text and "99999x99999" not in text


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda: jaxglm.Lasso(-1), "alpha"),
        (lambda: jaxglm.ElasticNet(1, 1.5), "l1_ratio"),
        (lambda: jaxglm.Lasso(factors=[1, -1]), "factors"),
        (lambda: jaxglm.Quadratic(1, np.diff(np.eye(3), axis=0)), "square"),
        (lambda: jaxglm.Quadratic(1, -np.eye(3)), "semidefinite"),
        (lambda: jaxglm.fit([1, 2], [1, 2], jaxglm.Poisson(), penalty=jaxglm.Lasso(), cov="model"), "after a lasso"),
        (lambda: jaxglm.fit([1, 2], [1, 2], jaxglm.Poisson(), penalty=jaxglm.Lasso(), solver=jaxglm.LBFGS()), "Newton"),
    ],
)
def test_a_bad_penalty_is_refused(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
