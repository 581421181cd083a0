"""The one path from arguments to a `FitResult`."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxglm import validity, verdict
from jaxglm.basics.batching import in_chunks
from jaxglm.basics.boundary import Mode
from jaxglm.basics.programs import FITS
from jaxglm.basics.sizes import footprint
from jaxglm.basics.status import Status
from jaxglm.effort import Effort
from jaxglm.encoding import Encoding
from jaxglm.families import Family
from jaxglm.methods import method_for
from jaxglm.penalties import Penalty
from jaxglm.problem import Problem, pose
from jaxglm.request import Request, read_call
from jaxglm.result import FitResult, Spec
from jaxglm.solvers import Solver
from jaxglm.statistics import summarise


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
    reference: dict[str, Any] | None = None,
    missing: str = "raise",
) -> FitResult:
    """Fit one generalised linear model. It works eagerly and under `jit`, `vmap`, `grad` and `scan`.

    NumPy input is fitted in float64, or float32 if X is, and gives NumPy results. JAX input follows JAX's dtypes.

    Args:
        X: The design, (n, p), without a column for the intercept. A vector is one column. It may be a SciPy
            sparse matrix, or a pandas, Polars or Arrow table, whose text and categorical columns become factors.
            With a table, y and the other row-wise arguments may name its columns, which then are not predictors.
        y: The responses, (n,).
        family: Their distribution, such as `Poisson()`.
        weights: R's prior weights, (n,). For `Binomial` they are the trials, and y is a proportion.
        freq_weights: How many times each row occurs, (n,). A row whose weight of either kind is 0 is absent.
        offset: Added to η: (n,), or (n, K) for a vector η.
        intercept: Whether to fit one.
        penalty: Such as `Ridge(0.1)` or `Lasso(0.1)`.
        solver: `Newton()` by default.
        start: Starting parameters, shaped like `params`. Unless the solver's steps are fixed, one that is far off
            and worse than the default start gives way to it.
        cov: `"model"`, `"HC0"` to `"HC3"`, `"cluster"` or `None`. The default is `"model"`, or `None` under a
            penalty other than `Firth()`.
        clusters: Each row's cluster, (n,), for `cov="cluster"`.
        reference: For a table, `{column: level}` where a factor's first level is not to be its reference.
        missing: With `"drop"`, rows in which any argument is missing are left out. By default they raise.

    Raises:
        ValueError: For a wrong shape, and in an eager call for an invalid value. Under a transformation an invalid
            value gives the status `INVALID_INPUT`.

    Warns:
        FitWarning: In an eager call, for aliased columns or any status but `CONVERGED`.

    Examples:
        >>> import jaxglm
        >>> result = jaxglm.fit([0, 0, 1, 1], [1, 3, 5, 7], jaxglm.Poisson())
        >>> result.predict([0, 1]).round(6)
        array([2., 6.])
    """
    rows = {"weights": weights, "freq_weights": freq_weights, "offset": offset, "clusters": clusters}
    options: dict[str, Any] = {"intercept": intercept, "cov": cov, "reference": reference, "missing": missing}
    request, spec, encoding = read_call(X, y, family, penalty, solver, start, **options, **rows)
    request, mode = request.bound(spec, request.data.y.shape[1:])
    request = request.cast(mode)
    effort = request.effort(spec, mode.traced)
    result = mode.run(fit_one, request, spec=spec, effort=effort)
    while not mode.traced and (status := int(result.status)) < 0:
        effort = effort.after(status)
        result = mode.run(fit_one, request, spec=spec, effort=effort)
    result = result.replace(encoding=encoding)
    if not mode.traced:
        if status == Status.INVALID_INPUT:
            explain(request, spec, mode, encoding)
        verdict.warn(verdict.describe(result))
    return result


@FITS.jit
def fit_one(request: Request, *, spec: Spec, effort: Effort) -> FitResult:
    """Fit a request whose arrays are in their final dtype. A negative status asks for more effort."""
    request = request.arranged(spec)
    return in_chunks(partial(_fit, spec=spec, effort=effort), footprint(*request.sizes(spec)))(request)


@partial(jax.jit, static_argnames=("spec", "effort"))
def _fit(request: Request, spec: Spec, effort: Effort) -> FitResult:
    (problem, *constants), method = prepare(request, spec), method_for(spec, effort)
    family, solution = in_chunks(method.find, footprint(*request.sizes(spec)))(*constants)
    return summarise(with_estimates(problem, family, spec), solution, method, spec, request.data.clusters)


def prepare(request: Request, spec: Spec) -> tuple[Problem, Problem, Solver, Array | None]:
    """An arranged request's problem, and as constants for the solver: the problem, the solver and the start's θ."""
    data, family, penalty, solver, start = request
    if family.unknown:
        family = family.replace(**{family.unknown: jnp.zeros((), data.y.dtype)})
    problem = pose(data, family, penalty, spec.intercept)
    fixed, solver, start = lax.stop_gradient((problem, solver, start))
    objective, valid = fixed.objective, fixed.valid & validity.holds(solver)
    if start is not None:
        valid &= jnp.isfinite(start).all()
        start = objective.scaling.from_params(objective.encode(start))
    return problem, fixed._replace(valid=valid), solver, start


def with_estimates(problem: Problem, found: Family, spec: Spec) -> Problem:
    """The problem with what the solver estimated of its family."""
    if not spec.estimated_overdispersion:
        return problem
    family = problem.objective.family.replace(overdispersion=vars(found)["overdispersion"])
    return problem._replace(objective=problem.objective._replace(family=family))


def explain(request: Request, spec: Spec, mode: Mode, encoding: Encoding | None) -> None:
    """Raise for whatever made a request invalid."""
    with mode.scope():
        request = mode.cast_floats(request).arranged(spec)
        for setting in request.settings:
            setting.check()
        validity.explain(request.data, request.family, encoding)
    row = int(np.argmax(~np.isfinite(request.start).all(1)))
    raise ValueError(f"start is not finite in row {row}. Give finite values, or leave it out.")
