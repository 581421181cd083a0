"""Factorisations, quadratic forms and the BFGS inverse, against NumPy's dense matrices."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

from jaxglm.algebra import DenseFactorisation, QuadraticForm
from jaxglm.algebra.bfgs import HISTORY, History

SEEDS = st.integers(0, 2**16)


def definite(rng, size):
    return (factor := rng.standard_normal((size, size + 3))) @ factor.T


@given(SEEDS, st.integers(2, 9))
def test_a_factorisation_answers_for_the_free_coefficients(seed, size):
    rng = np.random.default_rng(seed)
    matrix, free, vectors = definite(rng, size), np.arange(size) != seed % (size + 1), rng.standard_normal((size, 3))
    own, block, inverse = DenseFactorisation.of(matrix, free), matrix[np.ix_(free, free)], np.zeros((size, size))
    inverse[np.ix_(free, free)] = np.linalg.inv(block)
    assert_allclose(own.solve(vectors), inverse @ vectors, atol=1e-9)
    assert_allclose((own.whiten(vectors) ** 2).sum(0), (vectors * (inverse @ vectors)).sum(0))
    assert_allclose(own.scaled(np.float64(4)).inverse(), inverse / 4, atol=1e-9)
    assert_allclose(own.inverse_diagonal(), inverse.diagonal())
    assert_allclose(own.inverse_pivots()[free], np.linalg.cholesky(block).diagonal() ** -2)
    assert_allclose(own.log_determinant(), np.linalg.slogdet(block)[1])
    assert list(own.moving()) == list(free)


@given(SEEDS, st.integers(1, 3))
def test_a_quadratic_form_is_its_matrix(seed, width):
    rng = np.random.default_rng(seed)
    ridge, units, blocks = rng.random(9), rng.random(9), (definite(rng, 3), definite(rng, 2))
    form = QuadraticForm(ridge) + QuadraticForm.of_block(blocks[0], 1, 9) + QuadraticForm.of_block(blocks[1], 6, 9)
    matrix = np.diag(ridge) + block_diag(0, blocks[0], 0, 0, blocks[1], 0)
    theta, index = rng.standard_normal((9, width)), np.sort(rng.choice(9, 5, replace=False))
    assert_allclose(form.matrix(width), np.kron(matrix, np.eye(width)))
    assert_allclose(form.scaled(3).times(theta), 3 * matrix @ theta)
    assert_allclose(form.in_units(units).diagonal(), matrix.diagonal() * units**2)
    assert_allclose(form.take(index).matrix(), matrix[np.ix_(index, index)])
    assert list(np.flatnonzero(form.coupled())) == [1, 2, 3, 6, 7]


@given(SEEDS, st.integers(1, 2 * HISTORY))
def test_the_history_gives_the_bfgs_inverse_of_its_latest_steps(seed, count):
    rng = np.random.default_rng(seed)
    hessian, steps, gradient = definite(rng, 6), rng.standard_normal((count, 6)), rng.standard_normal(6)
    history = History.empty(gradient)
    for step in steps:
        history = history.added(step, hessian @ step)
    inverse = 0.3 * np.eye(6)
    for step in steps[-HISTORY:]:
        curvature = step @ hessian @ step
        projection = np.eye(6) - np.outer(step, hessian @ step) / curvature
        inverse = projection @ inverse @ projection.T + np.outer(step, step) / curvature
    assert_allclose(history.solve(gradient, 0.3), inverse @ gradient, atol=1e-9)
