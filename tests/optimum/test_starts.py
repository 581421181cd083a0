import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import scoring_step
from scipy.special import expit

import jaxglm


def test_a_row_that_overflows_at_the_samples_optimum_does_not_stall_the_fit(route):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40_003, 12))
    y = rng.poisson(np.exp(0.5 * X[:, 0]))
    X[1, 0], y[1] = 3000, 1
    result = jaxglm.fit(X, y, jaxglm.Poisson())
    step, se = scoring_step(X, y, result.params, lambda mean: mean, "log")
    assert result.converged and np.abs(step / se).max() < 1e-6


@pytest.mark.parametrize("kind", ["plain", "sorted and rare", "far outlier", "mostly absent", "separated", "aliased"])
@pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
def test_a_tall_fit_takes_its_verdict_from_all_rows(kind, route):
    rng, n = np.random.default_rng(0), 40_003
    X, weights = rng.standard_normal((n, 12)), np.ones(n)
    y = rng.random(n) < expit(X[:, 0] - (5 if kind == "sorted and rare" else 0))
    rows, columns = np.ones(n, bool), slice(12)
    if kind == "sorted and rare":
        X, y = X[np.argsort(y)], np.sort(y)
        X[:, -1] = np.isin(np.arange(n), [1, 2, 3, n - 2])
    elif kind == "far outlier":
        X[1, -1], y[1] = 1e14, True
        X[:, -1] += y * (np.arange(n) != 1)
        rows[1] = False
    elif kind == "mostly absent":
        rows = np.arange(n) % 9 == 4
        X[~rows], weights = np.nan, rows * 1.0
    elif kind == "separated":
        X[:, -1] = np.isin(np.arange(n), np.flatnonzero(y)[1:3])
        rows, columns = X[:, -1] == 0, slice(11)
    elif kind == "aliased":
        X[:, -1], columns = X[:, 0] - X[:, 1], slice(11)
    result = jaxglm.fit(X, y, jaxglm.Binomial(), weights=weights)
    assert result.status == (jaxglm.Status.SEPARATED if kind == "separated" else jaxglm.Status.CONVERGED)
    if kind in ("plain", "mostly absent", "aliased"):
        assert result.n_iter == 1, "the start was not so near that one Hessian of all rows sufficed"
    assert result.aliased[-1] == (kind == "aliased")
    kept = slice(columns.stop + 1)
    step, se = scoring_step(X[rows, columns], y[rows], result.params[kept], lambda mean: mean * (1 - mean), "logit")
    assert np.abs(step / se).max() < 1e-7
    assert_allclose(result.se[kept], se, rtol=1e-6)
