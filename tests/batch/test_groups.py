import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import policies, simulate
from routes import compilations

import jaxglm

FRAME, POISSON = policies(600), jaxglm.Poisson()
FORMULA = "claims ~ age + C(zone) + offset(log(exposure))"


@pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
@pytest.mark.parametrize("options", [{}, {"weights": "power", "cov": "cluster", "clusters": "age"}])
@pytest.mark.parametrize("table", [FRAME, pl.from_pandas(FRAME)], ids=["pandas", "polars"])
def test_each_group_gets_the_fit_of_its_own_rows(table, options):
    batch = jaxglm.fit_many(FORMULA, table, POISSON, by="region", **options)
    assert list(batch.labels) == ["east", "north", "west"]
    predicted, errors = batch.predict(table, by="region"), batch.predict_se(FRAME, by=FRAME.region.to_numpy())
    for result, (_, part) in zip(batch, FRAME.groupby("region")):
        own = jaxglm.fit_formula(FORMULA, part, POISSON, **options)
        assert_allclose([result.params, result.se], [own.params, own.se], rtol=1e-6)
        assert_allclose([predicted[part.index], errors[part.index]], [own.predict(part), own.predict_se(part)], 1e-6)


def test_groups_come_from_columns_or_labels_and_are_no_predictors():
    table = FRAME[["claims", "age", "cover", "zone"]].assign(zone=FRAME.zone // 110)
    batch = jaxglm.fit_many(table, "claims", POISSON, by=["cover", "zone"])
    assert batch.names == ("Intercept", "age") and list(batch.labels) == [
        ("low", 0),
        ("low", 1),
        ("high", 0),
        ("high", 1),
    ]
    codes = 2 * (table.cover == "high") + table.zone
    for X, y in ("claims ~ .", table[["claims", "age"]]), (table.age.to_numpy(), table.claims.to_numpy()):
        other = jaxglm.fit_many(X, y, POISSON, by=codes)
        assert_allclose(other.params, batch.params)
        assert other.labels.tolist() == [0, 1, 2, 3]
    ridge = jaxglm.fit_many(table, "claims", POISSON, by=["cover", "zone"], penalty=jaxglm.Ridge([0, 1e9, 0, 1e9]))
    assert_allclose(ridge.coef[:, 0], batch.coef[:, 0] * [1, 0, 1, 0], atol=1e-7)


def test_many_small_groups_are_compiled_for_and_a_few_large_ones_are_not():
    sizes = np.r_[np.resize([9, 20, 32], 700), 33, 5_000]
    by = np.random.default_rng(0).permutation(np.arange(len(sizes)).repeat(sizes))
    X, y = simulate("Gaussian", n=len(by), p=2)
    weights, y[by == 4] = np.arange(len(by)) % 5, np.nan
    jaxglm.fit(X[by == 0], y[by == 0], jaxglm.Gaussian())
    with pytest.warns(jaxglm.FitWarning, match=r"1 of 702 models is INVALID_INPUT \(4\)"), compilations() as seen:
        batch = jaxglm.fit_many(X, y, jaxglm.Gaussian(), by=by, freq_weights=weights)
    assert len(seen) == 1
    for i in 0, 1, 2, 699, 700, 701:
        own = jaxglm.fit(X[by == i], y[by == i], jaxglm.Gaussian(), freq_weights=weights[by == i])
        assert_allclose([*batch.params[i], *batch.se[i], batch.aic[i]], [*own.params, *own.se, own.aic])


def test_a_missing_or_unknown_group_is_refused_unless_it_is_let_go():
    frame = FRAME.assign(region=FRAME.region.mask(FRAME.index == 3))
    with pytest.raises(ValueError, match="by is missing in row 3"):
        jaxglm.fit_many("claims ~ age", frame, POISSON, by="region")
    batch = jaxglm.fit_many("claims ~ age", frame, POISSON, by="region", missing="drop")
    assert batch.n_obs.sum() == 599
    with pytest.raises(ValueError, match="group 'west'"):
        batch[:2].predict(FRAME, by="region")
    assert list(np.isnan(batch[:2].predict(FRAME, by="region", unseen="nan"))) == list(FRAME.region == "west")
    for options, message in ({"by": "regoin"}, "Did you mean 'region'"), ({"by": [1, 2]}, "2 labels, but X has 600"):
        with pytest.raises(ValueError, match=message):
            jaxglm.fit_many("claims ~ age", FRAME, POISSON, **options)


def test_labels_follow_the_models_everywhere():
    X = simulate("Poisson")[0]
    Y = pd.DataFrame([simulate("Poisson", seed=seed)[1] * (seed != 1) for seed in range(4)], list("dcba"))
    with pytest.warns(jaxglm.FitWarning, match=r"SEPARATED \('c'\)"):
        batch, null = (jaxglm.fit_many(own, Y, POISSON) for own in (X, X[:, :0]))
    assert "('c')" in str(batch.summary()) and batch[0].labels is None
    for index, labels in (slice(1, 3), "cb"), ([3, 0], "ad"), (batch.converged, "dba"):
        chosen = pickle.loads(pickle.dumps(batch[index]))
        for frame in (
            chosen.to_frame(),
            jaxglm.margins(chosen, X, 0).to_frame(),
            jaxglm.drop1(batch, X, Y)[index].to_frame(),
        ):
            assert list(frame.model.unique()) == list(chosen.labels) == list(labels)
    assert list(jax.jit(lambda result: result)(batch).labels) == list("dcba")
    for call in (
        lambda: jaxglm.likelihood_ratio_test(null[::-1], batch),
        lambda: jaxglm.residuals(batch, X, Y[::-1]),
        lambda: jaxglm.fit_many(
            FORMULA, FRAME, POISSON, by="cover", penalty=jaxglm.Ridge(pd.Series({"high": 1, "low": 2}))
        ),
    ):
        with pytest.raises(ValueError, match="another order"):
            call()


def test_what_needs_a_group_s_own_rows_says_so():
    batch = jaxglm.fit_many("claims ~ age", FRAME, POISSON, by="region")
    with pytest.raises(ValueError, match="one model with its own rows"):
        jaxglm.drop1(batch, FRAME)
    with pytest.raises(TypeError, match="by position"):
        batch["west"]
    west = FRAME[FRAME.region == "west"]
    expected = jaxglm.drop1(jaxglm.fit_formula("claims ~ age", west, POISSON), west)
    assert_allclose(jaxglm.drop1(batch[batch.labels == "west"][0], west).pvalue, expected.pvalue)
