import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import policies, simulate, with_ones
from scipy import special, stats

import jaxglm

FRAME, POISSON = policies().assign(young=lambda frame: frame.age < 30), jaxglm.Poisson()


def fit(right, frame=FRAME, **options):
    return jaxglm.fit_formula(f"claims ~ {right}", frame, POISSON, **options)


def assert_is(found, result, average):
    """A contrast is this function of the parameters, with the error that differences give."""
    steps = np.diag(result.se) / 1e3
    gradient = np.array([average(result.params + step) - average(result.params - step) for step in steps]).T / result.se
    se = np.sqrt((gradient @ result.cov * gradient).sum(-1)) * 500
    assert_allclose([found.estimate, found.se], [average(result.params), se], rtol=1e-5, atol=1e-9)


def test_terms_are_labelled_as_the_formula_has_them_and_hold_all_their_columns():
    result = fit("bs(age,df=4) + region:cover")
    assert {label: list(rows) for label, rows in result.terms.items()} == {
        "bs(age, df=4)": [1, 2, 3, 4],
        "region:cover": [5, 6, 7, 8, 9],
    }
    assert_allclose(jaxglm.design_matrix(result, FRAME) @ result.params, result.predict(FRAME, kind="linear"))
    assert_allclose(jaxglm.wald_test(result, "cover : region"), jaxglm.wald_test(result, np.eye(10)[5:]))
    assert jaxglm.wald_test(result, ["bs(age,df=4)", "Intercept"]).df == 5
    with pytest.raises(ValueError, match=r"no term.*Did you mean 'bs\(age, df=4\)'"):
        jaxglm.wald_test(result, "age")


def test_an_arrays_columns_are_terms_and_a_term_is_tested_in_every_class():
    X, y = simulate("Multinomial")
    result = jaxglm.fit(X, y, jaxglm.Multinomial(3))
    assert list(result.terms) == ["x0", "x1", "x2"]
    assert_allclose(jaxglm.design_matrix(result, X), with_ones(X))
    own, covariance = result.params[2, 1:], result.cov[7:9, 7:9]
    assert_allclose(jaxglm.wald_test(result, "x1")[:2], [own @ np.linalg.solve(covariance, own), 2])


def test_a_term_is_tested_without_its_aliased_columns():
    with pytest.warns(jaxglm.FitWarning, match="Aliased"):
        result = fit("I(region == 'west') + region")
    assert_allclose(jaxglm.wald_test(result, "region")[1:3], [1, result.pvalues[2]])


def test_the_delta_method_takes_any_function_and_a_batch():
    X, Y = simulate("Poisson")[0], np.array([simulate("Poisson", seed=seed)[1] for seed in range(2)])
    batch = jaxglm.fit_many(X, Y, jaxglm.QuasiPoisson())
    found = jaxglm.delta_method(batch, lambda params: {"rate": jnp.exp(params[0]), "ratio": params[1] / params[3]})
    assert isinstance(found.se, np.ndarray) and pickle.loads(pickle.dumps(found)).names == ("rate", "ratio")
    assert_is(jax.tree.map(lambda x: x[1], found), batch[1], lambda b: np.array([np.exp(b[0]), b[1] / b[3]]))
    assert_allclose(found.pvalue, 2 * stats.t.sf(np.abs(found.statistic), 116))
    assert found.to_frame()[["model", "term"]].values.tolist() == [[i, x] for i in (0, 1) for x in ("rate", "ratio")]


@pytest.mark.parametrize(
    "right",
    [
        "bs(power, df=5) * region",
        "log(power) + power:age + I(power**2 / age) + sqrt(power):poly(power, 2)",
        "C(zone) * power + offset(log(exposure * power))",
        "0 + ns(power, 3) + pmax(power - 50, 0) + I(power - power.mean()):young",
    ],
)
def test_a_slope_goes_through_splines_transforms_interactions_and_the_offset(right):
    result = fit(right, weights="exposure")

    def mean(params, shift):
        frame = FRAME.assign(power=FRAME.power + shift)
        offset = np.log(frame.exposure * frame.power) if "offset" in right else 0
        eta = jaxglm.design_matrix(result, frame, extrapolate="extend") @ params + offset
        return np.average(np.exp(eta), weights=FRAME.exposure)

    assert_is(
        jaxglm.margins(result, FRAME, "power"), result, lambda b: np.array([mean(b, 1e-3) - mean(b, -1e-3)]) * 500
    )


@pytest.mark.parametrize(
    ("variable", "column", "levels"),
    [
        ("region", "region", ["west", "east", "north"]),
        ("young", "young", [False, True]),
        ("C(zone)", "zone", list(range(10, 201, 10))),
        ("cut(power, c(0, 40, 60, 200))", "power", [30, 50, 70]),
    ],
)
def test_a_factors_levels_are_compared_with_its_reference(variable, column, levels):
    result = fit("region * young + C(zone) + cut(power, c(0, 40, 60, 200))", reference={"region": "west"})
    rows = [jaxglm.design_matrix(result, FRAME.assign(**{column: level})) for level in levels]
    margin, curve = jaxglm.margins(result, FRAME, variable), jaxglm.effect(result, FRAME, variable)
    assert_is(margin, result, lambda b: np.array([(np.exp(Z @ b) - np.exp(rows[0] @ b)).mean() for Z in rows[1:]]))
    assert_is(curve, result, lambda b: np.array([((Z - rows[0]) @ b).mean() for Z in rows]))
    assert margin.names == curve.names[1:] and len(curve.to_frame()) == len(levels)


