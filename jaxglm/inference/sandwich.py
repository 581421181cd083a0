"""Robust covariances, as R's sandwich package defines them."""

from typing import Any, NamedTuple

import numpy as np

from jaxglm.algebra import Curvature, Joint, psd_root
from jaxglm.backend import Array, dot, epsilon, xp
from jaxglm.backend.autodiff import ratio
from jaxglm.families.abilities import LikeliestDispersion
from jaxglm.families.estimated import RowTerms, row_terms
from jaxglm.inference.clustering import Prior, clustered
from jaxglm.objective import Objective, Problem
from jaxglm.optimum.outer.with_dispersion import efficient_scores

KINDS = ("model", "HC0", "HC1", "HC2", "HC3", "cluster")


class Sandwich(NamedTuple):
    root: Array
    """S, (Q, Q), with SSᵀ a robust covariance of θ. For two-way clusters see `clustered`."""
    known: Array
    """Whether the data determine it."""
    df_clusters: Array | None = None
    collapsed: Array | None = None
    """(Q, R): the directions whose variance it misses for want of clusters."""


def sandwich(
    kind: str, problem: Problem, eta: Array, root: Array, dispersion: Array, df_resid: Array, clusters: Any
) -> Sandwich:
    """`root` is the inverse root of the expected Hessian of the weighted mean loss, in θ and any m numbers after it.

    A penalty is a prior, whose own variance adds to that of the scores, as it does in the model's covariance.
    """
    objective, counts, (size, width) = problem.objective, problem.counts, problem.objective.shape
    terms = None
    if len(root) > size * width:
        terms = row_terms(objective.family, problem.auxiliary.places, eta, objective.rows.y)
    # The score of one observation, on the scale of the mean loss.
    share, scores = ratio(problem.weights, problem.total_weight), objective.slopes(eta).reshape(len(eta), -1)
    if terms is not None:
        own = efficient_scores(problem, eta, terms) if LikeliestDispersion.of(objective.family) else terms.score
        scores = xp.concatenate([scores, own], 1)
    scores = objective.where_live(scores, 0)
    scores = scores * share[:, None]
    prior, known = None, np.True_
    if objective.penalty is not None:
        known, top = xp.isfinite(dispersion), root[: size * width]
        variance = ratio(xp.where(known, dispersion, 0), problem.total_weight)
        prior = Prior(dot(top.T, objective.penalty.times(top)), variance)
    if kind == "cluster":
        own, df, collapsed = clustered(problem, eta, scores * counts[:, None], root, clusters, prior)
        return Sandwich(own, known & (df > 0), df, collapsed)

    known, inflation = known & (df_resid > 0), xp.ones_like(counts)
    if kind == "HC1":
        inflation = inflation * ratio(problem.n_obs * width, df_resid)
    elif kind != "HC0":
        joint = terms is not None and problem.auxiliary.joint
        slack = 1 - share * objective.where_live(_influence(objective, eta, root, terms if joint else None), 0)
        # A row of leverage 1 has no residual to inflate.
        free = (slack > epsilon(slack) ** 0.5) | (counts == 0)
        known = known & free.all()
        inflation = xp.where(free & (counts > 0), slack, 1) ** (-1 if kind == "HC2" else -2)
    weighted, own = (counts * inflation)[:, None] * scores, scores[:, width:]
    meat: Any = Curvature(objective.design, weighted[:, :width, None] * scores[:, None, :width])
    if terms is not None:
        coupling = objective.design.rmatvec((weighted[:, :width, None] * own[:, None, :]).reshape(len(own), -1))
        meat = Joint(meat, coupling.reshape(size * width, -1), dot(weighted[:, width:].T, own))
    meat = meat.between(root) if prior is None else meat.between(root) + prior.variance * prior.curvature
    return Sandwich(dot(root, psd_root(meat)), known)


def _influence(objective: Objective, eta: Array, root: Array, terms: RowTerms | None) -> Array:
    """Each row's leverage, per unit of its weight in the objective."""
    top, bottom = root[: objective.shape[0]], root[objective.shape[0] :]
    own = objective.per_row(objective.family.row_information, eta) * objective.design.squared_norms(top)
    if terms is None:
        return own
    across = objective.design.matvec(dot(top, bottom.T))
    return own + 2 * (terms.coupling[:, 0] * across).sum(1) + (terms.own * dot(bottom, bottom.T)).sum((1, 2))
