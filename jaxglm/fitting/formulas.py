"""`fit` from a formula."""

from collections import ChainMap
from collections.abc import Mapping
from typing import Any

from jaxglm.basics.wording import callers_frame
from jaxglm.data.arguments import is_table
from jaxglm.families import Family
from jaxglm.fitting.request import Options
from jaxglm.fitting.single import fit_with
from jaxglm.penalties import Penalty
from jaxglm.results.result import FitResult
from jaxglm.solvers import Solver


def fit_formula(
    formula: str,
    data: Any,
    family: Family,
    *,
    weights: Any = None,
    freq_weights: Any = None,
    offset: Any = None,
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
    """Fit the model that a formula describes. The result predicts from a new table, with the same levels and knots.

    The other arguments are those of `fit`, and the row-wise ones may name columns. It needs the `dataframes` extra.

    Args:
        formula: Formulaic's syntax with R's `offset(...)`, such as `"claims ~ bs(age, df=4) + region"`. It may use
            the caller's own functions and constants, which the result then keeps.
        data: A pandas, Polars or Arrow table, or a dict of columns.

    Examples:
        >>> import jaxglm
        >>> data = {"claims": [1, 3, 5, 7], "area": ["rural", "rural", "urban", "urban"]}
        >>> result = jaxglm.fit_formula("claims ~ area", data, jaxglm.Poisson())
        >>> result.names, result.predict({"area": ["urban"]}).round(6)
        (('Intercept', 'area[T.urban]'), array([6.]))
    """
    options = Options.among(locals())
    model = _read_formula(formula, data, options.rows)
    return fit_with(model, model.response, family, options._replace(intercept=model.intercept), progress)


def _read_formula(formula: str, data: Any, arguments: dict[str, Any]) -> Any:
    from jaxglm.data.tables import Formula, named_columns

    caller = callers_frame()[0]
    return Formula(formula, data, named_columns(arguments), ChainMap(caller.f_locals, caller.f_globals))


def read_model(X: Any, y: Any, options: Options, taken: dict[str, str]) -> tuple[Any, Any, Options]:
    """X, y and the options, where a formula and its table may stand for the first two, and then decide the intercept.

    `taken` are the columns that arguments other than the row-wise ones name. With any, a table becomes a `Model` too.
    """
    if isinstance(X, str):
        model = _read_formula(X, y, options.rows | taken)
        if model.intercept and not options.intercept:
            raise ValueError(f"intercept is False, but {X!r} has one. To remove it, begin the right side with 0 +.")
        return model, model.response, options._replace(intercept=model.intercept)
    if taken and is_table(X):
        from jaxglm.data.tables import as_model

        X = as_model(X, options.rows | taken | {"y": y}, options.intercept)
    return X, y, options
