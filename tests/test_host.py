"""An eager call on host data compiles nothing for their shape, and fits X where it lies."""

import sys
import tracemalloc

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from oracles import policies, scoring_step, simulate
from routes import compilations
from scipy import sparse
from threadpoolctl import threadpool_limits

import jaxglm
from jaxglm.backend import progress
from jaxglm.sklearn import GLMClassifier, GLMRegressor

pytestmark = pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
POISSON = jaxglm.Poisson()
OWN = jaxglm.ExponentialFamily(jnp.exp)


def look_at(result, X, y):
    for use in jaxglm.residuals, jaxglm.leverage, jaxglm.cooks_distance, jaxglm.deviance:
        use(result, X, y)
    str(result.summary()), result.to_frame(), result.predict(X), result.predict_se(X)
    jaxglm.wald_test(result, np.eye(len(result.params))[1:]), jaxglm.contrast(result, result.params).conf_int()


JOBS = {
    "diagnostics": lambda X, y: look_at(jaxglm.fit(X, y + 1, jaxglm.Gamma(), cov="HC3"), X, y + 1),
    "a user's family": lambda X, y: look_at(jaxglm.fit(X, y, OWN), X, y),
    "a user's link": lambda X, y: jaxglm.fit(X, y, jaxglm.Poisson(jaxglm.Link(jnp.exp))).predict(X),
    "Tweedie": lambda X, y: jaxglm.fit(X, y, jaxglm.Tweedie(1.5), cov="cluster", clusters=np.arange(len(y)) % 50),
    "overdispersion": lambda X, y: jaxglm.fit(X, y**2, jaxglm.NegativeBinomial(), offset=X[:, 0]),
    "softmax": lambda X, y: jaxglm.fit(X, y % 3, jaxglm.Multinomial(3)).predict_se(X),
    "sparse lasso": lambda X, y: jaxglm.fit(sparse.csr_array(X * (X > 1)), y, POISSON, penalty=jaxglm.Lasso(0.01)),
    "float32": lambda X, y: jaxglm.fit(X.astype(np.float32), y > 1, jaxglm.Binomial(), penalty=jaxglm.Firth()),
    "path": lambda X, y: jaxglm.fit_path(X, y, POISSON, penalty=jaxglm.ElasticNet(), alphas=X.shape[1]).predict(X),
    "cross-validation": lambda X, y: jaxglm.fit_cv(X, y, POISSON, penalty=jaxglm.Ridge(), alphas=3, folds=2),
    "solvers": lambda X, y: [jaxglm.fit(X, y, POISSON, solver=s) for s in (jaxglm.LBFGS(), jaxglm.GradientDescent())],
    "score test": lambda X, y: jaxglm.adjust_pvalues(
        jaxglm.score_test(jaxglm.fit(X[:, :1], y, POISSON), X[:, :1], y, X[:, 1:]).pvalue
    ),
    "simulation and loss": lambda X, y: jaxglm.loss(
        (result := jaxglm.fit(X, y, jaxglm.Gaussian())).params, X, result.simulate(0, X), result.family
    ),
    "estimators": lambda X, y: [own.fit(X, y % 2).score(X, y % 2) for own in (GLMRegressor(), GLMClassifier())],
}


@pytest.mark.parametrize("job", JOBS)
def test_a_new_shape_compiles_nothing(job):
    JOBS[job](*simulate("Poisson"))
    with compilations() as compiled:
        for n, p in (333, 7), (40_000, 13):
            JOBS[job](*simulate("Poisson", n, p))
    assert not compiled


def test_a_family_compiles_one_kernel_in_two_lengths_and_hard_data_no_more():
    class Fresh(jaxglm.Poisson):
        pass

    (X, y), family = simulate("Poisson"), Fresh("identity")
    with compilations() as first:
        assert jaxglm.fit(X, y + 9, family).converged
    with compilations() as later:
        edge = jaxglm.fit(np.c_[X, X[:, 0]], y * (X[:, 0] > 0), family, offset=X[:, 1] / 99, start=np.full(5, 9.0))
        frame = policies()
        for terms in "age", "bs(age, df=4) + region * cover", "C(zone) + power":
            result = jaxglm.fit_formula(f"claims ~ {terms}", frame, family)
            str(result.summary()), result.predict(frame), jaxglm.residuals(result, frame)
    assert edge.status == jaxglm.Status.BOUNDARY and edge.aliased.any()
    assert (len(first), len(later)) == (2, 0)


