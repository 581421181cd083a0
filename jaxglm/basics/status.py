"""How a fit ended."""

from enum import IntEnum
from typing import Any


class Status(IntEnum):
    """The verdict on one model. A result holds it as an integer, so that it survives `jit` and `vmap`."""

    CONVERGED = 0
    """The optimum was reached and checked."""
    MAX_ITER = 1
    """The solver used up its iterations."""
    STALLED = 2
    """No step lowered the loss, although the point is not an optimum."""
    SEPARATED = 3
    """No finite optimum exists. The parameters not marked in `diverging` have their limiting values."""
    BOUNDARY = 4
    """The optimum lies on the edge of the link's domain."""
    INVALID_INPUT = 5
    """The data or a setting is invalid, and the parameters are NaN."""


def has_interior_optimum(status: Any) -> Any:
    """Whether a status is that of an optimum inside the link's domain, or of its limit under separation."""
    return (status == Status.CONVERGED) | (status == Status.SEPARATED)


def has_optimum(status: Any) -> Any:
    """Whether it is that of an interior optimum, or of one on the domain's edge."""
    return has_interior_optimum(status) | (status == Status.BOUNDARY)


class FitWarning(UserWarning):
    """A fit ended with a status other than `CONVERGED`, dropped aliased columns, or met data that look mistaken."""
