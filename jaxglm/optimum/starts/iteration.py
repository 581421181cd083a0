"""The one iteration behind every start: quasi-Newton steps on the exact gradient, with an approximate Hessian.

Each step takes one pass over the design, and forms no Hessian of all the rows. It is L-BFGS in the coordinates that
the approximation whitens.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxglm.algebra.bfgs import HISTORY, History
from jaxglm.algebra.factorisation import DenseFactorisation, Factorisation
from jaxglm.backend import arrays as xp
from jaxglm.backend.arrays import Array
from jaxglm.backend.control import may_be_true, select, when, while_loop
from jaxglm.backend.precision import dot
from jaxglm.objective.objective import Objective, Units
from jaxglm.solvers.line_search import Line
from jaxglm.solvers.newton_model import SAFE_CHANGE

#: The most steps with one preconditioner.
MAX_STEPS = 20
#: Newton's method is the quicker way on once two steps leave more than this share of the decrement.
SLOW = 1 / 16
#: No step changes a row's curvature by more than e to the first power, or has a bound on that above the second.
MAX_CHANGE, MAX_BOUND = 4, 32


def bounded(objective: Objective, theta: Array, step: Array, slope: Array, bound: Array) -> Array:
    """The length of a step whose Hessian is good: it is cut only if it is absurd, which takes no pass to tell."""
    return xp.minimum(1, MAX_BOUND / bound)


def capped(objective: Objective, theta: Array, step: Array, slope: Array, bound: Array) -> Array:
    """The length that keeps a step within `MAX_CHANGE`. It needs a self-concordant family."""
    return xp.minimum(1, MAX_CHANGE / (objective.family.concordance * xp.abs(objective.move(step)).max()))


def searched(objective: Objective, theta: Array, step: Array, slope: Array, bound: Array) -> Array:
    """The length that a line search accepts, or zero."""
    return Line.along(objective, theta, step).search(slope, xp.ones_like(slope), xp.zeros_like(slope)).length


class Preconditioner(NamedTuple):
    """An approximate Hessian, and how far to go with it."""

    hessian: Factorisation | Callable[[Array], Factorisation]
    """Or a function that forms one at θ. It is called at first, and after each step that may have changed it."""
    shorten: Callable[..., Array] = bounded
    """Gives the length of a step that is too long to be safe."""
    max_steps: int = MAX_STEPS
    slow: Any = SLOW
    enough: Any = 0
    """A decrement at which to stop, however large the step."""
    rescaled: bool = False
    """Whether its size is only a guess, which the curvature that each step meets then replaces."""


class _State(NamedTuple):
    steps: Array
    theta: Array
    hessian: Factorisation
    history: History
    gradient: Array
    """That from which the last `step` was taken. Both are whitened."""
    step: Array
    stale: Array
    decrements: Array
    """(2,): those of the last step and of the one before, or infinity for one that was too long to be safe."""
    done: Array


def approach(
    objective: Objective,
    theta: Array,
    preconditioner: Preconditioner,
    units: Units,
    tol: Any,
    gradient_at: Callable[..., Array],
) -> Array:
    """Improve θ until a Newton step from it would be within `tol`, or the steps gain too little.

    `gradient_at(theta, first)` is the gradient there. It is told whether θ is the start, where that may be known.
    """
    given, shorten, max_steps, slow, enough, rescaled = preconditioner
    # So far can η move before the loss is no longer quadratic.
    unit = 1 / objective.family.concordance if objective.family.concordance else xp.sqrt(units.spread / units.curvature)

    def step(last: _State) -> _State:
        hessian, history, comparable = last.hessian, last.history, last.steps > 0
        if callable(given):
            hessian, comparable = when(last.stale, lambda: given(last.theta), hessian), ~last.stale
        gradient = hessian.whiten(gradient_at(last.theta, last.steps == 0).ravel())
        direction = -gradient
        if may_be_true(last.steps > 0):
            history = select(comparable, history.added(last.step, gradient - last.gradient), empty)
            direction = history.solve(direction, history.scale() if rescaled else 1)
        move, decrement = hessian.unwhiten(direction).reshape(theta.shape), -dot(gradient, direction)
        bound, (latest, earlier) = objective.largest_move(move) / unit, last.decrements
        sound, long = (decrement < xp.maximum(latest, earlier)) & (bound < xp.inf), bound > SAFE_CHANGE
        length = shorten(objective, last.theta, move, -decrement, bound) if may_be_true(long) else 1
        # The next step is expected to shrink as much as the slower of the last two did.
        gain = xp.where(latest < xp.inf, xp.maximum(decrement / latest, latest / earlier), 1)
        close = (bound * xp.sqrt(gain) < tol / 1.5) | (decrement <= enough)
        return _State(
            steps=last.steps + 1,
            theta=xp.where(sound, last.theta + length * move, last.theta),
            hessian=hessian,
            history=history,
            gradient=gradient,
            step=length * direction,
            stale=long,
            decrements=xp.stack([xp.where(long, xp.inf, decrement), latest]),
            done=~sound | (length == 0) | close | (decrement > slow * earlier),
        )

    empty, zeros = History.empty(theta, min(max_steps, HISTORY)), xp.zeros(theta.size, theta)
    hessian = DenseFactorisation.empty(theta) if callable(given) else given
    start = _State(np.int32(0), theta, hessian, empty, zeros, zeros, np.True_, xp.full(2, xp.inf, theta), np.False_)
    return (step(start) if max_steps == 1 else while_loop(lambda s: (s.steps < max_steps) & ~s.done, step, start)).theta
