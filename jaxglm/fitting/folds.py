"""The folds of a cross-validation."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxglm.data.labels import read_labels


def split(folds: Any, counts: np.ndarray, seed: int) -> tuple[int, Iterator[np.ndarray]]:
    """The number of folds, and for each how many of every row's `counts` (n,) it holds. An absent row's count is 0."""
    labels, missing = read_labels(folds)
    if labels.ndim == 0:
        return _at_random(labels, counts, seed)
    present = counts > 0
    if labels.shape != counts.shape or missing[present].any():
        raise ValueError(f"folds must be a count, or a label for each of the {len(counts)} rows with none missing.")
    names = np.unique(labels[~missing])
    if len(names) < 2:
        raise ValueError("folds has only one label, which would leave the training rows empty.")
    if (empty := np.setdiff1d(names, labels[present])).size:
        raise ValueError(f"Fold {empty[0]} is empty: none of its rows has any weight.")
    return len(names), (counts * (labels == name) for name in names)


def _at_random(folds: np.ndarray, counts: np.ndarray, seed: int) -> tuple[int, Iterator[np.ndarray]]:
    """Each row is dealt to one fold in turn, and each of its further repeats goes to any."""
    present, repeats = counts > 0, np.maximum(counts - 1, 0).astype(np.int64)
    n, rng = int(present.sum() + repeats.sum()), np.random.default_rng(seed)
    if folds.dtype.kind not in "iu" or not 2 <= folds <= n:
        raise ValueError(f"folds must be a whole number from 2 to the {n} rows, so that no fold is empty, not {folds}.")
    dealt, firsts = np.full(len(counts), -1), counts - repeats
    dealt[present] = rng.permutation(int(present.sum())) % int(folds)

    def parts(left: np.ndarray) -> Iterator[np.ndarray]:
        for fold in range(int(folds)):
            left = left - (drawn := rng.binomial(left, 1 / (folds - fold)))
            # Only with more folds than distinct rows can one be empty.
            if (part := firsts * (dealt == fold) + drawn).any():
                yield part.astype(counts.dtype)

    return int(folds), parts(repeats)
