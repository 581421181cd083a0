import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxglm

ETA = np.array([-0.7, 0.2, 1.5])
MU = np.exp(ETA)
CASES = {
    "Gaussian": (jaxglm.Gaussian(dispersion=2.0), stats.norm(ETA, np.sqrt(2))),
    "Binomial": (jaxglm.Binomial("probit"), stats.bernoulli(special.ndtr(ETA))),
    "Poisson": (jaxglm.Poisson(), stats.poisson(MU)),
    "Gamma": (jaxglm.Gamma(dispersion=0.25), stats.gamma(4, scale=MU / 4)),
    "InverseGaussian": (jaxglm.InverseGaussian(dispersion=0.2), stats.invgauss(0.2 * MU, scale=5)),
    "NegativeBinomial": (jaxglm.NegativeBinomial(0.5), stats.nbinom(2, 2 / (2 + MU))),
    "Tweedie 1": (jaxglm.Tweedie(1, dispersion=1), stats.poisson(MU)),
    "Tweedie 2": (jaxglm.Tweedie(2, dispersion=0.25), stats.gamma(4, scale=MU / 4)),
    "Tweedie 3": (jaxglm.Tweedie(3, dispersion=0.2), stats.invgauss(0.2 * MU, scale=5)),
}


def assert_moments(samples, mean, variance):
    assert_allclose((samples.mean(0) - mean) / np.sqrt(variance / len(samples)), 0, atol=4.5)
    assert_allclose(samples.var(0), variance, rtol=0.1)


@pytest.mark.parametrize("name", CASES)
def test_a_family_is_scipys_distribution(name):
    family, distribution = CASES[name]
    y = distribution.rvs((5, 3), random_state=0)
    log_density = distribution.logpdf if hasattr(distribution.dist, "pdf") else distribution.logpmf
    assert_allclose(family.log_prob(ETA, y), log_density(y), rtol=1e-12)
    assert_allclose(family.mean(ETA), distribution.mean(), rtol=1e-13)
    assert_allclose(family.variance(ETA), distribution.var(), rtol=1e-13)
    assert_moments(family.sample(0, np.tile(ETA, (40_000, 1))), distribution.mean(), distribution.var())


def test_huge_counts_are_drawn_with_the_right_spread():
    eta = np.log([2e4, 1e7, 1e12])
    assert_moments(jaxglm.Poisson().sample(0, np.tile(eta, (40_000, 1))), np.exp(eta), np.exp(eta))


def test_compound_poisson_samples_have_the_right_moments_and_zeros():
    samples = jaxglm.Tweedie(1.4, dispersion=2.0).sample(0, np.tile(ETA, (40_000, 1)))
    assert_moments(samples, MU, 2 * MU**1.4)
    assert_allclose((samples == 0).mean(0), np.exp(-(MU**0.6) / 1.2), atol=0.01)


@pytest.mark.parametrize("power, dispersion", [(1.05, 1.0), (1.5, 2.0), (1.5, 0.01), (1.95, 0.3)])
@pytest.mark.slow
def test_the_tweedie_density_is_its_series(power, dispersion):
    def exact(y, mean):
        rate, shape = mean ** (2 - power) / (dispersion * (2 - power)), (2 - power) / (power - 1)
        if y == 0:
            return -rate
        counts, scale = np.arange(1, 20_000), dispersion * (power - 1) * mean ** (power - 1)
        return special.logsumexp(
            stats.poisson.logpmf(counts, rate) + stats.gamma.logpdf(y, counts * shape, scale=scale)
        )

    y = np.array([0, 1e-3, 0.8, 3, 250])
    ours = jaxglm.Tweedie(power, dispersion=dispersion).log_prob(0.5, y)
    assert_allclose(ours, [exact(value, np.exp(0.5)) for value in y], rtol=1e-10)


def test_softmax_moments_and_samples():
    family, h = jaxglm.Multinomial(3), special.softmax(ETA)
    assert_allclose(family.mean(ETA), h)
    assert_allclose(family.variance(ETA), np.diag(h) - np.outer(h, h))
    assert_allclose(family.log_prob(ETA, [0, 1, 2]), np.log(h))
    assert_allclose(np.bincount(family.sample(0, np.tile(ETA, (40_000, 1))).astype(int)) / 40_000, h, atol=0.01)


def test_a_log_partition_gives_the_moments_and_a_base_the_density():
    family = jaxglm.ExponentialFamily(jnp.exp, log_base=lambda y: -jax.lax.lgamma(y + 1))
    assert_allclose([family.mean(ETA), family.variance(ETA)], [MU, MU])
    assert_allclose(family.log_prob(ETA, 3), stats.poisson.logpmf(3, MU))
    assert np.isnan(jaxglm.ExponentialFamily(jnp.exp).log_prob(ETA, 3)).all()
    assert_allclose(jaxglm.ExponentialFamily(jax.nn.logsumexp).mean(ETA), special.softmax(ETA))


def test_outside_the_support_has_probability_zero():
    assert jaxglm.Poisson().log_prob(0.0, -1) == -np.inf


@pytest.mark.parametrize(
    "make, cause",
    [
        (lambda: jaxglm.Poisson("lgo"), "Unknown link"),
        (lambda: jaxglm.Gamma(dispersion=0), "dispersion"),
        (lambda: jaxglm.Gamma(dispersion="mle"), "pearson"),
        (lambda: jaxglm.Tweedie(0.5), "power"),
        (lambda: jaxglm.NegativeBinomial(-1), "overdispersion"),
        (lambda: jaxglm.Multinomial(1), "n_classes"),
        (lambda: jaxglm.Ridge(-1), "alpha"),
        (lambda: jaxglm.Newton(max_iter=-1), "iterations"),
        (lambda: jaxglm.GradientDescent(0), "learning_rate"),
        (lambda: jaxglm.StochasticGradient(batch_size=0), "batch_size"),
    ],
)
def test_bad_settings_are_refused_where_they_are_written(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()
