"""The way to an optimum on or near the edge of the link's domain, where a line search alone would jam.

A barrier keeps the rows inside, and is lowered in stages. If plain steps converge from where it leaves them, the
optimum is inside after all.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxglm.basics.batching import select
from jaxglm.basics.precision import epsilon
from jaxglm.basics.status import Status
from jaxglm.objective import Objective
from jaxglm.solvers.base import Solver
from jaxglm.solvers.driver import RUNNING, Run, Setup, minimise

STAGES = 5
#: Each stage is only the next one's start.
STAGE_TOLERANCE = 1e-2


def follow_barrier(objective: Objective, solver: Solver, setup: Setup, start: Run) -> tuple[Run, Array]:
    """Minimise from a point inside the domain. Also returns the barrier's weight at the end."""
    anchor, family = objective.anchor, objective.family
    # At this weight the barrier curves as much as a row's own loss does.
    unit = family.row_information(anchor, anchor) / jnp.abs(jax.hessian(family.barrier)(anchor))
    # The lowest barrier still holds the rows well clear of η's rounding error.
    shares = np.append(np.geomspace(0.1, epsilon(anchor) ** 0.55, STAGES), 0)
    heights = jnp.asarray(shares, anchor.dtype) * jnp.where(jnp.isfinite(unit), unit, setup.units.spread)

    def stage(carry: tuple[Array, Run, Array]) -> Any:
        i, last, height = carry
        plain = i == STAGES
        tol = jnp.where(plain, solver.tolerance(anchor), STAGE_TOLERANCE).astype(anchor.dtype)
        run = minimise(
            objective._replace(barrier=heights[i]), solver, setup, last._replace(status=jnp.int32(RUNNING)), tol
        )
        arrived = run.status == Status.CONVERGED
        # Rounding may defeat the last stages, which would only have added digits.
        at_edge = ~arrived & (run.status != Status.MAX_ITER) & (i >= STAGES - 2)
        edge = last._replace(status=jnp.int32(Status.BOUNDARY), n_iter=run.n_iter)
        return i + 1, *select(at_edge, (edge, height), (run, heights[i]))

    def unfinished(carry: tuple[Array, Run, Array]) -> Array:
        return (carry[0] <= STAGES) & ((carry[1].status == RUNNING) | (carry[1].status == Status.CONVERGED))

    return lax.while_loop(unfinished, stage, (jnp.array(0), start, heights[-1]))[1:]
