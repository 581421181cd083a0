"""Fits that estimate more than coefficients: an ordinal model, a Tweedie's power, and a tariff's strengths."""

import numpy as np
import pandas as pd
import scipy

from benchmarks import policies
from benchmarks.timing import Later, in_r

THRESHOLDS = np.array([-1.5, -0.5, 0.5, 2])

#: The ends of the age's range, with the inner knots of its cubic spline between them.
KNOTS = np.linspace(18, 92, 12)
SMOOTH = f"bs(ageph, knots={KNOTS[1:-1].tolist()}, intercept=True)"


def ratings(n, p):
    """Five ordered classes."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    latent = X @ rng.standard_normal(p) / np.sqrt(p) + rng.logistic(size=n)
    return {"X": X, "y": np.digitize(latent, THRESHOLDS).astype(float)}


def ordinal_distance(params, X, y):
    """The largest entry of one Newton step from the coefficients and thresholds, in standard errors."""
    classes, ends = y.astype(int), np.r_[-np.inf, params[X.shape[1] :], np.inf]
    marks, eta = np.eye(len(ends))[:, 1:-1], X @ params[: X.shape[1]]
    lower, upper = (scipy.special.expit(ends[k] - eta) for k in (classes, classes + 1))
    sides = [
        (np.c_[-X, marks[k]], F, sign * F * (1 - F) / (upper - lower))
        for k, F, sign in ((classes, lower, -1), (classes + 1, upper, 1))
    ]
    scores = sum(rows * slope[:, None] for rows, _, slope in sides)
    covariance = np.linalg.inv(scores.T @ scores - sum(rows.T * slope * (1 - 2 * F) @ rows for rows, F, slope in sides))
    return float(np.abs(covariance @ scores.sum(0) / np.sqrt(np.diag(covariance))).max())


def jaxglm_ordinal(model, data, tol):
    import jaxglm

    def fit():
        result = jaxglm.fit(data["X"], data["y"], jaxglm.Ordinal(len(THRESHOLDS) + 1))
        return np.r_[result.coef, result.family.thresholds]

    return fit


def ordered_model(model, data, tol):
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    def fit():
        peer, p = OrderedModel(data["y"], data["X"], distr="logit"), data["X"].shape[1]
        params = peer.fit(method="lbfgs", pgtol=tol, factr=10, maxiter=1000, disp=False).params
        return np.r_[params[:p], peer.transform_threshold_params(params)[1:-1]]

    return fit


def polr(model, data, tol):
    return lambda: in_r("polr.R", [str(tol)], {name: array.T.tofile for name, array in data.items()})


def premiums(n, p):
    """Total claims with the power 1.6. About one policy in nine has any."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    mean = np.exp(X @ rng.standard_normal(p) / np.sqrt(4 * p))
    return {"X": X, "y": rng.gamma(rng.poisson(mean**0.4 / 8) * 0.4 / 0.6, 12 * mean**0.6)}


def tweedie_distance(answer, X, y):
    """The largest entry of one Newton step from the coefficients, or the power's distance, in standard errors."""
    design, power = np.c_[np.ones(len(y)), X], answer[-1]
    mean, claims, some = np.exp(design @ answer[:-1]), np.arange(1, 20)[:, None], y > 0

    def cost(log_dispersion, power):
        rate = mean ** (2 - power) / (np.exp(log_dispersion) * (2 - power))
        shape, scale = (2 - power) / (power - 1), np.exp(log_dispersion) * (power - 1) * mean[some] ** (power - 1)
        terms = scipy.stats.poisson.logpmf(claims, rate[some]) + scipy.stats.gamma.logpdf(
            y[some], claims * shape, 0, scale
        )
        return rate[~some].sum() - scipy.special.logsumexp(terms, 0).sum()

    below, here, above = (scipy.optimize.minimize_scalar(cost, (2.9, 3.1), args=(power + h,)) for h in (-1e-4, 0, 1e-4))
    in_power = (above.fun - below.fun) / 2 / np.sqrt(above.fun - 2 * here.fun + below.fun)
    covariance = np.linalg.inv(design.T * mean ** (2 - power) @ design)
    steps = covariance @ ((y - mean) * mean ** (1 - power) @ design) / np.sqrt(np.exp(here.x) * np.diag(covariance))
    return float(np.abs([*steps, in_power]).max())


