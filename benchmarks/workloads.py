"""The problems that are timed, and the data that each is given."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import product

import numpy as np
from scipy import special

from benchmarks import batches, estimated, policies, tariffs


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    model: str
    data: Callable[[], dict]
    ours: str
    """The contender that the ratio is about."""
    peers: tuple[str, ...]
    target: float | None = None
    """The least acceptable ratio of the fastest peer's warm time to ours."""
    first_target: float | None = None
    """The same for the first call in a new process, compilation included."""
    dtype: str = "float64"
    extras: tuple[str, ...] = field(default=())
    """Timed and shown, but outside the ratio."""
    baseline: str | None = None
    """An earlier workload with which to compare jaxglm's own time and memory."""


@dataclass(frozen=True)
class Script:
    """One of `scripts.SCRIPTS`. It has only a first call: the whole process, imports included."""

    name: str
    title: str
    rows: int
    first_target: float


def correlated(rng, *shape, correlation=0.5):
    """Standard normal columns whose neighbours are correlated."""
    X = rng.standard_normal(shape)
    for j in range(1, shape[-1] if correlation else 0):
        X[..., j] = correlation * X[..., j - 1] + np.sqrt(1 - correlation**2) * X[..., j]
    return X


def respond(rng, model, eta):
    if model == "softmax":
        return (eta + rng.gumbel(size=eta.shape)).argmax(-1).astype(float)
    if model == "linear":
        return eta + rng.standard_normal(eta.shape)
    return (rng.random(eta.shape) < special.expit(eta) if model == "logistic" else rng.poisson(np.exp(eta))).astype(
        float
    )


def tall(model, n, p, plain=False):
    rng = np.random.default_rng(0)
    X = correlated(rng, n, p, correlation=0 if plain else 0.5)
    coefficients = rng.standard_normal((p, 10) if model == "softmax" else p) / np.sqrt(p)
    y = respond(rng, model, X @ coefficients * (0.5 if model == "poisson" else 1))
    X *= 1 if plain else np.geomspace(0.1, 10, p)
    return {"X": X, "y": y}


def sorted_and_rare(model, n, p):
    """Sorted by outcome, about 5% positives, and ten indicators from 1 in 100 to 1 in 10,000, or 100 rows."""
    rng = np.random.default_rng(0)
    X = correlated(rng, n, p)
    X[:, -10:] = rng.random((n, 10)) < np.geomspace(1e-2, max(1e-4, 100 / n), 10)
    eta = X @ np.r_[rng.standard_normal(p - 10) / np.sqrt(p), rng.uniform(0, 1, 10)]
    levels = np.linspace(-5, -2, 61)
    y = respond(rng, model, eta + np.interp(0.05, [special.expit(eta + c).mean() for c in levels], levels))
    X[:, :-10] *= np.geomspace(0.1, 10, p - 10)
    order = np.argsort(y, kind="stable")
    return {"X": X[order], "y": y[order]}


def shared_design(models, separated=0.0):
    rng = np.random.default_rng(0)
    X = correlated(rng, 200, 7)
    X[:, -1] = X[:, -1] > 0
    y = respond(rng, "poisson", 0.5 + rng.normal(0, 0.2, (models, 7)) @ X.T)
    y[rng.random(models) < separated] *= X[:, -1]
    return {"X": X, "y": y}


def own_designs(models):
    rng = np.random.default_rng(0)
    X = correlated(rng, models, 200, 7)
    return {"X": X, "y": respond(rng, "logistic", np.einsum("bnp,bp->bn", X, rng.normal(0, 0.3, (models, 7))))}


def bootstrap(models, n, p):
    """Draws from one fitted model, as for a parametric bootstrap."""
    rng = np.random.default_rng(0)
    X = correlated(rng, n, p)
    eta = X @ rng.standard_normal(p) / (2 * np.sqrt(p))
    return {"X": X, "y": respond(rng, "poisson", np.broadcast_to(eta, (models, n)))}


def sparse_truth(model, n, p):
    """Twenty true effects, and 100 strengths down to a hundredth of the one at which the first column enters."""
    rng = np.random.default_rng(0)
    X = correlated(rng, n, p)
    y = respond(rng, model, X[:, rng.choice(p, 20, replace=False)] @ rng.normal(0, 0.5, 20))
    return {"X": X, "y": y, "alphas": np.abs((y - y.mean()) @ X).max() / n * np.geomspace(1, 0.01, 100)}


NEWTON_PEERS = "glum", "scikit-learn newton-cholesky", "glmax"


