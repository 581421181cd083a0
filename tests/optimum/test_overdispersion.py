import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import simulate
from scipy import stats

import jaxglm


@pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
@pytest.mark.slow
@pytest.mark.parametrize("route", ["compiled"], indirect=True)
def test_each_gene_gets_the_best_overdispersion_on_a_fine_grid(route):
    rng, treated = np.random.default_rng(0), np.arange(7) > 3
    true = 10 ** rng.uniform(-3, 0.7, (300, 1))
    Y = rng.poisson(10 ** rng.uniform(-0.5, 4, (300, 1)) * rng.gamma(1 / true, true, (300, 7)))
    batch = jaxglm.fit_many(treated, Y, jaxglm.NegativeBinomial())
    finite = Y[:, treated].any(1) & Y[:, ~treated].any(1)
    assert np.array_equal(batch.status, np.where(finite, jaxglm.Status.CONVERGED, jaxglm.Status.SEPARATED))
    # With one factor the fitted means are the groups' own, whatever the overdispersion.
    means = np.where(treated, Y[:, treated].mean(1, keepdims=True), Y[:, ~treated].mean(1, keepdims=True))
    grid = np.geomspace(1e-6, 300, 400)[:, None, None]
    best = np.maximum(
        stats.nbinom.logpmf(Y, 1 / grid, 1 / (1 + grid * means)).sum(2).max(0), stats.poisson.logpmf(Y, means).sum(1)
    )
    assert_allclose(batch.log_likelihood - best, 1e-3, atol=1e-3 + 1e-6)
    assert 20 < (batch.family.overdispersion == 0).sum() < 200


@pytest.mark.slow
def test_the_estimate_can_be_differentiated(x64):
    X, y = simulate("NegativeBinomial")

    def estimates(t):
        result = jaxglm.fit(X, y, jaxglm.NegativeBinomial(), weights=1 + t * y)
        return result.family.overdispersion + result.params[1] + result.se[1]

    both = jax.jit(jax.value_and_grad(estimates))
    assert_allclose(both(0.1)[1], (both(0.101)[0] - both(0.099)[0]) / 0.002, rtol=1e-3)


def test_its_error_is_that_of_the_likelihood_s_curvature():
    X, y = simulate("NegativeBinomial")
    result = jaxglm.fit(X, y, jaxglm.NegativeBinomial())
    a = result.family.overdispersion + np.array([[-1e-4], [0], [1e-4]])
    curvature = np.diff(stats.nbinom.logpmf(y, 1 / a, 1 / (1 + a * result.predict(X))).sum(1), 2) / 1e-8
    assert_allclose(result.family_se, (-curvature) ** -0.5, rtol=1e-4)
    assert result.df_resid == len(y) - 4


def best_on_a_grid(y, groups):
    means = np.array([y[groups == group].mean() for group in groups])
    grid = np.geomspace(1e-9, 100, 2_000)[:, None]
    return stats.nbinom.logpmf(y, 1 / grid, 1 / (1 + grid * means)).sum(1).max()


@pytest.mark.parametrize("seed", range(12))
def test_the_higher_peak_is_found_whatever_the_size_of_the_counts(seed):
    """One group is so large and even that the likelihood falls from zero, or peaks just above it."""
    rng, groups = np.random.default_rng(seed), np.repeat([0, 1], [2 + seed % 3, 12])
    level, spread = 10.0 ** rng.integers(1, 5), 10 ** rng.uniform(-4, 0.3)
    y = rng.poisson(np.where(groups, level * rng.gamma(1 / spread, spread, len(groups)), 1e6))
    result = jaxglm.fit(groups, y, jaxglm.NegativeBinomial())
    assert result.converged and result.log_likelihood >= best_on_a_grid(y, groups) - 1e-5
