"""Genes, genome scans and groups: their data, each library's way to fit them, and its distance from NumPy's."""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import scipy

from benchmarks import formulas, scripts
from benchmarks.timing import Later, SelfTimed, in_r

#: So many of the variants or groups are checked, spread evenly.
CHECKED = 50


def genes(count):
    """Seven samples of unequal depth. The overdispersions fall with abundance, and a tenth of the genes respond."""
    rng, treated = np.random.default_rng(0), np.array([[0.0], [0], [0], [0], [1], [1], [1]])
    offset, level = rng.normal(0, 0.3, 7), np.exp(rng.uniform(2.5, 9, (count, 1)))
    mean = level * np.exp(offset + treated.T * rng.normal(0, 0.7, (count, 1)) * (rng.random((count, 1)) < 0.1))
    size = 1 / ((0.02 + 1 / level) * rng.lognormal(0, 0.5, (count, 1)))
    return {"X": treated, "y": rng.negative_binomial(size, size / (size + mean)).astype(float), "offset": offset}


def jaxglm_genes(model, data, tol):
    import jaxglm

    X, counts, offset = data["X"], data["y"], data["offset"]

    def test():
        family = jaxglm.estimate_overdispersion(X, counts, offset=offset).family
        fits = (jaxglm.fit_many(own, counts, family, offset=offset) for own in (X[:, :0], X))
        return np.r_[family.overdispersion, jaxglm.likelihood_ratio_test(*fits).statistic * family.dispersion]

    return test


def edger(model, data, tol):
    return lambda: in_r("edger.R", [], {name: array.T.tofile for name, array in data.items()})


def genes_distance(answer, X, y, offset):
    """The largest error in the root of a gene's difference in deviance, at the library's own overdispersions."""
    a, statistics = answer.reshape(2, -1, 1)

    def likelihood(samples):
        counts, depth = y[:, samples], np.exp(offset[samples])
        rate = np.maximum(counts.sum(1, keepdims=True), 1e-12) / depth.sum()
        for _ in range(50):
            weights = 1 / (1 + a * rate * depth)
            rate = np.maximum((weights * counts).sum(1, keepdims=True), 1e-12) / (weights @ depth)[:, None]
        return (counts * np.log(rate * depth) - (counts + 1 / a) * np.log1p(a * rate * depth)).sum(1)

    exact = 2 * (likelihood(X[:, 0] == 0) + likelihood(X[:, 0] == 1) - likelihood(slice(None)))
    return float(np.abs(np.sqrt(np.abs(statistics[:, 0])) - np.sqrt(np.abs(exact))).max())


def cohort(variants, people):
    """Ten covariates, about 30% cases, and allele frequencies from 1% to 50%."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((people, 10)).round(4)
    y = rng.random(people) < scipy.special.expit(X @ rng.normal(0, 0.2, 10) - 1)
    frequencies = rng.uniform(0.01, 0.5, variants)
    extra = np.concatenate(
        [rng.binomial(2, frequencies, (len(part), variants)).astype(np.int8) for part in np.array_split(y, 20)]
    )
    return {"X": X, "y": y.astype(float), "extra": extra}


def jaxglm_scan(model, data, tol):
    import jaxglm

    return lambda: jaxglm.fit_scan(data["X"], data["y"], data["extra"], jaxglm.Binomial()).params[:, -1]


def plink(model, data, tol):
    """The time is that of its process, which reads the genotypes from its own binary format."""
    folder, (people, variants) = tempfile.TemporaryDirectory(), data["extra"].shape
    path = Path(folder.name)
    codes = np.pad(np.array([3, 2, 0], np.uint8)[data["extra"].T], ((0, 0), (0, -people % 4)))
    packed = (codes.reshape(variants, -1, 4) << np.arange(0, 8, 2, dtype=np.uint8)).sum(2, dtype=np.uint8)
    (path / "cohort.bed").write_bytes(bytes([0x6C, 0x1B, 1]) + packed.tobytes())
    (path / "cohort.bim").write_text("".join(f"1 v{j} 0 {j + 1} A C\n" for j in range(variants)))
    (path / "cohort.fam").write_text("".join(f"0 p{i} 0 0 0 {y + 1:.0f}\n" for i, y in enumerate(data["y"])))
    covariates = pd.DataFrame(data["X"], [f"p{i}" for i in range(people)]).add_prefix("x")
    covariates.to_csv(path / "covariates", sep="\t", index_label="#IID")

    def scan():
        command = "plink2 --bfile cohort --covar covariates --glm hide-covar omit-ref cols=+beta"
        start = time.perf_counter()
        subprocess.run(command.split(), cwd=folder.name, check=True, capture_output=True)
        seconds = time.perf_counter() - start
        return SelfTimed(seconds, seconds, pd.read_csv(next(path.glob("*.glm.*")), sep="\t").BETA.to_numpy())

    return scan


def scan_distance(effects, X, y, extra):
    """The most standard errors by which a variant's effect is off."""

    def distance(j):
        design = np.c_[np.ones(len(y)), X, extra[:, j]]
        best = formulas.newton("logistic", design, y, design.shape[1])
        return abs(effects[j] - best[-1]) / formulas.standard_errors("logistic", design, best)[-1]

    return float(np.max([distance(j) for j in np.linspace(0, len(effects) - 1, CHECKED).astype(int)]))


