import subprocess
import sys
from decimal import Decimal

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from oracles import policies

import jaxglm

FRAME, POISSON = policies(), jaxglm.Poisson()
X, Y, OFFSET = FRAME[["age", "region", "cover"]], FRAME.claims, FRAME.log_exposure.to_numpy()
DUMMIES = np.c_[np.ones(len(X)), X.age, X.region == "north", X.region == "west", X.cover == "high"]
NAMES = ("Intercept", "age", "region[T.north]", "region[T.west]", "cover[T.high]")


def oracle(rows=slice(None)):
    return sm.GLM(Y.to_numpy()[rows], DUMMIES[rows], sm.families.Poisson(), offset=OFFSET[rows]).fit(tol=1e-13)


def fit(X=X, y=Y, **options):
    return jaxglm.fit(X, y, POISSON, **{"offset": OFFSET} | options)


HOLDINGS = {
    "pandas": X,
    "nullable": X.convert_dtypes(),
    "objects": X.astype({"age": object, "region": object}),
    "decimals": X.assign(age=X.age.map(Decimal)),
    "arrow-backed": pa.table(X).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_pandas(X).cast({"cover": pl.Enum(["low", "high"]), "region": pl.Categorical}),
    "arrow": pa.table(X),
    "dict": dict(X),
}


@pytest.mark.parametrize("kind", HOLDINGS)
def test_every_way_to_hold_a_table_gives_one_fit_and_predicts_from_every_other(kind):
    result, expected = fit(HOLDINGS[kind]), oracle()
    assert result.names == NAMES
    assert_allclose(result.params, expected.params, rtol=1e-7)
    for other in *HOLDINGS.values(), FRAME.iloc[:, ::-1].astype({"cover": str}):
        assert_allclose(result.predict(other, offset=OFFSET), expected.fittedvalues, rtol=1e-7)


def test_arguments_that_name_columns_are_not_predictors_and_are_found_again():
    frame = X.assign(n=Y, e=OFFSET)
    result = fit(frame, "n", offset="e")
    assert result.names == NAMES
    assert_allclose(jaxglm.deviance(result, frame), oracle().deviance)
    with pytest.raises(ValueError, match="must be a table"):
        result.predict(DUMMIES[:, 1:], offset=0)
    with pytest.raises(ValueError, match="not a table"):
        fit(DUMMIES[:, 1:], offset="e")


def test_the_reference_can_be_chosen():
    result, usual = fit(reference={"region": "north"}), oracle().params
    assert result.names[2:4] == ("region[T.east]", "region[T.west]")
    assert_allclose(result.params[2:4], [-usual[2], usual[3] - usual[2]], rtol=1e-6)
    for reference, message in (
        ({"region": "nort"}, "Did you mean 'north'"),
        ({"age": 30}, "not one of the model's factors"),
    ):
        with pytest.raises(ValueError, match=message):
            fit(reference=reference)


def test_a_contrast_is_matched_by_name():
    result, expected = fit(), oracle().t_test([[0, 0, 1, -1, 0], [0, 10, 0, 0, 0]])
    one = pd.Series({"region[T.west]": -1, "region[T.north]": 1})
    assert_allclose(jaxglm.contrast(result, one).se, expected.sd[0], rtol=1e-5)
    both = {"age": [0, 10], "region[T.north]": [1, 0], "region[T.west]": [-1, 0]}
    assert_allclose(jaxglm.contrast(result, both).estimate, expected.effect, rtol=1e-6)
    with pytest.raises(ValueError, match="'west'"):
        jaxglm.contrast(result, {"west": 1})


def test_without_an_intercept_the_first_factor_keeps_all_its_levels():
    assert_allclose(fit(intercept=False).predict(X, offset=OFFSET), oracle().fittedvalues, rtol=1e-7)


def test_a_ridge_keeps_all_levels_and_gives_an_unseen_one_no_effect():
    result = fit(penalty=jaxglm.Ridge(0.1))
    assert result.names[2:] == ("region[east]", "region[north]", "region[west]", "cover[low]", "cover[high]")
    assert_allclose([result.params[2:5].sum(), result.params[5:].sum()], 0, atol=1e-9)
    eta = result.predict(
        {"age": [0], "region": ["sea"], "cover": ["none"]}, offset=0, kind="linear", unseen="reference"
    )
    assert_allclose(eta, result.intercept)


