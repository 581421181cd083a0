"""Units, conditioning, aliasing and float32. One shape serves most tests, so that they share a compiled program."""

import warnings

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import scoring_step, simulate, with_ones
from scipy import special

import jaxglm

pytestmark = pytest.mark.usefixtures("route")
N = 120
seeds = st.integers(0, 10_000)


def powers(low, high, size=3):
    return st.lists(st.floats(low, high), min_size=size, max_size=size).map(lambda x: 10.0 ** np.array(x))


def on(route, X):
    """Only a JAX array is fitted in float32."""
    return jnp.asarray(X) if route == "compiled" else X


def poisson(X, y, weights=1.0, offset=0.0, **options):
    return jaxglm.fit(X, y, jaxglm.Poisson(), weights=weights * np.ones(N), offset=offset * np.ones(N), **options)


@given(seeds, powers(-30, 30), powers(-2, 7))
def test_rescaling_and_shifting_columns_leaves_predictions_alone(seed, scales, shifts):
    X, y = simulate("Poisson", seed=seed)
    moved = (X + shifts) * scales
    result, plain = poisson(moved, y), poisson(X, y)
    assert_allclose(result.predict(moved, offset=0), plain.predict(X, offset=0), rtol=1e-7)
    assert_allclose(result.se[1:] * scales, plain.se[1:], rtol=1e-6)


@given(seeds, powers(-100, 100, 1))
def test_permuting_rows_and_scaling_weights_leaves_the_fit_alone(seed, factor):
    X, y = simulate("Poisson", seed=seed)
    rng = np.random.default_rng(seed)
    weights, order = rng.exponential(size=N), rng.permutation(N)
    result, plain = poisson(X[order], y[order], factor * weights[order]), poisson(X, y, weights)
    assert_allclose(result.params, plain.params, atol=1e-10)
    assert_allclose(result.se * np.sqrt(factor), plain.se, rtol=1e-6)


@given(seeds, powers(-40, 40, 1), st.floats(-300, 300))
def test_the_units_of_the_response_and_offset_move_only_the_intercept(seed, factor, level):
    X, y = simulate("Poisson", seed=seed)
    expected = poisson(X, y).params + np.array([np.log(factor[0]) - level, -level / 10, 0, 0])
    assert_allclose(poisson(X, factor * y, offset=level + level / 10 * X[:, 0]).params, expected, atol=1e-9)


def test_the_null_deviance_survives_an_offset_of_any_range():
    X, y = simulate("Poisson")
    offset = 60 * X[:, 0]
    mean = np.exp(offset) * y.sum() / np.exp(offset).sum()
    assert_allclose(poisson(X, y, offset=offset).null_deviance, 2 * special.xlogy(y, y / mean).sum())


@given(seeds, st.floats(0.1, 8), st.floats(0, 8), st.floats(0, 9))
def test_converged_means_that_an_independent_newton_step_is_negligible(seed, effect, group, closeness):
    rng = np.random.default_rng(seed)
    X = rng.standard_t(3, (N, 3))
    X[:, 0], X[:, 2] = rng.random(N) < 0.5, X[:, 1] + 10**-closeness * X[:, 2]
    y = rng.poisson(np.exp(1 + np.clip(effect * X[:, 1], -30, 8) + group * np.log(10) * X[:, 0]))
    result = poisson(X, y)
    step, se = scoring_step(X, y, result.params, lambda mean: mean, "log")
    noise = 1e-15 * 10**closeness * np.sqrt(result.deviance + 1) * 100
    assert np.abs(step / se).max() < 1e-4 + noise
    assert_allclose(result.se, se, rtol=1e-3)


def test_a_fit_that_rounding_stops_at_its_optimum_has_converged():
    """With nearly equal columns the bound on a step stays large, and in one fit of fifty the line search sticks."""
    for seed in range(300):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((N, 2)) @ [[1, 1], [0, 3e-9]]
        assert poisson(X, rng.poisson(np.exp(1 + X[:, 0] / 2))).converged


