import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import policies, simulate, with_ones
from scipy import optimize, special

import jaxglm
from jaxglm import Differences, Lasso, Ridge, Status
from jaxglm.sklearn import GLMRegressor

FRAME, POISSON, GAUSSIAN = policies(), jaxglm.Poisson(), jaxglm.Gaussian()
RISING = {"C(zone)": "increasing"}


def fit(right, frame=FRAME, family=POISSON, **options):
    return jaxglm.fit_formula(f"claims ~ {right}", frame, family, **options)


def isotonic(frame, increasing=True):
    means = frame.groupby("zone").claims.agg(["mean", "size"])
    fitted = optimize.isotonic_regression(means["mean"], weights=means["size"], increasing=increasing).x
    return frame.zone.map(dict(zip(means.index, fitted)))


@pytest.mark.parametrize("scale", [1, 1e-9, 1e9])
def test_bounds_give_bounded_least_squares_in_any_units(scale, route):
    X, y = simulate("Gaussian", p=6)
    X, bounds = X + X[:, :1] + 100, np.array([[-1, 0], [0.3, 1], [0, np.inf], [-np.inf, np.inf], [0, 1], [0.1, 0.1]])
    expected = optimize.lsq_linear(with_ones(X), y, np.c_[[-np.inf, np.inf], np.add(bounds, [0, 1e-15]).T], "bvls").x
    result = jaxglm.fit(X * scale, y, GAUSSIAN, bounds=bounds / scale)
    assert_allclose(result.coef * scale, expected[1:], atol=1e-9)
    held = np.isclose(expected[1:, None], bounds).any(1)
    assert result.converged and list(result.at_bound) == [False, *held] and 1 < held.sum() < 6
    rest = jaxglm.fit(X[:, ~held] * scale, y, GAUSSIAN, offset=X[:, held] @ expected[1:][held])
    assert np.isnan(result.se[result.at_bound]).all() and "at bound" in str(result.summary())
    assert_allclose([*result.se[~result.at_bound], result.aic], [*rest.se, rest.aic], rtol=1e-6)


