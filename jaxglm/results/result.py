"""What a fit returns."""

from typing import Any

import numpy as np

from jaxglm.inference import predicting, wald
from jaxglm.inference.covariance import covariance
from jaxglm.inference.record import FitRecord
from jaxglm.results import frames, storage, summary
from jaxglm.results.messages import brief, describe


class FitResult(FitRecord):
    """A fitted model, or a batch of them. It is a pytree of small arrays, and holds nothing of length n.

    In a batch every field and method gains a first axis, and `result[i]`, slices and masks select models.
    Its `labels` go with them, and its `batch_shape` is (B,), where one model's is ().

    Attributes:
        params: The intercept, if any, then one coefficient for each column: (P,), or (P, K) for a vector η.
        status: A `Status`, as an integer.
        n_iter: The solver's steps.
        aliased: Marks the parameters of columns that depend on earlier ones. They are 0.
        undetermined: In a model with factors, marks the parameters that would compare with a level that no row has.
            Tables show NaN for them. Without factors it is `None`.
        at_bound: Marks the parameters that a bound holds, or that `monotone` ties to the one before.
        diverging: Marks the parameters that have no finite estimate.
        deviance: As in R's `glm`, and so are `null_deviance`, `log_likelihood`, `aic`, `bic` and `df_resid`.
        dispersion: The family's, or Pearson's estimate.
        ml_dispersion: For `Tweedie`, that of its likelihood and of `simulate`. Otherwise `None`.
        n_obs: The number of rows with a positive weight, each counted `freq_weights` times.
        alphas: On a path, the strength of the penalty. Otherwise `None`.
        family: The family, with any numbers that were estimated. `family_names` and `family_se` describe those.
        family_aliased: Marks those that the data don't determine. Without any, it is `None`, as the next two are.
        family_at_bound: Marks those that are at a bound.
        family_diverging: Marks those that have no finite estimate.
    """

    def check(self) -> "FitResult":
        """Raise `RuntimeError` unless every model converged. It needs values, so call it outside `jit`."""
        if not np.all(self.converged):
            raise RuntimeError(describe(self))
        return self

    @property
    def cov(self) -> Any:
        """The covariance of the flattened `params`, or `None` if the fit has none."""
        return None if self._spec.cov is None else covariance(self)

    @property
    def pvalues(self) -> Any:
        """Two-sided Wald p-values: from t under clusters or an estimated (over)dispersion, or else the normal."""
        return wald.pvalues(*wald.of_params(self), log=False)

    @property
    def log_pvalues(self) -> Any:
        """Their natural logarithms, which stay accurate where `pvalues` underflow."""
        return wald.pvalues(*wald.of_params(self), log=True)

    def conf_int(self, level: Any = 0.95) -> Any:
        """Wald intervals: `params`' shape with a last axis for the two ends."""
        return wald.intervals(*wald.of_params(self), level)

    def summary(self, level: float = 0.95) -> Any:
        """The table of coefficients, to print or to show in a notebook. For a batch, their spread over the models."""
        return summary.tabulate(self, level)

    def to_frame(
        self,
        *,
        exponentiate: bool = False,
        references: bool | None = None,
        level: float = 0.95,
        backend: str | None = None,
    ) -> Any:
        """The table of coefficients as a dataframe, with a row for each parameter of each model.

        Args:
            exponentiate: Give rate or odds ratios, as a tariff does. `se` is then the ratio's, by the delta method.
            references: Include a row for each factor's reference level. By default they come with `exponentiate`.
            level: That of the intervals.
            backend: `"pandas"`, `"polars"` or `"pyarrow"`. The default is the fitted table's, or else pandas.
        """
        return frames.to_frame(self, exponentiate, exponentiate if references is None else references, level, backend)

    def predict(
        self,
        X: Any,
        *,
        offset: Any = None,
        kind: str = "mean",
        unseen: str = "raise",
        extrapolate: str = "raise",
        by: Any = None,
    ) -> Any:
        """The mean for each row of X, or with `kind="linear"` its η: (n,), or (n, K) for K classes.

        A model fitted to a table takes a table. It matches the columns by name.

        Args:
            offset: Needed if the fit had one, unless it found that in its table. `offset=0` gives rates.
            unseen: For a level that the fit did not see, or a row outside the span of its rows: `"raise"`,
                `"reference"` or `"nan"`. In a batch or under a transformation the latter row gives NaN by default.
            extrapolate: For a value beyond a spline's range: `"raise"`, `"clip"` to take the nearest end, or `"extend"`
                to go on as R does.
            by: For a batch of groups, each row's group, given as to `fit_many`. Each row then gets one prediction, from
                its own group's model. It runs eagerly.
        """
        return predicting.predict(self, X, offset, kind, unseen, extrapolate, by)

    def predict_se(
        self,
        X: Any,
        *,
        offset: Any = None,
        kind: str = "mean",
        unseen: str = "raise",
        extrapolate: str = "raise",
        by: Any = None,
    ) -> Any:
        """The standard error of each prediction, by the delta method. NaN where η has no finite limit."""
        return predicting.predict_se(self, X, offset, kind, unseen, extrapolate, by)

    def simulate(
        self,
        key: Any,
        X: Any,
        *,
        weights: Any = None,
        offset: Any = None,
        unseen: str = "raise",
        extrapolate: str = "raise",
    ) -> Any:
        """A new response for each row of X. `key` is a JAX random key or an integer seed.

        As under `vmap`, the models of a batch share one key. Pass one for each to make their draws independent.
        `unseen` and `extrapolate` are as for `predict`.
        """
        return predicting.simulate(self, key, X, weights, offset, unseen, extrapolate)

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (storage.flatten(self),)

    def __repr__(self) -> str:
        return brief(self)


def restore(state: dict[str, Any]) -> FitResult:
    """Rebuild a pickled `FitResult`. Pickle calls this by its public name."""
    return FitResult(**storage.fields_of(state))


restore.__module__ = "jaxglm"
