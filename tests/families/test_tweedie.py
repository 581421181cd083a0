"""A Tweedie's likelihood is at the dispersion that maximises it, and so can find the power."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import R, jacobian, with_ones
from scipy import optimize, signal, special, stats

import jaxglm
from jaxglm import Estimate, Tweedie


def claims(n, power=1.6, dispersion=3.0, seed=0):
    """X, the amounts for each unit of exposure, and the exposures."""
    rng = np.random.default_rng(seed)
    X, exposure = rng.standard_normal((n, 2)), rng.uniform(0.2, 1, n)
    mean, own = np.exp(0.4 * X[:, 0]), dispersion / exposure
    counts = rng.poisson(mean ** (2 - power) / (own * (2 - power)))
    return X, rng.gamma(counts * (2 - power) / (power - 1), own * (power - 1) * mean ** (power - 1)), exposure


def log_density(y, mean, power, dispersion):
    """As the sum over the number of claims."""
    j, rate = np.arange(1, 250)[:, None], mean ** (2 - power) / (dispersion * (2 - power))
    scale = dispersion * (power - 1) * mean ** (power - 1)
    terms = stats.poisson.logpmf(j, rate) + stats.gamma.logpdf(y + (y == 0), j * (2 - power) / (power - 1), scale=scale)
    return np.where(y == 0, -rate, special.logsumexp(terms, 0))


X, Y, EXPOSURE = claims(300)


@given(st.integers(0, 1_000), st.floats(1.15, 1.9), st.floats(-1.5, 1.5), st.floats(-8, 8))
def test_the_likelihood_is_the_greatest_over_the_dispersion_in_any_units(seed, power, log_dispersion, digits):
    X, y, exposure = claims(80, power, np.exp(log_dispersion), seed)
    result, unit = jaxglm.fit(X, y * 10**digits, Tweedie(power), weights=exposure), 10**digits
    mean = result.predict(X) / unit

    def cost(u):
        return -log_density(y, mean, power, np.exp(u) / exposure).sum()

    best = optimize.minimize_scalar(cost, bounds=(log_dispersion - 1, log_dispersion + 1), options={"xatol": 1e-8})
    assert_allclose(result.ml_dispersion, np.exp(best.x) * unit ** (2 - power), rtol=1e-5)
    assert_allclose(result.log_likelihood, -best.fun - (y > 0).sum() * np.log(unit), atol=1e-7)
    assert_allclose(result.dispersion, np.sum(exposure * (y - mean) ** 2 / mean**power) / 77 * unit ** (2 - power))


def test_at_power_two_it_is_the_gamma_s_own_estimate():
    y = np.random.default_rng(0).gamma(0.7, 3, 200)
    shape, _, scale = stats.gamma.fit(y, floc=0)
    result = jaxglm.fit(np.empty((200, 0)), y, Tweedie(2))
    expected = 1 / shape, stats.gamma.logpdf(y, shape, scale=scale).sum()
    assert_allclose([result.ml_dispersion, result.log_likelihood], expected, rtol=1e-6)


def test_simulations_have_as_many_claims_as_the_data_though_their_sizes_are_too_skewed():
    rng = np.random.default_rng(0)
    y, none = (rng.random(20_000) < 0.1) * rng.lognormal(7, 1.5, 20_000), np.empty((20_000, 0))
    result = jaxglm.fit(none, y, Tweedie(Estimate()))
    assert result.dispersion > 2 * result.ml_dispersion and "by maximum likelihood" in str(result.summary())
    assert_allclose(np.mean(result.simulate(0, none) > 0), np.mean(y > 0), rtol=0.1)


@pytest.mark.parametrize("dispersion", ["pearson", 2.5])
def test_the_power_maximises_the_likelihood_and_has_the_error_of_its_profile(dispersion, route):
    def rows(x):
        own = np.exp(x[4]) if dispersion == "pearson" else dispersion
        return log_density(Y, np.exp(with_ones(X) @ x[:3]), x[3], own / EXPOSURE)

    family = Tweedie(Estimate(), dispersion=dispersion)
    result, robust = (jaxglm.fit(X, Y, family, weights=EXPOSURE, cov=cov).check() for cov in ("model", "HC0"))
    found = np.r_[result.params, result.family.power, np.log(result.ml_dispersion)][: 4 + (dispersion == "pearson")]
    scores = jacobian(rows, found)
    assert_allclose(scores.sum(0), 0, atol=1e-3)
    assert_allclose([result.log_likelihood, result.aic], np.array([1, -2]) * rows(found).sum() + [0, 2 * len(found)])
    inverse = np.linalg.inv(-jacobian(lambda x: jacobian(rows, x).sum(0), found)[3:, 3:])
    assert_allclose(result.family_se, inverse[0, 0] ** 0.5, rtol=1e-4)
    assert_allclose(robust.family_se, np.linalg.norm(scores[:, 3:] @ inverse[0]), rtol=1e-4)
    known = jaxglm.fit(X, Y, Tweedie(result.family.power, dispersion=dispersion), weights=EXPOSURE)
    assert_allclose([result.params, result.se], [known.params, known.se], rtol=1e-5)


def test_tests_beside_an_estimated_power_are_at_pearson_s_dispersion():
    X, y, _ = claims(3_000)
    y = y * np.random.default_rng(1).lognormal(0, 1, 3_000)
    result = jaxglm.fit(X, y, Tweedie(Estimate()))
    known = jaxglm.fit(X, y, result.family)
    assert result.dispersion > 1.5 * result.ml_dispersion
    assert_allclose(jaxglm.drop1(result, X, y).statistic, jaxglm.drop1(known, X, y).statistic, rtol=0.05)


def test_the_power_stays_between_one_and_two_and_within_its_bounds():
    rng = np.random.default_rng(0)
    amounts = jaxglm.fit(X, rng.wald(1, 0.5, 300), Tweedie(Estimate())).check()
    bounded = jaxglm.fit(X, Y, Tweedie(Estimate(bounds=(1.2, 1.3)))).check()
    assert_allclose([amounts.family.power, bounded.family.power], [1.99, 1.3])
    assert amounts.family_at_bound.all() and np.isnan(amounts.family_se).all()
    with pytest.raises(ValueError, match="zero in every row"):
        jaxglm.fit(X, 0 * Y, Tweedie(Estimate()))


def test_beside_a_strength_the_power_is_mgcv_s():
    panel, expected = pd.DataFrame(R["panel"]), R["reml"]["power"]
    penalty = {"C(subject)": jaxglm.Ridge(Estimate())}
    result = jaxglm.fit_formula("total ~ x + C(subject)", panel, Tweedie(Estimate()), penalty=penalty).check()
    found = result.penalty["C(subject)"].alpha, result.family.power, result.coef[0]
    assert_allclose(found, [expected[name] for name in ("alpha", "power", "coef")], rtol=1e-4)


@pytest.mark.slow
def test_a_float32_batch_finds_the_same_powers():
    batch = np.array([claims(300, power)[1] for power in (1.2, 1.5, 1.9)])
    double, single = (jaxglm.fit_many(X, y, Tweedie(Estimate())).check() for y in (batch, jnp.asarray(batch)))
    assert_allclose(single.family.power, double.family.power, atol=1e-3)
    assert_allclose([single.ml_dispersion, single.log_likelihood], [double.ml_dispersion, double.log_likelihood], 2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("power", [1.5, Estimate()], ids=["given", "estimated"])
def test_its_numbers_have_their_derivatives(power, x64):
    def numbers(x):
        result = jaxglm.fit(X, Y * (1 + x[0] * EXPOSURE), Tweedie(power), weights=EXPOSURE ** (1 + x[1]))
        return jnp.stack([result.ml_dispersion, result.log_likelihood, result.family.power + result.family_se.sum()])

    assert_allclose(jax.jacrev(numbers)(np.zeros(2)), jacobian(numbers, np.zeros(2), 1e-3), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("power", [1.01, 1.02])
def test_near_power_one_the_highest_of_several_peaks_is_found(power, route):
    X, y, _ = claims(300, power, 0.3)
    y = np.random.default_rng(0).gamma(np.round(3 * y) * (2 - power) / (power - 1), power - 1)
    result = jaxglm.fit(X, y, Tweedie(power))
    curve = np.array([log_density(y, result.predict(X), power, x).sum() for x in np.geomspace(0.4, 3, 100)])
    assert len(signal.find_peaks(curve)[0]) > 1 and curve.max() <= result.log_likelihood < curve.max() + 10


def test_on_counts_the_highest_peak_is_at_claims_of_size_one():
    rng = np.random.default_rng(0)
    for mean in np.tile([0.5, 3], 30):
        y = np.r_[1.0, rng.poisson(mean, 14)]
        result = jaxglm.fit(np.empty((15, 0)), y, Tweedie(1.01))
        assert result.log_likelihood >= log_density(y, np.full(15, y.mean()), 1.01, 1.0).sum() - 1e-8
