"""Estimators for scikit-learn's pipelines and searches. They need the `sklearn` extra."""

from contextlib import suppress
from typing import Any, Self

import jax
import numpy as np

from jaxglm.backend.mode import Mode
from jaxglm.backend.programs import FITS
from jaxglm.basics import Setting, listed
from jaxglm.basics.optional import extra
from jaxglm.data.arguments import Data, is_table
from jaxglm.data.labels import check_indexes
from jaxglm.data.responses import read_response
from jaxglm.families import Binomial, Family, Gaussian, Multinomial
from jaxglm.families.linked import WithLink
from jaxglm.fitting.build_result import null_deviance
from jaxglm.fitting.single import fit
from jaxglm.inference import deviance
from jaxglm.inference.predicting import read_rows
from jaxglm.objective import pose
from jaxglm.penalties import Penalty
from jaxglm.results.result import FitResult
from jaxglm.solvers import Solver

with extra("sklearn"):
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.metrics import accuracy_score
    from sklearn.utils import check_array, check_consistent_length, column_or_1d
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["GLMClassifier", "GLMRegressor"]

#: Float32 stays so in either byte order, since its rounding decides which columns are aliased.
ARRAYS: dict[str, Any] = {
    "accept_sparse": "csr",
    "dtype": [np.float64, np.float32, np.dtype(np.float32).newbyteorder()],
}


