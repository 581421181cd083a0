import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from oracles import scoring_step, simulate, with_ones
from scipy import stats

import jaxglm

X, Y = simulate("Poisson")
DESIGN = with_ones(X)


@pytest.mark.parametrize(
    "solver", [jaxglm.GradientDescent(), jaxglm.LBFGS(), jaxglm.StochasticGradient()], ids=lambda s: type(s).__name__
)
def test_a_first_order_solver_reaches_the_optimum_under_vmap_in_any_units(solver, x64):
    scaled, Ys = X * [1e6, 1, 1e-6] + [0, 500, 0], np.array([simulate("Poisson", seed=seed)[1] for seed in range(3)])
    Ys[2] *= X[:, 0] > X[:, 0].max() - 1e-9
    batch = jax.jit(jax.vmap(lambda y: jaxglm.fit(scaled, y, jaxglm.Poisson(), solver=solver)))(Ys)
    assert batch.status.tolist() == [jaxglm.Status.CONVERGED] * 2 + [jaxglm.Status.SEPARATED]
    for y, params in zip(Ys[:2], batch.params):
        step, se = scoring_step(scaled, y, params, lambda mean: mean, "log")
        assert np.abs(step / se).max() < 1e-4


@pytest.mark.parametrize("solver", [jaxglm.GradientDescent, jaxglm.LBFGS, jaxglm.StochasticGradient])
def test_a_first_order_solver_reaches_the_optimum_on_the_host(solver):
    scaled = X * [1e6, 1, 1e-6] + [0, 500, 0]
    params = jaxglm.fit(scaled, Y, jaxglm.Poisson(), solver=solver()).params
    step, se = scoring_step(scaled, Y, params, lambda mean: mean, "log")
    assert np.abs(step / se).max() < 1e-4


def test_lbfgs_needs_fewer_steps_than_gradient_descent_where_the_curvature_changes():
    y = np.random.default_rng(0).poisson(np.exp(2 * X[:, 0] + X[:, 1]))
    steps = [
        jaxglm.fit(X, y, jaxglm.Poisson(), solver=solver()).n_iter for solver in (jaxglm.LBFGS, jaxglm.GradientDescent)
    ]
    assert 2 * steps[0] < steps[1]


def unconverged(solver, family=None):
    with pytest.warns(jaxglm.FitWarning):
        return jaxglm.fit(X, Y, family or jaxglm.Poisson(), solver=solver, start=np.zeros(4))


def test_a_fixed_rate_takes_the_textbook_steps():
    theta = np.zeros(4)
    for _ in range(5):
        theta += 0.1 * DESIGN.T @ (Y - np.exp(DESIGN @ theta)) / len(Y)
    result = unconverged(jaxglm.GradientDescent(0.1, max_iter=5))
    assert (result.status, result.n_iter) == (jaxglm.Status.MAX_ITER, 5)
    assert_allclose(result.params, theta, rtol=1e-12)


def test_a_fixed_rate_that_explodes_is_not_converged():
    result = unconverged(jaxglm.GradientDescent(1e3, max_iter=50))
    assert result.status == jaxglm.Status.STALLED
    with pytest.raises(RuntimeError, match="STALLED"):
        result.check()


@pytest.mark.parametrize("size, optimizer", [(1, optax.sgd(0.01)), (50, optax.adam(0.05))])
def test_an_optax_optimiser_gets_each_minibatchs_gradient(size, optimizer, x64):
    theta = jnp.zeros(4)
    memory = optimizer.init(theta)
    for first in 2 * list(range(0, len(Y), size)):
        rows, y = DESIGN[first : first + size], Y[first : first + size]
        change, memory = optimizer.update(rows.T @ (np.exp(rows @ theta) - y) / len(y), memory)
        theta += change
    assert_allclose(
        unconverged(jaxglm.StochasticGradient(optimizer, size, epochs=2, shuffle=False)).params, theta, rtol=1e-9
    )


def test_newtons_first_step_solves_the_normal_equations():
    result = jaxglm.fit(X, Y, jaxglm.Gaussian(), solver=jaxglm.Newton(max_iter=1), start=np.zeros(4))
    assert result.converged and result.n_iter == 1
    assert_allclose(result.params, np.linalg.lstsq(DESIGN, Y)[0])


def test_a_failed_line_search_is_stalled():
    def misleading(eta, y):
        value = (eta - y) ** 2
        return jax.lax.stop_gradient(value - (eta + y) ** 2) + (eta + y) ** 2

    assert unconverged(jaxglm.Newton(), jaxglm.CustomFamily(misleading)).status == jaxglm.Status.STALLED


def test_an_optimiser_that_needs_the_loss_gets_it(x64):
    optimizer, theta = optax.polyak_sgd(), np.zeros(4)
    for rows in 2 * [slice(60), slice(60, None)]:
        loss = -stats.poisson.logpmf(Y[rows], mean := np.exp(DESIGN[rows] @ theta)).mean()
        gradient = DESIGN[rows].T @ (mean - Y[rows]) / 60
        theta = theta - min(loss / (gradient @ gradient), 1) * gradient
    assert_allclose(unconverged(jaxglm.StochasticGradient(optimizer, 60, epochs=2, shuffle=False)).params, theta)


@pytest.mark.parametrize(
    "optimizer", [optax.lbfgs(), optax.lookahead(optax.sgd(0.1), 2, 0.5), optax.contrib.dpsgd(0.1, 1, 1, key=0)]
)
def test_an_optimiser_that_needs_more_is_refused(optimizer):
    with pytest.raises(ValueError, match="gradient and loss alone"):
        jaxglm.fit(X, Y, jaxglm.Poisson(), solver=jaxglm.StochasticGradient(optimizer))
