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
