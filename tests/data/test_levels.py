"""Levels are matched by what they stand for, and have an order only if the user gave one."""

import datetime
from decimal import Decimal

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import simulate

import jaxglm
from jaxglm.sklearn import GLMRegressor

GAUSSIAN, POISSON = jaxglm.Gaussian(), jaxglm.Poisson()
Y = np.array([1.0, 2, 4, 3, 4, 6])
MEANS = np.tile([2, 3, 5], 2)
DAYS = pd.Series(pd.to_datetime(["2024-01-01", "2024-01-02", "2024-03-01"] * 2))
SPANS = pd.Series(pd.to_timedelta([0.5, 30, 72] * 2, "h"))
FRACTIONS = np.tile([0.1, 1 / 3, 2], 2)
SAME = {
    "a date and its midnight": (DAYS, DAYS.dt.date),
    "units of time": (DAYS.astype("M8[ns]"), DAYS.astype("M8[s]")),
    "time zones": (DAYS.dt.tz_localize("UTC"), DAYS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
    "durations": (SPANS, pd.Series([datetime.timedelta(hours=x) for x in [0.5, 30, 72] * 2], dtype=object)),
    "float32": (FRACTIONS, FRACTIONS.astype(np.float32)),
    "decimals": ([Decimal(x) for x in ["0.10", "7.00", "12.5"] * 2], [0.1, 7, 12.5] * 2),
}


@pytest.mark.parametrize("swap", [1, -1])
@pytest.mark.parametrize("name", SAME)
def test_levels_and_groups_are_matched_by_their_values(name, swap):
    first, second = SAME[name][::swap]
    old, new, level = pd.DataFrame({"g": first, "y": Y}), pd.DataFrame({"g": second}), list(second)[1]
    result = jaxglm.fit_formula("y ~ C(g)", old, GAUSSIAN, reference={"g": level})
    assert_allclose([result.intercept, *result.predict(new)], [3, *MEANS])
    assert_allclose(jaxglm.effect(result, old, "g", at=list(second)[:3]).estimate, [0, 1, 3], atol=1e-12)
    assert_allclose(jaxglm.fit_formula("y ~ g", old.astype({"g": "category"}), GAUSSIAN).predict(new), MEANS)
    given = list(second)[2::-1]  # noqa: F841  (the formulas read it)
    for term in "C(g, levels=given)", "factor(g, given)":
        result = jaxglm.fit_formula(f"y ~ {term}", old, GAUSSIAN)
        assert_allclose([result.intercept, *result.predict(new)], [5, *MEANS])
    assert_allclose(jaxglm.fit_many("y ~ 1", old, GAUSSIAN, by="g").predict(new, by="g"), MEANS)
    assert_allclose(jaxglm.fit_many("y ~ 1", old, GAUSSIAN, by=old.g).predict(new, by=new.g), MEANS)
    crossed = jaxglm.fit_many("y ~ 1", old.assign(h="a"), GAUSSIAN, by=["g", "h"])
    assert_allclose(crossed.predict(new.assign(h="a"), by=["g", "h"]), MEANS)


@pytest.mark.parametrize(
    "levels, other",
    [
        (DAYS, pd.Timestamp("2024-01-01 00:00:00.000000001")),
        (DAYS, pd.Timestamp("2024-01-01", tz="UTC")),
        (FRACTIONS, 0.1 + 1e-10),
        ([2**24, 1, 2] * 2, 2**24 + 1),
        (["1.0", "a", "b"] * 2, "1.00"),
    ],
)
def test_a_value_that_is_only_near_a_level_is_unseen(levels, other):
    result = jaxglm.fit_formula("y ~ C(g)", {"g": levels, "y": Y}, GAUSSIAN)
    assert np.isnan(result.predict({"g": [other]}, unseen="nan")).all()


def test_groups_warn_of_near_identical_labels_unless_they_are_categorical():
    frame = pd.DataFrame({"town": ["Ayr", "ayr ", "Bath"] * 2, "year": 1, "y": Y})
    for by in "town", ["year", "town"], frame.town, frame.town.to_numpy():
        with pytest.warns(jaxglm.FitWarning, match="'Ayr', 'ayr '"):
            jaxglm.fit_many("y ~ 1", frame, GAUSSIAN, by=by)
    declared = frame.astype({"town": "category"})
    for by in "town", declared.town, pl.Series(frame.town.tolist(), dtype=pl.Categorical):
        assert len(jaxglm.fit_many("y ~ 1", declared, GAUSSIAN, by=by)) == 3


STEPS = ["L1", "L2", "L10"]
RULES = [lambda term: {"monotone": {term: "increasing"}}, lambda term: {"penalty": {term: jaxglm.Differences(1e-9)}}]


@pytest.mark.parametrize("rule", RULES, ids=["monotone", "Differences"])
def test_steps_follow_only_an_order_that_was_given(rule):
    text, ordered = pd.Series(STEPS * 2), pd.Categorical(STEPS * 2, STEPS, ordered=True)
    unordered = text, text.astype("category"), ordered.as_unordered(), text.str[1:], pd.Categorical(MEANS, [3, 2, 5])
    for column in unordered:
        with pytest.raises(ValueError, match=r"levels of 'C\(g\)' in order"):
            jaxglm.fit_formula("y ~ C(g)", {"g": column, "y": Y}, GAUSSIAN, **rule("C(g)"))
    enum = pl.DataFrame({"g": pl.Series(STEPS * 2, dtype=pl.Enum(STEPS)), "y": Y})
    cases = [(term, {"g": ordered, "y": Y}) for term in ("g", "C(g)", "factor(g)")] + [("g", enum)]
    cases += [(term, {"g": text, "y": Y}) for term in ("C(g, levels=STEPS)", "factor(g, STEPS)")]
    cases += [("C(g)", {"g": column, "y": Y}) for column in ([1, 2, 10] * 2, DAYS, pd.Categorical(MEANS))]
    for term, table in [*cases, ("cut(g, c(0, 1, 9, 20))", {"g": [1, 2, 10] * 2, "y": Y})]:
        result = jaxglm.fit_formula(f"y ~ {term}", table, GAUSSIAN, **rule(term))
        assert_allclose(result.params, [2, 1, 3], rtol=1e-6, err_msg=term)


def test_ordinal_refuses_categories_that_are_not_marked_as_ordered():
    grades, x = ["good", "poor", "fair"] * 4, np.arange(12.0)
    for y in pd.Categorical(grades, ["good", "poor", "fair"]), pa.array(grades).dictionary_encode():
        with pytest.raises(ValueError, match="in no order"):
            jaxglm.fit(x, y, jaxglm.Ordinal(3))


def test_reference_chooses_the_base_class_of_a_softmax():
    table = {"mode": ["bus", "car", "car", "rail", "rail", "rail", "rail"]}
    result = jaxglm.fit_formula("mode ~ 1", table, jaxglm.Multinomial(3), reference={"mode": "car"})
    assert result.classes == ("car", "bus", "rail")
    assert_allclose(result.intercept, np.log([1, 1 / 2, 2]), atol=1e-9)
    assert_allclose(jaxglm.deviance(result, table), result.deviance)
    codes = {"k": [0, 1, 1, 2, 2, 2, 2]}
    with pytest.raises(ValueError, match=r"write C\(k\)"):
        jaxglm.fit_formula("k ~ 1", codes, jaxglm.Multinomial(3), reference={"k": 1})
    coded = jaxglm.fit_formula("C(k) ~ 1", codes, jaxglm.Multinomial(3), reference={"k": 1})
    assert_allclose(coded.intercept, result.intercept)


@pytest.mark.parametrize(
    "terms", ["C(s) + arm", "C(s) + arm * x", "C(s) + arm:side", "C(s) * arm", "C(s) + C(s):x + arm"]
)
def test_without_an_intercept_a_shrunken_factor_does_not_carry_the_level(terms):
    rng = np.random.default_rng(0)
    table = {"s": rng.integers(0, 4, 200), "arm": rng.choice(list("abc"), 200), "side": rng.choice(list("lr"), 200)}
    table |= {"x": rng.normal(size=200), "y": 100 + rng.normal(size=200)}
    penalty = {"C(s)": jaxglm.Ridge(0.1)}
    without, usual = (jaxglm.fit_formula(f"y ~ {k} + {terms}", table, GAUSSIAN, penalty=penalty) for k in (0, 1))
    assert_allclose(without.predict(table), usual.predict(table))


def swapped(array):
    return array.astype(array.dtype.newbyteorder())


@pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
def test_byte_order_changes_nothing(route):
    X, y = simulate("Poisson")
    X, k = np.c_[X, X @ [0.3, 0.7, 0.1]].astype(np.float32), np.arange(120, dtype=np.int32) % 3

    def answers(form):
        table = {"y": form(y), "k": form(k), "x": form(X[:, 0]), "z": form(X[:, 1])}
        result = jaxglm.fit(form(X), form(y), POISSON, weights=form(k + 1), cov="cluster", clusters=form(k))
        groups, null = jaxglm.fit_many("y ~ x", table, POISSON, by="k"), jaxglm.fit(X[:, 0], y, POISSON)
        assert result.aliased[-1] and groups.labels.dtype == int
        yield from (result.params, result.se, result.predict(form(X)), groups.predict(table, by=form(k)))
        yield jaxglm.fit_formula("y ~ C(k) + x + offset(z)", table, POISSON).predict(table)
        yield jax.jit(lambda: jaxglm.score_test(null, form(X[:, 0]), y, form(k)).pvalue)()
        yield jaxglm.fit_scan(X[:, 0], y, form(np.c_[k, k**2]), POISSON).params
        yield GLMRegressor(POISSON).fit(form(X), form(y)).coef_

    for own, other in zip(answers(np.asarray), answers(swapped), strict=True):
        assert_array_equal(own, other)
