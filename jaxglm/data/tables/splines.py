"""The splines of a formula. Their knots follow the rows' counts, and all treat a value beyond their range alike."""

from collections.abc import Callable
from typing import Any

import formulaic
import numpy as np
import pandas as pd

from jaxglm.basics import check_choice, first_of
from jaxglm.data.tables.formulaic_internals import TRANSFORMS, unpack
from jaxglm.data.tables.transforms import Refusal, Rows, check_basis, learns


@learns
def bs(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str | None = None,
    *,
    intercept: bool = False,
    Boundary_knots: Any = None,
    _state: dict[str, Any],
    _rows: Rows,
) -> Any:
    """Formulaic's B-spline, which also takes R's names for its arguments."""
    whole = include_intercept or intercept
    if not _state:
        bounds = (lower_bound, upper_bound) if Boundary_knots is None else Boundary_knots
        inner, (low, high) = _place_knots(x, _rows, df, knots, bounds, degree + whole)
        _state.update(lower_bound=low, upper_bound=high, knots=[low] * (degree + 1) + inner + [high] * (degree + 1))

    def basis(x: np.ndarray) -> Any:
        return TRANSFORMS["bs"](x, degree=degree, include_intercept=whole, extrapolation="extend", _state=_state)

    return _evaluate(basis, x, extrapolation, whole, _state, _rows)


@learns
def ns(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    intercept: bool = False,
    Boundary_knots: Any = (None, None),
    extrapolation: str | None = None,
    *,
    _state: dict[str, Any],
    _rows: Rows,
) -> Any:
    """R's natural cubic spline: the B-splines' combinations without curvature at the boundary knots, linear beyond."""
    from scipy.interpolate import BSpline  # slow to import

    if not _state:
        inner, (low, high) = _place_knots(x, _rows, df, knots, Boundary_knots, 1 + intercept)
        if low in inner or high in inner:
            raise ValueError("So many values are tied that a knot falls on the boundary. Lower df, or give knots.")
        _state.update(_reach(x, _rows, low, high), knots=[low] * 4 + inner + [high] * 4)
    knots = np.array(_state["knots"])
    b_splines = np.eye(len(knots) - 4)[:, 0 if intercept else 1 :]
    curvatures = BSpline(knots, b_splines, 3)(knots[[0, -1]], 2)
    spline = BSpline(knots, b_splines @ np.linalg.qr(curvatures.T, "complete")[0][:, 2:], 3)

    def basis(x: np.ndarray) -> Any:
        values = spline(inside := np.clip(x, knots[0], knots[-1]))
        beyond = np.flatnonzero(x != inside)
        values[beyond] += (x - inside)[beyond, None] * spline(inside[beyond], 1)
        return dict(enumerate(values.T, 1))

    return _evaluate(basis, x, extrapolation, intercept, _state, _rows)


@learns
def cr(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: Any = None,
    cyclic: bool = False,
    extrapolation: str | None = None,
    *,
    _state: dict[str, Any],
    _rows: Rows,
) -> Any:
    """Formulaic's cubic regression spline. Its coefficients are its values at the knots, so its columns sum to 1."""
    spline = TRANSFORMS["cc" if cyclic else "cr"]
    if not _state:
        check_basis(df or np.size(knots))
        known, counts = _rows.known(x)
        centred = isinstance(constraints, str) and constraints == "center"
        # Its knots are quantiles of the distinct values, which the counts don't change.
        distinct, places = np.unique(known, return_inverse=True)
        size = df + 1 if df and centred else df
        free = spline(distinct, size, knots, lower_bound, upper_bound, None if centred else constraints, _state=_state)
        if centred:
            means = [np.average(column, weights=np.bincount(places, counts)) for column in unpack(free).values.values()]
            _state["constraints"] = np.array([means])
        _state.update(_reach(x, _rows, _state["lower_bound"], _state["upper_bound"]))
    rule = extrapolation or ("extend" if cyclic else None)
    rows = _rows._replace(extrapolate="raise") if cyclic else _rows
    return _evaluate(lambda x: spline(x, _state=_state), x, rule, constraints is None, _state, rows)


