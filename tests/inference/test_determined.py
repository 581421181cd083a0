"""Predictions and contrasts say what the data determine: no more under aliasing, and no less under separation."""

import dataclasses
import re

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import policies, simulate
from scipy import special

import jaxglm
from jaxglm.sklearn import GLMRegressor

POISSON = jaxglm.Poisson()
pytestmark = pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")


def test_an_empty_cell_is_treated_as_an_unseen_level():
    frame = policies().query("region != 'west' or cover == 'low'")
    result = jaxglm.fit_formula("claims ~ region * cover", frame, POISSON)
    new, west = {"region": ["west"] * 2, "cover": ["low", "high"], "claims": [1, 1]}, frame.query("region == 'west'")
    for call in (
        result.predict,
        result.predict_se,
        lambda new: jaxglm.deviance(result, new),
        lambda new: result.simulate(0, new),
    ):
        with pytest.raises(ValueError, match="don't determine the mean in row 1"):
            call(new)
    assert_allclose(result.predict(new, unseen="nan"), [west.claims.mean(), np.nan])
    assert_allclose(result.predict_se(new, kind="linear", unseen="nan"), [west.claims.sum() ** -0.5, np.nan], rtol=1e-6)
    assert_allclose(result.predict(new, unseen="reference"), west.claims.mean() * np.exp([0, result.params[3]]))
    assert np.isnan(jax.jit(lambda result: result.predict(new))(result)).tolist() == [False, True]


@given(st.integers(0, 1_000), st.integers(1, 5), st.sampled_from([None, jaxglm.Lasso(0.1, factors=[0] * 6 + [1])]))
def test_rows_are_refused_exactly_outside_the_span_in_any_units(seed, rank, penalty):
    rng = np.random.default_rng(seed)
    mixing, units, shift = rng.integers(-2, 3, (rank, 6)), 10.0 ** rng.integers(-9, 9, 7), rng.choice([0, 1e4], 7)
    rows = np.c_[rng.standard_normal((50, rank)) @ mixing, rng.standard_normal(50)]
    units[:6][~mixing.any(0)], units[6] = 1, 1
    result = jaxglm.fit((rows[:30] + shift) * units, rng.poisson(3, 30), POISSON, penalty=penalty)
    new = np.r_[rows * 3, rows[0] + 0.1 * np.eye(7)]
    outside = [np.linalg.matrix_rank(np.r_[rows, [row]], 1e-9) > np.linalg.matrix_rank(rows, 1e-9) for row in new]
    assert np.isnan(result.predict((new + shift) * units, unseen="nan", kind="linear")).tolist() == outside


def test_a_contrast_in_the_span_has_an_error_though_it_weighs_an_aliased_parameter():
    X, y = simulate("Poisson", p=2)
    result, plain = jaxglm.fit(np.c_[X, X.sum(1)], y, POISSON), jaxglm.fit(X, y, POISSON)
    assert_allclose(jaxglm.contrast(result, [[0, 1, 0, 1], [0, 1, 0, 2]]).se, [plain.se[1], np.nan])


def test_scikit_learns_estimators_predict_outside_the_span():
    X, y = simulate("Poisson", p=2)
    estimator = GLMRegressor(POISSON).fit(np.c_[X, 0 * y], y)
    assert_allclose(estimator.predict(np.c_[X, y]), estimator.result_.predict(np.c_[X, 0 * y]))
    assert np.isfinite(estimator.score(np.c_[X, y], y))


def test_levels_keep_their_errors_when_the_reference_has_no_events():
    frame = policies()
    frame["claims"] *= (frame.region != "east") & (frame.cover != "low")
    with pytest.warns(jaxglm.FitWarning, match="level 'east' of 'region' and 'low' of 'cover'") as caught:
        result = jaxglm.fit_formula("claims ~ age + region + cover", frame, POISSON)
    rest = frame.query("region != 'east' and cover != 'low'")
    expected = jaxglm.fit_formula("claims ~ age + region", rest, POISSON)
    assert_allclose(
        result.predict_se(frame), pd.Series(expected.predict_se(rest), rest.index).reindex(frame.index), 1e-6
    )
    difference = {"region[T.west]": 1, "region[T.north]": -1}
    assert_allclose(jaxglm.contrast(result, difference)[:2], [expected.params[2], expected.se[2]], rtol=1e-6)
    assert_allclose(jaxglm.wald_test(result, difference).pvalue, expected.pvalues[2], rtol=1e-6)
    advised = eval(re.search("reference=({.*})", str(caught[0].message))[1])
    assert jaxglm.fit_formula("claims ~ age + region + cover", frame, POISSON, reference=advised).diverging.sum() == 2


