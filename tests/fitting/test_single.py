import subprocess
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from oracles import simulate, with_ones
from scipy import special
from sklearn.linear_model import LogisticRegression, PoissonRegressor

import jaxglm

F, L = sm.families, sm.families.links
PAIRS = [
    ("Gaussian", jaxglm.Gaussian(), F.Gaussian, L.Identity),
    ("Gamma", jaxglm.Gaussian("log"), F.Gaussian, L.Log),
    ("Binomial", jaxglm.Binomial(), F.Binomial, L.Logit),
    ("Binomial", jaxglm.Binomial("probit"), F.Binomial, L.Probit),
    ("Binomial", jaxglm.Binomial("cloglog"), F.Binomial, L.CLogLog),
    ("Binomial", jaxglm.Binomial("cauchit"), F.Binomial, L.Cauchy),
    ("Poisson", jaxglm.Poisson(), F.Poisson, L.Log),
    ("Gamma", jaxglm.Poisson("sqrt"), F.Poisson, L.Sqrt),
    ("Gamma", jaxglm.Gamma(), F.Gamma, L.Log),
    ("InverseGaussian", jaxglm.InverseGaussian(), F.InverseGaussian, L.Log),
    ("Tweedie", jaxglm.Tweedie(1.5), lambda link: F.Tweedie(link, var_power=1.5), L.Log),
    ("NegativeBinomial", jaxglm.NegativeBinomial(0.5), lambda link: F.NegativeBinomial(link, alpha=0.5), L.Log),
]


@pytest.mark.parametrize("data, family, theirs, link", PAIRS, ids=[repr(pair[1]) for pair in PAIRS])
def test_a_weighted_fit_with_an_offset_matches_statsmodels(data, family, theirs, link):
    X, y = simulate(data)
    weights, offset = np.linspace(0.5, 2, len(y)), np.cos(np.arange(len(y))) / 20
    result = jaxglm.fit(X, y, family, weights=weights, offset=offset)
    with warnings.catch_warnings(action="ignore"):
        model = sm.GLM(y, with_ones(X), theirs(link()), offset=offset, var_weights=weights)
        expected = model.fit(tol=1e-13, tol_criterion="params", maxiter=500)
        pairs = {
            "params": "params",
            "se": "bse",
            "deviance": "deviance",
            "null_deviance": "null_deviance",
            "dispersion": "scale",
        }
        for ours, name in pairs.items():
            assert_allclose(getattr(result, ours), getattr(expected, name), rtol=1e-6, err_msg=ours)
    assert result.df_resid == expected.df_resid
    assert_allclose(result.predict(X, offset=offset), expected.fittedvalues, rtol=1e-7)


def test_softmax_matches_statsmodels():
    X, y = simulate("Multinomial")
    result, expected = jaxglm.fit(X, y, jaxglm.Multinomial(3)), sm.MNLogit(y, with_ones(X)).fit(disp=False)
    assert not result.params[:, 0].any()
    assert_allclose(result.params[:, 1:], expected.params, rtol=1e-7)
    assert_allclose(result.se[:, 1:], expected.bse, rtol=1e-6)
    assert_allclose([result.aic, result.null_deviance], [expected.aic, -2 * expected.llnull], rtol=1e-7)


def test_ridge_matches_scikit_learn():
    X, y = simulate("Poisson")
    X = X * [1, 30, 0.1] + 5
    result = jaxglm.fit(X, y, jaxglm.Poisson(), penalty=jaxglm.Ridge(0.3))
    expected = PoissonRegressor(alpha=0.3, solver="newton-cholesky", tol=1e-12).fit(X, y)
    assert_allclose(result.params, [expected.intercept_, *expected.coef_], rtol=1e-7)
    assert result.cov is None
    with pytest.raises(ValueError, match="Ridge"):
        result.se  # noqa: B018


def test_ridge_softmax_frees_every_class():
    X, y = simulate("Multinomial")
    result = jaxglm.fit(X, y, jaxglm.Multinomial(3), penalty=jaxglm.Ridge(0.1))
    expected = LogisticRegression(C=1 / (0.1 * len(y)), solver="newton-cg", tol=1e-12).fit(X, y)
    assert_allclose(result.params, np.c_[expected.intercept_, expected.coef_].T, atol=1e-7)


def test_ridge_factors_and_standardisation_solve_their_normal_equations():
    X, y = simulate("Gaussian")
    X, factors = X * [1, 30, 0.1] + 5, np.array([0, 1, 2.0])
    result = jaxglm.fit(X, y, jaxglm.Gaussian(), penalty=jaxglm.Ridge(0.5, factors=factors, standardize=True))
    design, matrix = with_ones(X), np.diag([0, *(0.5 * factors * X.var(0))]) * len(y)
    assert_allclose(result.params, np.linalg.solve(design.T @ design + matrix, design.T @ y))
    assert_allclose(result.df_resid, len(y) - np.trace(np.linalg.solve(design.T @ design + matrix, design.T @ design)))


