"""From the solver's answer to a `FitResult` whose every field can be differentiated."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxglm.basics.autodiff import hold_unless, norm, ratio, safe_sqrt
from jaxglm.basics.blocks import by_row, row_sums
from jaxglm.basics.status import Status
from jaxglm.methods import Method
from jaxglm.methods.likelihood import predictor_at
from jaxglm.objective import Objective
from jaxglm.problem import Problem
from jaxglm.result import FitResult, Spec
from jaxglm.sandwich import sandwich_root
from jaxglm.solvers.null import null_predictor
from jaxglm.solvers.solve import Solution


def summarise(
    problem: Problem, solution: Solution, method: Method, spec: Spec, clusters: Array | None, null: Array | None = None
) -> FitResult:
    """`null` is the null deviance, if it is already known."""
    valid, numbers = solution.status != Status.INVALID_INPUT, (solution.theta, solution.root, solution.information_root)
    healthy = valid & jnp.isfinite(sum(array.sum() for array in jax.tree.leaves(numbers)))
    # A model that failed must hand no NaN back to an X that it shares, so its numbers are zeroed and held constant.
    theta, root, information_root = jax.tree.map(lambda array: jnp.where(healthy, array, 0), numbers)
    solution = solution._replace(theta=theta, root=root, information_root=information_root)
    problem = _differentiable(problem, solution, healthy)
    limit = problem.objective.at_limit(solution.gone)
    family, theta, root, rank = method.attach(
        problem._replace(objective=limit._replace(barrier=solution.barrier)), solution
    )
    whole, limit, scaling = problem.objective._replace(family=family), limit._replace(family=family), limit.scaling
    problem, inner = problem._replace(objective=whole), predictor_at(limit, theta, solution)
    eta = jnp.where(by_row(limit.rows.live | ~whole.rows.live, inner), inner, solution.eta)
    n_obs = problem.n_obs
    df_resid = n_obs * (whole.anchor.size - family.redundant) - rank

    deviance = _total(problem, family.row_deviance, eta)
    dispersion, likelihood_dispersion = family.dispersion, family.dispersion
    if family.estimates_dispersion:
        dispersion = jnp.where(df_resid > 0, ratio(_total(problem, family.row_pearson, eta), df_resid), jnp.nan)
        likelihood_dispersion = family.likelihood_dispersion(deviance, problem.total_weight, n_obs)
    log_likelihood = _log_likelihood(problem, eta, likelihood_dispersion)
    if family.estimates_dispersion and not family.scalable:
        log_likelihood = jnp.full_like(deviance, jnp.nan)
    n_parameters = rank + family.estimates_dispersion + spec.estimated_overdispersion

    def shaped(array: Array) -> Array:
        return array.reshape(len(array), *family.eta_shape)

    def unless_invalid(value: Array) -> Array:
        return jnp.where(valid, value, jnp.nan)

    final = whole.decode(theta + solution.escape)
    aliased = jnp.broadcast_to(solution.aliased[:, None] & valid, final.shape)

    def decoded(root: Array) -> Array:
        """A root (Q, Q) of θ's covariance as (P, K′, Q)."""
        return whole.decode(root.reshape(*theta.shape, -1).swapaxes(1, 2)).swapaxes(1, 2)

    information: Any = None
    units, sandwich, se = scaling.scale[:, None, None], None, None
    if spec.cov is not None or spec.penalty is None:
        information = decoded(root * safe_sqrt(ratio(1, problem.total_weight)))
    if spec.cov == "model":
        known = jnp.isfinite(dispersion)
        spread = information * safe_sqrt(jnp.where(known, dispersion, 0))
    elif spec.cov is not None:
        spread, known = sandwich_root(spec.cov, problem._replace(objective=limit), inner, root, df_resid, clusters)
        spread = decoded(jnp.where(known, spread, 0))
        sandwich = spread * units
    if spec.cov is not None:
        known &= healthy & (solution.status != Status.BOUNDARY)
        se = shaped(jnp.where(known & ~aliased & ~solution.diverging, norm(scaling.to_params(spread)), jnp.nan))

    return FitResult(
        spec=spec,
        encoding=None,
        family=family,
        params=shaped(jnp.where(healthy, hold_unless(~solution.diverging, scaling.to_params(final)), jnp.nan)),
        status=solution.status,
        n_iter=solution.n_iter,
        aliased=shaped(aliased),
        diverging=shaped(solution.diverging),
        deviance=unless_invalid(deviance),
        null_deviance=unless_invalid(null_deviance(problem) if null is None else null),
        log_likelihood=unless_invalid(log_likelihood),
        aic=unless_invalid(2 * n_parameters - 2 * log_likelihood),
        bic=unless_invalid(jnp.log(jnp.where(valid, n_obs, 1)) * n_parameters - 2 * log_likelihood),
        dispersion=unless_invalid(dispersion),
        n_obs=n_obs,
        df_resid=unless_invalid(df_resid),
        standard_errors=se,
        centre=scaling.centre,
        centred_params=jnp.where(healthy, final * scaling.scale[:, None], 0),
        information_root=None if information is None else information * units,
        sandwich_root=sandwich,
        alphas=None,
        checksum=_checksum(problem),
    )


