"""From the concentrated objective to the whole log-likelihood, in which the dispersion has a part."""

from typing import Any

from jaxglm.backend import Array, epsilon, xp
from jaxglm.backend.autodiff import ratio
from jaxglm.families.abilities import LikeliestDispersion
from jaxglm.families.estimated import RowTerms
from jaxglm.objective import Problem
from jaxglm.optimum.dispersion import Saturated
from jaxglm.optimum.outer.concentrated import ROUNDING, Local


def _log_dispersion(saturated: Saturated, divergence: Array) -> Array:
    family = saturated.family
    return saturated.best_log_dispersion(divergence) if family.estimates_dispersion else xp.log(family.dispersion)


def as_likelihood(problem: Problem, local: Local, unpenalised: Any = 0) -> Local:
    """Minus the log-likelihood per observation, at the dispersion that is best for it unless one was given.

    REML's dispersion allows for so many `unpenalised` directions. The information stays in the objective's units.
    """
    family, total, count = problem.objective.family, problem.total_weight, problem.auxiliary.n_family
    value, size, gradient, hessian, information = local.value, 0, local.gradient, local.hessian, local.information
    if count and not LikeliestDispersion.of(family):
        # A family's own parameters are those of its likelihood, which has no other dispersion.
        weight = total
    elif not count and not family.estimates_dispersion:
        weight = total / family.dispersion
    else:
        saturated = Saturated.of(problem, unpenalised)
        u = _log_dispersion(saturated, total * value)
        (rest, _, curvature), weight = saturated.rest(u), total * xp.exp(-u)
        coupling, curvature = -gradient, xp.maximum(value + curvature / weight, value / 10)
        if count:
            slope, own, across = ((saturated.counts * x).sum() / weight for x in saturated.in_parameter(u))
            gradient, coupling = xp.add_at(gradient, 0, slope), xp.add_at(coupling, 0, across)
            hessian, information = xp.add_at(hessian, (0, 0), own), information + own
        if family.estimates_dispersion:
            explained = ratio(coupling[:, None] * coupling, curvature)
            hessian, information = hessian - explained, information - explained[:count, :count]
        value, size = value + rest / weight, (xp.abs(rest) + problem.n_obs) / weight
    weight = ratio(weight, problem.n_obs)
    return local._replace(
        value=weight * value,
        noise=weight * (local.noise + ROUNDING * epsilon(value) * (xp.abs(value) + size)),
        gradient=weight * gradient,
        hessian=weight * hessian,
        sizes=weight * local.sizes,
        information=information,
    )


def efficient_scores(problem: Problem, eta: Array, terms: RowTerms) -> Array:
    """Each row's score (n, 1) in a parameter that the saturated model depends on, for each unit of its weight.

    What it shares with the score of an estimated dispersion is taken out.
    """
    saturated, where_live = Saturated.of(problem), problem.objective.where_live
    divergence, slope = (saturated.weights * where_live(x, 0) for x in (terms.value, terms.score[:, 0]))
    u = _log_dispersion(saturated, (saturated.counts * divergence).sum())
    dispersion, (own, _, across) = xp.exp(u), saturated.in_parameter(u)
    score = slope + dispersion * own
    if saturated.family.estimates_dispersion:
        _, in_u, curvature = (dispersion * x for x in saturated.by_row(u))
        coupling = (saturated.counts * (dispersion * across - slope)).sum()
        curvature = (saturated.counts * (curvature + divergence)).sum()
        score = score - ratio(coupling, curvature) * (in_u - divergence)
    return (score / saturated.weights)[:, None]
