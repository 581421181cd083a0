"""Intervals from the profile likelihood: the values of one parameter that a likelihood-ratio test does not reject.

The signed root of that test's statistic is nearly linear in the value, so a secant search needs about two fits an end.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxglm.backend import Array, epsilon, map_first, while_loop, xp
from jaxglm.backend.autodiff import custom_jvp, ratio
from jaxglm.backend.placement import settings_to_host
from jaxglm.basics import has_optimum
from jaxglm.inference.fitted import Fitted
from jaxglm.inference.likelihood_ratio import chi_squared, gain
from jaxglm.inference.predicting import read_rows
from jaxglm.inference.record import FitRecord
from jaxglm.inference.tails import critical_value
from jaxglm.inference.tests import model_df, require_likelihood
from jaxglm.inference.wald import read_level
from jaxglm.terms.refits import Refit, Refitter, on_own_rows, reproduces

MAX_FITS = 50
#: An end that is not within so many times the Wald interval's half-width is infinite.
FARTHEST = 1e4
#: In standard errors.
NUDGE = 0.1


def profile_interval(
    result: FitRecord,
    X: Any,
    y: Any = None,
    level: Any = 0.95,
    *,
    terms: Any = None,
    weights: Any = None,
    freq_weights: Any = None,
    offset: Any = None,
) -> Any:
    """Profile-likelihood intervals, as R's `confint` gives: `params`' shape with a last axis for the two ends.

    A diverging parameter has an infinite end, or two. Under `Firth()` the penalised likelihood is profiled. An aliased
    parameter, and an end that could not be found, are NaN. It has no derivatives.

    Args:
        result: A fit without a penalty or with Firth's, and without a robust covariance, or a batch of them.
        X: The rows that it was fitted to. A table supplies the other arguments as for `residuals`.
        terms: The labels of the terms or parameters that are wanted, if not all. The others are NaN.

    Examples:
        >>> import jaxglm
        >>> x, y = [0, 0, 1, 1], [1, 3, 5, 7]
        >>> jaxglm.profile_interval(jaxglm.fit(x, y, jaxglm.Poisson()), x, y)[1].round(3)
        array([0.044, 2.373])
    """
    require_likelihood(result, "profile interval", "conf_int", takes_firth=True)
    rows = np.arange(len(result.names))
    wanted = np.isin(rows, rows if terms is None else result._rows_of(terms, "terms"))
    data = read_rows(result, X, y=y, weights=weights, freq_weights=freq_weights, offset=offset)
    level = settings_to_host(result.params, read_level(level) * 1.0)
    return on_own_rows(_intervals, result, data, (wanted, 0), (level, 0))


def _intervals(fitted: Fitted, wanted: Array, level: Array) -> tuple[Array, Array]:
    fitted, level = _constant(fitted), _constant(level)
    refitter = Refitter.of(fitted._replace(data=fitted.data._replace(X=fitted.data.X.uncentred())))
    full, objective = refitter.run(refitter.start_from(fitted.result)), refitter.problem.objective
    right, (size, width) = reproduces(full.result, fitted.result), objective.shape
    wanted = full.result._spec.with_level(wanted, False)
    known, critical = wanted & right & ~full.solution.aliased, critical_value(level, model_df(full.result))

    def end(task: Array) -> Array:
        place, sign = task // 2, xp.asarray(task % 2 * 2 - 1, critical)
        return sign * _search(refitter, full, place, sign, critical, known[place // width])

    ends = map_first(end, xp.arange(2 * size * width, critical)).reshape(size, width, 2)
    ends = objective.family.coding.decode(ends.swapaxes(1, 2)).swapaxes(1, 2) * objective.scaling.scale[:, None, None]
    shown = fitted.result.params
    ends = xp.where(known[:, None, None], ends, xp.nan)[size - len(shown) :].reshape(*shown.shape, 2)
    undetermined = fitted.result.undetermined
    return ends if undetermined is None else xp.where(undetermined[..., None], xp.nan, ends), right


@custom_jvp
def _constant(tree: Any) -> Any:
    return tree


@_constant.defjvp
def _constant_jvp(primals: Any, tangents: Any) -> Any:
    raise TypeError("profile_interval has no derivatives. conf_int has.")


def _gain(full: Refit, own: Refit) -> Array:
    """`gain`, with Firth's penalty if there is one."""
    if full.result._spec.penalty is None:
        return gain(full.result, own.result)
    before, after = (refit.solution.information.log_determinant() for refit in (full, own))
    return gain(full.result, own.result) + before - after


