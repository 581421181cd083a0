"""`fit` from a formula."""

import sys
from collections import ChainMap
from typing import Any

from jaxglm.families import Family
from jaxglm.fitting.single import fit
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
    penalty: Penalty | None = None,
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
    from jaxglm.data.tables import Formula, named_columns

    rows = {"weights": weights, "freq_weights": freq_weights, "offset": offset, "clusters": clusters}
    options = {
        "penalty": penalty,
        "solver": solver,
        "start": start,
        "cov": cov,
        "reference": reference,
        "missing": missing,
        "progress": progress,
    }
    caller = sys._getframe(1)
    model = Formula(formula, data, named_columns(rows), ChainMap(caller.f_locals, caller.f_globals))
    return fit(model, model.response, family, intercept=model.intercept, **rows, **options)
