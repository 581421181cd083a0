"""What to do about a status, given how the model was fitted. Each remedy is offered only where it applies."""

import itertools

import numpy as np

from jaxglm.algebra import probes
from jaxglm.basics import Status
from jaxglm.families import Family
from jaxglm.families.abilities import BiasReduction
from jaxglm.families.estimated import is_joint
from jaxglm.inference.determined import uncentred
from jaxglm.inference.record import FitRecord, Spec

#: At most so many combinations of reference levels are tried.
MAX_CHOICES = 10_000

FOR_UNDETERMINED = (
    "Each would compare with a level, or a combination of levels, that no row has, so it has no estimate. Choose a "
    "reference that occurs, with reference=, or merge levels."
)
#: What is said of the family's estimated numbers, by the mask that marks them.
FOR_FAMILY_PARAMETERS = {
    "aliased": "Undetermined: {}. The data can't tell its effect from that of other parameters, or it has none, so its "
    "value is arbitrary and it has no standard error. Give it a value.",
    "at_bound": "At its bound: {}. It has no standard error, and the others are those with it held there.",
    "diverging": "Diverging in the family: {}. The likelihood rises for as far as it goes.",
}


def for_status(status: Status, spec: Spec, family: Family, constant: bool = False) -> str:
    """The cause and the remedy. `constant` says that the intercept alone fits every row perfectly."""
    if status == Status.SEPARATED:
        cause = "a number of the family runs off, or " * is_joint(family, spec.estimated)
        return (
            f"no finite estimate exists, because {cause}some rows can be fitted perfectly. The other parameters have "
            f"their limiting values. {_unseparate(spec, family, constant)}"
        )
    if status == Status.STALLED and not spec.remedies:
        return "the data need a remedy, as for aliasing or separation, that the solver leaves out. Fit with Newton()."
    if status == Status.STALLED:
        return f"no step lowers the loss, yet the point is not a checked optimum. {_unstall(spec, family)}"
    if status == Status.BOUNDARY:
        return "the optimum lies on the edge of the loss's domain, where standard errors do not hold. " + (
            "Use a link that keeps the mean in range, such as log for amounts and logit for probabilities."
            if not family.user_defined
            else "Write the family's function so that it is defined for every η."
        )
    if status == Status.MAX_ITER:
        return (
            "the solver used up its iterations short of the optimum. Pass a solver with more max_iter, or epochs."
            + " If it is the search for an Estimate that does not end, give that bounds." * spec.has_auxiliary
        )
    return "the data or a setting is invalid, such as a NaN. Pass one such model's data to fit to learn the cause."


def _unseparate(spec: Spec, family: Family, constant: bool) -> str:
    if constant:
        # No ridge reaches the intercept.
        firth = " penalty=Firth() is finite even so." if BiasReduction.of(family) else ""
        return f"Every row has the same outcome, so check y.{firth}"
    if spec.reml:
        return "For finite estimates let the penalty reach the columns that diverge, and give its Estimate a low bound."
    if spec.estimated and family.user_defined:
        return "For finite estimates give each Estimate bounds, and for the coefficients use penalty=Ridge()."
    if spec.shrunk:
        return "For finite estimates let the penalty reach the columns that diverge, and drop any class without rows."
    return f"For finite estimates use penalty={'Firth() or ' * bool(BiasReduction.of(family))}Ridge()."


def _unstall(spec: Spec, family: Family) -> str:
    remedies = ["If the fit ran in float32, pass NumPy arrays, which are fitted in float64."]
    if spec.selects:
        remedies.append("More coefficients may be nonzero than the working set holds, so try a larger alpha.")
    else:
        remedies.append("If the solver has a fixed learning rate, lower it.")
    if family.user_defined:
        remedies.append("Check that the family's function is smooth and bounded below.")
    if spec.estimated and family.user_defined:
        remedies.append("Give each Estimate a start at which it is defined, and the bounds within which it stays so.")
    if family.bounded:
        remedies.append("The loss is undefined for some η, so try a start at which it is defined in every row.")
    return " ".join(remedies)


def for_aliasing(spec: Spec) -> str:
    remedy = "let the penalty reach them." if spec.shrunk else "use penalty=Ridge() to keep them."
    return f"Remove such columns, or {remedy}"


def for_references(result: FitRecord) -> str:
    """If other reference levels would give one model a finite intercept, says which. Otherwise it is empty."""
    encoding, size = result._encoding, len(result.names)
    if encoding is None or not result._spec.intercept or result._error_probes is None:
        return ""
    unsettled = (result.diverging | result.aliased).reshape(size, -1)
    places = {x: j for j, x in enumerate(result.names)}
    parts = [block[0] for block in encoding.blocks if len(block) == 1 and block[0].marker]
    for k in np.flatnonzero(unsettled[0]):
        drifts = uncentred(result, result._error_probes)[:, k, 0]
        drifts = drifts / (drifts[0] or np.inf)
        choices: dict[str, list[tuple[str | None, float]]] = {}
        for part in parts:
            if unsettled[own := [places[name] for name in part.names], k].all():
                # Levels that drift alike would serve alike, and the commonest drift is that of the finite ones.
                _, firsts, counts = np.unique(drifts[own].round(6), return_index=True, return_counts=True)
                levels = ((part.labels[i], drifts[own[i]]) for i in firsts[np.argsort(-counts)] if part.labels)
                choices[part.variable] = [(None, 0.0), *levels]
        for choice in itertools.islice(itertools.product(*choices.values()), MAX_CHOICES):
            if abs(1 + sum(drift for _, drift in choice)) <= probes.slack(drifts):
                better = {name: level for name, (level, _) in zip(choices, choice) if level is not None}
                factors = [encoding.predictors[name] for name in better]
                named = " and ".join(f"{(x.levels or ())[x.reference or 0]!r} of {x.name!r}" for x in factors)
                return (
                    f"The reference level {named} has no finite estimate, so no difference from it has one. Pass "
                    f"reference={better!r} to compare the other levels."
                )
    return ""
