from jaxglm.algebra.designs import Design, Scaling
from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.penalties.base import ColumnPenalty, Shrinkage


class Ridge(ColumnPenalty):
    """Adds alpha/2·Σ fⱼβⱼ².

    Args:
        alpha: The strength, or `Estimate()` to have REML choose it.
        factors: f, one for each column of X, or a dict or series by name, where those left out are 1. They are used
            as given, and 0 leaves a column unpenalised.
        standardize: Penalise each coefficient times its column's weighted standard deviation, as glmnet does.
    """

    def shrinkage(self, design: Design, scaling: Scaling, weights: Array) -> Shrinkage:
        strength, units = self.strengths(design, scaling, weights)
        return Shrinkage(xp.zeros_like(units), strength * units * units)

    def quadratic(self, design: Design, scaling: Scaling, weights: Array) -> Array:
        return xp.diag(self.shrinkage(design, scaling, weights).l2)

    def rank(self, matrix: Array) -> Array:
        return (xp.diagonal(matrix) > 0).sum(dtype=matrix.dtype)
