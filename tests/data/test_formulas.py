import math
import pickle
import re

import formulaic
import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import R, policies

import jaxglm
from jaxglm.data.tables import Formula, apply, learn

FRAME, POISSON = policies(), jaxglm.Poisson()
USED = FRAME.assign(cover=FRAME.cover.cat.remove_unused_categories())
RATING = "claims ~ age + region + cover"


def as_matrix(design):
    with jax.enable_x64(True):
        return np.asarray(design.expand())


def assert_encoded_as_formulaic_does(terms, penalty=None):
    model = Formula(f"claims ~ {terms}", FRAME, [], {})
    design, _, encoding = learn(model, {"y": model.response}, POISSON, penalty, model.intercept, None, False)
    expected = formulaic.model_matrix(terms, USED, ensure_full_rank=penalty is None)
    assert ("Intercept",) * model.intercept + encoding.names == tuple(expected.columns)
    expected = expected.to_numpy(float)[:, model.intercept :]
    assert_allclose(as_matrix(design), expected, atol=1e-12)
    assert_allclose(as_matrix(apply(encoding, FRAME[3:9], {}, "raise", False)[0]), expected[3:9], atol=1e-12)


@pytest.mark.parametrize(
    "terms",
    [
        "region * cover * age",
        "0 + region:cover + C(zone):log(power)",
        "region/C(zone)",
        "bs(age, df=4):C(zone) + poly(power, 2):cr(exposure, df=3, constraints='center')",
        "bs(age, df=5, include_intercept=True) + scale(power) + I(age > 40) + {power / age}",
        "C(region, contr.sum) * C(zone) + C(cover, contr.treatment('high'))",
        "C(region, Treatment('west')) + C(zone, contr.poly) + C(cover, levels=['high', 'low'])",
        "C(region, [[1, 0], [2, 1], [0, 4]]) + hashed(region, levels=2)",
        "1",
    ],
)
def test_the_design_is_formulaics_own_and_new_rows_get_the_training_knots(terms):
    assert_encoded_as_formulaic_does(terms)


VARIABLES = st.sampled_from(["age", "region", "cover", "C(zone)", "bs(power, df=3)"])


@pytest.mark.slow
@given(
    st.lists(st.lists(VARIABLES, min_size=1, max_size=3, unique=True), min_size=1, max_size=3),
    st.booleans(),
    st.booleans(),
)
def test_any_sum_of_interactions_is_encoded_as_formulaic_does(terms, intercept, penalised):
    formula = " + ".join([str(int(intercept)), *map(":".join, terms)])
    assert_encoded_as_formulaic_does(formula, jaxglm.Ridge() if penalised else None)


def test_a_fit_equals_statsmodels_however_the_offset_is_given():
    expected = smf.glm(RATING, USED, family=sm.families.Poisson(), exposure=USED.exposure).fit(tol=1e-13)
    half = FRAME.assign(half=FRAME.log_exposure / 2)
    results = [
        jaxglm.fit_formula(RATING, FRAME, POISSON, offset="log_exposure"),
        jaxglm.fit_formula(
            RATING + " + offset(log(exposure))",
            pl.from_pandas(FRAME).cast({"cover": pl.Enum(["low", "high"])}),
            POISSON,
        ),
        jaxglm.fit_formula(RATING + " + offset(half)", half, POISSON, offset="half"),
    ]
    for result in results:
        assert_allclose(result.params, expected.params[list(result.names)], rtol=1e-7)
        assert_allclose(result.predict(half), expected.fittedvalues, rtol=1e-7)
        assert_allclose(
            result.predict(FRAME[["cover", "age", "region"]], offset=0),
            expected.fittedvalues / FRAME.exposure,
            rtol=1e-7,
        )
        assert_allclose(jaxglm.residuals(result, half), expected.resid_deviance, atol=1e-7)
        with pytest.raises(ValueError, match=r"no column .* offset=0"):
            result.predict(FRAME[["cover", "age", "region"]])
    assert_allclose(results[1].predict(FRAME, offset="log_exposure"), expected.fittedvalues, rtol=1e-7)


def test_an_offset_that_was_partly_an_array_is_asked_for_again():
    frame = FRAME.assign(half=FRAME.log_exposure / 2)
    result = jaxglm.fit_formula(RATING + " + offset(half)", frame, POISSON, offset=frame.half.to_numpy())
    with pytest.raises(ValueError, match="pass offset"):
        result.predict(frame)
    assert_allclose(result.predict(frame, offset=frame.half), result.predict(frame, offset=0) * frame.exposure)


