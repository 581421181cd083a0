"""The record of a fit: all that predictions, tests and diagnostics read."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from jaxglm.backend import xp
from jaxglm.basics import Node, Status, Terms, find_label
from jaxglm.data.encoding import Encoding, class_names, column_names, terms_of
from jaxglm.data.labels import ModelLabels, take_models
from jaxglm.families.estimated import is_joint, leaves_by_place
from jaxglm.penalties.by_term import ByTerm
from jaxglm.penalties.quadratic import with_matrices


class Spec(NamedTuple):
    """How a model was fitted: what all the models of a batch share."""

    intercept: bool
    cov: str | None
    given: tuple[str, ...]
    """Which of weights, freq_weights and offset the fit had."""
    penalty: str | None = None
    """Its name, for messages."""
    estimated: tuple[str, ...] = ()
    """The places in the family of the numbers that were estimated."""
    drop_missing: bool = False
    two_way: bool = False
    """Whether the rows were clustered in two ways. The last half of the sandwich's root is then subtracted."""
    two_starts: bool = False
    """Whether R's start was tried too."""
    constrained: bool = False
    reml: bool = False
    """Whether strengths of the penalty were estimated."""
    level: bool = False
    """Whether the family's numbers include a level of η. The fit then has an intercept, which they take over."""
    selects: bool = False
    """Whether the penalty has an ℓ₁ part."""
    shrunk: bool = False
    """Whether it draws the coefficients towards zero."""
    remedies: bool = True
    """Whether the solver goes on to those for hard data."""

    @property
    def fits_intercept(self) -> bool:
        return self.intercept or self.level

    def with_level(self, rows: Any, value: Any = 0) -> Any:
        """An array with a row for each row of `params`, as one for each row of θ, which may begin with the level."""
        return xp.pad(rows, int(self.level), 0, value)

    @property
    def has_auxiliary(self) -> bool:
        return bool(self.estimated) or self.reml

    @property
    def robust(self) -> bool:
        """Whether the covariance is a sandwich."""
        return self.cov not in ("model", None)


class NoCovariance(ValueError, AttributeError):
    """A result was asked for what needs a covariance. As an `AttributeError`, it lets `hasattr` say no."""


