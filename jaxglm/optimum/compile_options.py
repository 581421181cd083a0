"""Which remedies and working-set sizes a program includes.

The host has them all, since there a remedy that is not needed costs nothing. A compiled program pays
for each in compilation, and for a large working set in every step.
"""

from typing import NamedTuple

from jaxglm.backend.mode import Mode
from jaxglm.basics import MAX_PARAMETERS
from jaxglm.optimum.driver import CROWDED

#: Under a transformation, the working set of an ℓ₁ penalty holds at most this many parameters.
MAX_TRACED_CAPACITY = 4_096
#: The working sets of an eager batch.
CAPACITIES = 128, 512, 1_024, 2_048, 4_096, 8_192


class CompileOptions(NamedTuple):
    remedies: bool
    """Whether the remedies for hard data are included. Without them, a model that needs one comes back `UNFINISHED`."""
    capacities: tuple[int, ...] = ()
    """For an ℓ₁ penalty, the most columns in the working set, and in those that would follow if it were `CROWDED`."""
    unpenalised: int = MAX_PARAMETERS
    """The most columns that such a penalty leaves alone."""
    finishes: bool = True
    """Whether the host goes on after invalid input, to a result with that status."""

    @classmethod
    def full(cls, mode: Mode, selects: bool, rows: int, columns: int, width: int) -> "CompileOptions":
        """Those for one model. Only an eager call can run again with a larger working set."""
        if not selects:
            return cls(True)
        # A lasso has no more nonzero coefficients than there are rows.
        usual = min(columns, max(2 * rows * width, 512), max(MAX_TRACED_CAPACITY // width, 1))
        capacities = {usual} if mode.compiled else set()
        return cls(True, tuple(sorted(capacities if mode.traced else capacities | {_largest(columns, width)})))

    @classmethod
    def least(cls, selects: bool, columns: int, width: int) -> "CompileOptions":
        """The first for an eager batch, in which few models are hard."""
        largest = _largest(columns, width)
        return cls(False, (*(size for size in CAPACITIES if 1.5 * size < largest), largest) if selects else ())

    @property
    def last(self) -> bool:
        return len(self.capacities) <= 1

    def after(self, status: int) -> "CompileOptions":
        """Those that a model with this negative status asks for."""
        return self._replace(capacities=self.capacities[1:]) if status == CROWDED else self._replace(remedies=True)


def _largest(columns: int, width: int) -> int:
    return min(columns, max(MAX_PARAMETERS // width, 1))
