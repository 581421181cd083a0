"""From the arrays that users pass to arrays of known shapes."""

from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse

from jaxglm.algebra import Bordered, Dense, Design, Sparse, for_host
from jaxglm.backend import Array, row_sums, xp
from jaxglm.backend.autodiff import stop_gradient
from jaxglm.backend.mode import Mode
from jaxglm.backend.placement import settings_to_host
from jaxglm.basics import as_array
from jaxglm.basics.by_name import by_name
from jaxglm.data.labels import Crossed, check_indexes, read_labels
from jaxglm.data.sparse_rows import read_responses
from jaxglm.families import Family


class Data(NamedTuple):
    """Everything that has a row for each observation. What was not given is `None`."""

    X: Any
    y: Any = None
    weights: Any = None
    freq_weights: Any = None
    offset: Any = None
    clusters: Any = None

    @classmethod
    def read(cls, X: Any, classes: tuple[str, ...] = (), **others: Any) -> "Data":
        """The arguments as arrays, in their own dtypes and shapes, with X as a design.

        `classes` name the elements of a vector η, and so may label an offset's columns.
        """
        check_indexes(X=X, **others)
        if classes and others.get("offset") is not None:
            others["offset"] = by_name(others["offset"], classes, "offset", axis=-1)
        data = cls(read_design(X), **{name: read_argument(value, name) for name, value in others.items()})
        # X and y choose the route, unless another argument is a batch.
        vectors = {name: x for name, x in zip(cls._fields[2:], data[2:]) if isinstance(x, jax.Array) and x.ndim < 2}
        return data._replace(**settings_to_host(data[:2], vectors)) if vectors else data

    def append_column(self, candidates: Any) -> "Data":
        """The data of a batch in which each model has one of the candidates (B, n) as its last column."""
        if self.X.batch_shape or candidates.shape[1:] != (self.X.n_rows,):
            raise ValueError(
                f"extra has shape {candidates.shape[::-1]}, but it needs a column for each candidate, and X one design "
                f"with the same {self.X.n_rows} rows."
            )
        return self._replace(X=Bordered(self.X, candidates))

    def cast(self, mode: Mode) -> "Data":
        """For the mode's route and dtype. In a batch, X may be `None`."""
        X = self.X and (self.X.cast(mode) if mode.compiled else for_host(self.X))
        return Data._make((X, *mode.cast(self[1:-1]), self.clusters))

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
            jax.tree.map(lambda labels: _one_per_row(labels, "clusters", n, repeat=False), self.clusters),
        )

    def take(self, rows: np.ndarray) -> "Data":
        """Some rows of arranged data on the host."""

        def taken(array: np.ndarray) -> np.ndarray:
            # A table's design lies by columns, along which it is also quickest to gather.
            return array.T.take(rows, -1).T if array.flags.f_contiguous else array[rows]

        return Data(self.X.map_rows(taken), *jax.tree.map(taken, self[1:]))

    def missing(self) -> Array:
        """(n,): the rows of arranged data that hold a NaN."""
        fixed = stop_gradient(self)
        arrays = [fixed.X.probe(), *jax.tree.leaves(fixed[1:])]
        return xp.stack([row_sums(xp.isnan(array)) > 0 for array in arrays]).any(0)

    def without(self, rows: Array) -> "Data":
        """Arranged data with these rows made absent. The others keep their numbers, and no shape changes."""
        counts = xp.asarray(1, self.X.like) if self.freq_weights is None else self.freq_weights
        weights, counts = jax.tree.map(lambda w: xp.where(rows, 0, w), (self.weights, counts))
        return self._replace(weights=weights, freq_weights=counts)


def is_table(X: Any) -> bool:
    """Whether X has named columns, or is one, as far as can be told without the optional packages."""
    named = hasattr(type(X), "columns") or hasattr(type(X), "to_frame")
    return named or (isinstance(X, dict) and not scipy.sparse.issparse(X))


def read_design(X: Any) -> Design:
    if isinstance(X, Design):
        return X
    if isinstance(X, str):
        raise ValueError("X must be an array or a table. Only the functions that fit take a formula.")
    if scipy.sparse.issparse(X):
        return Sparse.of(X)
    X = as_array(X, "X")
    if X is None or X.ndim == 0:
        raise ValueError("X must have a row for each observation. For an intercept alone, pass np.empty((n, 0)).")
    return Dense(X[:, None] if X.ndim == 1 else X)


def read_candidates(extra: Any, **others: Any) -> tuple[Any, Any]:
    """Candidate columns as an array in their own dtype, and their labels if they have any. `others` have the rows."""
    check_indexes(**others, extra=extra.iloc[:, 0] if hasattr(extra, "iloc") and extra.ndim == 2 else extra)
    if isinstance(extra, dict):
        return as_array(list(extra.values()), "extra").T, list(extra)
    if (array := as_array(extra, "extra")) is None or array.ndim == 0:
        raise ValueError("extra must have a row for each observation, and a column for each candidate.")
    return array, getattr(extra, "column_names", getattr(extra, "columns", None))


def read_argument(value: Any, name: str) -> Any:
    """An argument with a value for each row, as numbers. Clusters may have any labels, and missing ones are NaN."""
    if isinstance(value, Crossed):
        return Crossed(*(read_argument(part, name) for part in value))
    if isinstance(value, str):
        raise ValueError(f"{name}={value!r} would name a column, but the model's X is not a table. Pass the values.")
    if name == "y":
        return read_responses(value)
    if name != "clusters" or value is None or isinstance(value, jax.Array):
        return as_array(value, name)
    labels, missing = read_labels(value)
    codes = np.unique(labels, return_inverse=True)[1].reshape(labels.shape)
    return np.where(missing, np.nan, codes) if missing.any() else codes


def _one_per_row(array: Any, name: str, n: int, shape: tuple[int, ...] = (), repeat: bool = True) -> Any:
    if array is None:
        return None
    if array.ndim == 0 and repeat:
        return xp.broadcast_to(array, (n, *shape))
    if array.shape in ((n, *shape), (n, *shape, 1)) or (shape == (1,) and array.shape == (n,)):
        return array.reshape(n, *shape)
    message = f"{name} has shape {array.shape}, but X has {n} rows, so it must have shape {(n, *shape)}."
    if name == "y" and array.ndim == 2 and len(array) == n:
        message += (
            " For successes and failures, pass y=successes/trials and weights=trials; for one-hot classes,"
            " y.argmax(axis=1); for several responses, y.T to fit_many."
        )
    elif name == "clusters":
        message += " For two-way clustering, pass two such columns, or with a table their names."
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
