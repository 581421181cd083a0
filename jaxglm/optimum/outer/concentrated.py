"""The concentrated objective: its least value over θ, as a function of the unknowns x.

At that θ the gradient is the partial one. With C = ∂²/∂θ∂x and the Hessian H of θ, the coefficients follow x at the
rate −H⁻¹C, and the concentrated Hessian is ∂²/∂x² − CᵀH⁻¹C.
"""

from typing import Any, NamedTuple

from jaxglm.algebra.designs import Design
from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.precision import dot, epsilon
from jaxglm.basics.rowwise import weighted_sum, where_rows
from jaxglm.families.numbers import Places, row_terms
from jaxglm.objective.passes import Objective
from jaxglm.objective.posing import Problem

#: How many epsilons of the rows' sizes their mean is allowed to be off.
ROUNDING = 16

#: With more numbers than this, the rows' second derivatives in them set the size of a block.
FEW_NUMBERS = 3


class Sums(NamedTuple):
    """Those of the rows' `RowTerms`, with the coupling contracted through the design, (Q, m)."""

    value: Array
    size: Array
    """That of the terms whose rounding is in the value."""
    score: Array
    own: Array
    coupling: Array


def number_sums(objective: Objective, places: Places, count: int, eta: Array) -> Sums:
    """In one pass, for the `count` numbers of the family at these places."""

    def of_block(family: Any, design: Design, rows: Any, weights: Array) -> Sums:
        eta, y, live = rows
        value, slope, *others = (where_rows(live, x, 0) for x in row_terms(family, places, eta, y))
        score, own, coupling = (x.reshape(len(y), -1) for x in others)
        size = xp.abs(value) + xp.abs(slope).sum(1) * xp.abs(eta).reshape(len(y), -1).max(1)
        # A CPU's compiled program is slow on a last axis of length 1.
        totals = [weighted_sum(weights, x[:, 0])[None] if count == 1 else dot(weights, x) for x in (score, own)]
        coupling = design.rmatvec(weights * coupling[:, 0] if coupling[0].size == 1 else weights[:, None] * coupling)
        value, size = weighted_sum(weights, value), weighted_sum(weights, size)
        return Sums(value, size, totals[0], totals[1].reshape(count, count), coupling.reshape(-1, count))

    rows, width = (eta, objective.rows.y, objective.rows.live), count**2 if count > FEW_NUMBERS else 0
    return objective.design.sum_blocks(of_block, objective.family, rows, objective.rows.weights, width)


class Local(NamedTuple):
    """A criterion at one value of the unknowns."""

    value: Array
    noise: Array
    """The value's rounding error."""
    gradient: Array
    hessian: Array
    sizes: Array
    """Those of the terms that cancel on the Hessian's diagonal."""
    follow: Array
    """(Q, m + J): the rate at which θ follows each."""
    information: Array
    """(m, m): that about the family's numbers, once θ is fitted too."""


def concentrated(problem: Problem, values: Array, theta: Array, eta: Array, root: Array) -> Local:
    """For a problem at these values, whose optimum has this θ, η and inverse root of its Hessian."""
    objective, unknowns = problem.objective, problem.unknowns
    count = unknowns.n_numbers
    if count:
        value, size, gradient, own, coupling = number_sums(objective, unknowns.places, count, eta)
    else:
        family = objective.family
        losses = objective.per_row(family.divergence if family.estimates_dispersion else family.loss, eta)
        value, size = objective.mean(losses), objective.mean(xp.abs(losses))
        gradient, own, coupling = (xp.zeros(shape, theta) for shape in (0, (0, 0), (theta.size, 0)))
    alone = own
    if unknowns.parts:
        pulls = xp.stack([dot(part, theta).ravel() for part in unknowns.parts], 1) * unknowns.strengths(values)
        # In ρ, each term of the penalty is its own derivative.
        terms, extra = dot(theta.ravel(), pulls) / 2, len(unknowns.parts)
        gradient, coupling = xp.concatenate([gradient, terms]), xp.concatenate([coupling, pulls], 1)
        own = xp.pad(xp.pad(own, 0, extra), 0, extra, axis=1) + xp.diag(xp.pad(terms, count, 0))
    if objective.penalty is not None:
        size = size + (xp.abs(theta) * dot(xp.abs(objective.penalty), xp.abs(theta))).sum()
    whitened = dot(root.T, coupling)
    explained = dot(whitened.T, whitened)
    hessian, sizes = own - explained, xp.abs(xp.diagonal(own)) + xp.diagonal(explained)
    information = alone if objective.family.orthogonal else hessian[:count, :count]
    value, noise = value + objective.penalty_value(theta), ROUNDING * epsilon(theta) * size
    return Local(value, noise, gradient, hessian, sizes, -dot(root, whitened), information)
