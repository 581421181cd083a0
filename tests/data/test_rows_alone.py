"""A row's prediction depends neither on the other rows of its table nor on the table's dtypes."""

import pickle
from contextlib import suppress

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats  # noqa: F401  (the formulas use it)

import jaxglm

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "x": rng.uniform(1, 5, 90) * (np.arange(90) % 5 > 0),
        "z": rng.normal(size=90),
        "flag": rng.random(90) < 0.5,
        "doors": rng.choice(["1", "2", "3+"], 90),
        "size": pd.Categorical(rng.choice(["s", "m", "l"], 90), ["s", "m", "l"]),
        "y": rng.normal(size=90),
    }
)


def impute(x):
    return np.where(x == 0, x.mean(), x)


def winsorise(x):
    return np.minimum(x, 40 * np.abs(x).median() + 40)


def fit(right, table=TABLE, **options):
    return jaxglm.fit_formula(f"y ~ {right}", table, jaxglm.Gaussian(), **options)


def expressions(*others):
    forms = [
        *("({} + {})", "({} * {})", "np.maximum({}, {})", "np.where({} > 1, {}, z)", "({} - ({}).mean())"),
        *("({} > np.quantile({} * 1.0, 0.6))", "({} * 1e-9 - ({} * 1e-9).max())", "center({} * 1.0) * {}"),
        *("stats.norm.cdf({} * 1.0) * {}", "np.digitize({}, [0, ({}).std() + 1])", *others),
    ]
    leaves = st.sampled_from(["x", "z", "flag", "(doors == '2')", "size.cat.codes", "size.isin(['s', 'l'])"])
    return st.recursive(leaves, lambda inner: st.builds(str.format, st.sampled_from(forms), inner, inner), max_leaves=4)


def predictions(term, seed):
    """Those of some rows among all, and a function that gives them from a table of their own, with other dtypes."""
    result = pickle.loads(pickle.dumps(fit(f"I({term})")))
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(TABLE.doors != "3+"))[: 1 + seed % 7]
    own = TABLE.iloc[rows].astype({"doors": int, "flag": int, "size": str}).astype({"size": "category"})
    return result.predict(TABLE)[rows], lambda: result.predict(pl.from_pandas(own) if seed % 2 else own)


@pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
@given(expressions(), st.integers(0, 1_000))
def test_any_expression_of_rows_and_aggregates_predicts_each_row_alike_everywhere(term, seed):
    expected, alone = predictions(term, seed)
    assert_allclose(alone(), expected, rtol=1e-9)


WHOLE = "np.cumsum({} * 1.0) + {}", "impute({} * 1.0) + {}", "stats.rankdata({}) * {}", "({} + np.arange(len({})))"


@pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
@settings(max_examples=60)
@given(expressions(*WHOLE, *WHOLE), st.integers(0, 1_000))
def test_any_other_expression_does_too_or_is_refused(term, seed):
    expected, alone = predictions(term, seed)
    with suppress(ValueError):
        assert_allclose(alone(), expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("np.where(x == 0, x.mean(), x)", [TABLE.x.mean(), 100]),
        ("x.where(x < x.quantile(0.9), x[x > 0].median())", [0, TABLE.x[TABLE.x > 0].median()]),
        ("I(x / max(x) / len(x))", [0, 100 / TABLE.x.max() / 90]),
        ("doors.map(z.groupby(doors).mean())", TABLE.z.groupby(TABLE.doors).mean()[["2", "1"]]),
        ("I(size.cat.codes)", [2, 0]),
    ],
)
def test_an_aggregate_and_a_code_keep_their_training_values(term, expected):
    result, new = fit(term), {"x": [0, 100], "z": [7, 7], "doors": [2, 1], "size": ["l", "s"]}
    assert_allclose(result.predict(new), result.intercept + result.coef * np.array(expected))


@pytest.mark.parametrize(
    "term",
    [
        *("impute(x)", "x.rank()", "x.cummax()", "lag(x)", "x.shift(-1)", "I(np.r_[0, np.diff(x)])", "pd.qcut(z, 3)"),
        *("z.groupby(doors).transform('mean')", "doors.astype('category').cat.codes", "I(pd.factorize(doors)[0])"),
    ],
)
def test_a_term_of_the_whole_column_predicts_only_its_own_table(term):
    result = fit(term, missing="drop")
    assert abs(np.nansum(result.predict(TABLE) - TABLE.y)) < 1e-9
    for other in TABLE[:50], TABLE[::-1], TABLE.assign(x=2 * TABLE.x, z=2 * TABLE.z, doors=TABLE.doors + "!"):
        with pytest.raises(ValueError, match="depends on the whole column"):
            result.predict(other)


def test_a_function_that_went_by_row_in_training_is_checked_on_each_new_table():
    result = fit("winsorise(x)")
    assert_allclose(result.predict({"x": [1, 30]}), result.intercept + result.coef * [1, 30])
    with pytest.raises(ValueError, match="depends on the whole column"):
        result.predict({"x": [1, 1, 1e4]})


@pytest.mark.parametrize("term", ["lag(z)", "z.shift(1)", "z.diff()", "z.rolling(3).mean()", "lag(y)"])
def test_a_lag_reaches_rows_that_are_dropped(term):
    table = TABLE.assign(y=TABLE.y.mask(TABLE.index % 9 == 4), z=TABLE.z.mask(TABLE.index == 30), w=TABLE.index % 7)
    lagged = eval(term, {"z": table.z, "y": table.y, "lag": pd.Series.shift})
    expected = fit("lagged", table.assign(lagged=lagged), missing="drop", weights="w")
    assert_allclose(fit(term, table, missing="drop", weights="w").params, expected.params)


@pytest.mark.parametrize("term", ["g", "C(g)", "I(g == g.mode()[0])", "hashed(g, 97)"])
@pytest.mark.parametrize(
    ("levels", "new"),
    [
        (["1", "2", "3+"], [1.0, 2.0]),
        ([1, 2, 3], ["01", "2.0"]),
        ([True, False], ["TRUE", "false"]),
        ([True, False], [1, 0]),
    ],
)
@pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
def test_a_level_is_the_same_however_its_file_was_read(term, levels, new):
    table = TABLE.assign(g=np.resize(levels, 90))
    result = fit(term, table)
    assert_allclose(result.predict({"g": new}), result.predict(table)[:2])


def test_a_number_is_refused_where_it_could_stand_for_several_spellings():
    result = fit("g", TABLE.assign(g=np.resize(["007", "7", "x"], 90)))
    with pytest.raises(ValueError, match=r"'007'.*Read the column as text"):
        result.predict({"g": [7]}, unseen="reference")
