"""From one model's data to its objective."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxglm.basics.autodiff import ratio
from jaxglm.basics.batching import select
from jaxglm.basics.blocks import by_row, everywhere
from jaxglm.families import Family
from jaxglm.inputs import Data
from jaxglm.objective import Objective, Rows
from jaxglm.penalties import Penalty
from jaxglm.validity import faultless, finite_rows, holds, present_rows


class Problem(NamedTuple):
    objective: Objective
    """Its live rows are those present."""
    valid: Array
    weights: Array
    """(n,): the prior weights, zero where a row is absent."""
    counts: Array
    """(n,): how many observations each row stands for, if its prior weight is positive."""
    intact: Array | None
    """(n,): the rows whose values could be fitted, whatever their weight. `None` if no weights were given."""
    shrinkage: Any = None
    """An ℓ₁ penalty's `Shrinkage`. The objective then has no penalty of its own."""

    def scaled(self, alpha: Array) -> "Problem":
        """The problem with its penalty multiplied by a positive number."""
        positive = (alpha > 0) & (alpha < jnp.inf)
        terms = self.objective.penalty, self.shrinkage
        penalty, shrinkage = jax.tree.map(lambda term: jnp.where(positive, alpha, 1) * term, terms)
        objective = self.objective._replace(penalty=penalty)
        return self._replace(objective=objective, shrinkage=shrinkage, valid=self.valid & positive)

    @property
    def total_weight(self) -> Array:
        return (self.weights * self.counts).sum()

    @property
    def n_obs(self) -> Array:
        return jnp.where(self.weights > 0, self.counts, 0).sum()


def pose(data: Data, family: Family, penalty: Penalty | None, intercept: bool) -> Problem:
    """Clean arranged data, so that no invalid or absent row can put a NaN in another model's values or derivatives.

    Nothing that the design is standardised with depends on y, so models that share X go on sharing it.
    """
    # Arrays that a jitted function closes over are constants, which XLA would spend minutes working on as it compiles.
    data = jax.tree.map(lax.optimization_barrier, data)
    present, dtype = present_rows(data), data.y.dtype
    design, scaling, finite_X = data.X.standardised(present, intercept)
    valid = present.any() & faultless(data, family, finite_X)
    exposed = everywhere(len(present), True) if data.offset is None else finite_rows(data.offset)
    weights, counts = (
        everywhere(len(present), jnp.ones((), dtype))
        if w is None
        else jnp.where(exposed & jnp.isfinite(w) & (w >= 0), w, 0)
        for w in (data.weights, data.freq_weights)
    )
    weights = jnp.where(exposed, weights, 0)
    # Dividing by the largest first keeps huge and tiny weights from overflowing.
    shares = ratio(weights, lax.stop_gradient(weights.max())) * ratio(counts, lax.stop_gradient(counts.max()))
    shares = ratio(shares, shares.sum())

    intact = finite_rows(data.y) & jax.vmap(family.supports)(data.y)
    # An absent row borrows the response of one that is present.
    y = data.y
    if data.weights is not None or data.freq_weights is not None or data.offset is not None:
        stand_in = lax.stop_gradient(jnp.where(by_row(present, y), y, -jnp.inf).max(0))
        y = jnp.where(by_row(intact, y), y, stand_in)
    offset = None if data.offset is None else jnp.where(by_row(exposed, data.offset), data.offset, 0)

    matrix = shrinkage = None
    family = family.coded("reference" if penalty is None else penalty.coding)
    if penalty is not None:
        penalty.check_columns(data.X.n_columns)
        harmless = select(holds(penalty), penalty, jax.tree.map(jnp.zeros_like, penalty))
        matrix, shrinkage = harmless.quadratic(design, scaling, shares), harmless.shrinkage(design, scaling, shares)
    anchor = lax.stop_gradient(family).guess(*lax.stop_gradient((y, shares)))
    objective = Objective(design, scaling, family, Rows(y, shares, offset, present), anchor, matrix)
    unweighted = data.weights is None and data.freq_weights is None
    return Problem(
        objective,
        valid & holds(family) & holds(penalty),
        weights,
        counts,
        None if unweighted else intact & exposed & finite_X,
        shrinkage,
    )
