import pickle
import pickletools
from pathlib import Path

import chex
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import simulate

import jaxglm

SAVED = Path(__file__).parents[1] / "saved"


def test_a_result_saved_in_format_1_opens_whole():
    """The file is `fit([0, 0, 1, 1], [1, 3, 5, 7], Poisson(), offset=np.zeros(4))`. Never regenerate it."""
    result = pickle.loads((SAVED / "format_1.pickle").read_bytes())
    assert result.converged and result.names == ("Intercept", "x0") and isinstance(result.family, jaxglm.Poisson)
    assert_allclose(result.params, np.log([2, 3]))
    assert_allclose(result.cov, [[1 / 4, -1 / 4], [-1 / 4, 1 / 4 + 1 / 12]], rtol=1e-6)
    assert_allclose(result.predict([0, 1], offset=np.log(10)), [20, 60])
    with pytest.raises(ValueError, match="offset"):
        result.predict([0, 1])


def test_a_result_saved_in_format_2_opens_whole():
    """The file is the fit below, pickled. Never regenerate it.

    fit_formula("n ~ center(x) + C(g, contr.sum) + offset(log(e))", table, Poisson()), on the table in this test.
    """
    result = pickle.loads((SAVED / "format_2.pickle").read_bytes())
    table = {"n": [2, 8, 6, 24], "x": [0, 2, 0, 2], "g": ["a", "a", "b", "b"], "e": [1, 1, 1, 1]}
    assert result.names == ("Intercept", "center(x)", "C(g, contr.sum)[S.a]")
    assert_allclose(result.params, np.log([48**0.5, 2, 3**-0.5]))
    assert_allclose(result.predict({"x": [3], "g": ["b"], "e": [10]}), [480])
    assert_allclose(jaxglm.residuals(result, table, kind="response"), 0, atol=1e-9)


@pytest.mark.parametrize("name", ["format_2_formulas", "format_3"])
def test_saved_formulas_predict_what_they_did(name):
    """Each file holds results beside their answers on the day that they were saved. Never regenerate one."""
    for case in pickle.loads((SAVED / f"{name}.pickle").read_bytes()):
        for result in case["result"], pickle.loads(pickle.dumps(case["result"])):
            assert_allclose(result.predict(case["rows"]), case["predict"], err_msg=case["formula"])
            assert_allclose(result.predict_se(case["rows"]), case["predict_se"], err_msg=case["formula"])
            assert_allclose(result.pvalues, case["pvalues"], err_msg=case["formula"])
            assert "Intercept" in str(result.summary())


def test_saved_estimates_of_families_and_penalties_open_whole():
    """The file holds results beside their answers on the day that they were saved. Never regenerate it."""
    for case in pickle.loads((SAVED / "format_4.pickle").read_bytes()):
        for result in case["result"], pickle.loads(pickle.dumps(case["result"])):
            assert_allclose(result.predict_se(case["rows"], kind=case["kind"]), case["predict_se"])
            assert_allclose(result.family_se, case["family_se"])
            assert_allclose([part.alpha for part in (result.penalty or {}).values()], case["alphas"])
        assert b"jaxglm." not in pickle.dumps(result)


@pytest.mark.parametrize("name", ["format_4_effects", "format_5"])
def test_saved_effects_simulations_and_genes_are_what_they_were(name):
    """Each file holds results beside their answers on the day that they were saved. Never regenerate one."""
    saved = pickle.loads((SAVED / f"{name}.pickle").read_bytes())
    rows = saved["rows"]
    for case in saved["cases"]:
        for result in case["result"], pickle.loads(pickle.dumps(case["result"])):
            assert_allclose(result.predict(rows), case["predict"])
            assert_allclose(result.pvalues, case["pvalues"])
            assert_allclose(jaxglm.effect(result, rows, "x", at=[0, 1]).estimate, case["effect"])
            assert np.isfinite(jaxglm.residuals(result, rows)).all() and "Intercept" in str(result.summary())
            if case["draws"] is not None:
                assert_allclose(result.simulate(0, rows), case["draws"])
    assert saved["genes"].shrunken.shape == (20,) and (saved["genes"].family is None) == (name != "format_5")


