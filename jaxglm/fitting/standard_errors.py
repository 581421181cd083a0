"""The fields of a result that standard errors come from."""

from typing import Any, NamedTuple

from jaxglm.algebra import Factorisation, probes
from jaxglm.backend import Array, xp
from jaxglm.backend.autodiff import norm, ratio, safe_sqrt, stop_gradient
from jaxglm.basics import Status
from jaxglm.inference.covariance import standard_error
from jaxglm.inference.record import Spec
from jaxglm.inference.sandwich import sandwich
from jaxglm.objective import Problem
from jaxglm.optimum.solution import Solution


class Errors(NamedTuple):
    """`FitRecord` describes them."""

    information_root: Any = None
    standard_errors: Any = None
    has_errors: Any = None
    error_probes: Any = None
    sandwich_root: Any = None
    df_clusters: Any = None
    family_information_root: Any = None
    family_sandwich_root: Any = None


def errors_of(
    problem: Problem,
    solution: Solution,
    unknown: Array,
    spec: Spec,
    eta: Array,
    information: Factorisation,
    dispersion: Array,
    df_resid: Array,
    clusters: Any,
) -> Errors:
    """`problem` has the objective at its limit. `information` is its expected Hessian, with the family's part last.

    `unknown` (P, K′) marks the parameters that have no error under any covariance.
    """
    objective, scaling = problem.objective, problem.objective.scaling
    units, size = scaling.scale[:, None, None], solution.theta.size

    def decoded(vectors: Array) -> Array:
        """Vectors (Q, R) in θ's coordinates as (P, K′, R)."""
        by_class = vectors[:size].reshape(*objective.shape, -1).swapaxes(1, 2)
        return objective.family.coding.decode(by_class).swapaxes(1, 2)

    def of_family(vectors: Array) -> Array | None:
        return vectors[size:] if spec.estimated else None

    if spec.cov is None and spec.penalty is not None:
        return Errors()
    root = information.inverse_root()
    scaled = root * safe_sqrt(ratio(1, problem.total_weight))
    errors = Errors((model := decoded(scaled)) * units, family_information_root=of_family(scaled))
    if spec.cov is None:
        return errors

    open_ = solution.limit_probes
    if spec.cov == "model":
        known = xp.isfinite(dispersion)
        spread = model * safe_sqrt(xp.where(known, dispersion, 0))
    else:
        robust = sandwich(spec.cov, problem, eta, root, dispersion, df_resid, clusters)
        known, spread = robust.known, decoded(own := xp.where(robust.known, robust.root, 0))
        errors = errors._replace(
            sandwich_root=spread * units, family_sandwich_root=of_family(own), df_clusters=robust.df_clusters
        )
        if robust.collapsed is not None:
            missed, whole = (norm(scaling.to_params(decoded(x))) for x in stop_gradient((robust.collapsed, root)))
            unknown = unknown | (missed > probes.slack(whole) * whole)
            open_ = open_ + probes.mix(robust.collapsed, scaling)
    known = known & problem.valid & (solution.status != Status.BOUNDARY)
    se = xp.where(known & ~unknown, standard_error(spec, scaling.to_params(spread)), xp.nan)
    open_ = xp.where(problem.valid, decoded(open_) * units, 0)
    se = se.reshape(len(se), *objective.family.eta_shape)
    return errors._replace(standard_errors=se, has_errors=known, error_probes=open_)
