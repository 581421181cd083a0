"""From the arrays that users pass to arrays of known shapes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.boundary import Mode, as_array
from jaxglm.designs import Dense, Design
from jaxglm.families import Family
from jaxglm.placement import to_device


class Data(NamedTuple):
    """Everything that has a row for each observation. What was not given is `None`."""

    X: Any
    y: Any = None
    weights: Any = None
    freq_weights: Any = None
    offset: Any = None
    clusters: Any = None

    @classmethod
    def read(cls, X: Any, **others: Any) -> "Data":
        """The arguments as arrays, in their own dtypes and shapes."""
        labels = others.pop("clusters", None)
        arrays = {name: as_array(value, name) for name, value in others.items()}
        X = X if isinstance(X, Design) else as_array(X, "X")
        if X is None or (not isinstance(X, Design) and X.ndim == 0):
            raise ValueError("X must have a row for each observation. For an intercept alone, pass np.empty((n, 0)).")
        return cls(X, clusters=_read_clusters(labels), **arrays)

    def cast(self, mode: Mode) -> "Data":
        """In the mode's dtype, with X as a design."""
        return Data._make((as_design(self.X, mode), *mode.cast(self[1:-1]), self.clusters))

    def arranged(self, family: Family) -> "Data":
        """One model's data with y (n, *y_shape), weights (n,) and offset (n, *eta_shape), or an error."""
        if self.X.batch_shape:
            raise ValueError("X has too many axes: one model's is (rows, columns). For a batch, use fit_many.")
        n = self.X.n_rows
        return Data(
            self.X,
            _one_per_row(self.y, "y", n, family.y_shape, repeat=False),
            _one_per_row(self.weights, "weights", n),
            _one_per_row(self.freq_weights, "freq_weights", n),
            _one_per_row(self.offset, "offset", n, family.eta_shape),
            _one_per_row(self.clusters, "clusters", n, repeat=False),
        )


def as_design(X: Any, mode: Mode) -> Design:
    if isinstance(X, Design | None):
        return mode.cast_floats(X)
    X = X[:, None] if X.ndim == 1 else X
    if isinstance(X, np.ndarray) and mode.dtype == np.float32 and X.dtype != np.float32:
        return Dense.narrowed(np.asarray(X, float), mode.dtype)
    return Dense(to_device(X, mode.dtype) if isinstance(X, np.ndarray) else mode.cast(X))


def _read_clusters(labels: Any) -> Any:
    """Host labels of any kind as numbers, with NaN where one is missing."""
    if labels is None or isinstance(labels, jax.Array):
        return labels
    labels = np.asarray(labels)
    if labels.dtype == object:
        is_text, text = np.vectorize(lambda label: isinstance(label, str), [bool])(labels), labels.astype(str)
        missing, labels = ~is_text & np.isin(text, ["None", "nan", "<NA>", "NaT"]), text
    else:
        missing = labels != labels
    codes = np.unique(labels, return_inverse=True)[1].reshape(labels.shape)
    return np.where(missing, np.nan, codes) if missing.any() else codes


def _one_per_row(array: Any, name: str, n: int, shape: tuple[int, ...] = (), repeat: bool = True) -> Any:
    if array is None:
        return None
    if array.ndim == 0 and repeat:
        return jnp.broadcast_to(array, (n, *shape))
    if array.shape in ((n, *shape), (n, *shape, 1)) or (shape == (1,) and array.shape == (n,)):
        return array.reshape(n, *shape)
    message = f"{name} has shape {array.shape}, but X has {n} rows, so it must have shape {(n, *shape)}."
    if name == "y" and array.ndim == 2 and len(array) == n:
        message += (
            " For successes and failures, pass y=successes/trials and weights=trials; for one-hot classes,"
            " y.argmax(axis=1); for several responses, y.T to fit_many."
        )
    elif array.ndim == 1 + len(shape):
        message += " X must have one row for each observation; it may need transposing."
    raise ValueError(message)


def bind(family: Family, row_shape: tuple[int, ...], mode: Mode) -> Family:
    """The family, ready for responses whose rows have this shape. A single column is a vector of responses."""
    if not isinstance(family, Family):
        raise TypeError(f"family must be an object such as jaxglm.Poisson(), not {family!r}.")
    with mode.scope():
        shape = () if row_shape == (1,) or family.y_shape == () else row_shape
        return mode.cast_floats(family).bind(jax.ShapeDtypeStruct(shape, mode.dtype))


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
