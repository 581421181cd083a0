import warnings

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import R, jacobian
from scipy import optimize, special, stats

import jaxglm
from jaxglm import Ordinal, Status
from jaxglm.sklearn import GLMClassifier

PANEL = pd.DataFrame(R["panel"])
X, Y, FAMILY = PANEL[["x", "band"]].to_numpy(), PANEL.rating.to_numpy(), Ordinal(4)
WORDS = ["poor", "fair", "good", "best"]
RATED = pd.Categorical.from_codes(Y, WORDS, ordered=True)


def everything(result):
    return np.r_[result.coef, result.family.thresholds]


def chances(params, X):
    below = special.expit(params[X.shape[1] :] - X @ params[: X.shape[1], None])
    return np.diff(below, prepend=0, append=1)


def row_likelihoods(params):
    return np.log(chances(params, X)[np.arange(len(Y)), Y])


@pytest.mark.parametrize("link", R["ordinal"])
def test_it_matches_polr(link):
    result, expected = jaxglm.fit(X, Y, Ordinal(4, link), freq_weights=PANEL.w), R["ordinal"][link]
    assert_allclose(everything(result), expected["params"], atol=1e-6)
    assert_allclose(np.r_[result.se, result.family_se], expected["se"], rtol=1e-4)
    assert_allclose(result.aic, expected["aic"])
    assert_allclose(result.predict(X[:3]), expected["predict"], atol=1e-6)
    assert result.df_resid == PANEL.w.sum() - 5 and result.names == ("x0", "x1")


def test_two_classes_are_logistic_regression():
    result, logistic = jaxglm.fit(X, Y > 1, Ordinal(2), cov="HC3"), jaxglm.fit(X, Y > 1, jaxglm.Binomial(), cov="HC3")
    assert_allclose([*-result.family.thresholds, *result.coef], logistic.params)
    assert_allclose([*result.family_se, *result.se], logistic.se, rtol=1e-5)
    assert_allclose(result.predict_se(X)[:, 1], logistic.predict_se(X), rtol=1e-5)
    for function in jaxglm.leverage, jaxglm.cooks_distance, jaxglm.residuals, jaxglm.deviance:
        assert_allclose(function(result, X, Y > 1), function(logistic, X, Y > 1), rtol=1e-5)


def test_the_errors_of_probabilities_and_margins_count_the_thresholds():
    result = jaxglm.fit(X, Y, FAMILY)
    params = everything(result)
    cov = np.linalg.inv(-jacobian(lambda p: jacobian(row_likelihoods, p).sum(0), params))

    def errors(function):
        slopes = jacobian(function, params)
        return np.sqrt(np.einsum("...i,ij,...j", slopes, cov, slopes))

    def margin(p):
        return (chances(p, X + np.array([1e-3, 0])) - chances(p, X - np.array([1e-3, 0]))).mean(0) / 2e-3

    assert_allclose(result.predict_se(X[:5]), errors(lambda p: chances(p, X[:5])), rtol=1e-4)
    assert_allclose(jaxglm.margins(result, X, 0)[:2], [margin(params), errors(margin)], rtol=1e-4)


def test_terms_are_tested_with_the_thresholds_fitted_again():
    result, smaller, null = (jaxglm.fit(X[:, :p], Y, FAMILY) for p in (2, 1, 0))
    assert_allclose(null.family.thresholds, special.logit(np.bincount(Y).cumsum()[:-1] / len(Y)), atol=1e-12)
    assert_allclose(result.null_deviance, null.deviance)
    assert_allclose(jaxglm.anova(result, X, Y).statistic, -np.diff([x.deviance for x in (null, smaller, result)]))
    assert_allclose(
        jaxglm.likelihood_ratio_test(null, result).pvalue, stats.chi2.sf(null.deviance - result.deviance, 2)
    )
    for end in jaxglm.profile_interval(result, X, Y)[1]:
        held = jaxglm.fit(X[:, 0], Y, FAMILY, offset=end * X[:, 1])
        assert_allclose(held.deviance - result.deviance, stats.chi2.ppf(0.95, 1), rtol=1e-4)

    params = np.insert(everything(smaller), 1, 0)
    score = jacobian(row_likelihoods, params).sum(0)
    information = -jacobian(lambda p: jacobian(row_likelihoods, p).sum(0), params)
    found = jaxglm.score_test(smaller, X[:, :1], Y, X[:, 1]).statistic
    assert_allclose(found, score @ np.linalg.solve(information, score), rtol=1e-4)
    assert len(null.to_frame()) == 0 and "thresholds[2]" in str(null.summary())


@pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
def test_a_column_that_splits_the_classes_runs_off_with_the_thresholds_above():
    design = np.c_[X[:, 0], Y >= 2]
    result = jaxglm.fit(design, Y, FAMILY)
    assert result.status == Status.SEPARATED
    assert [*result.diverging, *result.family_diverging] == [False, True, False, True, True]
    low, high = jaxglm.profile_interval(result, design, Y)[1]
    held = jaxglm.fit(design[:, 0], Y, FAMILY, offset=low * design[:, 1])
    assert_allclose([held.deviance - result.deviance, high], [stats.chi2.ppf(0.95, 1), np.inf], rtol=1e-3)


def test_a_column_far_from_zero_or_constant_is_no_trouble():
    plain, shifted = jaxglm.fit(X, Y, FAMILY), jaxglm.fit(X + 1e8, Y, FAMILY)
    assert_allclose([shifted.coef, shifted.se], [plain.coef, plain.se], rtol=1e-6)
    with pytest.warns(jaxglm.FitWarning, match="Aliased: x2"):
        result = jaxglm.fit(np.c_[X, np.ones(len(X))], Y, FAMILY)
    assert_allclose(result.family_se, plain.family_se)
    predicted = result.predict([[0, 3, 1], [0, 3, 2]], unseen="nan")
    assert_allclose(predicted, [plain.predict([[0, 3]])[0], [np.nan] * 4])


TABLE = PANEL.assign(rated=RATED, text=np.take(WORDS, Y))
ORDERED = {
    "a column": lambda: jaxglm.fit_formula("rated ~ x + band", TABLE, FAMILY),
    "no intercept": lambda: jaxglm.fit_formula("rated ~ 0 + x + band", TABLE, FAMILY),
    "levels": lambda: jaxglm.fit_formula(f"factor(text, levels={WORDS}) ~ x + band", TABLE, FAMILY),
    "beside a table": lambda: jaxglm.fit(TABLE[["x", "band"]], RATED, FAMILY),
    "beside an array": lambda: jaxglm.fit(X, TABLE.rated, FAMILY),
    "categories alone": lambda: jaxglm.fit(X, RATED, FAMILY),
    "an enum": lambda: jaxglm.fit(X, pl.Series(list(RATED), dtype=pl.Enum(WORDS)), FAMILY),
    "numbers as they occur": lambda: jaxglm.fit(X, pa.chunked_array([Y]).dictionary_encode(), FAMILY),
    "numbers from 1": lambda: jaxglm.fit(X, pd.Categorical(Y + 1), FAMILY),
}


@pytest.mark.parametrize("name", ORDERED)
def test_a_categorical_keeps_its_own_order(name):
    assert_allclose(everything(ORDERED[name]()), everything(jaxglm.fit(X, Y, FAMILY)))


@pytest.mark.parametrize("y", [TABLE.text, TABLE.text.astype("category"), pl.Series(list(RATED), dtype=pl.Categorical)])
def test_text_has_no_order(y):
    for design in X, TABLE[["x"]]:
        with pytest.raises(ValueError, match="in no order"):
            jaxglm.fit(design, y, FAMILY)


