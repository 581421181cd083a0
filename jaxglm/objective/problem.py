"""From one model's data to its objective."""

from typing import Any, NamedTuple

import jax

from jaxglm.backend import Array, everywhere, may_be_true, opaque, select, weighted_sum, where_rows, xp
from jaxglm.backend.autodiff import ratio, stop_gradient
from jaxglm.basics import is_inside
from jaxglm.data.arguments import Data
from jaxglm.data.validity import faultless, finite_rows, holds, present_rows, takes_weights, valid_weights
from jaxglm.families import Family
from jaxglm.families.coding import coded
from jaxglm.families.estimated import parameters_of, with_parameters
from jaxglm.objective.auxiliary import Auxiliary
from jaxglm.objective.objective import Objective, Rows
from jaxglm.penalties import Constraints, Penalty


class Problem(NamedTuple):
    objective: Objective
    """Its live rows are those present."""
    valid: Array
    weights: Array
    """(n,): the prior weights, zero where a row is absent."""
    counts: Array
    """(n,): how many observations each row stands for, if its prior weight is positive."""
    total_weight: Array
    n_obs: Array
    intact: Array | None
    """(n,): the rows whose values could be fitted, whatever their weight. `None` if no weights were given."""
    shrinkage: Any = None
    """An ℓ₁ penalty's `Shrinkage`. The objective then has no penalty of its own."""
    start_eta: Array | None = None
    """η at the start, where that is the optimum of a neighbouring model."""
    auxiliary: Any = None
    """Its `Auxiliary`, if it has any."""

    def at(self, values: Array) -> "Problem":
        """The problem at these values of its auxiliary parameters."""
        return self._replace(objective=self.auxiliary.put(self.objective, values))

    def scaled(self, alpha: Array) -> "Problem":
        """The problem with its penalty multiplied by a positive number."""
        positive = (alpha > 0) & (alpha < xp.inf)
        terms = self.objective.penalty, self.shrinkage
        penalty, shrinkage = jax.tree.map(lambda term: xp.where(positive, alpha, 1) * term, terms)
        objective = self.objective._replace(penalty=penalty)
        return self._replace(objective=objective, shrinkage=shrinkage, valid=self.valid & positive)


def pose(
    data: Data,
    family: Family,
    penalty: Penalty | None,
    intercept: bool,
    constraints: Constraints | None = None,
    auxiliary: Auxiliary | None = None,
) -> Problem:
    """Clean arranged data, so that no invalid or absent row can put a NaN in another model's values or derivatives.

    Nothing that the design is standardised with depends on y, so models that share X go on sharing it.
    """
    data = opaque(data)
    present = present_rows(data)
    unweighted = data.weights is None and data.freq_weights is None
    design, scaling, finite_X = data.X.standardised(present, intercept)
    valid = present.any() & faultless(data, family, finite_X) & takes_weights(data, family)
    exposed = everywhere(len(present), True, present) if data.offset is None else finite_rows(data.offset)
    weights, counts, shares = _weights(data, exposed)

    y, intact = data.y, None
    if not unweighted or data.offset is not None:
        # An absent row borrows the response of one that is present.
        intact = finite_rows(y) & family.supports(y)
        if may_be_true(~intact.all()):
            y = where_rows(intact, y, stop_gradient(where_rows(present, y, -xp.inf).max(0)))
    offset = None if data.offset is None else where_rows(exposed, data.offset, 0)

    if auxiliary is not None and auxiliary.places:
        family, auxiliary, determined = _at_start(family, auxiliary, y, shares)
        valid = valid & determined
    quadratic = shrinkage = None
    family = coded(family, "reference" if penalty is None else penalty.coding)
    if penalty is not None:
        penalty.check_columns(data.X.n_columns)
        harmless = select(holds(penalty), penalty, jax.tree.map(xp.zeros_like, penalty))
        if penalty.selects:
            shrinkage = harmless.shrinkage(design, scaling, shares)
        elif auxiliary is not None and penalty.estimates_strength:
            auxiliary = auxiliary.with_strengths(harmless, design, scaling, shares)
        else:
            quadratic = harmless.quadratic(design, scaling, shares)
    baseline = stop_gradient(family).guess(*stop_gradient((y, shares)))
    objective = Objective(design, scaling, family, Rows(y, shares, offset, present), baseline, quadratic)
    objective = objective._replace(region=None if constraints is None else constraints.region(scaling))
    valid = valid & holds(family) & holds(penalty) & holds(constraints)
    intact = None if unweighted else intact & exposed & finite_X
    total, n_obs = weighted_sum(weights, counts), where_rows(weights > 0, counts, 0).sum()
    return Problem(objective, valid, weights, counts, total, n_obs, intact, shrinkage, auxiliary=auxiliary)


def _at_start(family: Any, auxiliary: Auxiliary, y: Array, shares: Array) -> tuple[Family, Auxiliary, Array]:
    """The family and its auxiliary parameters with a start for each, and whether those are valid."""
    start, low, high = stop_gradient(xp.asarray(auxiliary.limits, y)).T
    guess = stop_gradient(family).guess_parameters(*stop_gradient((y, shares)))
    limits = xp.stack([xp.where(xp.isnan(start), xp.clip(guess, low, high), start), low, high], 1)
    valid = (is_inside(limits) & xp.isfinite(guess)).all()
    start = xp.where(valid, limits[:, 0], stop_gradient(parameters_of(family, auxiliary.places))).astype(y.dtype)
    auxiliary = auxiliary._replace(limits=xp.set_at(limits, (slice(None), 0), start))
    return with_parameters(family, auxiliary.places, start), auxiliary, valid


def _weights(data: Data, exposed: Array) -> tuple[Array, Array, Array]:
    """The prior weights, the counts, and each row's share of the total weight."""
    ones = everywhere(len(exposed), 1, data.y)
    given = data.weights, data.freq_weights
    weights, counts = (ones if w is None else where_rows(exposed & valid_weights(w), w, 0) for w in given)
    weights = where_rows(exposed, weights, 0)
    # Dividing by the largest first keeps huge and tiny weights from overflowing.
    shares = weights if data.weights is None else ratio(weights, stop_gradient(weights.max()))
    if data.freq_weights is not None:
        shares = shares * ratio(counts, stop_gradient(counts.max()))
    return weights, counts, ratio(shares, shares.sum())
