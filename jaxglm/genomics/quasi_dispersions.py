"""Many dispersions, each on a few degrees of freedom, drawn towards a trend (Smyth 2004; Lund and others 2012).

The true dispersions are taken to be s₀² over a χ² on d₀ degrees of freedom, divided by d₀. An estimate on d is then s₀²
times an F on d and d₀. The posterior is like the prior, with d₀ + d degrees of freedom, so tests stay exact as t and F.
Both s₀² and d₀ are found by maximum likelihood, as functions of a covariate: rare genes are all nearly Poisson, and say
nothing of how much the common ones differ.
"""

import numpy as np
import scipy

from jaxglm.genomics.empirical_bayes import MAX_KNOTS, MODELS_PER_KNOT, SAMPLE, STIFFNESS

#: The range of the prior's degrees of freedom.
PRIOR_DF = 0.5, 1e4
#: Counts can fit exactly by chance. A smaller estimate is raised to this share of the median.
FLOOR = 1e-3


def moderate(deviance: np.ndarray, df: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each model's posterior dispersion and its degrees of freedom. A model with a NaN or no `df` gets the prior."""
    known = np.isfinite(deviance) & (df > 0)
    deviance, df, usable = np.where(known, deviance, 0), np.where(known, df, 0), np.flatnonzero(known)
    usable = usable[np.argsort(x[usable], stable=True)]
    sample = usable[np.linspace(0, len(usable) - 1, min(len(usable), SAMPLE)).astype(int)]
    low, high = np.quantile(x[sample], [0.01, 0.99])
    knots = np.unique(np.linspace(low, high, np.clip(len(sample) // MODELS_PER_KNOT, 1, MAX_KNOTS)))
    heights = _prior(deviance[sample] / df[sample], df[sample], x[sample], knots)
    scale, prior_df = (np.exp(np.interp(np.nan_to_num(x, nan=knots.mean()), knots, own)) for own in heights)
    # The prior is itself an estimate, on no more degrees of freedom than all the models have.
    prior_df = 1 / (1 / prior_df + 1 / df.sum())
    return (prior_df * scale + deviance) / (prior_df + df), prior_df + df


def _prior(estimates: np.ndarray, df: np.ndarray, x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """(2, knots): the broken lines of log s₀² and log d₀."""
    basis = np.array([np.interp(x, knots, unit) for unit in np.eye(len(knots))]).T
    typical = max(np.median(estimates), FLOOR)
    logs, a = np.log(np.maximum(estimates, FLOOR * typical)), df / 2
    kinks, steps = (np.diff(np.eye(len(knots)), order, axis=0) for order in (2, 1))
    stiffness = STIFFNESS * np.array([kinks.T @ kinks, kinks.T @ kinks + steps.T @ steps / 4])

    def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
        heights = flat.reshape(2, -1)
        log_scale, log_df = heights @ basis.T
        b = np.exp(log_df) / 2
        odds = logs - log_scale + np.log(a / b)
        spread, share = np.logaddexp(0, odds), scipy.special.expit(odds)
        value = a * odds - (a + b) * spread - scipy.special.betaln(a, b)
        in_odds = a - (a + b) * share
        in_df = b * (scipy.special.digamma(a + b) - scipy.special.digamma(b) - spread) - in_odds
        bent = np.einsum("kij,kj->ki", stiffness, heights)
        # Few models often look more alike than they are, so d₀ costs its logarithm (Chung and others 2013).
        slopes = np.array([in_odds, -in_df]) @ basis + 2 * bent + [[0], [1 / len(knots)]]
        return (bent * heights).sum() + heights[1].mean() - value.sum(), slopes.ravel()

    start, bounds = np.repeat(np.log([typical, 10]), len(knots)), [(None, None), np.log(PRIOR_DF)]
    found = scipy.optimize.minimize(cost, start, jac=True, bounds=[own for own in bounds for _ in knots], tol=1e-8)
    return found.x.reshape(2, -1)
