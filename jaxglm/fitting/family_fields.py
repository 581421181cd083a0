"""The fields of a result that describe the numbers which were estimated beside the coefficients."""

from typing import Any

from jaxglm.backend import Array, xp
from jaxglm.backend.autodiff import hold_unless
from jaxglm.families.estimated import parameters_of, with_parameters
from jaxglm.inference.covariance import family_root, standard_error
from jaxglm.inference.determined import uncentred
from jaxglm.optimum.solution import AuxiliaryFit
from jaxglm.results.result import FitResult

FIELDS = "_family_limits", "family_aliased", "family_at_bound", "family_diverging", "_family_errors"


def with_family_parameters(result: FitResult, found: AuxiliaryFit, limits: Array, valid: Array) -> FitResult:
    """A result whose roots have rows for the family's parameters, with all else that is known of them."""
    marks = {name: getattr(found, name) & valid for name in ("aliased", "at_bound", "diverging")}
    result = result._replace(_family_limits=limits, **{f"family_{name}": mask for name, mask in marks.items()})
    if result._spec.level:
        result = _without_intercept(result)
    if result._joint:
        numbers = xp.where(valid, parameters_of(result.family, result._spec.estimated), xp.nan)
        result = result._replace(family=with_parameters(result.family, result._spec.estimated, numbers))
    if result._spec.cov is None:
        return result
    known = result._has_errors & ~(result.family_aliased | result.family_at_bound | result.family_diverging)
    return result._replace(_family_errors=xp.where(known, standard_error(result._spec, family_root(result)), xp.nan))


def _without_intercept(result: FitResult) -> FitResult:
    """The same fit with its intercept taken into the family's parameters, which are all levels of η."""
    whole, places = result._replace(_spec=result._spec._replace(intercept=True)), result._spec.estimated
    diverging = result.family_diverging | result.diverging[0]
    numbers = hold_unless(~diverging, parameters_of(result.family, places) - result.params[0])
    fields: dict[str, Any] = {
        "family": with_parameters(result.family, places, numbers),
        "family_diverging": diverging,
        "_centre": xp.zeros_like(result._centre[:, 1:]),
        "_span_probes": uncentred(whole, result._span_probes[:, None])[:, 0],
    }
    if result._error_probes is not None:
        fields["_error_probes"] = uncentred(whole, result._error_probes)
    for name in "_information_root", "_sandwich_root":
        if (root := getattr(result, name)) is not None:
            fields[f"_family{name}"] = getattr(result, f"_family{name}") - uncentred(whole, root)[0]
    by_row = "params", "aliased", "at_bound", "diverging", "_standard_errors", "_centred_params"
    for name in *by_row, "_information_root", "_sandwich_root":
        fields[name] = None if (rows := getattr(result, name)) is None else rows[1:]
    return result._replace(**fields)
