"""Each library's best way to fit a workload.

`prepare(model, data, tol)` does what a user would do once, and returns the call to time. That call returns the
parameters with the intercept first, or what `tariffs.py` judges. Peers run at the loosest tolerance in `TOLERANCES`
that is accurate enough.
"""

import importlib.util
import shutil
import subprocess
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks import batches, estimated, tariffs
from benchmarks.timing import Later, in_r

TOLERANCES = [10.0**-k for k in range(2, 13)]


class Contender(NamedTuple):
    package: str
    prepare: Callable
    tolerances: list = TOLERANCES


def installed(package):
    """Whether a Python package is, or with the prefix `R:` an R package, or with `program:` a program."""
    if package.startswith("program:"):
        return bool(shutil.which(package.partition(":")[2]))
    if not package.startswith("R:"):
        return importlib.util.find_spec(package) is not None
    command = ["Rscript", "-e", f"library({package[2:]})"]
    return bool(shutil.which("Rscript")) and subprocess.run(command, capture_output=True).returncode == 0


def family_of(model, y):
    import jaxglm

    if model == "softmax":
        return jaxglm.Multinomial(int(y.max()) + 1)
    return {"linear": jaxglm.Gaussian, "logistic": jaxglm.Binomial, "poisson": jaxglm.Poisson}[model]()


def jaxglm_from_numpy(model, data, tol):
    import jaxglm

    fit, family = jaxglm.fit_many if data["y"].ndim == 2 else jaxglm.fit, family_of(model, data["y"])
    return lambda: fit(data["X"], data["y"], family).params


def on_device(function, X, y):
    """A jitted function of one model's arrays, mapped over any batch, with the arrays already on the device."""
    import jax

    jax.config.update("jax_enable_x64", X.dtype == np.float64)
    if y.ndim == 2:
        function = jax.vmap(function, (0 if X.ndim == 3 else None, 0))
    compiled, arrays = jax.jit(function), jax.block_until_ready(jax.device_put((X, y)))
    return lambda: jax.block_until_ready(compiled(*arrays))


def jaxglm_jitted(model, data, tol, whole, call="fit", remedies=True):
    import jaxglm

    family, options = family_of(model, data["y"]), {name: data[name] for name in data.keys() - {"X", "y"}}

    def fit(X, y):
        result = getattr(jaxglm, call)(X, y, family, solver=jaxglm.Newton(remedies=remedies), **options)
        return result.params, result if whole else result.status

    compiled = on_device(fit, data["X"], data["y"])
    return lambda: compiled()[0]


def with_ones(X):
    return np.concatenate([np.ones_like(X[..., :1]), X], -1)


def glmax(model, data, tol):
    import glmax

    family, fitter = glmax.Binomial() if model == "logistic" else glmax.Poisson(), glmax.IRLSFitter(tol=tol)
    return on_device(lambda X, y: glmax.fit(family, X, y, fitter=fitter).params.beta, with_ones(data["X"]), data["y"])


def glmax_on_cpu(model, data, tol):
    import jax

    jax.config.update("jax_platforms", "cpu")
    return glmax(model, data, tol)


def plain_jax(model, data, tol):
    """What a JAX user would write: Newton's method on `jax.hessian` of the whole loss."""
    import jax
    import jax.numpy as jnp

    classes = int(data["y"].max()) if model == "softmax" else 1

    def fit(X, y):
        def cost(theta):
            theta = theta.reshape(-1, classes) if model == "softmax" else theta
            eta = theta[0] + X @ theta[1:]
            if model == "softmax":
                return -jnp.mean(jax.nn.log_softmax(jnp.pad(eta, ((0, 0), (1, 0))))[jnp.arange(len(y)), y.astype(int)])
            return jnp.mean((jax.nn.softplus(eta) if model == "logistic" else jnp.exp(eta)) - y * eta)

        def step(state):
            gradient, times = jax.linearize(jax.grad(cost), state[0])
            # It is jax.hessian, a class at a time, or softmax would not fit in memory.
            hessian = jax.lax.map(times, jnp.eye(len(gradient), dtype=X.dtype), batch_size=X.shape[1] + 1)
            move = jnp.linalg.solve(hessian, gradient)
            return state[0] - move, jnp.abs(move).max(), state[2] + 1

        initial = jnp.zeros((X.shape[1] + 1) * classes, X.dtype), jnp.ones((), X.dtype), 0
        with jax.default_matmul_precision("highest"):
            theta = jax.lax.while_loop(lambda state: (state[1] > tol) & (state[2] < 30), step, initial)[0]
        return jnp.pad(theta.reshape(-1, classes), ((0, 0), (1, 0))) if model == "softmax" else theta

    return on_device(fit, data["X"], data["y"])


