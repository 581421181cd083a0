"""Derivatives of the optimum, by the implicit function theorem.

Each function returns a value that the solver has already found. Its rule is written in terms of these same
functions, so derivatives of every order are exact, in forward and reverse mode.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxglm.curvature import Curvature
from jaxglm.objective import Objective
from jaxglm.precision import dot


def change_in(function: Callable[[Any], Array], primal: Any, tangent: Any) -> Array:
    """The JVP in only those leaves that vary, so that a constant X costs no array of zeros."""
    leaves, structure = jax.tree.flatten(primal)
    varying = {i: leaf for i, leaf in enumerate(structure.flatten_up_to(tangent)) if not isinstance(leaf, SymbolicZero)}

    def of_varying(own: dict[int, Array]) -> Array:
        return function(jax.tree.unflatten(structure, (dict(enumerate(leaves)) | own).values()))

    return jax.jvp(of_varying, ({i: leaves[i] for i in varying},), (varying,))[1]


@jax.custom_jvp
def inverse_root(curvature: Curvature, root: Array) -> Array:
    """`root`, given as R with RRᵀ = H⁻¹, as a function of the curvature H."""
    return root


@partial(inverse_root.defjvp, symbolic_zeros=True)
def _inverse_root_jvp(primals: tuple[Curvature, Array], tangents: tuple[Curvature, Array]) -> tuple[Array, Array]:
    root = inverse_root(*primals)
    # Any root that changes so has d(RRᵀ) = −H⁻¹·dH·H⁻¹.
    return root, -dot(root, change_in(lambda curvature: curvature.between(root), primals[0], tangents[0])) / 2


@jax.custom_jvp
def optimum(objective: Objective, theta: Array, root: Array) -> Array:
    """`theta`, given as the minimum of the objective, as a function of it. `root` is its Hessian's inverse root."""
    return theta


@partial(optimum.defjvp, symbolic_zeros=True)
def _optimum_jvp(primals: tuple[Objective, Array, Array], tangents: tuple[Objective, Array, Array]) -> tuple[Array, Array]:
    objective, theta = primals[0], optimum(*primals)
    # The observed Hessian: the expected one is off by a few percent under a link that is not canonical.
    root = inverse_root(objective.hessian(objective.predictor(theta)), primals[2])
    pull = change_in(lambda objective: objective.gradient(theta), objective, tangents[0])
    return theta, -dot(root, dot(pull.ravel(), root)).reshape(theta.shape)
