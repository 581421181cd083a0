"""`Newton(remedies=False)` is right, or it stalls."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import simulate

import jaxglm
from jaxglm import Status

pytestmark = pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
LEAN, POISSON = jaxglm.Newton(remedies=False), jaxglm.Poisson()
X, Y = simulate("Poisson")
DESIGNS = {
    "aliased": np.c_[X[:, :2], X[:, 0] - X[:, 1]],
    "separated": np.c_[X[:, :2], (Y == 0) & (X[:, 0] > 0)],
    "ill-conditioned": np.c_[X[:, :2], X[:, 0] + 1e-7 * X[:, 2]],
}
METHODS = {
    "plain": (POISSON, None),
    "overdispersion": (jaxglm.NegativeBinomial(), None),
    "two starts": (jaxglm.NegativeBinomial(0.3, "softplus"), None),
    "lasso": (POISSON, jaxglm.Lasso(0.01, factors=[0, 0, 0])),
}


@pytest.mark.parametrize("method", METHODS)
def test_easy_data_give_the_usual_fit_and_hard_data_stall(method):
    family, penalty = METHODS[method]
    lean, usual = (jaxglm.fit(X, Y, family, penalty=penalty, solver=solver) for solver in (LEAN, None))
    assert lean.converged and lean.n_iter == usual.n_iter
    assert_allclose(lean.params, usual.params, rtol=1e-12)
    for name, design in DESIGNS.items():
        assert jaxglm.fit(design, Y, family, penalty=penalty, solver=LEAN).status == Status.STALLED, name


def test_an_optimum_on_the_edge_stalls_and_the_warning_names_the_way_out():
    with pytest.warns(jaxglm.FitWarning, match=r"STALLED.*Newton\(\)"):
        jaxglm.fit(X, Y * (X[:, 0] > 0), jaxglm.Poisson("identity"), solver=LEAN)


@pytest.mark.parametrize("size", [1, 200], ids=["host", "compiled"])
def test_a_batch_leaves_its_hard_models_stalled(size):
    batch = jaxglm.fit_many(np.array([X, *DESIGNS.values()] * size), Y, POISSON, solver=LEAN)
    assert list(batch.status) == [Status.CONVERGED, *[Status.STALLED] * 3] * size


def test_it_runs_in_a_scan_and_has_derivatives(x64):
    def last(solver, y):
        def step(params, weights):
            return jaxglm.fit(X, y, POISSON, weights=weights, start=params, solver=solver).params, None

        return jax.lax.scan(step, jnp.zeros(4), jnp.exp(X.T))[0][1]

    value, slopes = jax.value_and_grad(last, 1)(LEAN, Y * 1.0)
    design, weights = np.c_[np.ones(len(X)), X], np.exp(X[:, 2])
    usual = jaxglm.fit(X, Y, POISSON, weights=weights)
    assert_allclose(value, usual.params[1])
    assert_allclose(slopes, (design @ usual.cov)[:, 1] * weights, rtol=1e-5)
