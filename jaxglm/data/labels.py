"""Labels of rows, clusters and models. They are honoured or refused, never ignored."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxglm.basics import Labelled, missing_objects, unlabelled


class Crossed(NamedTuple):
    """Two ways to cluster the same rows."""

    first: Any
    second: Any


class ModelLabels:
    """One for each model of a batch. Equal ones compare equal, since they are part of a result's tree structure."""

    def __init__(self, values: Any) -> None:
        self.values = np.array(values)
        self.values.flags.writeable = False

    @classmethod
    def of(cls, values: Any) -> "ModelLabels | None":
        """From an index or a list of labels, any of which may be a tuple."""
        if values is None:
            return None
        plain = isinstance(values, np.ndarray) or hasattr(values, "to_numpy")
        return cls(np.asarray(values) if plain else np.fromiter(values, object))

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, ModelLabels) and np.array_equal(self.values, other.values))

    def __hash__(self) -> int:
        return hash(len(self.values))


def take_models(batch: Any, index: Any) -> Any:
    """Some of the models of a pytree that has `model_labels`."""
    labels = None
    if batch._model_labels is not None and not isinstance(index, jax.core.Tracer | int | np.integer):
        labels = ModelLabels(batch._model_labels.values[jax.device_get(index)])
    return jax.tree.map(lambda leaf: leaf[index], batch)._replace(_model_labels=labels)


def model_column(labels: ModelLabels | None, count: int, lines: int) -> np.ndarray:
    """For a table with so many lines for each model: its label, or else its number."""
    return (labels.values.ravel() if labels and labels.values.size == count else np.arange(count)).repeat(lines)


def index_of(table: Any) -> Any:
    """That of a pandas table with a row for each model, and otherwise `None`."""
    return table.index if hasattr(table, "iloc") and table.ndim == 2 else None


def check_models(labels: Any, **others: Any) -> None:
    """Models are matched by position, so raise if other labels are the same ones in another order."""
    for name, own in others.items():
        known = labels is not None and own is not None
        if known and not np.array_equal(labels, np.asarray(own)) and set(labels) == set(own):
            raise ValueError(
                f"{name} has the models' labels in another order, so it is unclear which belong together. Align them."
            )


def split_clusters(clusters: Any) -> Any:
    """`Crossed` for a pair of columns or of their names, or a table or array of two columns. Others pass unchanged."""
    if isinstance(clusters, dict):
        clusters = list(clusters.values())
    if isinstance(clusters, list | tuple):
        if len(clusters) == 2 and all(isinstance(part, str) or np.ndim(part) for part in clusters):
            return Crossed(*clusters)
        if len(clusters) == 1 and isinstance(clusters[0], str):
            return clusters[0]
        clusters = np.array(clusters, object) if clusters and isinstance(clusters[0], list | tuple) else clusters
    if getattr(clusters, "shape", ())[1:] == (2,):
        columns = getattr(clusters, "iloc", clusters if isinstance(clusters, jax.Array) else np.asanyarray(clusters))
        return Crossed(columns[:, 0], columns[:, 1])
    return clusters


def read_labels(labels: Any) -> tuple[np.ndarray, np.ndarray]:
    """Host labels in a form that can be sorted, and which are missing or blank."""
    array = np.asarray(labels)
    if array.dtype.kind not in "OUST":
        return array, (array != array) | np.ma.getmask(labels)
    # From a list of words, NumPy would make a NaN the word "nan".
    missing = missing_objects(np.asarray(labels, object)) if array.dtype.kind == "O" or array is not labels else False
    array = array.astype(object if array.dtype.kind == "T" else array.dtype).astype(str)
    return array, missing | (np.strings.strip(array) == "") | np.ma.getmask(labels)


def _indexed(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The pandas objects in an argument, which may be a dict or a list of series, each with a name for it."""
    if hasattr(getattr(value, "index", None), "equals"):
        yield name, value
    elif isinstance(value, dict):
        yield from ((f"{name}[{key!r}]", x) for key, part in value.items() for _, x in _indexed(name, part))
    elif isinstance(value, list | tuple) and name != "X" and (len(value) <= 2 or not np.isscalar(value[0])):
        yield from ((f"{name}[{i}]", part) for i, part in enumerate(value) if hasattr(part, "iloc"))


def match_models(settings: Any, labels: Any, **arguments: Any) -> Any:
    """The settings with plain arrays. Raise if a series among them has the models' labels in another order."""
    if not (labelled := [leaf for leaf in jax.tree.leaves(settings) if isinstance(leaf, Labelled)]):
        return settings
    indexes = [leaf.index for leaf in labelled if leaf.index is not None]
    for index in indexes:
        check_models(labels, **{"A series in the family, penalty or solver": index})
    frames = {name: x.index for name, x in arguments.items() if hasattr(x, "iloc") and x.ndim == 2}
    for name, index in (*frames.items(), *(("another series", index) for index in indexes)):
        if any(set(own) == set(index) and not own.equals(index) for own in indexes):
            raise ValueError(
                f"A series in the family, penalty or solver has its index in another order than {name}, so it is "
                "unclear which model each number is for. Align them with .loc."
            )
    return unlabelled(settings)


def check_indexes(**arguments: Any) -> None:
    """Rows are matched by position, so raise if pandas objects label theirs differently."""
    labelled = dict(found for name, value in arguments.items() if value is not None for found in _indexed(name, value))
    # A frame of several columns, other than X, may be a batch, whose columns are the rows.
    wide = [name for name, x in labelled.items() if name != "X" and x.ndim == 2 and x.shape[1] > 1]
    names = sorted(labelled, key=wide.__contains__)
    for name in names[1:]:
        first, x = names[0], labelled[name]
        own = labelled[first].axes if first in wide else [labelled[first].index]
        if name in wide:
            # There only the same labels in another order are sure to be wrong.
            matches = [[axis.equals(index) for axis in x.axes if set(axis) == set(index)] for index in own]
        else:
            matches = [[x.index.equals(own[0])]]
        if any(found and not any(found) for found in matches):
            raise ValueError(
                f"{first} and {name} have different indexes, so it is unclear which rows belong together. If they hold "
                f"the same labels, align them with .loc. To match the rows by position, pass {name}.to_numpy()."
            )
