import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import simulate

import jaxglm

X, Y = simulate("Poisson")
CLEAN = {"X": X, "y": Y, "weights": np.ones(len(Y)), "offset": np.zeros(len(Y))}
FAULTS = [
    ("X", np.nan),
    ("X", -np.inf),
    ("y", np.nan),
    ("y", -1),
    ("weights", -1),
    ("weights", np.inf),
    ("offset", np.nan),
    ("offset", np.inf),
    ("offset", -np.inf),
]
ROW = 37 + int(np.argmax(Y[37:] > 0))


def spoiled(argument, value):
    arrays = {name: array.copy() for name, array in CLEAN.items()}
    arrays[argument][[ROW, 100]] = value
    return arrays


@pytest.mark.parametrize("argument, value", FAULTS)
def test_an_invalid_value_is_named_with_its_row(argument, value):
    with pytest.raises(ValueError, match=rf"^{argument} is .* row {ROW}\b"):
        jaxglm.fit(family=jaxglm.Poisson(), **spoiled(argument, value))


def test_in_a_batch_an_invalid_value_marks_only_its_own_model():
    models = [spoiled(*fault) for fault in FAULTS] + [CLEAN | {"weights": 0 * Y}, CLEAN]
    with pytest.warns(jaxglm.FitWarning, match="10 of 11 models are INVALID_INPUT"):
        batch = jaxglm.fit_many(family=jaxglm.Poisson(), **{name: [m[name] for m in models] for name in CLEAN})
    assert np.isnan(batch.params[:-1]).all() and np.isnan(batch.predict(X, offset=0)[:-1]).all()
    assert not batch.aliased.any()
    assert_allclose(batch.params[-1], jaxglm.fit(family=jaxglm.Poisson(), **CLEAN).params)


def test_an_absent_row_may_hold_anything():
    arrays = {name: array.copy() for name, array in CLEAN.items()}
    arrays["weights"][:4] = 0
    arrays["X"][0], arrays["X"][1], arrays["y"][2], arrays["offset"][3] = np.nan, 1e300, -5, np.nan
    arrays["offset"][4], arrays["y"][4], arrays["X"][4] = -np.inf, 0, np.inf
    result, expected = jaxglm.fit(family=jaxglm.Poisson(), **arrays), jaxglm.fit(X[5:], Y[5:], jaxglm.Poisson())
    for field in "params", "se", "deviance", "null_deviance", "aic", "bic", "n_obs", "df_resid":
        assert_allclose(getattr(result, field), getattr(expected, field), rtol=1e-7, err_msg=field)


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({"y": Y[:-1]}, r"y has shape \(119,\), but X has 120 rows"),
        ({"X": X.T}, "transposing"),
        ({"y": np.c_[Y, Y]}, "successes"),
        ({"X": X[:0], "y": Y[:0]}, "no rows"),
        ({"X": X[None]}, "fit_many"),
        ({"X": X[:, :0], "intercept": False}, "nothing to fit"),
        ({"X": [[1, 2], [3]]}, "rectangular"),
        ({"X": X.astype(str)}, "X holds text"),
        ({"X": X + 0j}, "complex"),
        ({"X": np.ma.masked_greater(X, 2)}, "X is nan"),
        ({"y": [None, *Y[1:]]}, "y is nan in row 0"),
        ({"weights": np.ones(3)}, "weights has shape"),
        ({"weights": 0 * Y, "offset": 0 * Y}, "all zero"),
        ({"start": np.zeros(3)}, "start has shape"),
        ({"penalty": jaxglm.Ridge([1, 2])}, "fit_many"),
        ({"penalty": jaxglm.Ridge(factors=[1, 2])}, "one factor for each column"),
        ({"cov": "robust"}, "cov must be one of"),
        ({"X": np.broadcast_to(0.0, (120, 20_000))}, "Lasso"),
        ({"family": jaxglm.Multinomial(3)}, "whole number"),
    ],
)
def test_a_bad_argument_gets_an_error_that_names_the_cause(changes, cause):
    with pytest.raises(ValueError, match=cause):
        jaxglm.fit(**{"X": X, "y": Y, "family": jaxglm.Poisson()} | changes)


