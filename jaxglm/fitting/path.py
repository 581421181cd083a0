"""One model at a sequence of strengths of its penalty, each fitted from the one before."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxglm.algebra.active_set import excess
from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array, on_host
from jaxglm.basics.autodiff import ratio, stop_gradient
from jaxglm.basics.control import scan
from jaxglm.basics.mode import Mode
from jaxglm.basics.placement import beside
from jaxglm.basics.precision import epsilon
from jaxglm.basics.programs import FITS
from jaxglm.basics.progress import Progress, report, showing
from jaxglm.basics.reading import as_array
from jaxglm.basics.wording import warn
from jaxglm.data.encoding import Encoding
from jaxglm.families import Family
from jaxglm.fitting.call import Call, prepare
from jaxglm.fitting.formulas import read_model
from jaxglm.fitting.request import Options, Request, read_call
from jaxglm.fitting.statistics import build_result, null_deviance
from jaxglm.inference.estimates import Spec
from jaxglm.objective.passes import at_baseline
from jaxglm.objective.posing import Problem
from jaxglm.optimum.effort import Effort
from jaxglm.optimum.methods import method_for
from jaxglm.optimum.working_set import Point
from jaxglm.penalties import Lasso, Penalty
from jaxglm.results import messages
from jaxglm.results.result import FitResult
from jaxglm.solvers import Solver

DEFAULT_PENALTY = Lasso()


def fit_path(
    X: Any,
    y: Any,
    family: Family,
    *,
    penalty: Penalty | Mapping[Any, Penalty] = DEFAULT_PENALTY,
    alphas: Any = 100,
    weights: Any = None,
    freq_weights: Any = None,
    offset: Any = None,
    intercept: bool = True,
    bounds: Any = None,
    monotone: Mapping[Any, str] | None = None,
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
        X: As in `fit`, or a formula, with its table in place of `y`.
        penalty: Its own alpha is ignored. In a dict by term, each alpha is multiplied by the path's.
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
    X, y, options = read_model(X, y, Options.among(locals()), {})
    path = Path.read(*read_call(X, y, family, options), alphas)
    if path.call.mode.traced:
        return path.follow()
    with showing(Progress(path.count, "fit", progress)):
        result = path.follow()
    warn(messages.describe(result))
    return result


class Path(NamedTuple):
    call: Call
    """With the penalty that the strengths multiply."""
    alphas: Any
    """`None` if they are to be chosen."""
    count: int  # type: ignore[assignment]

    @classmethod
    def read(cls, request: Request, spec: Spec, encoding: Encoding | None, alphas: Any) -> "Path":
        if request.penalty is None:
            raise ValueError("A path needs a penalty with a strength, such as Lasso() or Ridge(), not None.")
        if spec.reml:
            raise ValueError("A path sets the strengths itself. For REML's choice, pass the Estimate to fit.")
        request = request._replace(penalty=request.penalty.for_path())
        alphas = beside(request, as_array(100 if alphas is None else alphas, "alphas"))
        chosen = isinstance(alphas, np.ndarray) and alphas.ndim == 0 and alphas.dtype.kind in "iu"
        count = int(alphas) if chosen else alphas.size
        if count < 1 or not (chosen or alphas.ndim == 1):
            raise ValueError("alphas must be a vector of at least one strength, or a whole number that says how many.")
        if not isinstance(alphas, jax.core.Tracer) and not np.all(
            (np.asarray(alphas) > 0) & np.isfinite(np.asarray(alphas))
        ):
            raise ValueError("alphas must be positive and finite. For no penalty at all, use fit.")
        request, mode = request.bound(spec, request.data.y.shape[1:])
        mode = Mode.of((request, alphas), request.data.X) if isinstance(alphas, jax.Array) else mode
        return cls(Call(request.cast(mode), spec, encoding, mode), None if chosen else mode.cast(alphas), count)

    def follow(self) -> FitResult:
        result = self.call.run(_fit_path, self.alphas, count=self.count)
        if self.call.mode.compiled:
            report(self.count, "fit")
        return result


@FITS.add
def _fit_path(request: Request, alphas: Array | None, *, spec: Spec, effort: Effort, count: int) -> FitResult:
    request = request.arranged(spec)
    if request.penalty is not None and request.penalty.reaches_all and not spec.constrained:
        effort = effort._replace(unpenalised=1)
    method = method_for(request.penalty, spec.has_unknowns, spec.two_starts, effort)
    problem, fixed, solver, start = prepare(request, spec, effort)
    problem, objective = problem._replace(valid=fixed.valid), fixed.objective
    base, position = method.begin(fixed, solver, start)
    if position is None:
        position = xp.full(objective.shape, xp.nan, objective.baseline)
    if alphas is None:
        ends = (
            _quadratic_range(fixed)
            if fixed.shrinkage is None
            else _lasso_range(fixed, position.point, base.shared.norms)
        )
        high, low = (xp.where((end > 0) & (end < xp.inf), end, usual) for end, usual in zip(ends, (1, 1e-4)))
        alphas = high * (low / high) ** xp.asarray(np.linspace(0, 1, count), high)
    null = None if spec.estimated else null_deviance(problem)

    def step(carry: Any, alpha: Array) -> Any:
        own = problem.scaled(alpha)
        solution, *carry = method.advance(stop_gradient(own), solver, base, *carry)
        result = build_result(request, own, solution, method, spec, null)
        if on_host(alpha):
            report(1, "fit")
        return tuple(carry), result._replace(alphas=alpha)

    order = xp.argsort(-alphas, stable=True)
    return scan(step, (position, method.scratch(base)), alphas[order])[1][xp.argsort(order)]


def _lasso_range(problem: Problem, point: Point, norms: Array) -> tuple[Array, Array]:
    (l1, l2, _), gradient = problem.shrinkage, point.gradient
    if (region := problem.objective.region) is not None:
        gradient = excess(point.theta, gradient, xp.zeros_like(gradient), region, norms**2)
    high = ratio(xp.abs(gradient).max(1), l1).max()
    if l2 is not None:
        # With no ℓ₁ part at all nothing ever enters, so start where the ridge leaves the model nearly constant.
        high = xp.where(l1.any(), high, 100 * ratio(norms**2, l2).sum())
    return high, high * xp.where(problem.n_obs < len(l1) - problem.objective.scaling.intercept, 1e-2, 1e-4)


def _quadratic_range(problem: Problem) -> tuple[Array, Array]:
    """The strengths at which the penalised directions hold about 0.01 degrees of freedom, and lose about 1e-4 each."""
    objective = problem.objective
    mean, variance = objective.design.moments(objective.rows.weights)
    spreads = xp.sqrt(
        at_baseline(objective)[0].curvature * (variance if objective.scaling.intercept else variance + mean**2)
    )
    stiffness = xp.eigvalsh(ratio(objective.penalty, spreads * spreads[:, None]))
    stiff = stiffness > len(stiffness) * epsilon(stiffness) * stiffness.max()
    return 100 * xp.where(stiff, 1 / stiffness, 0).sum(), 1e-4 / stiffness.max()
