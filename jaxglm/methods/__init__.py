"""Ways to estimate, each built on the solvers: how its optimum is found, and how that depends on the data."""

from jaxglm.methods.firth import FirthMethod
from jaxglm.methods.likelihood import Method
from jaxglm.methods.overdispersion import OverdispersionMethod
from jaxglm.result import Spec


def method_for(spec: Spec) -> Method:
    if spec.penalty == "Firth":
        return FirthMethod()
    return OverdispersionMethod() if spec.estimated_overdispersion else Method()
