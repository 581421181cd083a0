from typing import Any

from jaxglm.algebra import Design, QuadraticForm, Scaling
from jaxglm.backend import Array
from jaxglm.basics import number
from jaxglm.penalties.base import ColumnPenalty, Shrinkage


class ElasticNet(ColumnPenalty):
    """Adds alpha·Σ fⱼ·(l1_ratio·|βⱼ| + (1 − l1_ratio)/2·βⱼ²), which sets some coefficients to exactly zero.

    Args:
        alpha: The strength.
        l1_ratio: From 0, a ridge, to 1, the lasso.
        factors: f, one for each column of X, or a dict or series by name, where those left out are 1. They are used
            as given, and 0 leaves a column unpenalised.
        standardize: Penalise each coefficient times its column's weighted standard deviation, as glmnet does.
    """

    method = "working set"

    def __init__(
        self, alpha: Any = 1.0, l1_ratio: Any = 0.5, *, factors: Any = None, standardize: bool = False
    ) -> None:
        self.l1_ratio = number(l1_ratio, "l1_ratio")
        super().__init__(alpha, factors=factors, standardize=standardize)

    def rules(self) -> dict[str, Any]:
        return super().rules() | {"l1_ratio must be between 0 and 1": (self.l1_ratio >= 0) & (self.l1_ratio <= 1)}

    def shrinkage(self, design: Design, scaling: Scaling, weights: Array) -> Shrinkage:
        strength, units = self.strengths(design, scaling, weights)
        ridge = QuadraticForm((1 - self.l1_ratio) * strength * units * units)
        return Shrinkage(self.l1_ratio * strength * units, ridge)
