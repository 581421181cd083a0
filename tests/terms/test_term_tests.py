import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import R, policies, simulate
from routes import compilations

import jaxglm

TABLE, FRAME, POISSON = pd.DataFrame(R["table"]), policies(), jaxglm.Poisson()
FAMILIES = {"poisson": POISSON, "gamma": jaxglm.Gamma(), "probit": jaxglm.Binomial("probit")}


@pytest.mark.parametrize("name", FAMILIES)
def test_the_tables_are_rs(name):
    expected = R["terms"][name]
    result = jaxglm.fit_formula(expected["formula"], TABLE, FAMILIES[name], weights="k")
    dropped, added = jaxglm.drop1(result, TABLE), jaxglm.anova(result, TABLE)
    for tests, own in (dropped, expected["drop1"]), (added, expected["anova"]):
        frame = tests.to_frame()
        assert list(frame.term) == [label.replace(" = ", "=") for label in own["names"]]
        assert_allclose([frame.df, frame.deviance], [own["df"], own["deviance"]], rtol=1e-7)
    assert_allclose(added.pvalue, expected["anova"]["pvalue"][1:], rtol=1e-5)
    scaled = dropped.statistic * (dropped.df if name == "gamma" else 1)
    assert_allclose(scaled, expected["drop1"]["scaled"][1:], rtol=1e-6)
    if name != "gamma":
        assert_allclose(dropped.aic, expected["drop1"]["aic"][1:], rtol=1e-7)
        assert_allclose(dropped.pvalue, expected["drop1"]["pvalue"][1:], rtol=1e-5)


def test_they_print_as_rs_do_and_can_be_saved():
    data = {"claims": [1, 3, 5, 7], "area": ["rural", "rural", "urban", "urban"]}
    result = jaxglm.fit_formula("claims ~ area", data, POISSON)
    assert str(pickle.loads(pickle.dumps(jaxglm.drop1(result, data)))).splitlines()[2:] == [
        "        Df  Deviance       AIC     LRT  Pr(>Chi)",
        "<none>      1.381390  17.66142",
        "area     1  5.567375  19.84741  4.1860    0.0408",
    ]
    assert str(jaxglm.anova(result, data)).split("\n")[2].split()[:4] == ["Df", "Deviance", "Resid.", "Df"]


@pytest.mark.parametrize("name", ["NegativeBinomial", "Multinomial", "InverseGaussian"])
def test_each_is_the_likelihood_ratio_test_of_two_fits(name):
    (X, y), family = simulate(name), getattr(jaxglm, name)(*[3] * (name == "Multinomial"))
    full = jaxglm.fit(X, y, family)
    tests = [jaxglm.likelihood_ratio_test(jaxglm.fit(np.delete(X, j, 1), y, family), full) for j in range(3)]
    dropped = jaxglm.drop1(full, X, y)
    assert_allclose([dropped.statistic, dropped.df, dropped.pvalue], np.transpose(tests)[:3], rtol=1e-5, atol=1e-9)
    assert_allclose(jaxglm.anova(full, X, y).pvalue[-1], tests[-1].pvalue, rtol=1e-5)


@pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
def test_they_hold_with_aliased_terms_separation_and_missing_values():
    frame = FRAME.assign(coast=FRAME.region == "west", power=FRAME.power.mask(FRAME.index < 9))
    frame["claims"] *= frame.zone != 30
    terms, complete = ["coast", "region", "C(zone)", "power"], frame.dropna()

    def fit(terms, table, **options):
        return jaxglm.fit_formula("claims ~ " + " + ".join(terms), table, POISSON, **options)

    full = fit(terms, frame, missing="drop")
    tests = jaxglm.drop1(full, frame)
    assert full.status == jaxglm.Status.SEPARATED and list(tests.df) == [0, 1, 19, 1] and np.isnan(tests.pvalue[0])
    assert_allclose(tests.deviance, [fit(set(terms) - {term}, complete).deviance for term in terms])


def test_a_batch_is_tested_model_by_model_and_a_bad_one_harms_no_other():
    X, Y = simulate("Poisson")[0], np.array([simulate("Poisson", seed=seed)[1] for seed in range(3)])
    Y[1, 0] = -1
    with pytest.warns(jaxglm.FitWarning):
        tests = jaxglm.anova(jaxglm.fit_many(X, Y, POISSON), X, Y)
    assert_allclose(tests[2].pvalue, jaxglm.anova(jaxglm.fit(X, Y[2], POISSON), X, Y[2]).pvalue)
    assert np.isnan(tests.pvalue[1]).all() and len(tests.to_frame()) == 12 and "3 models" in str(tests)


@pytest.mark.slow
def test_they_run_under_jit_and_vmap_in_float32():
    X, Y = simulate("Poisson")[0], np.array([simulate("Poisson", seed=seed)[1] for seed in range(3)])
    tests = jax.jit(jax.vmap(lambda y: jaxglm.drop1(jaxglm.fit(X, y, POISSON), X, y)))(Y)
    assert_allclose(tests.statistic, jaxglm.drop1(jaxglm.fit_many(X, Y, POISSON), X, Y).statistic, atol=2e-3)


def test_a_new_shape_compiles_nothing():
    def run(formula, frame):
        result = jaxglm.fit_formula(formula, frame, POISSON)
        for function in jaxglm.drop1, jaxglm.anova, jaxglm.profile_interval, jaxglm.design_matrix:
            function(result, frame)
        for function in jaxglm.margins, jaxglm.effect:
            function(result, frame, "age"), function(result, frame, "region")
        jaxglm.anova(jaxglm.fit_formula(formula, frame, POISSON, cov="HC1"), frame)
        frame = frame.assign(region=frame.region.astype("category").cat.as_ordered())
        jaxglm.fit_formula(formula, frame, POISSON, monotone={"region": "increasing"}, penalty={"age": jaxglm.Lasso()})

    run("claims ~ age + region", FRAME)
    with compilations() as seen:
        run("claims ~ age * region + log(power)", FRAME[:201])
    assert not seen


@pytest.mark.parametrize("function", [jaxglm.drop1, jaxglm.anova, jaxglm.profile_interval])
def test_what_they_do_not_hold_for_is_refused(function):
    result = jaxglm.fit_formula("claims ~ age", FRAME, POISSON)
    for other in FRAME[:200], FRAME.assign(age=FRAME.age.to_numpy()[::-1]):
        with pytest.raises(ValueError, match="not at its optimum on these rows"):
            function(result, other)
    for options, cause in ({"penalty": jaxglm.Ridge()}, "Ridge"), ({"bounds": (0, 1)}, "bounds"):
        with pytest.raises(ValueError, match=cause):
            function(jaxglm.fit_formula("claims ~ age", FRAME, POISSON, **options), FRAME)
