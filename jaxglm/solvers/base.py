"""What the driver asks of a solver."""

from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np

from jaxglm.backend import Array, epsilon, xp
from jaxglm.basics import Setting, as_array, number
from jaxglm.solvers.line_search import Search
from jaxglm.solvers.newton_model import NewtonModel


class Iterate(NamedTuple):
    theta: Array
    steps: Array
    """The steps taken so far."""
    pace: Array
    """A step length that the solver keeps from one model to the next."""
    stuck: Array
    """Whether the last step found no way down."""
    blocked: Array
    """How many steps tried to leave the domain of the loss."""
    decrement: Array
    """The solver's estimate of the Newton decrement at θ."""
    memory: Any = None
    """The solver's own, until the next model is formed."""

    def after(self, search: Search, reached: Array) -> "Iterate":
        """The iterate at the θ that a search has `reached`, unless it stuck."""
        theta = xp.where(search.stuck, self.theta, reached)
        return self._replace(theta=theta, stuck=search.stuck, blocked=self.blocked + search.blocked)


class Solver(Setting):
    """A way to step towards the optimum. The driver owns the loop, the stopping rule and the status.

    The driver forms a `NewtonModel` of the point, calls `init`, and then `step` until the solver's own estimate says
    that it has arrived or `steps_per_model` are taken.
    """

    steps_per_model: ClassVar[int] = 100
    #: Whether it is second-order, so that a model's Newton step is its own and a rough warm start is too.
    second_order: ClassVar[bool] = False
    #: Whether the fit goes on to the remedies for hard data.
    remedies = True

    def __init__(self, max_iter: Any, tol: Any) -> None:
        max_iter = as_array(max_iter, "max_iter")
        self.max_iter, self.tol = max_iter.copy() if isinstance(max_iter, np.ndarray) else max_iter, number(tol, "tol")
        self.check()

    def rules(self) -> dict[str, Any]:
        tol = 0 if self.tol is None else self.tol
        return {
            "the number of iterations must be a whole number, not negative": (self.max_iter >= 0)
            & (self.max_iter % 1 == 0),
            "tol must be at least 0 and below 1": (tol >= 0) & (tol < 1),
        }

    @property
    def fixed_steps(self) -> bool:
        """Whether the user has fixed the steps, so that no safeguard may change them."""
        return False

    def tolerance(self, like: Array) -> Any:
        return max(epsilon(like) ** 0.5, 5e-7) if self.tol is None else self.tol

    def bind(self, params: jax.ShapeDtypeStruct) -> Self:
        """This solver, with the tracers in a user's functions as leaves."""
        return self

    def init(self, model: NewtonModel, free: Array) -> Any:
        """The memory for a run of steps from the model's point."""
        return None

    def step(self, model: NewtonModel, state: Iterate) -> Iterate:
        raise NotImplementedError
