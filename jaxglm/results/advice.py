"""What to do about a status, given how the model was fitted. Each remedy is offered only where it applies."""

import numpy as np

from jaxglm.algebra import probes
from jaxglm.basics.status import Status
from jaxglm.families import Family
from jaxglm.inference.determined import uncentred
from jaxglm.inference.estimates import Estimates, Spec


def for_status(status: Status, spec: Spec, family: Family, constant: bool = False) -> str:
    """The cause and the remedy. `constant` says that the intercept alone fits every row perfectly."""
    if status == Status.SEPARATED:
        return (
            "no finite estimate exists, because some rows can be fitted perfectly. The other parameters have their "
            f"limiting values. {_unseparate(spec, family, constant)}"
        )
    if status == Status.STALLED:
        return f"no step lowers the loss, yet the point is not a checked optimum. {_unstall(spec, family)}"
    if status == Status.BOUNDARY:
        return "the optimum lies on the edge of the loss's domain, where standard errors do not hold. " + (
            "Use a link that keeps the mean in range, such as log for amounts and logit for probabilities."
            if family.transparent
            else "Write the family's function so that it is defined for every η."
        )
    if status == Status.MAX_ITER:
        return "the solver used up its iterations short of the optimum. Pass a solver with more max_iter, or epochs."
    return "the data or a setting is invalid. Fit one such model eagerly to learn the cause."


def _unseparate(spec: Spec, family: Family, constant: bool) -> str:
    if constant:
        # No ridge reaches the intercept.
        return (
            "Every row has the same outcome, so check y." + " penalty=Firth() is finite even so." * family.suits_firth
        )
    if spec.shrunk:
        return "For finite estimates let the penalty reach the columns that diverge, and drop any class without rows."
    return f"For finite estimates use penalty={'Firth() or ' * family.suits_firth}Ridge()."


def _unstall(spec: Spec, family: Family) -> str:
    remedies = ["If the fit ran in float32, pass NumPy arrays, which are fitted in float64."]
    if spec.penalty in ("Lasso", "ElasticNet"):
        remedies.append("More coefficients may be nonzero than the working set holds, so try a larger alpha.")
    else:
        remedies.append("If the solver has a fixed learning rate, lower it.")
    if not family.transparent:
        remedies.append("Check that the family's function is smooth and bounded below.")
    if family.bounded:
        remedies.append("The loss is undefined for some η, so try a start at which it is defined in every row.")
    return " ".join(remedies)


def for_aliasing(spec: Spec) -> str:
    return "Remove such columns, or " + (
        "let the penalty reach them." if spec.shrunk else "use penalty=Ridge() to keep them."
    )


def for_references(result: Estimates) -> str:
    """If one model's parameters diverge only because of some factors' reference levels, says so. Otherwise empty."""
    encoding, size = result.encoding, len(result.names)
    if encoding is None or not result.spec.intercept or result.error_probes is None:
        return ""
    diverging, params = result.diverging.reshape(size, -1), result.params.reshape(size, -1)
    drifts, places = uncentred(result, result.error_probes)[:, :, 0], {name: j for j, name in enumerate(result.names)}
    for k in np.flatnonzero(diverging[0]):
        chosen, left = {}, drifts[0, k]
        for part in (term[0] for term in encoding.terms if len(term) == 1 and term[0].marker):
            own = np.array([places[name] for name in part.names], int)
            if not own.size or not (diverging[own, k] | result.aliased.reshape(size, -1)[own, k]).all():
                continue
            # The levels that have finite means all drift alike, against the intercept.
            alike = np.isclose(drifts[own, k], drifts[own, k, None], probes.slack(drifts), 0).sum(1)
            best = int(np.argmax(alike * (params[own, k] * params[0, k] < 0)))
            if part.labels and params[own[best], k] * params[0, k] < 0:
                chosen[part.variable], left = part.labels[best], left + drifts[own[best], k]
        if chosen and abs(left) <= probes.slack(drifts) * abs(drifts[0, k]):
            factors = [encoding.predictors[name] for name in chosen]
            levels = " and ".join(f"{(x.levels or ())[x.reference or 0]!r} of {x.name!r}" for x in factors)
            return (
                f"The reference level {levels} has no finite estimate, so no difference from it has one. Pass "
                f"reference={chosen!r} to compare the other levels."
            )
    return ""
