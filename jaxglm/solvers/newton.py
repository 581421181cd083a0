from typing import Any

import jax.numpy as jnp

from jaxglm.solvers.base import Iterate, Solver
from jaxglm.solvers.line_search import Search
from jaxglm.solvers.review import Review

#: Steps grow only from this iteration on, which ordinary fits hardly reach, and to at most this many Newton steps.
STRETCH_FROM, MAX_STRETCH = 3, 16
#: While no curvature changes by more than e to this power, a full step must lower the loss: eˣ − 1 − x < x².
SAFE_REACH = 1.6


class Newton(Solver):
    """Newton's method, θ ← θ − t·H⁻¹∇J, with t = 1 unless a line search objects. This is the default solver.

    Args:
        max_iter: The most steps to take.
        tol: The fit has converged when a further step would change no row's curvature by more than this share, nor
            η by more than this many residual deviations. The default is 5e-7 in float64 and 3.5e-4 in float32.
    """

    steps_per_review, second_order = 1, True

    def __init__(self, max_iter: Any = 100, tol: Any = None) -> None:
        super().__init__(max_iter, tol)

    def step(self, review: Review, state: Iterate) -> Iterate:
        late = state.steps >= STRETCH_FROM
        unsure = ~state.stuck & ~((review.reach <= jnp.where(late, 0.5, SAFE_REACH)) & (state.pace == 1))
        full = Search(jnp.ones_like(state.pace), jnp.zeros_like(state.pace), jnp.array(False), jnp.array(False))

        def searched() -> Search:
            line, concordance = review.line(), review.objective.family.concordance
            # The reach is only a bound, and the largest move itself costs less than a trial.
            safe = (
                concordance is not None
                and (concordance * jnp.abs(line.delta).max() <= SAFE_REACH) & (state.pace == 1) & ~late
            )
            wanted = unsure & jnp.logical_not(safe)
            return review.rarely(wanted, lambda: line.search(-review.decrement, state.pace, review.noise, wanted), full)

        search = review.rarely(unsure, searched, full)
        # Down an exponential slope a Newton step gains only a factor of e, however far there is to go.
        crawling = late & (search.length >= 1) & (search.remaining > 0.3**search.length)
        pace = jnp.where(crawling, jnp.minimum(2 * search.length, MAX_STRETCH), 1)
        return state.after(search, review.step)._replace(pace=pace)
