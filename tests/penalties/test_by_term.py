import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import policies, simulate, with_ones
from scipy import special

import jaxglm
from jaxglm import Differences, ElasticNet, Lasso, Quadratic, Ridge, difference_matrix

FRAME, POISSON = policies(), jaxglm.Poisson()


def fit(right, penalty, **options):
    return jaxglm.fit_formula(f"claims ~ {right}", FRAME, POISSON, penalty=penalty, **options)


def scores(result, column):
    return ((FRAME.claims - result.predict(FRAME)) / len(FRAME)).groupby(FRAME[column], observed=True).sum()


@pytest.mark.parametrize("other", [None, Lasso(0.02), ElasticNet(0.02)])
@pytest.mark.parametrize("zone", ["C(zone)", "C(zone, contr.sum)", "C(zone, contr.treatment(50))"])
def test_each_term_meets_its_own_conditions(zone, other):
    penalty = {zone: Differences(0.3, order=2), "region": Ridge(0.1), "cut(age, 6)": other}
    result = fit(f"cover + {zone} + region + cut(age, 6)", penalty)
    assert [len(rows) for rows in result.terms.values()] == [1, 19, 3, 6 if other else 5] and not result.aliased.any()
    levels = result.predict(FRAME.loc[[0] * 20].assign(zone=range(10, 201, 10)), kind="linear")
    assert_allclose(scores(result, "zone"), 0.3 * difference_matrix(20, 2) @ levels, atol=1e-7)
    assert_allclose(scores(result, "region"), 0.1 * result.params[result.terms["region"]], atol=1e-7)
    assert_allclose(scores(result, "cover"), 0, atol=1e-7)
    if type(other) is Lasso:
        rows = result.terms["cut(age, 6)"]
        score = (FRAME.claims - result.predict(FRAME)) @ jaxglm.design_matrix(result, FRAME)[:, rows] / len(FRAME)
        assert_allclose(score, np.where(result.params[rows], np.sign(result.params[rows]), score / 0.02) * 0.02, 1e-5)
        assert (result.params[rows] == 0).any() and np.abs(score).max() < 0.02 + 1e-7


def test_differences_is_the_quadratic_of_the_terms_size():
    for term, size in ("bs(age, df=7)", 7), ("C(zone)", 20), ("cr(age, df=5)", 5), ("bs(age, 6, intercept=True)", 6):
        ours, theirs = (
            fit(f"{term} + region", {term: x}) for x in (Differences(2), Quadratic(2, difference_matrix(size)))
        )
        assert_allclose(ours.params, theirs.params)
    # A whole basis is drawn all the way to a constant.
    assert_allclose(fit(term, {term: Differences(1e8)}).coef, 0, atol=1e-7)
    assert_allclose(fit("region", {"region": Quadratic(0.1, np.eye(3))}).params, fit("region", Ridge(0.1)).params)
    X, y = simulate("Poisson", p=6)
    ours, theirs = (
        jaxglm.fit(X, y, POISSON, penalty=x) for x in (Differences(1, 2), Quadratic(1, difference_matrix(6, 2)))
    )
    assert_allclose(ours.params, theirs.params)


@pytest.mark.parametrize("kind", [Ridge, Lasso])
def test_an_arrays_columns_are_terms(kind):
    X, y = simulate("Multinomial")
    ours, theirs = (
        jaxglm.fit(X, y, jaxglm.Multinomial(3), penalty=penalty)
        for penalty in ({"x0": kind(0.02), 2: kind(0.06)}, kind(0.02, factors=[1, 0, 3]))
    )
    assert_allclose([*ours.params.ravel(), ours.df_resid], [*theirs.params.ravel(), theirs.df_resid], atol=1e-7)


