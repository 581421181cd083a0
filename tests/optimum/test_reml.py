import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import R, jacobian

import jaxglm
from jaxglm import Differences, Estimate, Ridge, Status

PANEL = pd.DataFrame(R["panel"])
PENALTY = {"C(subject)": Ridge(Estimate()), "C(band)": Differences(Estimate(), 2)}
CASES = {
    "gaussian": ("real", jaxglm.Gaussian(), "w"),
    "probit": ("event", jaxglm.Binomial("probit"), None),
    "poisson": ("count", jaxglm.Poisson(), None),
    "quasipoisson": ("count", jaxglm.QuasiPoisson(), None),
    "gamma": ("amount", jaxglm.Gamma(), "w"),
    "tweedie": ("total", jaxglm.Tweedie(1.5), None),
    "negative_binomial": ("count", jaxglm.NegativeBinomial(), None),
    "beta": ("share", jaxglm.Beta(), None),
    "ordinal": ("rating", jaxglm.Ordinal(4), None),
}


def fit(y, family, table=PANEL, penalty=PENALTY, **options):
    return jaxglm.fit_formula(f"{y} ~ x + C(subject) + C(band)", table, family, penalty=penalty, **options)


def alphas(result):
    return [part.alpha for part in result.penalty.values()]


@pytest.mark.parametrize("name", CASES)
def test_it_matches_mgcv(name):
    (y, family, weights), expected = CASES[name], R["reml"][name]
    result = fit(y, family, weights=weights, cov="model")
    assert result.converged
    assert_allclose(alphas(result), expected["alphas"], rtol=1e-4)
    assert_allclose([result.coef[0], result.deviance], [expected["coef"], expected["deviance"]], rtol=1e-5)
    # mgcv's errors take the family's own numbers as known.
    if name not in ("beta", "ordinal"):
        assert_allclose([result.se[1], 240 - result.df_resid], [expected["se"], expected["edf"]], rtol=1e-4)


@given(st.integers(0, 2**32 - 1), st.floats(-6, 6))
def test_a_balanced_random_intercept_has_the_estimate_of_anova(seed, power):
    rng = np.random.default_rng(seed)
    y = (rng.normal(0, rng.choice([0, 0.5, 30]), (8, 1)) + rng.standard_normal((8, 5))) * 10**power
    table = {"y": y.ravel(), "g": np.arange(40) // 5}
    result = jaxglm.fit_formula("y ~ C(g)", table, jaxglm.Gaussian(), penalty=Ridge(Estimate()))
    credibility = max(1 - y.var(1, ddof=1).mean() / (5 * y.mean(1).var(ddof=1)), 0)
    assert result.converged
    assert_allclose(result.coef, credibility * (y.mean(1) - y.mean()), atol=1e-5 * y.std())


def test_an_infinite_strength_converges_to_its_limit():
    # The subjects and the bands all have the same residuals, so neither a level nor a bend is needed.
    table = pd.DataFrame(
        {"subject": np.arange(120) // 24, "band": np.arange(120) // 2 % 12, "x": np.cos(np.arange(120))}
    )
    table["y"] = table.band + np.tile([-1, 1], 60)
    result, limit = fit("y", jaxglm.Gaussian(), table), jaxglm.fit_formula("y ~ x + band", table, jaxglm.Gaussian())
    assert result.converged and min(alphas(result)) > 1e6
    # At 1e9 times the data's curvature, the rounding of coefficients up to 11 is worth 2e-6.
    assert_allclose(result.predict(table), limit.predict(table), atol=1e-5)
    assert_allclose(result.df_resid, limit.df_resid, atol=1e-5)


def test_the_penalty_that_comes_back_gives_the_same_fit():
    result = fit("count", jaxglm.Poisson(), penalty=PENALTY | {"x": Ridge(0.1)})
    again = fit("count", jaxglm.Poisson(), penalty=result.penalty)
    assert_allclose([*again.params, again.aic], [*result.params, result.aic], atol=1e-6)
    assert repr(again.penalty) == repr(result.penalty) and "0.1 for x" in str(result.summary())


def test_a_matrix_s_rank_is_found_and_a_fixed_strength_counts():
    best = fit("real", jaxglm.Gaussian())
    penalty = best.penalty | {"C(band)": jaxglm.Quadratic(Estimate(1e9), jaxglm.difference_matrix(12, 2))}
    assert_allclose(alphas(fit("real", jaxglm.Gaussian(), penalty=penalty)), alphas(best), rtol=1e-5)


def test_bounds_hold_a_strength():
    penalty = {"C(subject)": Ridge(Estimate(bounds=(1, None))), "C(band)": Differences(Estimate(bounds=(0, 1e-5)))}
    assert_allclose(alphas(fit("count", jaxglm.Poisson(), penalty=penalty)), [1, 1e-5])


def test_frequency_weights_are_repeated_rows():
    repeated = PANEL.loc[PANEL.index.repeat(PANEL.w)]
    counted = fit("amount", jaxglm.Gamma(), freq_weights="w")
    assert_allclose(alphas(counted), alphas(fit("amount", jaxglm.Gamma(), repeated)), rtol=1e-5)


def test_a_strength_that_vanishes_on_separated_data_is_reported():
    with pytest.warns(jaxglm.FitWarning, match="Diverging: x0"):
        result = jaxglm.fit(PANEL.x.to_numpy(), PANEL.x > 0, jaxglm.Binomial(), penalty=Ridge(Estimate()))
    assert result.status == Status.SEPARATED


@pytest.mark.parametrize(
    ("options", "words"),
    [({"penalty": PENALTY | {"x": jaxglm.Lasso(0.1)}}, "ℓ₁"), ({"monotone": {"C(band)": "increasing"}}, "REML")],
)
def test_it_is_refused_where_it_does_not_hold(options, words):
    with pytest.raises(ValueError, match=words):
        fit("count", jaxglm.Poisson(), **options)


X = np.c_[PANEL.x, np.eye(12)[PANEL.band - 1][:, :5]]


def test_each_model_of_a_batch_has_its_own_strength(route):
    Y, penalty = PANEL[["count", "rating"]].to_numpy().T, Ridge(Estimate())
    expected = [jaxglm.fit(X, y, jaxglm.Poisson(), penalty=penalty).penalty.alpha for y in Y]
    assert_allclose(jaxglm.fit_many(X, Y, jaxglm.Poisson(), penalty=penalty).penalty.alpha, expected, rtol=1e-6)


@pytest.mark.slow
def test_the_strength_can_be_differentiated(x64):
    def total(t):
        result = jaxglm.fit(
            X + t * X**2, PANEL.amount.to_numpy() + t, jaxglm.Gamma(), penalty=Ridge(Estimate()), cov="model"
        )
        return 100 * result.penalty.alpha + result.params[1] + result.se[1] + result.df_resid

    assert_allclose(jax.jit(jax.grad(total))(0.0), jacobian(total, np.zeros(1))[0], rtol=1e-3)
