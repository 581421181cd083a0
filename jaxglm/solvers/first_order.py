"""What the first-order solvers share."""

import jax.numpy as jnp
from jax import Array

from jaxglm.basics.precision import dot
from jaxglm.solvers.base import Iterate
from jaxglm.solvers.line_search import Line
from jaxglm.solvers.review import Review


def whitened(review: Review, gradient: Array) -> Array:
    """A gradient, as (Q,), in the coordinates where the reviewed Hessian is the identity."""
    return dot(gradient.ravel(), review.root)


def unwhitened(review: Review, direction: Array) -> Array:
    """A direction (Q,) in those coordinates, as a change in θ."""
    return dot(review.root, direction).reshape(review.gradient.shape)


def descend(review: Review, state: Iterate, line: Line, gradient: Array) -> tuple[Iterate, Array, Array]:
    """Search along a line. Returns the new state, its gradient, and the length of the step."""
    search = line.search((gradient * line.step).sum(), jnp.ones_like(state.pace), review.noise)
    state = state.after(search, line.step)
    gradient = line.objective.contract(state.theta, line.objective.slopes(line.eta + search.length * line.delta))
    return state._replace(decrement=(whitened(review, gradient) ** 2).sum()), gradient, search.length


def user_coordinates(review: Review, free: Array) -> Array:
    """U, (P, P), such that a change b in the user's parameters changes θ by Ub. Aliased ones stay where they are."""
    size = len(review.gradient)
    return review.objective.scaling.from_params(jnp.diag(free.reshape(size, -1).all(1).astype(review.gradient.dtype)))


def checked(state: Iterate, theta: Array, finite: Array) -> Iterate:
    """Move to θ, unless a fixed step has left the domain of the loss or overflowed."""
    return state._replace(theta=jnp.where(finite, theta, state.theta), stuck=~finite)
