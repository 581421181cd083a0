"""The way to an optimum on or near the edge of the link's domain, where a line search alone would jam.

A barrier keeps the rows inside, and is lowered in stages. If plain steps converge from where it leaves them, the
optimum is inside after all.
"""

from typing import NamedTuple

import numpy as np

from jaxglm.backend import Array, epsilon, select, while_loop, xp
from jaxglm.basics import Status
from jaxglm.families.derivatives import differentiate
from jaxglm.objective import Objective
from jaxglm.optimum.driver import RUNNING, Run, Setup, minimise
from jaxglm.solvers.base import Solver

STAGES = 5
#: Each stage is only the next one's start.
STAGE_TOLERANCE = 1e-2


class _Stage(NamedTuple):
    number: Array
    run: Run
    height: Array
    """The barrier's weight."""


def follow_barrier(objective: Objective, solver: Solver, setup: Setup, start: Run) -> tuple[Run, Array]:
    """Minimise from a point inside the domain. Also returns the barrier's weight at the end."""
    baseline, family = objective.baseline, objective.family
    # At this weight the barrier curves as much as a row's own loss does.
    own = differentiate(family, baseline, family.row_mean(baseline))
    assert own.barrier is not None
    unit = own.curvature / xp.abs(own.barrier[1])
    # The lowest barrier still holds the rows well clear of η's rounding error.
    shares = np.append(np.geomspace(0.1, epsilon(baseline) ** 0.55, STAGES), 0)
    heights = xp.asarray(shares, baseline) * xp.where(xp.isfinite(unit), unit, setup.units.spread)

    def stage(state: _Stage) -> _Stage:
        i, last, height = state
        plain = i == STAGES
        tol = xp.where(plain, solver.tolerance(baseline), STAGE_TOLERANCE).astype(baseline.dtype)
        guarded = objective._replace(barrier=heights[i])
        run = minimise(guarded, solver, setup, last._replace(status=np.int32(RUNNING)), tol)
        converged = run.status == Status.CONVERGED
        # Rounding may defeat the last stages, which would only have added digits.
        at_edge = ~converged & (run.status != Status.MAX_ITER) & (i >= STAGES - 2)
        edge = last._replace(status=np.int32(Status.BOUNDARY), n_iter=run.n_iter)
        return _Stage(i + 1, *select(at_edge, (edge, height), (run, heights[i])))

    def unfinished(state: _Stage) -> Array:
        return (state.number <= STAGES) & ((state.run.status == RUNNING) | (state.run.status == Status.CONVERGED))

    return while_loop(unfinished, stage, _Stage(np.int32(0), start, heights[-1]))[1:]
