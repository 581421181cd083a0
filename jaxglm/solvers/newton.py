from typing import Any

import numpy as np

from jaxglm.backend import when, xp
from jaxglm.solvers.base import Iterate, Solver
from jaxglm.solvers.line_search import Search
from jaxglm.solvers.newton_model import SAFE_CHANGE, NewtonModel

#: Steps grow only from this iteration on, which ordinary fits hardly reach, and to at most this many Newton steps.
STRETCH_FROM, MAX_STRETCH = 3, 16


class Newton(Solver):
    """Newton's method, θ ← θ − t·H⁻¹∇J, with t = 1 unless a line search objects. This is the default solver.

    Args:
        max_iter: The most steps to take.
        tol: The fit has converged when a further step would change no row's curvature by more than this share, nor
            η by more than this many residual deviations. The default is 5e-7 in float64 and 3.5e-4 in float32.
        remedies: With `False`, the code for hard data is left out, so a program compiles sooner and is lighter inside
            a loop. The stopping rule is the same. A model that is aliased, separated, badly conditioned or on the edge
            of its link's domain then ends `STALLED`.
    """

    _static = ("remedies",)
    steps_per_model, second_order = 1, True

    def __init__(self, max_iter: Any = 100, tol: Any = None, *, remedies: bool = True) -> None:
        if not remedies:
            self.remedies = False
        super().__init__(max_iter, tol)

    def step(self, model: NewtonModel, state: Iterate) -> Iterate:
        late, concordance = state.steps >= STRETCH_FROM, model.objective.family.concordance
        state = state if model.reach is None else state._replace(pace=xp.minimum(state.pace, model.reach))
        unsure = ~state.stuck & ~((model.change_bound <= xp.where(late, 0.5, SAFE_CHANGE)) & (state.pace == 1))
        full = Search(xp.ones_like(state.pace), xp.zeros_like(state.pace), np.False_, np.False_)

        def searched() -> Search:
            line = model.line()
            # That was only a bound, and the largest move itself costs less than a trial.
            change = xp.inf if concordance is None else concordance * xp.abs(line.delta).max()
            safe = (change <= SAFE_CHANGE) & (state.pace == 1) & ~late
            return line.search(-model.decrement, state.pace, model.noise, unsure & xp.logical_not(safe))

        search = searched() if concordance is None else when(unsure, searched, full)
        # Down an exponential slope a Newton step gains only a factor of e, however far there is to go.
        crawling = late & (search.length >= 1) & (search.remaining > 0.3**search.length)
        pace = xp.where(crawling, xp.minimum(2 * search.length, MAX_STRETCH), 1)
        return state.after(search, model.point(search.length))._replace(pace=pace)