def test_a_batch_and_a_path_scale_each_terms_strength():
    frame = FRAME.assign(region=pd.Categorical(FRAME.region, ordered=True))
    X, alphas = frame[["age", "region", "cover"]], np.array([3, 0.1])

    def penalty(alpha):
        return {"region": Differences(0.2 * alpha), "cover": Lasso(0.01 * alpha), "age": Ridge(50 * alpha)}

    expected = [jaxglm.fit(X, FRAME.claims, POISSON, penalty=penalty(alpha)).params for alpha in alphas]
    assert_allclose(jaxglm.fit_many(X, FRAME.claims, POISSON, penalty=penalty(alphas)).params, expected, atol=1e-7)
    path = jaxglm.fit_path("claims ~ age + region + cover", frame, POISSON, penalty=penalty(1), alphas=alphas)
    assert_allclose(path.predict(X, kind="linear"), expected @ jaxglm.design_matrix(path, X).T, atol=1e-6)


@pytest.mark.slow
def test_each_strength_has_its_derivative(x64):
    def summary(alphas):
        result = fit("C(zone) + region", {"C(zone)": Differences(alphas[0]), "region": Lasso(alphas[1])})
        return result.aic + result.params[5]

    alphas = np.array([0.3, 0.02])
    expected = [(summary(alphas + step) - summary(alphas - step)) / 2e-4 for step in np.eye(2) / 1e4]
    assert_allclose(jax.jit(jax.grad(summary))(alphas), expected, rtol=1e-3)


@pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
def test_cross_validation_takes_a_formula_the_callers_names_and_a_column_of_folds():
    def thirds(x):
        return x / 3

    frame, options = FRAME[["claims", "age", "region"]].assign(year=FRAME.index % 3), {"penalty": {"region": Ridge()}}
    expected = jaxglm.fit_cv(FRAME[["age", "region"]], FRAME.claims, POISSON, folds=frame.year, alphas=5, **options)
    for X, y in ("claims ~ .", frame), ("claims ~ thirds(age) + region", frame), (frame, "claims"):
        cv = jaxglm.fit_cv(X, y, POISSON, folds="year", alphas=expected.alphas, **options)
        assert_allclose(cv.mean_deviance, expected.mean_deviance)
        assert len(cv.best.names) == 5
    with pytest.raises(ValueError, match="intercept is False"):
        jaxglm.fit_path("claims ~ age", frame, POISSON, intercept=False)


def test_the_loss_takes_a_penalty():
    (X, y), params, family = simulate("Binomial"), np.array([0.5, -1, 2, 0.25]), jaxglm.Binomial()
    X = X * [1, 100, 0.01]
    params[2] /= 100
    variances = special.expit(with_ones(X) @ params) * special.expit(-with_ones(X) @ params)
    for penalty, value in (
        (ElasticNet(2, 0.25), 0.5 * 1.27 + 0.75 * (params[1:] ** 2).sum()),
        (Differences(2), (np.diff(params[1:]) ** 2).sum()),
        ({"x0": Ridge(3), "x2": Lasso(2)}, 2),
        (jaxglm.Firth(), -np.linalg.slogdet(with_ones(X).T * variances @ with_ones(X))[1] / 240),
    ):
        assert_allclose(jaxglm.loss(params, X, y, family, penalty=penalty) - jaxglm.loss(params, X, y, family), value)


@pytest.mark.parametrize(
    ("penalty", "message"),
    [
        ({"zone": Ridge()}, r"no term.*Did you mean 'C\(zone\)'"),
        ({"age:region": Ridge(), "region:age": Lasso()}, "twice"),
        ({"age:region": Differences()}, "interaction"),
        ({"age": Differences()}, "'age'.*more than 1"),
        ({"C(zone)": Quadratic(1, np.eye(5))}, "19 columns, for 20 levels"),
        ({"C(zone)": Ridge(1, factors=[1, 2])}, "20 columns"),
        ({"age": jaxglm.Firth()}, "whole model"),
        ({"age": 0.1}, "must be an object"),
        (Differences(), "which term"),
    ],
)
def test_a_penalty_that_does_not_suit_its_term_is_refused(penalty, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit("age + C(zone) + age:region", penalty)
