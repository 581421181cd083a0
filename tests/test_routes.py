"""The host and a compiled program give the same result, on hard data too. One shape serves, so each compiles once."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import simulate, tricky_problem
from routes import as_accelerator, compilations, forced_to_compile
from scipy import sparse

import jaxglm
from jaxglm import Status
from jaxglm.backend import mode

pytestmark = pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
slow = pytest.mark.slow
STATISTICS = "deviance", "null_deviance", "log_likelihood", "aic", "dispersion", "df_resid", "n_obs"


def hard_problem(seed, kind):
    """Often separated, with heavy tails and absent rows. The seed also picks one more hardship."""
    rng = np.random.default_rng(seed)
    X, y, weights = tricky_problem(rng, kind)
    match seed % 6:
        case 1:
            X[:, 3] = X[:, 0] - 2 * X[:, 1]
        case 2:
            X *= 10.0 ** rng.integers(-80, 80, 4)
        case 3:
            X[:, 1] += 2.0**30
        case 4:
            X[weights == 0], y[weights == 0] = np.nan, -1
        case 5:
            weights *= 10.0 ** rng.uniform(-3, 3, len(y))
    offset = rng.normal(0, 0.1, (len(y), 3) if kind == "Multinomial" else len(y))
    return {"X": X, "y": y, "weights": weights, "offset": offset}


def on_both(call):
    with forced_to_compile():
        compiled = call()
    return call(), compiled


def assert_same_verdict(host, compiled):
    for name in "status", "aliased", "diverging":
        assert_array_equal(getattr(host, name), getattr(compiled, name), name)
    chex.assert_trees_all_equal_shapes_and_dtypes(host, compiled)


def is_flat(result):
    """Whether some rows are fitted so nearly perfectly that rounding decides the intercept's enormous error."""
    return result._information_root is not None and np.abs(result._information_root[0]).max() > 1e5


def assert_same(host, compiled, rtol=1e-5):
    assert_same_verdict(host, compiled)
    chex.assert_trees_all_close(
        *({name: getattr(result, name) for name in STATISTICS} for result in (host, compiled)), rtol=rtol, atol=1e-6
    )
    finite = ~host.diverging
    if host._spec.cov is None or np.isnan(host.se).all():
        assert_allclose(host.params[finite], compiled.params[finite], rtol=10 * rtol, atol=1e-6)
    else:
        assert_allclose(host.se, compiled.se, rtol=rtol)
        # A parameter without an error is aliased, and so exactly zero on both routes.
        allowed = rtol * np.nan_to_num(host.se) + 1e-12 * np.abs(host.params)
        assert (np.abs(host.params - compiled.params) <= allowed)[finite].all()


MODELS = {
    "logistic": ("Binomial", jaxglm.Binomial(), {}, Status.SEPARATED),
    "robust Poisson": ("Poisson", jaxglm.Poisson(), {"cov": "HC0"}, Status.SEPARATED),
    "identity Poisson": ("Poisson", jaxglm.Poisson("identity"), {}, Status.BOUNDARY),
    "probit": ("Binomial", jaxglm.Binomial("probit"), {}, Status.SEPARATED),
    "softmax": ("Multinomial", jaxglm.Multinomial(3), {}, Status.SEPARATED),
    "overdispersion": ("Poisson", jaxglm.NegativeBinomial(), {}, Status.SEPARATED),
    "a user's": ("Poisson", jaxglm.ExponentialFamily(jnp.exp), {}, Status.SEPARATED),
    "Firth": ("Binomial", jaxglm.Binomial(), {"penalty": jaxglm.Firth()}, Status.CONVERGED),
    "LBFGS": ("Poisson", jaxglm.Poisson(), {"solver": jaxglm.LBFGS()}, Status.SEPARATED),
    "ridge": ("Poisson", jaxglm.Tweedie(1.3), {"penalty": jaxglm.Ridge(0.01, standardize=True)}, Status.CONVERGED),
    "elastic net": (
        "Binomial",
        jaxglm.Binomial(),
        {"penalty": jaxglm.ElasticNet(0.05, factors=[0, 1, 1, 1], standardize=True)},
        Status.SEPARATED,
    ),
}


@pytest.mark.parametrize("name", [pytest.param(name, marks=[slow] * (i > 0)) for i, name in enumerate(MODELS)])
def test_hard_problems_get_the_same_verdicts_and_numbers(name):
    kind, family, options, hard = MODELS[name]
    statuses = []
    for seed in range(36):
        host, compiled = on_both(lambda: jaxglm.fit(family=family, **hard_problem(seed, kind), **options))  # noqa: B023
        if is_flat(host) and is_flat(compiled):
            # Rounding also decides whether such an optimum passes the check, so one route may stall at it.
            if Status.STALLED in (host.status, compiled.status):
                assert_allclose(host.deviance, compiled.deviance, 1e-10)
                compiled = compiled._replace(status=host.status)
            assert_same_verdict(host, compiled)
        else:
            assert_same(host, compiled, 1e-3 if host.status == Status.BOUNDARY else 1e-5)
            statuses.append(int(host.status))
    assert len(statuses) > 32 and {Status.CONVERGED, hard} <= set(statuses)


