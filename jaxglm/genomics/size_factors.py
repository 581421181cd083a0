"""`size_factors`: how deeply each sample was sequenced."""

from typing import Any

import jax
import numpy as np

from jaxglm.backend.platforms import CPU
from jaxglm.data.sparse_rows import read_responses


def size_factors(counts: Any) -> Any:
    """Each sample's size, by the median of ratios (Anders and Huber 2010). Its logarithm is the genes' `offset`.

    A ratio is a gene's count over its geometric mean across the samples. Unlike a sample's total, their median is not
    swayed by a few abundant genes that respond. Genes with a zero have no ratios. It runs eagerly.

    Args:
        counts: (genes, samples). They are read a chunk at a time, so they may be a sparse matrix or a memmap.

    Examples:
        >>> import jaxglm
        >>> jaxglm.size_factors([[10, 40], [3, 12], [900, 5], [0, 7]]).round(6)
        array([0.5, 2. ])
    """
    counts = read_responses(counts, "counts")
    if np.ndim(counts) != 2 or not counts.size:
        raise ValueError(
            f"counts has shape {np.shape(counts)}, but it needs a row for each gene and a column for each sample."
        )
    if isinstance(counts, jax.Array):
        return jax.device_put(size_factors(np.asarray(counts)))
    ratios, step = [], max(CPU.transfer // counts.shape[1], 1)
    for first in range(0, len(counts), step):
        chunk = np.asarray(counts[first : first + step], float)
        if not (valid := (chunk >= 0) & (chunk < np.inf)).all():
            gene, sample = np.argwhere(~valid)[0]
            raise ValueError(
                f"counts is {chunk[gene, sample]} in row {first + gene} and column {sample}, but it must be finite and "
                "not negative. Leave that gene out."
            )
        logs = np.log(chunk[(chunk > 0).all(1)])
        ratios.append(logs - logs.mean(1, keepdims=True))
    if not any(map(len, ratios)):
        raise ValueError(
            "Every gene is zero in some sample, so none has ratios. Leave out any sample that is all but empty, or "
            "take each sample's total count as its size."
        )
    return np.exp(np.median(np.concatenate(ratios), 0))