@pytest.fixture(scope="module")
def on_disk(tmp_path_factory):
    """A read-only memmap of 190 MB, with a shifted column, and a response."""
    X, y = simulate("Poisson", 200_000, 120)
    X[:, 1] += 1e4
    np.save(path := tmp_path_factory.mktemp("memmap") / "X.npy", X)
    return np.load(path, mmap_mode="r"), y


@pytest.mark.parametrize(
    "use",
    [
        lambda X, y: jaxglm.leverage(jaxglm.fit(X, y, POISSON, cov="HC0"), X, y),
        lambda X, y: jaxglm.fit(X[::-1, ::-1], y, POISSON, weights=np.arange(len(y)) % 5),
        lambda X, y: jaxglm.fit_path(X, y, POISSON, alphas=[0.1, 0.001]),
    ],
    ids=["fit", "view", "lasso"],
)
def test_a_memmap_is_never_copied(on_disk, use):
    with threadpool_limits(2):
        tracemalloc.start()
        use(*on_disk)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert 0 < peak < 0.45 * on_disk[0].nbytes


@pytest.mark.parametrize("layout", ["Fortran", "strided", "float32", "int8", "shifted", "huge", "absent junk", "wide"])
def test_many_blocks_in_any_layout_reach_the_optimum(layout):
    X, y = simulate("Poisson", *((2_500, 1_030) if layout == "wide" else (70_001, 31)))
    X, weights = np.round(10 * X), 1.0 * (np.arange(len(y)) % 7 > 0)
    held = {
        "Fortran": np.asfortranarray,
        "strided": lambda X: np.repeat(X, 2, 1)[:, ::2],
        "float32": np.float32,
        "int8": np.int8,
        "shifted": lambda X: X + 2.0**35,
        "huge": lambda X: X * 2.0**600,
        "absent junk": lambda X: np.where(weights[:, None] > 0, X, np.resize([np.nan, 1e300, -np.inf], X.shape)),
    }.get(layout, np.asarray)(X)
    result = jaxglm.fit(held, y, POISSON, weights=weights)
    unit = 2.0**600 if layout == "huge" else 1
    level = result.predict(held[1:2], kind="linear")[0] - X[1] @ result.coef * unit
    step, se = scoring_step(X, y, np.r_[level, result.coef * unit], lambda mean: mean, "log", weights)
    assert np.abs(step / se).max() < (1e-4 if layout == "float32" else 1e-7)
    assert_allclose(result.se[1:] * unit, se[1:], rtol=1e-6)


LONG_WORK = {
    "pass": lambda **options: jaxglm.fit(*simulate("Poisson", 100_000, 30), POISSON, **options),
    "/4": lambda **options: jaxglm.fit_path(*simulate("Poisson"), POISSON, alphas=4, **options),
    "/2": lambda **options: jaxglm.fit_many([0, 0, 1, 1], [[1, 3, 5, 7], [2, 2, 9, 7]], POISSON, **options),
}


@pytest.mark.parametrize("sign", LONG_WORK)
@pytest.mark.parametrize(
    "wanted, terminal, delay, shown",
    [
        (None, True, 0, True),
        (None, False, 0, False),
        (None, True, 1e9, False),
        (False, True, 0, False),
        (True, False, 1e9, True),
    ],
)
def test_progress_shows_on_request_or_for_long_work_in_a_terminal(
    sign, wanted, terminal, delay, shown, capsys, monkeypatch
):
    monkeypatch.setattr(progress, "DELAY", delay)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    LONG_WORK[sign](progress=wanted)
    written = capsys.readouterr().err
    assert sign in written if shown else written == ""


def test_an_optax_optimiser_compiles_for_its_parameters_and_not_for_the_rows():
    solver = jaxglm.StochasticGradient(optax.adam(0.01), batch_size=512, epochs=1)
    jaxglm.fit(*simulate("Poisson", 200, 7), POISSON, solver=solver)
    with compilations() as compiled:
        jaxglm.fit(*simulate("Poisson", 3_333, 7), POISSON, solver=solver)
    assert not compiled
