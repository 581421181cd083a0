"""The cost J(θ), for users' own optimisers."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.autodiff import stop_gradient
from jaxglm.basics.limits import check_size
from jaxglm.basics.mode import Mode
from jaxglm.basics.naming import by_name, keys_of
from jaxglm.basics.placement import beside
from jaxglm.basics.programs import USES
from jaxglm.basics.pytree import unlabelled
from jaxglm.basics.terms import Terms
from jaxglm.data import validity
from jaxglm.data.arguments import Data, bind, is_table
from jaxglm.data.encoding import column_names
from jaxglm.data.responses import read_response
from jaxglm.families import Family
from jaxglm.objective.posing import Problem, pose
from jaxglm.penalties import Firth, Penalty, read_penalty


def loss(
    params: Any,
    X: Any,
    y: Any,
    family: Family,
    *,
    weights: Any = None,
    freq_weights: Any = None,
    offset: Any = None,
    intercept: bool = True,
    penalty: Penalty | Mapping[Any, Penalty] | None = None,
) -> Any:
    """J(θ), which `fit` minimises: the weighted mean of the rows' losses, plus any penalty.

    A row's loss is its negative log-likelihood at dispersion 1, constants included. The family's own `dispersion` plays
    no part, as it plays none in a fit's coefficients. For the likelihood at that dispersion, use `family.log_prob`.

    `params` is shaped as in a result, and the other arguments are those of `fit`, but X must hold numbers. Invalid
    data raise in an eager call, and give NaN under a transformation.

    Examples:
        >>> import jaxglm
        >>> float(jaxglm.loss([0, 0], [1, 2], [0, 1], jaxglm.Binomial()).round(6))  # log 2
        0.693147
    """
    intercept = intercept and not getattr(family, "replaces_intercept", False)
    data = Data.read(X, y=read_response(y, family), weights=weights, freq_weights=freq_weights, offset=offset)
    names = (is_table(X) and keys_of(X)) or column_names(None, data.X.n_columns)
    params, penalty = by_name(params, ("Intercept",) * bool(intercept) + names, "params"), read_penalty(penalty)
    if penalty is not None and penalty.needs_terms:
        penalty = penalty.by_position(Terms.of_columns(names))
    family, penalty = beside((params, data), unlabelled((family, penalty)))
    family, mode = Mode.after(partial(bind, family, data.y.shape[1:]), (params, data, family, penalty), data.X)
    family.require_known()
    if penalty is not None:
        penalty.check_family(family)
        penalty.check_columns(data.X.n_columns)
        if penalty.estimates_strength:
            raise ValueError("This needs a value for alpha. Give one, or use the penalty of a fitted result.")
    data = data.cast(mode)
    value, valid = mode.run(_loss, mode.cast(params), data, family, penalty, intercept=bool(intercept))
    if not mode.traced and not valid:
        family.check()
        mode.inspect(_explain, data, family)
    return value


def _explain(data: Data, family: Family) -> None:
    validity.explain(data := data.arranged(family), family)
    validity.check_weights(data, family)


@USES.add
def _loss(
    params: Array, data: Data, family: Family, penalty: Penalty | None, *, intercept: bool
) -> tuple[Array, Array]:
    data = data.arranged(family)
    shape = (data.X.n_columns + intercept, *family.eta_shape)
    if params.shape != shape:
        raise ValueError(f"params has shape {params.shape}, but it must have shape {shape}, any intercept first.")
    if data.X.n_rows == 0:
        raise ValueError("X has no rows.")
    problem = pose(data, family, None, intercept)
    objective, valid = problem.objective, problem.valid & validity.holds(penalty)
    theta = objective.scaling.from_params(params.reshape(shape[0], -1))
    eta, live = objective.with_offset(objective.design.matvec(theta.reshape(shape))), objective.rows.live
    if problem.intact is not None:
        # A row of weight zero adds nothing, but the loss still has a slope in that weight.
        costs = stop_gradient(family).row_cost(*stop_gradient((eta, objective.rows.y, xp.ones_like(problem.weights))))
        live = live | (problem.intact & xp.isfinite(costs))
    objective = objective._replace(rows=objective.rows._replace(live=live & valid))
    eta = objective.where_live(eta, objective.baseline)
    costs = family.row_cost(eta, objective.rows.y, objective.where_live(problem.weights, 1))
    value = (problem.counts * objective.where_live(costs, 0)).sum() / xp.where(valid, problem.total_weight, 1)
    if isinstance(penalty, Firth):
        value = value + _firth(problem._replace(objective=objective), eta)
    elif penalty is not None:
        value = value + penalty.shrinkage(objective.design, objective.scaling, objective.rows.weights).value(theta)
    return xp.where(valid, value, xp.nan), valid


def _firth(problem: Problem, eta: Array) -> Array:
    """Minus half the log-determinant of the information in the user's parameters, over the total weight."""
    objective, total = problem.objective, problem.total_weight
    check_size(objective.shape[0], "parameters under Firth()", "Use Ridge.")
    standardised = xp.slogdet(total * objective.information(eta).matrix())[1]
    return (xp.log(objective.scaling.scale).sum() - standardised / 2) / total
