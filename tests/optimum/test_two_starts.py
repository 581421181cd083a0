import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from oracles import with_ones

import jaxglm

links = sm.families.links
CASES = {
    "inverse Gaussian": (jaxglm.InverseGaussian(), sm.families.InverseGaussian(links.Log())),
    "Tweedie": (jaxglm.Tweedie(3.5), sm.families.Tweedie(links.Log(), 3.5)),
    "Gaussian": (jaxglm.Gaussian("log"), sm.families.Gaussian(links.Log())),
}


def test_the_lower_of_two_valleys_is_found(route):
    """From the mean response Newton's method ends at a deviance of 13.2. R's `glm` gives 12.95."""
    x = [0, 0.4, -0.9, -0.1, 0.6, 0.7, 1.1, 0.5, 0.1, 2.1, 0, 1.6]
    y = [0.35, 8.71, 0.21, 4.96, 0.28, 0.55, 1.35, 7.49, 1.29, 1.98, 0.32, 0.68]
    result = jaxglm.fit(x, y, jaxglm.InverseGaussian())
    assert result.converged
    assert_allclose(result.deviance, 12.95, atol=0.01)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CASES)
def test_no_fit_is_worse_than_fisher_scoring_from_the_responses(name):
    ours, theirs = CASES[name]
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X, y = rng.standard_normal((12, 2)), np.exp(1.5 * rng.standard_normal(12))
        with np.errstate(all="ignore"):
            eta, best = np.log(y), np.inf
            for _ in range(25):
                mean = np.exp(eta)
                scale = mean / np.sqrt(theirs.variance(mean))
                if not np.isfinite(scale * eta).all():
                    break
                eta = with_ones(X) @ np.linalg.lstsq(with_ones(X) * scale[:, None], scale * (eta + y / mean - 1))[0]
                best = np.fmin(best, theirs.deviance(y, np.exp(eta)))
        assert jaxglm.fit(X, y, ours).deviance <= best * (1 + 1e-7), seed
