from typing import Any

from jaxglm.backend import arrays as xp
from jaxglm.backend.arrays import Array
from jaxglm.backend.autodiff import ratio
from jaxglm.backend.control import scan
from jaxglm.backend.precision import dot
from jaxglm.solvers.base import Iterate, Solver
from jaxglm.solvers.first_order import descend, unwhitened, whitened
from jaxglm.solvers.line_search import Line
from jaxglm.solvers.newton_model import NewtonModel

#: How many of the latest steps correct the model's Hessian.
HISTORY = 10


class LBFGS(Solver):
    """Limited-memory BFGS (Liu and Nocedal 1989) in whitened coordinates, with a line search.

    Args:
        max_iter: The most steps to take.
        tol: As for `Newton`.
    """

    def __init__(self, max_iter: Any = 1_000, tol: Any = None) -> None:
        super().__init__(max_iter, tol)

    def init(self, model: NewtonModel, free: Array) -> tuple[Array, Array, Array]:
        empty = xp.zeros((HISTORY, len(free)), model.gradient)
        return model.gradient, empty, empty

    def step(self, model: NewtonModel, state: Iterate) -> Iterate:
        gradient, steps, changes = state.memory
        before = whitened(model, gradient)
        direction = -_inverse_hessian_times(before, steps, changes)
        line = Line.along(model.objective, state.theta, unwhitened(model, direction))
        state, gradient, length = descend(model, state, line, gradient)
        latest = length * direction, whitened(model, gradient) - before
        steps, changes = (xp.concatenate([new[None], old[:-1]]) for new, old in zip(latest, (steps, changes)))
        return state._replace(memory=(gradient, steps, changes))


def _inverse_hessian_times(vector: Array, steps: Array, changes: Array) -> Array:
    """The two-loop recursion, from the steps and their changes in the gradient, newest first.

    A pair that shows no positive curvature is passed over.
    """
    products, order = xp.maximum((steps * changes).sum(1), 0), xp.arange(HISTORY, vector)

    def remove(vector: Array, i: Array) -> tuple[Array, Array]:
        share = ratio(dot(steps[i], vector), products[i])
        return vector - share * changes[i], share

    def restore(vector: Array, i: Array) -> tuple[Array, None]:
        return vector + (shares[i] - ratio(dot(changes[i], vector), products[i])) * steps[i], None

    vector, shares = scan(remove, vector, order)
    size = xp.where(products[0] > 0, ratio(products[0], dot(changes[0], changes[0])), 1)
    return scan(restore, size * vector, order[::-1])[0]
