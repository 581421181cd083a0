import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import simulate, tricky_problem, with_ones
from scipy.special import expit

import jaxglm


@pytest.mark.parametrize("kind", ["Binomial", "Poisson"])
def test_the_adjusted_score_is_zero_with_or_without_separation(kind):
    rng = np.random.default_rng(0)
    X, y, weights = map(np.array, zip(*(tricky_problem(rng, kind) for _ in range(100))))
    batch = jaxglm.fit_many(X, y, getattr(jaxglm, kind)(), weights=2 * weights, penalty=jaxglm.Firth())
    for result, design, y_i, w in zip(batch, map(with_ones, X), y, 2 * weights):
        eta = np.where(w > 0, design @ result.params, 0)
        mean = expit(eta) if kind == "Binomial" else np.exp(eta)
        variance, shift = (mean * (1 - mean), 0.5 - mean) if kind == "Binomial" else (mean, 0.5)
        covariance = np.linalg.inv(design.T * w * variance @ design)
        leverage, se = w * variance * (design @ covariance * design).sum(1), np.sqrt(np.diag(covariance))
        assert_allclose(covariance @ design.T @ (w * (y_i - mean) + leverage * shift) / se, 0, atol=1e-5)
        assert_allclose(result.se, se, rtol=1e-6)


@pytest.mark.slow
def test_the_estimates_can_be_differentiated(x64):
    X, _ = simulate("Binomial", n=15, p=2)

    def estimates(t):
        result = jaxglm.fit(X + t * X**2, X[:, 0] > 0, jaxglm.Binomial(), penalty=jaxglm.Firth())
        return result.params[1] + result.se[2]

    both = jax.jit(jax.value_and_grad(estimates))
    assert_allclose(both(0.1)[1], (both(0.101)[0] - both(0.099)[0]) / 0.002, rtol=1e-3)


def test_a_subclass_is_fitted_and_tested_as_firths_correction():
    class Corrected(jaxglm.Firth):
        pass

    result = jaxglm.fit([0, 0, 1, 1], [0, 0, 1, 1], jaxglm.Binomial(), penalty=Corrected())
    assert_allclose(result.predict([0, 1]), [1 / 6, 5 / 6], rtol=1e-6)
    assert_allclose(jaxglm.wald_test(result, [0, 1]).pvalue, result.pvalues[1])