def estimator_call(estimator, X, y, **arguments):
    def fit():
        estimator.fit(X, y, **arguments)
        return np.squeeze(np.vstack([np.atleast_1d(estimator.intercept_), np.atleast_2d(estimator.coef_).T]))

    return fit


def glum(model, data, tol):
    from glum import GeneralizedLinearRegressor

    family = "binomial" if model == "logistic" else model
    return estimator_call(GeneralizedLinearRegressor(family=family, alpha=0, gradient_tol=tol), data["X"], data["y"])


def scikit_learn(model, data, tol, solver):
    from sklearn.linear_model import LogisticRegression, PoissonRegressor

    unpenalised = partial(PoissonRegressor, alpha=0) if model == "poisson" else partial(LogisticRegression, C=np.inf)
    return estimator_call(unpenalised(solver=solver, tol=tol, max_iter=1000), data["X"], data["y"])


def statsmodels_glm(model, data, tol):
    import statsmodels.api as sm

    design, family = with_ones(data["X"]), sm.families.Poisson() if model == "poisson" else sm.families.Binomial()
    return lambda: sm.GLM(data["y"], design, family).fit(tol=tol).params


def statsmodels(model, data, tol):
    import statsmodels.api as sm

    design, counts = with_ones(data["X"]), model == "poisson"
    # Its discrete models' Newton solver is quicker than GLM's IRLS.
    return lambda: (sm.Poisson if counts else sm.Logit)(data["y"], design).fit(tol=tol, disp=False).params


def jaxglm_path(model, data, tol):
    import jaxglm

    return lambda: jaxglm.fit_path(data["X"], data["y"], family_of(model, data["y"]), alphas=data["alphas"]).params


def lasso_path(model, data, tol):
    from sklearn.linear_model import lasso_path

    def fit():
        centre, level = data["X"].mean(0), data["y"].mean()
        coefficients = lasso_path(
            data["X"] - centre, data["y"] - level, alphas=data["alphas"], tol=tol, max_iter=100_000
        )[1].T
        return np.c_[level - coefficients @ centre, coefficients]

    return fit


def glmnet(model, data, tol):
    def fit():
        arguments = "gaussian" if model == "linear" else "binomial", str(tol)
        found = in_r("glmnet.R", arguments, {name: array.T.tofile for name, array in data.items()})
        return found._replace(params=found.params.reshape(len(data["alphas"]), -1))

    return fit


def jaxglm_ridge(model, data, tol):
    import jaxglm

    family, penalty = family_of(model, data["y"]), jaxglm.Ridge(float(data["alpha"]))
    return lambda: jaxglm.fit(data["X"], data["y"], family, offset=data["offset"], penalty=penalty).params


def glum_ridge(model, data, tol):
    from glum import GeneralizedLinearRegressor

    estimator = GeneralizedLinearRegressor(family=model, alpha=float(data["alpha"]), l1_ratio=0, gradient_tol=tol)
    return estimator_call(estimator, data["X"], data["y"], offset=data["offset"])


def jaxglm_monotone(model, data, tol):
    import jaxglm

    def fit():
        result = jaxglm.fit_formula(tariffs.FORMULA, data["X"], jaxglm.Poisson(), monotone={"C(bm)": "increasing"})
        return Later(lambda: result.predict(data["X"], kind="linear"))

    return fit


def glum_monotone(model, data, tol, by_steps):
    """With its own constraint, or with bounds on the scale's steps, which its coordinate descent takes."""
    from glum import GeneralizedLinearRegressor

    def fit():
        frame, offset, right = data["X"], np.log(data["X"].expo), tariffs.RIGHT
        options = {"monotonic_constraints": {"bm": "increasing"}}
        if by_steps:
            steps = {f"step{j}": step * 1.0 for j, step in enumerate(tariffs.steps(frame).T)}
            frame, right = frame.assign(**steps), " + ".join([*steps, *tariffs.TERMS[1:]])
            options = {"lower_bounds": np.r_[np.zeros(len(steps)), np.full(11, -np.inf)], "solver": "irls-cd"}
        estimator = GeneralizedLinearRegressor(
            family="poisson", alpha=0, formula=f"nclaims ~ {right}", drop_first=True, gradient_tol=tol, **options
        ).fit(frame, offset=offset)
        return Later(lambda: estimator.linear_predictor(frame, offset=offset))

    return fit


