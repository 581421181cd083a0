"""What the first-order solvers share."""

from jaxglm.backend import Array, xp
from jaxglm.solvers.base import Iterate
from jaxglm.solvers.line_search import Line
from jaxglm.solvers.newton_model import NewtonModel


def descend(model: NewtonModel, state: Iterate, line: Line, gradient: Array) -> tuple[Iterate, Array, Array]:
    """Search along a line. Returns the new state, its gradient, and the length of the step."""
    search = line.search((gradient * line.step).sum(), xp.ones_like(state.pace), model.noise)
    state = state.after(search, state.theta + search.length * line.step)
    gradient = line.objective.contract(state.theta, line.objective.slopes(line.eta + search.length * line.delta))
    return state._replace(decrement=(model.hessian.whiten(gradient.ravel()) ** 2).sum()), gradient, search.length


def user_coordinates(model: NewtonModel, free: Array) -> Array:
    """U, (P, P), such that a change b in the user's parameters changes θ by Ub. Aliased ones stay where they are."""
    size = len(model.gradient)
    return model.objective.scaling.from_params(xp.diag(free.reshape(size, -1).all(1).astype(model.gradient.dtype)))


def checked(state: Iterate, theta: Array, finite: Array) -> Iterate:
    """Move to θ, unless a fixed step has left the domain of the loss or overflowed."""
    return state._replace(theta=xp.where(finite, theta, state.theta), stuck=~finite)
