"""Ways to estimate, each built on the solvers: how its optimum is found, and how that depends on the data."""

from jaxglm.effort import Effort
from jaxglm.methods.firth import FirthMethod
from jaxglm.methods.lasso import LassoMethod
from jaxglm.methods.likelihood import Method
from jaxglm.methods.overdispersion import OverdispersionMethod
from jaxglm.result import Spec


def method_for(spec: Spec, effort: Effort) -> Method:
    if effort.capacity is not None:
        return LassoMethod(effort)
    if spec.penalty == "Firth":
        return FirthMethod(effort)
    return OverdispersionMethod(effort) if spec.estimated_overdispersion else Method(effort)
