import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from oracles import R, policies, with_ones
from routes import forced_to_compile
from scipy import stats

import jaxglm

X, Y, POISSON = np.array(R["X"]), R["table"]["y"], jaxglm.Poisson()
WAYS, TWO_WAY = pd.DataFrame({"a": R["clusters"], "b": R["weights"]}), np.array(R["two_way"])


def test_clustered_tests_are_t_and_f_on_the_clusters_less_one():
    result, codes = jaxglm.fit(X, Y, POISSON, cov="cluster", clusters=WAYS.a), pd.factorize(WAYS.a)[0]
    options = {"cov_type": "cluster", "cov_kwds": {"groups": codes, "use_correction": False}, "tol": 1e-13}
    theirs = sm.GLM(Y, with_ones(X), sm.families.Poisson()).fit(**options)
    cov = theirs.cov_params() * 9 / 8
    se, statistic = np.sqrt(np.diag(cov)), theirs.params[1:] @ np.linalg.solve(cov[1:, 1:], theirs.params[1:]) / 3
    assert_allclose(result.pvalues, 2 * stats.t.sf(np.abs(theirs.params) / se, 8), rtol=1e-5)
    assert_allclose(result.conf_int()[:, 1], theirs.params + stats.t.ppf(0.975, 8) * se, rtol=1e-6)
    assert_allclose(jaxglm.wald_test(result, np.eye(4)[1:])[:3], [statistic, 3, stats.f.sf(statistic, 3, 8)], rtol=1e-5)
    assert jaxglm.contrast(result, [0, 1, 1, 0]).df_resid == 8 and "P(>|t|)" in str(result.summary())


@pytest.mark.parametrize("clusters", [["a", "b"], ("a", WAYS.b), WAYS, WAYS.to_numpy(), [R["clusters"], R["weights"]]])
def test_two_way_clusters_match_sandwich_where_that_is_not_positive_definite(clusters):
    table = WAYS.assign(y=Y, u=X[:, 0], v=X[:, 1], w=X[:, 2])
    result = jaxglm.fit_formula("y ~ u + v + w", table, POISSON, cov="cluster", clusters=clusters)
    known = np.diag(TWO_WAY) > 0
    assert np.array_equal(np.isfinite(result.se), known)
    assert_allclose(result.cov[known][:, known], TWO_WAY[known][:, known], rtol=1e-5)
    values, vectors = np.linalg.eigh(TWO_WAY[known][:, known])
    tested = vectors.T @ np.eye(4)[known]
    good = values > 0
    assert_allclose(jaxglm.contrast(result, tested).se, np.sqrt(np.where(good, values, np.nan)), rtol=1e-5)
    statistic = np.mean((tested[good] @ result.params) ** 2 / values[good])
    assert_allclose(jaxglm.wald_test(result, tested[good]).pvalue, stats.f.sf(statistic, good.sum(), 3), rtol=1e-4)


def test_an_error_that_rests_on_one_cluster_is_nan():
    frame = policies()
    result = jaxglm.fit_formula("claims ~ age + I(zone == 30) + cover", frame, POISSON, cov="cluster", clusters="zone")
    assert np.isnan(result.se).tolist() == [False, False, True, False] and "too few clusters" in str(result.summary())
    assert np.array_equal(np.isnan(result.predict_se(frame)), frame.zone == 30)
    effects = jaxglm.fit_formula("claims ~ age + C(zone)", frame, POISSON, cov="cluster", clusters="zone")
    assert np.flatnonzero(np.isfinite(effects.se)).tolist() == [1]
    assert np.isnan(jaxglm.contrast(effects, {"C(zone)[T.20]": 1, "C(zone)[T.30]": -1}).se)
    # More parameters than clusters leave the covariance singular, but each error whole.
    assert np.isfinite(
        jaxglm.fit_formula("claims ~ bs(age, 6)", frame, POISSON, cov="cluster", clusters="region").se
    ).all()


@pytest.mark.slow
def test_two_way_clusters_run_in_a_batch():
    responses, options = np.array([Y, Y[::-1], Y]), {"cov": "cluster", "clusters": [WAYS.a, WAYS.b]}
    with forced_to_compile():
        batch = jaxglm.fit_many(X, responses, POISSON, **options)
    assert_allclose(batch.pvalues[1], jaxglm.fit(X, responses[1], POISSON, **options).pvalues, rtol=1e-6)
    with pytest.raises(ValueError, match="could be two ways"):
        jaxglm.fit_many(X, responses[:2], POISSON, **options)
