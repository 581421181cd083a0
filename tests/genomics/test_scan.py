import tracemalloc
from operator import attrgetter

import chex
import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from oracles import policies, scoring_step, simulate
from scipy import special, stats

import jaxglm

BINOMIAL, POISSON = jaxglm.Binomial(), jaxglm.Poisson()
X, Y = simulate("Binomial")


def variants(count, n=120, frequency=0.3):
    return np.random.default_rng(1).binomial(2, frequency, (n, count)).astype(np.int8)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Binomial", {"penalty": jaxglm.Firth()}),
        ("Binomial", {"penalty": jaxglm.Lasso(0.01), "intercept": False}),
        ("Poisson", {"offset": X[:, 0] ** 2 / 9, "weights": np.arange(120) % 3, "cov": "HC3"}),
        ("Poisson", {"bounds": {3: (0, None)}, "penalty": {0: jaxglm.Ridge()}}),
        ("Gamma", {"cov": "cluster", "clusters": np.arange(120) // 4}),
        ("Gaussian", {"start": np.ones(5), "solver": jaxglm.LBFGS()}),
        ("NegativeBinomial", {}),
        ("Multinomial", {}),
    ],
)
def test_each_model_is_the_fit_with_its_candidate(name, options):
    y, family = simulate(name)[1], getattr(jaxglm, name)(*[3] * (name == "Multinomial"))
    extra = variants(3) * [1, 1e6, 1] + [0, 0, 2000]
    for result, column in zip(jaxglm.fit_scan(X, y, extra, family, **options), extra.T):
        expected = jaxglm.fit(np.c_[X, column], y, family, **options)
        for field in "params", "_standard_errors", "aic", "null_deviance":
            chex.assert_trees_all_close(getattr(result, field), getattr(expected, field), rtol=2e-5)
        assert_allclose(result.predict(np.c_[X, column], offset=0), expected.predict(np.c_[X, column], offset=0), 1e-5)


def test_a_long_scan_of_a_memmap_copies_little_and_sets_hard_candidates_aside(tmp_path):
    extra = np.lib.format.open_memmap(tmp_path / "extra.npy", "w+", np.int8, (120, 60_000))
    extra[:] = variants(60_000)
    extra[:, 5], extra[:, 50_000] = 1, Y * (np.arange(120) < 9)
    keep = attrgetter("params", "status", "n_iter")
    with pytest.warns(jaxglm.FitWarning, match="aliased"):
        jaxglm.fit_scan(X, Y, extra[:, :600], BINOMIAL, keep=keep)
    tracemalloc.start()
    with pytest.warns(jaxglm.FitWarning, match="1 of 60,000 models is SEPARATED"):
        params, status, steps = jaxglm.fit_scan(X, Y, extra, BINOMIAL, keep=keep)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * extra.size / 2 and status[50_000] == jaxglm.Status.SEPARATED and np.mean(steps == 1) > 0.9
    for j in 0, 30_000, 59_999:
        assert (
            np.abs(scoring_step(np.c_[X, extra[:, j]], Y, params[j], lambda m: m * (1 - m), "logit")[0]).max() < 1e-10
        )


@pytest.mark.parametrize("count", [4, pytest.param(600, marks=pytest.mark.slow)])
def test_each_candidate_drops_its_own_rows(count):
    extra = np.where(np.random.default_rng(2).random((120, count)) < 0.1, np.nan, variants(count))
    extra[:, 0], (_, y), family = variants(1)[:, 0], simulate("Gamma"), jaxglm.Gamma()
    null = jaxglm.fit(X, y, family)
    scan = jaxglm.fit_scan(X, y, extra, family, missing="drop")
    tests = jaxglm.score_test(null, X, y, extra, missing="drop")
    for j in 0, 1, count - 1:
        rows = ~np.isnan(extra[:, j])
        expected = jaxglm.fit(np.c_[X, extra[:, j]][rows], y[rows], family)
        assert_allclose(
            [*scan.params[j], *scan.se[j], scan.n_obs[j]], [*expected.params, *expected.se, rows.sum()], 1e-6
        )
        own = jaxglm.score_test(jaxglm.fit(X[rows], y[rows], family), X[rows], y[rows], extra[rows, j])
        assert_allclose(np.array(tests)[:, j], own, rtol=1e-4)
    with pytest.raises(ValueError, match=r'column 1.*missing="drop"'):
        jaxglm.score_test(null, X, y, extra)
    with pytest.warns(jaxglm.FitWarning, match="INVALID_INPUT"):
        assert list(jaxglm.fit_scan(X, y, extra[:, :4], family).converged) == [True, False, False, False]