def groups(count, largest):
    """Policies in groups whose sizes spread evenly on a log scale from 20, in no order. Claims are frequent."""
    rng, sizes = np.random.default_rng(0), np.geomspace(20, largest, count).astype(int)
    frame = scripts.generated(sizes.sum()).assign(district=rng.permutation(np.arange(count).repeat(sizes)))
    eta = 1 - frame.ageph / 100 + 0.03 * frame.bm + rng.normal(0, 0.2, count)[frame.district]
    frame["nclaims"] = rng.poisson(frame.expo * np.exp(eta))
    return {"X": frame, "y": frame.nclaims.to_numpy(float)}


RIGHT = "ageph + bm + power + fuel"


def jaxglm_groups(model, data, tol):
    import jaxglm

    formula = f"nclaims ~ {RIGHT} + offset(log(expo))"
    return lambda: jaxglm.fit_many(formula, data["X"], jaxglm.Poisson(), by="district").params


def _each_group(frame, fit):
    """`fit` returns a series of parameters, whose names begin as their terms' do."""
    found = [fit(part, np.log(part.expo)) for _, part in frame.groupby("district")]
    order = [name[:2] for name in ("Intercept", *RIGHT.split(" + "))]
    return Later(lambda: [own.rename(lambda name: name[:2]).reindex(order, fill_value=0) for own in found])


def statsmodels_groups(model, data, tol):
    from statsmodels.genmod.families import Poisson
    from statsmodels.genmod.generalized_linear_model import GLM

    def fit(part, offset):
        return GLM.from_formula(f"nclaims ~ {RIGHT}", part, family=Poisson(), offset=offset).fit(tol=tol).params

    return lambda: _each_group(data["X"], fit)


def glum_groups(model, data, tol):
    from glum import GeneralizedLinearRegressor

    def fit(part, offset):
        options = {"formula": f"nclaims ~ {RIGHT}", "drop_first": True, "gradient_tol": tol}
        own = GeneralizedLinearRegressor(family="poisson", alpha=0, **options).fit(part, offset=offset)
        return pd.Series([own.intercept_, *own.coef_], ["Intercept", *own.feature_names_])

    return lambda: _each_group(data["X"], fit)


def groups_distance(params, X, y):
    """The most standard errors by which a group's parameter is off."""

    def distance(group):
        part = X[X.district == group]
        design = np.c_[np.ones(len(part)), part[["ageph", "bm", "power"]], part.fuel == "gasoline"]
        offset = np.log(part.expo.to_numpy())
        covariance = np.linalg.inv(formulas.hessian("poisson", design, params[group], offset))
        step = covariance @ formulas.gradient("poisson", design, part.nclaims.to_numpy(), params[group], offset)
        return np.abs(step / np.sqrt(np.diag(covariance) / len(part))).max()

    return float(np.max([distance(group) for group in np.linspace(0, len(params) - 1, CHECKED).astype(int)]))


DISTANCES = {"genes": genes_distance, "scan": scan_distance, "groups": groups_distance}
