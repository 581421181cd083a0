"""A fitted model fitted again to its own rows, with some of its coefficients held."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from jaxglm.backend import Array, epsilon, xp
from jaxglm.backend.autodiff import stop_gradient
from jaxglm.basics import has_interior_optimum
from jaxglm.data.arguments import Data
from jaxglm.families.estimated import parameters_of
from jaxglm.fitting.build_result import build_result
from jaxglm.fitting.request import Request
from jaxglm.inference.fitted import Fitted, on_rows
from jaxglm.inference.likelihood_ratio import gain, lack_of_fit
from jaxglm.inference.record import FitRecord, Spec
from jaxglm.objective import Auxiliary, Problem
from jaxglm.optimum.compile_options import CompileOptions
from jaxglm.optimum.methods import Method
from jaxglm.optimum.solution import Solution
from jaxglm.solvers import Newton

#: A deviance's error is the square of the coefficients', which after the last step is the square of this.
TOLERANCE = 1e-3
#: A result whose χ² from its rows' optimum is above this was not fitted to them.
STRAY = 1e-2


class Refit(NamedTuple):
    result: FitRecord
    """It has no covariance and no null deviance."""
    solution: Solution


class Refitter(NamedTuple):
    request: Request
    problem: Problem
    spec: Spec
    method: Method

    @classmethod
    def of(cls, fitted: Fitted) -> "Refitter":
        result = fitted.result
        spec, penalty = result._spec._replace(cov=None, remedies=True), result.penalty
        # The rounds of the other methods end without a last step.
        solver = Newton(tol=None if spec.estimated or penalty else TOLERANCE)
        request = Request(fitted.data, result.family, penalty, solver, None, auxiliary=_auxiliary(result))
        return cls(request, request.posed(spec), spec, request.method(spec, CompileOptions(True)))

    def start_from(self, result: FitRecord) -> Array:
        """A result's θ, or NaN for none."""
        objective = self.problem.objective
        params = self.spec.with_level(result.params.reshape(result._centred_params.shape))
        theta = objective.scaling.from_params(objective.family.coding.encode(params))
        return xp.where(result.diverging.any(), xp.nan, stop_gradient(theta))

    def run(self, start: Array, fitted: Array | None = None, held: Array | None = None) -> Refit:
        """The fit of only the coefficients marked `fitted`, (P, K). The others are zero, or as in `held`."""
        objective = self.problem.objective._replace(fitted=fitted)
        if held is not None:
            offset = objective.with_offset(objective.product(held))
            objective = objective._replace(rows=objective.rows._replace(offset=offset))
        problem, no_null = self.problem._replace(objective=objective), xp.full((), xp.nan, start)
        solution = self.method.solve(*stop_gradient((problem, self.request.solver, start)))
        return Refit(build_result(self.request, problem, solution, self.method, self.spec, no_null), solution)


def _auxiliary(result: FitRecord) -> Auxiliary | None:
    """The numbers that were estimated. Those that share the coefficients' errors start from where they ended."""
    places, limits = result._spec.estimated, result._family_limits
    if result._joint:
        again = result.family_diverging.any() | result.family_at_bound
        ended = xp.where(again, limits[:, 0], parameters_of(result.family, places))
        limits = xp.set_at(limits, (slice(None), 0), stop_gradient(ended))
    return Auxiliary(result.family, places, limits) if places else None


def reproduces(refit: FitRecord, result: FitRecord) -> Array:
    """Whether a result is the optimum of the rows on which it was fitted again."""
    scale = xp.abs(lack_of_fit(result, result)) + epsilon(result.params) ** 0.5 * result.null_deviance
    near = ~(xp.abs(gain(refit, result)) > STRAY * result.dispersion + epsilon(result.params) ** 0.6 * scale)
    return near & has_interior_optimum(refit.status) & (xp.abs(refit.n_obs - result.n_obs) <= 1e-5 * result.n_obs)


def on_own_rows(function: Callable[..., Any], result: FitRecord, data: Data, *others: tuple[Any, int]) -> Any:
    """`on_rows` of a function that also returns whether it `reproduces` the result."""
    output, reproduced = on_rows(function, result, data, *others)
    require_own_rows(result, reproduced)
    return output


def require_own_rows(result: FitRecord, own: Array) -> None:
    """An eager call raises if its one model is not at the optimum of the rows, or none of its labelled ones is."""
    if isinstance(own, jax.core.Tracer) or (result.batch_shape and result.labels is None):
        return
    if not own.any():
        raise ValueError(
            "The model is not at its optimum on these rows, inside the link's domain. Pass the X, y, weights and "
            "offset that it was fitted to, and check that it converged."
            + " From a batch of groups, pass one model with its own rows."
            * (result.labels is not None)
        )
