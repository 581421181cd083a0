"""Robust covariances, as R's sandwich package defines them."""

from typing import Any, NamedTuple

from jaxglm.algebra.cholesky import psd_root
from jaxglm.algebra.curvature import Curvature
from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.autodiff import ratio
from jaxglm.basics.precision import dot, epsilon
from jaxglm.inference.clustering import clustered
from jaxglm.objective.posing import Problem

KINDS = ("model", "HC0", "HC1", "HC2", "HC3", "cluster")


class Sandwich(NamedTuple):
    root: Array
    """S, (Q, Q), with SSᵀ a robust covariance of θ. For two-way clusters see `clustered`."""
    known: Array
    """Whether the data determine it."""
    df_clusters: Array | None = None
    collapsed: Array | None = None
    """(Q, R): the directions whose variance it misses for want of clusters."""


def sandwich(kind: str, problem: Problem, eta: Array, root: Array, df_resid: Array, clusters: Any) -> Sandwich:
    """`root` is the inverse root of the expected Hessian of the weighted mean loss."""
    total = problem.total_weight
    objective, counts = problem.objective, problem.counts
    # The score of one observation, on the scale of the mean loss.
    share = ratio(problem.weights, total)
    scores = xp.where(objective.rows.live[:, None], objective.slopes(eta).reshape(len(eta), -1), 0) * share[:, None]
    if kind == "cluster":
        own, df, collapsed = clustered(problem, eta, scores * counts[:, None], root, clusters)
        return Sandwich(own, df > 0, df, collapsed)
    known, inflation = df_resid > 0, xp.ones_like(counts)
    if kind == "HC1":
        inflation = inflation * ratio(problem.n_obs * objective.shape[1], df_resid)
    elif kind != "HC0":
        information = xp.where(objective.rows.live, objective.per_row(objective.family.row_information, eta), 0)
        slack = 1 - share * information * objective.design.squared_norms(root)
        # A row of leverage 1 has no residual to inflate.
        free = (slack > epsilon(slack) ** 0.5) | (counts == 0)
        known = known & free.all()
        inflation = xp.where(free & (counts > 0), slack, 1) ** (-1 if kind == "HC2" else -2)
    meat = Curvature(objective.design, (counts * inflation)[:, None, None] * scores[:, :, None] * scores[:, None, :])
    return Sandwich(dot(root, psd_root(meat.between(root))), known)