@pytest.mark.parametrize("right", ["g", "g * x"])
def test_the_level_that_is_advised_has_events(right):
    table = {"g": list("pppqqqrrr"), "x": [0, 1, 2] * 3, "y": [0, 0, 0, 0, 0, 0, 2, 1, 3]}
    with pytest.warns(jaxglm.FitWarning, match="level 'p' of 'g'.*reference={'g': 'r'}"):
        jaxglm.fit_formula(f"y ~ {right}", table, POISSON)


def test_the_classes_that_remain_keep_the_errors_of_their_probabilities():
    result = jaxglm.fit([0] * 6 + [1] * 4, [0, 0, 1, 1, 2, 2, 1, 1, 1, 2], jaxglm.Multinomial(3))
    assert_allclose(result.predict_se([0, 1]), [[(2 / 9 / 6) ** 0.5] * 3, [np.nan, *[(3 / 16 / 4) ** 0.5] * 2]], 1e-6)


@pytest.mark.parametrize("family", [POISSON, jaxglm.NegativeBinomial(0.3), jaxglm.Binomial("probit")], ids=repr)
@pytest.mark.parametrize("y", [[0, 0, 1, 0], [0, 0, 0, 0]])
def test_each_penalty_that_a_warning_recommends_gives_finite_estimates(family, y):
    with pytest.warns(jaxglm.FitWarning, match="SEPARATED") as caught:
        jaxglm.fit([0, 0, 1, 1], y, family)
    names = re.findall(r"(\w+)\(\)", str(caught[0].message))
    assert ("Ridge" in names) == any(y) and ("Firth" in names) == (family is POISSON)
    for name in names:
        assert jaxglm.fit([0, 0, 1, 1], y, family, penalty=getattr(jaxglm, name)()).converged


def test_a_results_parameters_cannot_be_changed_apart_from_the_rest():
    result = jaxglm.fit(*simulate("Poisson"), POISSON)
    assert not hasattr(result, "replace") and not dataclasses.is_dataclass(result)
    with pytest.raises(AttributeError, match="params"):
        result.params = np.ones(4)


