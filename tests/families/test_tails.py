"""Values and first two derivatives of the log-probability against mpmath, far into the tails."""

import jax
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxglm

mp.mp.dps = 400
WIDE = [-200, -40, -9, -4.1, -3.9, -1.7, -1e-3, 0, 0.3, 2, 4.1, 9, 40, 200]
BINOMIAL = {
    "logit": (lambda e: 1 / (1 + mp.exp(-e)), lambda e: 1 / (1 + mp.exp(e)), WIDE),
    "probit": (mp.ncdf, lambda e: mp.ncdf(-e), [-900, *WIDE[1:-2], 30]),
    "cloglog": (lambda e: -mp.expm1(-mp.exp(e)), lambda e: mp.exp(-mp.exp(e)), [*WIDE[:-3], 6]),
    "cauchit": (lambda e: mp.atan(e) / mp.pi + 0.5, lambda e: 0.5 - mp.atan(e) / mp.pi, [-1e9, *WIDE, 1e9]),
    "log": (mp.exp, lambda e: -mp.expm1(e), [-200, -40, -0.7, -0.6, -1e-9]),
}


def assert_derivatives(family, y, etas, exact, dtype=np.float64):
    def three(eta):
        first = jax.grad(family.log_prob)
        return family.log_prob(eta, y), first(eta, y), jax.grad(first)(eta, y)

    etas = np.array(etas, dtype)
    with jax.enable_x64(dtype == np.float64):
        ours = np.array(jax.jit(jax.vmap(three))(etas))
    expected = [[float(mp.diff(exact, mp.mpf(float(eta)), k, h=mp.mpf(10) ** -40)) for eta in etas] for k in range(3)]
    if dtype == np.float64:
        assert_allclose(family.log_prob(etas, y), expected[0], rtol=1e-11, atol=1e-280, err_msg="on the host")
    assert_allclose(
        ours, expected, rtol=1e-11 if dtype == np.float64 else 2e-4, atol=1e-280 if dtype == np.float64 else 1e-36
    )


@pytest.mark.parametrize("y", [0, 1])
@pytest.mark.parametrize("link", BINOMIAL)
def test_binomial_tails(link, y):
    success, failure, etas = BINOMIAL[link]
    assert_derivatives(jaxglm.Binomial(link), y, etas, lambda e: mp.log((success if y else failure)(e)))


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_binomial_tails_in_float32(link):
    etas = [-60, -12, -4.1, -3.9, -1, 0, 1, 3]
    assert_derivatives(jaxglm.Binomial(link), 1, etas, lambda e: mp.log(BINOMIAL[link][0](e)), np.float32)


def test_a_certain_outcome_has_zero_derivatives_where_its_complement_overflows():
    assert_derivatives(jaxglm.Binomial("cloglog"), 1, [900.0], lambda e: mp.mpf(0))


@pytest.mark.parametrize("y", [0, 3, 1e10])
def test_poisson_tails(y):
    assert_derivatives(jaxglm.Poisson(), y, WIDE, lambda e: y * e - mp.exp(e) - mp.loggamma(y + 1))


def test_softplus_tails():
    def exact(e):
        return 3 * mp.log(mean := mp.log1p(mp.exp(e))) - mean - mp.log(6)

    assert_derivatives(jaxglm.Poisson("softplus"), 3, [-900, *WIDE[2:], 900], exact)


@pytest.mark.parametrize("a, y", [(1e-12, 4), (0.7, 0), (0.7, 4), (50.0, 1e6)])
@pytest.mark.slow
def test_negative_binomial_tails(a, y):
    def exact(e):
        r = 1 / mp.mpf(a)
        choose = mp.loggamma(y + r) - mp.loggamma(r) - mp.loggamma(y + 1)
        return choose + y * (e - mp.log(r + mp.exp(e))) - r * mp.log1p(mp.exp(e) / r)

    assert_derivatives(jaxglm.NegativeBinomial(a), y, WIDE, exact)


def test_gamma_tails():
    assert_derivatives(jaxglm.Gamma(dispersion=0.5), 2.5, WIDE, lambda e: mp.log(10) - 2 * e - 5 * mp.exp(-e))


def test_a_nearly_certain_class_keeps_its_distance_from_one(x64):
    eta = np.array([0.0, 60.0, 1.0])
    rest = np.exp(-60) + np.exp(-59)
    assert_allclose(jaxglm.Multinomial(3).log_prob(eta, 1), -rest, rtol=1e-12)
    assert_allclose(jax.hessian(jaxglm.Multinomial(3).log_prob)(eta, 1)[1, 1], -rest, rtol=1e-12)