@pytest.mark.parametrize("right", ["C(zone)", "0 + C(zone)"])
@pytest.mark.parametrize("reference", [10, 70, 200])
@pytest.mark.parametrize("direction", ["increasing", "decreasing"])
def test_a_monotone_factor_is_the_isotonic_regression(right, reference, direction):
    frame = FRAME.assign(claims=FRAME.claims + (FRAME.zone // 60 if direction == "increasing" else 60 // FRAME.zone))
    result = fit(right, frame, monotone={"C(zone)": direction}, reference={"zone": reference})
    expected = isotonic(frame, direction == "increasing")
    assert_allclose(result.predict(frame), expected)
    assert result.n_obs - result.df_resid == expected.nunique() == 20 - result.at_bound.sum()


def random_problem(rng):
    n, levels = rng.choice([25, 80, 400]), rng.integers(3, 12)
    frame = pd.DataFrame({"f": rng.integers(0, levels, n), "x": rng.gamma(2, 10, n), "a": rng.normal(size=n)})
    eta = rng.normal(0, 0.7, levels)[frame.f] + np.sin(frame.x / 10) / 2 + frame.a / 3
    family = [POISSON, jaxglm.Binomial(), jaxglm.Binomial("probit"), jaxglm.Poisson("softplus")][rng.integers(4)]
    frame["claims"] = rng.poisson(np.exp(eta)) if type(family) is jaxglm.Poisson else rng.random(n) < special.ndtr(eta)
    terms, pairs = ["C(f)", "bs(x, df=5)", "a"], [(0, np.inf), (-np.inf, 0.1), (-0.3, 0.2)]
    return frame, family, {
        "monotone": {term: str(rng.choice(["increasing", "decreasing"])) for term in terms if rng.random() < 0.7},
        "bounds": {term: pairs[rng.integers(3)] for term in terms if rng.random() < 0.3},
        "penalty": {term: kind(0.01) for term in terms if (kind := rng.choice([None, None, Ridge, Lasso]))},
    }  # fmt: skip


@pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
@settings(max_examples=80)
@given(st.integers(0, 100_000))
def test_multipliers_exist_that_prove_the_optimum(seed):
    frame, family, options = random_problem(np.random.default_rng(seed))
    result = fit("C(f) + bs(x, df=5) + a", frame, family, **options)
    Z, params, unit = jaxglm.design_matrix(result, frame), result.params, np.eye(len(result.params))
    gradient, l1 = family.row_slope(Z @ params, frame.claims.to_numpy(float)) @ Z / len(Z), np.zeros(len(params))
    walls = []
    for term, rows in result.terms.items():
        kind = type(options["penalty"].get(term))
        l1[rows], gradient[rows] = 0.01 * (kind is Lasso), gradient[rows] + 0.01 * (kind is Ridge) * params[rows]
        if term in options["monotone"]:
            whole = term == "C(f)" and term in options["penalty"]
            steps = np.diff(unit[rows], axis=0, **({} if whole else {"prepend": 0}))
            walls += [(step if options["monotone"][term] == "increasing" else -step, 0) for step in steps]
        low, high = options["bounds"].get(term, (-np.inf, np.inf))
        walls += [wall for row in unit[rows] for wall in ((row, low), (-row, -high))]
    slack = np.array([normal @ params - level for normal, level in walls])
    rounding = 1e-9 * result.diverging.any()
    assert result.status in (Status.CONVERGED, Status.SEPARATED) and slack.min() >= -rounding
    active, zeros = [-normal for (normal, _), own in zip(walls, slack) if own <= rounding], (params == 0) & (l1 > 0)
    limits = np.transpose([(0, np.inf)] * (1 + len(active)) + [(-0.01, 0.01)] * zeros.sum())
    forces = np.transpose([0 * params, *active, *unit[zeros]])
    assert np.abs(optimize.lsq_linear(forces, -gradient - l1 * np.sign(params), limits, "bvls").fun).max() < 1e-7


@pytest.mark.parametrize("penalty", [None, {"age": Lasso(1e3)}])
def test_only_what_the_constraints_let_run_off_is_separated(penalty, route):
    options = {"monotone": RISING, "penalty": penalty, "bounds": {"age": (0, 0)}}
    frame = FRAME.assign(claims=FRAME.claims * (FRAME.zone < 190))
    assert_allclose(fit("age + C(zone)", frame, **options).check().predict(frame), isotonic(frame), rtol=1e-6)
    frame = FRAME.assign(claims=FRAME.claims * (FRAME.zone > 20))
    with pytest.warns(jaxglm.FitWarning, match="SEPARATED"):
        result = fit("age + C(zone)", frame, **options)
    assert_allclose(result.predict(frame), isotonic(frame), rtol=1e-6, atol=1e-12)
    assert np.diff(result.params[result.terms["C(zone)"]], prepend=0).min() > -1e-9


@pytest.mark.filterwarnings("ignore:Aliased")
@pytest.mark.parametrize("penalty", [None, Lasso(1, factors=[0, 0, 0, 1])])
def test_an_aliased_column_is_used_where_a_bound_holds_its_twin(penalty):
    X, y = simulate("Gaussian")
    plain = jaxglm.fit(X[:, :2], y, GAUSSIAN).coef
    X = np.c_[X[:, :2], X[:, 0], X[:, 2]]
    for high, expected in (0.1, [0.1, plain[1], plain[0] - 0.1, 0]), (9, [*plain, 0, 0]):
        result = jaxglm.fit(X, y, GAUSSIAN, bounds={0: (None, high), 3: (0, 0)}, penalty=penalty)
        assert_allclose(result.check().coef, expected, atol=1e-7)
        # Either way the two could trade values, so neither is determined.
        assert result.aliased.tolist() == [False, False, False, True, False] and result.df_resid == len(y) - 3


@pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
def test_a_level_without_rows_is_carried_along_in_a_bootstrap():
    X, frame = FRAME[["zone"]].astype("category"), FRAME.assign(claims=FRAME.claims + FRAME.zone // 40)
    counts = np.array([frame.zone != zone for zone in (20, 100, 200)]) * 1.0
    batch = jaxglm.fit_many(X, frame.claims, POISSON, freq_weights=counts, monotone={"zone": "increasing"}).check()
    for result, own in zip(batch, counts > 0):
        assert_allclose(result.predict(X[own]), isotonic(frame[own]), rtol=1e-7)
        assert np.diff(result.coef, prepend=0).min() >= 0


@pytest.mark.parametrize(
    ("family", "options"),
    [
        (jaxglm.NegativeBinomial(), {}),
        (jaxglm.Poisson("identity"), {}),
        (jaxglm.Gaussian("log"), {}),
        (jaxglm.Tweedie(1.5), {"cov": "HC3"}),
        (jaxglm.QuasiPoisson(), {"cov": "cluster", "clusters": np.arange(120) // 4}),
    ],
)
def test_every_method_gives_the_fit_without_the_held_column(family, options):
    X, y = simulate("NegativeBinomial")
    result = jaxglm.fit(X, y + 1, family, bounds=(0, None), **options)
    expected = jaxglm.fit(X[:, ~result.at_bound[1:]], y + 1, family, **options)
    assert result.converged and result.at_bound[3] and (jaxglm.fit(X, y + 1, family).coef[2] < 0)
    assert_allclose(np.array([result.params, result.se])[:, ~result.at_bound], [expected.params, expected.se], 1e-5)
    assert_allclose(result.predict_se(X), expected.predict_se(X[:, ~result.at_bound[1:]]), 1e-5)


def test_firths_penalty_keeps_the_whole_information():
    (X, y), family, firth = simulate("Binomial", n=25), jaxglm.Binomial(), jaxglm.Firth()
    bounds = [(None, None), (None, 0.2), (None, None), (0.1, None)]
    expected = optimize.minimize(
        lambda b: jaxglm.loss(b, X, y, family, penalty=firth), np.zeros(4), bounds=bounds, tol=1e-14
    ).x
    result = jaxglm.fit(X, y, family, penalty=firth, bounds=bounds[1:])
    assert_allclose(result.params, expected, atol=1e-5)
    assert result.at_bound.any() and list(np.isnan(result.se)) == list(result.at_bound)


def test_a_lasso_with_bounds_takes_more_columns_than_rows_along_a_path():
    X, y = simulate("Gaussian", n=40, p=300)
    path = jaxglm.fit_path(X, y, GAUSSIAN, bounds=(0, 0.3), alphas=12).check()
    score = (y - path.predict(X)) @ X / 40 / path.alphas[:, None]
    assert not path.coef[0].any() and path.coef[1].any() and path.coef.max() == 0.3 and path.coef.min() == 0
    assert score[path.coef < 0.3].max() < 1 + 1e-5 and score[path.coef > 0].min() > 1 - 1e-5


def test_bounds_determine_more_columns_than_rows():
    X, y = simulate("Gaussian", n=40, p=60)
    result, expected = jaxglm.fit(X, y, GAUSSIAN, bounds=(0, None)), optimize.nnls(X - X.mean(0), y - y.mean())[0]
    assert_allclose(result.predict(np.eye(60)) - result.intercept, expected, atol=1e-9)
    assert list(result.at_bound[1:]) == list(expected == 0)


def test_bounds_are_given_by_name_or_for_each_model():
    X = FRAME[["age", "region"]]
    expected = jaxglm.fit(X, FRAME.claims, POISSON, bounds=[[0, np.inf], [-0.1, 0.1], [0.2, np.inf]]).params
    named = {"region": (-0.1, 0.1), "age": (0, None), "region[T.west]": (0.2, np.inf)}
    for bounds in named, pd.DataFrame(named, dtype=float).fillna(np.inf).T:
        assert_allclose(jaxglm.fit(X, FRAME.claims, POISSON, bounds=bounds).params, expected)
    assert_allclose(GLMRegressor(POISSON, bounds=named).fit(X, FRAME.claims).coef_, expected[1:])
    with pytest.warns(jaxglm.FitWarning, match="1 of 3 models is INVALID_INPUT"):
        batch = jaxglm.fit_many(X, FRAME.claims, POISSON, bounds=named | {"age": ([0, 2, 0.01], 1)})
    assert_allclose(batch.coef[:, 0], [0, np.nan, 0.01])


def test_a_contrast_that_the_constraints_fix_has_no_error():
    frame = FRAME.assign(claims=FRAME.claims + FRAME.zone // 60)
    result = fit("age + C(zone)", frame, monotone=RISING)
    j = next(j for j in range(3, 21) if result.at_bound[j] and not result.at_bound[j - 1])
    rows = np.eye(21)[[j, j - 1]]
    assert np.isnan(jaxglm.contrast(result, [rows[0], rows[0] - rows[1], rows[1]]).se).tolist() == [True, True, False]
    assert jaxglm.margins(result, frame, "age").se > 0 and np.isnan(jaxglm.wald_test(result, "C(zone)").pvalue)


@pytest.mark.slow
@pytest.mark.parametrize("penalty", [None, {"C(zone)": Differences(0.05), "region": Lasso(0.01)}, jaxglm.Firth()])
def test_derivatives_hold_the_active_constraints_and_follow_the_bounds(penalty, x64):
    frame = FRAME.assign(claims=FRAME.claims + FRAME.zone // 60)

    def summary(x):
        bounds = {"age": (x[0], None), "C(zone)": (None, x[1])}
        options = {
            "bounds": bounds,
            "monotone": RISING,
            "penalty": penalty,
            "offset": x[2] * np.sin(frame.index.values),
        }
        result = fit("age + region + C(zone)", frame, **options)
        return result.params @ np.cos(np.arange(len(result.params))) + result.deviance / 100

    x = np.array([0.001, 0.3, 0.1])
    value, gradient = jax.jit(jax.value_and_grad(summary))(x)
    expected = [(summary(x + step) - summary(x - step)) / 2e-4 for step in np.eye(3) / 1e4]
    assert_allclose([value, *gradient], [summary(x), *expected], rtol=2e-3)


@pytest.mark.slow
def test_a_batch_runs_under_jit_and_vmap_in_float32():
    X = FRAME[["age", "zone"]].astype({"zone": "category"})
    Y = np.random.default_rng(0).poisson(1 + FRAME.zone.to_numpy() / 100, (12, len(X))).astype(float)
    options = {"monotone": {"zone": "increasing", "age": "decreasing"}}
    ours = jax.jit(jax.vmap(lambda y: jaxglm.fit(X, y, POISSON, **options)))(Y).check()
    assert_allclose(ours.params, jaxglm.fit_many(X, Y, POISSON, **options).params, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": {"age": (1, 0)}}, "'age' leave it no value.*at least 1 and at most 0"),
        ({"bounds": {"age": (np.nan, 0)}}, "'age' leave it no value"),
        ({"bounds": {"C(zone)[T.50]": (None, -1)}, "monotone": RISING}, "to be monotone"),
        ({"bounds": {"Intercept": (0, 1)}}, "no term"),
        ({"bounds": {"age": 0}}, r"must be \(low, high\)"),
        ({"bounds": np.zeros((3, 2))}, "each of the 23 columns"),
        ({"monotone": {"zone": "increasing"}}, r"Did you mean 'C\(zone\)'"),
        ({"monotone": {"age": "up"}}, "'increasing', 'decreasing'"),
        ({"monotone": {"ns(power, 3)": "increasing"}}, "B-spline"),
        ({"monotone": ["age"]}, "must be a dict"),
        ({"monotone": RISING, "solver": jaxglm.LBFGS()}, "Newton"),
        ({"monotone": RISING, "family": jaxglm.Multinomial(30)}, "vector η"),
    ],
)
def test_constraints_that_can_not_be_met_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit("age + C(zone) + ns(power, 3)", **options)


def test_levels_that_are_tied_above_an_empty_reference_are_aliased_together():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"group": np.arange(600) // 20, "x": rng.normal(size=600), "f": np.resize(["b", "c"], 600)})
    table["y"] = rng.poisson(np.where(table.f == "b", 30, 5) * np.exp(table.x))
    table.loc[0, "f"] = "a"
    table["f"] = pd.Categorical(table.f, ordered=True)
    with pytest.warns(jaxglm.FitWarning, match="aliased"):
        batch = jaxglm.fit_many("y ~ x + f", table, POISSON, by="group", monotone={"f": "increasing"})[1:]
    pooled = jaxglm.fit_many("y ~ x", table, POISSON, by="group")[1:]
    assert batch.converged.all() and np.isnan(batch.se[:, 2:]).all()
    assert_allclose([batch.aic, batch.df_resid, batch.se[:, 1]], [pooled.aic, pooled.df_resid, pooled.se[:, 1]], 1e-6)


@pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
@given(st.integers(0, 10_000), st.sampled_from([0, 1]), st.sampled_from(["increasing", "decreasing"]))
def test_a_monotone_spline_with_tied_knots_has_the_aliased_columns_of_a_free_one(seed, end, direction):
    rng = np.random.default_rng(seed)
    x = np.where(rng.random(200) < rng.uniform(0.3, 0.7), end, rng.random(200))
    table, term = {"x": x, "claims": x * rng.normal() + rng.normal(size=200)}, f"bs(x, df={rng.integers(6, 10)})"
    free, held = fit(term, table, GAUSSIAN), fit(term, table, GAUSSIAN, monotone={term: direction})
    assert held.aliased.tolist() == free.aliased.tolist()
    # Coefficients that are tied count as one.
    design, values = jaxglm.design_matrix(held, table)[:, 1:], held.coef.round(10)
    merged = np.column_stack([np.ones(200), *(design @ (values == value) for value in set(values) - {0})])
    assert held.df_resid == 200 - np.linalg.matrix_rank(merged)
