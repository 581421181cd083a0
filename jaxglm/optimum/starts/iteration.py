"""The one iteration behind every start: quasi-Newton steps on the exact gradient, with an approximate Hessian.

Each step takes one pass over the design, and forms no Hessian of all the rows. It is L-BFGS in the coordinates that
the approximation whitens.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxglm.algebra import Factorisation
from jaxglm.algebra.bfgs import History
from jaxglm.backend import Array, dot, may_be_true, select, while_loop, xp
from jaxglm.objective import Objective, Units
from jaxglm.solvers.newton_model import SAFE_CHANGE

#: The most steps with one preconditioner.
MAX_STEPS = 30
#: Newton's method is the quicker way on once two steps leave more than this share of the decrement.
SLOW = 1 / 16
#: A `capped` step changes no row's curvature by more than e to this power.
MAX_CHANGE = 4


class State(NamedTuple):
    steps: Array
    theta: Array
    checked: Array
    """The last θ at which the exact gradient showed progress."""
    hessian: Factorisation
    history: History
    gradient: Array
    """That from which the last step was taken, along `direction`. Both are whitened."""
    direction: Array
    length: Array
    decrement: Array
    """The last step's. It is infinite at the start of a stage, and after a step that was cut."""
    earlier: Array
    """That of the step before."""
    stale: Array
    """Whether the last step was a rough one, or so long that it may have changed the Hessian."""
    stages: Array
    """How many are left, this one included."""


def capped(objective: Objective, state: State, step: Array, slope: Array, bound: Array) -> Array:
    """The length that keeps a step within `MAX_CHANGE`. It needs a self-concordant family."""
    if not may_be_true(bound > MAX_CHANGE):
        return 1
    return xp.minimum(1, MAX_CHANGE / (objective.family.concordance * xp.abs(objective.move(step)).max()))


class Preconditioner(NamedTuple):
    """An approximate Hessian, and how far to go with it."""

    hessian: Factorisation
    local: Callable[[State], tuple[Array, Factorisation, Array]]
    """Gives the gradient at a state's θ, the Hessian to use there, and whether that is another than the state's."""
    shorten: Callable[..., Array] = capped
    """Gives the length of a long step."""
    max_steps: int = MAX_STEPS
    slow: float = SLOW
    enough: Any = None
    """If given, a first stage on a rough gradient ends at this decrement, and a second takes the exact one. If
    that finds a much larger decrement, the first has misled and is undone.
    """
    rescaled: bool = False
    """Whether its size is only a guess, which the curvature that each step meets then replaces."""


def approach(objective: Objective, theta: Array, preconditioner: Preconditioner, units: Units, tol: Any) -> Array:
    """Improve θ until a Newton step from it would be within `tol`, or the steps gain too little."""
    first, local, shorten, max_steps, slow, enough, rescaled = preconditioner
    # So far can η move before the loss is no longer quadratic.
    unit = 1 / objective.family.concordance if objective.family.concordance else xp.sqrt(units.spread / units.curvature)

    def step(last: State) -> State:
        gradient, hessian, renewed = local(last)
        gradient = hessian.whiten(gradient.ravel())
        history, direction = empty, -gradient
        if may_be_true(last.steps > 0):
            history = select(renewed, empty, last.history.added(last.length * last.direction, gradient - last.gradient))
            direction = history.solve(direction, history.scale() if rescaled else 1)
        move, decrement = hessian.unwhiten(direction).reshape(theta.shape), -dot(gradient, direction)
        bound, rough = objective.largest_move(move) / unit, last.stages > 1
        long = bound > SAFE_CHANGE
        length = shorten(objective, last, move, -decrement, bound) if may_be_true(long) else 1
        sound = decrement < xp.maximum(last.decrement, last.earlier)
        sound = sound & (enough is None or rough | (decrement < 3 * enough))
        if max_steps == 1:
            return last._replace(theta=xp.where(sound, last.theta + length * move, last.theta))
        # The next step is expected to shrink as much as the slower of the last two did.
        gain = xp.maximum(decrement / last.decrement, last.decrement / last.earlier)
        close = bound * xp.sqrt(xp.where(last.decrement < xp.inf, gain, 1)) < tol / 1.5
        done = ~sound | (length == 0) | close | (decrement > slow * last.earlier)
        done = done | (enough is not None and rough & (decrement <= enough))
        checked = xp.where(sound & ~rough, last.theta, last.checked)
        # Nothing would check the last step, so it must be short.
        taken = sound & ~(done & long & ~rough)
        return State(
            steps=last.steps + 1,
            theta=xp.where(taken, last.theta + length * move, checked),
            checked=checked,
            hessian=hessian,
            history=history,
            gradient=gradient,
            direction=direction,
            length=length,
            decrement=xp.where((length < 1) | done | rough, xp.inf, decrement),
            earlier=xp.where(done, xp.inf, last.decrement),
            stale=long | rough,
            stages=last.stages - done,
        )

    empty, zeros, unknown = History.empty(theta), xp.zeros(theta.size, theta), xp.asarray(xp.inf, theta)
    last_step = zeros, zeros, xp.ones_like(unknown), unknown, unknown, np.True_
    start = State(np.int32(0), theta, theta, first, empty, *last_step, np.int32(1 if enough is None else 2))
    end = step(start) if max_steps == 1 else while_loop(lambda s: (s.steps < max_steps) & (s.stages > 0), step, start)
    return end.theta