def shops():
    """The second has no rows of the reference level, and the third none of the last."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": np.arange(180) // 60, "h": list("abc") * 20 + list("bc") * 30 + list("ab") * 30})
    frame["x"], frame["h"] = rng.normal(size=180), pd.Categorical(frame.h, ordered=True)
    return frame.assign(y=np.array([0, 1, 3])[frame.h.cat.codes] + frame.x + rng.normal(0, 0.1, 180))


@pytest.mark.parametrize("options", [{}, {"monotone": {"h": "increasing"}}, {"bounds": {"h": (0, None)}}], ids=str)
def test_no_table_compares_with_a_level_that_a_group_never_saw(options, route):
    frame = shops()
    batch = jaxglm.fit_many("y ~ h + x", frame, jaxglm.Gaussian(), by="shop", **options)
    unknown = np.array([[0, 0, 0, 0], [1, 1, 1, 0], [0, 0, 1, 0]], bool)
    table = batch.to_frame()
    for values in batch.se, batch.pvalues, batch.cov.diagonal(0, 1, 2), table.estimate, table.pvalue:
        assert np.isnan(np.reshape(values, (3, 4))).tolist() == unknown.tolist()
    for found in jaxglm.effect(batch, frame, "h"), jaxglm.margins(batch[0], frame, "h"):
        assert_allclose(np.ravel(found.estimate)[-2:], [1, np.nan if found.estimate.ndim > 1 else 3], atol=0.1)
    assert np.isnan(jaxglm.effect(batch, frame, "h").estimate[1, 1:]).all()
    assert np.isnan(jaxglm.contrast(batch[1], {"h[T.b]": 1}).estimate) and "undetermined" in str(batch[1].summary())
    # What the group does show keeps its value and its error.
    own = jaxglm.fit_formula("y ~ h + x", frame[frame.shop == 1], jaxglm.Gaussian())
    seen = jaxglm.contrast(batch[1], {"h[T.c]": 1, "h[T.b]": -1})
    assert_allclose([seen.estimate, seen.se, batch.se[1, 3]], [own.params[1], *own.se[1:]], rtol=1e-6)
    assert_allclose(batch.predict(frame, by="shop")[60:120], own.predict(frame[60:120]), atol=1e-8)


def test_a_term_is_tested_though_its_comparisons_are_undetermined():
    frame = shops().query("shop == 1")
    with pytest.warns(jaxglm.FitWarning, match=r"Undetermined: Intercept, C.*\[T.b\]"):
        result = jaxglm.fit_formula("y ~ x + C(h, levels=['a', 'b', 'c'])", frame, jaxglm.Gaussian())
    own, term = jaxglm.fit_formula("y ~ x + h", frame, jaxglm.Gaussian()), list(result.terms)[1]
    assert_allclose(jaxglm.wald_test(result, term).statistic, jaxglm.wald_test(own, "h").statistic)
    assert np.isnan(jaxglm.wald_test(result, result.names[2]).pvalue)
    assert np.isnan(jaxglm.profile_interval(result, frame)).all(1).tolist() == [True, False, True, True]


def test_an_empty_cell_at_the_reference_hides_its_comparison_and_a_copied_factor_hides_none():
    frame = policies().assign(again=lambda frame: frame.region)
    result = jaxglm.fit_formula("claims ~ cover * region", frame.query("region != 'west' or cover != 'low'"), POISSON)
    assert [x for x, mark in zip(result.names, result.undetermined & ~result.aliased) if mark] == ["region[T.west]"]
    copied, plain = (jaxglm.fit_formula(f"claims ~ {terms}", frame, POISSON) for terms in ("region + again", "region"))
    assert_allclose(copied.se[:3], plain.se)


@given(st.permutations(["age", "year", "born", "x"]), st.sampled_from([1, 1e-6, 3e7]), st.booleans())
def test_an_effect_outside_the_span_is_nan_in_any_order_of_the_terms(terms, unit, linear):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.integers(20, 60, 90) * unit, "year": rng.integers(2000, 2020, 90) * unit})
    frame = frame.assign(born=frame.year - frame.age, x=rng.normal(size=90) / unit, y=rng.poisson(4, 90))
    family = jaxglm.Gaussian() if linear else POISSON
    result, plain = (jaxglm.fit_formula(f"y ~ {'+'.join(x)}", frame, family) for x in (terms, ["age", "year", "x"]))
    array = jaxglm.fit(X := frame[terms].to_numpy(), frame.y.to_numpy(), family)
    for function in jaxglm.margins, jaxglm.effect:
        for name in "age", "year", "born":
            assert np.isnan(
                [function(result, frame, name).estimate[-1], function(array, X, terms.index(name)).se[-1]]
            ).all()
        found, expected = function(result, frame, "x"), function(plain, frame, "x")
        assert_allclose([found.estimate[-1], found.se[-1]], [expected.estimate[-1], expected.se[-1]], rtol=1e-6)


def test_the_diagnostics_take_the_remedies_that_their_errors_name():
    frame = policies().query("region != 'west' or cover == 'low'")
    result = jaxglm.fit_formula("claims ~ region * cover + bs(age, df=3)", frame, POISSON)
    new = frame[:4].assign(region=["east", "west", "south", "east"], cover="high", age=[30, 30, 30, 99])
    for function in jaxglm.residuals, jaxglm.leverage, jaxglm.cooks_distance, lambda r, X, **kw: r.simulate(0, X, **kw):
        assert np.isnan(function(result, new, unseen="nan", extrapolate="clip")).tolist() == [False, True, True, False]
    options = {"unseen": "reference", "extrapolate": "extend"}
    mean = result.predict(new, **options)
    assert_allclose(jaxglm.residuals(result, new, kind="response", **options), new.claims - mean)
    assert_allclose(jaxglm.deviance(result, new, **options), 2 * special.kl_div(new.claims, mean).sum())
    for row in range(1, 4):
        with pytest.raises(ValueError, match=r"unseen=|extrapolate="):
            jaxglm.deviance(result, new[row : row + 1])
        with pytest.raises(ValueError, match=r"^(?!.*(unseen|extrapolate)=).*such rows"):
            jaxglm.drop1(result, new[row : row + 1])