def jaxglm_drop1(model, data, tol):
    import jaxglm

    return lambda: jaxglm.drop1(jaxglm.fit_formula(tariffs.FORMULA, data["X"], jaxglm.Poisson()), data["X"]).statistic


def r_drop1(model, data, tol):
    return lambda: in_r("drop1.R", [tariffs.FORMULA], {"table": data["X"].to_csv})


CONTENDERS = {
    "jaxglm ordinal": Contender("jaxglm", estimated.jaxglm_ordinal, [None]),
    "statsmodels OrderedModel": Contender("statsmodels", estimated.ordered_model, TOLERANCES[3:]),
    "polr": Contender("R:MASS", estimated.polr, [1e-8, 1e-10, 1e-12, 1e-14]),
    "jaxglm Tweedie": Contender("jaxglm", estimated.jaxglm_tweedie, [None]),
    "gam tw": Contender("R:mgcv", estimated.gam_tweedie, [None]),
    "jaxglm REML": Contender("jaxglm", estimated.jaxglm_reml, [None]),
    "bam": Contender("R:mgcv", estimated.bam, [None]),
    "jaxglm genes": Contender("jaxglm", batches.jaxglm_genes, [None]),
    "edgeR": Contender("R:edgeR", batches.edger, [None]),
    "jaxglm scan": Contender("jaxglm", batches.jaxglm_scan, [None]),
    "plink2": Contender("program:plink2", batches.plink, [None]),
    "jaxglm groups": Contender("jaxglm", batches.jaxglm_groups, [None]),
    "statsmodels loop": Contender("statsmodels", batches.statsmodels_groups),
    "glum loop": Contender("glum", batches.glum_groups, TOLERANCES[2:]),
    "jaxglm monotone": Contender("jaxglm", jaxglm_monotone, [None]),
    "glum monotonic": Contender("glum", partial(glum_monotone, by_steps=False), TOLERANCES[:5]),
    "glum bounded steps": Contender("glum", partial(glum_monotone, by_steps=True), TOLERANCES[:7]),
    "jaxglm drop1": Contender("jaxglm", jaxglm_drop1, [None]),
    "R drop1": Contender("R:splines", r_drop1, [None]),
    "jaxglm ridge": Contender("jaxglm", jaxglm_ridge, [None]),
    "glum ridge": Contender("glum", glum_ridge),
    "jaxglm path": Contender("jaxglm", jaxglm_path, [None]),
    "glmnet": Contender("R:glmnet", glmnet, [1e-11]),
    "scikit-learn lasso_path": Contender("sklearn", lasso_path, [1e-5, 1e-6, 1e-7, 1e-8]),
    "jaxglm": Contender("jaxglm", jaxglm_from_numpy, [None]),
    "jaxglm jit": Contender("jaxglm", partial(jaxglm_jitted, whole=True), [None]),
    "jaxglm path jit": Contender("jaxglm", partial(jaxglm_jitted, whole=True, call="fit_path"), [None]),
    "jaxglm vmap": Contender("jaxglm", partial(jaxglm_jitted, whole=False), [None]),
    "jaxglm lean vmap": Contender("jaxglm", partial(jaxglm_jitted, whole=False, remedies=False), [None]),
    "glmax": Contender("glmax", glmax, [1.0, 0.1, *TOLERANCES]),
    "glmax on the CPU": Contender("glmax", glmax_on_cpu, [1.0, 0.1, *TOLERANCES]),
    "glum": Contender("glum", glum),
    "scikit-learn newton-cholesky": Contender("sklearn", partial(scikit_learn, solver="newton-cholesky")),
    "scikit-learn lbfgs": Contender("sklearn", partial(scikit_learn, solver="lbfgs")),
    "statsmodels GLM": Contender("statsmodels", statsmodels_glm),
    "statsmodels": Contender("statsmodels", statsmodels),
    "jax.hessian loop": Contender("jax", plain_jax),
}