def test_an_effect_is_averaged_over_the_rows_by_their_counts():
    counts = np.arange(len(FRAME)) % 3
    result, ages = fit("bs(age, df=4) * region + I(age * power) + offset(log(age))"), [40, 20, 70]
    repeated = FRAME.loc[FRAME.index.repeat(counts)]
    eta = np.array([result.predict(repeated.assign(age=age), kind="linear").mean() for age in ages])
    curve = jaxglm.effect(result, pl.from_pandas(FRAME), "age", ages, freq_weights=counts)
    assert_allclose(curve.estimate, eta - eta[0], atol=1e-12)
    frame = curve.to_frame(exponentiate=True)
    assert curve.names[1] == "age[20]" and list(frame.level) == ages
    assert_allclose(frame[["lower", "upper"]], np.exp(curve.conf_int()))
    assert len(jaxglm.effect(result, FRAME, "power").names) == 100


def test_an_arrays_margins_are_the_closed_form_in_every_class():
    X, y = simulate("Multinomial")
    result = jaxglm.fit(X, y, jaxglm.Multinomial(3))
    chances, margin = special.softmax(with_ones(X) @ result.params, 1), jaxglm.margins(result, X, 1)
    assert_allclose(margin.estimate, (chances * (result.params[2] - (chances @ result.params[2])[:, None])).mean(0))

    def average(params):
        means = [jax.nn.softmax(with_ones(X + np.array([0, step, 0])) @ params).mean(0) for step in (1e-5, -1e-5)]
        return (means[0] - means[1]) / 2e-5

    assert_allclose(margin.se, jaxglm.delta_method(result, average).se, rtol=1e-6)
    assert margin.names == ("0: x1", "1: x1", "2: x1")
    assert_allclose(jaxglm.effect(result, X, "x1", [1, 3]).estimate, [0, 0, 0, *2 * result.params[2]])


def test_a_batch_with_its_own_weights_gets_each_models_own():
    weights = np.random.default_rng(0).poisson(1, (3, len(FRAME)))
    X = FRAME[["age", "region"]]
    batch = jaxglm.fit_many(X, FRAME.claims, POISSON, freq_weights=weights)
    for function in jaxglm.margins, jaxglm.effect:
        for variable in "age", "region":
            whole = function(batch, X, variable, freq_weights=weights)
            assert_allclose(np.array(whole)[:, 2], function(batch[2], X, variable, freq_weights=weights[2]))


@pytest.mark.slow
def test_they_run_under_jit_and_grad_in_float32():
    def run(offset):
        result = fit("bs(age, df=4) * region", offset=offset)
        margin = jaxglm.margins(result, FRAME, "age", offset=offset)
        curve = jaxglm.effect(result, FRAME, "region")
        return margin.estimate[0], (margin, curve, jaxglm.delta_method(result, jnp.exp))

    offset = np.log(FRAME.exposure.to_numpy())
    (_, found), gradient = jax.jit(jax.value_and_grad(run, has_aux=True))(offset)
    for ours, expected in zip(found, run(offset)[1]):
        assert_allclose(ours[:2], expected[:2], rtol=2e-3, atol=1e-6)
    step = np.eye(len(FRAME))[7] / 1e3
    assert_allclose(gradient[7], (run(offset + step)[0] - run(offset - step)[0]) * 500, rtol=1e-2)


@pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
def test_what_the_data_leave_open_is_nan_and_the_rest_keeps_its_error():
    frame = FRAME[(FRAME.region != "west") | (FRAME.cover != "high")]
    result = fit("region * cover", frame)
    for function in jaxglm.margins, jaxglm.effect:
        found = function(result, frame, "region")
        assert np.isnan(found.estimate[-1]) and np.isfinite(found.se[-2])
    frame = FRAME.assign(claims=FRAME.claims * (FRAME.region != "east"))
    rest = frame[frame.region != "east"]
    whole, part = (jaxglm.margins(fit("age + region", own), own, "age") for own in (frame, rest))
    assert_allclose(np.multiply(whole[:2], len(frame)), np.multiply(part[:2], len(rest)))


def test_the_rows_that_the_fit_dropped_are_left_out():
    frame = FRAME.assign(claims=FRAME.claims.mask(FRAME.index < 30), power=FRAME.power.mask(FRAME.index > 200))
    result = fit("age * region + power", frame, missing="drop")
    for function in jaxglm.margins, jaxglm.effect:
        assert_allclose(function(result, frame, "region"), function(result, frame.dropna(), "region"))


