"""`fit`: one model."""

from collections.abc import Mapping
from typing import Any

from jaxglm.backend.block_sizes import footprint
from jaxglm.backend.model_chunks import in_chunks
from jaxglm.backend.programs import FITS
from jaxglm.backend.progress import Passes, showing
from jaxglm.basics import warn
from jaxglm.families import Family
from jaxglm.fitting.build_result import build_result
from jaxglm.fitting.call import Call, prepare
from jaxglm.fitting.request import Options, Request, read_call, read_model
from jaxglm.inference.record import Spec
from jaxglm.optimum.compile_options import CompileOptions
from jaxglm.penalties import Penalty
from jaxglm.results import messages
from jaxglm.results.result import FitResult
from jaxglm.solvers import Solver


def fit(
    X: Any,
    y: Any,
    family: Family,
    *,
    weights: Any = None,
    freq_weights: Any = None,
    offset: Any = None,
    intercept: bool = True,
    penalty: Penalty | Mapping[Any, Penalty] | None = None,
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
    """Fit one generalised linear model. It works eagerly and under `jit`, `vmap`, `grad` and `scan`.

    NumPy input is fitted on the host, where nothing is compiled for its shape and X is not copied. It gives NumPy
    results, in float64. JAX input is fitted by one jitted program, in JAX's dtypes.

    Args:
        X: The design, (n, p), without a column for the intercept. A vector is one column. It may be a SciPy
            sparse matrix, or a pandas, Polars or Arrow table, whose text and categorical columns become factors.
            With a table, y and the other row-wise arguments may name its columns, which then are not predictors.
            It may also be a formula, with its table in place of `y`.
        y: The responses, (n,).
        family: Their distribution, such as `Poisson()`.
        weights: R's prior weights, (n,). For `Binomial` they are the trials, and y is a proportion.
        freq_weights: How many times each row occurs, (n,). A row whose weight of either kind is 0 is absent.
        offset: Added to η: (n,), or (n, K) for a vector η.
        intercept: Whether to fit one. `Ordinal` has thresholds instead.
        penalty: Such as `Ridge(0.1)` or `Lasso(0.1)`, or a dict with one for each of some terms. REML chooses
            a strength that is an `Estimate()`.
        bounds: `(low, high)` for each coefficient, (p, 2), or a dict with those of some columns or terms.
        monotone: A dict that makes terms `"increasing"` or `"decreasing"`: numbers, factors or B-splines.
        solver: `Newton()` by default.
        start: Starting parameters, shaped like `params` or labelled by their names. Unless the solver's steps are
            fixed, one that is far off and worse than the default start gives way to it.
        cov: `"model"`, `"HC0"` to `"HC3"`, `"cluster"` or `None`. The default is `"model"`, or `None` under a
            penalty other than `Firth()`.
        clusters: Each row's cluster, (n,), for `cov="cluster"`. Two columns, or their names, cluster both ways.
        reference: For a table, `{column: level}` where a factor's first level is not to be its reference.
        missing: With `"drop"`, rows in which any argument is missing are left out. By default they raise.
        progress: Whether to show a bar for each pass over host data. By default a long fit does, in a terminal
            or notebook.

    Raises:
        ValueError: For a wrong shape, and in an eager call for an invalid value. Under a transformation an invalid
            value gives the status `INVALID_INPUT`.

    Warns:
        FitWarning: In an eager call, for any status but `CONVERGED`, aliased columns, an estimated number without
            an error, or data that look mistaken.

    Examples:
        >>> import jaxglm
        >>> result = jaxglm.fit([0, 0, 1, 1], [1, 3, 5, 7], jaxglm.Poisson())
        >>> result.predict([0, 1]).round(6)
        array([2., 6.])
    """
    X, y, options = read_model(X, y, Options.among(locals()), {})
    request, spec, metadata = read_call(X, y, family, options)
    request, mode = request.bound(spec, request.data.y.shape[1:])
    with showing(Passes(request.data.X.n_rows, "row", progress and not mode.compiled)):
        result = Call(request.cast(mode), spec, metadata, mode).run(fit_one)
    if not mode.traced:
        warn(messages.describe(result))
    return result


def fit_formula(formula: str, data: Any, family: Family, **options: Any) -> FitResult:
    """`fit`, for the model that a formula describes. The result predicts from a new table, with its levels and knots.

    It needs the `dataframes` extra.

    Args:
        formula: Formulaic's syntax with R's `offset(...)`, such as `"claims ~ bs(age, df=4) + region"`. It may use
            the caller's own functions and constants, which the result then keeps.
        data: A pandas, Polars or Arrow table, or a dict of columns.
        options: The other arguments of `fit`. The row-wise ones may name columns.

    Examples:
        >>> import jaxglm
        >>> data = {"claims": [1, 3, 5, 7], "area": ["rural", "rural", "urban", "urban"]}
        >>> result = jaxglm.fit_formula("claims ~ area", data, jaxglm.Poisson())
        >>> result.names, result.predict({"area": ["urban"]}).round(6)
        (('Intercept', 'area[T.urban]'), array([6.]))
    """
    if not isinstance(formula, str):
        raise TypeError(f"The formula comes first, as text such as 'y ~ x', not a {type(formula).__name__}.")
    return fit(formula, data, family, **options)


@FITS.add
def fit_one(request: Request, *, spec: Spec, options: CompileOptions) -> FitResult:
    """Fit a request whose arrays are in their final dtype. A negative status asks for other `CompileOptions`."""
    request = request.arranged(spec)
    method, size = request.method(spec, options), footprint(*request.sizes(spec))

    def run(request: Request) -> FitResult:
        problem, *constants = prepare(request, spec, options)
        # Derivatives go round the outer chunks, but leave the solver in its own.
        solution = in_chunks(method.solve, size, request.data.y)(*constants)
        return build_result(request, problem, solution, method, spec)

    return in_chunks(run, size, request.data.y)(request)