def test_a_class_without_rows_is_named():
    with pytest.raises(ValueError, match="Class 2 has no rows"):
        jaxglm.fit(X, Y, FAMILY, weights=Y != 2)
    with pytest.raises(ValueError, match="'good' of 'rated' has no rows"):
        jaxglm.fit_formula("rated ~ x", TABLE[Y != 2], FAMILY)
    with pytest.warns(jaxglm.FitWarning, match="1 of 2 models is INVALID_INPUT"):
        batch = jaxglm.fit_many(X, np.stack([Y, Y // 2]), FAMILY)
    assert batch.converged[0] and np.isnan(batch.family.thresholds[1]).all()


def test_cross_validation_estimates_the_thresholds_in_each_fold():
    folds, alphas = np.arange(len(Y)) % 2, [10, 1e-2, 1e-5]
    with warnings.catch_warnings(action="ignore", category=jaxglm.FitWarning):
        found = jaxglm.fit_cv(X, Y, FAMILY, penalty=jaxglm.Ridge(), alphas=alphas, folds=folds).mean_deviance

    def held_out(alpha, k):
        result = jaxglm.fit(X[folds != k], Y[folds != k], FAMILY, penalty=jaxglm.Ridge(alpha))
        return -2 * row_likelihoods(everything(result))[folds == k].sum() / len(Y)

    assert_allclose(found, [held_out(alpha, 0) + held_out(alpha, 1) for alpha in alphas])


def test_the_classifier_follows_the_order_and_reports_sorted_labels():
    estimator = GLMClassifier(FAMILY).fit(X, TABLE.rated)
    assert estimator.classes_.tolist() == sorted(WORDS)
    assert_allclose(estimator.predict_proba(X), jaxglm.fit(X, Y, FAMILY).predict(X)[:, np.argsort(WORDS)])


@pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
@given(st.integers(0, 2**32 - 1))
def test_separation_is_that_of_a_linear_program(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 2, (16, 2)) * 1.0
    X[:3], unit = [[0, 0], [0, 1], [1, 0]], np.eye(2)
    y = np.argsort(np.argsort(X @ rng.normal(0, 3, 2) + rng.logistic(size=16))) * 3 // 16
    rows = np.r_[np.c_[-X[y < 2], unit[y[y < 2]]], np.c_[X[y > 0], -unit[y[y > 0] - 1]]]
    separated = optimize.linprog(-rows.sum(0), -rows, np.zeros(len(rows)), bounds=(-1, 1)).fun < -1e-7
    assert jaxglm.fit(X, y, Ordinal(3)).status == (Status.SEPARATED if separated else Status.CONVERGED)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_a_class_far_in_a_tail_keeps_its_digits(link):
    family, tail = Ordinal(3, link, thresholds=[0, 1]), {"logit": stats.logistic, "probit": stats.norm}[link].logsf
    expected = tail(800) + np.log1p(-np.exp(tail(801) - tail(800)))
    assert_allclose(family.log_prob([-800.0, 801.0], [1, 1]), expected, rtol=1e-12)


def test_samples_have_the_classes_probabilities():
    family = Ordinal(3, thresholds=[-1, 0.5])
    counts = np.bincount(family.sample(0, np.full(20_000, 0.3)).astype(int))
    assert_allclose(counts / 20_000, chances(np.array([0.3, -1, 0.5]), np.ones((1, 1)))[0], atol=0.012)


@pytest.mark.slow
def test_it_runs_in_float32_under_jit_and_vmap():
    ratings = np.stack([Y, 3 - Y])
    batch = jax.jit(jax.vmap(lambda y: jaxglm.fit(jax.numpy.asarray(X), y, FAMILY)))(ratings)
    result = jaxglm.fit(X, Y, FAMILY)
    assert_allclose(batch.family.thresholds, [result.family.thresholds, -result.family.thresholds[::-1]], rtol=1e-4)
    assert_allclose(batch.predict_se(X[:3])[0], result.predict_se(X[:3]), rtol=1e-3)
