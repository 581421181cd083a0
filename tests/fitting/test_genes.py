import pickle
from functools import cache

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import with_ones
from scipy import optimize, stats

import jaxglm

TREATED, OFFSET = np.array([0, 0, 0, 0, 1, 1, 1.0]), np.linspace(-0.4, 0.4, 7)


@cache
def genes(spread, count=4_000):
    """Counts without any effect, the trend of their overdispersions, and those themselves."""
    rng = np.random.default_rng(0)
    level = np.exp(rng.uniform(2.5, 8, (count, 1)))
    size = 1 / ((trend := 0.02 + 2 / level) * rng.lognormal(-(spread**2) / 2, spread, (count, 1)))
    return rng.negative_binomial(size, size / (size + level * np.exp(OFFSET))), trend[:, 0], 1 / size[:, 0]


def adjusted_likelihood(log_a, counts, weights):
    """Cox and Reid's, summed over the genes, by Fisher scoring in NumPy."""
    a, Z = np.exp(log_a), with_ones(TREATED)
    eta = np.log(counts + 0.5)
    for _ in range(40):
        information = np.einsum("gn,np,nq->gpq", (w := weights / (np.exp(-eta) + a)), Z, Z)
        working = (w * (eta - OFFSET + counts / np.exp(eta) - 1)) @ Z
        eta = np.linalg.solve(information, working[:, :, None])[:, :, 0] @ Z.T + OFFSET
    likelihood = weights * stats.nbinom.logpmf(counts, 1 / a, 1 / (1 + a * np.exp(eta)))
    return likelihood.sum() - np.linalg.slogdet(information)[1].sum() / 2


@pytest.mark.parametrize("weights", [None, pytest.param(np.array([1, 2, 0, 1, 0.5, 1, 1]), marks=pytest.mark.slow)])
def test_the_common_and_own_estimates_maximise_the_adjusted_likelihood(weights):
    counts = genes(0.6)[0][:600]
    estimate = jaxglm.estimate_overdispersion(TREATED, counts, offset=OFFSET, weights=weights)

    def best(counts):
        cost = lambda u: -adjusted_likelihood(u, counts, 1 if weights is None else weights)  # noqa: E731
        return np.exp(optimize.minimize_scalar(cost, bounds=(-11, 2)).x)

    chosen = np.flatnonzero(estimate.own > 1e-3)[:5]
    assert_allclose([estimate.common, *estimate.own[chosen]], [best(counts), *map(best, counts[chosen, None])], 3e-3)


@pytest.mark.parametrize("spread", [0, 0.4, 0.9])
def test_the_shrinkage_suits_the_scatter_and_the_test_holds_its_level(spread):
    counts, trend, truth = genes(spread)
    estimate = jaxglm.estimate_overdispersion(TREATED, counts, offset=OFFSET)
    assert abs(estimate.prior_sd - spread) < 0.12 and np.abs(np.log(estimate.trend / trend)).mean() < 0.08
    own, shrunken, trend = (np.abs(x / trend - truth / trend).mean() for x in (estimate.own, estimate.shrunken, trend))
    assert shrunken < own and shrunken < trend + 0.1
    family = jaxglm.NegativeBinomial(estimate.shrunken)
    assert 0.04 < np.mean(jaxglm.fit_many(TREATED, counts, family, offset=OFFSET).pvalues[:, 1] < 0.05) < 0.07


def test_genes_without_estimates_get_the_trend_and_have_no_say():
    counts = genes(0.4)[0][:600]
    hard = np.array([[0] * 7, [0, 0, 0, 0, 90, 80, 300], [5, -1, 3, 4, 5, 6, 7]])
    clean = jaxglm.estimate_overdispersion(TREATED, counts, offset=OFFSET)
    with pytest.warns(jaxglm.FitWarning, match="invalid in row 602 of Y"):
        estimate = jaxglm.estimate_overdispersion(TREATED, np.r_[counts, hard], offset=OFFSET)
    assert_allclose(estimate.shrunken[:600], clean.shrunken, rtol=1e-6)
    assert np.isnan(estimate.own[600:]).all() and np.array_equal(estimate.shrunken[600:], estimate.trend[600:])
    assert_allclose(
        estimate.trend[600:],
        [clean.trend.max(), np.interp(470 / 7, *np.array(sorted(zip(clean.abundance, clean.trend))).T), clean.common],
        rtol=1e-2,
    )
    (ax,) = jaxglm.plot.overdispersion(pickle.loads(pickle.dumps(estimate))).axes
    assert_allclose(np.sort(ax.lines[1].get_ydata()), np.sort(np.delete(estimate.shrunken, [600, 602])))


def test_a_few_genes_serve_and_no_replicates_do_not():
    estimate = jaxglm.estimate_overdispersion(TREATED, genes(0)[0][:3], offset=OFFSET)
    assert_allclose(estimate.trend, estimate.common)
    assert np.isfinite(estimate.shrunken).all()
    for X, Y, message in ([0, 1], [[3, 5], [4, 9]], "samples to spare"), (TREATED, genes(0)[0][0], "row for each gene"):
        with pytest.raises(ValueError, match=message):
            jaxglm.estimate_overdispersion(X, Y)


@pytest.mark.slow
def test_float32_gives_the_estimates_of_float64():
    counts = genes(0.4)[0][:600]
    double, single = (jaxglm.estimate_overdispersion(TREATED, Y, offset=OFFSET) for Y in (counts, jnp.asarray(counts)))
    assert single.shrunken.dtype == jnp.float32
    assert_allclose([single.trend, single.shrunken], [double.trend, double.shrunken], rtol=1e-2)
