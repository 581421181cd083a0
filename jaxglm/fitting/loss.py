"""The cost J(θ), for users' own optimisers."""

from functools import partial
from typing import Any

from jaxglm.basics import arrays as xp
from jaxglm.basics.arrays import Array
from jaxglm.basics.mode import Mode
from jaxglm.basics.naming import by_name, keys_of
from jaxglm.basics.placement import beside
from jaxglm.basics.programs import USES
from jaxglm.basics.rowwise import where_rows
from jaxglm.data import validity
from jaxglm.data.arguments import Data, bind, is_table
from jaxglm.data.encoding import column_names
from jaxglm.families import Family
from jaxglm.objective.posing import pose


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
) -> Any:
    """J(θ): the weighted mean of the rows' negative log-likelihoods, constants included, at dispersion 1.

    `params` is shaped as in a result, and the other arguments are those of `fit`, but X must hold numbers. Invalid
    data raise in an eager call, and give NaN under a transformation.

    Examples:
        >>> import jaxglm
        >>> float(jaxglm.loss([0, 0], [1, 2], [0, 1], jaxglm.Binomial()).round(6))  # log 2
        0.693147
    """
    data = Data.read(X, y=y, weights=weights, freq_weights=freq_weights, offset=offset)
    names = ("Intercept",) * bool(intercept) + ((is_table(X) and keys_of(X)) or column_names(None, data.X.n_columns))
    params = by_name(params, names, "params")
    family = beside((params, data), family)
    family, mode = Mode.after(partial(bind, family, data.y.shape[1:]), (params, data, family), data.X)
    family.require_known()
    data = data.cast(mode)
    value, valid = mode.run(_loss, mode.cast(params), data, family, intercept=bool(intercept))
    if not mode.traced and not valid:
        family.check()
        mode.inspect(lambda data, family: validity.explain(data.arranged(family), family), data, family)
    return value


@USES.add
def _loss(params: Array, data: Data, family: Family, *, intercept: bool) -> tuple[Array, Array]:
    data = data.arranged(family)
    shape = (data.X.n_columns + intercept, *family.eta_shape)
    if params.shape != shape:
        raise ValueError(f"params has shape {params.shape}, but it must have shape {shape}, any intercept first.")
    if data.X.n_rows == 0:
        raise ValueError("X has no rows.")
    problem = pose(data, family, None, intercept)
    objective, present = problem.objective, problem.objective.rows.live & problem.valid
    eta = objective.design.matvec(objective.scaling.from_params(params.reshape(shape[0], -1)).reshape(shape))
    eta = where_rows(present, objective.with_offset(eta), objective.baseline)
    costs = family.row_cost(eta, objective.rows.y, xp.where(present, problem.weights, 1))
    value = (problem.counts * xp.where(present, costs, 0)).sum() / xp.where(problem.valid, problem.total_weight, 1)
    return xp.where(problem.valid, value, xp.nan), problem.valid
