"""What a fit returns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.basics.pytree import Node
from jaxglm.basics.status import Status
from jaxglm.encoding import Encoding
from jaxglm.families import Family


class Spec(NamedTuple):
    """How a model was fitted: what all the models of a batch share."""

    intercept: bool
    cov: str | None
    given: tuple[str, ...]
    """Which of weights, freq_weights and offset the fit had."""
    penalty: str | None = None
    estimated_overdispersion: bool = False
    drop_missing: bool = False


@dataclass(frozen=True, eq=False, repr=False, kw_only=True, init=False)
class FitResult(Node):
    """A fitted model, or a batch of them. It is a pytree of small arrays, and holds nothing of length n.

    In a batch every field and method gains a first axis, and `result[i]`, slices and masks select models.

    Attributes:
        params: The intercept, if any, then one coefficient for each column: (P,), or (P, K) for a vector η.
        status: A `Status`, as an integer.
        n_iter: The solver's steps.
        aliased: Marks the parameters of columns that depend on earlier ones. They are 0.
        diverging: Marks the parameters that have no finite estimate.
        deviance: As in R's `glm`, and so are `null_deviance`, `log_likelihood`, `aic`, `bic` and `df_resid`.
        dispersion: The family's, or Pearson's estimate.
        n_obs: The number of rows with a positive weight, each counted `freq_weights` times.
        alphas: On a path, the strength of the penalty. Otherwise `None`.
        family: The family, with any estimated overdispersion.
    """

    static = ("spec", "encoding")

    spec: Spec
    encoding: Encoding | None
    family: Family
    params: Any
    status: Any
    n_iter: Any
    aliased: Any
    diverging: Any
    deviance: Any
    null_deviance: Any
    log_likelihood: Any
    aic: Any
    bic: Any
    dispersion: Any
    n_obs: Any
    df_resid: Any
    alphas: Any
    standard_errors: Any
    # Predictions and their errors are computed about `centre` (2, P), or an intercept far from the data would cancel
    # their digits. These three have the intercept at that centre: `centred_params` (P, K′), and the roots S
    # (P, K′, Q) with SSᵀ the inverse information and any robust covariance.
    centre: Any
    centred_params: Any
    information_root: Any
    sandwich_root: Any
    checksum: Any

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """() for one model, (B,) for a batch."""
        return np.shape(self.status)

    def _parameters(self, index: Any) -> Any:
        return self.params[(slice(None),) * len(self.batch_shape) + (index,)]

    @property
    def intercept(self) -> Any:
        """The intercept, which is zero in a model without one."""
        first = self._parameters(0)
        return first if self.spec.intercept else (jnp if isinstance(first, jax.Array) else np).zeros_like(first)

    @property
    def coef(self) -> Any:
        """`params` without the intercept."""
        return self._parameters(slice(int(self.spec.intercept), None))

    @property
    def names(self) -> tuple[str, ...]:
        """A name for each row of `params`."""
        count = self.params.shape[len(self.batch_shape)] - self.spec.intercept
        own = tuple(f"x{j}" for j in range(count)) if self.encoding is None else self.encoding.names
        return ("Intercept",) * self.spec.intercept + own

    @property
    def classes(self) -> tuple[str, ...]:
        """For a vector η, a name for each column of `params`: the levels of a table's response, or else numbers."""
        if self.encoding is not None and self.encoding.classes is not None:
            return self.encoding.classes
        return tuple(str(k) for size in self.family.eta_shape for k in range(size))

    @property
    def converged(self) -> Any:
        return self.status == int(Status.CONVERGED)

    def check(self) -> "FitResult":
        """Raise `RuntimeError` unless every model converged. It needs values, so call it outside `jit`."""
        from jaxglm.verdict import describe

        if not np.all(self.converged):
            raise RuntimeError(describe(self))
        return self

    def require_cov(self) -> None:
        if self.spec.cov is None:
            reason = "it was fitted with cov=None"
            if self.spec.penalty not in (None, "Firth"):
                reason = f"a {self.spec.penalty} penalty biases the estimates, so Wald inference does not hold"
            raise ValueError(f"This fit has no covariance: {reason}.")

    def require_information(self) -> None:
        if self.information_root is None:
            self.require_cov()

    @property
    def se(self) -> Any:
        """Standard errors, shaped like `params`. They are NaN for aliased and diverging parameters."""
        self.require_cov()
        return self.standard_errors

    @property
    def cov(self) -> Any:
        """The covariance of the flattened `params`, or `None` if the fit has none."""
        from jaxglm.covariance import covariance

        return None if self.spec.cov is None else covariance(self)

    @property
    def pvalues(self) -> Any:
        """Two-sided Wald p-values: from t where a dispersion or overdispersion was estimated, or else the normal."""
        from jaxglm.inference import wald

        return wald.pvalues(self, log=False)

    @property
    def log_pvalues(self) -> Any:
        """Their natural logarithms, which stay accurate where `pvalues` underflow."""
        from jaxglm.inference import wald

        return wald.pvalues(self, log=True)

    def conf_int(self, level: Any = 0.95) -> Any:
        """Wald intervals: `params`' shape with a last axis for the two ends."""
        from jaxglm.inference import wald

        return wald.conf_int(self, level)

    def summary(self, level: float = 0.95) -> Any:
        """The table of coefficients, to print or to show in a notebook. For a batch, their spread over the models."""
        from jaxglm import summary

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
        from jaxglm.coefficients import to_frame

        return to_frame(self, exponentiate, exponentiate if references is None else references, level, backend)

    def predict(self, X: Any, *, offset: Any = None, kind: str = "mean", unseen: str = "raise") -> Any:
        """The mean for each row of X, or with `kind="linear"` its η: (n,), or (n, K) for a vector η.

        A model fitted with an offset needs one here too. `offset=0` gives rates.

        A model fitted to a table takes a table. It matches the columns by name, and finds the offset there if the fit
        did. A level that the fit did not see raises, unless `unseen` is `"reference"` or `"nan"`.
        """
        from jaxglm import predicting

        return predicting.predict(self, X, offset, kind, unseen)

    def predict_se(self, X: Any, *, offset: Any = None, kind: str = "mean", unseen: str = "raise") -> Any:
        """The standard error of each prediction, by the delta method. NaN where it rests on a diverging parameter."""
        from jaxglm import predicting

        return predicting.predict_se(self, X, offset, kind, unseen)

    def simulate(self, key: Any, X: Any, *, weights: Any = None, offset: Any = None) -> Any:
        """A new response for each row of X. `key` is a JAX random key or an integer seed.

        As under `vmap`, the models of a batch share one key. Pass one for each to make their draws independent.
        """
        from jaxglm import predicting

        return predicting.simulate(self, key, X, weights, offset)

    def __getitem__(self, index: Any) -> "FitResult":
        if len(index if isinstance(index, tuple) else (index,)) > len(self.batch_shape):
            raise TypeError("Only a batch of models can be indexed, and only along its batch axes.")
        if isinstance(index, int | np.integer) and not -len(self) <= index < len(self):
            raise IndexError(f"There is no model {index} in a batch of {len(self)}.")
        index = np.asarray(index) if isinstance(index, list | range) else index
        return jax.tree.map(lambda leaf: leaf[index], self)

    def __len__(self) -> int:
        if not self.batch_shape:
            raise TypeError("This is one model, not a batch.")
        return self.batch_shape[0]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator["FitResult"]:
        return (self[i] for i in range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        from jaxglm import storage

        return storage.restore, (storage.flatten(self),)

    def __repr__(self) -> str:
        from jaxglm.verdict import brief

        return brief(self)