def decades(age):
    return age / 10


def test_a_pickle_keeps_the_knots_levels_and_the_callers_names():
    knots, C = [50], 1.0
    result = jaxglm.fit_formula(
        "claims ~ bs(power, knots=knots, degree=1) + I(decades(age) * math.pi) + C(cover)",
        FRAME,
        POISSON,
        offset="log_exposure",
    )
    expected = result.predict(FRAME)
    knots[0] = C * math.pi
    restored = pickle.loads(pickle.dumps(result))
    assert jax.tree.structure(restored) == jax.tree.structure(result)
    high = (FRAME.cover == "high").to_numpy()
    assert_allclose(restored.predict(FRAME[high].astype({"cover": str})), expected[high])
    with pytest.raises(ValueError, match=r"bs\(power.*beyond its range"):
        restored.predict(FRAME.assign(power=1e6))


def test_names_with_spaces_accents_and_those_of_transforms_work():
    renamed = {
        "age": "âge du conducteur",
        "power": "µW",
        "region": "région",
        "claims": "n° claims",
        "log_exposure": "offset",
    }
    frame = FRAME.rename(columns=renamed).assign(scale=FRAME.exposure)
    formula = "`n° claims` ~ log(`âge du conducteur`) + log(µW) + région + offset(offset)"
    expected = jaxglm.fit_formula("claims ~ log(age) + log(power) + region", FRAME, POISSON, offset="log_exposure")
    assert_allclose(jaxglm.fit_formula(formula, frame, POISSON).predict(frame), expected.predict(FRAME))
    assert Formula("y ~ scale(scale)", frame, [], {}).predictors["scale(scale)"].columns == ("scale",)


def test_one_row_or_none_can_be_predicted():
    result = jaxglm.fit_formula("claims ~ bs(age, df=4)", FRAME, POISSON, offset="log_exposure", missing="drop")
    expected = result.predict(FRAME)[3:4]
    for row in FRAME.iloc[3], FRAME.iloc[3].to_dict(), FRAME[3:4]:
        assert_allclose(result.predict(row), expected)
    assert result.predict(FRAME[:0]).shape == (0,) and np.isnan(result.predict({"age": None}, offset=0)).all()


def test_a_dot_stands_for_the_columns_that_have_no_other_use():
    frame = FRAME[["claims", "age", "region", "cover", "log_exposure"]]
    result = jaxglm.fit_formula("claims ~ .", frame, POISSON, offset="log_exposure")
    assert result.names == ("Intercept", "age", "region[T.north]", "region[T.west]", "cover[T.high]")


def test_a_dot_leaves_out_the_response_however_it_is_written():
    frame = FRAME[["age", "claims", "power", "exposure"]].rename(columns={"claims": "n.claims"})
    for left in "n.claims", "I((`n.claims` > 2).astype(int))", "center(`n.claims`)", "np.abs(Q('n.claims'))":
        for right in ".", ". - exposure - n.claims":
            result = jaxglm.fit_formula(f"{left} ~ {right}", frame, jaxglm.Gaussian(), weights="exposure")
            assert result.names == ("Intercept", "age", "power")


def test_columns_named_like_the_intercept_or_a_term_are_neither():
    expected = jaxglm.fit_formula("claims ~ age * region + power", FRAME, POISSON)
    frame = FRAME[["claims", "age", "region", "power"]].rename(columns={"age": 1, "power": 0})
    for right in ". + `1`:region", "`1` * region + `0`":
        result = jaxglm.fit_formula(f"claims ~ {right}", frame, POISSON)
        assert_allclose(result.params, expected.params)
    assert not jaxglm.fit_formula("claims ~ 0 + Intercept", FRAME.assign(Intercept=FRAME.age), POISSON)._spec.intercept
    for right, name in ("Intercept", "Intercept"), ("region + .", "region[T.west]"), ("log(age) + .", "log(age)"):
        with pytest.raises(ValueError, match=re.escape(name) + ".*Rename"):
            jaxglm.fit_formula(f"claims ~ {right}", FRAME[["claims", "age", "region"]].assign(**{name: 2.0}), POISSON)
    with pytest.raises(ValueError, match="share a name"):
        jaxglm.fit(frame.assign(**{"1": 2.0}), "claims", POISSON)


