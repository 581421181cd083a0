"""A sample of a tall design's rows. It can mislead, so it only ever chooses a start."""

from functools import partial

import jax
import numpy as np

from jaxglm.backend import Array, dot, row_sums, when, xp
from jaxglm.backend.autodiff import ratio
from jaxglm.backend.row_blocks import every, slabs, take_by_slab
from jaxglm.objective import Objective

#: The sample has about this many rows for each column, but is a copy, so it takes at most one row in `MIN_STRIDE`.
ROWS_PER_COLUMN, MIN_SAMPLE, MIN_STRIDE, MAX_STRIDE = 600, 8_000, 8, 64
#: It holds no more numbers than about this, since X may be far larger than memory.
MAX_SAMPLE = 2**27
#: With fewer coefficients, a full Hessian costs too few gradients to be worth avoiding.
MIN_COEFFICIENTS = 12
#: A column that fewer rows of the sample carry than this is rare.
RARE = 30


def stride_of(objective: Objective) -> int | None:
    """One row in how many is sampled, or `None` if the problem is not tall."""
    size, width = objective.shape
    # The more classes, the more gradients a Hessian is worth, and the rougher the sample's may be.
    wanted, n = max(ROWS_PER_COLUMN * size // min(width, 8), MIN_SAMPLE), objective.design.n_rows
    tall = n >= MIN_STRIDE * wanted / 2 and size * width >= MIN_COEFFICIENTS
    stride = max(min(max(n // wanted, MIN_STRIDE), MAX_STRIDE), n * size // MAX_SAMPLE)
    return stride if tall and objective.design.costly_gram else None


def draw_sample(objective: Objective, slopes: Array, stride: int) -> Objective:
    """One row from each run of `stride`, weighted to stand for the run.

    Rare columns are favoured, and so are rare outcomes, which have large `slopes` at the baseline.
    """
    surprise = row_sums(xp.abs(slopes))
    scores = objective.weighted(1 + ratio(surprise, 2 * objective.mean(surprise)))
    survey = objective.design.map_rows(partial(every, stride))
    mass = survey.squares(xp.full(survey.n_rows, 1, scores))
    boost = xp.where(mass < RARE, RARE * stride / (1 + mass), 0)
    scores = when((mass < RARE).any(), lambda: scores * (1 + objective.design.row_squares(boost)), scores)
    chosen, totals = _pick(scores, stride)
    take = partial(take_by_slab, chosen=chosen)
    design, (rows, own) = objective.design.map_rows(take), jax.tree.map(take, (objective.rows, scores))
    return objective._replace(design=design, rows=rows._replace(weights=rows.weights * ratio(totals, own)))


def _pick(scores: Array, stride: int) -> tuple[Array, Array]:
    """One row of each run, by chance in proportion to its score: their numbers in each slab, and the runs' totals."""
    runs = slabs(scores)
    count, length = runs.shape
    runs = xp.pad(runs, 0, -length % stride, axis=1).reshape(count, -1, stride)
    before, starts = dot(runs, np.triu(np.ones((stride, stride), scores.dtype))), xp.arange(runs.shape[1], scores)
    totals = before[:, :, -1]
    # Multiples of the golden ratio spread evenly, and fall in step with no period in the rows.
    levels = (starts.astype(np.uint32) * np.uint32(0x9E3779B9) >> 12).astype(scores.dtype) / 2**20 * totals
    chosen = starts * stride + xp.minimum((before <= levels[:, :, None]).sum(2), stride - 1)
    return xp.minimum(chosen, length - 1), totals.ravel()
