"""Two vectors that stand for a whole subspace of the coefficients: a row is orthogonal to it if it is to both.

They are arbitrary mixtures of the subspace's own vectors, so a result needs 2P numbers for it, where a basis takes P².
"""

import numpy as np

from jaxglm.algebra.designs import Scaling
from jaxglm.backend import Array, dot, epsilon, xp
from jaxglm.backend.autodiff import ratio

COUNT = 2


def slack(like: Array) -> float:
    """A product within this share of a column's range is zero. It allows for rows that were saved with six digits."""
    return max(epsilon(like) ** 0.5, 1e-5)


def mix(vectors: Array, scaling: Scaling) -> Array:
    """Probes (Q, 2) for the columns of `vectors` (Q, R), in units such that a product of at most 1 is zero."""
    sizes, rounding = xp.abs(vectors), 16 * scaling.rank_tolerance * (1 + scaling.centre_size)
    tolerance = slack(vectors) * sizes.max(0) + dot(rounding.repeat(len(vectors) // len(rounding)), sizes)
    shares = np.random.default_rng(0).uniform(-1, 1, (vectors.shape[1], COUNT))
    return dot(ratio(vectors, tolerance), xp.asarray(shares + np.sign(shares), vectors))
