"""Ways to estimate, each built on the solvers: how its optimum is found, and how that depends on the data."""

from jaxglm.optimum.compile_options import CompileOptions
from jaxglm.optimum.methods.firth import FirthMethod
from jaxglm.optimum.methods.lasso import LassoMethod
from jaxglm.optimum.methods.nested import NestedMethod
from jaxglm.optimum.methods.smooth import Method
from jaxglm.optimum.methods.two_starts import TwoStartsMethod
from jaxglm.penalties import Penalty

#: By the name that a penalty gives as its `method`.
METHODS: dict[str, type[Method]] = {"smooth": Method, "working set": LassoMethod, "Firth": FirthMethod}


def method_for(penalty: Penalty | None, has_auxiliary: bool, two_starts: bool, options: CompileOptions) -> Method:
    """The penalty's own. The plain one gives way to those for auxiliary parameters, and for several optima."""
    kind = METHODS[Penalty.method if penalty is None else penalty.method]
    if kind is Method:
        kind = NestedMethod if has_auxiliary else TwoStartsMethod if two_starts else Method
    return kind(options)