def test_a_family_without_a_mean_has_no_margins():
    X, y = simulate("Poisson")
    result = jaxglm.fit(X, y, jaxglm.CustomFamily(lambda eta, y: jnp.exp(eta) - y * eta))
    assert np.isnan(jaxglm.margins(result, X, 0)[:2]).all()


def test_a_penalised_fit_has_a_curve_without_a_band():
    result = fit("C(zone)", penalty=jaxglm.Differences(0.1))
    curve = jaxglm.effect(result, FRAME, "zone")
    assert_allclose(curve.estimate[1:], result.coef)
    assert np.isnan(curve.se).all()


@pytest.mark.parametrize(
    ("right", "call", "message"),
    [
        ("age", lambda result: jaxglm.margins(result, FRAME, "power"), "no term"),
        ("age + cut(age, 3)", lambda result: jaxglm.margins(result, FRAME, "age"), "changes in steps"),
        ("I(age > 40)", lambda result: jaxglm.margins(result, FRAME, "age"), "jumps"),
        ("sqrt(age - 18)", lambda result: jaxglm.margins(result, FRAME, "age"), "no finite slope"),
        ("log(age)", lambda result: jaxglm.effect(result, FRAME, "age", [1, 0]), "no finite value where age is 0"),
        ("bs(age, 4)", lambda result: jaxglm.effect(result, FRAME, "age", [30, 99]), "beyond its range"),
        ("region", lambda result: jaxglm.effect(result, FRAME, "region", ["south"]), "no level 'south'"),
        ("age", lambda result: jaxglm.margins(result, FRAME, "age", weights=-FRAME.age), "not negative"),
        ("age", lambda result: jaxglm.margins(result, pd.DataFrame({"age": [1, None]}), "age"), "missing"),
    ],
)
def test_what_has_no_answer_is_refused(right, call, message):
    result = fit(right)
    with pytest.raises(ValueError, match=message):
        call(result)


def test_the_plot_shows_the_curve_and_its_band():
    result = fit("bs(age, df=4) + region")
    curve = jaxglm.effect(result, FRAME, "age", [50, 20, 70])
    (ax,) = jaxglm.plot.effect(result, FRAME, "age", [50, 20, 70], exponentiate=True).axes
    assert_allclose(ax.lines[-1].get_xydata(), np.c_[[20, 50, 70], np.exp(curve.estimate[[1, 0, 2]])])
    assert_allclose(ax.collections[0].get_paths()[0].vertices[:, 1].max(), np.exp(curve.conf_int().max()))
    (ax,) = jaxglm.plot.effect(jaxglm.effect(result, FRAME, "region")).axes
    assert [label.get_text() for label in ax.get_xticklabels()] == ["east", "north", "west"]


@pytest.mark.parametrize(
    ("term", "slope"),
    [
        ("log(x)", lambda x: 1 / x),
        ("sqrt(x)", lambda x: 0.5 / np.sqrt(x)),
        ("np.exp(-x**2)", lambda x: -2 * x * np.exp(-(x**2))),
        ("I((x > 3) * (x - 3))", lambda x: 1.0 * (x > 3)),
        ("pmin(x, z)", None),
    ],
)
def test_a_slope_is_found_over_many_powers_of_ten_and_past_a_kink(term, slope):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.lognormal(0, 6, 3_000), "z": rng.lognormal(size=3_000), "y": rng.normal(size=3_000)})
    result = jaxglm.fit_formula(f"y ~ {term}", frame, jaxglm.Gaussian())
    expected = result.coef * np.mean(frame.x < frame.z if slope is None else slope(frame.x))
    assert_allclose(jaxglm.margins(result, frame, "x").estimate, expected, rtol=1e-5)


@pytest.mark.parametrize(
    "term",
    ["I(power > 50)", "I(power**2 + 5 * (power > 50))", "np.floor(power / 9)", "I(power > age)", "np.sign(power - 47)"],
)
def test_a_jump_between_the_rows_has_no_slope_but_has_an_effect(term):
    result = fit(term)
    with pytest.raises(ValueError, match=r"jumps where power is .* use effect"):
        jaxglm.margins(result, FRAME, "power")
    ends = (result.predict(FRAME.assign(power=x), kind="linear").mean() for x in (70, 30))
    assert_allclose(jaxglm.effect(result, FRAME, "power", at=[30, 70]).estimate[1], np.subtract(*ends))


@pytest.mark.parametrize("right", ["age", "age + log_exposure"])
@pytest.mark.parametrize("function", [jaxglm.margins, jaxglm.effect])
def test_a_column_is_followed_into_the_offset_that_names_it(function, right):
    named, written = fit(right, offset="log_exposure"), fit(f"{right} + offset(log_exposure)")
    found, expected = (function(result, FRAME, "log_exposure") for result in (named, written))
    assert_allclose([found.estimate, found.se], [expected.estimate, expected.se], rtol=1e-6)
    slope = 1 + named.params[2:].sum()
    assert_allclose(jaxglm.margins(named, FRAME, "log_exposure").estimate, slope * FRAME.claims.mean(), rtol=1e-6)
