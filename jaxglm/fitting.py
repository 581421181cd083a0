"""The one path from arguments to a `FitResult`."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxglm import validity, verdict
from jaxglm.batching import in_chunks
from jaxglm.boundary import Mode
from jaxglm.families import Family
from jaxglm.methods import method_for
from jaxglm.penalties import Penalty
from jaxglm.problem import pose
from jaxglm.request import Request
from jaxglm.result import FitResult, Spec
from jaxglm.sizes import footprint
from jaxglm.solvers import Solver
from jaxglm.solvers.driver import UNFINISHED
from jaxglm.status import Status
from jaxglm.summarise import summarise


def fit(
    X: Any,
    y: Any,
    family: Family,
    *,
    weights: Any = None,
    freq_weights: Any = None,
    offset: Any = None,
    intercept: bool = True,
    penalty: Penalty | None = None,
    solver: Solver | None = None,
    start: Any = None,
    cov: str | None = "auto",
    clusters: Any = None,
) -> FitResult:
    """Fit one generalised linear model. It works eagerly and under `jit`, `vmap`, `grad` and `scan`.

    NumPy input is fitted in float64, or float32 if X is, and gives NumPy results. JAX input follows JAX's dtypes.

    Args:
        X: The design, (n, p), without a column for the intercept. A vector is one column.
        y: The responses, (n,).
        family: Their distribution, such as `Poisson()`.
        weights: R's prior weights, (n,). For `Binomial` they are the trials, and y is a proportion.
        freq_weights: How many times each row occurs, (n,). A row whose weight of either kind is 0 is absent.
        offset: Added to η: (n,), or (n, K) for a vector η.
        intercept: Whether to fit one.
        penalty: Such as `Ridge(0.1)`.
        solver: `Newton()` by default.
        start: Starting parameters, shaped like `params`. Unless the solver's steps are fixed, one that is far off
            and worse than the default start gives way to it.
        cov: `"model"`, `"HC0"` to `"HC3"`, `"cluster"` or `None`. The default is `"model"`, or `None` under a
            penalty other than `Firth()`.
        clusters: Each row's cluster, (n,), for `cov="cluster"`.

    Raises:
        ValueError: For a wrong shape, and in an eager call for an invalid value. Under a transformation an invalid
            value gives the status `INVALID_INPUT`.

    Warns:
        FitWarning: In an eager call, for aliased columns or any status but `CONVERGED`.

    >>> import jaxglm
    >>> result = jaxglm.fit([0, 0, 1, 1], [1, 3, 5, 7], jaxglm.Poisson())
    >>> result.predict([0, 1]).round(6)
    array([2., 6.])
    """
    rows = {"weights": weights, "freq_weights": freq_weights, "offset": offset, "clusters": clusters}
    request = Request.read(X, y, family, penalty, solver, start, **rows)
    spec = request.spec(intercept, cov)
    request, mode = request.bound(spec, request.data.y.shape[1:])
    request = request.cast(mode)
    if mode.traced:
        return mode.run(fit_one, request, spec=spec)
    result = mode.run(fit_one, request, spec=spec, thorough=False)
    if result.status == UNFINISHED:
        result = mode.run(fit_one, request, spec=spec)
    if result.status == Status.INVALID_INPUT:
        explain(request, spec, mode)
    verdict.warn(verdict.describe(result))
    return result


@partial(jax.jit, static_argnames=("spec", "thorough"))
def fit_one(request: Request, spec: Spec, thorough: bool = True) -> FitResult:
    """Fit a request whose arrays are in their final dtype.

    Unless `thorough`, the program makes every check but leaves out the remedies, which take most of the time to
    compile. A model that needs one comes back `UNFINISHED`.
    """
    request = request.arranged(spec)
    return in_chunks(partial(_fit, spec=spec, thorough=thorough), _footprint(request))(request)


@partial(jax.jit, static_argnames=("spec", "thorough"))
def _fit(request: Request, spec: Spec, thorough: bool) -> FitResult:
    data, family, penalty, solver, start = request
    if family.unknown:
        family = family.replace(**{family.unknown: jnp.zeros((), data.y.dtype)})
    problem, method = pose(data, family, penalty, spec.intercept), method_for(spec)
    fixed, solver, start = lax.stop_gradient((problem, solver, start))
    objective, valid = fixed.objective, fixed.valid & validity.holds(solver)
    if start is not None:
        valid &= jnp.isfinite(start).all()
        start = objective.frame.from_params(objective.encode(start))
    find = in_chunks(partial(method.find, thorough=thorough), _footprint(request))
    found, solution = find(fixed._replace(valid=valid), solver, start)
    if spec.estimated_overdispersion:
        problem = problem._replace(
            objective=problem.objective._replace(family=family.replace(overdispersion=found.overdispersion))
        )
    return summarise(problem, solution, method, spec, data.clusters)


def _footprint(request: Request) -> int:
    return footprint(request.data.X.n_rows, request.data.X.n_columns, math.prod(request.family.eta_shape))


def explain(request: Request, spec: Spec, mode: Mode) -> None:
    """Raise for whatever made a request invalid."""
    with mode.scope():
        request = mode.cast_floats(request).arranged(spec)
        for setting in request.settings:
            setting.check()
        validity.explain(request.data, request.family)
    row = int(np.argmax(~np.isfinite(request.start).all(1)))
    raise ValueError(f"start is not finite in row {row}. Give finite values, or leave it out.")
