"""The functions that a formula may call: R's, and formulaic's where they mean the same. The splines are apart."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxglm.basics import MAX_PARAMETERS
from jaxglm.data.levels import label, match_levels
from jaxglm.data.tables.columns import Values, as_factor, read_column
from jaxglm.data.tables.formulaic_internals import TRANSFORMS, unpack


class Rows(NamedTuple):
    """The rows on which an expression is evaluated."""

    places: np.ndarray
    """Their numbers in the table."""
    counts: np.ndarray
    """How many times each occurs. A row that occurs 0 times teaches nothing, and may hold anything."""
    extrapolate: str = "raise"

    def take(self, index: Any) -> "Rows":
        return self._replace(places=self.places[index], counts=self.counts[index])

    def known(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """The finite values of a column that count, and their counts."""
        x = np.asarray(x, float)
        if x.shape != self.counts.shape:
            raise ValueError(f"It needs one number for each row, not an array of shape {x.shape}.")
        if not (kept := np.isfinite(x) & (self.counts > 0)).any():
            raise ValueError("No row that counts has a finite value.")
        return (x, self.counts) if kept.all() else (x[kept], self.counts[kept])


class Refusal(ValueError):
    """A complaint about the values of a term, worded to follow its name."""


def learns(function: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a transform that is given the `_rows`, and a dict `_state` in which to keep what it learns from them."""
    function.takes_rows = True  # type: ignore[attr-defined]
    return function


def check_basis(size: int) -> None:
    if size > MAX_PARAMETERS:
        raise Refusal(f"asks for {size:,} columns, but the limit is {MAX_PARAMETERS:,}. A few dozen make any curve.")


def counted(x: Any) -> Any:
    """Booleans as 0 and 1. NumPy would take their sum for an `or`, and their logarithm in half precision."""
    return x.astype(float) if pd.api.types.is_bool_dtype(x) and hasattr(x, "astype") else x


def log(x: Any, base: Any = None) -> Any:
    return np.log(counted(x)) if base is None else np.log(counted(x)) / np.log(base)


def exp10(x: Any) -> Any:
    return 10.0 ** counted(x)


def cbind(*columns: Any, **named: Any) -> np.ndarray:
    return np.column_stack(np.broadcast_arrays(*columns, *named.values()))


def trials(successes: Any, failures: Any) -> Any:
    """Those of the response `cbind(successes, failures)`."""
    successes, failures = counted(successes), counted(failures)
    if np.any(negative := (successes < 0) | (failures < 0)):
        raise Refusal(f"has a negative count in {np.sum(negative):,} of its rows. It takes successes, then failures.")
    return successes + failures


def C(data: Any, contrasts: Any = None, *, levels: Any = None, spans_intercept: bool = True) -> Values:
    """Formulaic's `C`, which stops at the codes."""
    if not isinstance(data, Values):
        data = Values(as_factor(read_column(pd.Series(unpack(data).values)))._replace(declared=True))
    labels = data.labels if levels is None else _level_names(list(levels), as_factor(data.column).labels)
    return Values(data.column, labels, contrasts, spans_intercept)


def _level_names(given: list[Any], known: Sequence[str]) -> tuple[str, ...]:
    """The names of levels that a formula gives. Those that the column holds go by its own."""
    return tuple(label(x) if i < 0 else known[i] for x, i in zip(given, match_levels(given, known)))


@learns
def factor(x: Any, levels: Any = None, labels: Any = None, *, _state: dict[str, Any], _rows: Rows) -> Values:
    """R's, which unlike `C` drops the `levels` that no row has."""
    plain = C(x)
    if levels is None and labels is None:
        return plain
    column = as_factor(plain.column)
    if "levels" not in _state:
        seen = column.seen(_rows.counts > 0)
        given = seen if levels is None else levels
        levels = _level_names(list(given), seen)
        if len(labels := given if labels is None else labels) != len(levels):
            raise ValueError(f"It has {len(levels)} levels, but {len(labels)} labels.")
        _state["levels"] = [(level, label(name)) for level, name in zip(levels, labels) if level in seen]
    names = dict(_state["levels"])
    # A value that is no level must not pass for the label of one.
    strays = [f"{own} (no level)" if own in names.values() else own for own in column.labels]
    titles, places = list(names.values()), match_levels(column.values, list(names))
    renamed = [stray if i < 0 else titles[i] for stray, i in zip(strays, places)]
    return Values(column._replace(values=renamed), tuple(dict.fromkeys(names.values())))