@slow
@pytest.mark.parametrize("name, sizes", [("logistic", {}), ("softmax", {"rows": 16, "unrolled": 0, "unpanelled": 4})])
def test_so_they_do_on_an_accelerators_paths(name, sizes):
    with as_accelerator(**sizes):
        test_hard_problems_get_the_same_verdicts_and_numbers(name)


@slow
@pytest.mark.parametrize("name", ["logistic", "identity Poisson", "overdispersion", "elastic net"])
def test_so_they_do_with_the_optimisations_that_users_have(name, optimised):
    test_hard_problems_get_the_same_verdicts_and_numbers(name)


@slow
@pytest.mark.parametrize("held", ["factors", "sparse"])
def test_compact_designs_with_a_silent_level_and_a_nested_column_agree(held):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(2000, 1, 400), "g": pd.Categorical(rng.integers(0, 25, 400))})
    frame["nested"], y = (frame.g.cat.codes < 3) * 1.0, rng.poisson(2, 400) * (frame.g != 7)
    X = frame if held == "factors" else sparse.csr_array(pd.get_dummies(frame, drop_first=True).to_numpy(float))
    host, compiled = on_both(lambda: jaxglm.fit(X, y, jaxglm.Poisson(), cov="cluster", clusters=np.arange(400) // 4))
    assert host.aliased.sum() == host.diverging.sum() == 1
    assert_same(host, compiled)


@slow
def test_cross_validation_agrees():
    X, y = simulate("Binomial", p=12)
    host, compiled = on_both(lambda: jaxglm.fit_cv(X, y, jaxglm.Binomial(), alphas=8, folds=3, offset=X[:, 0] / 5))
    chex.assert_trees_all_close(host[:5], compiled[:5], rtol=1e-5)
    assert_same(host.path, compiled.path)


def test_what_follows_a_fit_agrees(x64):
    X, y = simulate("Gamma")
    result, smaller = (jaxglm.fit(own, y, jaxglm.Gamma()) for own in (X, X[:, :1]))

    def uses(result, smaller, X, y):
        return {
            "rows": (result.predict(X), result.predict_se(X), result.simulate(3, X), jaxglm.residuals(result, X, y)),
            "influence": (jaxglm.leverage(result, X, y), jaxglm.cooks_distance(result, X, y)),
            "Wald": (result.cov, result.log_pvalues, result.conf_int(0.9), jaxglm.wald_test(result, np.eye(4)[2:])),
            "tests": (jaxglm.likelihood_ratio_test(smaller, result), jaxglm.score_test(smaller, X[:, :1], y, X[:, 1:])),
        }

    host = uses(result, smaller, X, y)
    assert all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(host))
    chex.assert_trees_all_close(host, jax.jit(uses)(result, smaller, X, y), rtol=1e-9)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.chain(optax.clip_by_global_norm(0.3), optax.adam(0.05)),
        optax.noisy_sgd(0.05, key=0),
        optax.adafactor(0.05),
    ],
    ids=["clipped", "holds a key", "counts its parameters"],
)
def test_an_optax_optimiser_takes_the_same_steps(optimizer):
    X, y = simulate("Poisson")
    solver = jaxglm.StochasticGradient(optimizer, 50, epochs=3, shuffle=False)
    host, compiled = on_both(lambda: jaxglm.fit(X, y, jaxglm.Poisson(), solver=solver, start=np.full(4, 0.1)).params)
    assert_allclose(host, compiled, rtol=1e-6)


@pytest.mark.parametrize("rows, memory, leaves", [(119, 2**30, False), (120, 8_000, False), (120, 2**30, True)])
def test_host_data_leave_only_for_an_accelerator_that_repays_compiling_and_holds_them(
    rows, memory, leaves, monkeypatch
):
    X, y = simulate("Poisson", n=rows)
    expected = jaxglm.fit(X, y, jaxglm.Poisson(dispersion=3))
    monkeypatch.setattr(mode, "ACCELERATOR_WORK", 120 * 4**2)
    monkeypatch.setattr(mode, "accelerator_memory", lambda: memory)
    with compilations() as compiled:
        result = jaxglm.fit(X, y, jaxglm.Poisson(dispersion=3), start=expected.params, cov="HC1")
    assert bool(compiled) == leaves and isinstance(result.params, np.ndarray)
    assert_allclose(result.params, expected.params)


@pytest.mark.parametrize("context", ["grad", "disable_jit"])
def test_constants_are_fitted_on_the_host_whatever_jax_is_doing(context):
    X, y = simulate("Poisson")
    family, results = jaxglm.ExponentialFamily(lambda eta: jnp.exp(eta)), []

    def fit(x):
        results.append(jaxglm.fit(X, y, family))
        return x

    (jax.grad(fit) if context == "grad" else jax.disable_jit()(fit))(1.0)
    assert_allclose(results[0].params, jaxglm.fit(X, y, jaxglm.Poisson()).params, rtol=1e-10)
