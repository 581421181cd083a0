"""One model at a sequence of strengths of its penalty, each fitted from the one before."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxglm import verdict
from jaxglm.basics.autodiff import ratio
from jaxglm.basics.boundary import Mode, as_array
from jaxglm.basics.precision import epsilon
from jaxglm.basics.programs import FITS, USES
from jaxglm.basics.progress import progress_bar
from jaxglm.basics.status import Status
from jaxglm.effort import Effort
from jaxglm.encoding import Encoding
from jaxglm.families import Family
from jaxglm.fitting import explain, prepare, with_estimates
from jaxglm.methods import method_for
from jaxglm.objective import Units
from jaxglm.penalties import Lasso, Penalty
from jaxglm.problem import Problem
from jaxglm.request import Request, read_call
from jaxglm.result import FitResult, Spec
from jaxglm.solvers import Solver
from jaxglm.statistics import null_deviance, summarise

DEFAULT_PENALTY = Lasso()
#: An eager call hands the device this many strengths at a time.
SEGMENT = 10


def fit_path(
    X: Any,
    y: Any,
    family: Family,
    *,
    penalty: Penalty = DEFAULT_PENALTY,
    alphas: Any = 100,
    weights: Any = None,
    freq_weights: Any = None,
    offset: Any = None,
    intercept: bool = True,
    solver: Solver | None = None,
    start: Any = None,
    cov: str | None = "auto",
    clusters: Any = None,
    reference: dict[str, Any] | None = None,
    missing: str = "raise",
    progress: bool | None = None,
) -> FitResult:
    """Fit a model at many strengths of a penalty. Returns a batched `FitResult` with the strengths in `alphas`.

    Args:
        penalty: Its own alpha is ignored.
        alphas: Positive strengths in any order, or how many to choose. The chosen ones fall geometrically from the
            strength at which the first column enters to 1e-4 of it, or 1e-2 with more columns than rows. Under a
            quadratic penalty they run from a model that is nearly constant to one that is nearly unpenalised.
        progress: Whether to show a progress bar. By default long work shows one in a terminal or notebook.

    The other arguments are those of `fit`.

    Examples:
        >>> import jaxglm
        >>> path = jaxglm.fit_path([-1, -1, 1, 1], [0, 2, 4, 6], jaxglm.Gaussian(), alphas=[3, 1])
        >>> path.coef.round(6).ravel()
        array([0., 1.])
    """
    rows = {"weights": weights, "freq_weights": freq_weights, "offset": offset, "clusters": clusters}
    options: dict[str, Any] = {"intercept": intercept, "cov": cov, "reference": reference, "missing": missing}
    path = Path.read(*read_call(X, y, family, penalty, solver, start, **options, **rows), alphas)
    if path.mode.traced:
        static = {"spec": path.spec, "effort": path.effort, "count": path.count}
        return path.mode.run(_whole_path, path.request, path.alphas, **static).replace(encoding=path.encoding)
    with progress_bar(path.count, "fit", progress) as bar:
        result = path.follow(bar)
    verdict.warn(verdict.describe(result))
    return result if path.mode.on_host else jax.device_put(result)


class Path(NamedTuple):
    request: Request
    """With alpha 1."""
    spec: Spec
    encoding: Encoding | None
    mode: Mode
    effort: Effort
    alphas: Any
    """`None` if they are to be chosen."""
    count: int  # type: ignore[assignment]

    @classmethod
    def read(cls, request: Request, spec: Spec, encoding: Encoding | None, alphas: Any) -> "Path":
        if request.penalty is None or not hasattr(request.penalty, "alpha"):
            raise ValueError(
                f"A path needs a penalty with a strength, such as Lasso() or Ridge(), not {request.penalty!r}."
            )
        alphas = as_array(100 if alphas is None else alphas, "alphas")
        chosen = isinstance(alphas, np.ndarray) and alphas.ndim == 0 and alphas.dtype.kind in "iu"
        count = int(alphas) if chosen else alphas.size
        if count < 1 or not (chosen or alphas.ndim == 1):
            raise ValueError("alphas must be a vector of at least one strength, or a whole number that says how many.")
        if not isinstance(alphas, jax.core.Tracer) and not np.all(
            (np.asarray(alphas) > 0) & np.isfinite(np.asarray(alphas))
        ):
            raise ValueError("alphas must be positive and finite. For no penalty at all, use fit.")
        request = request._replace(penalty=request.penalty.replace(alpha=np.ones(())))
        request, _ = request.bound(spec, request.data.y.shape[1:])
        mode = Mode.of((request, alphas), request.data.X)
        alphas = None if chosen else mode.cast(alphas)
        return cls(request.cast(mode), spec, encoding, mode, request.effort(spec, mode.traced), alphas, count)

    def follow(self, bar: Any) -> FitResult:
        """Fit eagerly, a segment at a time, with no more effort than the strengths so far have asked for."""
        effort, run = self.effort, partial(self.mode.run_on_device, spec=self.spec)
        while (status := int((origin := run(_begin, self.request, effort=effort, count=self.count)).status)) < 0:
            effort = effort.after(status)
        if status == Status.INVALID_INPUT:
            explain(self.request, self.spec, self.mode, self.encoding)
        alphas = np.asarray(origin.alphas if self.alphas is None else self.alphas)
        order, position, parts = np.argsort(-alphas, kind="stable"), origin.position, []
        pending, scratch = alphas[order], None
        while len(pending):
            segment = np.pad(pending[:SEGMENT], (0, max(SEGMENT - len(pending), 0)), "edge")
            scratch = run(_scratch, origin.base, effort=effort) if scratch is None else scratch
            position, scratch, results = run(
                _follow, origin._replace(position=position), scratch, segment, effort=effort
            )
            results = jax.device_get(results)
            done = min(int(np.argmax(np.append(results.status < 0, True))), len(pending))
            if done < min(SEGMENT, len(pending)):
                effort, scratch = effort.after(results.status[done]), None
            pending = pending[done:]
            parts.append(results[:done])
            bar.update(done)
        results = jax.tree.map(lambda *leaves: np.concatenate(leaves)[np.argsort(order)], *parts)
        return results.replace(encoding=self.encoding)


class _Origin(NamedTuple):
    """What every strength shares."""

    problem: Problem
    solver: Solver
    clusters: Array | None
    null_deviance: Array | None
    base: Any
    position: Any
    alphas: Array
    status: Array


@FITS.jit
def _begin(request: Request, *, spec: Spec, effort: Effort, count: int) -> _Origin:
    request = request.arranged(spec)
    problem, fixed, solver, start = prepare(request, spec)
    objective = fixed.objective
    base, position = method_for(spec, effort).begin(fixed, solver, start)
    if fixed.shrinkage is None:
        status, ends = jnp.where(fixed.valid, Status.CONVERGED, Status.INVALID_INPUT), _quadratic_range(fixed)
        position = jnp.full(objective.shape, jnp.nan, objective.anchor.dtype) if position is None else position
    else:
        status, ends = base.solution.status, _lasso_range(fixed, position.point.gradient, base.ground.norms)
    high, low = (jnp.where((end > 0) & (end < jnp.inf), end, usual) for end, usual in zip(ends, (1, 1e-4)))
    alphas = high * (low / high) ** jnp.linspace(0, 1, count, dtype=high.dtype)
    null = None if spec.estimated_overdispersion else null_deviance(problem)
    return _Origin(
        problem._replace(valid=fixed.valid), solver, request.data.clusters, null, base, position, alphas, status
    )


def _lasso_range(problem: Problem, gradient: Array, norms: Array) -> tuple[Array, Array]:
    l1, l2 = problem.shrinkage
    high = ratio(jnp.abs(gradient).max(1), l1).max()
    if l2 is not None:
        # With no ℓ₁ part at all nothing ever enters, so start where the ridge leaves the model nearly constant.
        high = jnp.where(l1.any(), high, 100 * ratio(norms**2, l2).sum())
    return high, high * jnp.where(problem.n_obs < len(l1) - problem.objective.scaling.intercept, 1e-2, 1e-4)


def _quadratic_range(problem: Problem) -> tuple[Array, Array]:
    """The strengths at which the penalised directions hold about 0.01 degrees of freedom, and lose about 1e-4 each."""
    objective = problem.objective
    mean, variance = objective.design.moments(objective.rows.weights)
    spreads = jnp.sqrt(
        Units.of(objective).curvature * (variance if objective.scaling.intercept else variance + mean**2)
    )
    stiffness = jnp.linalg.eigvalsh(ratio(objective.penalty, spreads * spreads[:, None]))
    stiff = stiffness > len(stiffness) * epsilon(stiffness) * stiffness.max()
    return 100 * jnp.where(stiff, 1 / stiffness, 0).sum(), 1e-4 / stiffness.max()


@USES.jit
def _scratch(base: Any, *, spec: Spec, effort: Effort) -> Any:
    return method_for(spec, effort).scratch(base)


@partial(FITS.jit, donate=(1,))
def _follow(origin: _Origin, scratch: Any, alphas: Array, *, spec: Spec, effort: Effort) -> tuple[Any, Any, FitResult]:
    """Fit each strength in turn. Once one asks for more effort, the rest are skipped."""
    method, (base, position, solver) = (
        method_for(spec, effort),
        lax.stop_gradient((origin.base, origin.position, origin.solver)),
    )

    def step(carry: Any, alpha: Array) -> Any:
        position, scratch, going = carry
        problem = origin.problem.scaled(alpha)
        fixed = lax.stop_gradient(problem._replace(valid=problem.valid & going))
        family, solution, position, scratch = method.advance(fixed, solver, base, position, scratch)
        result = summarise(
            with_estimates(problem, family, spec), solution, method, spec, origin.clusters, origin.null_deviance
        )
        return (position, scratch, going & (solution.status >= 0)), result.replace(alphas=alpha)

    (position, scratch, _), results = lax.scan(step, (position, scratch, jnp.array(True)), alphas)
    return position, scratch, results


@FITS.jit
def _whole_path(request: Request, alphas: Array | None, *, spec: Spec, effort: Effort, count: int) -> FitResult:
    origin = _begin(request, spec=spec, effort=effort, count=count)
    alphas = origin.alphas if alphas is None else alphas
    order = jnp.argsort(-alphas)
    scratch = _scratch(origin.base, spec=spec, effort=effort)
    return _follow(origin, scratch, alphas[order], spec=spec, effort=effort)[2][jnp.argsort(order)]