def jaxglm_tweedie(model, data, tol):
    import jaxglm

    def fit():
        result = jaxglm.fit(data["X"], data["y"], jaxglm.Tweedie(jaxglm.Estimate()))
        return np.r_[result.params, result.family.power]

    return fit


def gam_tweedie(model, data, tol):
    return lambda: in_r("tweedie.R", [], {name: array.T.tofile for name, array in data.items()})


def credibility(n, postcodes):
    """Policies in postcodes of very unequal size, whose claims fall with the driver's age and then level off."""
    rng, frame = np.random.default_rng(1), policies.generated(n)["X"][["power", "fuel"]]
    codes = rng.choice(postcodes, n, p=rng.dirichlet(np.full(postcodes, 1.5)))
    frame = frame.assign(postcode=pd.Categorical(codes), ageph=18.0 + rng.permutation(n) % 75)
    frame["expo"] = np.minimum(rng.uniform(0.01, 4, n), 1)
    eta = -2.4 + 0.005 * frame.power + np.exp((18 - frame.ageph) / 12) + rng.normal(0, 0.2, postcodes)[codes]
    frame["nclaims"] = rng.poisson(frame.expo * np.exp(eta))
    return {"X": frame, "y": frame.nclaims.to_numpy(float)}


def reml_distance(eta, X, y):
    """The root mean square of the rows' distances from the optimum's η, in its standard errors.

    The optimum comes from a search without derivatives on the Poisson model's Laplace approximation.
    """
    spline = scipy.interpolate.BSpline.design_matrix(X.ageph, np.r_[[KNOTS[0]] * 3, KNOTS, [KNOTS[-1]] * 3], 3)
    codes, offset = X.postcode.cat.remove_unused_categories().cat.codes, np.log(X.expo.to_numpy())
    levels = scipy.sparse.csr_array((np.ones(len(y)), (np.arange(len(y)), codes)))
    design = scipy.sparse.hstack([np.c_[X.power, X.fuel.cat.codes], spline, levels], "csr")
    differences, count = np.diff(np.eye(spline.shape[1]), 2, axis=0), levels.shape[1]
    theta = np.r_[0, 0, np.full(spline.shape[1], -2.0), np.zeros(count)]

    def fitted(logs):
        penalty = scipy.linalg.block_diag(
            np.zeros((2, 2)), np.exp(logs[0]) * differences.T @ differences, np.exp(logs[1]) * np.eye(count)
        )
        for _ in range(30):
            mean = np.exp(design @ theta + offset)
            information = (design.T.multiply(mean) @ design).toarray()
            theta[:] += (step := np.linalg.solve(information + penalty, (y - mean) @ design - penalty @ theta))
            if np.abs(step).max() < 1e-8:
                break
        determinants = np.linalg.slogdet(information + penalty)[1] - logs @ [len(differences), count]
        cost = np.sum(mean - y * np.log(mean)) + (theta @ penalty @ theta + determinants) / 2
        return cost, mean, np.trace(np.linalg.solve(information + penalty, information))

    best = scipy.optimize.minimize(lambda logs: fitted(logs)[0], [4, 3], method="COBYQA", tol=1e-4).x
    _, mean, df = fitted(best)
    return float(np.sqrt(mean @ (eta - np.log(mean)) ** 2 / df))


def jaxglm_reml(model, data, tol):
    import jaxglm

    def fit():
        penalty = {SMOOTH: jaxglm.Differences(jaxglm.Estimate(), 2), "postcode": jaxglm.Ridge(jaxglm.Estimate())}
        formula = f"nclaims ~ power + fuel + {SMOOTH} + postcode + offset(log(expo))"
        result = jaxglm.fit_formula(formula, data["X"], jaxglm.Poisson(), penalty=penalty, cov="model")
        return Later(lambda: result.predict(data["X"], kind="linear"))

    return fit


def bam(model, data, tol):
    return lambda: in_r("bam.R", [], {"table": data["X"].to_csv, "knots": KNOTS.tofile})


DISTANCES = {"ordinal": ordinal_distance, "tweedie": tweedie_distance, "reml": reml_distance}
