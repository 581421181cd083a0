"""A batch whose models are groups of one table's rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxglm.algebra import Dense, for_host
from jaxglm.batch.axes import Batch
from jaxglm.data.arguments import Data
from jaxglm.data.grouping import Grouping
from jaxglm.fitting.request import Request
from jaxglm.inference.record import Spec

#: A compiled program pads its groups to one length. The lengths are the shortest times a power of the ratio.
SHORTEST, RATIO = 32, 4
#: It also makes their designs dense, which for more columns than this costs more than the host's own fits.
MAX_DENSE_COLUMNS = 64


@dataclass(frozen=True)
class Groups(Batch):
    """Those of about one size. Each owns its rows, so `shared` has no data, and `own` only any batched settings."""

    data: Data
    """Of all the groups, arranged, and with the host's design."""
    rows: list[np.ndarray]
    length: int

    @classmethod
    def by_size(cls, batch: Batch, grouping: Grouping) -> Iterator[tuple["Groups", np.ndarray]]:
        """The parts of a batch that still shares all the rows, and each part's places in it."""
        if any(path[0] == "data" for path in batch.own):
            raise ValueError("With by=, each argument has one value for each row, and no axis for the models.")
        data = jax.device_get(batch.shared.data)
        data = data._replace(X=for_host(data.X)).arranged(batch.shared.family)
        rows, shared = grouping.rows(data.X.n_rows), batch.shared._replace(data=Data(None))
        classes = np.ceil(np.log(np.maximum(list(map(len, rows)), SHORTEST) / SHORTEST) / np.log(RATIO) - 1e-9)
        for size in np.unique(classes):
            places, length = np.flatnonzero(classes == size), SHORTEST * RATIO ** int(size)
            yield cls(shared, batch.take(places), len(places), data, [rows[i] for i in places], length), places

    @property
    def whole(self) -> Request:
        """Only its shapes are those of the models."""
        blank = np.broadcast_to(np.zeros(()), (self.length, self.data.X.n_columns))
        return super().whole._replace(data=Data(Dense(blank)))

    @property
    def inputs(self) -> int:
        return super().inputs + self.length * (self.data.X.n_columns + len(jax.tree.leaves(self.data[1:])))

    def suits_host(self, spec: Spec, models: int) -> bool:
        compact = not self.data.X.costly_gram and self.data.X.n_columns > MAX_DENSE_COLUMNS
        return compact or super().suits_host(spec, models)

    def requests(self, models: np.ndarray) -> list[Request]:
        return [own._replace(data=self.data.take(self.rows[i])) for i, own in zip(models, super().requests(models))]

    def take(self, models: np.ndarray) -> dict[tuple[str, ...], Any]:
        rows = [self.rows[i] for i in models]
        lengths = np.array(list(map(len, rows)))[:, None]
        # A group is filled up with absent copies of its last row.
        places = lengths.cumsum(0) - lengths + np.minimum(np.arange(self.length), lengths - 1)
        data = self.data.take(np.concatenate(rows))
        data = jax.tree.map(lambda array: array[places], data._replace(X=Dense(data.X.expand())))
        counts = np.where(np.arange(self.length) < lengths, 1 if data.freq_weights is None else data.freq_weights, 0)
        own = data._replace(X=data.X._replace(widened=self.data.X.dtype == np.float32), freq_weights=counts)._asdict()
        return super().take(models) | {("data", name): array for name, array in own.items() if array is not None}
