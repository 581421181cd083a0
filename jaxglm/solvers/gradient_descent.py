from typing import Any

import numpy as np

from jaxglm.backend import Array, dot, xp
from jaxglm.basics import number
from jaxglm.solvers.base import Iterate, Solver
from jaxglm.solvers.first_order import checked, descend, user_coordinates
from jaxglm.solvers.line_search import Line
from jaxglm.solvers.newton_model import NewtonModel


class GradientDescent(Solver):
    """Gradient descent.

    Args:
        learning_rate: With a number α, each step is θ ← θ − α·∇J in your own units. Without, the steps are taken in
            whitened coordinates, with a length chosen by a line search.
        max_iter: The most steps to take.
        tol: As for `Newton`.
    """

    def __init__(self, learning_rate: Any = None, max_iter: Any = 10_000, tol: Any = None) -> None:
        self.learning_rate = number(learning_rate, "learning_rate")
        super().__init__(max_iter, tol)

    def rules(self) -> dict[str, Any]:
        rate = 1 if self.learning_rate is None else self.learning_rate
        return super().rules() | {"learning_rate must be positive and finite": (rate > 0) & (rate < np.inf)}

    @property
    def fixed_steps(self) -> bool:
        return self.learning_rate is not None

    def init(self, model: NewtonModel, free: Array) -> tuple[Array, Array | None]:
        return model.gradient, user_coordinates(model, free) if self.fixed_steps else None

    def step(self, model: NewtonModel, state: Iterate) -> Iterate:
        objective, (gradient, coordinates) = model.objective, state.memory
        if self.fixed_steps:
            theta = state.theta - self.learning_rate * dot(coordinates, dot(coordinates.T, gradient))
            gradient = objective.gradient(theta)
            decrement = (model.hessian.whiten(gradient.ravel()) ** 2).sum()
            state = checked(state, theta, xp.isfinite(decrement))._replace(decrement=decrement)
        else:
            line = Line.along(objective, state.theta, -model.hessian.solve(gradient))
            # The first trial is the minimum of the local parabola along the line.
            curvature = objective.mean(line.curvatures(objective.curvatures(line.eta))) + line.penalty()[1]
            length = state.decrement / curvature
            length = xp.where((length > 0) & (length < xp.inf), length, 1)
            line = line._replace(step=length * line.step, delta=length * line.delta)
            state, gradient, _ = descend(model, state, line, gradient)
        return state._replace(memory=(gradient, coordinates))
