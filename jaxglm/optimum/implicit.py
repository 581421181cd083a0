"""Derivatives of the optimum, by the implicit function theorem.

The function returns the value that the solver has already found. Its rule is written in terms of the function
itself, so derivatives of every order are exact, in forward and reverse mode.
"""

from typing import Any

from jaxglm.algebra import Factorisation
from jaxglm.backend import Array
from jaxglm.backend.autodiff import custom_jvp, partial_jvp
from jaxglm.objective import Objective


@custom_jvp
def optimum(objective: Objective, theta: Array, hessian: Factorisation) -> Array:
    """`theta`, given as the minimum of the objective, as a function of it. `hessian` is the objective's there."""
    return theta


@optimum.defjvp_with_zeros
def _optimum_jvp(primals: tuple[Objective, Array, Factorisation], tangents: Any) -> tuple[Array, Array]:
    objective, theta = primals[0], optimum(*primals)
    # The observed Hessian: the expected one is off by a few percent under a link that is not canonical.
    hessian = primals[2].differentiable_in(objective.hessian(objective.predictor(theta)))
    pull = partial_jvp(lambda objective: objective.gradient(theta), objective, tangents[0])[1]
    return theta, -hessian.solve(pull)
