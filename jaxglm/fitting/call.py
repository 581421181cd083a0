"""One call's request, run on its route: the steps that `fit`, paths and cross-validation share."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from jaxglm.backend import Array, may_be_true, xp
from jaxglm.backend.autodiff import stop_gradient
from jaxglm.backend.mode import Mode
from jaxglm.backend.programs import Program
from jaxglm.basics import Status
from jaxglm.data import validity
from jaxglm.families.abilities import Estimable
from jaxglm.fitting.request import Metadata, Request
from jaxglm.inference.record import Spec
from jaxglm.objective import Problem
from jaxglm.optimum.compile_options import CompileOptions
from jaxglm.optimum.driver import CROWDED
from jaxglm.results.result import FitResult
from jaxglm.solvers import Solver


class _Invalid(Exception):
    """The host has met invalid input, and goes no further."""


class Call(NamedTuple):
    request: Request
    """Bound, and cast for the mode."""
    spec: Spec
    metadata: Metadata
    mode: Mode

    def run(self, program: Program, *args: Any, **static: Any) -> FitResult:
        """`program(request, *args, spec=, options=)`. In an eager call, invalid input raises."""
        request, spec, metadata, mode = self
        options = CompileOptions.full(mode, request.selects, *request.sizes(spec))._replace(finishes=False)
        with suppress(_Invalid):
            result = mode.run(program, request, *args, spec=spec, options=options, **static)
            if not options.last and (result.status == CROWDED).any():
                result = mode.run(program, request, *args, spec=spec, options=options.after(CROWDED), **static)
            if mode.traced or not (np.asarray(result.status) == Status.INVALID_INPUT).all():
                return metadata.onto(result)
        raise ValueError(mode.inspect(self._fault, request))

    def _fault(self, request: Request) -> str:
        """Raises for a fault of the settings or data. What remains are the starts."""
        request = request.arranged(self.spec)
        for setting in request.settings.values():
            setting.check()
        validity.explain(request.data, request.family, self.metadata.encoding)
        validity.check_weights(request.data, request.family)
        if self.spec.estimated and isinstance(request.family, Estimable):
            y = np.asarray(request.data.y)[np.asarray(validity.present_rows(request.data))]
            if reason := request.family.why_undetermined(y):
                return reason
        if request.start is None or np.isfinite(request.start).all():
            return "The start of an Estimate must be finite and within its bounds, which must leave it a range."
        row = int(np.argmax(~np.isfinite(request.start).all(1)))
        return f"start is not finite in row {row}. Give finite values, or leave it out."


def prepare(request: Request, spec: Spec, options: CompileOptions) -> tuple[Problem, Problem, Solver, Array | None]:
    """An arranged request's problem, and as constants for the solver: the problem, the solver and the start's θ."""
    problem = request.posed(spec)
    fixed, solver, start = stop_gradient((problem, request.solver, request.start))
    objective, valid = fixed.objective, fixed.valid & validity.holds(solver)
    if start is not None:
        valid = valid & xp.isfinite(start).all()
        start = objective.scaling.from_params(objective.family.coding.encode(spec.with_level(start)))
    if not (options.finishes or may_be_true(valid)):
        raise _Invalid
    return problem, fixed._replace(valid=valid, start_eta=request.start_eta), solver, start
