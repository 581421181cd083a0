"""The parameters of a family that a fit estimates, as one vector φ, and each row's derivatives in them.

Their `places` are their paths in the family, such as `"precision"` or `"args[0]"`.
"""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxglm.backend import Array, xp
from jaxglm.backend.block_sizes import KERNEL_ROWS, kernel_rows
from jaxglm.backend.kernels import over_rows
from jaxglm.basics import MAX_FAMILY_PARAMETERS, Estimate, check_size
from jaxglm.families.abilities import Estimable
from jaxglm.families.base import Family
from jaxglm.families.derivatives import differentiate

Places = tuple[str, ...]

#: Every round of a search calls these kernels, so they take more rows at a time than most.
LENGTH = 2 * KERNEL_ROWS


def leaves_by_place(family: Family) -> tuple[dict[str, Any], Any]:
    """Its numbers and estimates, and the structure that they fill."""
    pairs, structure = jax.tree.flatten_with_path(family, lambda leaf: isinstance(leaf, Estimate))
    return {jax.tree_util.keystr(path)[1:]: leaf for path, leaf in pairs}, structure


def split_estimates(family: Family) -> tuple[Family, Places, Array | None]:
    """The family with a valid number for each estimate, their places, and their `Estimate.limits`, (m, 3)."""
    if not (isinstance(family, Estimable) and (name := family.unknown)):
        return family, (), None
    leaves, structure = leaves_by_place(family._replace(**{name: getattr(family, name) or Estimate()}))
    places = tuple(place for place, leaf in leaves.items() if isinstance(leaf, Estimate))
    values, limits = zip(*(family.read_estimate(leaves[place]) for place in places))
    count, remedy = sum(own.size // 3 for own in limits), "Estimate fewer, as by merging neighbouring classes."
    check_size(count, "parameters of the family to estimate", remedy, MAX_FAMILY_PARAMETERS)
    filled = structure.unflatten((leaves | dict(zip(places, values))).values())
    return filled, places, xp.concatenate([own.reshape(-1, 3) for own in limits])


def is_joint(family: Any, places: Places) -> bool:
    """Whether parameters are estimated that share the coefficients' covariance, and don't count as a dispersion."""
    return bool(places) and not family.orthogonal


def parameters_of(family: Family, places: Places, batch_shape: tuple[int, ...] = ()) -> Array:
    """φ, (..., m)."""
    leaves = leaves_by_place(family)[0]
    return xp.concatenate([leaves[place].reshape(*batch_shape, -1) for place in places], -1)


def with_parameters(family: Family, places: Places, values: Array) -> Any:
    """The family with φ at the start of `values`."""
    (leaves, structure), first = leaves_by_place(family), 0
    for place in places:
        shape = np.shape(leaves[place])
        leaves[place], first = values[first : first + math.prod(shape)].reshape(shape), first + math.prod(shape)
    return structure.unflatten(leaves.values())


class RowTerms(NamedTuple):
    """Each row's `full_loss` and its derivatives. Those in η are in its K free coordinates."""

    value: Array
    slope: Array
    """(..., K), in η."""
    score: Array
    """(..., m), in φ."""
    own: Array
    """(..., m, m), twice in φ."""
    coupling: Array
    """(..., K, m), in both."""


def row_terms(family: Family, places: Places, eta: Array, y: Array) -> RowTerms:
    ranks, count = (len(family.eta_shape), len(family.y_shape)), len(parameters_of(family, places))
    return over_rows(_row_terms, family, (eta, y), ranks, places, lengths=(kernel_rows(LENGTH, 2 * count),))


def _row_terms(family: Family, eta: Array, y: Array, places: Places) -> RowTerms:
    def first(numbers: Array) -> tuple[Any, Any]:
        own = with_parameters(family, places, numbers)
        slope = own.coding.restrict(jax.grad(own.loss)(eta, y)).reshape(-1)
        value, score = jax.value_and_grad(lambda x: with_parameters(family, places, x).full_loss(eta, y))(numbers)
        return (score, slope), (value, slope, score)

    second, values = jax.jacfwd(first, has_aux=True)(parameters_of(family, places))
    return RowTerms(*values, *second)


def curvature_changes(family: Family, places: Places, eta: Array, y: Array, moves: Array, change: Array) -> Array:
    """The rate at which each row's curvature changes, while its η `moves` and the first m of `change` move φ."""
    rank, change = len(family.eta_shape), change[: len(parameters_of(family, places)) if places else 0]
    ranks = rank, len(family.y_shape), rank
    return over_rows(_curvature_change, (family, change), (eta, y, moves), ranks, places, lengths=(LENGTH,))


def _curvature_change(shared: tuple[Family, Array], eta: Array, y: Array, move: Array, places: Places) -> Array:
    family, change = shared

    def curvature(eta: Array, numbers: Array) -> Array:
        return differentiate(with_parameters(family, places, numbers), eta, y).curvature

    return jax.jvp(curvature, (eta, parameters_of(family, places) if places else change), (move, change))[1]


def slopes_in_parameters(function: Any, family: Family, places: Places, *arguments: Any) -> Any:
    """The derivatives of `function(family, *arguments)` in φ, in a last axis. It is JAX's alone."""
    slopes = jax.jacfwd(lambda numbers: function(with_parameters(family, places, numbers), *arguments))
    return slopes(parameters_of(family, places))


def mean_slopes_in_parameters(family: Family, places: Places, eta: Array) -> Array:
    """∂μ/∂φ in each row, (..., *mean_shape, m)."""
    return over_rows(_mean_slopes, family, (eta,), (len(family.eta_shape),), places)


def _mean_slopes(family: Family, eta: Array, places: Places) -> Array:
    return slopes_in_parameters(type(family).row_mean, family, places, eta)
