from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.basics.precision import dot
from jaxglm.basics.pytree import number
from jaxglm.solvers.base import Iterate, Solver
from jaxglm.solvers.first_order import checked, descend, unwhitened, user_coordinates, whitened
from jaxglm.solvers.line_search import Line
from jaxglm.solvers.review import Review


class GradientDescent(Solver):
    """Gradient descent.

    Args:
        learning_rate: With a number α, each step is θ ← θ − α·∇J in your own units. Without, the steps are taken in
            whitened coordinates, with a length chosen by a line search.
        max_iter: The most steps to take.
        tol: As for `Newton`.
    """

    def __init__(self, learning_rate: Any = None, max_iter: Any = 10_000, tol: Any = None) -> None:
        self.learning_rate = number(learning_rate)
        super().__init__(max_iter, tol)

    def rules(self) -> dict[str, Any]:
        rate = 1 if self.learning_rate is None else self.learning_rate
        return super().rules() | {"learning_rate must be positive and finite": (rate > 0) & (rate < np.inf)}

    @property
    def textbook(self) -> bool:
        return self.learning_rate is not None

    def init(self, review: Review, free: Array) -> tuple[Array, Array | None]:
        return review.gradient, user_coordinates(review, free) if self.textbook else None

    def step(self, review: Review, state: Iterate) -> Iterate:
        objective, (gradient, coordinates) = review.objective, state.memory
        if self.textbook:
            theta = state.theta - self.learning_rate * dot(coordinates, dot(coordinates.T, gradient))
            gradient = objective.gradient(theta)
            decrement = (whitened(review, gradient) ** 2).sum()
            state = checked(state, theta, jnp.isfinite(decrement))._replace(decrement=decrement)
        else:
            line = Line.along(objective, state.theta, -unwhitened(review, whitened(review, gradient)))
            # The first trial is the minimum of the local parabola along the line.
            length = state.decrement / (objective.weighted(line.rows(0.0)[2]).sum() + line.penalty()[1])
            length = jnp.where((length > 0) & (length < jnp.inf), length, 1)
            line = line._replace(step=length * line.step, delta=length * line.delta)
            state, gradient, _ = descend(review, state, line, gradient)
        return state._replace(memory=(gradient, coordinates))
