"""The one iteration behind every start: quasi-Newton steps on the exact gradient, with an approximate Hessian.

Each step takes one pass over the design, and forms no Hessian of all the rows. BFGS updates correct the approximation
as it goes, in product form (Brodlie, Gourlay and Greenstadt 1973) and with no matrix of their own.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxglm.algebra.factorisation import Factorisation
from jaxglm.backend import arrays as xp
from jaxglm.backend.arrays import Array
from jaxglm.backend.control import may_be_true, select, when, while_loop
from jaxglm.backend.precision import dot
from jaxglm.objective.objective import Objective, Units
from jaxglm.solvers.line_search import Line
from jaxglm.solvers.newton_model import SAFE_CHANGE

#: Without a line search, no step changes a row's curvature by more than e to this power.
MAX_CHANGE = 4


def capped(objective: Objective, theta: Array, step: Array, slope: Array) -> Array:
    """The length that keeps a step within `MAX_CHANGE`. It needs a self-concordant family."""
    return xp.minimum(1, MAX_CHANGE / (objective.family.concordance * xp.abs(objective.move(step)).max()))


def searched(objective: Objective, theta: Array, step: Array, slope: Array) -> Array:
    """The length that a line search accepts, or zero."""
    return Line.along(objective, theta, step).search(slope, xp.ones_like(slope), xp.zeros_like(slope)).length


class Preconditioner(NamedTuple):
    """An approximate Hessian, and how far to go with it."""

    hessian: Factorisation
    max_steps: int
    slow: float
    """Newton's method is the quicker way on once two steps leave more than this share of the decrement."""
    shorten: Callable[[Objective, Array, Array, Array], Array] = capped
    """Gives the length of a step that is too long to be safe."""
    refresh: Callable[[Array], Factorisation] | None = None
    """Forms it again at a θ, which is done for the first `n_fresh` steps."""
    n_fresh: int = 0
    enough: Any = 0
    """A decrement at which to stop, however large the step."""


class _Updates(NamedTuple):
    """M = I + UᵀV, by which the preconditioner's inverse root is multiplied. U and V have a row for each step."""

    left: Array
    right: Array

    def times(self, vector: Array) -> Array:
        return vector + dot(dot(self.right, vector), self.left)

    def transposed(self, vector: Array) -> Array:
        return vector + dot(dot(self.left, vector), self.right)

    def updated(self, row: Array, step: Array, change: Array) -> "_Updates":
        """After a step that changed the gradient so. Both are in the coordinates that M gives."""
        curvature = dot(step, change)
        right = xp.where(curvature > 0, (xp.sqrt(curvature / dot(step, step)) * step - change) / curvature, 0)
        return _Updates(xp.set_at(self.left, row, self.times(step)), xp.set_at(self.right, row, right))


class _State(NamedTuple):
    steps: Array
    theta: Array
    hessian: Factorisation
    updates: _Updates
    whitened: Array
    """The gradient from which the last step was taken."""
    length: Array
    decrements: Array
    """(2,): those of the last step and of the one before, or infinity if it was cut short."""
    done: Array


def approach(
    objective: Objective, theta: Array, preconditioner: Preconditioner, units: Units, tol: Any, gradient: Array = None
) -> Array:
    """Improve θ until a Newton step from it would be within `tol`, or the steps gain too little.

    `gradient` is that at θ, if it is known.
    """
    _, max_steps, slow, shorten, refresh, n_fresh, enough = preconditioner
    # So far can η move before the loss is no longer quadratic.
    unit = 1 / objective.family.concordance if objective.family.concordance else xp.sqrt(units.spread / units.curvature)

    def step(last: _State) -> _State:
        hessian, updates = last.hessian, last.updates
        if refresh is not None:
            hessian = when(last.steps < n_fresh, lambda: refresh(last.theta), hessian)
        if gradient is None:
            plain = hessian.whiten(objective.gradient(last.theta).ravel())
        else:
            plain = hessian.whiten(when(last.steps > 0, lambda: objective.gradient(last.theta), gradient).ravel())
        whitened = direction = plain
        if n_fresh < max_steps and may_be_true(same_hessian := last.steps >= max(n_fresh, 1)):
            secant = -last.length * last.whitened, updates.transposed(plain) - last.whitened
            updates = select(same_hessian, updates.updated(last.steps, *secant), updates)
            direction = updates.times(whitened := updates.transposed(plain))
        move, decrement = -hessian.unwhiten(direction).reshape(theta.shape), (whitened**2).sum()
        size, gain = objective.largest_move(move) / unit, decrement / last.decrements[0]
        length = when(
            (size > SAFE_CHANGE) & (gain < 1),
            lambda: shorten(objective, last.theta, move, -decrement),
            xp.ones_like(size),
        )
        sound = (gain < 1) & (length > 0) & (size < xp.inf)
        # The next step is expected to shrink as this one did.
        close = (size * xp.sqrt(xp.where(gain > 0, gain, 1)) < tol / 1.5) | (decrement <= enough)
        return _State(
            steps=last.steps + 1,
            theta=xp.where(sound, last.theta + length * move, last.theta),
            hessian=hessian,
            updates=updates,
            whitened=whitened,
            length=length,
            decrements=xp.stack([xp.where(length < 1, xp.inf, decrement), last.decrements[0]]),
            done=~sound | close | (decrement > slow * last.decrements[1]),
        )

    rows = xp.zeros((max_steps * (n_fresh < max_steps), theta.size), theta)
    empty = _Updates(rows, rows), xp.zeros(theta.size, theta), xp.zeros((), theta), xp.full(2, xp.inf, theta)
    first = _State(np.int32(0), theta, preconditioner.hessian, *empty, np.False_)
    return (step(first) if max_steps == 1 else while_loop(lambda s: (s.steps < max_steps) & ~s.done, step, first)).theta
