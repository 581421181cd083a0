import pickle

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import simulate, with_ones
from sklearn.linear_model import Lasso, lasso_path

import jaxglm

plt.switch_backend("agg")
X, Y = simulate("Gaussian", n=60, p=10)
Y += 2 * X[:, 0]
GAUSSIAN = jaxglm.Gaussian()


def test_a_default_path_starts_where_the_first_column_enters_and_grows_its_working_set():
    X, y = simulate("Gaussian", n=160, p=400)
    path, centred = jaxglm.fit_path(X, y, GAUSSIAN), X - X.mean(0)
    assert_allclose(path.alphas, np.abs(centred.T @ y).max() / 160 * np.geomspace(1, 0.01, 100))
    assert not path.coef[0].any() and path.coef[1].any() and np.count_nonzero(path.coef[-1]) > 128
    assert_allclose(path.coef, lasso_path(centred, y, alphas=path.alphas, tol=1e-12, max_iter=10**6)[1].T, atol=1e-5)
    assert_allclose(path.deviance, ((y - path.predict(X)) ** 2).sum(1))


def test_a_spline_path_runs_from_nearly_constant_to_nearly_free():
    basis = np.maximum(1 - np.abs(9 * np.linspace(0, 1, 60)[:, None] - np.arange(10)), 0)  # its columns sum to 1
    matrix = jaxglm.difference_matrix(10)
    with pytest.warns(jaxglm.FitWarning, match="12 of 12 models have aliased"):
        path = jaxglm.fit_path(basis, Y, GAUSSIAN, penalty=jaxglm.Quadratic(matrix=matrix), alphas=12)
    hats = np.array([basis @ np.linalg.solve(basis.T @ basis + 60 * alpha * matrix, basis.T) for alpha in path.alphas])
    assert_allclose(path.predict(basis), hats @ Y, atol=1e-8)
    assert_allclose(60 - path.df_resid, np.trace(hats, axis1=1, axis2=2), atol=1e-8)
    assert path.df_resid[0] > 58.9 and path.df_resid[-1] < 50.1


def cross_validate(**options):
    return jaxglm.fit_cv(
        X, Y, GAUSSIAN, penalty=jaxglm.Lasso(standardize=True), **{"alphas": [0.02, 1, 0.001, 0.2]} | options
    )


def test_cross_validation_equals_a_loop_that_standardises_within_each_fold():
    labels = np.array(list("abc"))[np.arange(60) // 25]
    cv, errors = cross_validate(folds=labels), np.empty((60, 4))
    for label in "abc":
        held, scale = labels == label, X[labels != label].std(0)
        for j, alpha in enumerate(cv.alphas):
            model = Lasso(alpha, tol=1e-12).fit(X[~held] / scale, Y[~held])
            errors[held, j] = (Y[held] - model.predict(X[held] / scale)) ** 2
    by_fold = np.array([errors[labels == label].mean(0) for label in labels])
    assert_allclose([cv.mean_deviance, cv.se_deviance], [errors.mean(0), by_fold.std(0) / np.sqrt(2)], rtol=1e-5)
    assert cv.alpha_min == cv.alphas[errors.mean(0).argmin()] == cv.best.alphas <= cv.alpha_1se
    assert_allclose(
        with_ones(X) @ cv.best.params,
        Lasso(cv.alpha_min, tol=1e-12).fit(X / X.std(0), Y).predict(X / X.std(0)),
        atol=1e-6,
    )
    assert pickle.loads(pickle.dumps(cv)).best.deviance == cv.best.deviance

    order = np.argsort(cv.alphas)
    assert_allclose(jaxglm.plot.cross_validation(cv).axes[0].lines[0].get_ydata(), cv.mean_deviance[order])
    strongest = np.abs(cv.path.coef).max(0).argmax()
    assert_allclose(jaxglm.plot.path(cv.path).axes[0].lines[0].get_ydata(), cv.path.coef[order, strongest])
    plt.close("all")


def test_random_folds_follow_the_seed_and_the_grids_end_is_reported():
    with pytest.warns(jaxglm.FitWarning, match="smallest on the grid"):
        first, again, other = (cross_validate(alphas=[2, 1.5, 1, 0.5], seed=seed).mean_deviance for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"folds": 61}, "no fold is empty"),
        ({"folds": np.zeros(60)}, "only one label"),
        ({"folds": np.arange(59)}, "each of the 60 rows"),
        ({"folds": np.arange(60) % 3, "weights": np.arange(60) % 3}, "Fold 0 is empty"),
        ({"alphas": [0.1, -1]}, "positive"),
        ({"alphas": 0.1}, "vector"),
    ],
)
def test_bad_folds_and_strengths_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        cross_validate(**options)


@pytest.mark.slow
def test_a_path_runs_under_jit_and_grad(x64):
    def total(y):
        return jaxglm.fit_path(X, y, GAUSSIAN, alphas=[0.1, 0.5]).params[0, 1]

    value, slopes = jax.jit(jax.value_and_grad(total))(Y)
    expected = Lasso(0.1, tol=1e-12).fit(X, Y).coef_
    assert_allclose(value, expected[0], rtol=1e-6)
    assert_allclose(slopes, np.linalg.pinv(with_ones(X[:, expected != 0]))[1], atol=1e-8)


@pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
def test_the_repeats_of_a_row_are_shared_out_as_rows_of_their_own_would_be():
    """Held out whole, each of these six rows would be predicted from its neighbours alone."""
    x, y, counts = np.eye(3)[[0, 0, 1, 1, 2, 2]], [0, 2, 3, 5, 8, 10], np.full(6, 400)
    cv = jaxglm.fit_cv(x, y, GAUSSIAN, freq_weights=counts, alphas=[10, 1e-6], folds=8)
    assert_allclose(cv.mean_deviance, [np.var(y), 1], rtol=0.01)
    assert (cv.mean_deviance > [np.var(y), 1]).all()
