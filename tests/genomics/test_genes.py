import pickle
import warnings
from functools import cache

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import with_ones
from scipy import optimize, sparse, stats

import jaxglm
from jaxglm.data.sparse_rows import SparseRows
from jaxglm.genomics.quasi_dispersions import moderate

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
    counts, hard = genes(0.4)[0][:600], np.array([[0] * 7, [5, -1, 3, 4, 5, 6, 7]])
    clean = jaxglm.estimate_overdispersion(TREATED, counts, offset=OFFSET)
    with pytest.warns(jaxglm.FitWarning, match="invalid in row 601 of Y"):
        estimate = jaxglm.estimate_overdispersion(TREATED, np.r_[counts, hard], offset=OFFSET)
    assert_allclose(estimate.shrunken[:600], clean.shrunken, rtol=1e-6)
    assert_allclose(estimate.family.dispersion[:600], clean.family.dispersion, rtol=1e-6)
    assert np.isnan(estimate.own[600:]).all() and np.array_equal(estimate.shrunken[600:], estimate.trend[600:])
    assert_allclose(estimate.trend[600:], [clean.trend.max(), clean.common], rtol=1e-2)
    assert np.isfinite([estimate.family.dispersion, estimate.family.dispersion_df]).all()
    (ax,) = jaxglm.plot.overdispersion(pickle.loads(pickle.dumps(estimate))).axes
    assert_allclose(np.sort(ax.lines[1].get_ydata()), np.sort(estimate.shrunken[:600]))


def test_a_gene_that_is_off_in_one_group_keeps_its_scatter_in_the_other():
    counts = genes(0.9)[0][:600].copy()
    counts[:10, 4:], counts[10:20, :4] = 0, 0
    estimate = jaxglm.estimate_overdispersion(TREATED, counts, offset=OFFSET)
    for rows, kept in (slice(0, 10), slice(0, 4)), (slice(10, 20), slice(4, 7)):
        alone = jaxglm.estimate_overdispersion(np.empty((7, 0))[kept], counts[rows, kept], offset=OFFSET[kept])
        assert_allclose(estimate.own[rows], alone.own, rtol=1e-2, atol=1e-4)
    # Its zeros count for no degrees of freedom: it has 3 or 2, where its neighbours in abundance have 5.
    order = 20 + np.argsort(estimate.abundance[20:])
    usual = np.interp(estimate.abundance[:20], estimate.abundance[order], estimate.family.dispersion_df[order])
    assert_allclose(usual - estimate.family.dispersion_df[:20], np.repeat([2, 3], 10), atol=0.1)


@pytest.mark.parametrize("spread", [0, 0.9])
def test_the_quasi_likelihood_tests_hold_their_level_in_the_tail(spread):
    counts = genes(spread, 20_000)[0]
    family = jaxglm.estimate_overdispersion(TREATED, counts, offset=OFFSET).family
    with warnings.catch_warnings(action="ignore", category=jaxglm.FitWarning):
        smaller, larger = (jaxglm.fit_many(X, counts, family, offset=OFFSET) for X in (np.empty((7, 0)), TREATED))
    test, df = jaxglm.likelihood_ratio_test(smaller, larger), family.dispersion_df
    assert_allclose(test.pvalue, stats.f.sf((smaller.deviance - larger.deviance) / family.dispersion, 1, df), 1e-6)
    assert_allclose(larger.pvalues, 2 * stats.t.sf(np.abs(larger.params / larger.se), df[:, None]), atol=1e-12)
    assert 0.04 < np.mean(test.pvalue < 0.05) < 0.06 and 3 < np.sum(test.pvalue < 1e-3) < 35
    assert not (jaxglm.adjust_pvalues(test.pvalue) < 0.05).any()


def test_moderation_recovers_the_prior_from_which_the_dispersions_came():
    rng = np.random.default_rng(0)
    x, df = rng.uniform(0, 5, 4_000), rng.integers(2, 7, 4_000)
    scale = np.exp(x / 5)
    deviance = scale * 8 / rng.chisquare(8, 4_000) * rng.chisquare(df)
    dispersion, total = moderate(deviance, df, x)
    assert abs(np.median(total - df) - 8) < 1.5
    assert_allclose(dispersion, (8 * scale + deviance) / (8 + df), rtol=0.25)


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.coo_matrix])
def test_sparse_counts_give_what_dense_ones_do_and_are_never_made_whole(form, monkeypatch):
    counts = genes(0.4)[0][:600]
    expected = jaxglm.estimate_overdispersion(TREATED, counts, offset=OFFSET)
    fits = jaxglm.fit_many(TREATED, counts, expected.family, offset=OFFSET)
    monkeypatch.delattr(SparseRows, "__array__")
    estimate = jaxglm.estimate_overdispersion(TREATED, form(counts), offset=OFFSET)
    assert_allclose([estimate.own, estimate.family.dispersion], [expected.own, expected.family.dispersion])
    assert_allclose(jaxglm.fit_many(TREATED, form(counts), estimate.family, offset=OFFSET).se, fits.se)
    assert_allclose(jaxglm.size_factors(form(counts)), jaxglm.size_factors(counts))


def test_size_factors_are_not_swayed_by_abundant_genes_that_respond():
    counts = genes(0)[0].copy()
    counts[np.argsort(-counts.sum(1))[:40], 4:] *= 30
    assert_allclose(jaxglm.size_factors(counts), np.exp(OFFSET), rtol=0.02)
    for bad, message in ([[1, 0], [0, 1]], "total count"), ([[1, 2], [3, -1]], "row 1 and column 1"), ([1, 2], "shape"):
        with pytest.raises(ValueError, match=message):
            jaxglm.size_factors(bad)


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
    for name in lambda x: x.trend, lambda x: x.shrunken, lambda x: x.family.dispersion:
        assert_allclose(name(single), name(double), rtol=1e-2)
