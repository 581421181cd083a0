"""The covariance of clustered rows, one way or two, as `sandwich::vcovCL` defines it."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax

from jaxglm.algebra import Curvature, DenseFactorisation, Design, inverse_cholesky, only, psd_root, with_penalty
from jaxglm.backend import Array, by_row, dot, epsilon, scan, static_size, xp
from jaxglm.backend.autodiff import ratio, stop_gradient, with_value
from jaxglm.objective import Objective, Problem

#: Its multiples lie as far apart on the circle as any sequence can.
GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


class Prior(NamedTuple):
    """What a penalty adds to a sandwich's meat: the product of these two."""

    curvature: Array
    """The penalty's, whitened."""
    variance: Array
    """The dispersion over the total weight: the variance of a score for each unit of curvature."""


def clustered(
    problem: Problem, eta: Array, scores: Array, root: Array, clusters: Any, prior: Prior | None
) -> tuple[Array, Array, Array]:
    """The root of the covariance of θ, its degrees of freedom, and the directions (Q, R) in which it collapses.

    Two ways give the sum of their covariances less that of their intersection (Cameron, Gelbach and Miller 2011). The
    root then has 2Q columns, of which the last Q are the root of what is subtracted. The `scores` in η may be
    followed by those in numbers of the family, which then have rows in the roots too.
    """
    ways = [xp.numbered(labels) for labels in jax.tree.leaves(clusters)]
    meats, counts = zip(*(_meat(problem, scores, root, labels) for labels in ways))
    parts = [sum(meats), *([_meat(problem, scores, root, _intersection(*ways))[0]] if len(ways) == 2 else [])]
    size = math.prod(problem.objective.shape)
    if prior is not None:
        absorbed = _absorbed(problem.objective, eta, root[:size], ways)
        parts[0] = parts[0] + prior.variance * (prior.curvature + absorbed)
    objective, eta, fixed = stop_gradient((problem.objective, eta, root[:size, :size]))
    information, kept = objective.information(eta), fixed.any(0)
    # The solver's root is that of its last point but one.
    fixed = dot(fixed, inverse_cholesky(only(information.between(fixed), kept)))
    collapsed = xp.concatenate([_within_one_cluster(information, fixed, labels) for labels in ways], 1)
    return xp.concatenate([dot(root, psd_root(part)) for part in parts], 1), xp.stack(counts).min() - 1, collapsed


def _absorbed(objective: Objective, eta: Array, root: Array, ways: list[Array]) -> Array:
    """The whitened information that shrunken columns which lie within one cluster take out of its total score.

    A cluster's own effect leaves it little of a residual, so the meat would miss most of its rows' variance. With the
    information H, the penalty M and those columns E, the model gives what is missing: HE(Eᵀ(H + M)E)⁻¹EᵀH.
    """
    (size, width), information = objective.shape, objective.information(eta)._replace(penalty=None).matrix()
    # The user's own columns. The centred ones have an entry in every row.
    columns = objective.scaling.from_params(xp.diag(objective.scaling.scale))
    fixed, held = stop_gradient((objective, columns))

    def squares(values: Array) -> Array:
        return (dot(fixed.design.gram(values * fixed.weighted(xp.ones_like(values))), held) * held).sum(0)

    whole, within = squares(xp.ones_like(fixed.rows.weights)), xp.zeros(size, root, bool)
    for angles in (labels.astype(root.dtype) * GOLDEN_ANGLE for labels in ways):
        length = xp.sqrt(squares(xp.cos(angles)) ** 2 + squares(xp.sin(angles)) ** 2)
        within = within | (whole - length < epsilon(root) ** 0.6 * whole)
    chosen = (within & (fixed.penalty.diagonal() > 0)).repeat(width)
    columns = xp.kron(columns, xp.eye(width, root))
    inner = dot(columns.T, dot(with_penalty(information, objective.penalty), columns))
    inverse = DenseFactorisation.of(inner, chosen).inverse_root()
    factor = dot(root.T, dot(information, dot(columns, inverse)))
    return dot(factor, factor.T)


def _intersection(first: Array, second: Array) -> Array:
    """Each row's number among the distinct pairs. A product of the two could overflow."""
    order = xp.argsort(second, stable=True)
    order = order[xp.argsort(first[order], stable=True)]
    changes = (first[order[1:]] != first[order[:-1]]) | (second[order[1:]] != second[order[:-1]])
    return xp.set_at(xp.zeros_like(first), order[1:], changes.cumsum(dtype=first.dtype))


def _within_one_cluster(information: Curvature, root: Array, labels: Array) -> Array:
    """The directions (Q, Q) that move the rows of a single cluster only, with zeros for the rest.

    The fit makes that cluster's score zero along them, so the sandwich sees none of their variance. Give each cluster
    its own point on the unit circle: only such a direction's rows average to a point that is still on the circle.
    """
    angles, weights = labels.astype(root.dtype) * GOLDEN_ANGLE, information.weights
    turned = (by_row(f(angles), weights) * weights for f in (xp.cos, xp.sin))
    means = [Curvature(information.design, own).between(root) for own in turned]
    lengths, vectors = xp.eigh(xp.nan_to_num(sum(dot(mean, mean) for mean in means), posinf=0, neginf=0))
    return dot(root, xp.where(xp.abs(1 - lengths) < epsilon(root) ** 0.6, vectors, 0))


def _meat(problem: Problem, scores: Array, root: Array, labels: Array) -> tuple[Array, Array]:
    """The whitened meat from each cluster's total score, times G/(G − 1); and G."""
    n, width, design = len(scores), problem.objective.shape[1], problem.objective.design
    count = (xp.segment_sum(problem.weights * problem.counts, labels, n) > 0).sum(dtype=root.dtype)
    arguments, size = (design, scores, root, labels), design.block_size(width * len(root))
    whole = partial(_squared_totals, n, width, *arguments)
    # Reverse mode through the loop would build an array as large as the design for every block.
    meat = whole() if n <= size else with_value(whole, _squared_totals(size, width, *stop_gradient(arguments)))
    return meat * ratio(count, count - 1), count


def _squared_totals(size: int, width: int, design: Design, scores: Array, root: Array, labels: Array) -> Array:
    """Σ ttᵀ over the clusters' whitened totals t. The rows go by cluster, `size` at a time."""
    n, count = len(scores), design.n_columns * width
    order, columns = xp.argsort(labels), root[:count].reshape(-1, width * len(root))

    def add_block(carry: tuple[Array, Array, Array], places: Array) -> Any:
        # The block's last cluster may go on in the next, so its total is handed on.
        meat, unfinished, previous = carry
        rows = order[xp.minimum(places, n - 1)]
        whitened = design.map_rows(lambda array: array[rows]).matvec(columns).reshape(size, width, -1)
        taken = xp.where((places < n)[:, None], scores[rows], 0)
        own = (taken[:, :width, None] * whitened).sum(1)
        own = own + dot(taken[:, width:], root[count:]) if len(root) > count else own
        local = labels[rows] - previous
        totals = xp.add_at(xp.segment_sum(own, local, static_size(local[-1] + 1, size + 1)), 0, unfinished)
        finished = xp.set_at(totals, local[-1], 0)
        return (meat + dot(finished.T, finished), totals[local[-1]], labels[rows[-1]]), None

    initial = xp.zeros_like(root), xp.zeros_like(root[0]), xp.zeros_like(labels[0])
    meat, last, _ = scan(add_block, initial, xp.arange(n + -n % size, labels).reshape(-1, size))[0]
    return meat + last[:, None] * last
