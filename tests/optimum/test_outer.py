"""The numbers of a family of the user's own, by maximum likelihood."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.scipy.special import gammaln
from numpy.testing import assert_allclose
from oracles import jacobian, simulate, with_ones, zero_inflated
from routes import compilations
from scipy import special, stats

import jaxglm
from jaxglm import CustomFamily, Estimate, Status

X, COUNTS = simulate("Poisson", n=300)
INFLATED = COUNTS * (np.random.default_rng(1).random(300) > 0.3)
#: These have fewer zeros than a Poisson's.
EVEN = np.random.default_rng(2).binomial(3, 0.6, 300)
REAL = simulate("Gaussian", n=300)[1]
ZIP = CustomFamily(zero_inflated, args=(Estimate(0.0),))
POSITIVE = Estimate(bounds=(0, None))


def by_share(eta, y, share):
    count = y * eta - jnp.exp(eta) - gammaln(y + 1)
    return -jnp.where(y == 0, jnp.log(share + (1 - share) * jnp.exp(-jnp.exp(eta))), jnp.log1p(-share) + count)


def normal(eta, y, sd):
    return ((y - eta) / sd) ** 2 / 2 + jnp.log(sd)


def row_likelihoods(params):
    share, mean = special.expit(params[-1]), np.exp(with_ones(X) @ params[:-1])
    return np.log((INFLATED == 0) * share + (1 - share) * stats.poisson.pmf(INFLATED, mean))


@pytest.mark.parametrize("cov", ["model", "HC0", "HC1", "cluster"])
def test_the_errors_come_from_the_joint_information_and_scores(cov):
    result = jaxglm.fit(X, INFLATED, ZIP, cov=cov, clusters=np.arange(300) // 10 if cov == "cluster" else None)
    params = np.r_[result.params, result.family.args]
    scores = jacobian(row_likelihoods, params)
    assert_allclose(scores.sum(0), 0, atol=1e-5)
    bread = np.linalg.inv(-jacobian(lambda p: jacobian(row_likelihoods, p).sum(0), params))
    scores = scores.reshape(30, 10, -1).sum(1) if cov == "cluster" else scores
    robust = bread @ scores.T @ scores @ bread * {"HC1": 300 / 295, "cluster": 30 / 29}.get(cov, 1)
    expected = bread if cov == "model" else robust
    assert_allclose(result.cov, expected[:-1, :-1], atol=1e-7)
    assert_allclose(result.family_se, expected[-1, -1] ** 0.5, rtol=1e-5)


def test_the_statistics_count_the_numbers_and_use_the_normal():
    result, given = jaxglm.fit(X, INFLATED, ZIP), jaxglm.fit(X, INFLATED, CustomFamily(zero_inflated, args=(-2.0,)))
    likelihood = row_likelihoods(np.r_[result.params, result.family.args]).sum()
    assert_allclose([result.aic, result.df_resid], [10 - 2 * likelihood, 295])
    assert_allclose(result.pvalues, 2 * stats.norm.sf(np.abs(result.params / result.se)))
    test = jaxglm.likelihood_ratio_test(given, result)
    assert_allclose(test[:2], [2 * (likelihood - given.log_likelihood), 1])
    smaller = jaxglm.fit(X[:, 1:], INFLATED, ZIP)
    assert_allclose(jaxglm.drop1(result, X, INFLATED).statistic[0], 2 * (likelihood - smaller.log_likelihood))
    assert f"args[0] {float(result.family.args[0]):.5g} {result.family_se[0]:.5g}" in " ".join(
        str(result.summary()).split()
    )


@given(st.floats(-8, 8), st.sampled_from([POSITIVE, Estimate(), Estimate(1e-3, bounds=(0, 1e9))]))
def test_a_scale_is_found_in_any_units(power, estimate):
    y = REAL * 10**power
    result = jaxglm.fit(X, y, CustomFamily(normal, args=(estimate,)))
    sd = np.sqrt(np.linalg.lstsq(with_ones(X), y)[1][0] / 300)
    assert result.converged
    assert_allclose([*result.family.args, *result.family_se], [sd, sd / 600**0.5], rtol=1e-5)


@pytest.mark.parametrize("start", [-40, 10, 30])
def test_a_start_on_a_plateau_finds_the_way(start):
    result = jaxglm.fit(X, INFLATED, CustomFamily(zero_inflated, args=(Estimate(start),)))
    assert_allclose(result.family.args, jaxglm.fit(X, INFLATED, ZIP).family.args)


@pytest.mark.parametrize(
    ("family", "status", "mask", "words"),
    [
        (ZIP, Status.SEPARATED, "family_diverging", "Diverging in the family"),
        (CustomFamily(by_share, args=(Estimate(bounds=(0, 1)),)), Status.CONVERGED, "family_at_bound", "At its bound"),
    ],
)
def test_a_number_that_runs_to_its_bound_is_reported_and_leaves_the_limit(family, status, mask, words):
    with pytest.warns(jaxglm.FitWarning, match=rf"{words}: args\[0\]"):
        result = jaxglm.fit(X, EVEN, family)
    limit = jaxglm.fit(X, EVEN, jaxglm.Poisson())
    assert result.status == status and getattr(result, mask).all() and np.isnan(result.family_se).all()
    assert_allclose([result.params, result.se], [limit.params, limit.se], atol=1e-7)


@pytest.mark.parametrize(
    ("nll", "aliased"),
    [
        (lambda eta, y, a, sd: normal(eta, y, sd), [True, False]),
        (lambda eta, y, a, sd: normal(eta + a, y, sd), [True, False]),
        (lambda eta, y, a, sd: normal(eta, y, a * sd), [False, True]),
    ],
    ids=["unused", "a second intercept", "a product"],
)
def test_a_number_that_the_data_do_not_determine_is_reported(nll, aliased):
    with pytest.warns(jaxglm.FitWarning, match="Undetermined"):
        result = jaxglm.fit(X, REAL, CustomFamily(nll, args=(Estimate(), Estimate())))
    plain = jaxglm.fit(X, REAL, CustomFamily(normal, args=(POSITIVE,)))
    assert result.family_aliased.tolist() == np.isnan(result.family_se).tolist() == aliased
    assert_allclose([*result.coef, *result.se, result.aic], [*plain.coef, *plain.se, plain.aic], rtol=1e-5)


def test_a_support_may_depend_on_the_numbers():
    def extreme_value(eta, y, scale, shape):
        log = jnp.log1p(shape * (y - eta) / scale)
        return jnp.log(scale) + (1 + 1 / shape) * log + jnp.exp(-log / shape)

    y = 3 * X[:, 0] + stats.genextreme.rvs(-0.3, size=300, random_state=0)
    result = jaxglm.fit(X, y, CustomFamily(extreme_value, args=(POSITIVE, Estimate(0.01))))

    def likelihood(p):
        return stats.genextreme.logpdf(y, -p[-1], with_ones(X) @ p[:-2], p[-2]).sum()

    assert result.converged
    assert_allclose(jacobian(likelihood, np.r_[result.params, result.family.args], 1e-6), 0, atol=1e-5)


def test_an_array_of_numbers_beside_a_batch_of_known_ones():
    def two_scales(eta, y, scales, factor):
        return normal(factor * eta, y[0], scales["sd"][y[1].astype(int)])

    group = np.arange(300) % 2
    y = np.c_[REAL * (1 + group), group]
    family = CustomFamily(two_scales, args=({"sd": Estimate([1, 1], bounds=(0, None))}, np.array([1.0, 2.0])))
    batch = jaxglm.fit_many(np.empty((300, 0)), np.stack([y, y]), family)
    expected = np.sqrt([np.mean((y[group == k, 0] - batch.params[0, 0]) ** 2) for k in (0, 1)])
    assert_allclose(batch.family.args[0]["sd"], [expected] * 2)
    assert_allclose(batch.params[0], 2 * batch.params[1])
    assert batch.family_names == ("args[0]['sd'][0]", "args[0]['sd'][1]") and batch.family_se.shape == (2, 2)


def test_an_exponential_family_s_variance_is_the_gaussian_s():
    def log_base(y, variance):
        return -(y**2 / variance + jnp.log(2 * np.pi * variance)) / 2

    with pytest.raises(ValueError, match="needs log_base"):
        jaxglm.ExponentialFamily(lambda eta, variance: variance * eta**2 / 2, args=(POSITIVE,))
    family = jaxglm.ExponentialFamily(lambda eta, variance: variance * eta**2 / 2, log_base=log_base, args=(POSITIVE,))
    result, gaussian = jaxglm.fit(X, REAL, family), jaxglm.fit(X, REAL, jaxglm.Gaussian())
    assert_allclose([*result.family.args, result.aic], [gaussian.deviance / 300, gaussian.aic])
    # The mean is the variance times η, so its error needs both.
    assert_allclose(result.predict_se(X), gaussian.predict_se(X) * (296 / 300) ** 0.5, rtol=1e-5)


def test_a_new_shape_compiles_nothing():
    penalty = jaxglm.Ridge(Estimate())
    jaxglm.fit(X, INFLATED, ZIP, penalty=penalty, cov="HC1")
    with compilations() as compiled:
        assert jaxglm.fit(X[:211, :2], INFLATED[:211], ZIP, penalty=penalty, cov="HC1").converged
    assert not compiled


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Estimate(2, bounds=(0, 1)), "within the bounds"),
        (lambda: Estimate(bounds=(1, 1)), "below the high one"),
        (lambda: jaxglm.Gamma(dispersion=Estimate()), "can't be estimated"),
        (lambda: jaxglm.Lasso(Estimate()), "can't be estimated"),
        (lambda: jaxglm.fit(X, INFLATED, ZIP, penalty=jaxglm.Lasso(0.1)), "can't be estimated"),
        (lambda: jaxglm.fit(X, INFLATED, jaxglm.NegativeBinomial(Estimate(-1))), "start of an Estimate"),
        (lambda: ZIP.log_prob(0.0, 1.0), "needs a value for args"),
    ],
)
def test_a_misplaced_estimate_is_refused(call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call()


@pytest.mark.slow
def test_a_batch_can_be_differentiated_beside_an_invalid_model(x64):
    responses = np.stack([INFLATED, INFLATED * np.nan])

    def total(result):
        return result.family.args[0] + result.family_se[0] + result.params[1] + result.se[1] + result.aic / 100

    def traced(t):
        return jax.vmap(lambda y: total(jaxglm.fit(X + t * X**2, y, ZIP, weights=1 + t * COUNTS)))(responses)[0]

    expected = jacobian(lambda t: total(jaxglm.fit(X + t * X**2, INFLATED, ZIP, weights=1 + t * COUNTS)), np.zeros(1))
    assert_allclose(jax.jit(jax.grad(traced))(0.0), expected[0], rtol=1e-4)