@pytest.mark.parametrize("right", R["formulas"])
def test_a_formula_means_what_it_does_in_r_on_repeated_rows(right):
    result, expected = jaxglm.fit_formula(f"y ~ {right}", R["table"], POISSON, freq_weights="k"), R["formulas"][right]
    assert_allclose(result.params, expected["params"], rtol=1e-7, atol=1e-9)
    levels = [level for variable in result._encoding.predictors.values() for level in variable.levels or ()]
    assert levels == list(np.ravel(expected["levels"])[1:])
    if not np.isnan(expected["new"]).all():
        assert_allclose(result.predict(R["new"], kind="linear", extrapolate="extend"), expected["new"], rtol=1e-7)


def test_successes_and_failures_are_a_response_as_in_r():
    table, expected = pd.DataFrame(R["table"]), R["trials"]
    table = pd.concat([table.assign(f=6 - table.s), table[:1].assign(s=0, f=0)], ignore_index=True)
    result = pickle.loads(pickle.dumps(jaxglm.fit_formula("cbind(s, f) ~ x", table, jaxglm.Binomial())))
    assert_allclose([*result.params, result.aic], [*expected["params"], expected["aic"]])
    assert_allclose(jaxglm.residuals(result, table)[:-1], expected["residuals"], atol=1e-8)
    assert set(np.round(6 * result.simulate(0, table[["x"]], weights=6), 9)) <= set(range(7))
    weighted = jaxglm.fit_formula("cbind(s, f) ~ x", table, jaxglm.QuasiBinomial(), weights="w")
    assert_allclose(weighted.se / np.sqrt(weighted.dispersion), expected["weighted"], rtol=1e-6)
    assert_allclose(jaxglm.deviance(weighted, table), weighted.deviance)
    with pytest.raises(ValueError, match="negative count"):
        jaxglm.fit_formula("cbind(s, -s) ~ x", table, jaxglm.Binomial())


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("exp10(exposure)", 10**FRAME.exposure),
        ("I(old + low)", 1 * (FRAME.age > 50) + (FRAME.cover == "low")),
        ("np.add(old, ~low)", 1 * (FRAME.age > 50) + (FRAME.cover != "low")),
        ("I(-(old | low))", -1 * ((FRAME.age > 50) | (FRAME.cover == "low"))),
        ("np.exp(old)", np.exp(1.0 * (FRAME.age > 50))),
        ("cover.map({'low': 1, 'high': 5})", 1 + 4 * (FRAME.cover == "high")),
        ("I(center(age) * center(age))", (FRAME.age - FRAME.age.mean()) ** 2),
    ],
)
def test_arithmetic_is_that_of_numbers(term, expected):
    frame = FRAME.assign(old=FRAME.age > 50, low=(FRAME.cover == "low").astype("boolean"))
    result = jaxglm.fit_formula(f"claims ~ {term}", frame, POISSON)
    assert_allclose(result.predict(frame[:9], kind="linear"), result.intercept + result.coef * np.array(expected[:9]))


@pytest.mark.parametrize("spline", ["cr(age, df=4)", "cc(age, df=4)", "cr(age, df=4) * cover"])
def test_a_regression_spline_spans_what_its_whole_basis_does_without_aliasing(spline):
    whole = formulaic.model_matrix(spline, USED)
    assert_allclose(
        jaxglm.fit_formula(f"claims ~ {spline}", FRAME, jaxglm.Gaussian()).predict(FRAME),
        sm.OLS(FRAME.claims, whole).fit().fittedvalues,
    )


@pytest.mark.parametrize(
    "term", ["cr(power, 3, constraints='center')", "I(power > power.quantile(0.7))", "standardize(power)"]
)
def test_what_a_term_learns_follows_the_frequency_weights(term):
    counts = np.where(FRAME.power > 60, 9, FRAME.index % 2)
    weighted = jaxglm.fit_formula(f"claims ~ {term}", FRAME, POISSON, freq_weights=counts)
    assert_allclose(
        weighted.params, jaxglm.fit_formula(f"claims ~ {term}", FRAME.loc[FRAME.index.repeat(counts)], POISSON).params
    )


def test_the_response_and_the_offset_learn_from_the_rows_that_are_fitted():
    formula = "scale(claims) ~ age + offset(power / power.max())"
    frame = FRAME.assign(age=FRAME.age.mask(FRAME.power > 70))
    dropped, complete = (
        jaxglm.fit_formula(formula, x, jaxglm.Gaussian(), missing="drop") for x in (frame, frame.dropna())
    )
    assert_allclose(dropped.params, complete.params)


