import operator
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxglm.basics.precision import dot
from jaxglm.basics.pytree import Function
from jaxglm.objective import Objective
from jaxglm.solvers.base import Iterate, Solver
from jaxglm.solvers.first_order import checked, descend, unwhitened, user_coordinates, whitened
from jaxglm.solvers.line_search import Line
from jaxglm.solvers.review import Review

#: A step size halved to below this share of its first value is no longer what holds an epoch back.
SLOWEST_PACE = 1e-9


class StochasticGradient(Solver):
    """Stochastic gradient descent on minibatches. One iteration is one epoch.

    Args:
        optimizer: Any Optax optimiser. It gets each minibatch's gradient of J in your own units, so
            `optax.sgd(α)` with `batch_size=1` is the textbook θ ← θ + α·(y − h(x))·x. Its noise does not die away, so
            expect `MAX_ITER`. Without one, the steps are whitened and variance-reduced (SVRG), and converge.
        batch_size: The rows in each minibatch. The last of an epoch may be smaller.
        epochs: The most passes over the rows.
        shuffle: Whether each epoch takes the rows in a new random order.
        seed: Seeds that order.
        tol: As for `Newton`.
    """

    static = ("batch_size", "shuffle")

    def __init__(
        self,
        optimizer: optax.GradientTransformation | None = None,
        batch_size: int = 32,
        epochs: Any = 200,
        shuffle: bool = True,
        seed: Any = 0,
        tol: Any = None,
    ) -> None:
        self.optimizer = None if optimizer is None else (Function(optimizer.init), Function(optimizer.update))
        self.batch_size, self.shuffle, self.seed = operator.index(batch_size), bool(shuffle), seed
        super().__init__(epochs, tol)

    def rules(self) -> dict[str, Any]:
        return super().rules() | {"batch_size must be at least 1": self.batch_size >= 1}

    @property
    def textbook(self) -> bool:
        return self.optimizer is not None

    def bind(self, params: jax.ShapeDtypeStruct) -> Self:
        if self.optimizer is None:
            return self
        init, update = self.optimizer
        memory = jax.eval_shape(lambda params: init(params), params)
        return self.replace(optimizer=(init.hoist(params), update.hoist(params, memory, params)))

    def init(self, review: Review, free: Array) -> Any:
        if self.optimizer is None:
            return review.gradient
        params = review.objective.scaling.to_params(review.theta)
        return user_coordinates(review, free), params, self.optimizer[0](params)

    def step(self, review: Review, state: Iterate) -> Iterate:
        return (self._optax_epoch if self.textbook else self._reduced_epoch)(review, state)

    def _epoch(self, objective: Objective, epoch: Array, update: Callable[[Any, Objective], Any], carry: Any) -> Any:
        """Fold `update(carry, minibatch)`, where each minibatch's objective estimates the whole one."""
        n = objective.design.n_rows
        size = min(self.batch_size, n)
        key = jax.random.fold_in(jax.random.key(self.seed), epoch)
        order = jax.random.permutation(key, n) if self.shuffle else jnp.arange(n)

        def body(i: Array, carry: Any) -> Any:
            places = i * size + jnp.arange(size)
            batch = objective.select(lambda array: array[order[jnp.minimum(places, n - 1)]])
            weights = jnp.where(places < n, batch.rows.weights, 0) * n / (places < n).sum(dtype=batch.anchor.dtype)
            return update(carry, batch._replace(rows=batch.rows._replace(weights=weights)))

        return lax.fori_loop(0, -(-n // size), body, carry)

    def _optax_epoch(self, review: Review, state: Iterate) -> Iterate:
        assert self.optimizer is not None
        objective, (coordinates, *carry), optimise = review.objective, state.memory, self.optimizer[1]

        def update(carry: Any, batch: Objective) -> Any:
            params, memory = carry
            changes, memory = optimise(dot(coordinates.T, batch.gradient(dot(coordinates, params))), memory, params)
            return [optax.apply_updates(params, changes), memory]

        carry = self._epoch(objective, state.steps, update, carry)
        theta = dot(coordinates, carry[0])
        return checked(state, theta, jnp.isfinite(theta).all())._replace(memory=(coordinates, *carry))

    def _reduced_epoch(self, review: Review, state: Iterate) -> Iterate:
        objective, gradient = review.objective, state.memory
        # After whitening, one row's curvature is about Q times the whole objective's.
        rate = state.pace * self.batch_size / (self.batch_size + 8 * gradient.size)

        def update(theta: Array, batch: Objective) -> Array:
            estimate = batch.gradient(theta) - batch.gradient(state.theta) + gradient
            return theta - rate * unwhitened(review, whitened(review, estimate))

        step = jnp.nan_to_num(
            self._epoch(objective, state.steps, update, state.theta) - state.theta, posinf=0, neginf=0
        )
        moved, gradient, length = descend(review, state, Line.along(review.objective, state.theta, step), gradient)
        pace = jnp.where(length < 1, state.pace / 2, jnp.minimum(1.2 * state.pace, 1))
        return moved._replace(pace=pace, stuck=pace < SLOWEST_PACE, memory=gradient)
