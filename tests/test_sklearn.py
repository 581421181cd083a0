import inspect

import chex
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import policies
from scipy.special import softmax
from sklearn.compose import make_column_transformer
from sklearn.linear_model import PoissonRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxglm
from jaxglm.sklearn import GLMClassifier, GLMRegressor

FRAME = policies()


@pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
@parametrize_with_checks(
    [GLMRegressor(), GLMRegressor(jaxglm.Poisson()), GLMClassifier(), GLMClassifier(jaxglm.Binomial())]
)
def test_scikit_learn_accepts_the_estimators(estimator, check):
    check(estimator)


def test_a_search_over_a_pipeline_scores_as_scikit_learns_own_regressor_does():
    def search(estimator, name):
        columns = make_column_transformer((OneHotEncoder(), ["region", "zone"]), (StandardScaler(), ["age"]))
        pipeline = Pipeline([("columns", columns), ("glm", estimator)])
        return GridSearchCV(pipeline, {name: [0.01, 1]}, cv=2, error_score="raise").fit(FRAME, FRAME.claims)

    ours = search(GLMRegressor(jaxglm.Poisson(), penalty=jaxglm.Ridge()), "glm__penalty__alpha")
    theirs = search(PoissonRegressor(solver="newton-cholesky", tol=1e-12), "glm__alpha")
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"], atol=1e-8)
    assert_allclose(ours.predict(FRAME), theirs.predict(FRAME), rtol=1e-7)


def test_a_table_keeps_its_factors_and_brings_its_offset():
    X = FRAME[["age", "region", "log_exposure"]]
    estimator = GLMRegressor(jaxglm.Poisson(), offset_column="log_exposure").fit(X, FRAME.claims)
    result = estimator.result_
    assert result.names == ("Intercept", "age", "region[T.north]", "region[T.west]")
    assert_allclose(estimator.predict(X.iloc[:, ::-1]).sum(), FRAME.claims.sum())
    assert_allclose(estimator.score(X, FRAME.claims), 1 - result.deviance / result.null_deviance)
    with pytest.raises(ValueError, match="indexes"):
        estimator.fit(X, FRAME.claims[::-1])
    with pytest.raises(ValueError, match="penalty__alpha"):
        estimator.set_params(penalty__alpha=1)


@pytest.mark.parametrize("labels", ["cover", "region"])
def test_the_classifier_is_at_the_optimum_of_a_ridge_logistic_regression(labels):
    X, y = FRAME[["age", "power"]], FRAME[labels].astype(str)
    estimator = GLMClassifier(penalty=jaxglm.Ridge(0.5)).fit(X, y)
    eta = X.to_numpy() @ estimator.coef_.T + estimator.intercept_
    chances = softmax(np.c_[np.zeros(len(y)), eta] if labels == "cover" else eta, 1)
    residuals = (y.to_numpy(str)[:, None] == estimator.classes_) - chances
    assert_allclose((residuals.T @ X.to_numpy())[-len(estimator.coef_) :] / len(y), 0.5 * estimator.coef_, rtol=1e-6)
    assert_allclose(estimator.predict_proba(X), chances)
    assert_array_equal(estimator.predict(X), np.sort(y.unique())[chances.argmax(1)])
    with pytest.raises(ValueError, match="Leave family out"):
        GLMClassifier(jaxglm.Poisson()).fit(X, np.arange(len(y)) % 2)


SETTINGS = [
    *(
        kind()
        for kind in (jaxglm.Gaussian, jaxglm.Binomial, jaxglm.QuasiPoisson, jaxglm.NegativeBinomial, jaxglm.Gamma)
    ),
    *(
        jaxglm.Tweedie(1.5, jaxglm.Link(abs)),
        jaxglm.Multinomial(3),
        jaxglm.ExponentialFamily(abs),
        jaxglm.CustomFamily(max),
    ),
    *(
        jaxglm.Ridge(2, factors={"age": 0}),
        jaxglm.ElasticNet(factors=[1, 2]),
        jaxglm.Quadratic(1, [[1]]),
        jaxglm.Firth(),
    ),
    *(jaxglm.Newton(7), jaxglm.LBFGS(), jaxglm.GradientDescent(0.1), jaxglm.StochasticGradient(optax.sgd(1), epochs=3)),
]


@pytest.mark.parametrize("setting", SETTINGS, ids=lambda setting: type(setting).__name__)
def test_the_parameters_are_those_of_the_constructors_and_build_the_same_again(setting):
    estimator = GLMRegressor(solver=setting)
    nested = {key: value for key, value in estimator.get_params().items() if "__" in key}
    assert [key.removeprefix("solver__") for key in nested] == list(inspect.signature(type(setting)).parameters)
    chex.assert_trees_all_equal(estimator.set_params(**nested).solver, setting)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("solver__max_iter", 5, "Invalid parameter.*'epochs'"),
        ("solver__epochs", -1, "not negative"),
        ("family__dispersion", "deviance", "pearson"),
        ("penalty__matrix", [[-1]], "positive semidefinite"),
    ],
)
def test_a_parameter_gets_its_constructors_checks(key, value, message):
    estimator = GLMRegressor(jaxglm.Gamma(), penalty=jaxglm.Quadratic(1, [[1]]), solver=jaxglm.StochasticGradient())
    with pytest.raises(ValueError, match=message):
        estimator.set_params(**{key: value})


def test_the_coefficients_line_up_with_the_names_out():
    X = FRAME[["log_exposure", "region", "age"]]
    estimator = GLMRegressor(offset_column="log_exposure").fit(X, 2 * X.age + (X.region == "west") + X.log_exposure)
    named = dict(zip(estimator.get_feature_names_out(), estimator.coef_.round(9), strict=True))
    assert named == {"region[T.north]": 0, "region[T.west]": 1, "age": 2}
    assert list(GLMRegressor().fit(X[["age"]].to_numpy(), X.age).get_feature_names_out(["years"])) == ["years"]


@pytest.mark.parametrize("kind", [GLMRegressor, GLMClassifier])
def test_fit_and_score_refuse_indexes_that_disagree(kind):
    X, y = FRAME[["age"]], FRAME.claims > 2
    for method in kind().fit, kind().fit(X, y).score:
        for arguments in (X[::-1], y), ({"age": X.age[::-1]}, y), (X.to_numpy(), y, FRAME.exposure[::-1]):
            with pytest.raises(ValueError, match="different indexes"):
                method(*arguments)
