"""A few sums by which two results can tell that they were fitted to the same observations.

They are the same whether a row is repeated or has a frequency weight, and whatever absent rows lie between.
"""

from typing import Any

import numpy as np

from jaxglm.backend import Array, row_sums, weighted_sum, where_rows, xp
from jaxglm.backend.autodiff import stop_gradient
from jaxglm.backend.row_blocks import running_sum, sum_in_cache
from jaxglm.objective.problem import Problem


def checksum(problem: Problem) -> Array:
    """(7,): the total weight and three means of y; y's spread; its linear and quadratic trend down the rows."""
    rows, total = stop_gradient((problem.objective.rows, problem.total_weight))
    y, shares = where_rows(rows.weights > 0, row_sums(rows.y), 0), rows.weights
    alike = problem.intact is None and rows.offset is None
    # Each row spans its share of the interval from 0 to 1, over which Legendre's polynomials are integrated.
    ends = (xp.arange(len(y), y, y.dtype) + 1) * shares if alike else running_sum(shares)
    mean = weighted_sum(shares, y)

    def sums(rows: tuple[Array, Array, Array]) -> Array:
        y, shares, ends = rows
        middles, size, centred = ends - (shares + 1) / 2, xp.abs(y), y - mean
        trends = middles * centred, (middles**2 + (shares**2 - 1) / 12) * centred
        terms = size, xp.maximum(y, 0), xp.sqrt(size), xp.abs(centred), *trends
        return xp.stack([weighted_sum(shares, values) for values in terms])

    return xp.append(total, sum_in_cache(sums, (y, shares, ends)))


def compare(one: Array, other: Array, dtype: Any) -> tuple[Array, Array]:
    """Whether the observations agree, and whether their order does, to what sums in this dtype can tell."""
    eps = float(np.finfo(dtype).eps)
    same = (xp.abs(one - other) <= eps**0.7 * (one + other))[:4].all()
    # The trends are NaN in a result from format 2, which then passes.
    return same, ~(xp.abs(one - other)[5:] > eps**0.7 * one[4] + 4 * eps * one[1]).any()
