"""Robust covariances, as R's sandwich package defines them."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxglm.autodiff import ratio
from jaxglm.curvature import Curvature
from jaxglm.linalg import psd_root
from jaxglm.precision import dot, einsum, epsilon
from jaxglm.problem import Problem

KINDS = ("model", "HC0", "HC1", "HC2", "HC3", "cluster")


def sandwich_root(
    kind: str, problem: Problem, eta: Array, root: Array, df_resid: Array, clusters: Array | None
) -> tuple[Array, Array]:
    """S, (Q, Q), with SSᵀ a robust covariance of θ, and whether the data determine it.

    `root` is the inverse root of the expected Hessian of the weighted mean loss.
    """
    total = problem.total_weight
    objective, counts = problem.objective, problem.counts
    # The score of one observation, on the scale of the mean loss.
    share = ratio(problem.weights, total)
    scores = jnp.where(objective.rows.live[:, None], objective.slopes(eta).reshape(len(eta), -1), 0) * share[:, None]
    if kind == "cluster":
        assert clusters is not None
        clustered, known = _clustered(problem, scores * counts[:, None], root, clusters)
        return dot(root, psd_root(clustered)), known
    known, inflation = df_resid > 0, jnp.ones_like(counts)
    if kind == "HC1":
        inflation *= ratio(problem.n_obs * objective.shape[1], df_resid)
    elif kind != "HC0":
        information = jnp.where(objective.rows.live, objective.per_row(objective.family.row_information, eta), 0)
        slack = 1 - share * information * objective.design.squared_norms(root)
        # A row of leverage 1 has no residual to inflate.
        free = (slack > epsilon(slack) ** 0.5) | (counts == 0)
        known &= free.all()
        inflation = jnp.where(free & (counts > 0), slack, 1) ** (-1 if kind == "HC2" else -2)
    meat = Curvature(objective.design, (counts * inflation)[:, None, None] * scores[:, :, None] * scores[:, None, :])
    return dot(root, psd_root(meat.between(root))), known


def _clustered(problem: Problem, scores: Array, root: Array, clusters: Array) -> tuple[Array, Array]:
    """The whitened meat from each cluster's total score, times G/(G − 1)."""
    n, width = scores.shape
    labels = jnp.unique(clusters, return_inverse=True, size=n)[1].reshape(n)
    rows = problem.objective.design.matvec(root.reshape(-1, width * len(root))).reshape(n, width, -1)
    totals = jax.ops.segment_sum((scores[:, :, None] * rows).sum(1), labels, n)
    count = (jax.ops.segment_sum(problem.weights * problem.counts, labels, n) > 0).sum(dtype=root.dtype)
    return einsum("gq,gr->qr", totals, totals) * ratio(count, count - 1), count > 1
