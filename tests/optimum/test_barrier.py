import numpy as np
import pytest
from oracles import with_ones
from scipy import optimize
from scipy.special import xlogy

import jaxglm

CASES = {
    "identity Poisson": (
        jaxglm.Poisson("identity"),
        lambda r, e: r.poisson(np.maximum(2 + 1.5 * e, 0)),
        lambda e, y: e - xlogy(y, e),
        1,
    ),
    "log binomial": (
        jaxglm.Binomial("log"),
        lambda r, e: r.random(e.shape) < np.exp(0.4 * e - 0.8),
        lambda e, y: -y * e - xlogy(1 - y, -np.expm1(e)),
        -1,
    ),
    "inverse Gamma": (
        jaxglm.Gamma("inverse"),
        lambda r, e: r.gamma(1, np.exp(2 * e)),
        lambda e, y: y * e - np.log(e),
        1,
    ),
}


@pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (i > 0)) for i, name in enumerate(CASES)]
)
def test_a_constrained_optimiser_finds_nothing_better_and_the_edge_is_reported(name):
    family, draw, loss, side = CASES[name]
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40, 2))
    Y, design, offset = draw(rng, rng.normal(0, 0.6, (30, 2)) @ X.T).astype(float), with_ones(X), rng.normal(0, 0.2, 40)
    batch = jaxglm.fit_many(X, Y, family, offset=offset)
    assert batch.converged.any() and (name == "inverse Gamma") == batch.converged.all()
    for result, y in zip(batch, Y):

        def total(params, y=y):
            return loss(side * np.maximum(side * (design @ params + offset), 1e-13), y).sum()

        inside = optimize.LinearConstraint(side * design, -side * offset)
        best = optimize.minimize(total, result.params, method="SLSQP", constraints=inside, tol=1e-13)
        room = (side * (design @ result.params + offset)).min()
        assert room > 0 and total(result.params) < best.fun + 1e-6
        assert result.status == (jaxglm.Status.BOUNDARY if room < 1e-5 else jaxglm.Status.CONVERGED)
        assert np.isnan(result.se).all() == (not result.converged)
