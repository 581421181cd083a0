"""From the solver's answer to a `FitResult` whose every field can be differentiated."""

import jax
import numpy as np

from jaxglm.backend import Array, all_finite, in_double, may_be_true, row_sums, select, where_rows, xp
from jaxglm.backend.autodiff import hold_unless, ratio, stop_gradient
from jaxglm.backend.platforms import platform
from jaxglm.backend.row_blocks import sum_in_cache
from jaxglm.basics import Status, has_optimum
from jaxglm.families.abilities import LikeliestDispersion, NullModel, Proportions
from jaxglm.families.estimated import is_joint
from jaxglm.fitting.family_fields import FIELDS, with_family_parameters
from jaxglm.fitting.request import Request
from jaxglm.fitting.standard_errors import errors_of
from jaxglm.inference.record import Spec
from jaxglm.objective import Objective, Problem
from jaxglm.objective.checksums import checksum
from jaxglm.optimum.dispersion import Saturated
from jaxglm.optimum.driver import UNFINISHED
from jaxglm.optimum.methods import Method
from jaxglm.optimum.methods.smooth import predictor_at
from jaxglm.optimum.null_model import null_predictor
from jaxglm.optimum.solution import Solution
from jaxglm.results.result import FitResult

#: From so many rows, or with weights, float32 would round away digits that a likelihood-ratio test needs.
MANY_ROWS = 8_192


