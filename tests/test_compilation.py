"""What the compiled programs contain, and how often they are made."""

import gc
import re
from contextlib import nullcontext
from unittest import mock

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params
from numpy.testing import assert_allclose
from oracles import simulate
from routes import as_accelerator, compilations, forced_to_compile

import jaxglm
from jaxglm.backend.programs import Programs


def shapes(*sizes):
    return [jax.ShapeDtypeStruct(size, jnp.float32) for size in sizes]


def fit(X, y):
    return jaxglm.fit(X, y, jaxglm.Poisson())


PROGRAMS = {
    "fit": (fit, shapes((100_000, 20), (100_000,))),
    "vmap": (jax.vmap(fit, (None, 0)), shapes((50, 3), (2_000, 50))),
    "grad": (jax.grad(lambda X, y: fit(X, y).predict(X).sum() + fit(X, y).se.sum()), shapes((50, 3), (50,))),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_lowers_for_accelerators_with_full_precision_and_no_callbacks(name):
    function, arguments = PROGRAMS[name]
    with as_accelerator() if name != "grad" else nullcontext():
        text = jax.export.export(jax.jit(function), platforms=["cuda", "tpu"])(*arguments).mlir_module()
    products = [line for line in text.splitlines() if "dot_general" in line and "stablehlo" in line]
    assert products and all("HIGHEST" in line for line in products)
    assert not re.search(r"custom_call @\S*(callback|lapack)", text)


def equations(jaxpr):
    """A function counts as often as it is called, since XLA inlines it."""
    return sum(1 + sum(map(equations, jaxprs_in_params(equation.params))) for equation in jaxpr.eqns)


def fitting(family, call=jaxglm.fit, **options):
    return lambda X, y: call(X, y, family, **options)


SMALL, TALL = ((200, 7), (200,)), ((10_000_000, 100), (10_000_000,))
#: Each program's most equations, on a CPU and on an accelerator. They are a tenth above its size on the oldest JAX.
BUDGETS = {
    "tall": (fitting(jaxglm.Binomial()), TALL, 9_600, 8_000),
    "shared design": (jax.vmap(fit, (None, 0)), ((200, 7), (1_000_000, 200)), 4_100, 6_600),
    "own designs": (jax.vmap(fit), ((200_000, 200, 7), (200_000, 200)), 4_800, 6_500),
    "softmax": (fitting(jaxglm.Multinomial(10)), TALL, 10_000, 8_700),
    "offset": (lambda X, y: jaxglm.fit(X, y, jaxglm.Poisson(), offset=y), SMALL, 5_500, 7_100),
    "overdispersion": (fitting(jaxglm.NegativeBinomial()), SMALL, 16_800, 19_000),
    "ordinal": (fitting(jaxglm.Ordinal(5)), SMALL, 12_000, 13_600),
    "REML": (fitting(jaxglm.Poisson(), penalty=jaxglm.Ridge(jaxglm.Estimate())), SMALL, 6_500, 8_500),
    "lasso path": (fitting(jaxglm.Binomial(), jaxglm.fit_path), TALL, 7_600, 7_400),
}


@pytest.mark.slow
@pytest.mark.parametrize("accelerator", [False, True], ids=["CPU", "accelerator"])
@pytest.mark.parametrize("name", BUDGETS)
def test_a_program_keeps_to_its_budget_of_equations(name, accelerator):
    function, sizes, *budgets = BUDGETS[name]
    with mock.patch("jax.default_backend", lambda: "gpu" if accelerator else "cpu"):
        program = jax.make_jaxpr(lambda X, y: function(X, y))(*shapes(*sizes))
    assert equations(program.jaxpr) <= budgets[accelerator]


def scratch(function, *sizes):
    return jax.jit(function).lower(*shapes(*sizes)).compile().memory_analysis().temp_size_in_bytes / 4


@pytest.mark.slow
def test_a_bootstrap_shares_its_design(optimised):
    def refit(X, y, counts):
        return jaxglm.fit(X, y, jaxglm.Poisson(), freq_weights=counts)

    models, n, p = 800, 3_000, 40
    assert scratch(jax.vmap(refit, (None, None, 0)), (n, p), (n,), (models, n)) < models * n * p / 10


def test_a_tall_fit_does_not_copy_its_design(optimised):
    assert scratch(fit, (1_000_000, 50), (1_000_000,)) < 1_000_000 * 50 / 2


def test_new_numbers_compile_nothing():
    def run(seed):
        X, y = simulate("Tweedie", seed=seed)
        options = {"penalty": jaxglm.Ridge(0.1 + seed), "solver": jaxglm.Newton(max_iter=50 + seed)}
        jaxglm.fit_many(X, np.tile(y, (5 + seed, 1)), jaxglm.NegativeBinomial(0.2 + seed), **options)[0].predict(X)

    with forced_to_compile(), compilations() as first:
        run(0)
    with forced_to_compile(), compilations() as second:
        run(1)
    assert first and not second


@pytest.mark.parametrize("traced", [False, True])
def test_a_users_function_is_traced_a_few_times_however_many_steps_call_it(traced):
    chex.clear_trace_counter()

    @chex.assert_max_traces(n=4)
    def nll(eta, y):
        return jnp.exp(eta) - y * eta

    def fit(X, y):
        return jaxglm.fit(X, y, jaxglm.CustomFamily(nll), offset=X[:, 0])

    if traced:
        jax.make_jaxpr(fit)(*simulate("Poisson"))
    else:
        assert fit(*simulate("Poisson")).n_iter > 2


@pytest.mark.slow
def test_it_runs_under_scan_and_nested_vmap():
    X, _ = simulate("Poisson")
    Y = np.array([simulate("Poisson", seed=seed)[1] for seed in range(8)])
    mapped = jax.vmap(jax.vmap(lambda y: fit(X, y)))
    batch = jax.lax.scan(lambda _, Y: (None, mapped(Y)), None, jnp.asarray(Y).reshape(2, 2, 2, -1))[1]
    assert_allclose(batch.predict(X[:3])[1, 0, 1], fit(X, Y[5]).predict(X[:3]), rtol=1e-4)


def test_only_the_programs_used_most_recently_stay_loaded():
    double = Programs(2).add(lambda x, *, factor: factor * x)
    client = jax.devices()[0].client
    gc.collect()
    before = len(client.live_executables())
    for n in range(1, 9):
        assert_allclose(double(np.ones(n), factor=2), np.full(n, 2))
    gc.collect()
    assert len(client.live_executables()) == before + 2