@pytest.mark.parametrize("degree, digits", [(5, 10), (10, 5)])
def test_an_ill_conditioned_polynomial_keeps_its_digits(degree, digits):
    x = np.linspace(-9, -3, 80)
    X, y = x[:, None] ** np.arange(1, degree + 1), np.sin(2 * x) + np.cos(50 * x) / 100
    with mp.workdps(80):
        design = mp.matrix(with_ones(X))
        inverse = (design.T * design) ** -1
        exact = inverse * design.T * mp.matrix(y)
        variance = mp.norm(design * exact - mp.matrix(y)) ** 2 / (80 - degree - 1)
        se = [float(mp.sqrt(variance * inverse[j, j])) for j in range(degree + 1)]
    result = jaxglm.fit(X, y, jaxglm.Gaussian())
    assert_allclose(result.params, [float(b) for b in exact], rtol=10.0**-digits)
    assert_allclose(result.se, se, rtol=1e-5)


@pytest.mark.parametrize(
    "third",
    [
        lambda X: X[:, 0],
        lambda X: 0.1 * X[:, 0] - 7e5 * X[:, 1] + 1e9,
        lambda X: np.array([float(f"{v:.15g}") for v in X[:, 0] / 3 + X[:, 1]]),
        lambda X: np.zeros(N),
        lambda X: np.full(N, 0.1),
        lambda X: np.arange(N) < 5,
    ],
    ids=["copy", "combination", "15 digits", "zeros", "constant", "only in absent rows"],
)
def test_the_later_of_dependent_columns_is_dropped(third):
    X, y = simulate("Poisson")
    X[:, 2], weights = third(X), np.arange(N) >= 5
    with pytest.warns(jaxglm.FitWarning, match="Aliased: x2"):
        result = poisson(X, y, weights)
    step, se = scoring_step(X[:, :2], y, result.params[:3], lambda mean: mean, "log", weights)
    assert result.converged and result.aliased.tolist() == [False, False, False, True]
    assert result.params[3] == 0 and np.isnan(result.se[3]) and result.df_resid == N - 5 - 3
    assert_allclose([step, result.se[:3]], [0 * step, se], rtol=1e-6, atol=1e-10)


def test_with_more_columns_than_rows_the_first_are_kept():
    X, y = simulate("Gaussian", n=40, p=70)
    X[:, 3] = X[:, 1] - X[:, 2]
    with pytest.warns(jaxglm.FitWarning):
        result = jaxglm.fit(X, y, jaxglm.Gaussian())
    assert np.flatnonzero(~result.aliased).tolist() == [j for j in range(41) if j != 4]
    assert_allclose(result.predict(X), y, atol=1e-9)
    assert result.df_resid == 0 and np.isnan(result.dispersion)


@pytest.mark.parametrize("start", [[700.0, 0, 0, 0], [-700.0, 0, 0, 0], [0, 1e6, -1e6, 1e300], [-6.0, 0, 0, 0]])
def test_a_far_start_finds_the_optimum(start):
    X, y = simulate("Poisson")
    assert_allclose(jaxglm.fit(X, y, jaxglm.Poisson(), start=start).params, poisson(X, y).params, atol=1e-10)


@given(seeds, st.floats(0, 13), st.floats(0, 3), st.floats(0, 3))
def test_float32_converges_to_what_it_can_resolve(route, seed, level, shift, closeness):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((N, 3))
    y = rng.poisson(np.exp(level + X[:, 0] / 2)).astype(np.float32)
    X = np.float32(np.c_[X[:, 0] + 10**shift, X[:, 1], X[:, 1] + 10**-closeness * X[:, 2]])
    single, double = poisson(on(route, X), y), poisson(X.astype(float), y)
    assert single.converged
    assert_allclose(single.predict(X, offset=0), double.predict(X, offset=0), rtol=1e-4)
    assert_allclose(single.se, double.se, rtol=5e-3)


def test_float32_keeps_its_digits_over_millions_of_rows(route):
    X, y = simulate("Poisson", p=1)
    result = jaxglm.fit(on(route, np.float32(X).repeat(25_000, 0)), y.repeat(25_000), jaxglm.Poisson())
    exact = jaxglm.fit(X, y, jaxglm.Poisson())
    assert_allclose(result.params, exact.params, rtol=1e-5)
    assert_allclose([*result.se * np.sqrt(25_000), result.deviance / 25_000], [*exact.se, exact.deviance], rtol=1e-4)


def test_host_timestamps_are_centred_before_they_are_rounded_to_float32():
    X, y = simulate("Poisson")
    stamps = 1.75e12 + X
    predictions = jax.jit(lambda y: jaxglm.fit(stamps, y, jaxglm.Poisson()).predict(stamps[:5]))(jnp.asarray(y))
    with warnings.catch_warnings(action="error"):
        assert_allclose(predictions, poisson(stamps, y).predict(stamps[:5], offset=0), rtol=1e-4)