class _Estimator(BaseEstimator):
    # An estimator that was saved without these has no constraints.
    bounds: Any = None
    monotone: Any = None

    def __init__(
        self,
        family: Family | None = None,
        *,
        penalty: Penalty | dict[Any, Penalty] | None = None,
        bounds: Any = None,
        monotone: dict[Any, str] | None = None,
        solver: Solver | None = None,
        fit_intercept: bool = True,
        cov: str | None = "auto",
        offset_column: str | None = None,
        reference: dict[str, Any] | None = None,
        unseen: str = "raise",
    ) -> None:
        self.family, self.penalty, self.solver, self.fit_intercept = family, penalty, solver, fit_intercept
        self.cov, self.offset_column, self.reference, self.unseen = cov, offset_column, reference, unseen
        self.bounds, self.monotone = bounds, monotone

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """As in scikit-learn. `deep` adds the arguments of the settings' constructors, as `penalty__alpha`."""
        params = super().get_params(deep)
        if not deep:
            return params
        return params | {f"{owner}__{name}": x for owner, own in params.items() for name, x in _arguments(own).items()}

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn. A family, penalty or solver is built anew, so its constructor checks the values."""
        super().set_params(**{key: value for key, value in params.items() if "__" not in key})
        changes: dict[str, dict[str, Any]] = {}
        for key in (key for key in params if "__" in key):
            owner, name = key.split("__", 1)
            changes.setdefault(owner, {})[name] = params[key]
        for owner, own in changes.items():
            setattr(self, owner, _changed(getattr(self, owner, None), owner, own))
        return self

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The name of each coefficient in `coef_`. `input_features` may name the columns of an array."""
        check_is_fitted(self)
        names = self.result_.names[self.result_._spec.intercept :]
        if input_features is not None:
            given, seen = list(input_features), getattr(self, "feature_names_in_", None)
            if len(given) != self.n_features_in_ or (seen is not None and given != list(seen)):
                raise ValueError(f"input_features must be the {self.n_features_in_} columns that were fitted.")
            names = tuple(given) if self.result_._encoding is None else names
        return np.array(names, object)

    def _read(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> tuple[Any, np.ndarray]:
        """A table stays one, so that its factors and names reach the fit."""
        check_indexes(X=X, y=y, sample_weight=sample_weight, offset=offset)
        if not is_table(X):
            return validate_data(self, X, y, **ARRAYS)
        validate_data(self, X, y, skip_check_array=True)
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        check_consistent_length(X, y)
        return X, y

    def _fit(self, X: Any, y: np.ndarray, family: Family, weights: Any, offset: Any) -> None:
        if offset is not None and self.offset_column is not None:
            raise ValueError("The offset is given twice: pass offset, or set offset_column.")
        self.result_ = fit(
            X,
            y,
            family,
            weights=weights if family.takes_weights else None,
            freq_weights=None if family.takes_weights else weights,
            offset=self.offset_column if offset is None else offset,
            intercept=self.fit_intercept,
            penalty=self.penalty,
            bounds=self.bounds,
            monotone=self.monotone,
            solver=self.solver,
            cov=self.cov,
            reference=self.reference,
        )
        self.n_iter_ = int(self.result_.n_iter)

    def _rows(self, X: Any) -> Any:
        check_is_fitted(self)
        # A table's columns are matched by name, in any order.
        named = is_table(X) and self.result_._encoding is not None
        return X if named else validate_data(self, X, reset=False, **ARRAYS)

    def _predict(self, X: Any, offset: Any, kind: str) -> np.ndarray:
        X = self._rows(X)
        return self._predictor.predict(X, offset=offset, kind=kind, unseen=self.unseen)

    @property
    def _predictor(self) -> FitResult:
        """The result. Unless NaN is asked for, it predicts outside the span of its rows, as scikit-learn's do."""
        if self.unseen == "nan":
            return self.result_
        return self.result_._replace(_span_probes=0 * self.result_._span_probes)


def _arguments(setting: Any) -> dict[str, Any]:
    """None can be reached in a subclass that keeps its constructor's arguments under other names."""
    with suppress(AttributeError):
        return setting.arguments() if isinstance(setting, Setting) else {}
    return {}


def _changed(setting: Any, owner: str, changes: dict[str, Any]) -> Setting:
    arguments = _arguments(setting)
    if unknown := [name for name in changes if name not in arguments]:
        taken = f", which takes {listed(arguments)}" if arguments else ""
        raise ValueError(f"Invalid parameter {owner}__{unknown[0]}: the estimator's {owner} is {setting!r}{taken}.")
    return type(setting)(**arguments | changes)


class GLMRegressor(RegressorMixin, _Estimator):
    """A generalised linear model of a numeric response. X may be an array, a sparse matrix or a table.

    Args:
        family: As in `fit`, and so are `penalty`, `bounds`, `monotone`, `solver`, `cov` and `reference`. The default is
            `Gaussian()`.
        fit_intercept: Whether to fit one.
        offset_column: The column of a table that holds the offset, which then passes through pipelines and searches.
        unseen: As in `FitResult.predict`. In a search, `"reference"` lets a fold hold a level that the others lack.
            A row outside the span of the training rows is predicted unless this is `"nan"`.

    Attributes:
        result_: The `FitResult`.
        coef_: One for each name in `get_feature_names_out()`.
        intercept_: A number.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = isinstance(self.family, WithLink) and not isinstance(self.family, Gaussian)
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """`sample_weight` are `fit`'s `weights`."""
        family = Gaussian() if self.family is None else self.family
        self._fit(*self._read(X, y, sample_weight, offset), family, sample_weight, offset)
        self.coef_, self.intercept_ = self.result_.coef, self.result_.intercept[()]
        return self

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """The mean of each row."""
        return self._predict(X, offset, "mean")

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """D², the share of the null deviance that the model explains. For `Gaussian` it is R²."""
        check_indexes(X=X, y=y, sample_weight=sample_weight, offset=offset)
        X, weights = self._rows(X), 1 if sample_weight is None else sample_weight
        data = read_rows(self.result_, X, self.unseen, y=y, weights=weights, offset=offset)
        own = deviance(self._predictor, data.X, data.y, weights=data.weights, freq_weights=1, offset=data.offset)
        mode, constant = Mode.of(()), Data.read(np.empty((data.X.n_rows, 0)))
        null = mode.run(_null_deviance, data._replace(X=constant.X).cast(mode), mode.cast_floats(self.result_.family))
        return float(1 - own / null) if null else float(own == 0)


@FITS.add
def _null_deviance(data: Data, family: Family) -> jax.Array:
    return null_deviance(pose(data.arranged(family), family, None, True))


def _n_classes(family: Family | None) -> int | None:
    return 2 if isinstance(family, Binomial) else getattr(family, "n_classes", None)


class GLMClassifier(ClassifierMixin, _Estimator):
    """Logistic or softmax regression on labels of any kind. Its arguments are those of `GLMRegressor`.

    The default family is `Binomial()` for two classes, and `Multinomial` for more. Unlike scikit-learn's
    `LogisticRegression` it has no penalty unless it is given one.

    Attributes:
        result_: The `FitResult`.
        classes_: The labels, sorted. A `Binomial` family models the second.
        codes_: The family's code for each, which for `Ordinal` follows a categorical's own order.
        coef_: (1, p) for `Binomial` and `Ordinal`, or else (classes, p).
        intercept_: (1,) or (classes,).
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = _n_classes(self.family) != 2
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """`sample_weight` are `fit`'s `weights`."""
        ordered = read_response(y, self.family)
        given, (X, y) = y, self._read(X, y, sample_weight, offset)
        check_classification_targets(y)
        self.classes_, firsts, codes = np.unique(y, return_index=True, return_inverse=True)
        codes = codes if ordered is given else np.ravel(ordered).astype(int)
        self.codes_ = codes[firsts]
        count = len(self.classes_)
        if count < 2:
            raise ValueError("y holds only one class, and a classifier needs two.")
        family = self.family or (Binomial() if count == 2 else Multinomial(count))
        if count != _n_classes(family):
            # scikit-learn's checks look for this wording.
            binary = "Only binary classification is supported. " * (_n_classes(family) == 2)
            raise ValueError(f"{binary}y holds {count} classes, which {family!r} can't model. Leave family out.")
        self._fit(X, codes, family, sample_weight, offset)
        self.coef_, self.intercept_ = np.atleast_2d(self.result_.coef.T), np.atleast_1d(self.result_.intercept)
        return self

    def predict_log_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """The log-probability of each class, (n, classes)."""
        eta = self._predict(X, offset, "linear")
        codes = getattr(self, "codes_", np.arange(len(self.classes_)))
        return self.result_.family._replace(dispersion=1.0).log_prob(eta[:, None], codes)

    def predict_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """The probability of each class, (n, classes)."""
        return np.exp(self.predict_log_proba(X, offset))

    def decision_function(self, X: Any, offset: Any = None) -> np.ndarray:
        """For two classes the log-odds of the second, (n,). For more, η, or for `Ordinal` the log-probabilities."""
        check_is_fitted(self)
        if len(self.classes_) > 2 and self.result_.family.eta_shape:
            return self._predict(X, offset, "linear")
        chances = self.predict_log_proba(X, offset)
        return chances if len(self.classes_) > 2 else np.diff(chances)[:, 0]

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """The most probable class of each row."""
        chances = self.predict_log_proba(X, offset)
        if np.isnan(chances).any():
            raise ValueError(f"Row {np.isnan(chances).any(1).argmax()} has no probabilities, so it has no class.")
        return self.classes_[chances.argmax(1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The accuracy."""
        check_indexes(X=X, y=y, sample_weight=sample_weight, offset=offset)
        return accuracy_score(y, self.predict(X, offset), sample_weight=sample_weight)