def test_tables_formulas_and_sparse_covariates_serve_and_the_columns_label_the_models():
    frame, extra = policies(), pd.DataFrame(variants(2, 240), columns=["rs7", "rs1"])
    formula = "claims ~ bs(age, df=3) + C(zone) + offset(log(exposure))"
    expected = jaxglm.fit_formula(f"{formula} + extra", rows := frame.assign(extra=extra.rs1), POISSON)
    for table in extra, pl.from_pandas(extra), dict(extra):
        scan = jaxglm.fit_scan(formula, frame, table, POISSON)
        assert list(scan.labels) == ["rs7", "rs1"] and scan.names == expected.names
        assert_allclose(scan.predict(rows)[1], expected.predict(rows))
    sparse = scipy.sparse.csr_array(X * (X > 0))
    assert_allclose(*(jaxglm.fit_scan(own, Y, variants(2), BINOMIAL).se for own in (sparse, sparse.toarray())), 1e-6)
    with pytest.raises(ValueError, match="different indexes"):
        jaxglm.fit_scan(formula, frame, extra[::-1], POISSON)
    with pytest.raises(ValueError, match="same 120 rows"):
        jaxglm.fit_scan(X, Y, variants(2).T, BINOMIAL)


@pytest.mark.slow
def test_a_scan_runs_under_jit_and_grad_in_float32():
    def run(extra):
        null = jaxglm.fit(X, Y, BINOMIAL)
        test = jaxglm.score_test(null, X, Y, extra, saddlepoint=True)
        return jaxglm.fit_scan(X, Y, extra, BINOMIAL).params[1, -1] + test.log_pvalue.sum()

    extra, step = variants(3) + 0.5 * Y[:, None], np.outer(np.arange(120) == 7, [0, 1e-3, 0])
    value, gradient = jax.jit(jax.value_and_grad(run))(extra)
    assert_allclose([value, gradient[7, 1]], [run(extra), (run(extra + step) - run(extra - step)) * 500], rtol=5e-3)


def test_the_saddlepoint_is_near_the_exact_tail_where_chi_squared_is_far_off():
    rng, n = np.random.default_rng(0), 300
    g, y = rng.exponential(1, n), (np.arange(n) < 8) * 1.0
    g[:8] += 2.5
    null, centred = jaxglm.fit(np.empty((n, 0)), y, BINOMIAL), g - g.mean()
    # The exact distribution of the score, by convolution on a fine grid.
    steps, chances = np.round(centred / 0.005).astype(int), np.eye(1, 2**17)[0]
    for step in steps:
        chances = (1 - y.mean()) * chances + y.mean() * np.roll(chances, step)
    exact = chances[np.abs(np.fft.fftfreq(2**17, 2**-17)) * 0.005 >= centred @ y].sum()
    plain, corrected = (jaxglm.score_test(null, np.empty((n, 0)), y, g, saddlepoint=flag) for flag in (False, True))
    assert plain.pvalue < exact / 10
    assert_allclose([corrected.pvalue, corrected.statistic], [exact, plain.statistic], rtol=0.15)


@pytest.mark.parametrize("shape", [0.5, 4])
def test_for_gamma_amounts_it_is_the_tail_of_a_difference_under_any_link(shape):
    """With two rows the score is the difference of two gamma variates."""
    counts, y, none = np.array([3, 30]), np.array([5.0, 0.6]), np.empty((2, 0))
    first, second = (stats.gamma(shape * count, scale=1 / (shape * count)) for count in counts)
    exact = second.expect(lambda mean: first.sf(mean + 4.4) + first.cdf(mean - 4.4))
    for link in "log", "inverse":
        null = jaxglm.fit(none, y, jaxglm.Gamma(link, dispersion=1 / shape), freq_weights=counts)
        test = jaxglm.score_test(null, none, y, [1, 0], freq_weights=counts, saddlepoint=True)
        assert_allclose(test.pvalue, exact, rtol=0.02)


def test_it_changes_nothing_for_a_normal_score_and_follows_any_exponential_family():
    y, extra = simulate("Gaussian")[1], variants(20, frequency=0.05)
    tests = [
        jaxglm.score_test(jaxglm.fit(X, y, jaxglm.Gaussian()), X, y, extra, saddlepoint=flag) for flag in (False, True)
    ]
    assert_allclose(*tests, rtol=1e-7)
    families = BINOMIAL, jaxglm.ExponentialFamily(jax.nn.softplus)
    assert_allclose(
        *(jaxglm.score_test(jaxglm.fit(X, Y, f), X, Y, extra, saddlepoint=True) for f in families), rtol=1e-4
    )
    with pytest.raises(ValueError, match="cumulant function"):
        jaxglm.score_test(jaxglm.fit(X, Y, jaxglm.QuasiBinomial()), X, Y, extra, saddlepoint=True)


def test_at_the_edge_of_its_range_the_tail_is_the_chance_of_that_outcome():
    y, none = (np.arange(40) < 2) * 1.0, np.empty((40, 0))
    test = jaxglm.score_test(jaxglm.fit(none, y, BINOMIAL), none, y, y, saddlepoint=True)
    lower = stats.binom.sf(37, 38, 0.05)
    assert_allclose(test.log_pvalue, np.log(np.exp(special.xlogy([2, 38], [0.05, 0.95]).sum()) + lower), rtol=1e-2)
