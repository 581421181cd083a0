"""Robust covariances, as R's sandwich package defines them."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxglm.basics.autodiff import ratio, with_value
from jaxglm.basics.precision import dot, einsum, epsilon
from jaxglm.curvature import Curvature
from jaxglm.designs import Design
from jaxglm.linalg import psd_root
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
    (n, width), design = scores.shape, problem.objective.design
    labels = jnp.unique(clusters, return_inverse=True, size=n)[1].reshape(n)
    count = (jax.ops.segment_sum(problem.weights * problem.counts, labels, n) > 0).sum(dtype=root.dtype)
    arguments, size = (design, scores, root), design.block_size(width * len(root))
    meat = _squared_totals(*arguments, labels, n)
    if n > size:
        # Reverse mode through the loop would build an array as large as the design for every block.
        meat = with_value(meat, _squared_totals(*lax.stop_gradient(arguments), labels, size))
    return meat * ratio(count, count - 1), count > 1


def _squared_totals(design: Design, scores: Array, root: Array, labels: Array, size: int) -> Array:
    """Σ ttᵀ over the clusters' whitened totals t. The rows go by cluster, `size` at a time."""
    n, width = scores.shape
    order, columns = jnp.argsort(labels), root.reshape(-1, width * len(root))

    def add_block(carry: tuple[Array, Array, Array], places: Array) -> Any:
        # The block's last cluster may go on in the next, so its total is handed on.
        meat, unfinished, previous = carry
        rows = order[jnp.minimum(places, n - 1)]
        whitened = design.map_rows(lambda array: array[rows]).matvec(columns).reshape(size, width, -1)
        own = (jnp.where((places < n)[:, None], scores[rows], 0)[:, :, None] * whitened).sum(1)
        local = labels[rows] - previous
        totals = jax.ops.segment_sum(own, local, size + 1).at[0].add(unfinished)
        finished = totals.at[local[-1]].set(0)
        return (meat + einsum("gq,gr->qr", finished, finished), totals[local[-1]], labels[rows[-1]]), None

    initial = jnp.zeros_like(root), jnp.zeros_like(root[0]), jnp.zeros_like(labels[0])
    meat, last, _ = lax.scan(add_block, initial, jnp.arange(n + -n % size).reshape(-1, size))[0]
    return meat + last[:, None] * last