@pytest.mark.parametrize("columns", [["age", "region", "cover"], ["zone"]])
def test_an_unseen_level_is_refused_or_treated_as_asked(columns):
    frame, name = FRAME[columns].astype({columns[-1]: "category"}), columns[-1]
    result, new = fit(frame), frame.astype({name: object})
    first = frame[name].cat.categories[0]
    new.loc[7, name] = "electric"
    with pytest.raises(ValueError, match=f"'{name}' holds 'electric', first in row 7.*unseen="):
        result.predict(new, offset=0)
    assert_allclose(
        result.predict(new, offset=0, unseen="reference"), result.predict(new.replace("electric", first), offset=0)
    )
    for method in result.predict, result.predict_se:
        assert np.flatnonzero(np.isnan(method(new, offset=0, unseen="nan"))).tolist() == [7]


def with_gaps():
    frame = X.assign(n=Y, e=OFFSET, w=1.0).convert_dtypes()
    for row, column in enumerate(frame):
        frame.loc[row, column] = None
    return frame


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_missing_values_are_named_or_their_rows_dropped(convert):
    frame, options = with_gaps(), {"y": "n", "offset": "e", "weights": "w"}
    for row, column in enumerate(frame):
        with pytest.raises(ValueError, match=f"'{column}' is missing or NaN in row 0.*missing=\"drop\""):
            fit(convert(frame.iloc[[row, *range(6, len(frame))]].reset_index(drop=True)), **options)
    result, expected = fit(convert(frame), missing="drop", **options), oracle(slice(6, None))
    order = [result.names.index(name) if name in result.names else 4 for name in NAMES]
    assert_allclose(result.se[order][1:], expected.bse[1:], rtol=1e-6)
    assert_allclose(
        [result.n_obs, result.aic, jaxglm.deviance(result, convert(frame))],
        [expected.nobs, expected.aic, expected.deviance],
    )
    assert_allclose(jaxglm.residuals(result, convert(frame)), np.r_[[np.nan] * 6, expected.resid_deviance], atol=1e-7)
    with pytest.raises(ValueError, match="'age' is missing"):
        fit().predict(convert(frame), offset=0)


@pytest.mark.slow
def test_each_model_of_a_batch_of_arrays_drops_its_own_rows():
    responses, design = np.tile(Y.to_numpy(float), (2, 1)), DUMMIES[:, 1:].copy()
    design[0, 2], responses[1, 1:9] = np.nan, np.nan
    batch = jaxglm.fit_many(design, responses, POISSON, offset=OFFSET, missing="drop")
    assert_allclose(batch.params, [oracle(slice(1, None)).params, oracle(slice(9, None)).params], rtol=1e-7)


def test_rows_without_weight_or_exposure_may_hold_anything_and_add_no_level():
    frame = X.assign(n=Y, e=OFFSET, w=1.0)
    frame.loc[0, ["region", "age", "w"]] = "abroad", np.nan, 0
    frame.loc[1, ["region", "e", "n"]] = "afloat", -np.inf, 0
    result, expected = fit(frame, "n", offset="e", weights="w"), oracle(slice(2, None))
    assert_allclose(result.params, expected.params, rtol=1e-7)
    assert_allclose(jaxglm.deviance(result, frame), expected.deviance)
    assert result.predict(frame[1:2]) == 0


@pytest.mark.parametrize("role", ["y", "weights", "offset"])
@pytest.mark.parametrize("design", [X, DUMMIES[:, 1:]], ids=["table", "array"])
def test_indexes_that_disagree_are_refused(role, design):
    arguments = {"y": Y, "weights": FRAME.exposure, "offset": FRAME.log_exposure}
    with pytest.raises(ValueError, match=f"{role}.*different indexes"):
        fit(design, **arguments | {role: arguments[role][::-1]})


def test_a_frame_of_responses_whose_columns_are_shuffled_rows_is_refused():
    with pytest.raises(ValueError, match="different indexes"):
        jaxglm.fit_many(X, pd.DataFrame([Y, Y]).iloc[:, ::-1], POISSON)