@pytest.mark.parametrize("spline", ["bs(age, df=4)", "ns(age, df=3)", "cr(age, df=3)"])
def test_a_value_beyond_a_splines_range_is_named_or_clipped(spline):
    result, new = jaxglm.fit_formula(f"claims ~ {spline}", FRAME, POISSON), {"age": [40, 95, 3]}
    for method in result.predict, result.predict_se:
        with pytest.raises(ValueError, match=r"95 in row 1 and 1 more, beyond its range of 18 to 79.*extrapolate="):
            method(new)
        assert_allclose(method(new, extrapolate="clip"), method({"age": [40, 79, 18]}))


def test_small_integers_do_not_overflow_and_a_lag_reaches_over_dropped_rows():
    frame = FRAME.astype({"age": "int8"})
    frame.loc[5, "power"] = np.nan
    model = Formula("claims ~ I(age ** 2) + lag(age) + power", frame, [], {})
    X = as_matrix(learn(model, {"y": model.response}, POISSON, None, True, None, True)[0])
    assert np.flatnonzero(np.isnan(X).any(1)).tolist() == [0, 5]
    assert_allclose(X[6, :2], [FRAME.age[6] ** 2, FRAME.age[5]])


@pytest.mark.slow
def test_a_categorical_response_names_the_classes():
    result = jaxglm.fit_formula("region ~ cover", FRAME, jaxglm.Multinomial(3))
    shares = pd.crosstab(USED.cover, USED.region, normalize="index")
    assert result.classes == tuple(shares.columns) and "west: cover[T.high]" in str(result.summary())
    assert_allclose(result.predict({"cover": ["low", "high"]}), shares)
    assert_allclose(jaxglm.deviance(result, FRAME), result.deviance)
    table = result.to_frame().set_index(["class", "term"])
    assert_allclose(table.estimate["west", "Intercept"], np.log(shares.west["low"] / shares.east["low"]))


stray = np.zeros(len(FRAME))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("claims ~ agee", "no column 'agee'. Did you mean 'age'"),
        ("claims ~ log(Power)", "no column 'Power'.*Did you mean 'power'"),
        ("claims ~ tanh(age)", "NumPy's is np.tanh"),
        ("claims ~ pspline(age)", "not defined. Define or import"),
        ("claims ~ . - agee", "removes 'agee'"),
        ("claims ~ age - power", "removes 'power'"),
        ("claims ~ age * region - age:power", "removes 'age:power'"),
        ("claims ~ age + (-power)", "removes 'power'"),
        ("claims ~ age + claims", "'claims' is in the response"),
        ("log(claims + 1) ~ age:I(claims > 2)", r"right side too, in I\(claims > 2\)"),
        ("I(claims / exposure) ~ offset(log(exposure))", "'exposure' is in the response"),
        ("cbind(claims, 20 - claims) ~ age", "needs Binomial"),
        ("claims ~ I(age > 30 & power < 50)", "parentheses"),
        ("claims ~ I(region == 1)", "holds text"),
        ("claims ~ I(age == '30')", "Drop the quotes"),
        ("claims ~ np.log(age, power)", "takes 1"),
        ("claims ~ poly(cover == 'low', 2)", "distinct values"),
        ("claims ~ cut(age, c(20, 40, 90))", r"'cut.*' is missing or NaN in row"),
        ("claims ~ I(age + stray)", "'stray'.*Make it a column"),
        ("claims ~ log(text)", "'text' holds numbers as text"),
        ("claims ~ text", r"'text' holds numbers as text.*C\(\)"),
        ("text ~ age", "'text' holds numbers as text"),
        ("claims ~ log(age - 30)", r"'log\(age - 30\)' is missing or NaN in row"),
        ("claims ~ region + cover + log(age - 18)", r"-inf in column 'log\(age - 18\)'"),
        ("claims ~ I(age.mean())", "one value for each row"),
        ("claims ~ age:offset(power)", "offset has no coefficient"),
        ("claims ~ C(region, contr.treatment('south'))", "contrasts of .* do not suit"),
        ("claims ~ C(region, levels=['east', 'west'])", "holds 'north'"),
        ("claims ~ 2:age", r"inside I\(\)"),
        ("claims / exposure ~ age", "one response"),
        ("region ~ age", r"levels 'east', 'north', 'west'.*Multinomial\(3\)"),
        ("age + region", "response ~ terms"),
        ("claims ~ age | region", "response ~ terms"),
        ("claims ~ log exposure", "backticks"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(formula, message):
    with pytest.raises(ValueError, match=message):
        jaxglm.fit_formula(formula, FRAME.assign(text=FRAME.age.astype(str)), POISSON, offset="log_exposure")
