import chex
import jax
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from oracles import simulate, with_ones
from scipy import stats
from statsmodels.stats.multitest import multipletests

import jaxglm

X, Y = simulate("Poisson")
POISSON = jaxglm.Poisson()


@pytest.mark.parametrize("family, n", [(jaxglm.Gaussian(dispersion=2.0), 8), (jaxglm.Poisson(), 120)], ids=repr)
def test_intervals_cover_at_their_level(family, n, x64):
    truth, fitted = np.array([0.5, 0.4, 0, -0.2]), type(family)()

    def covered(key):
        result = jaxglm.fit(X[:n], family.sample(key, with_ones(X[:n]) @ truth), fitted)
        low, high = result.conf_int(0.9).T
        return (low < truth) & (truth < high), jaxglm.wald_test(result, np.eye(4), truth).pvalue > 0.1

    each, joint = jax.jit(jax.vmap(covered))(jax.random.split(jax.random.key(0), 4_000))
    assert_allclose([*each.mean(0), joint.mean()], 0.9, atol=0.02)


@pytest.mark.parametrize("cov", ["HC3", "cluster"])
@pytest.mark.slow
def test_frequency_weights_equal_repeated_rows_in_every_field(cov):
    X, y = simulate("Gamma", n=40)
    counts, rows = np.arange(40) % 4, {"weights": np.linspace(1, 2, 40)}
    rows |= {"clusters": np.arange(40) % 8} if cov == "cluster" else {}
    weighted = jaxglm.fit(X, y, jaxglm.Gaussian(), freq_weights=counts, cov=cov, **rows)
    repeated = {name: array.repeat(counts, 0) for name, array in ({"X": X, "y": y} | rows).items()}
    repeated = jaxglm.fit(family=jaxglm.Gaussian(), cov=cov, **repeated)
    for field in (
        "params",
        "cov",
        "deviance",
        "null_deviance",
        "aic",
        "bic",
        "dispersion",
        "n_obs",
        "df_resid",
        "_checksum",
    ):
        assert_allclose(getattr(weighted, field), getattr(repeated, field), rtol=1e-8, atol=1e-14, err_msg=field)


def test_wald_tests_and_contrasts_match_statsmodels():
    result, theirs = jaxglm.fit(X, Y, jaxglm.Gaussian()), sm.OLS(Y, with_ones(X)).fit()
    R, r = np.array([[0, 1, -1, 0], [0, 0, 1, 1.0]]), np.array([0.5, 0])
    expected = theirs.f_test((R, r))
    for test in jaxglm.wald_test(result, R, r), jaxglm.wald_test(result, [*R, R.sum(0)], [*r, r.sum()]):
        assert_allclose(test[:3], [expected.fvalue, 2, expected.pvalue], rtol=1e-8)
    assert np.isnan(jaxglm.wald_test(result, [*R, R.sum(0)], [*r, 7]).pvalue)
    ours, expected = jaxglm.contrast(result, R), theirs.t_test(R)
    assert_allclose([ours.estimate, ours.se, ours.pvalue], [expected.effect, expected.sd, expected.pvalue], rtol=1e-8)
    assert_allclose(ours.conf_int(0.9), expected.conf_int(0.1))


def test_prediction_errors_keep_their_digits_far_from_the_origin():
    stamps = X + 1.75e9
    ours, plain = jaxglm.fit(stamps, Y, POISSON), jaxglm.fit(stamps - 1.75e9, Y, POISSON)
    assert_allclose(ours.predict_se(stamps), plain.predict_se(stamps - 1.75e9), rtol=1e-6)


def test_a_batch_gives_each_models_own_tests_and_diagnostics():
    Ys = np.array([simulate("Poisson", seed=seed)[1] for seed in range(4)])
    extra = np.int8(np.c_[X[:, 0] > 0, X[:, 1] > 1])

    def everything(fit, y):
        smaller, larger = fit(X[:, :1], y, POISSON), fit(X, y, POISSON)
        tests = jaxglm.likelihood_ratio_test(smaller, larger), jaxglm.score_test(larger, X, y, extra)
        return *tests, jaxglm.cooks_distance(larger, X, y), larger.conf_int(), larger.simulate(3, X)

    batch, single = everything(jaxglm.fit_many, Ys), everything(jaxglm.fit, Ys[2])
    chex.assert_trees_all_close(jax.tree.map(lambda many: many[2], batch), single, rtol=1e-6)


@pytest.mark.slow
def test_softmax_tests_have_a_degree_of_freedom_for_each_free_class():
    X, y = simulate("Multinomial")
    larger, smaller = (jaxglm.fit(columns, y, jaxglm.Multinomial(3)) for columns in (X, X[:, :2]))
    model = sm.MNLogit(y, with_ones(X))
    at_smaller = np.r_[smaller.params[:, 1:], [[0, 0]]].ravel("F")
    score = -model.score(at_smaller) @ np.linalg.solve(model.hessian(at_smaller), model.score(at_smaller))
    assert_allclose(
        jaxglm.score_test(smaller, X[:, :2], y, X[:, 2])[:3], [score, 2, stats.chi2.sf(score, 2)], rtol=1e-5
    )
    assert jaxglm.likelihood_ratio_test(smaller, larger).df == jaxglm.wald_test(larger, np.eye(12)[9:]).df == 2
    assert_allclose(jaxglm.leverage(larger, X, y).sum(), 8, rtol=1e-6)


