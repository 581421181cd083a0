"""One model at a sequence of strengths of its penalty, each fitted from the one before."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxglm.backend import Array, scan, xp
from jaxglm.backend.autodiff import stop_gradient
from jaxglm.backend.mode import Mode
from jaxglm.backend.placement import settings_to_host
from jaxglm.backend.programs import FITS
from jaxglm.backend.progress import Progress, report, showing
from jaxglm.basics import as_array, warn
from jaxglm.families import Family
from jaxglm.fitting.build_result import build_result, null_deviance
from jaxglm.fitting.call import Call, prepare
from jaxglm.fitting.request import Metadata, Options, Request, read_call, read_model
from jaxglm.inference.record import Spec
from jaxglm.optimum.compile_options import CompileOptions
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
    def read(cls, request: Request, spec: Spec, metadata: Metadata, alphas: Any) -> "Path":
        if request.penalty is None or request.given_penalty is None:
            raise ValueError("A path needs a penalty with a strength, such as Lasso() or Ridge(), not None.")
        if spec.reml:
            raise ValueError("A path sets the strengths itself. For REML's choice, pass the Estimate to fit.")
        request = request._replace(penalty=request.penalty.for_path(), given_penalty=request.given_penalty.for_path())
        alphas = settings_to_host(request, as_array(100 if alphas is None else alphas, "alphas"))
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
        return cls(Call(request.cast(mode), spec, metadata, mode), None if chosen else mode.cast(alphas), count)

    def follow(self) -> FitResult:
        result = self.call.run(_fit_path, self.alphas, count=self.count)
        if self.call.mode.compiled:
            report(self.count, "fit")
        return result


@FITS.add
def _fit_path(request: Request, alphas: Array | None, *, spec: Spec, options: CompileOptions, count: int) -> FitResult:
    request = request.arranged(spec)
    if request.penalty is not None and request.penalty.reaches_all and not spec.constrained:
        options = options._replace(unpenalised=1)
    method = request.method(spec, options)
    problem, fixed, solver, start = prepare(request, spec, options)
    problem = problem._replace(valid=fixed.valid)
    shared, state = method.init_path(fixed, solver, start)
    if alphas is None:
        ends = method.strength_range(fixed, shared, state)
        high, low = (xp.where((end > 0) & (end < xp.inf), end, usual) for end, usual in zip(ends, (1, 1e-4)))
        alphas = high * (low / high) ** xp.asarray(np.linspace(0, 1, count), high)
    null = None if spec.estimated else null_deviance(problem)

    def step(state: Any, alpha: Array) -> tuple[Any, FitResult]:
        own = problem.scaled(alpha)
        solution, state = method.advance(stop_gradient(own), solver, shared, state)
        result = build_result(request, own, solution, method, spec, null)
        report(1, "fit", like=alpha)
        used = result._penalty.map(lambda part: part._replace(alpha=alpha * part.alpha))
        return state, result._replace(alphas=alpha, _penalty=used)

    order = xp.argsort(-alphas, stable=True)
    return scan(step, state, alphas[order])[1][xp.argsort(order)]
