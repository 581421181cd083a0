"""Whole scripts as an analyst writes them, each in a new process: `python -m benchmarks.scripts LIBRARY SCRIPT CSV`.

Each reads the policies, fits Poisson models of the claims, and prints each model's table of coefficients. Last it
prints each model's deviance, from its predictions, by which the libraries' answers are compared.
"""

import json
import sys
import warnings

import numpy as np
import pandas as pd

SMALL = "ageph + bm + coverage + fuel"
#: Each model of the tariff has one more of these.
TERMS = "bm", "bs(ageph, df=5)", "coverage", "fuel", "power", "bs(agec, df=4)", "sex", "use", "C(district)"


def generated(n):
    """Policies with the columns of beMTPL97, in 40 districts of unequal size."""
    rng = np.random.default_rng(0)
    levels = {"coverage": ["TPL", "TPL+", "TPL++"], "fuel": ["diesel", "gasoline"], "sex": ["female", "male"]}
    levels |= {"use": ["private", "work"], "district": np.arange(10, 50)}
    frame = pd.DataFrame({"ageph": rng.integers(18, 90, n), "agec": rng.poisson(7, n), "bm": rng.geometric(0.25, n)})
    frame["power"], frame["expo"] = rng.gamma(9, 6, n).round(), np.minimum(rng.uniform(0.01, 4, n), 1).round(4)
    eta = -2.2 + 0.06 * frame.bm + 0.004 * frame.power + np.exp((18 - frame.ageph) / 12) / 2
    for name, own in levels.items():
        codes = rng.choice(len(own), n, p=rng.dirichlet(np.full(len(own), 6)))
        frame[name], eta = np.take(own, codes), eta + rng.normal(0, 0.15, len(own))[codes]
    return frame.assign(nclaims=rng.poisson(frame.expo * np.exp(eta)))


def with_jaxglm(terms, frame):
    import jaxglm

    result = jaxglm.fit_formula(f"nclaims ~ {terms} + offset(log(expo))", frame, jaxglm.Poisson())
    return result.summary(), result.predict(frame)


def with_glum(terms, frame):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(family="poisson", alpha=0, formula=f"nclaims ~ {terms}", drop_first=True)
    offset = np.log(frame.expo)
    model.fit(frame, offset=offset, store_covariance_matrix=True)
    return model.coef_table(), model.predict(frame, offset=offset)


def with_statsmodels(terms, frame):
    from statsmodels.genmod.families import Poisson
    from statsmodels.genmod.generalized_linear_model import GLM

    offset = np.log(frame.expo)
    result = GLM.from_formula(f"nclaims ~ {terms}", frame, family=Poisson(), offset=offset).fit()
    return result.summary(), result.predict(frame, offset=offset)


LIBRARIES = {"jaxglm": with_jaxglm, "glum": with_glum, "statsmodels": with_statsmodels}
SCRIPTS = {
    "one-model": lambda frame: [(SMALL, frame)],
    "tariff": lambda frame: [(" + ".join(TERMS[:count]), frame) for count in range(1, len(TERMS) + 1)],
    "districts": lambda frame: [(SMALL, part) for _, part in frame.groupby("district")],
}


def main(library, script, path):
    deviances = []
    for terms, frame in SCRIPTS[script](pd.read_csv(path)):
        table, mean = LIBRARIES[library](terms, frame)
        print(table)
        y, mean = frame.nclaims.to_numpy(), np.asarray(mean)
        deviances.append(2 * float(np.sum(y * np.log(np.maximum(y, 1) / mean) - y + mean)))
    print(json.dumps(deviances))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
