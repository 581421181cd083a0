from collections.abc import Callable
from typing import Any, Self

import jax

from jaxglm.backend import Array, dot, fori_loop, where_rows, xp
from jaxglm.backend.kernels import permutation
from jaxglm.basics import Function, whole_number
from jaxglm.objective import Objective
from jaxglm.solvers.base import Iterate, Solver
from jaxglm.solvers.first_order import checked, descend, user_coordinates
from jaxglm.solvers.line_search import Line
from jaxglm.solvers.newton_model import NewtonModel
from jaxglm.solvers.optimizer import Optimizer

#: A step size halved to below this share of its first value is no longer what holds an epoch back.
SLOWEST_PACE = 1e-9


class StochasticGradient(Solver):
    """Stochastic gradient descent on minibatches. One iteration is one epoch.

    Args:
        optimizer: An Optax optimiser. It gets each minibatch's gradient of J in your own units, and J itself as
            `value` if it asks. So `optax.sgd(α)` with `batch_size=1` is the textbook θ ← θ + α·(y − h(x))·x. Its noise
            does not die away, so expect `MAX_ITER`. Without one, the steps are whitened and variance-reduced (SVRG),
            and converge.
        batch_size: The rows in each minibatch. The last of an epoch may be smaller.
        epochs: The most passes over the rows.
        shuffle: Whether each epoch takes the rows in a new random order.
        seed: Seeds that order.
        tol: As for `Newton`.
    """

    _static = ("batch_size", "shuffle", "reads_loss")
    reads_loss = False

    def __init__(
        self,
        optimizer: Any = None,
        batch_size: int = 32,
        epochs: Any = 200,
        shuffle: bool = True,
        seed: Any = 0,
        tol: Any = None,
    ) -> None:
        if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
            raise TypeError(f"optimizer must be an object such as optax.adam(0.01), not {optimizer!r}.")
        self.optimizer = None if optimizer is None else (Function(optimizer.init), Function(optimizer.update))
        self.batch_size, self.shuffle, self.seed = whole_number(batch_size, "batch_size"), bool(shuffle), seed
        super().__init__(epochs, tol)

    def argument(self, name: str) -> Any:
        if name == "optimizer" and self.optimizer is not None:
            import optax  # slow to import

            return optax.GradientTransformationExtraArgs(*(part.function for part in self.optimizer))
        return super().argument("max_iter" if name == "epochs" else name)

    def rules(self) -> dict[str, Any]:
        return super().rules() | {"batch_size must be at least 1": self.batch_size >= 1}

    @property
    def fixed_steps(self) -> bool:
        return self.optimizer is not None

    def bind(self, params: jax.ShapeDtypeStruct) -> Self:
        if self.optimizer is None:
            return self
        optimizer, reads_loss = Optimizer(*self.optimizer).bound(params)
        return self._replace(optimizer=tuple(optimizer), reads_loss=reads_loss)

    def init(self, model: NewtonModel, free: Array) -> Any:
        if self.optimizer is None:
            return model.gradient
        params = model.objective.scaling.to_params(model.theta)
        return user_coordinates(model, free), params, Optimizer(*self.optimizer).begin(params)

    def step(self, model: NewtonModel, state: Iterate) -> Iterate:
        return (self._optax_epoch if self.fixed_steps else self._reduced_epoch)(model, state)

    def _epoch(self, objective: Objective, epoch: Array, update: Callable[[Any, Objective], Any], carry: Any) -> Any:
        """Fold `update(carry, minibatch)`, where each minibatch's objective estimates the whole one."""
        n = objective.design.n_rows
        size = min(self.batch_size, n)
        like = objective.baseline
        order = permutation(self.seed, epoch, n, like) if self.shuffle else xp.arange(n, like)

        def body(i: Array, carry: Any) -> Any:
            places = i * size + xp.arange(size, order)
            rows, counted = order[xp.minimum(places, n - 1)], places < n
            batch = objective.select(lambda array: array[rows])
            weights = where_rows(counted, batch.rows.weights, 0) * n / counted.sum(dtype=batch.baseline.dtype)
            return update(carry, batch._replace(rows=batch.rows._replace(weights=weights)))

        return fori_loop(0, -(-n // size), body, carry)

    def _optax_epoch(self, model: NewtonModel, state: Iterate) -> Iterate:
        assert self.optimizer is not None
        objective, (coordinates, *carry), optimizer = model.objective, state.memory, Optimizer(*self.optimizer)

        def update(carry: Any, batch: Objective) -> Any:
            params, own = carry
            theta = dot(coordinates, params)
            loss = _cost(batch, theta) if self.reads_loss else xp.zeros((), theta)
            return optimizer.step(dot(coordinates.T, batch.gradient(theta)), loss, params, own)

        params, own = self._epoch(objective, state.steps, update, tuple(carry))
        theta = dot(coordinates, params)
        return checked(state, theta, xp.isfinite(theta).all())._replace(memory=(coordinates, params, own))

    def _reduced_epoch(self, model: NewtonModel, state: Iterate) -> Iterate:
        objective, gradient = model.objective, state.memory
        # After whitening, one row's curvature is about Q times the whole objective's.
        rate = state.pace * self.batch_size / (self.batch_size + 8 * gradient.size)

        def update(theta: Array, batch: Objective) -> Array:
            estimate = batch.gradient(theta) - batch.gradient(state.theta) + gradient
            return theta - rate * model.hessian.solve(estimate)

        step = xp.nan_to_num(self._epoch(objective, state.steps, update, state.theta) - state.theta, posinf=0, neginf=0)
        moved, gradient, length = descend(model, state, Line.along(model.objective, state.theta, step), gradient)
        pace = xp.where(length < 1, state.pace / 2, xp.minimum(1.2 * state.pace, 1))
        return moved._replace(pace=pace, stuck=pace < SLOWEST_PACE, memory=gradient)


def _cost(objective: Objective, theta: Array) -> Array:
    """J with the penalty. Where the family has no likelihood, half the deviance stands in for it."""
    family, eta = objective.family, objective.predictor(theta)
    costs = objective.per_row(lambda eta, y: family.row_cost(eta, y, xp.asarray(1, y)), eta)
    costs = xp.where(xp.isnan(costs), objective.per_row(family.row_deviance, eta) / 2, costs)
    return objective.mean(costs) + objective.penalty_value(theta)