def tariff(name, title, data):
    return Workload(
        name, f"ridge Poisson, {title}, from pandas", "poisson", data, "jaxglm ridge", ("glum ridge",), 3, 1
    )


def real_tariff(path):
    return tariff("real-policies", "beMTPL97's policies", partial(policies.real, path))


def standard(shrink=1):
    n, models = 1_000_000 // shrink, 20_000 // shrink
    logistic = partial(tall, "logistic", n, 50)
    poisson = partial(tall, "poisson", n, 50)
    shared = partial(shared_design, models)
    small = partial(tall, "poisson", 1000, 10)
    size = f"{n:,} × 50"
    responses = f"{models:,} Poisson responses on one 200 × 7 design"
    tall_path = f"lasso path, logistic, {n // 20:,} × 200"
    path_data = partial(sparse_truth, "logistic", n // 20, 200)
    terms, rated = f"a tariff of {160_000 // shrink:,} policies", partial(tariffs.generated, 160_000 // shrink)
    return [
        Script("one-model", "one small model, with its summary and predictions", 160_000 // shrink, 1),
        Script("tariff", "nine models of a tariff, built up term by term", 160_000 // shrink, 1.5),
        Script("districts", "one model in each of 40 districts", 160_000 // min(shrink, 4), 1.3),
        Workload("logistic-jit", f"logistic, {size}, under jit", "logistic", logistic, "jaxglm jit", NEWTON_PEERS, 2.5),
        Workload("poisson-jit", f"Poisson, {size}, under jit", "poisson", poisson, "jaxglm jit", NEWTON_PEERS, 2.5),
        Workload("logistic", f"logistic, {size}, from NumPy", "logistic", logistic, "jaxglm", NEWTON_PEERS, 4, 2.5),
        Workload("poisson", f"Poisson, {size}, from NumPy", "poisson", poisson, "jaxglm", NEWTON_PEERS, 4, 2.5),
        *(
            Workload(
                f"rare-{model}",
                f"{title}, {size}, sorted, rare outcomes and columns",
                model,
                partial(sorted_and_rare, model, n, 50),
                "jaxglm",
                NEWTON_PEERS,
                2.5,
                1.2,
            )
            for model, title in (("logistic", "logistic"), ("poisson", "Poisson"))
        ),
        Workload(
            "medium",
            f"logistic, {max(n // 50, 2000):,} × 50, from NumPy",
            "logistic",
            partial(tall, "logistic", max(n // 50, 2000), 50),
            "jaxglm",
            NEWTON_PEERS,
            1,
        ),
        Workload(
            "standardised",
            f"logistic, {size}, standardised and uncorrelated",
            "logistic",
            partial(logistic, plain=True),
            "jaxglm",
            ("scikit-learn lbfgs",),
        ),
        Workload("shared-vmap", f"{responses}, jit(vmap)", "poisson", shared, "jaxglm vmap", ("glmax",), 1.5, 0.4),
        Workload(
            "shared-lean", f"{responses}, lean jit(vmap)", "poisson", shared, "jaxglm lean vmap", ("glmax",), 1.5, 0.8
        ),
        Workload("shared", f"{responses}, fit_many", "poisson", shared, "jaxglm", ("glmax",), 5, 0.7),
        Workload(
            "own",
            f"{models // 2:,} logistic models with their own designs, fit_many",
            "logistic",
            partial(own_designs, models // 2),
            "jaxglm",
            ("glmax",),
            2.5,
        ),
        Workload(
            "softmax",
            f"softmax, {n // 10:,} × 50, 10 classes",
            "softmax",
            partial(tall, "softmax", max(n // 10, 5000), 50),
            "jaxglm",
            ("scikit-learn newton-cholesky",),
            4,
            2.5,
        ),
        Workload(
            "small",
            "Poisson, 1,000 × 10",
            "poisson",
            small,
            "jaxglm",
            ("statsmodels GLM",),
            1,
            extras=("statsmodels", "scikit-learn newton-cholesky", "glmax", "jaxglm jit"),
        ),
        Workload("lasso-tall", tall_path, "logistic", path_data, "jaxglm path", ("glmnet",), 1.5, 1),
        Workload("lasso-jit", f"{tall_path}, under jit", "logistic", path_data, "jaxglm path jit", ("glmnet",), 1.5),
        Workload(
            "lasso-wide",
            f"lasso path, Gaussian, 1,000 × {n // 200:,}",
            "linear",
            partial(sparse_truth, "linear", 1000, n // 200),
            "jaxglm path",
            ("glmnet", "scikit-learn lasso_path"),
            1,
            1,
        ),
        tariff(
            "policies",
            f"{160_000 // shrink:,} policies with 751 levels",
            partial(policies.generated, 160_000 // shrink),
        ),
        Workload(
            "monotone",
            f"{terms} with a monotone factor, from pandas",
            "monotone",
            rated,
            "jaxglm monotone",
            ("glum monotonic", "glum bounded steps"),
            first_target=2,
        ),
        Workload(
            "drop1", f"{terms} with its drop1, from pandas", "drop1", rated, "jaxglm drop1", ("R drop1",), None, 5
        ),
        Workload(
            "ordinal",
            f"ordinal, {200_000 // shrink:,} × 20, 5 classes",
            "ordinal",
            partial(estimated.ratings, 200_000 // shrink, 20),
            "jaxglm ordinal",
            ("statsmodels OrderedModel", "polr"),
            first_target=5,
        ),
        Workload(
            "tweedie",
            f"Tweedie with its power estimated, {160_000 // shrink:,} × 20",
            "tweedie",
            partial(estimated.premiums, 160_000 // shrink, 20),
            "jaxglm Tweedie",
            ("gam tw",),
            10,
            2,
        ),
        Workload(
            "reml",
            f"{160_000 // shrink:,} policies with a random intercept of {max(600 // shrink, 30)} levels and a smooth",
            "reml",
            partial(estimated.credibility, 160_000 // shrink, max(600 // shrink, 30)),
            "jaxglm REML",
            ("bam",),
            first_target=2,
        ),
        Workload(
            "genes",
            f"{8_000 // shrink:,} genes × 7 samples: overdispersions, two fits and the test",
            "genes",
            partial(batches.genes, 8_000 // shrink),
            "jaxglm genes",
            ("edgeR",),
            2,
            0.083,
        ),
        Workload(
            "scan",
            f"logistic scan, {models:,} variants × 5,000 people, 10 covariates",
            "scan",
            partial(batches.cohort, models, 5_000),
            "jaxglm scan",
            ("plink2",),
            4,
        ),
        Workload(
            "groups",
            f"{1_000 // shrink:,} Poisson groups of 20 to {models:,} rows, from pandas",
            "groups",
            partial(batches.groups, 1_000 // shrink, models),
            "jaxglm groups",
            ("statsmodels loop", "glum loop"),
            first_target=3,
        ),
        Workload(
            "separated", f"{responses}, 1% separated", "poisson", partial(shared, 0.01), "jaxglm", (), baseline="shared"
        ),
        Workload(
            "more-models",
            "the same, none separated, with ten times the models",
            "poisson",
            partial(shared_design, 10 * models),
            "jaxglm",
            (),
            baseline="shared",
        ),
        Workload(
            "more-rows",
            f"logistic, {10 * n:,} × 50, under jit",
            "logistic",
            partial(tall, "logistic", 10 * n, 50),
            "jaxglm jit",
            (),
            baseline="logistic-jit",
        ),
    ]


def gpu(shrink=1):
    """Each problem is set against its peers on the same device, and the first two against the best on the CPU."""
    n, models = 10_000_000 // shrink, 1_000_000 // shrink
    draws, rows = max(1_000 // shrink, 8), max(100_000 // shrink, 1_000)
    loop, responses = "jax.hessian loop", f"{models:,} Poisson responses on one 200 × 7 design"
    problems = {
        "tall": (f"logistic, {n:,} × 100", "logistic", partial(tall, "logistic", n, 100)),
        "batch": (responses, "poisson", partial(shared_design, models)),
        "own": (
            f"{models // 5:,} logistic models with their own designs",
            "logistic",
            partial(own_designs, models // 5),
        ),
        "softmax": (f"softmax, {10 * rows:,} × 100, 10 classes", "softmax", partial(tall, "softmax", 10 * rows, 100)),
        "bootstrap": (f"{draws:,} Poisson draws on {rows:,} × 50", "poisson", partial(bootstrap, draws, rows, 50)),
    }
    on_cpu = {"tall": NEWTON_PEERS[:2], "batch": ("glmax on the CPU",)}
    workloads = []
    for (name, (title, model, data)), dtype in product(problems.items(), ("float32", "float64")):
        own = partial(Workload, title=f"{title}, {dtype}", model=model, data=data, ours="jaxglm jit", dtype=dtype)
        peers = (loop,) if model == "softmax" else (loop, "glmax")
        workloads.append(own(f"{name}-{dtype}", peers=peers, target=2 if name in on_cpu else None))
        workloads += [own(f"{name}-{dtype}-cpu", peers=on_cpu[name])] if name in on_cpu else []
    return workloads


PRESETS = {"standard": standard, "gpu": gpu}
