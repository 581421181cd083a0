from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxglm.solvers.base import Iterate, Solver
from jaxglm.solvers.first_order import descend, unwhitened, whitened
from jaxglm.solvers.line_search import Line
from jaxglm.solvers.review import Review


class LBFGS(Solver):
    """Limited-memory BFGS in whitened coordinates, with a line search.

    Args:
        max_iter: The most steps to take.
        tol: As for `Newton`.
    """

    def __init__(self, max_iter: Any = 1_000, tol: Any = None) -> None:
        super().__init__(max_iter, tol)

    def init(self, review: Review, free: Array) -> tuple[Array, Array, Any]:
        position = jnp.zeros(len(free), review.gradient.dtype)
        return review.gradient, position, optax.scale_by_lbfgs().init(position)

    def step(self, review: Review, state: Iterate) -> Iterate:
        gradient, position, history = state.memory
        # Optax sizes its first step by the gradient's norm, so that is made 1.
        unit = jnp.sqrt(review.decrement)
        with jax.default_matmul_precision("highest"):
            direction, history = optax.scale_by_lbfgs().update(whitened(review, gradient) / unit, history, position)
        line = Line.along(review.objective, state.theta, -unit * unwhitened(review, direction))
        state, gradient, length = descend(review, state, line, gradient)
        return state._replace(memory=(gradient, position - length * direction, history))
