"""Sparse matrices and factors give the fits of their dense twins, and never become them."""

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from routes import forced_to_compile
from scipy import sparse

import jaxglm

rng = np.random.default_rng(0)
N = 600
FRAME = pd.DataFrame(
    {
        "x": rng.normal(2000, 1, N),
        "a": rng.choice(list("abcdefghijklmnop"), N),
        "b": rng.choice(["u", "v", "w", "z"], N),
    }
)
DUMMIES = pd.get_dummies(FRAME, drop_first=True).to_numpy(float)
Y = rng.poisson(np.exp(0.5 + 0.3 * (FRAME.x - 2000) + 0.5 * (FRAME.a == "c"))).astype(float)
HOLDINGS = {"factors": FRAME, "sparse": sparse.csr_array(DUMMIES)}
POISSON = jaxglm.Poisson()
each_design = pytest.mark.parametrize("X", HOLDINGS.values(), ids=HOLDINGS)


@each_design
def test_a_fit_and_its_diagnostics_equal_statsmodels(X):
    result = jaxglm.fit(X, Y, POISSON)
    expected = sm.GLM(Y, sm.add_constant(DUMMIES), sm.families.Poisson()).fit(tol=1e-13)
    assert_allclose(result.params, expected.params, rtol=1e-6)
    assert_allclose(result.se, expected.bse, rtol=1e-5)
    assert_allclose(result.predict(X), expected.fittedvalues, rtol=1e-7)
    assert_allclose(result.predict_se(X), expected.get_prediction().se_mean, rtol=1e-5)
    assert_allclose(jaxglm.leverage(result, X, Y), expected.get_influence().hat_matrix_diag, rtol=1e-5)


@each_design
def test_clusters_that_straddle_blocks_of_rows_equal_the_formula(X, monkeypatch, route):
    monkeypatch.setattr("jaxglm.algebra.designs.Design.block_size", lambda self, width=0: 64)
    clusters = np.random.default_rng(1).zipf(1.5, N) % 90
    result = jaxglm.fit(X, Y, POISSON, cov="cluster", clusters=clusters)
    Z, mean = np.c_[np.ones(N), DUMMIES - DUMMIES.mean(0)], result.predict(X)
    totals = pd.DataFrame(Z * (Y - mean)[:, None]).groupby(clusters).sum().to_numpy()
    half = np.linalg.solve(Z.T * mean @ Z, totals.T)
    assert_allclose(result.se[1:] ** 2, (half**2).sum(1)[1:] * len(totals) / (len(totals) - 1), rtol=1e-6)


def test_a_ridge_with_many_levels_reaches_its_optimum_with_few_factorisations(route):
    frame = FRAME.assign(c=np.arange(N) % 150).astype({"c": "category"})
    result, X = jaxglm.fit(frame, Y, POISSON, penalty=jaxglm.Ridge(0.05)), pd.get_dummies(frame).to_numpy(float)
    assert_allclose((Y - result.predict(frame)) @ (X - X.mean(0)) / N, 0.05 * result.coef, atol=1e-11)
    assert result.n_iter == 1


def test_a_model_of_dense_rows_predicts_sparse_ones_in_any_format():
    result = jaxglm.fit(DUMMIES, Y, POISSON)
    rows = DUMMIES.copy()
    rows[::2, 0], rows[1] = 0, 0
    # Each entry is split in two, as a matrix that was built from events holds them.
    coo = sparse.coo_matrix(rows / 2)
    doubled = sparse.coo_matrix((np.tile(coo.data, 2), (np.tile(coo.row, 2), np.tile(coo.col, 2))), rows.shape)
    for X in doubled, sparse.lil_matrix(rows), sparse.dok_array(rows):
        assert_allclose(result.predict(X, kind="linear"), result.intercept + rows @ result.coef, atol=1e-9)
    assert doubled.nnz == 2 * coo.nnz


