from jaxglm.algebra import Design, Scaling
from jaxglm.backend import Array
from jaxglm.penalties.base import ColumnPenalty, Shrinkage


class Lasso(ColumnPenalty):
    """Adds alpha·Σ fⱼ|βⱼ|, which sets some coefficients to exactly zero. X may have more columns than rows.

    Args:
        alpha: The strength.
        factors: f, one for each column of X, or a dict or series by name, where those left out are 1. They are used
            as given, and 0 leaves a column unpenalised.
        standardize: Penalise each coefficient times its column's weighted standard deviation, as glmnet does.

    Examples:
        >>> import jaxglm
        >>> X = [[1, 1], [1, -1], [-1, 1], [-1, -1]]
        >>> jaxglm.fit(X, [3.2, 2.8, -2.8, -3.2], jaxglm.Gaussian(), penalty=jaxglm.Lasso(0.5)).coef.round(6)
        array([2.5, 0. ])
    """

    method = "working set"

    def shrinkage(self, design: Design, scaling: Scaling, weights: Array) -> Shrinkage:
        strength, units = self.strengths(design, scaling, weights)
        return Shrinkage(strength * units, None)
