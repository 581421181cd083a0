"""Motor insurance policies, generated or from a file, and how near a ridge fit of them is to its optimum."""

import numpy as np
import pandas as pd
from scipy import sparse

ALPHA = np.array(1e-4)
#: The generated factors' numbers of levels. The names are those of the real data's columns.
FACTORS = {"postcode": 600, "ageph": 75, "agec": 45, "bm": 20, "coverage": 3, "sex": 2, "fuel": 2, "use": 2, "fleet": 2}


def generated(n):
    """One numeric column and nine factors, whose levels are far from equally common. Claims are rare."""
    rng = np.random.default_rng(0)
    X, exposure = pd.DataFrame({"power": rng.gamma(9, 6, n)}), np.minimum(rng.uniform(0.01, 4, n), 1)
    eta = -2.4 + 0.005 * X.power.to_numpy()
    for name, levels in FACTORS.items():
        codes = rng.choice(levels, n, p=rng.dirichlet(np.full(levels, 1.5)))
        X[name], eta = pd.Categorical(codes), eta + rng.normal(0, 0.15, levels)[codes]
    return {"X": X, "y": rng.poisson(exposure * np.exp(eta)).astype(float), "alpha": ALPHA, "offset": np.log(exposure)}


def real(path):
    """The same from a CSV file of beMTPL97, which is in R's CASdatasets."""
    frame = pd.read_csv(path)
    X = frame[["power", *FACTORS]].astype(dict.fromkeys(FACTORS, "category"))
    return {"X": X, "y": frame.nclaims.to_numpy(float), "alpha": ALPHA, "offset": np.log(frame.expo.to_numpy())}


def distance(params, X, y, offset, alpha):
    """The largest entry of one Newton step from the parameters, in standard errors."""
    n, codes = len(y), [X[name].cat.codes for name in FACTORS]
    dummies = [sparse.csr_array((np.ones(n), (np.arange(n), own))) for own in codes]
    design = sparse.hstack([np.c_[np.ones(n), X.power], *dummies], "csr")
    mean, strength = np.exp(design @ params + offset), n * alpha * (np.arange(len(params)) > 0)
    covariance = np.linalg.inv((design.T.multiply(mean) @ design).toarray() + np.diag(strength))
    step = covariance @ (design.T @ (mean - y) + strength * params)
    return float(np.abs(step / np.sqrt(np.diag(covariance))).max())
