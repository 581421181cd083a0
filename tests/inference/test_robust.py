"""A robust covariance is honoured or refused."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import policies
from scipy import stats

import jaxglm

GAUSSIAN, FRAME = jaxglm.Gaussian(), policies()
ROBUST = [{"cov": "HC3"}, {"cov": "cluster", "clusters": "zone"}, {"cov": "cluster", "clusters": ["zone", "age"]}]


@pytest.mark.parametrize("options", ROBUST, ids=str)
def test_drop1_gives_wald_tests_and_says_so(options):
    result = jaxglm.fit_formula("claims ~ power + region * cover", FRAME, jaxglm.Poisson(), **options)
    tests = jaxglm.drop1(result, FRAME)
    assert tests.cov == options["cov"] and f"Wald tests with the {tests.cov} covariance" in str(tests)
    for i, rows in enumerate(result.terms[name] for name in tests.names):
        chi_squared = result.params[rows] @ np.linalg.solve(result.cov[rows][:, rows], result.params[rows])
        df = 1e12 if tests.cov == "HC3" else FRAME.zone.nunique() - 1
        assert_allclose([tests.df[i], tests.pvalue[i]], [len(rows), stats.f.sf(chi_squared / len(rows), len(rows), df)])


@pytest.mark.parametrize("traced", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_anova_tests_each_term_s_coefficients_in_the_model_that_ends_with_it(traced, x64):
    result = jaxglm.fit_formula("claims ~ region + age + cover", FRAME, GAUSSIAN, cov="cluster", clusters="zone")
    design, expected = jaxglm.design_matrix(result, FRAME), []
    for rows in result.terms.values():
        # In a linear model the smaller fit's coefficients are a regression of the whole fit's predictions.
        combinations = np.linalg.lstsq(design[:, : rows[-1] + 1], design)[0][rows]
        expected.append(jaxglm.wald_test(result, combinations).pvalue)
    pvalues = (jax.jit if traced else lambda f: f)(lambda result: jaxglm.anova(result, FRAME).pvalue)(result)
    assert_allclose(pvalues, expected, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:Aliased")
def test_a_term_that_an_aliased_column_can_replace_adds_nothing():
    result = jaxglm.fit_formula("claims ~ age + power + I(2 * age)", FRAME, GAUSSIAN, cov="HC1")
    assert_allclose(jaxglm.drop1(result, FRAME).pvalue, [np.nan, result.pvalues[2], np.nan])


@pytest.mark.parametrize("options", ROBUST[:2], ids=str)
def test_what_rests_on_the_likelihood_is_refused(options):
    plain = jaxglm.fit_formula("claims ~ age + power", FRAME, GAUSSIAN)
    robust = jaxglm.fit_formula("claims ~ age", FRAME, GAUSSIAN, **options)
    for call in (
        lambda: jaxglm.likelihood_ratio_test(robust, plain),
        lambda: jaxglm.likelihood_ratio_test(plain, robust),
        lambda: jaxglm.score_test(robust, FRAME, None, FRAME.power),
        lambda: jaxglm.profile_interval(robust, FRAME),
    ):
        with pytest.raises(ValueError, match=f"can't honour cov='{options['cov']}'"):
            call()


def test_under_a_ridge_the_meat_holds_the_prior_s_variance():
    result = jaxglm.fit_formula(
        "claims ~ age + region", FRAME, GAUSSIAN, penalty={"region": jaxglm.Ridge(0.2)}, cov="HC0"
    )
    design, prior = jaxglm.design_matrix(result, FRAME), 0.2 * len(FRAME) * np.diag([0, 0, 1, 1, 1])
    bread, residuals = np.linalg.inv(design.T @ design + prior), FRAME.claims - result.predict(FRAME)
    meat = design.T * residuals.to_numpy() ** 2 @ design + result.dispersion * prior
    assert_allclose(result.cov, bread @ meat @ bread, rtol=1e-6)


@pytest.mark.parametrize("spread", [0.05, 0.22, 3])
def test_errors_beside_the_clusters_own_shrunken_effects_are_right_on_average(spread, route):
    """The model holds, so they should agree with its own, for a treatment of whole clusters and between two."""
    rng, firm = np.random.default_rng(0), np.arange(4_000) // 20
    frame = pd.DataFrame({"firm": firm, "t": firm % 2, "y": rng.normal(0, spread, 200)[firm] + rng.normal(size=4_000)})
    penalty, errors = {"C(firm)": jaxglm.Ridge(1 / (4_000 * spread**2))}, []
    for options in {"cov": "model"}, {"cov": "cluster", "clusters": "firm"}:
        result = jaxglm.fit_formula("y ~ t + C(firm)", frame, GAUSSIAN, penalty=penalty, **options)
        between = jaxglm.contrast(result, (np.eye(202)[2:-2] - np.eye(202)[4:])).se
        errors.append([result.se[1], np.sqrt(np.mean(between**2))])
    assert_allclose(*errors, rtol=0.1)
