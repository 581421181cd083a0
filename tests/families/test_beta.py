import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import R, with_ones
from scipy import optimize, special, stats
from statsmodels.othermod.betareg import BetaModel

import jaxglm

X, Y = np.array(R["panel"]["x"]), np.array(R["panel"]["share"])


def test_it_matches_statsmodels():
    result, peer = jaxglm.fit(X, Y, jaxglm.Beta()), BetaModel(Y, with_ones(X)).fit(method="newton", disp=False)
    precision = result.family.precision
    assert_allclose([*result.params, np.log(precision)], peer.params, rtol=1e-7)
    assert_allclose([*result.se, *result.family_se / precision], peer.bse, rtol=1e-5)
    assert_allclose([result.aic, result.df_resid], [peer.aic, len(Y) - 3])

    def best(y):
        def cost(mean):
            return -stats.beta.logpdf(y, mean * precision, (1 - mean) * precision)

        return -optimize.minimize_scalar(cost, bounds=(0, 1), options={"xatol": 1e-9}).fun

    likelihoods = result.family.log_prob(result.predict(X[:9], kind="linear"), Y[:9])
    assert_allclose(jaxglm.deviance(result, X[:9], Y[:9]), 2 * (sum(map(best, Y[:9])) - likelihoods.sum()))


@pytest.mark.parametrize("precision", [0.01, 3, 1e12])
def test_the_density_keeps_its_digits_at_any_precision(precision):
    with mpmath.workdps(50):
        a, b, y = mpmath.mpf(precision) / 2, mpmath.mpf(precision) / 2, mpmath.mpf(0.500001)
        expected = (a - 1) * mpmath.log(y) + (b - 1) * mpmath.log(1 - y) - mpmath.log(mpmath.beta(a, b))
    assert_allclose(jaxglm.Beta(precision).log_prob(0.0, 0.500001), float(expected), rtol=1e-9)


def test_samples_have_its_moments():
    family, mean = jaxglm.Beta(4.0), special.expit(1)
    samples = family.sample(0, np.ones(20_000))
    assert_allclose([samples.mean(), samples.var()], [mean, mean * (1 - mean) / 5], rtol=0.04)
    assert_allclose(family.variance(1.0), mean * (1 - mean) / 5)


@pytest.mark.parametrize("end", [0, 1])
def test_a_share_of_exactly_0_or_1_is_refused(end):
    with pytest.raises(ValueError, match=r"row 3, but for Beta it must be strictly between 0 and 1"):
        jaxglm.fit(X, np.where(np.arange(len(Y)) == 3, end, Y), jaxglm.Beta())


@given(st.floats(-1, 1), st.floats(0.1, 1))
def test_an_exact_fit_has_no_finite_precision(intercept, slope):
    with pytest.warns(jaxglm.FitWarning, match="Diverging in the family: precision"):
        result = jaxglm.fit(X, special.expit(intercept + slope * X), jaxglm.Beta())
    assert_allclose(result.params, [intercept, slope], atol=1e-9)


def test_weights_are_refused_unless_they_only_leave_rows_out():
    counts = np.arange(len(Y)) % 3
    with pytest.raises(ValueError, match="pass freq_weights"):
        jaxglm.fit(X, Y, jaxglm.Beta(), weights=counts)
    assert_allclose(
        jaxglm.fit(X, Y, jaxglm.Beta(), weights=counts > 0).se,
        jaxglm.fit(X[counts > 0], Y[counts > 0], jaxglm.Beta()).se,
    )
    estimator = jaxglm.sklearn.GLMRegressor(jaxglm.Beta()).fit(X[:, None], Y, counts)
    assert_allclose(estimator.result_.se, jaxglm.fit(X.repeat(counts), Y.repeat(counts), jaxglm.Beta()).se, rtol=1e-6)
