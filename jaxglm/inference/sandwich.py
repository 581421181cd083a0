"""Robust covariances, as R's sandwich package defines them."""

from functools import partial
from typing import Any

from jaxglm.algebra.cholesky import psd_root
from jaxglm.algebra.curvature import Curvature
from jaxglm.algebra.designs import Design
from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.autodiff import ratio, stop_gradient, with_value
from jaxglm.basics.control import room, scan
from jaxglm.basics.precision import dot, epsilon
from jaxglm.objective.posing import Problem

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
    scores = xp.where(objective.rows.live[:, None], objective.slopes(eta).reshape(len(eta), -1), 0) * share[:, None]
    if kind == "cluster":
        assert clusters is not None
        clustered, known = _clustered(problem, scores * counts[:, None], root, clusters)
        return dot(root, psd_root(clustered)), known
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
    return dot(root, psd_root(meat.between(root))), known


def _clustered(problem: Problem, scores: Array, root: Array, clusters: Array) -> tuple[Array, Array]:
    """The whitened meat from each cluster's total score, times G/(G − 1)."""
    (n, width), design = scores.shape, problem.objective.design
    labels = xp.numbered(clusters)
    count = (xp.segment_sum(problem.weights * problem.counts, labels, n) > 0).sum(dtype=root.dtype)
    arguments, size = (design, scores, root, labels), design.block_size(width * len(root))
    whole = partial(_squared_totals, n, *arguments)
    # Reverse mode through the loop would build an array as large as the design for every block.
    meat = whole() if n <= size else with_value(whole, _squared_totals(size, *stop_gradient(arguments)))
    return meat * ratio(count, count - 1), count > 1


def _squared_totals(size: int, design: Design, scores: Array, root: Array, labels: Array) -> Array:
    """Σ ttᵀ over the clusters' whitened totals t. The rows go by cluster, `size` at a time."""
    n, width = scores.shape
    order, columns = xp.argsort(labels), root.reshape(-1, width * len(root))

    def add_block(carry: tuple[Array, Array, Array], places: Array) -> Any:
        # The block's last cluster may go on in the next, so its total is handed on.
        meat, unfinished, previous = carry
        rows = order[xp.minimum(places, n - 1)]
        whitened = design.map_rows(lambda array: array[rows]).matvec(columns).reshape(size, width, -1)
        own = (xp.where((places < n)[:, None], scores[rows], 0)[:, :, None] * whitened).sum(1)
        local = labels[rows] - previous
        totals = xp.add_at(xp.segment_sum(own, local, room(local[-1] + 1, size + 1)), 0, unfinished)
        finished = xp.set_at(totals, local[-1], 0)
        return (meat + dot(finished.T, finished), totals[local[-1]], labels[rows[-1]]), None

    initial = xp.zeros_like(root), xp.zeros_like(root[0]), xp.zeros_like(labels[0])
    meat, last, _ = scan(add_block, initial, xp.arange(n + -n % size, labels).reshape(-1, size))[0]
    return meat + last[:, None] * last