def test_a_bad_entry_of_a_sparse_matrix_is_named():
    X = DUMMIES.copy()
    X[tuple(place := np.argwhere(X == 1)[40])] = np.nan
    with pytest.raises(ValueError, match=f"nan in column {place[1]} of row {place[0]}"):
        jaxglm.fit(sparse.csr_array(X), Y, POISSON)


@each_design
def test_a_level_without_events_diverges_and_a_nested_one_is_aliased(X):
    y, nested = Y * (FRAME.a != "d"), FRAME.a.isin(["a", "b"]).astype(float)
    X = X.assign(nested=nested) if X is FRAME else sparse.hstack([X, nested.to_numpy()[:, None]])
    with pytest.warns(jaxglm.FitWarning, match=r"Diverging: (a\[T.d\]|x3)\. Aliased: (nested|x19)\."):
        result = jaxglm.fit(X, y, POISSON)
    kept = FRAME.a != "d"
    expected = sm.GLM(y[kept], sm.add_constant(np.delete(DUMMIES, 3, 1))[kept], sm.families.Poisson()).fit(tol=1e-13)
    assert_allclose(np.delete(result.params, [4, 20]), expected.params, rtol=1e-6)
    assert_array_equal(np.isnan(result.predict_se(X)), ~kept)


@pytest.mark.parametrize("kind", ["factors", "sparse"])
def test_a_lasso_path_meets_the_optimality_conditions_with_a_small_working_set(kind, route):
    frame = FRAME.assign(c=np.random.default_rng(2).integers(0, 300, N)).astype({"c": "category"})
    X = pd.get_dummies(frame).to_numpy(float)
    held, penalty = frame if kind == "factors" else sparse.csr_array(X), jaxglm.Lasso(standardize=True)
    path = jaxglm.fit_path(held, Y, POISSON, penalty=penalty, alphas=[0.2, 0.12, 0.03])
    slopes = (Y - np.exp(path.intercept[:, None] + path.coef @ X.T)) @ X / N / X.std(0) / path.alphas[:, None]
    assert_allclose(slopes[path.coef != 0], np.sign(path.coef[path.coef != 0]), atol=1e-4)
    assert np.abs(slopes).max() < 1 + 1e-4
    assert (path.coef[0] != 0).sum() < 20 and (path.coef[-1] != 0).sum() > 128


@pytest.mark.slow
@each_design
def test_batches_and_minibatches_equal_single_fits(X):
    responses = np.stack([Y, Y[::-1]])
    expected = [sm.GLM(y, sm.add_constant(DUMMIES), sm.families.Poisson()).fit().params for y in responses]
    with forced_to_compile():
        assert_allclose(jaxglm.fit_many(X, responses, POISSON).params, expected, rtol=1e-5)
    assert_allclose(jaxglm.fit(X, Y, POISSON, solver=jaxglm.StochasticGradient()).params, expected[0], atol=1e-3)


@pytest.mark.slow
@each_design
def test_derivatives_through_a_fit_equal_finite_differences(X, x64):
    def summary(scale):
        result = jaxglm.fit(X, Y, POISSON, weights=1 + scale * (np.arange(N) % 3), cov="HC0")
        return result.coef.sum() + result.se[1:].sum()

    both = jax.jit(jax.value_and_grad(summary))
    assert_allclose(both(0.5)[1], (both(0.5001)[0] - both(0.4999)[0]) / 2e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["factors", "sparse"])
def test_all_scratch_is_less_than_a_quarter_of_the_dense_design(kind, optimised):
    n, levels = 200_000, 1_000
    codes = np.arange(n) % levels
    X = (
        pd.Series(codes, dtype="category")
        if kind == "factors"
        else sparse.csr_array((np.ones(n), (np.arange(n), codes)))
    )

    def everything(y):
        result = jaxglm.fit(X, y, POISSON, intercept=False, cov="cluster", clusters=codes // 3)
        return result.se, result.predict_se(X), jaxglm.fit(X, y, POISSON, penalty=jaxglm.Lasso()).params

    compiled = jax.jit(everything).lower(np.ones(n, np.float32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < n * levels * 4 / 4
