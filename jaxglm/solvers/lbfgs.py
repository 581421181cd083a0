from typing import Any

from jaxglm.algebra.bfgs import History
from jaxglm.backend import Array
from jaxglm.solvers.base import Iterate, Solver
from jaxglm.solvers.first_order import descend
from jaxglm.solvers.line_search import Line
from jaxglm.solvers.newton_model import NewtonModel


class LBFGS(Solver):
    """Limited-memory BFGS (Liu and Nocedal 1989) in whitened coordinates, with a line search.

    Args:
        max_iter: The most steps to take.
        tol: As for `Newton`.
    """

    def __init__(self, max_iter: Any = 1_000, tol: Any = None) -> None:
        super().__init__(max_iter, tol)

    def init(self, model: NewtonModel, free: Array) -> tuple[Array, History]:
        return model.gradient, History.empty(model.gradient)

    def step(self, model: NewtonModel, state: Iterate) -> Iterate:
        gradient, history = state.memory
        before = model.hessian.whiten(gradient.ravel())
        direction = -history.solve(before, history.scale())
        line = Line.along(model.objective, state.theta, model.hessian.unwhiten(direction).reshape(gradient.shape))
        state, gradient, length = descend(model, state, line, gradient)
        change = model.hessian.whiten(gradient.ravel()) - before
        return state._replace(memory=(gradient, history.added(length * direction, change)))
