"""How much a compiled program is prepared for.

The remedies for hard data take most of the time to compile, and a large working set slows every step. So an eager call
starts with a program that makes every check but has neither, and moves on only when a model asks for more. A traced
call can't ask, and is prepared from the start.
"""

from typing import NamedTuple

from jaxglm.solvers.driver import CROWDED

#: A fit forms matrices with a row and a column for each parameter. At this size each takes 3.2 GB.
MAX_PARAMETERS = 20_000
#: Under a transformation, the working set of an ℓ₁ penalty holds at most this many parameters.
MAX_TRACED_CAPACITY = 4_096
#: An eager call's working sets. The first is worth its compilation only for a design of more than `LARGE` numbers.
CAPACITIES, LARGE = (32, 128, 512, 1_024, 2_048, 4_096, 8_192), 2_000_000


class Effort(NamedTuple):
    thorough: bool
    """Whether the remedies are included. Without them, a model that needs one comes back `UNFINISHED`."""
    capacities: tuple[int, ...] = ()
    """For an ℓ₁ penalty, the columns in the working set, and in those that would follow if it were `CROWDED`."""

    @classmethod
    def first(cls, traced: bool, selects: bool, rows: int, columns: int, width: int) -> "Effort":
        if not selects:
            return cls(traced)
        if traced:
            # A lasso has no more nonzero coefficients than there are rows.
            return cls(True, (min(columns, max(2 * rows * width, 512), max(MAX_TRACED_CAPACITY // width, 1)),))
        largest, capacities = min(columns, max(MAX_PARAMETERS // width, 1)), CAPACITIES[rows * columns < LARGE :]
        return cls(False, (*(capacity for capacity in capacities if 1.5 * capacity < largest), largest))

    @property
    def capacity(self) -> int | None:
        return self.capacities[0] if self.capacities else None

    @property
    def last(self) -> bool:
        return len(self.capacities) <= 1

    def after(self, status: int) -> "Effort":
        """The effort that a model with this negative status asks for."""
        return self._replace(capacities=self.capacities[1:]) if status == CROWDED else self._replace(thorough=True)
