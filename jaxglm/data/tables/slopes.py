"""The slope of a formula's expression. That is NumPy and pandas code, which JAX can't differentiate."""

from collections.abc import Callable

import numpy as np

#: The steps, as shares of the values' spread. Each is tried in the rows that the one before left unsettled.
STEPS = 1e-4, 1e-6, 1e-8, 1e-10
#: A slope is settled once half the step changes it by no more than this share.
AGREEMENT = 1e-6


def derivative(function: Callable[[np.ndarray, np.ndarray], np.ndarray], x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The slopes (n, k) of `function(x, wanted)` in some `rows` (n,), by central differences.

    They are one-sided at the edge of its domain, and NaN where they grow as the step shrinks, as at a jump.
    """
    here, spread = function(x, rows), x[rows].std() or np.abs(x[rows]).max() or 1
    slopes, least, pending, changes = np.zeros_like(here), np.full(len(x), np.inf), rows, []

    def difference(step: float) -> np.ndarray:
        ends = []
        for moved in x + step, x - step:
            inside = np.isfinite(values := function(moved, pending)).all(1, keepdims=True)
            ends.append((np.where(inside, values, here), np.where(inside, moved[:, None], x[:, None])))
        return (ends[0][0] - ends[1][0]) / (ends[0][1] - ends[1][1])

    with np.errstate(all="ignore"):
        for step in np.multiply(STEPS, spread):
            wide, narrow = difference(step), difference(step / 2)
            changes.append(change := np.abs(wide - narrow).max(1))
            rounding = 16 * np.finfo(float).eps * np.abs(here).max(1) / step
            better = pending & (change < least)
            slopes[better], least[better] = narrow[better], change[better]
            if not (pending := pending & ~(change <= AGREEMENT * np.abs(narrow).max(1) + rounding)).any():
                break
    slopes[pending & ~(least < changes[0] / 4)] = np.nan
    return slopes
