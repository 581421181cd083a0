"""A tariff of seven terms, fitted with a monotone factor or with its terms' tests, and NumPy's answers to both."""

import numpy as np
import pandas as pd
import scipy

from benchmarks import scripts

TERMS = "C(bm)", "bs(ageph, df=5)", "coverage", "fuel", "power", "sex", "use"
RIGHT = " + ".join(TERMS)
FORMULA = f"nclaims ~ {RIGHT} + offset(log(expo))"


def generated(n):
    """The scale has 23 steps, as the real one does, or fewer where so few policies would leave one without claims."""
    frame = scripts.generated(n)
    frame["bm"] = frame.bm.clip(upper=min(23, n // 400))
    return {"X": frame, "y": frame.nclaims.to_numpy(float)}


def steps(frame):
    """The scale as indicators of reaching each step, whose coefficients are not negative if it rises."""
    return frame.bm.to_numpy()[:, None] >= np.unique(frame.bm)[1:]


def columns(frame):
    """Those of each term."""
    age = frame.ageph.to_numpy(float)
    knots = np.r_[[age.min()] * 3, np.quantile(age, np.linspace(0, 1, 4)), [age.max()] * 3]
    spline = scipy.interpolate.BSpline.design_matrix(age, knots, 3).toarray()[:, 1:]
    return [steps(frame), spline, *(pd.get_dummies(frame[[term]], drop_first=True).to_numpy() for term in TERMS[2:])]


def optimum(frame, blocks, rising=0):
    """η of the Poisson fit in which the first few coefficients are not negative, by Newton's method."""
    design, y, offset = np.column_stack([*blocks, np.ones(len(frame))]), frame.nclaims.to_numpy(), np.log(frame.expo)
    theta, low = np.zeros(design.shape[1]), np.where(np.arange(design.shape[1]) < rising, 0, -np.inf)
    theta[-1] = np.log(y.sum() / frame.expo.sum())
    for _ in range(10):
        mean = np.exp(design @ theta + offset.to_numpy())
        root = np.linalg.cholesky(design.T * mean @ design)
        target = root.T @ theta + np.linalg.solve(root, (y - mean) @ design)
        theta = scipy.optimize.lsq_linear(root.T, target, (low, np.inf), "bvls").x
    return design @ theta + offset.to_numpy()


def monotone_distance(eta, frame):
    """The most standard errors by which any combination of the parameters is from the optimum."""
    blocks = columns(frame)
    best = optimum(frame, blocks, blocks[0].shape[1])
    return float(np.sqrt(np.exp(best) @ (eta - best) ** 2))


def drop1_distance(statistics, frame):
    """The largest error in the root of a term's χ²."""
    blocks = columns(frame)
    fits = [optimum(frame, [x for j, x in enumerate(blocks) if j != dropped]) for dropped in range(-1, len(blocks))]
    full, *smaller = (2 * np.sum(np.exp(eta) - frame.nclaims * eta) for eta in fits)
    return float(np.abs(np.sqrt(statistics) - np.sqrt(np.subtract(smaller, full))).max())
