"""The cost J(θ), for users' own optimisers."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from jaxglm.backend import Array, xp
from jaxglm.backend.autodiff import stop_gradient
from jaxglm.backend.mode import Mode
from jaxglm.backend.placement import settings_to_host
from jaxglm.backend.programs import USES
from jaxglm.basics import Terms, unlabelled
from jaxglm.basics.by_name import by_name, keys_of
from jaxglm.data import validity
from jaxglm.data.arguments import Data, bind, is_table
from jaxglm.data.encoding import column_names
from jaxglm.data.responses import read_response
from jaxglm.families import Family
from jaxglm.families.abilities import Estimable
from jaxglm.objective import pose
from jaxglm.optimum.compile_options import CompileOptions
from jaxglm.optimum.methods import METHODS
from jaxglm.penalties import Penalty, read_penalty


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
    intercept = intercept and not getattr(family, "has_intercept", False)
    data = Data.read(X, y=read_response(y, family), weights=weights, freq_weights=freq_weights, offset=offset)
    names = (is_table(X) and keys_of(X)) or column_names(None, data.X.n_columns)
    params, penalty = by_name(params, ("Intercept",) * bool(intercept) + names, "params"), read_penalty(penalty)
    if penalty is not None and penalty.needs_terms:
        penalty = penalty.by_position(Terms.of_columns(names))
    family, penalty = settings_to_host((params, data), unlabelled((family, penalty)))
    family, mode = Mode.after(partial(bind, family, data.y.shape[1:]), (params, data, family, penalty), data.X)
    if estimable := Estimable.of(family):
        estimable.require_known()
    if penalty is not None:
        METHODS[penalty.method].check_family(family)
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
    if penalty is not None:
        method = METHODS[penalty.method](CompileOptions(remedies=False))
        value = value + method.penalty_value(penalty, problem._replace(objective=objective), theta, eta)
    return xp.where(valid, value, xp.nan), valid