class _Search(NamedTuple):
    """Values are of the coefficient times the sign of the end, so that they rise outwards."""

    fits: Array
    upcoming: Array
    value: Array
    """The last that was tried."""
    miss: Array
    """The statistic's root there, less the critical value."""
    theta: Array
    inner: Array
    outer: Array
    done: Array


def _search(refitter: Refitter, full: Refit, place: Array, sign: Array, critical: Array, wanted: Array) -> Array:
    """How far outwards the flattened θ's entry at `place` can go."""
    problem, solution, shape = refitter.problem, full.solution, full.solution.theta.shape
    unit = (xp.arange(solution.theta.size, critical) == place).reshape(shape)
    # The others follow it along their regression on it.
    column = solution.hessian.solve(unit.ravel().astype(critical.dtype))
    follow, fitted = ratio(column, column[place]).reshape(shape), ~unit & ~solution.aliased[:, None]
    diverges = problem.objective.family.coding.restrict(solution.diverging.astype(critical.dtype)).ravel()[place] != 0
    centre = sign * solution.theta.ravel()[place]
    half_width = critical * xp.sqrt(column[place] * full.result.dispersion / problem.total_weight)
    origin, stride = xp.where(diverges, 0, centre), xp.where(diverges, 1, half_width)
    tolerance = max(16 * epsilon(critical) ** 0.5, 1e-6) * xp.maximum(critical, 1) ** 2

    # A coefficient that runs off with a number of the family takes no rows away, and is already far out.
    drifts = solution.found is not None and solution.found.diverging.any()
    heading = (solution.escape + drifts * solution.theta).ravel()[place]
    nudge = xp.zeros_like(follow)
    if refitter.spec.penalty is not None:
        # Firth's penalty is not convex, and in symmetric data each fit would otherwise stay on a saddle.
        arbitrary = xp.asarray(np.cos(np.arange(len(column))), column)
        nudge = NUDGE * xp.rsqrt(problem.total_weight) * solution.hessian.unwhiten(arbitrary)[:, None]

    def step(state: _Search) -> _Search:
        value = state.upcoming
        own = refitter.run(state.theta + sign * (value - state.value) * follow + nudge, fitted, sign * value * unit)
        root = xp.sqrt(chi_squared(full.result, _gain(full, own)))
        miss = xp.where(has_optimum(own.solution.status) & ~xp.isnan(root), root - critical, xp.inf)
        inner, outer = xp.where(miss < 0, value, state.inner), xp.where(miss < 0, state.outer, value)
        slope, furthest = (miss - state.miss) / (value - state.value), xp.maximum(2 * xp.abs(value - origin), stride)
        move = xp.where((slope > 0) & (slope < xp.inf), -miss / slope, -xp.sign(miss) * xp.inf)
        upcoming = value + xp.clip(move, -furthest, furthest)
        # The secant's error is about the product of the last two misses.
        found = (xp.abs(miss) * xp.minimum(xp.abs(state.miss), critical) <= tolerance) & (miss**2 <= tolerance)
        cases = [found & xp.isfinite(move), found, (upcoming > inner) & (upcoming < outer)]
        upcoming = xp.select(cases, [value + move, value, upcoming], (inner + outer) / 2)
        # If the same rows run off without it, no value of it costs anything.
        same = solution.gone is not None and (own.solution.gone == solution.gone).all()
        flat = diverges & same & xp.logical_not(drifts)
        endless = flat | (inner > origin + FARTHEST * stride)
        theta = xp.where(miss < xp.inf, own.solution.theta, xp.nan)
        upcoming = xp.where(endless, xp.inf, upcoming)
        return _Search(state.fits + 1, upcoming, value, miss, theta, inner, outer, found | endless)

    runs_off, far = diverges & (sign * heading > 0), xp.full_like(critical, xp.inf)
    # With no error at all, the interval is the estimate.
    first = xp.select([runs_off, diverges], [far, origin], centre + half_width)
    miss, inner = xp.where(diverges, xp.nan, -critical), xp.where(diverges, -far, centre)
    initial = _Search(np.int32(0), first, centre, miss, solution.theta, inner, far, runs_off | ~wanted | ~(stride > 0))
    last = while_loop(lambda state: ~state.done & (state.fits < MAX_FITS), step, initial)
    return xp.where(last.done, last.upcoming, xp.nan)