@learns
def cc(x: Any, *args: Any, **options: Any) -> Any:
    """The cyclic `cr`, which no value is beyond."""
    return cr(x, *args, **options, cyclic=True)


def _place_knots(x: Any, rows: Rows, df: Any, knots: Any, bounds: Any, least: int) -> tuple[list[float], list[float]]:
    """The inner knots and the bounds. Without inner knots there would be `least` columns."""
    check_basis(df or np.size(knots))
    known, counts = rows.known(x)
    low, high = sorted(float(own if own is not None else end) for own, end in zip(bounds, (known.min(), known.max())))
    if low == high:
        raise ValueError(f"A spline needs a range of values, but all are {low:g}.")
    if df is None:
        inner = np.sort(np.ravel([] if knots is None else knots))
        if ((inner < low) | (inner > high)).any():
            raise ValueError(f"Its knots must lie between its bounds, {low:g} and {high:g}.")
        return inner.tolist(), [low, high]
    if knots is not None or df < least:
        raise ValueError(f"It takes either knots, or a df of at least {least}.")
    inside = (known >= low) & (known <= high)
    return _quantiles(known[inside], counts[inside], np.linspace(0, 1, df - least + 2)[1:-1]).tolist(), [low, high]


def _quantiles(x: np.ndarray, counts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """R's default quantiles of the values, each repeated by its count."""
    if (counts == 1).all():
        return np.quantile(x, shares)
    order = np.argsort(x)
    # Counts that average less than 1 can only be relative.
    totals = np.cumsum(counts[order]) / min(counts.mean(), 1)
    fraction, rank = np.modf(shares * (totals[-1] - 1))
    below, above = (x[order[np.searchsorted(totals[:-1], at, "right")]] for at in (rank, rank + 1))
    return below + fraction * (above - below)


def _reach(x: Any, rows: Rows, low: float, high: float) -> dict[str, Any]:
    """A natural spline is linear beyond its boundary knots, so its range takes in all the training values too."""
    known = rows.known(x)[0]
    return {"range": [min(low, float(known.min())), max(high, float(known.max()))]}


def _evaluate(
    basis: Callable[[np.ndarray], Any], x: Any, rule: str | None, spans: bool, state: dict[str, Any], rows: Rows
) -> Any:
    """A basis at x. Beyond its range the caller's choice decides, or else the term's own `rule`."""
    check_choice("extrapolation", rule, (None, "raise", "clip", "extend", "na", "zero"))
    rule = rows.extrapolate if rows.extrapolate in ("clip", "extend") else rule or state.get("extrapolation", "raise")
    x, (low, high) = np.asarray(x, float), state.get("range") or (state["lower_bound"], state["upper_bound"])
    beyond = (x < low) | (x > high)
    if rule == "raise" and (wrong := beyond & (rows.counts > 0)).any():
        option = 'Pass extrapolate="clip" or "extend"' if rows.extrapolate == "raise" else "Leave such rows out"
        raise Refusal(
            f"gets {x[wrong][0]:.10g} in {first_of(rows.places[wrong])}, beyond its range of {low:.10g} to "
            f'{high:.10g}. {option}, or fit with extrapolation="clip" in the term.'
        )
    known = np.isfinite(x := np.clip(x, low, high) if rule == "clip" else x)
    if rule in ("raise", "na", "zero"):
        known = known & ~beyond
    # Ages, years and the like repeat.
    places, distinct = pd.factorize(np.where(known, x, low))
    columns = {key: np.asarray(column).take(places) for key, column in unpack(basis(distinct)).values.items()}
    if not known.all():
        filling = np.where(beyond & (rule == "zero"), 0, np.nan)
        columns = {key: np.where(known, column, filling) for key, column in columns.items()}
    return formulaic.FactorValues(columns, kind="numerical", spans_intercept=spans)
