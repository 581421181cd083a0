"""The concentrated objective: its least value over θ, as a function of the auxiliary parameters x.

At that θ the gradient is the partial one. With C = ∂²/∂θ∂x and the Hessian H of θ, the coefficients follow x at the
rate −H⁻¹C, and the concentrated Hessian is ∂²/∂x² − CᵀH⁻¹C.
"""

from typing import Any, NamedTuple

import jax

from jaxglm.algebra import Design, Factorisation
from jaxglm.backend import Array, dot, epsilon, weighted_sum, where_rows, xp
from jaxglm.families.estimated import Places, row_terms
from jaxglm.objective import Objective, Problem

#: How many epsilons of the rows' sizes their mean is allowed to be off.
ROUNDING = 16

#: With more parameters than this, the rows' second derivatives in them set the size of a block.
FEW_PARAMETERS = 3


class Sums(NamedTuple):
    """Those of the rows' `RowTerms`, with the coupling contracted through the design, (Q, m)."""

    value: Array
    size: Array
    """That of the terms whose rounding is in the value."""
    score: Array
    own: Array
    coupling: Array


def parameter_sums(objective: Objective, places: Places, count: int, eta: Array) -> Sums:
    """In one pass, for the `count` parameters of the family at these places."""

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

    rows, width = (eta, objective.rows.y, objective.rows.live), count**2 if count > FEW_PARAMETERS else 0
    return objective.design.sum_blocks(of_block, objective.family, rows, objective.rows.weights, width)


class Local(NamedTuple):
    """A criterion at one value of the auxiliary parameters."""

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
    """(m, m): that about the family's parameters, once θ is fitted too."""


def concentrated(problem: Problem, values: Array, theta: Array, eta: Array, inner: Factorisation) -> Local:
    """For a problem at these values, whose optimum has this θ, η and Hessian."""
    objective, auxiliary = problem.objective, problem.auxiliary
    count = auxiliary.n_family
    if count:
        value, size, gradient, own, coupling = parameter_sums(objective, auxiliary.places, count, eta)
    else:
        family = objective.family
        losses = objective.per_row(family.divergence if family.estimates_dispersion else family.loss, eta)
        value, size = objective.mean(losses), objective.mean(xp.abs(losses))
        gradient, own, coupling = (xp.zeros(shape, theta) for shape in (0, (0, 0), (theta.size, 0)))
    alone = own
    if auxiliary.parts:
        pulls = xp.stack([part.times(theta).ravel() for part in auxiliary.penalties(values)], 1)
        # In ρ, each term of the penalty is its own derivative.
        terms, extra = dot(theta.ravel(), pulls) / 2, len(auxiliary.parts)
        gradient, coupling = xp.concatenate([gradient, terms]), xp.concatenate([coupling, pulls], 1)
        own = xp.pad(xp.pad(own, 0, extra), 0, extra, axis=1) + xp.diag(xp.pad(terms, count, 0))
    if objective.penalty is not None:
        size = size + (xp.abs(theta) * jax.tree.map(xp.abs, objective.penalty).times(xp.abs(theta))).sum()
    whitened = inner.whiten(coupling)
    explained = dot(whitened.T, whitened)
    hessian, sizes = own - explained, xp.abs(xp.diagonal(own)) + xp.diagonal(explained)
    information = hessian[:count, :count] if auxiliary.joint else alone
    value, noise = value + objective.penalty_value(theta), ROUNDING * epsilon(theta) * size
    return Local(value, noise, gradient, hessian, sizes, -inner.unwhiten(whitened), information)
