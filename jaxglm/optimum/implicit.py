"""Derivatives of the optimum, by the implicit function theorem.

Each function returns a value that the solver has already found. Its rule is written in terms of these same
functions, so derivatives of every order are exact, in forward and reverse mode.
"""

from jaxglm.algebra.curvature import Curvature
from jaxglm.basics.arrays import Array
from jaxglm.basics.autodiff import custom_jvp, partial_jvp
from jaxglm.basics.precision import dot
from jaxglm.objective.passes import Objective


@custom_jvp
def inverse_root(curvature: Curvature, root: Array) -> Array:
    """`root`, given as R with RRᵀ = H⁻¹, as a function of the curvature H."""
    return root


@inverse_root.defjvp_with_zeros
def _inverse_root_jvp(primals: tuple[Curvature, Array], tangents: tuple[Curvature, Array]) -> tuple[Array, Array]:
    root = inverse_root(*primals)
    # Any root that changes so has d(RRᵀ) = −H⁻¹·dH·H⁻¹.
    return root, -dot(root, partial_jvp(lambda curvature: curvature.between(root), primals[0], tangents[0])[1]) / 2


@custom_jvp
def optimum(objective: Objective, theta: Array, root: Array) -> Array:
    """`theta`, given as the minimum of the objective, as a function of it. `root` is its Hessian's inverse root."""
    return theta


@optimum.defjvp_with_zeros
def _optimum_jvp(
    primals: tuple[Objective, Array, Array], tangents: tuple[Objective, Array, Array]
) -> tuple[Array, Array]:
    objective, theta = primals[0], optimum(*primals)
    # The observed Hessian: the expected one is off by a few percent under a link that is not canonical.
    root = inverse_root(objective.hessian(objective.predictor(theta)), primals[2])
    pull = partial_jvp(lambda objective: objective.gradient(theta), objective, tangents[0])[1]
    return theta, -dot(root, dot(pull.ravel(), root)).reshape(theta.shape)