def test_a_class_in_place_of_a_family_is_a_type_error():
    with pytest.raises(TypeError, match=r"Poisson\(\)"):
        jaxglm.fit(X, Y, jaxglm.Poisson)


def test_loss_refuses_invalid_data_too():
    with pytest.raises(ValueError, match="y is -1"):
        jaxglm.loss(np.zeros(4), family=jaxglm.Poisson(), **spoiled("y", -1))


@pytest.mark.parametrize("sizes", [np.full(120, 2e6), np.linspace(900, 950, 120), np.linspace(1, 365, 120).round()])
def test_an_offset_that_can_only_be_an_unlogged_size_is_refused(sizes):
    counts, poisson = np.array([Y, Y]), jaxglm.Poisson()
    for call in (
        lambda: jaxglm.fit_formula("y ~ offset(size)", {"y": Y, "size": sizes}, poisson),
        lambda: jaxglm.fit_many(X, counts, poisson, offset=np.array([sizes, sizes])),
        lambda: jaxglm.estimate_overdispersion(X, counts, offset=sizes),
    ):
        with pytest.raises(ValueError, match=r"pass np\.log\(size\)"):
            call()
    assert jaxglm.fit(X, Y, jaxglm.Gaussian(), offset=sizes).converged
    assert jaxglm.fit(X, Y, poisson, offset=np.r_[sizes[-1], np.zeros(119)], weights=np.arange(120) > 0).converged


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: jaxglm.NegativeBinomial("log"), "write link='log'"),
        (lambda: jaxglm.Ordinal("probit"), "n_classes must be a whole number"),
        (lambda: jaxglm.Ridge("auto"), "alpha must be a number"),
        (lambda: jaxglm.fit(X, Y, jaxglm.Poisson(), start=jaxglm.fit(X, Y, jaxglm.Poisson())), "start=result.params"),
        (lambda: jaxglm.Poisson().sample(np.random.default_rng(), 0.0), "integer seed"),
        (lambda: jaxglm.leverage(jaxglm.fit(X, Y, jaxglm.Poisson(), penalty=jaxglm.Ridge()), X, Y), 'cov="model"'),
        (lambda: jaxglm.fit(X, Y, jaxglm.Poisson(), penalty=type("Mine", (jaxglm.Penalty,), {})()), "Mine defines no"),
    ],
)
def test_a_mistaken_argument_is_named_with_its_remedy(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


LARGE = {"a": np.arange(25_000), "b": np.arange(25_000) % 5, "y": np.arange(25_000) % 3, "x": np.linspace(0, 1, 25_000)}


@pytest.mark.parametrize(
    "formula, family, options",
    [
        ("y ~ C(a)", jaxglm.Poisson(), {"monotone": {"C(a)": "increasing"}}),
        ("y ~ C(a)", jaxglm.Poisson(), {"monotone": {"C(a)": "increasing"}, "penalty": jaxglm.Lasso()}),
        ("y ~ C(a) + C(b)", jaxglm.Poisson(), {"penalty": {"C(b)": jaxglm.Lasso()}}),
        ("y ~ C(a, contr.sum)", jaxglm.Poisson(), {}),
        ("y ~ bs(x, df=25000)", jaxglm.Poisson(), {}),
        ("a ~ x", jaxglm.Ordinal(25_000), {}),
        ("a ~ x", jaxglm.Multinomial(25_000), {"penalty": jaxglm.Lasso()}),
    ],
)
def test_a_limit_is_checked_before_its_memory_is_taken(formula, family, options):
    tracemalloc.start()
    with pytest.raises(ValueError, match="the limit is"):
        jaxglm.fit_formula(formula, LARGE, family, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e8


def test_differences_beside_a_wide_lasso_take_no_matrix_of_all_the_columns():
    tracemalloc.start()
    penalty = {"C(a)": jaxglm.Lasso(), "C(b)": jaxglm.Differences()}
    result = jaxglm.fit_formula("y ~ C(a) + C(b)", LARGE, jaxglm.Poisson(), penalty=penalty)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.converged and peak < 2e8
