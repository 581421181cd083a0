"""A sparse matrix of responses, with a row for each model of a batch."""

from typing import Any

import numpy as np
import scipy.sparse

from jaxglm.backend.arrays import HostOnly
from jaxglm.basics import as_array


class SparseRows(HostOnly):
    """It passes for a dense array, of which only the rows that are asked for are ever made."""

    ndim = 2

    def __init__(self, matrix: Any) -> None:
        self.matrix = scipy.sparse.csr_array(matrix)
        self.shape, self.dtype = self.matrix.shape, as_array(self.matrix.data, "y").dtype
        self.size = self.shape[0] * self.shape[1]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        return self.matrix[rows].toarray()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.matrix.toarray(), dtype)


def read_responses(y: Any, name: str = "y") -> Any:
    """As `as_array`, but they may be sparse."""
    if scipy.sparse.issparse(y):
        return SparseRows(y) if y.ndim == 2 and y.shape[1] > 1 else y.toarray()
    return y if isinstance(y, SparseRows) else as_array(y, name)