def build_result(
    request: Request, problem: Problem, solution: Solution, method: Method, spec: Spec, null: Array | None = None
) -> FitResult:
    """`problem` is that of the arranged request, and `null` is the null deviance, if it is already known."""
    valid, estimates = solution.status != Status.INVALID_INPUT, (solution.theta, solution.hessian, solution.information)
    healthy = valid & all_finite(estimates)
    if may_be_true(~healthy):
        # A model that failed must hand no NaN back to an X that it shares, so it is zeroed and held constant.
        theta, hessian, information = select(healthy, estimates, jax.tree.map(xp.zeros_like, estimates))
        solution = solution._replace(theta=theta, hessian=hessian, information=information)
    if (found := solution.found) is not None:
        blank = jax.tree.map(xp.zeros_like, found)._replace(values=found.values)
        problem, solution = problem.at(found.values), solution._replace(found=select(healthy, found, blank))
    problem = _differentiable(problem, solution, healthy)
    limit = problem.objective.at_limit(solution.gone, solution.freed)
    solved = problem._replace(objective=limit._replace(barrier=solution.barrier))
    family, theta, information, rank, held, strengths = method.attach(solved, solution)
    whole, limit, scaling = problem.objective._replace(family=family), limit._replace(family=family), limit.scaling
    problem, inner = problem._replace(objective=whole), predictor_at(limit, theta, solution)
    eta = where_rows(limit.rows.live | ~whole.rows.live, inner, solution.eta)
    n_obs = problem.n_obs
    df_resid = n_obs * (whole.baseline.size - family.redundant) - rank

    deviances = whole.per_row(family.row_deviance, eta)
    deviance = _total(problem, deviances)
    dispersion, likelihood_dispersion = family.dispersion, family.dispersion
    if family.estimates_dispersion:
        pearson = _total(problem, whole.per_row(family.row_pearson, eta))
        dispersion = xp.where(df_resid > 0, ratio(pearson, df_resid), xp.nan)
        likelihood_dispersion = _likelihood_dispersion(problem, deviance)
    quasi = family.estimates_dispersion and not family.scalable
    log_likelihood = (
        xp.full_like(deviance, xp.nan) if quasi else _log_likelihood(problem, eta, deviances, likelihood_dispersion)
    )
    remainder = xp.zeros_like(deviance)
    if _needs_double(problem, spec):
        rows = problem._replace(objective=whole._replace(design=None, scaling=None))  # type: ignore[arg-type]
        if spec.estimated:
            arguments = rows, eta, None, likelihood_dispersion
            log_likelihood, remainder = in_double(_log_likelihood, log_likelihood, *arguments)
        else:
            deviance, remainder = in_double(_deviance, deviance, rows, eta)
    ml_dispersion = None
    if LikeliestDispersion.of(family):
        ml_dispersion = xp.where(healthy & ~xp.isnan(log_likelihood), likelihood_dispersion, xp.nan)
    n_parameters = rank + family.estimates_dispersion + (0 if is_joint(family, spec.estimated) else len(spec.estimated))

    def shaped(array: Array) -> Array:
        return array.reshape(len(array), *family.eta_shape)

    def unless_failed(value: Array) -> Array:
        return xp.where(healthy, value, xp.nan)

    # Without remedies there is no other program to hand the model to.
    status = (
        solution.status if spec.remedies else xp.where(solution.status == UNFINISHED, Status.STALLED, solution.status)
    )
    final = whole.family.coding.decode(theta + solution.escape)
    dependent = solution.aliased if solution.dependent is None else solution.dependent
    held = held if solution.dependent is None else (held | solution.aliased) & ~dependent
    aliased, at_bound = (xp.broadcast_to(marks[:, None] & valid, final.shape) for marks in (dependent, held))

    if null is None:
        # Only Firth's penalty touches the intercept.
        biased = spec.penalty is not None and not spec.shrunk
        null = null_deviance(problem, None if biased else xp.where(has_optimum(solution.status), deviance, xp.nan))
    unknown = aliased | at_bound | solution.diverging
    at_limit, clusters = problem._replace(objective=limit), request.data.clusters
    errors = errors_of(at_limit, solution, unknown, spec, inner, information, dispersion, df_resid, clusters)
    result = FitResult(
        _spec=spec,
        _encoding=None,
        _model_labels=None,
        family=family,
        params=shaped(xp.where(healthy, hold_unless(~solution.diverging, scaling.to_params(final)), xp.nan)),
        status=status.astype(np.int32),
        n_iter=solution.n_iter.astype(np.int32),
        aliased=shaped(aliased),
        at_bound=shaped(at_bound),
        diverging=shaped(solution.diverging),
        deviance=unless_failed(deviance),
        null_deviance=unless_failed(null),
        log_likelihood=unless_failed(log_likelihood),
        aic=unless_failed(2 * n_parameters - 2 * log_likelihood),
        bic=unless_failed(xp.log(xp.where(valid, n_obs, 1)) * n_parameters - 2 * log_likelihood),
        dispersion=unless_failed(dispersion),
        n_obs=n_obs,
        df_resid=unless_failed(df_resid),
        _centre=scaling.centre,
        _scale=scaling.scale,
        undetermined=None,
        ml_dispersion=ml_dispersion,
        _centred_params=xp.where(healthy, final * scaling.scale[:, None], 0),
        _span_probes=xp.where(healthy, solution.span_probes * scaling.scale[:, None], 0),
        _remainder=remainder,
        _fractional=valid & _fractional(problem),
        alphas=None,
        _penalty=request.given_penalty,
        _matrices=(),
        _checksum=None if spec.penalty else checksum(problem),
        **{f"_{name}": value for name, value in errors._asdict().items()},
        **dict.fromkeys(FIELDS),
    )
    if request.given_penalty is not None and strengths is not None:
        chosen = iter(unless_failed(strengths))
        tuned = request.given_penalty.map(lambda x: x._replace(alpha=next(chosen)) if x.estimates_strength else x)
        result = result._replace(_penalty=tuned)
    if found is None or not spec.estimated:
        return result
    assert request.auxiliary is not None
    return with_family_parameters(result, found, xp.asarray(request.auxiliary.limits, deviance), valid)


def _likelihood_dispersion(problem: Problem, deviance: Array) -> Array:
    family = problem.objective.family
    if not LikeliestDispersion.of(family):
        return family.likelihood_dispersion(deviance, problem.total_weight, problem.n_obs)
    return xp.where(deviance > 0, xp.exp(Saturated.of(problem).best_log_dispersion(deviance / 2)), 0)