def test_simulated_responses_have_the_fitted_moments():
    X, y = simulate("Gamma")
    result = jaxglm.fit(X, y, jaxglm.Gamma())
    draws, mean = result.simulate(0, np.zeros((40_000, 3)), weights=2), np.exp(result.intercept)
    assert_allclose([draws.mean(), draws.var()], [mean, result.dispersion * mean**2 / 2], rtol=0.03)


@pytest.mark.parametrize("method, theirs", [("bh", "fdr_bh"), ("holm", "holm")])
def test_adjusted_pvalues_match_statsmodels_and_pass_over_nan(method, theirs):
    p = np.random.default_rng(0).random((2, 50)).round(2) ** 4
    p[:, 7] = np.nan
    tested = ~np.isnan(p)
    assert_allclose(jaxglm.adjust_pvalues(p, method)[tested], multipletests(p[tested], method=theirs)[1])
    assert_allclose(
        jaxglm.adjust_pvalues(p, method, axis=1)[1],
        np.insert(multipletests(p[1, tested[1]], method=theirs)[1], 7, np.nan),
    )


def test_inference_that_does_not_hold_is_refused():
    fit, ridge = jaxglm.fit(X, Y, POISSON), jaxglm.fit(X, Y, POISSON, penalty=jaxglm.Ridge(0.1))
    smaller, weighted = jaxglm.fit(X[:, :1], Y, POISSON), jaxglm.fit(X, Y, POISSON, weights=1 + Y)
    for call, cause in [
        (lambda: jaxglm.likelihood_ratio_test(smaller, ridge), "Ridge penalty"),
        (lambda: jaxglm.wald_test(ridge, [0, 1, 0, 0]), "Ridge penalty"),
        (lambda: jaxglm.score_test(ridge, X, Y, X[:, 0] ** 2), "Ridge penalty"),
        (ridge.conf_int, "Ridge penalty"),
        (lambda: jaxglm.likelihood_ratio_test(smaller, jaxglm.fit(X, Y + 1, POISSON)), "different rows"),
        (lambda: jaxglm.likelihood_ratio_test(smaller, jaxglm.fit(X, Y, jaxglm.Gaussian())), "same family"),
        (lambda: jaxglm.likelihood_ratio_test(fit, smaller), "smaller one first"),
        (lambda: jaxglm.likelihood_ratio_test(smaller, jaxglm.fit(X[::-1], Y, POISSON)), "not nested"),
        (lambda: jaxglm.likelihood_ratio_test(fit, jaxglm.fit(X**3, Y, POISSON)), "no degrees of freedom"),
        (lambda: jaxglm.wald_test(fit, np.zeros(4)), "no degrees of freedom"),
        (lambda: jaxglm.score_test(fit, X, Y[::-1], X[:, 0] ** 2), "not at its optimum"),
        (lambda: jaxglm.score_test(fit, X, Y, X[:, 0] * np.nan), "not finite"),
        (lambda: jaxglm.residuals(weighted, X, Y), "fitted with weights"),
        (lambda: jaxglm.deviance(fit, X, -Y), "y is -"),
        (lambda: jaxglm.contrast(fit, [1, 2]), "4 parameters"),
        (lambda: fit.conf_int(95), "level"),
        (lambda: jaxglm.adjust_pvalues([0.5, 2]), "between 0 and 1"),
        (lambda: jaxglm.fit(X, Y, POISSON, clusters=Y), "go together"),
        (lambda: jaxglm.fit(X, Y, jaxglm.Gamma(), penalty=jaxglm.Firth()), "logistic and log-link Poisson"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


def test_models_are_compared_only_if_their_responses_come_in_one_order():
    counts, shuffled = np.arange(len(Y)) % 3, np.random.default_rng(0).permutation(Y)
    larger = jaxglm.fit(X, Y, POISSON, freq_weights=counts)
    repeated = jaxglm.fit(X[:, :1].repeat(counts, 0), Y.repeat(counts), POISSON)
    assert_allclose(jaxglm.likelihood_ratio_test(repeated, larger).statistic, repeated.deviance - larger.deviance)
    for shift, family in (0, POISSON), (1e9, jaxglm.Gaussian()):
        with pytest.raises(ValueError, match="different orders"):
            jaxglm.likelihood_ratio_test(
                jaxglm.fit(X[:, :1], shuffled + shift, family), jaxglm.fit(X, Y + shift, family)
            )


def test_a_likelihood_ratio_test_with_an_estimated_overdispersion_has_the_power_of_a_t_test():
    """Large counts with a small overdispersion are all but log-normal."""
    y = np.array([100, 120, 90, 110, 1000, 1200, 900]) * 1e4
    treated = np.arange(7) > 3
    family = jaxglm.NegativeBinomial()
    test = jaxglm.likelihood_ratio_test(jaxglm.fit(np.empty((7, 0)), y, family), jaxglm.fit(treated, y, family))
    assert_allclose(test.statistic, stats.ttest_ind(np.log(y[:4]), np.log(y[4:])).statistic ** 2, rtol=0.15)
