import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import scoring_step, simulate
from routes import compilations, forced_to_compile

import jaxglm

X, Y = simulate("Poisson")
POISSON = jaxglm.Poisson()


def responses(count):
    return np.random.default_rng(0).poisson(np.exp(X[:, 0] / 2), (count, len(X))).astype(np.int8)


def test_models_in_several_chunks_keep_their_places(tmp_path):
    Ys = np.lib.format.open_memmap(tmp_path / "y.npy", "w+", np.int8, (5_001, len(X)))
    Ys[:] = responses(5_001)
    Ys[[7, 4_000]] = 0
    with pytest.warns(jaxglm.FitWarning, match="2 of 5,001 models are SEPARATED") as caught:
        batch = jaxglm.fit_many(X, Ys, POISSON)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert np.flatnonzero(~batch.converged).tolist() == [7, 4_000]
    for i in 0, 8, 2_500, 5_000:
        assert np.abs(scoring_step(X, Ys[i], batch.params[i], lambda mean: mean, "log")[0]).max() < 1e-10


@pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
def test_neither_a_new_number_of_models_nor_a_few_hard_ones_compile_anything():
    Ys = responses(9_000)
    jaxglm.fit(X, Y, POISSON)
    with compilations() as small:
        few = jaxglm.fit_many(X, Ys[:40], POISSON)
    jaxglm.fit_many(X, Ys[:600], POISSON)
    Ys[-3:] = 0
    with compilations() as large:
        many = jaxglm.fit_many(X, Ys, POISSON)
    assert not small and not large
    assert (many.status[-3:] == jaxglm.Status.SEPARATED).all() and many.converged[:-3].all()
    chex.assert_trees_all_close(few.params, many.params[:40], atol=1e-10)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
def test_an_identical_call_takes_an_identical_route():
    def compiles(every):
        Ys = responses(600)[:, :30]
        Ys[::every] = 0
        with compilations() as seen:
            statuses = jaxglm.fit_many(X[:30, :1], Ys, POISSON).status
        assert (statuses[::every] == jaxglm.Status.SEPARATED).all()
        return bool(seen)

    # The host fits a hundred hard models however often they come, and a second program fits two hundred.
    assert [compiles(6) for _ in range(7)] == [True] + [False] * 6
    assert [compiles(3) for _ in range(2)] == [True, False]


BAD_MODELS = {
    "Poisson": (POISSON, {}),
    "softmax": (jaxglm.Multinomial(30), {"cov": "HC0"}),
    "identity link": (jaxglm.Poisson("identity"), {"cov": "cluster", "clusters": np.arange(len(Y)) // 5}),
    "two starts": (jaxglm.Gaussian("log"), {}),
    "overdispersion": (jaxglm.NegativeBinomial(), {}),
    "a user's": (jaxglm.ExponentialFamily(jnp.exp, support=lambda y: y >= 0), {"solver": jaxglm.LBFGS()}),
    "Firth": (POISSON, {"penalty": jaxglm.Firth()}),
    "elastic net": (POISSON, {"penalty": jaxglm.ElasticNet(0.01, standardize=True)}),
}


def with_bad_models():
    Xs, Ys, weights = np.stack([X] * 6), np.stack([Y] * 6), np.ones((6, len(Y)))
    Xs[1, 3, 0], Ys[2, 5], Ys[3], weights[4], weights[5, 0] = np.inf, np.nan, np.nan, 0, -1
    return {"X": Xs, "y": Ys, "weights": weights}


@pytest.mark.parametrize("name", BAD_MODELS)
@pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
def test_on_the_host_too_no_value_raises(name):
    family, options = BAD_MODELS[name]
    batch = jaxglm.fit_many(family=family, **with_bad_models(), **options)
    assert (batch.status[1:] == jaxglm.Status.INVALID_INPUT).all() and np.isnan(batch.params[1:]).all()
    assert_allclose(batch.deviance[0], jaxglm.fit(X, Y, family, **options).deviance)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
def test_the_host_and_the_programs_give_the_same_batch():
    data = with_bad_models()
    data["X"][4, :, 2], data["weights"][4] = X[:, 0], 1
    with forced_to_compile():
        compiled = jaxglm.fit_many(family=POISSON, **data)
    host = jaxglm.fit_many(family=POISSON, **data)
    chex.assert_trees_all_equal_shapes_and_dtypes(host, compiled)
    for name in "status", "aliased", "params", "se", "deviance", "null_deviance", "aic", "df_resid":
        assert_allclose(getattr(host, name), getattr(compiled, name), rtol=1e-6, err_msg=name)


def test_whatever_has_one_more_axis_is_batched(route):
    alphas, weights = np.array([0.1, 1.0, 10.0]), np.random.default_rng(0).poisson(1, (3, len(X)))
    family = jaxglm.NegativeBinomial([0.0, 0.5, 2.0])
    batch = jaxglm.fit_many(X, Y, family, freq_weights=weights, penalty=jaxglm.Ridge(alphas))
    for result, a, alpha, counts in zip(batch, family.overdispersion, alphas, weights):
        single = jaxglm.fit(X, Y, jaxglm.NegativeBinomial(a), freq_weights=counts, penalty=jaxglm.Ridge(alpha))
        chex.assert_trees_all_close(result._replace(n_iter=0), single._replace(n_iter=0), rtol=1e-6)


def test_a_batched_result_acts_as_its_models_do():
    Xs, Ys = map(np.array, zip(*(simulate("Poisson", seed=seed) for seed in range(4))))
    batch, third = jaxglm.fit_many(Xs, Ys, POISSON), jaxglm.fit(Xs[2], Ys[2], POISSON)
    assert len(batch) == 4 and batch.coef.shape == (4, 3) and batch.intercept.shape == (4,)
    assert_allclose(batch.predict(X)[2], third.predict(X))
    assert_allclose(batch.predict(Xs)[2], third.predict(Xs[2]))
    assert_allclose(batch.cov[2], third.cov, rtol=1e-6)
    for index in slice(2, 3), np.arange(4) == 2, [2]:
        assert_allclose(batch[index].se, [third.se], rtol=1e-6)
    with pytest.raises(TypeError, match="batch"):
        third[0]
    with pytest.raises(ValueError, match="batch of shape"):
        batch.predict(Xs[:3])


def test_keep_stores_only_what_it_returns_eagerly_and_under_jit():
    Ys, keep = responses(5), lambda result: {"z": result.params[1] / result.se[1]}
    eager = jaxglm.fit_many(X, Ys, POISSON, keep=keep)
    single = jaxglm.fit(X, Ys[4], POISSON)
    assert eager["z"].shape == (5,)
    assert_allclose(eager["z"][4], single.params[1] / single.se[1], rtol=1e-6)
    assert_allclose(
        jax.jit(lambda Y: jaxglm.fit_many(X, Y, POISSON, keep=keep))(jnp.asarray(Ys))["z"], eager["z"], rtol=1e-3
    )


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ({"y": Y}, "No argument has a batch axis"),
        ({"y": responses(3), "weights": responses(2)}, "3 in y, 2 in weights"),
        ({"y": responses(0)}, "at least one"),
        ({"y": responses(3).T}, "120 rows"),
    ],
)
def test_a_batch_that_does_not_add_up_is_refused(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        jaxglm.fit_many(X, family=POISSON, **arguments)