def _fractional(problem: Problem) -> Array:
    family, rows = Proportions.of(problem.objective.family), problem.objective.rows
    return family is not None and (family.fractional(rows.y, problem.weights) & (rows.weights > 0)).any()


def _needs_double(problem: Problem, spec: Spec) -> bool:
    many = len(problem.weights) >= MANY_ROWS or "weights" in spec.given or "freq_weights" in spec.given
    return problem.weights.dtype == np.float32 and many and spec.penalty is None and platform().float64


def _differentiable(problem: Problem, solution: Solution, healthy: Array) -> Problem:
    """The problem, constant unless it is healthy, and with derivatives in the weights of rows that now have none."""
    objective, live = problem.objective, problem.objective.rows.live
    if not may_be_true(~healthy):
        return problem
    if problem.intact is not None:
        frozen, eta = stop_gradient(objective), solution.eta
        values = frozen.losses(eta) + sum(map(row_sums, frozen.derivatives(eta)[:2]))
        live = live | (problem.intact & xp.isfinite(values) & ~solution.diverging.any())
    rows = objective.rows._replace(live=None)  # type: ignore[arg-type]
    rest = problem._replace(objective=None, intact=None)  # type: ignore[arg-type]
    varying = objective.family, rows, objective.penalty, objective.region, rest
    family, rows, penalty, region, rest = hold_unless(healthy, varying)
    baseline = xp.where(healthy, objective.baseline, 0)
    rows = rows._replace(live=live & healthy)
    objective = objective._replace(family=family, rows=rows, penalty=penalty, region=region, baseline=baseline)
    return rest._replace(objective=objective, valid=healthy)


def _total(problem: Problem, values: Array) -> Array:
    """The sum of the rows' values (n,) over the observations, with their prior weights."""
    return _weighted_sum(problem.weights * problem.counts, values, problem.objective.rows.live)


def _deviance(problem: Problem, eta: Array) -> Array:
    return _total(problem, problem.objective.per_row(problem.objective.family.row_deviance, eta))


def _weighted_sum(weights: Array, values: Array, live: Array) -> Array:
    """A row without weight stays in the sum, for the derivative in its weight, unless its value would spoil it."""
    return (weights * where_rows(live & ((weights > 0) | xp.isfinite(values)), values, 0)).sum()


def _log_likelihood(problem: Problem, eta: Array, deviances: Array | None, dispersion: Array) -> Array:
    objective, present = problem.objective, problem.weights > 0
    exact = dispersion == 0
    dispersion = xp.where(exact, 1, dispersion)

    def of_rows(rows: tuple[Array, ...]) -> Array:
        eta, y, weights, counts, deviances, live = rows
        return _weighted_sum(counts, objective.family.row_log_likelihood(eta, y, weights, dispersion, deviances), live)

    weights, live = where_rows(present, problem.weights, 1), objective.rows.live & present
    total = sum_in_cache(of_rows, (eta, objective.rows.y, weights, problem.counts, deviances, live))
    return xp.where(exact, xp.inf, total)


def null_deviance(problem: Problem, deviance: Array | None = None) -> Array:
    """That of an intercept and the offset alone. `deviance` is the fit's own, in case that is the same model."""
    objective: Objective = problem.objective
    rows, family = objective.rows, objective.family
    if not objective.scaling.intercept:
        return _deviance(problem, objective.offset)
    alone = objective.shape[0] == 1 and objective.fitted is None
    if alone and deviance is not None and rows.offset is not None:
        return deviance
    formula = family.null_model(rows.y, rows.weights) if rows.offset is None and NullModel.of(family) else None
    if formula is None:
        present = objective._replace(rows=rows._replace(live=rows.live & (rows.weights > 0)))
        return _deviance(problem._replace(objective=present), null_predictor(present))
    deviance = _total(problem, objective.per_row(formula[0].row_deviance, formula[1]))
    low, high = where_rows(rows.weights > 0, rows.y, xp.inf).min(), where_rows(rows.weights > 0, rows.y, -xp.inf).max()
    return xp.where(low == high, 0, deviance)
