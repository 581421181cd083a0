from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import R
from scipy import stats

import jaxglm

X, ROWS = np.array(R["X"]), {"weights": R["weights"], "offset": R["offset"]}
FAMILIES = {
    "gaussian": jaxglm.Gaussian(),
    "probit": jaxglm.Binomial("probit"),
    "poisson": jaxglm.Poisson(),
    "quasipoisson": jaxglm.QuasiPoisson(),
    "gamma": jaxglm.Gamma(),
    "inverse_gaussian": jaxglm.InverseGaussian(),
    "negative_binomial": jaxglm.NegativeBinomial(),
}


@cache
def fitted(name):
    return jaxglm.fit(X, R["models"][name]["y"], FAMILIES[name], **ROWS), R["models"][name]


@pytest.mark.parametrize("name", FAMILIES)
def test_the_statistics_of_a_fit(name):
    result, expected = fitted(name)
    for field in "params", "se", "deviance", "null_deviance", "log_likelihood", "aic", "bic", "dispersion", "df_resid":
        assert_allclose(getattr(result, field), expected[field], rtol=1e-6, err_msg=field)
    if name == "negative_binomial":
        assert_allclose(result.family.overdispersion, expected["overdispersion"], rtol=1e-6)
    assert_allclose(
        result.pvalues, expected.get("pvalues", 2 * stats.t.sf(np.abs(result.params / result.se), 56)), rtol=1e-4
    )


@pytest.mark.parametrize("cov", ["HC0", "HC1", "HC2", "HC3", "cluster"])
def test_robust_errors(cov):
    expected = R["models"]["gamma"]
    result = jaxglm.fit(
        X, expected["y"], jaxglm.Gamma(), **ROWS, cov=cov, clusters=R["clusters"] if cov == "cluster" else None
    )
    assert_allclose([result.se, np.sqrt(np.diag(result.cov))], [expected[cov]] * 2, rtol=1e-6)


@pytest.mark.parametrize("name", ["probit", "gamma"])
def test_row_diagnostics(name):
    result, expected = fitted(name)
    arguments = result, X, expected["y"]
    for kind in "response", "pearson", "working", "deviance":
        ours = jaxglm.residuals(*arguments, kind=kind, **ROWS)
        assert_allclose(ours, expected[kind.replace("deviance", "deviance_residuals")], rtol=1e-6, atol=1e-8)
    assert_allclose(jaxglm.leverage(*arguments, **ROWS), expected["leverage"], rtol=1e-6)
    assert_allclose(jaxglm.cooks_distance(*arguments, **ROWS), expected["cooks"], rtol=1e-5)
    assert_allclose(jaxglm.deviance(*arguments, **ROWS), expected["deviance"])
    assert_allclose(result.predict_se(X, offset=R["offset"]), expected["mean_se"], rtol=1e-6)


@pytest.mark.parametrize("name", ["probit", "gamma", "negative_binomial"])
@pytest.mark.slow
def test_likelihood_ratio_and_score_tests(name):
    larger, expected = fitted(name)
    test = jaxglm.likelihood_ratio_test(jaxglm.fit(X[:, :1], expected["y"], FAMILIES[name], **ROWS), larger)
    assert test.df == 2
    ratio = expected.get("ratio") or np.expm1(expected["twice_log_ratio"] / 60) * 56 / 2
    assert_allclose(test.statistic, ratio, rtol=1e-6)
    assert_allclose(test.pvalue, expected.get("ratio_pvalue", stats.f.sf(ratio, 2, 56)), rtol=1e-5)
    if "score" in expected:
        scan = jaxglm.score_test(
            larger, X, expected["y"], np.c_[R["extra"], 1e6 + np.array(R["extra"]), X[:, 0] + 1], **ROWS
        )
        assert_allclose(scan.statistic, [expected["score"], expected["score"], np.nan], rtol=1e-5)