def _differentiable(problem: Problem, solution: Solution, healthy: Array) -> Problem:
    """The problem, constant unless it is healthy, and with derivatives in the weights of rows that now have none."""
    objective, live = problem.objective, problem.objective.rows.live
    if problem.intact is not None:
        frozen, eta = lax.stop_gradient(objective), solution.eta
        values = frozen.losses(eta) + row_sums(frozen.slopes(eta)) + row_sums(frozen.curvatures(eta))
        live |= problem.intact & jnp.isfinite(values) & ~solution.diverging.any()
    rows = objective.rows._replace(live=None)  # type: ignore[arg-type]
    family, rows, penalty, weights, counts, shrinkage = hold_unless(
        healthy, (objective.family, rows, objective.penalty, problem.weights, problem.counts, problem.shrinkage)
    )
    anchor = jnp.where(healthy, objective.anchor, 0)
    objective = objective._replace(
        family=family, rows=rows._replace(live=live & healthy), penalty=penalty, anchor=anchor
    )
    return problem._replace(objective=objective, valid=healthy, weights=weights, counts=counts, shrinkage=shrinkage)


def _total(problem: Problem, function: Callable[[Array, Array], Array], eta: Array) -> Array:
    """The sum of a row's statistic over the observations, with their prior weights."""
    objective, weights = problem.objective, problem.weights * problem.counts
    values = objective.per_row(function, eta)
    return (weights * jnp.where(objective.rows.live & ((weights > 0) | jnp.isfinite(values)), values, 0)).sum()


def _log_likelihood(problem: Problem, eta: Array, dispersion: Any) -> Array:
    objective, present = problem.objective, problem.weights > 0
    exact = dispersion == 0
    values = jax.vmap(objective.family.row_log_likelihood, (0, 0, 0, None))(
        eta,
        objective.rows.y,
        jnp.where(present, problem.weights, 1),
        jnp.where(exact, 1, dispersion),
    )
    kept = objective.rows.live & present & ((problem.counts > 0) | jnp.isfinite(values))
    return jnp.where(exact, jnp.inf, (problem.counts * jnp.where(kept, values, 0)).sum())


def null_deviance(problem: Problem) -> Array:
    objective: Objective = problem.objective
    rows, family = objective.rows, objective.family
    if not objective.scaling.intercept:
        return _total(problem, family.row_deviance, objective.offset)
    formula = family.null_model(rows.y, rows.weights) if rows.offset is None else None
    if formula is None:
        present = objective._replace(rows=rows._replace(live=rows.live & (rows.weights > 0)))
        return _total(problem._replace(objective=present), family.row_deviance, null_predictor(present))
    deviance = _total(problem, lambda _, y: formula[0].row_deviance(formula[1], y), objective.anchors)
    low, high = (jnp.where(rows.weights > 0, sign * rows.y, jnp.inf).min() for sign in (1, -1))
    return jnp.where(low == -high, 0, deviance)


def _checksum(problem: Problem) -> Array:
    """A few sums that are the same for fits of the same observations, in any order."""
    rows = lax.stop_gradient(problem.objective.rows)
    y = jnp.where(rows.weights > 0, row_sums(rows.y), 0)
    sums = [(rows.weights * values).sum() for values in (jnp.abs(y), jnp.maximum(y, 0), jnp.sqrt(jnp.abs(y)))]
    return jnp.stack([lax.stop_gradient(problem.total_weight), *sums])
