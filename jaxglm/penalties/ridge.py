from jaxglm.algebra import Design, QuadraticForm, Scaling
from jaxglm.backend import Array
from jaxglm.penalties.base import ColumnPenalty


class Ridge(ColumnPenalty):
    """Adds alpha/2·Σ fⱼβⱼ².

    Args:
        alpha: The strength, or `Estimate()` to have REML choose it.
        factors: f, one for each column of X, or a dict or series by name, where those left out are 1. They are used
            as given, and 0 leaves a column unpenalised.
        standardize: Penalise each coefficient times its column's weighted standard deviation, as glmnet does.
    """

    def quadratic(self, design: Design, scaling: Scaling, weights: Array) -> QuadraticForm:
        strength, units = self.strengths(design, scaling, weights)
        return QuadraticForm(strength * units * units)