@pytest.mark.parametrize("number", [4, 5])
def test_saved_penalised_fits_know_their_penalty(number):
    """Each file holds a Poisson fit under four penalties. Format 4 kept only their names. Never regenerate one."""
    X, y, results = pickle.loads((SAVED / f"format_{number}_penalties.pickle").read_bytes()).values()
    new = jaxglm.fit(X, y, jaxglm.Poisson(), penalty=(firth := results.pop("Firth")).penalty)
    assert_allclose(jaxglm.profile_interval(firth, X, y), jaxglm.profile_interval(new, X, y), rtol=1e-5)
    for name, result in results.items():
        with pytest.raises(ValueError, match="chose its columns" if name == "lasso" else "none by default"):
            result.conf_int()
        if number == 4:
            assert result.penalty is None
        else:
            assert_allclose(jaxglm.fit(X, y, result.family, penalty=result.penalty).params, result.params, atol=1e-6)


def test_an_overdispersion_saved_in_format_2_is_still_an_estimate():
    """The file is `fit(X, y, NegativeBinomial())` on the rows in this test. Never regenerate it."""
    X, y = np.arange(8) // 4, [0, 9, 1, 4, 30, 2, 11, 19]
    saved, new = (
        pickle.loads((SAVED / "format_2_overdispersion.pickle").read_bytes()),
        jaxglm.fit(X, y, jaxglm.NegativeBinomial()),
    )
    assert_allclose([*saved.pvalues, saved.aic], [*new.pvalues, new.aic], rtol=1e-5)
    assert_allclose(jaxglm.drop1(saved, X, y).pvalue, jaxglm.drop1(new, X, y).pvalue, rtol=1e-5)
    assert_allclose(jaxglm.leverage(saved, X, y), 0.25, rtol=1e-5)
    assert np.isnan(saved.family_se).all() and "(estimated)" in str(saved.summary())


def test_a_saved_result_is_compared_with_a_new_one():
    saved = pickle.loads((SAVED / "format_1.pickle").read_bytes())
    null = jaxglm.fit(np.empty((4, 0)), [1, 3, 5, 7], jaxglm.Poisson())
    assert_allclose(jaxglm.likelihood_ratio_test(null, saved).statistic, saved.null_deviance - saved.deviance)


def test_estimators_and_a_cross_validation_saved_beside_format_2_open_whole():
    """Their families, links, penalties and solvers are saved by their modules' names. Never regenerate the file."""
    saved = pickle.loads((SAVED / "format_2_others.pickle").read_bytes())
    X = np.array([[0.0], [0], [1], [1]])
    assert_allclose(saved["regressor"].predict(X), [2, 2, 6, 6])
    assert_allclose(saved["regressor"].fit(X, [1, 1, 3, 5]).predict(X), [1, 1, 4, 4], rtol=1e-6)
    assert_allclose(saved["classifier"].predict_proba([[0], [1]]), [[0.75, 0.25], [0.25, 0.75]], rtol=1e-6)
    assert_allclose(saved["unfitted"][0].fit(X, [4, 4, 4, 4.5]).predict([[0.5]]), 4.125, rtol=1e-3)
    assert saved["cv"].alpha_min == 1
    assert_allclose(saved["cv"].path.predict([1]), [[3], [4]])


def test_a_pickle_names_nothing_of_jaxglm_but_its_public_loader():
    X, y = simulate("Poisson")
    result = jaxglm.fit(jnp.asarray(X), y, jaxglm.Poisson())
    saved = pickle.dumps(result)
    assert {word for _, word, _ in pickletools.genops(saved) if isinstance(word, str) and "jax" in word} == {"jaxglm"}
    tabular = pickle.dumps(jaxglm.fit_formula("y ~ bs(x, df=3)", {"y": y, "x": X[:, 0]}, jaxglm.Poisson()))
    assert not any(word in tabular for word in (b"jaxglm.", b"formulaic"))
    chex.assert_trees_all_equal(pickle.loads(saved), result)


def softplus(eta):
    return jnp.logaddexp(eta, 0)


def test_a_users_named_function_is_saved_by_name():
    X, y = simulate("Poisson")
    result = jaxglm.fit(X, y, jaxglm.Poisson(jaxglm.Link(softplus)))
    assert_allclose(pickle.loads(pickle.dumps(result)).predict(X), np.logaddexp(X @ result.coef + result.intercept, 0))


def test_a_newer_format_is_refused():
    with pytest.raises(ValueError, match="newer jaxglm"):
        jaxglm.restore({"format": 1_000})