class FitRecord(Node):
    """The fields of a `FitResult`, which describes them. It is a pytree of small arrays."""

    _static = ("_spec", "_encoding", "_model_labels", "_matrices")

    _spec: Spec
    _encoding: Encoding | None
    _model_labels: ModelLabels | None
    family: Any
    params: Any
    status: Any
    n_iter: Any
    aliased: Any
    at_bound: Any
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
    _standard_errors: Any
    # Predictions and their errors are computed about `_centre` (2, P), or an intercept far from the data would cancel
    # their digits. These three have the intercept at that centre: `_centred_params` (P, K′), and the roots S
    # (P, K′, Q) with SSᵀ the inverse information and any robust covariance.
    _centre: Any
    _centred_params: Any
    _information_root: Any
    _sandwich_root: Any
    # Probes in those coordinates, as in `algebra/probes.py`: (P, 2) for what aliasing leaves undetermined, and
    # (P, K′, 2) for what has no standard error, since it diverges or rests on a single cluster. Where the family
    # has taken over the intercept, they keep its row.
    _span_probes: Any
    _error_probes: Any
    # The scale of each of those rows' columns: a probe's entry below it is only rounding.
    _scale: Any
    # Shaped like `params` for a model with factors, and otherwise `None`. See `inference/unseen.py`.
    undetermined: Any
    # Whether anything has a standard error. It is `None`, as `_error_probes` is, without a covariance.
    _has_errors: Any
    # The dispersion of a Tweedie's likelihood and simulations, or `None`.
    ml_dispersion: Any
    # The number of clusters less one, or `None`.
    _df_clusters: Any
    # What float32 rounded off the deviance, or where numbers of the family were estimated, off the log-likelihood.
    _remainder: Any
    # Whether some proportion implies a fractional number of successes.
    _fractional: Any
    # See `objective/checksums.py`. It is `None` under a penalty.
    _checksum: Any
    # The rest is `None` unless such things were estimated. For the family's m numbers: their `Estimate.limits`, three
    # masks, their errors, and their rows (m, Q) of the two roots, whose last m columns are there for their sake.
    _family_limits: Any
    family_aliased: Any
    family_at_bound: Any
    family_diverging: Any
    _family_errors: Any
    _family_information_root: Any
    _family_sandwich_root: Any
    # The penalty as it was given, with the strengths that were used, and apart from it its NumPy matrices.
    _penalty: Any
    _matrices: tuple[bytes | None, ...]

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A result's fields belong together, so {name} can't be changed.")

    def _replace(self, **changes: Any) -> Self:
        assert changes.keys() <= vars(self).keys(), "A result has no such field."
        return super()._replace(**changes)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """() for one model, (B,) for a batch."""
        return np.shape(self.status)

    @property
    def labels(self) -> Any:
        """An array with a label for each model of a batch, or `None` if they have none."""
        own = self._model_labels
        return own.values if own is not None and own.values.shape == self.batch_shape else None

    def _anonymous(self) -> Self:
        """Without names or a shrinking penalty. They are no part of the arithmetic, and would compile it again."""
        penalty = None if self._spec.shrunk else self._penalty
        return self._replace(_encoding=None, _model_labels=None, _penalty=penalty, _matrices=())

    def _parameters(self, index: Any) -> Any:
        return self.params[(slice(None),) * len(self.batch_shape) + (index,)]

    @property
    def intercept(self) -> Any:
        """The intercept, which is zero in a model without one."""
        shape = *self.batch_shape, *self.family.eta_shape
        return self._parameters(0) if self._spec.intercept else xp.zeros(shape, self.params)

    @property
    def coef(self) -> Any:
        """`params` without the intercept."""
        return self._parameters(slice(int(self._spec.intercept), None))

    @property
    def names(self) -> tuple[str, ...]:
        """A name for each row of `params`."""
        count = self.params.shape[len(self.batch_shape)] - self._spec.intercept
        return ("Intercept",) * self._spec.intercept + column_names(self._encoding, count)

    @property
    def terms(self) -> dict[str, np.ndarray]:
        """Each term's label, with its rows of `params`. Each column of an array is one. The intercept is none."""
        first = int(self._spec.intercept)
        return {label: first + np.array(term.columns, int) for label, term in self._layout.by_label.items()}

    def _rows_of(self, labels: Any, what: str) -> list[int]:
        """The rows of `params` for one label or several, each of a term or of a single parameter."""
        known = self.terms | {name: np.array([j]) for j, name in enumerate(self.names)}
        keys = [labels] if isinstance(labels, str) else labels
        return list(dict.fromkeys(int(j) for key in keys for j in known[find_label(key, known, what)]))

    @property
    def _layout(self) -> Terms:
        return terms_of(self._encoding, self.params.shape[len(self.batch_shape)] - self._spec.intercept)

    @property
    def _backend(self) -> str:
        """The library of the fitted table, in which tables come back."""
        return "pandas" if self._encoding is None else self._encoding.backend

    @property
    def classes(self) -> tuple[str, ...]:
        """A name for each column of a prediction: the levels of a table's response, or else numbers."""
        return class_names(self._encoding, self.family.mean_shape)

    @property
    def _joint(self) -> bool:
        """Whether numbers of the family are parameters like the coefficients, and share their covariance."""
        return is_joint(self.family, self._spec.estimated)

    @property
    def _apart(self) -> bool:
        """Whether numbers of the family were estimated that count as a dispersion instead."""
        return bool(self._spec.estimated) and not self._joint

    @property
    def _likelihood_dispersion(self) -> Any:
        """That of the distribution which the fit found, from which it simulates."""
        return self.dispersion if self.ml_dispersion is None else self.ml_dispersion

    @property
    def family_names(self) -> tuple[str, ...]:
        """A name for each of the family's numbers that was estimated."""
        leaves, depth = leaves_by_place(self.family)[0], len(self.batch_shape)
        indices = ((x, index) for x in self._spec.estimated for index in np.ndindex(leaves[x].shape[depth:]))
        return tuple(place + "".join(f"[{i}]" for i in index) for place, index in indices)

    @property
    def family_se(self) -> Any:
        """Their standard errors, (m,). NaN where aliased, at a bound or diverging."""
        self._require_cov()
        return xp.zeros((*self.batch_shape, 0), self.params) if self._family_errors is None else self._family_errors

    @property
    def penalty(self) -> Any:
        """The penalty or dict of penalties that was used, with any strengths that a path or REML chose."""
        own = self._penalty and with_matrices(self._penalty, self._matrices)
        return dict(zip(own.keys, own.summands)) if isinstance(own, ByTerm) else own

    @property
    def converged(self) -> Any:
        return self.status == int(Status.CONVERGED)

    def _require_cov(self) -> None:
        if self._spec.cov is None:
            reason = 'it was fitted with cov=None. Fit again with cov="model".'
            if self._spec.selects:
                reason = 'an ℓ₁ penalty chose its columns. For errors or leverages, fit with Ridge and cov="model".'
            elif self._spec.shrunk:
                reason = (
                    f'under a {self._spec.penalty} penalty there is none by default. Fit with cov="model" for '
                    "leverages and the Bayesian covariance, which takes the penalty for a prior."
                )
            raise NoCovariance(f"This fit has no covariance: {reason}")

    def _require_information(self) -> None:
        if self._information_root is None:
            self._require_cov()

    @property
    def se(self) -> Any:
        """Standard errors, shaped like `params`. NaN where the data determine none, as `summary()` notes."""
        self._require_cov()
        if self.undetermined is None:
            return self._standard_errors
        return xp.where(self.undetermined, xp.nan, self._standard_errors)

    def __getitem__(self, index: Any) -> Self:
        if len(index if isinstance(index, tuple) else (index,)) > len(self.batch_shape):
            raise TypeError("Only a batch of models can be indexed, and only along its batch axes.")
        if isinstance(index, str):
            raise TypeError(f"Models are selected by position. For a label, write batch[batch.labels == {index!r}][0].")
        if isinstance(index, int | np.integer) and not -len(self) <= index < len(self):
            raise IndexError(f"There is no model {index} in a batch of {len(self)}.")
        index = np.asarray(index) if isinstance(index, list | range) else index
        return take_models(self._replace(_model_labels=None if self.labels is None else self._model_labels), index)

    def __len__(self) -> int:
        if not self.batch_shape:
            raise TypeError("This is one model, not a batch.")
        return self.batch_shape[0]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))
