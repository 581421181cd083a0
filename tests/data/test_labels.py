"""Labels are honoured or refused, and text that looks mistaken is pointed out."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import policies

import jaxglm

FRAME, POISSON = policies(), jaxglm.Poisson()
X, Y = FRAME[["age", "power"]], FRAME.claims


def test_a_dict_of_series_has_one_index_and_a_dict_of_arrays_none():
    shuffled = FRAME.sort_values("age")
    for table, y in [
        ({"age": shuffled.age, "power": shuffled.power.reset_index(drop=True)}, shuffled.claims.to_numpy()),
        ({"age": shuffled.age}, Y),
        (shuffled[["age"]].to_dict(), Y),
    ]:
        with pytest.raises(ValueError, match="different indexes"):
            jaxglm.fit(table, y, POISSON)
    with pytest.raises(ValueError, match="different indexes"):
        jaxglm.fit_many(X, [Y, shuffled.claims], POISSON)
    arrays = {name: shuffled[name].to_numpy() for name in X}
    assert_allclose(jaxglm.fit(arrays, shuffled.claims, POISSON).params, jaxglm.fit(X, Y, POISSON).params)


@pytest.mark.parametrize("kind", [jaxglm.Ridge, jaxglm.Lasso])
def test_factors_are_matched_by_the_name_of_a_column_or_a_term(kind):
    table = FRAME[["age", "region", "power"]]
    expected = jaxglm.fit(table, Y, POISSON, penalty=kind(0.1, factors=[0, 2, 2, 3, 1])).params
    for factors in {"region[west]": 3, "region": 2, "age": 0}, pd.Series({"region": 2, "age": 0, "region[west]": 3}):
        assert_allclose(jaxglm.fit(table, Y, POISSON, penalty=kind(0.1, factors=factors)).params, expected)
    assert_allclose(
        jaxglm.fit(table, Y, POISSON, penalty=kind(0.1, factors=pd.Series([0, 2, 2, 3, 1]))).params, expected
    )
    for design in table, X.to_numpy():
        with pytest.raises(ValueError, match="factors names 'Age'"):
            jaxglm.fit(design, Y, POISSON, penalty=kind(factors={"Age": 0}))


def test_a_matrix_a_start_and_parameters_are_matched_by_name():
    matrix = pd.DataFrame([[5.0, 1], [1, 900]], list(X), list(X))
    expected = jaxglm.fit(X, Y, POISSON, penalty=jaxglm.Quadratic(1, matrix.to_numpy()))
    for labelled in matrix.iloc[::-1, ::-1], matrix.iloc[::-1]:
        assert_allclose(jaxglm.fit(X, Y, POISSON, penalty=jaxglm.Quadratic(1, labelled)).params, expected.params)
    params = pd.Series(expected.params, expected.names)[::-1]
    with pytest.warns(jaxglm.FitWarning, match="MAX_ITER"):
        assert_allclose(jaxglm.fit(X, Y, POISSON, start=params, solver=jaxglm.Newton(0)).params, expected.params)
    assert_allclose(jaxglm.loss(params, X, Y, POISSON), jaxglm.loss(expected.params, X, Y, POISSON))
    with pytest.raises(ValueError, match="no value for 'Intercept'"):
        jaxglm.fit(X, Y, POISSON, start=params[:2])


def test_a_number_for_each_model_must_come_in_the_order_of_the_models():
    counts, family = pd.DataFrame([Y, Y], ["g1", "g2"]), jaxglm.NegativeBinomial(pd.Series({"g2": 0.1, "g1": 0.5}))
    with pytest.raises(ValueError, match="labels in another order"):
        jaxglm.fit_many(X, counts, family)
    assert_allclose(family.variance([0, 0]), [1.1, 1.5])


def test_an_offset_is_matched_to_the_classes():
    offset, family = pd.DataFrame({"east": 0, "north": FRAME.exposure, "west": -X.age / 50}), jaxglm.Multinomial(3)
    expected = jaxglm.fit(X, FRAME.region, family, offset=offset.to_numpy())
    result = jaxglm.fit(X, FRAME.region, family, offset=offset.iloc[:, ::-1])
    assert_allclose(result.predict(X, offset=offset.iloc[:, [1, 0, 2]]), expected.predict(X, offset=offset.to_numpy()))


@pytest.mark.parametrize("design", [X, X.to_numpy()], ids=["table", "array"])
def test_a_missing_cluster_label_is_refused_or_its_row_dropped(design):
    labels = [f"c{i % 20}" for i in range(1, len(Y))]
    expected = jaxglm.fit(X[1:], Y[1:], POISSON, cov="cluster", clusters=labels).se
    masked = np.ma.masked_equal(np.r_[-1, np.arange(1, len(Y)) % 20], -1)
    for clusters in (
        *([gap, *labels] for gap in (np.nan, None, pd.NA, " ")),
        *(holder(["", *labels]) for holder in (np.array, pd.Series, pl.Series)),
        masked,
    ):
        with pytest.raises(ValueError, match=r"clusters.* row 0"):
            jaxglm.fit(design, Y, POISSON, cov="cluster", clusters=clusters)
        assert_allclose(jaxglm.fit(design, Y, POISSON, cov="cluster", clusters=clusters, missing="drop").se, expected)


def test_a_blank_is_missing_unless_it_is_a_declared_category():
    table = FRAME.assign(region=FRAME.region.mask(FRAME.index < 8, "").mask(FRAME.index == 0, " "))
    for right in "region", "C(region)", "I(region == 'west')":
        with pytest.raises(ValueError, match="'region' is missing or NaN in row 0 and 7 more"):
            jaxglm.fit_formula(f"claims ~ {right}", table, POISSON)
    dropped = jaxglm.fit_formula("claims ~ region", table, POISSON, missing="drop")
    assert_allclose(dropped.params, jaxglm.fit_formula("claims ~ region", FRAME[8:], POISSON).params)
    assert np.isnan(dropped.predict(table.astype({"region": "category"}))[:8]).all()
    declared = jaxglm.fit_formula("claims ~ region", table[1:].astype({"region": "category"}), POISSON)
    assert_allclose(declared.predict({"region": [""]}), Y[1:8].mean())


@pytest.mark.parametrize("spelling", ["West", " west", "WEST "])
def test_levels_that_differ_only_in_case_or_spaces_are_quoted(spelling):
    table = FRAME.assign(region=FRAME.region.mask(FRAME.index < 8, spelling))
    for formula in "claims ~ region", "I(region == 'west') ~ age":
        with pytest.warns(jaxglm.FitWarning, match=f"{spelling!r}, 'west'"):
            jaxglm.fit_formula(formula, table, POISSON)
    assert len(jaxglm.fit_formula("claims ~ region", table.astype({"region": "category"}), POISSON).params) == 4
    assert len(jaxglm.fit_formula("claims ~ region.str.strip().str.lower()", table, POISSON).params) == 3


def test_an_identifier_is_refused_unless_it_is_penalised_or_repeats():
    table, y = pd.DataFrame({"policy": [f"P{i % 1_001}" for i in range(2_001)]}), np.arange(2_001) % 3
    with pytest.raises(ValueError, match="'policy' has 1,001 levels in 2,001 rows"):
        jaxglm.fit(table, y, jaxglm.Gaussian())
    with pytest.raises(ValueError, match="identifier"):
        jaxglm.fit(table.assign(x=y), y, jaxglm.Gaussian(), penalty=jaxglm.Lasso(1, factors={"policy": 0}))
    assert jaxglm.fit(table, y, jaxglm.Gaussian(), penalty=jaxglm.Lasso(1)).converged
    assert jaxglm.fit(table, y, jaxglm.Gaussian(), freq_weights=2).converged


def test_proportions_that_imply_fractional_successes_warn():
    x, y, trials = [0, 1, 2, 3], [0.2, 0.5, 1 / 3, 1], [5, 2, 3, 0.7]
    for options in {}, {"weights": [5, 2, 4, 1]}, {"freq_weights": trials}:
        with pytest.warns(jaxglm.FitWarning, match="whole number of successes"):
            jaxglm.fit(x, y, jaxglm.Binomial(), **options)
    assert jaxglm.fit(x, y, jaxglm.Binomial(), weights=trials).converged
    assert jaxglm.fit(x, y, jaxglm.QuasiBinomial()).converged
