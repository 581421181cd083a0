"""Autodiff and every solver against the hand-derived formulas."""

import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxglm
from benchmarks import formulas
from benchmarks.report import table

CLASSES = 3
BUILT_IN = {
    "linear": jaxglm.Gaussian(),
    "logistic": jaxglm.Binomial(),
    "softmax": jaxglm.Multinomial(CLASSES),
    "poisson": jaxglm.Poisson(),
}
FROM_LOG_PARTITION = {
    "linear": jaxglm.ExponentialFamily(lambda eta: eta**2 / 2),
    "logistic": jaxglm.ExponentialFamily(jax.nn.softplus),
    "softmax": jaxglm.ExponentialFamily(
        lambda eta: jax.nn.logsumexp(jnp.append(eta, 0.0)), statistic=lambda y: y == jnp.arange(1, CLASSES)
    ),
    "poisson": jaxglm.ExponentialFamily(jnp.exp),
}
SOLVERS = [jaxglm.Newton(), jaxglm.GradientDescent(), jaxglm.LBFGS(), jaxglm.StochasticGradient()]
#: The largest error in a derivative, and in a converged answer in standard errors.
LIMITS = {"float64": (1e-10, 1e-3), "float32": (1e-4, 0.05)}
ROWS, COLUMNS, RATE, STEPS = 400, 4, 0.3, 100


def draw(model, count, dtype):
    """X, responses (count, n), and the parameters that they were drawn from."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((ROWS, COLUMNS)).astype(dtype)
    theta = rng.normal(0, 0.25, (COLUMNS + 1, CLASSES - 1) if model == "softmax" else COLUMNS + 1).astype(dtype)
    eta, size = theta[0] + X @ theta[1:], (count, ROWS)
    mean = formulas.moments(model, eta)[0]
    y = {
        "linear": lambda: rng.normal(mean, 1, size),
        "logistic": lambda: rng.random(size) < mean,
        "poisson": lambda: rng.poisson(mean, size),
        "softmax": lambda: (np.pad(eta, ((0, 0), (1, 0))) + rng.gumbel(size=(*size, CLASSES))).argmax(2),
    }[model]()
    return X, y.astype(dtype), theta


def with_reference(family, theta):
    """The built-in softmax has a column of zeros for the reference class."""
    return jnp.pad(theta, ((0, 0), (1, 0))) if isinstance(family, jaxglm.Multinomial) else theta


def without_reference(family, params):
    return np.asarray(params)[..., 1:] if isinstance(family, jaxglm.Multinomial) else np.asarray(params)


def derivative_errors(model, family, dtype):
    X, (y,), theta = draw(model, 1, dtype)
    design = np.c_[np.ones(ROWS), X]
    eta = design @ theta

    @jax.jit
    def derivatives(theta, X, y, eta):
        def cost(theta):
            return jaxglm.loss(with_reference(family, theta), X, y, family)

        eta = with_reference(family, eta)
        return jax.grad(cost)(theta), jax.hessian(cost)(theta), family.mean(eta), family.variance(eta)

    gradient, hessian, mean, variance = derivatives(theta, X, y, eta.astype(dtype))
    if isinstance(family, jaxglm.Multinomial):
        mean, variance = mean[:, 1:], variance[:, 1:, 1:]
    exact = formulas.gradient(model, design, y, theta), formulas.hessian(model, design, theta)
    pairs = zip((gradient, hessian, mean, variance), (*exact, *formulas.moments(model, eta)))
    return [np.abs(np.reshape(ours, theirs.shape) - theirs).max() for ours, theirs in pairs]


def solver_error(model, family, solver, dtype):
    """In standard errors, and infinite unless the fit says that it converged."""
    X, (y,), theta = draw(model, 1, dtype)
    design = np.c_[np.ones(ROWS), X]
    optimum, result = formulas.newton(model, design, y, theta.shape), jaxglm.fit(X, y, family, solver=solver)
    error = np.abs(without_reference(family, result.params) - optimum) / formulas.standard_errors(
        model, design, optimum
    )
    return error.max() if result.converged else np.inf


def batch_comparison(model, method, dtype, count):
    """`jit(vmap(fit))` against a NumPy loop: the error in standard errors, and the compile, JAX and NumPy times."""
    X, Y, theta = draw(model, count, dtype)
    design, family = np.c_[np.ones(ROWS), X], BUILT_IN[model]
    solver, by_hand = jaxglm.Newton(), formulas.newton
    if method == "gradient descent":
        solver = jaxglm.GradientDescent(RATE, STEPS, tol=0)
        by_hand = partial(formulas.gradient_descent, rate=RATE, steps=STEPS)
    start = with_reference(family, jnp.zeros(theta.shape, dtype))
    fits = jax.jit(jax.vmap(lambda y: jaxglm.fit(X, y, family, solver=solver, start=start).params))
    clock = [time.perf_counter()]
    for _ in range(2):
        ours = fits(Y).block_until_ready()
        clock.append(time.perf_counter())
    theirs = np.array([by_hand(model, design, y, theta.shape) for y in Y])
    first, warm, loop = np.diff([*clock, time.perf_counter()])
    errors = np.abs(without_reference(family, ours) - theirs) / formulas.standard_errors(model, design, theta)
    return errors.max(), first - warm, warm, loop


def run(quick):
    """Print the comparisons. Returns them as records, and whether all were within their limits.

    Quick mode checks every derivative, but gives each solver and batch only some of the models and dtypes.
    """
    single, batches, passed = [], [], True
    for d, (dtype, (derivative_limit, answer_limit)) in enumerate(LIMITS.items()):
        with jax.enable_x64(dtype == "float64"):
            for m, model in enumerate(BUILT_IN):
                for f, (source, families) in enumerate({"built in": BUILT_IN, "a(η)": FROM_LOG_PARTITION}.items()):
                    errors = derivative_errors(model, families[model], dtype)
                    solvers = [SOLVERS[(m + 2 * d + f) % 4]] * ((m + d + f) % 2) if quick else SOLVERS
                    answers = {type(s).__name__: solver_error(model, families[model], s, dtype) for s in solvers}
                    passed &= all(e <= derivative_limit for e in errors) and all(
                        e <= answer_limit for e in answers.values()
                    )
                    named = dict(zip(("gradient", "Hessian", "a′", "a″"), errors)) | answers
                    single.append(
                        {"model": model, "family": source, "dtype": dtype} | {k: float(v) for k, v in named.items()}
                    )
                for k, method in enumerate(("Newton", "gradient descent")):
                    if not quick or (m, k) == (1 + 2 * d, d):
                        figures = batch_comparison(model, method, dtype, 20 if quick else 500)
                        passed &= bool(figures[0] <= answer_limit)
                        named = dict(zip(("error", "compile s", "jit(vmap) s", "NumPy loop s"), map(float, figures)))
                        batches.append({"model": model, "solver": method, "dtype": dtype} | named)
    print("Errors against the hand formulas. The solvers' are in standard errors.\n", table(single), sep="\n")
    print("\nA batch against a NumPy loop on the hand formulas.\n", table(batches), sep="\n", flush=True)
    return {"single": single, "batches": batches}, passed
