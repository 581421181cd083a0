import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import R, margins, simulate, tricky_problem, with_ones
from scipy import optimize, special, stats

import jaxglm

TABLE, POISSON, BINOMIAL = pd.DataFrame(R["table"]), jaxglm.Poisson(), jaxglm.Binomial()
CRITICAL = stats.chi2.ppf(0.95, 1)


@pytest.mark.parametrize("name", ["poisson", "probit", "gamma"])
def test_the_intervals_are_rs(name):
    family = {"poisson": POISSON, "gamma": jaxglm.Gamma(), "probit": jaxglm.Binomial("probit")}[name]
    result = jaxglm.fit_formula(R["terms"][name]["formula"], TABLE, family, weights="k")
    # R takes the normal's quantile even where the dispersion is estimated.
    level = 2 * stats.t.cdf(CRITICAL**0.5, result.df_resid) - 1 if name == "gamma" else 0.95
    ends = jaxglm.profile_interval(result, TABLE, level=level)
    assert_allclose((ends - R["terms"][name]["profile"]) / result.se[:, None], 0, atol=1e-4)


def test_a_linear_models_are_its_t_intervals_in_any_units():
    X, y = simulate("Gaussian", n=12)
    X = X * [1e-6, 1, 1e5] + [0, 2000, 0]
    result = jaxglm.fit(X, y, jaxglm.Gaussian())
    assert_allclose(jaxglm.profile_interval(result, X, y, 0.9), result.conf_int(0.9), rtol=1e-6)
    assert np.isnan(jaxglm.profile_interval(result, X, y, terms="x1")).any(1).tolist() == [True, True, False, True]


@pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
@settings(max_examples=25)
@given(st.integers(0, 10_000), st.sampled_from(["Binomial", "Poisson"]))
def test_a_finite_end_is_where_the_test_rejects_and_an_infinite_one_is_a_way_out(seed, kind):
    X, y, weights = tricky_problem(np.random.default_rng(seed), kind, p=3)
    X, y, family = X[weights > 0], y[weights > 0], getattr(jaxglm, kind)()
    result, Z, (rows, one_sided) = jaxglm.fit(X, y, family), with_ones(X), margins(X, y, kind)
    for (j, side), end in np.ndenumerate(jaxglm.profile_interval(result, X, y)):
        cone = -rows[one_sided], np.zeros(one_sided.sum()), rows[~one_sided], np.zeros((~one_sided).sum())
        way_out = optimize.linprog((1 - 2 * side) * np.eye(4)[j], *cone, bounds=(-1, 1)).fun < -1e-9
        assert np.isinf(end) == way_out
        if not way_out:
            held = jaxglm.fit(np.delete(Z, j, 1), y, family, intercept=False, offset=end * Z[:, j])
            assert_allclose(held.deviance - result.deviance, CRITICAL, atol=1e-3)


def test_under_firth_the_penalised_likelihood_is_profiled():
    Z, y = with_ones(np.array([[1, 0], [2, 1], [3, 0], [4, 1], [5, 0], [6, 1]])), np.array([0, 0, 0, 1, 1, 1])

    def penalised(params):
        eta = Z @ params
        information = Z.T * special.expit(eta) * special.expit(-eta) @ Z
        return 2 * (np.logaddexp(0, eta) - y * eta).sum() - np.linalg.slogdet(information)[1]

    result = jaxglm.fit(Z[:, 1:], y, BINOMIAL, penalty=jaxglm.Firth())
    for (j, _), end in np.ndenumerate(jaxglm.profile_interval(result, Z[:, 1:], y)):
        start = np.delete(result.params + (end - result.params[j]) * result.cov[j] / result.cov[j, j], j)
        least = optimize.minimize(lambda rest: penalised(np.insert(rest, j, end)), start).fun  # noqa: B023
        assert_allclose(least - penalised(result.params), CRITICAL, atol=1e-4)


@pytest.mark.parametrize("name", ["NegativeBinomial", "Multinomial"])
def test_an_overdispersion_and_other_classes_are_fitted_again(name):
    X, y = simulate(name, p=1)
    if name == "Multinomial":
        # With a class that is as good as absent, the other two are a logistic model.
        two = jaxglm.fit(X, y > 0, jaxglm.Multinomial(2))
        expected = jaxglm.profile_interval(jaxglm.fit(X, y > 0, BINOMIAL), X, y > 0)
        assert_allclose(jaxglm.profile_interval(two, X, y > 0), np.stack([0 * expected, expected], 1), atol=1e-6)
        return
    result = jaxglm.fit(X, y, jaxglm.NegativeBinomial())
    for end in jaxglm.profile_interval(result, X, y)[1]:
        held = jaxglm.fit(X[:, :0], y, jaxglm.NegativeBinomial(), offset=end * X[:, 0])
        assert_allclose(jaxglm.likelihood_ratio_test(held, result).pvalue, 0.05, rtol=1e-4)


def test_an_aliased_column_has_none_and_frees_no_other():
    X, y = simulate("Poisson", p=2)
    with pytest.warns(jaxglm.FitWarning):
        ends = jaxglm.profile_interval(jaxglm.fit(X[:, [0, 1, 0]], y, POISSON), X[:, [0, 1, 0]], y)
    assert_allclose(ends, [*jaxglm.profile_interval(jaxglm.fit(X, y, POISSON), X, y), [np.nan] * 2], rtol=1e-6)


@pytest.mark.slow
def test_it_runs_under_jit_and_vmap_in_float32_and_refuses_derivatives():
    X, Y = simulate("Poisson")[0], np.array([simulate("Poisson", seed=seed)[1] for seed in range(3)])

    def ends(y):
        return jaxglm.profile_interval(jaxglm.fit(X, y, POISSON), X, y)

    expected = jaxglm.profile_interval(jaxglm.fit_many(X, Y, POISSON), X, Y)
    assert_allclose(jax.jit(jax.vmap(ends))(Y), expected, atol=1e-4)
    with pytest.raises(TypeError, match="no derivatives"):
        jax.eval_shape(jax.jacfwd(ends), Y[0])
