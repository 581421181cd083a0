import math
import pickle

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
from oracles import policies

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
        "bs(age, df=4):C(zone) + poly(power, 2):cr(exposure, df=3)",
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
    with pytest.raises(ValueError, match=r"bs\(power.*extrapolation"):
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


@pytest.mark.parametrize("term", ["I(power - power.mean())", "I(power / power.max())", "I(power > power.median())"])
def test_a_term_that_depends_on_the_whole_column_predicts_only_its_own_table(term):
    result = jaxglm.fit_formula(f"claims ~ {term} + region + cover", FRAME, POISSON, offset="log_exposure")
    assert_allclose(result.predict(FRAME).sum(), FRAME.claims.sum())
    with pytest.raises(ValueError, match="depends on the whole column"):
        result.predict(FRAME[:50])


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
        ("claims ~ sqrt(age)", "np.sqrt"),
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
