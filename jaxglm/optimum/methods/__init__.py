"""Ways to estimate, each built on the solvers: how its optimum is found, and how that depends on the data."""

from jaxglm.optimum.effort import Effort
from jaxglm.optimum.methods.firth import FirthMethod
from jaxglm.optimum.methods.lasso import LassoMethod
from jaxglm.optimum.methods.likelihood import Method
from jaxglm.optimum.methods.nested import NestedMethod
from jaxglm.optimum.methods.two_starts import TwoStartsMethod
from jaxglm.penalties import Firth, Penalty


def method_for(penalty: Penalty | None, has_unknowns: bool, two_starts: bool, effort: Effort) -> Method:
    if effort.capacity is not None:
        return LassoMethod(effort)
    if isinstance(penalty, Firth):
        return FirthMethod(effort)
    if has_unknowns:
        return NestedMethod(effort)
    return TwoStartsMethod(effort) if two_starts else Method(effort)