def test_proportions_with_trials_equal_the_single_trials():
    X, _ = simulate("Binomial", n=30)
    successes = np.arange(30) % 5
    grouped = jaxglm.fit(X, successes / 4, jaxglm.Binomial(), weights=np.full(30, 4))
    single = jaxglm.fit(X.repeat(4, 0), (np.arange(4) < successes[:, None]).ravel(), jaxglm.Binomial())
    assert_allclose([grouped.params, grouped.se], [single.params, single.se], rtol=1e-6)
    assert_allclose(grouped.log_likelihood - single.log_likelihood, np.log(special.comb(4, successes)).sum())


def test_inputs_as_people_hold_them_give_the_same_fit_and_are_left_alone():
    X, y = simulate("Binomial")
    X = np.round(10 * X)
    expected = jaxglm.fit(X, y, jaxglm.Binomial()).params
    frozen = X.copy()
    frozen.flags.writeable = False
    for same in [
        (X.tolist(), y.tolist()),
        (X.astype(np.int8), y.astype(bool)),
        (np.asfortranarray(X), y.astype(np.uint8)),
        (np.repeat(X, 2, 1)[::-1, ::2], y[::-1]),
        (X.astype(object), y.astype(">f8")),
        (np.ma.array(X), y[:, None]),
        (frozen, y.astype(np.float32)),
    ]:
        params = jaxglm.fit(*same, jaxglm.Binomial()).params
        assert params.dtype == np.float64
        assert_allclose(params, expected, rtol=1e-9)
    assert np.array_equal(frozen, X)


def test_a_vector_is_one_column_and_no_columns_is_the_null_model():
    X, y = simulate("Poisson")
    assert jaxglm.fit(X[:, 0], y, jaxglm.Poisson()).params.shape == (2,)
    null = jaxglm.fit(X[:, :0], y, jaxglm.Poisson())
    assert_allclose([null.intercept, null.deviance], [np.log(y.mean()), null.null_deviance])


def test_dtypes_follow_the_input():
    X, y = simulate("Poisson")
    exact = jaxglm.fit(X, y, jaxglm.Poisson())
    for single, kind, dtype in (X.astype(np.float32), np.ndarray, float), (jnp.asarray(X), jnp.ndarray, np.float32):
        result = jaxglm.fit(single, y, jaxglm.Poisson())
        assert isinstance(result.params, kind) and result.params.dtype == result.se.dtype == dtype
        assert_allclose(result.params, exact.params, atol=1e-5)


@pytest.mark.slow
def test_the_same_arrays_serve_a_float32_trace_and_then_a_float64_call():
    X, y = simulate("Poisson")
    solver, traced = jaxglm.Newton(), jax.jit(lambda X: jaxglm.fit(X, y, jaxglm.Poisson(), solver=solver).params + y[0])
    single = traced(X)
    assert_allclose(jaxglm.fit(X, y, jaxglm.Poisson(), solver=solver).params + y[0], single, atol=1e-5)


def test_importing_and_fitting_leave_jax_and_the_optional_packages_alone():
    code = (
        "import sys, jax, jaxglm; jaxglm.fit([1., 2, 4], [1., 3, 4], jaxglm.Gaussian());"
        "assert jax.numpy.ones(1).dtype == 'float32';"
        "assert not {'optax', 'pandas', 'sklearn', 'matplotlib', 'formulaic', 'narwhals', 'polars'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", ["Gaussian", "Poisson"])
def test_loss_is_the_weighted_mean_negative_log_likelihood(name):
    X, y = simulate(name)
    params, weights = np.array([0.1, -0.2, 0.3, 0]), np.arange(len(y)) % 3
    eta = with_ones(X) @ params + 0.5
    rows = (
        ((y - eta) ** 2 + np.log(2 * np.pi)) / 2
        if name == "Gaussian"
        else np.exp(eta) - y * eta + special.gammaln(y + 1)
    )
    ours = jaxglm.loss(params, X, y, getattr(jaxglm, name)(), weights=weights, offset=0.5)
    assert_allclose(ours, np.average(rows, weights=weights), rtol=1e-13)


@pytest.mark.parametrize("argument", ["weights", "freq_weights"])
@pytest.mark.parametrize("name", ["Poisson", "Gaussian", "Binomial", "Gamma"])
def test_loss_has_its_slope_in_a_weight_of_zero(name, argument, x64):
    (X, y), family = simulate(name), getattr(jaxglm, name)()
    y[0], X[2], weights = 0.25, np.nan, np.r_[0, 0, 0, np.ones(117)]

    def cost(weights):
        return jaxglm.loss(np.full(4, 0.2), X, y, family, penalty=jaxglm.Ridge(standardize=True), **{argument: weights})

    steps = np.eye(120)[:2] * 1e-6
    expected = [(cost(weights + step) - cost(weights)) / 1e-6 for step in steps]
    gradient = jax.grad(cost)(weights)
    assert_allclose(gradient[:2], expected, rtol=1e-4, atol=1e-9)
    assert np.isfinite(gradient).all()