@learns
def cut(
    x: Any,
    breaks: Any,
    labels: Any = None,
    include_lowest: bool = False,
    right: bool = True,
    *,
    _state: dict[str, Any],
    _rows: Rows,
) -> Any:
    """R's: the interval that holds each value. A number of `breaks` divides the range into so many equal ones."""
    x = np.asarray(x, float)
    if "breaks" not in _state:
        edges = np.sort(np.asarray(breaks, float)) if np.size(breaks) > 1 else _equal_breaks(_rows.known(x)[0], breaks)
        _state["breaks"] = edges.tolist()
    edges = np.array(_state["breaks"])
    if not (np.diff(edges) > 0).all():
        raise ValueError(f"Its breaks must differ, but they are {edges.tolist()}.")
    codes, last = np.searchsorted(edges, x, "left" if right else "right") - 1, len(edges) - 2
    clipped = (_rows.extrapolate == "clip") | (include_lowest & (x == edges[0 if right else -1]))
    codes = np.where(clipped, np.clip(codes, 0, last), codes)
    codes[np.isnan(x) | (codes > last)] = -1
    if labels is False:
        return np.where(codes < 0, np.nan, codes + 1)
    names = _intervals(edges, include_lowest, right) if labels is None else list(labels)
    if len(names) != last + 1:
        raise ValueError(f"It has {last + 1} intervals, but {len(names)} labels.")
    places, distinct = pd.factorize(pd.Series(names))
    return pd.Series(pd.Categorical.from_codes(np.append(places, -1)[codes], distinct, ordered=True))


def _equal_breaks(x: np.ndarray, count: Any) -> np.ndarray:
    if (count := int(np.ravel(count)[0])) < 2:
        raise ValueError("breaks must be at least two numbers, or a count of at least 2.")
    edges = np.linspace(x.min(), x.max(), count + 1)
    edges[[0, -1]] += np.array([-1, 1]) * np.ptp(x) / 1000
    return edges


def _intervals(edges: np.ndarray, include_lowest: bool, right: bool) -> list[str]:
    """R's names for them, with three digits or as many more as tell the breaks apart."""
    for digits in range(3, 18):
        if len(set(ends := [f"{edge + 0:.{digits}g}".replace("inf", "Inf") for edge in edges])) == len(edges):
            break
    names = [f"({low},{high}]" if right else f"[{low},{high})" for low, high in zip(ends, ends[1:])]  # noqa: RUF007
    if include_lowest:
        names[0 if right else -1] = f"[{names[0 if right else -1][1:-1]}]"
    return names


@learns
def scale(
    x: Any, center: Any = True, scale: Any = True, ddof: float = 1, *, _state: dict[str, Any], _rows: Rows
) -> Any:
    """Formulaic's, with the rows' counts."""
    if not _state and np.shape(unpack(x).values) == _rows.counts.shape:
        known, counts = _rows.known(x)
        middle = np.average(known, weights=counts) if center is True else center or 0
        if scale is True:
            scale = math.sqrt(counts @ (known - middle) ** 2 / (counts.sum() - ddof * min(counts.mean(), 1)))
        center = float(middle)
    return TRANSFORMS["scale"](x, center, scale, ddof, _state=_state)


@learns
def center(x: Any, **learning: Any) -> Any:
    return scale(x, scale=False, **learning)


@learns
def standardize(x: Any, center: Any = True, rescale: Any = True, ddof: float = 0, **learning: Any) -> Any:
    return scale(x, center, rescale, ddof, **learning)


@learns
def poly(x: Any, degree: int = 1, raw: bool = False, *, _state: dict[str, Any], _rows: Rows) -> Any:
    """Formulaic's, orthogonal under the rows' counts. Forsythe's three-term recurrence gives its coefficients."""
    check_basis(degree)
    if not _state and not raw:
        known, counts = _rows.known(x)
        if len(pd.unique(known)) <= degree:
            raise ValueError("Its degree must be less than the number of distinct values.")
        means, norms = _state["alpha"], _state["norms2"] = {}, {}  # type: ignore[var-annotated]
        before, latest = np.zeros_like(known), np.ones_like(known)
        for k in range(degree + 1):
            norms[k] = float(counts @ latest**2)
            means[k] = float(counts @ (known * latest**2)) / norms[k]
            before, latest = latest, (known - means[k]) * latest - norms[k] / norms.get(k - 1, 1) * before
    return TRANSFORMS["poly"](counted(x), degree, raw, _state=_state)


def pmin(*columns: Any) -> Any:
    return reduce(np.minimum, columns)


def pmax(*columns: Any) -> Any:
    return reduce(np.maximum, columns)


def c(*parts: Any) -> list[Any]:
    """R's vector of some numbers or words."""
    return [item for part in parts for item in np.ravel(part).tolist()]
