import numpy as np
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
@parametrize_with_checks([GLMRegressor(), GLMClassifier()])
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