@pytest.mark.slow
def test_a_frame_of_genes_by_samples_goes_with_a_series_for_the_samples():
    counts = pd.DataFrame([[1, 3, 5, 7], [2, 2, 9, 7]], index=["g1", "g2"], columns=list("abcd"))
    sizes = pd.Series(np.log(2), index=list("abcd"))
    assert_allclose(
        jaxglm.fit_many([0, 0, 1, 1], counts, POISSON, offset=sizes).predict([0, 1], offset=0), [[1, 3], [1, 4]]
    )
    for offset in sizes[::-1], counts[::-1]:
        with pytest.raises(ValueError, match="different indexes"):
            jaxglm.fit_many([0, 0, 1, 1], counts, POISSON, offset=offset)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (X.age.astype(str), "numbers as text"),
        (X.age.map("{},5 €".format), "numbers as text"),
        (X.age.astype(object).mask(X.age > 70, "n/a"), "numbers as text.*among 'n/a'"),
        (pd.to_datetime(X.age, unit="D"), "Timestamp values. Convert"),
        (X.age.map(lambda age: [age]), "one number or level"),
    ],
)
def test_a_column_that_is_neither_numbers_nor_levels_is_named(column, message):
    with pytest.raises(ValueError, match=f"'age'.*{message}"):
        fit(X.assign(age=column))


def test_levels_may_be_partly_numbers_or_identifiers_too_large_for_floats():
    assert fit(X.assign(region=X.region.map({"east": "0", "north": "1", "west": "2+"}))).names[3] == "region[T.2+]"
    frame = FRAME.assign(id=2**60 + X.region.map({"east": 0, "north": 1, "west": 2}))
    result = jaxglm.fit_formula("claims ~ age + C(id) + cover", frame, POISSON, offset=OFFSET)
    assert_allclose(result.deviance, oracle().deviance)


def test_a_tariff_has_ratios_and_a_row_for_each_reference_level():
    expected = oracle()
    table = fit().to_frame()
    assert tuple(table.term) == NAMES
    assert_allclose(
        table[["estimate", "se", "statistic", "pvalue"]].T,
        [expected.params, expected.bse, expected.tvalues, expected.pvalues],
        rtol=1e-4,
    )
    tariff = fit(HOLDINGS["polars"]).to_frame(exponentiate=True, level=0.9)
    assert tariff["level"].to_list() == ["", "", "east", "north", "west", "low", "high"]
    assert tariff.filter(note="reference")["estimate"].to_list() == [1, 1]
    assert_allclose(tariff.filter(note="")["lower", "upper"].to_numpy(), np.exp(expected.conf_int(0.1)), rtol=1e-6)


@pytest.mark.slow
def test_names_reach_batches_paths_folds_and_plots():
    responses = np.stack([Y, Y[::-1]])
    batch = jaxglm.fit_many(X, responses, POISSON, offset=OFFSET)
    assert_array_equal(batch.to_frame().query("model == 1").estimate, batch[1].params)
    west = jaxglm.fit_many(
        X, responses, POISSON, offset=OFFSET, keep=lambda r: r.params[r.names.index("region[T.west]")]
    )
    assert_allclose(west, batch.params[:, 3])
    frame = with_gaps()
    folds = pd.Series(np.arange(len(X)) % 3).mask(frame.n.isna())
    cv = jaxglm.fit_cv(
        frame, "n", POISSON, offset="e", weights="w", missing="drop", folds=folds, alphas=[100, 0.01, 1e-9]
    )
    assert cv.best.n_obs == len(X) - 6 and set(cv.path.to_frame().alpha) == {100, 0.01, 1e-9}
    assert "region[north]" in [line.get_label() for line in jaxglm.plot.path(cv.path).axes[0].lines]


@pytest.mark.slow
def test_a_table_works_under_transformations(x64):
    batch = jax.jit(jax.vmap(lambda y: fit(y=y)))(np.stack([Y, Y]).astype(float))
    assert batch.names == NAMES
    assert_allclose(jax.jit(lambda batch: batch.predict(X, offset=OFFSET))(batch)[1], oracle().fittedvalues, rtol=1e-7)


def test_importing_loads_no_optional_package_and_a_missing_one_names_its_extra():
    script = """
import sys, jaxglm
assert not {"pandas", "narwhals", "formulaic", "sklearn", "matplotlib"} & set(sys.modules)
sys.modules["narwhals"] = sys.modules["sklearn"] = None
for use in lambda: jaxglm.fit({"x": [1]}, [1], jaxglm.Poisson()), lambda: jaxglm.sklearn:
    try:
        use()
    except ModuleNotFoundError as error:
        print(error)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert ".[dataframes]" in output and ".[sklearn]" in output
