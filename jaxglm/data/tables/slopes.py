"""The slope of a formula's expression. That is NumPy and pandas code, which JAX can't differentiate."""

from collections.abc import Callable

import numpy as np

#: The steps, as shares of a row's unit. Each is tried in the rows that the one before left unsettled.
STEPS = 1e-4, 1e-6, 1e-8, 1e-10
#: A slope is settled once half the step changes it by no more than this share.
AGREEMENT = 1e-6
#: Jumps are looked for in so many stretches of the values, each at so many points at a time, for so many rounds.
STRETCHES, POINTS, ROUNDS = 32, 19, 40


def derivative(function: Callable[[np.ndarray, np.ndarray], np.ndarray], x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The slopes (n, k) of `function(x, wanted)` in some `rows` (n,), by central differences.

    They are one-sided at the edge of its domain, and NaN where they grow as the step shrinks, as at a jump.
    """
    here, sizes = function(x, rows), np.abs(x)
    typical = np.median(sizes[rows & (x != 0)]) if x[rows].any() else 1
    # Values that span many powers of ten have no common unit: near zero, a logarithm needs steps of their own size.
    unit = np.minimum(x[rows].std() or typical, np.maximum(sizes, typical))
    steps = [unit * share for share in STEPS]
    steps += [np.minimum(np.where(x == 0, unit, sizes) * share, steps[-1]) for share in STEPS[:2]]
    slopes, least, pending, changes = np.zeros_like(here), np.full(len(x), np.inf), rows, []

    def difference(step: np.ndarray) -> np.ndarray:
        ends = []
        for moved in x + step, x - step:
            inside = np.isfinite(values := function(moved, pending)).all(1, keepdims=True)
            ends.append((np.where(inside, values, here), np.where(inside, moved[:, None], x[:, None])))
        return (ends[0][0] - ends[1][0]) / (ends[0][1] - ends[1][1])

    with np.errstate(all="ignore"):
        for step in steps:
            wide, narrow = difference(step), difference(step / 2)
            changes.append(change := np.abs(wide - narrow).max(1))
            rounding = 16 * np.finfo(float).eps * np.abs(here).max(1) / step
            settled = pending & (change <= AGREEMENT * np.abs(narrow).max(1) + rounding)
            better = settled | (pending & (change < least))
            slopes[better], least[better] = narrow[better], change[better]
            if not (pending := pending & ~settled).any():
                break
    slopes[pending & ~(least < changes[0] / 4)] = np.nan
    return slopes


def find_jump(
    function: Callable[[np.ndarray, np.ndarray], np.ndarray], x: np.ndarray, rows: np.ndarray
) -> float | None:
    """A place within the range of x at which a function jumps, though it may have a slope at every x.

    `function(values, rows)` gives (m, k) for m values, each beside the other columns of a row. The search narrows each
    stretch to its largest third difference. That fades for a curve or a kink, and stays for a jump.
    """
    ends = np.unique(np.quantile(x, np.linspace(0, 1, STRETCHES + 1)))
    low, high, rows = np.tile(ends[:-1], len(rows)), np.tile(ends[1:], len(rows)), rows.repeat(len(ends) - 1)
    floor = None
    for _ in range(ROUNDS):
        if not len(rows):
            return None
        grid = np.linspace(low, high, POINTS, axis=1)
        values = function(grid.ravel(), rows.repeat(POINTS)).reshape(*grid.shape, -1)
        values = np.ma.masked_invalid(values)
        if floor is None:
            floor = AGREEMENT * values.ptp((0, 1)) + 64 * np.finfo(float).eps * np.abs(values).max((0, 1))
        bends = np.ma.filled(np.abs(np.ma.diff(values, 3, 1)) / floor, 0).max(2)
        left, first = np.flatnonzero(bends.max(1) > 1), bends.argmax(1)
        low, high, rows = grid[left, first[left]], grid[left, first[left] + 3], rows[left]
        if (narrow := high - low <= 4 * POINTS * np.spacing(np.abs(high))).any():
            return float(high[narrow][0])
    return float(high[0]) if len(rows) else None
