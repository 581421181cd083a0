"""What a result shows of itself."""

import pickle
import re
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import policies, simulate
from routes import compilations

import jaxglm
from jaxglm.inference.record import FitRecord

X, Y = simulate("Poisson")
POISSON, FRAME, MATRIX = jaxglm.Poisson(), policies(), jaxglm.difference_matrix(3)
TERMS = {"region": jaxglm.Ridge(0.1), "C(zone)": jaxglm.Differences(0.2, order=2)}

RESULTS = {
    "plain": lambda: jaxglm.fit(X, Y, POISSON),
    "no covariance": lambda: jaxglm.fit(X, Y, jaxglm.NegativeBinomial(), cov=None),
    "elastic net": lambda: jaxglm.fit(X, Y, POISSON, penalty=jaxglm.ElasticNet(0.1, 0.3, factors={"x1": 2})),
    "matrix": lambda: jaxglm.fit_many(X, [Y, Y + 1], POISSON, penalty=jaxglm.Quadratic(0.1, MATRIX)),
    "terms": lambda: jaxglm.fit("claims ~ region + C(zone)", FRAME, POISSON, penalty=TERMS),
    "Firth": lambda: jaxglm.fit(X, Y > 1, jaxglm.Binomial(), penalty=jaxglm.Firth()),
    "ordinal": lambda: jaxglm.fit(X, Y % 3, jaxglm.Ordinal(3), cov="HC0"),
    "softmax path": lambda: jaxglm.fit_path(X, Y % 3, jaxglm.Multinomial(3), alphas=3),
    "Tweedie": lambda: jaxglm.fit(X, Y, jaxglm.Tweedie(1.5)),
    "own family": lambda: jaxglm.fit(X, Y, jaxglm.ExponentialFamily(jnp.exp)),
}


@pytest.mark.parametrize("name", RESULTS)
def test_hasattr_answers_for_every_name(name):
    result = RESULTS[name]()
    lacking = {key for key in dir(result) if not hasattr(result, key)}
    assert lacking == (set() if result.cov is not None else {"se", "pvalues", "log_pvalues", "family_se"})
    for key in lacking:
        with pytest.raises(ValueError, match="no covariance"):
            getattr(result, key)


@pytest.mark.parametrize("name", [name for name in RESULTS if name != "own family"])
def test_a_result_holds_its_declared_fields_and_is_saved_whole(name):
    result = RESULTS[name]()
    assert set(vars(result)) == set(FitRecord.__annotations__)
    chex.assert_trees_all_equal(pickle.loads(pickle.dumps(result)), result)


def test_the_manual_names_all_that_is_public():
    manual = "".join(page.read_text() for page in (Path(__file__).parents[2] / "docs").glob("*.md"))
    named = set(re.findall(r"[.`](\w+)", manual)) | set(re.findall(r"(\w+)[:`]", jaxglm.FitResult.__doc__))
    assert {name for name in dir(RESULTS["plain"]()) if not name.startswith("_")} <= named


def test_the_penalty_is_the_one_that_was_used():
    assert RESULTS["plain"]().penalty is None and isinstance(RESULTS["Firth"]().penalty, jaxglm.Firth)
    assert repr(RESULTS["terms"]().penalty) == repr(TERMS)
    for penalty in jaxglm.Lasso(0.05, factors={"x2": 0}), jaxglm.Quadratic(jaxglm.Estimate(), MATRIX):
        result = jaxglm.fit(X, Y, POISSON, penalty=penalty)
        assert_allclose(jaxglm.fit(X, Y, POISSON, penalty=result.penalty).params, result.params, atol=1e-6)


@pytest.mark.parametrize("penalty", [jaxglm.Lasso(7), jaxglm.Quadratic(7, MATRIX), {"x0": jaxglm.Ridge(7)}], ids=repr)
def test_each_fit_of_a_path_has_its_own_strength(penalty):
    one = jaxglm.fit_path(X, Y, POISSON, penalty=penalty, alphas=[0.1, 0.01])[1]
    assert_allclose(jaxglm.fit(X, Y, POISSON, penalty=one.penalty).params, one.params, atol=1e-6)


def test_a_batch_has_a_strength_for_each_model_and_one_matrix():
    batch = jaxglm.fit_many(X, Y, POISSON, penalty=jaxglm.Quadratic([0.1, 0.2], MATRIX))
    assert_array_equal(batch.penalty.matrix, MATRIX)
    assert batch[1].penalty.alpha == 0.2 and batch.penalty.alpha.shape == (2,)


def test_a_new_matrix_compiles_nothing():
    jaxglm.fit(device := jnp.asarray(X), Y, POISSON, penalty=jaxglm.Quadratic(0.1, MATRIX))
    with compilations() as compiled:
        result = jaxglm.fit(device, Y, POISSON, penalty=jaxglm.Quadratic(0.1, 2 * MATRIX))
    assert not compiled
    assert_array_equal(jax.device_get(result).penalty.matrix, 2 * MATRIX)


def test_fit_takes_a_formula_with_the_callers_own_names():
    cap = 40  # noqa: F841
    result = jaxglm.fit("claims ~ np.minimum(age, cap)", FRAME, POISSON)
    assert_allclose(result.params, jaxglm.fit(np.minimum(FRAME.age, 40).to_numpy(), FRAME.claims, POISSON).params)


def test_a_score_test_finds_the_response_in_the_table():
    result, extra = jaxglm.fit("claims ~ region", FRAME, POISSON), FRAME[["age", "power"]].to_numpy()
    expected = jaxglm.score_test(result, FRAME, FRAME.claims, extra).statistic
    assert_allclose(jaxglm.score_test(result, FRAME, extra=extra).statistic, expected)
    assert_allclose(jaxglm.score_test(result, FRAME, extra).statistic, expected)
