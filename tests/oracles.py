"""Independent answers, in NumPy and SciPy, and R's from `reference/make.R`."""

import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from scipy import linalg, optimize, special, stats

R = json.loads((Path(__file__).parent / "reference" / "r.json").read_text())
MEANS = {
    "identity": (lambda e: e, np.ones_like),
    "log": (np.exp, np.exp),
    "logit": (special.expit, lambda e: special.expit(e) * special.expit(-e)),
    "probit": (special.ndtr, stats.norm.pdf),
    "cloglog": (lambda e: -np.expm1(-np.exp(e)), lambda e: np.exp(e - np.exp(e))),
    "cauchit": (stats.cauchy.cdf, stats.cauchy.pdf),
    "inverse": (lambda e: 1 / e, lambda e: -1 / e**2),
    "sqrt": (np.square, lambda e: 2 * e),
}


def with_ones(X):
    return np.c_[np.ones(len(X)), X]


def jacobian(function, x, step=1e-4):
    """By central differences, in a last axis."""
    return np.stack([(function(x + move) - function(x - move)) / (2 * step) for move in step * np.eye(len(x))], -1)


def zero_inflated(eta, y, logit):
    """A family's function. A saved result names it, so it must keep its place."""
    count = jax.nn.log_sigmoid(-logit) + y * eta - jax.numpy.exp(eta) - jax.lax.lgamma(y + 1)
    return -jax.numpy.where(y == 0, jax.numpy.logaddexp(jax.nn.log_sigmoid(logit), count), count)


def simulate(name, n=120, p=3, seed=0):
    """A well-behaved data set for a family's default link."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    eta = 0.4 + X @ np.linspace(0.5, -0.3, p) / np.sqrt(max(p / 3, 1))
    mean = np.exp(eta)
    draw = {
        "Gaussian": lambda: eta + rng.standard_normal(n),
        "Binomial": lambda: rng.binomial(1, special.expit(eta)),
        "Poisson": lambda: rng.poisson(mean),
        "Gamma": lambda: mean * rng.gamma(4, 0.25, n),
        "InverseGaussian": lambda: rng.wald(mean, 5),
        "Tweedie": lambda: rng.gamma(rng.poisson(mean) * 2, 0.5),
        "NegativeBinomial": lambda: rng.poisson(mean * rng.gamma(2, 0.5, n)),
        "Multinomial": lambda: (np.c_[0 * eta, eta, X[:, -1]] + rng.gumbel(size=(n, 3))).argmax(1),
    }
    return X, draw[name]().astype(float)


def scoring_step(X, y, params, variance, link, weights=1.0, offset=0.0):
    """The Fisher scoring step from `params` by QR, as (the step, standard errors at dispersion 1)."""
    design = with_ones(np.asarray(X, float))
    eta = design @ np.asarray(params, float) + offset
    mean, slope = (f(eta) for f in MEANS[link])
    keep = (variance(mean) > 0) & (slope != 0) & (weights > 0)
    scale = np.sqrt((weights * np.ones(len(y)))[keep] / variance(mean)[keep])
    r = np.linalg.qr(weighted := design[keep] * (scale * slope[keep])[:, None], "r")
    inverse = linalg.solve_triangular(r, np.eye(len(r)))
    # Q's own rounding would be multiplied by the huge Pearson residual of a row whose mean is tiny.
    return inverse @ ((weighted @ inverse).T @ (scale * (y - mean)[keep])), np.linalg.norm(inverse, axis=1)


def margins(X, y, kind, classes=3):
    """The rows of the cone of directions that raise no row's loss, and which of them are inequalities."""
    design = with_ones(X)
    if kind == "Multinomial":
        unit = np.eye(classes)[:, 1:]
        rows = [np.kron(x, unit[int(c)] - unit[k]) for x, c in zip(design, y) for k in range(classes) if k != c]
        return np.array(rows), np.ones(len(rows), bool)
    sign = np.where(y == 0, -1, np.where((y == 1) & (kind == "Binomial"), 1, 0))
    return design * np.where(sign == 0, 1, sign)[:, None], sign != 0


def separation_by_lp(rows, one_sided):
    """Which margins can run off, and which parameters they take along, by linear programming."""
    m, p = rows.shape
    slack = np.eye(m)[:, one_sided]
    solution = optimize.linprog(
        np.r_[np.zeros(p), -np.ones(slack.shape[1])],
        A_ub=np.c_[-rows, slack][one_sided],
        b_ub=np.zeros(one_sided.sum()),
        A_eq=np.c_[rows, slack][~one_sided],
        b_eq=np.zeros((~one_sided).sum()),
        bounds=[(None, None)] * p + [(0, 1)] * slack.shape[1],
    )
    assert solution.success
    gone = slack @ solution.x[p:] > 0.5
    null = linalg.null_space(np.vstack([rows[~gone], np.zeros(p)]), 1e-10)
    return gone, np.abs(null).max(1, initial=0) > 1e-8


def tricky_problem(rng, kind, n=30, p=4):
    """A small problem, about half of them separated: (X, y, weights), where some rows have weight 0."""
    makers = [
        lambda: rng.standard_normal(n).round(2),
        lambda: rng.random(n) < rng.choice([0.1, 0.3, 0.9]),
        lambda: rng.integers(-2, 3, n),
        lambda: rng.standard_t(1.5, n).round(1),
    ]
    while True:
        X = np.column_stack([makers[rng.integers(4)]() for _ in range(p)]).astype(float)
        weights = (np.arange(n) < rng.integers(p + 3, n + 1)).astype(float)
        if np.linalg.matrix_rank(with_ones(X)[weights > 0]) == p + 1:
            break
    eta = with_ones(X) @ rng.standard_normal((p + 1, 3)) * rng.choice([0.2, 0.7, 2])
    if kind == "Multinomial":
        return X, (eta + rng.gumbel(size=eta.shape)).argmax(1).astype(float), weights
    if kind == "Binomial":
        return X, (rng.random(n) < special.expit(eta[:, 0])).astype(float), weights
    return X, rng.poisson(np.exp(np.clip(eta[:, 0] - 0.5, -20, 5))).astype(float), weights


def policies(n=240, seed=0):
    """A table of insurance policies, with text, categorical and numeric columns."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 80, n),
            "power": rng.gamma(5, 10, n),
            "region": rng.choice(["west", "east", "north"], n),
            "cover": pd.Categorical(rng.choice(["low", "high"], n), ["low", "unused", "high"]),
            "zone": rng.integers(1, 21, n) * 10,
            "exposure": rng.uniform(0.5, 1, n),
        }
    )
    mean = frame.exposure * np.exp(1.5 - frame.age / 100 + 0.3 * (frame.region == "north"))
    return frame.assign(claims=rng.poisson(mean), log_exposure=np.log(frame.exposure))
