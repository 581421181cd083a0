"""A design from the variables' values. A factor stays one integer for each row, in interactions too."""

from typing import Any

import numpy as np

from jaxglm.algebra import Categorical, Dense, Design
from jaxglm.algebra.designs.columns import NARROW
from jaxglm.data.encoding import Block, Encoding, block_size

#: A block has one of these for each combination of its numeric columns. It says in which of the block's columns each
#: row has its entry, or −1 for none, and gives the entry unless that is 1. Without a factor, the column is one number.
Slot = tuple[Any, np.ndarray | None]


def assemble(encoding: Encoding, values: dict[str, np.ndarray], unknown: np.ndarray) -> Design:
    """From each variable's numbers (n, k) or codes (n,). The rows marked `unknown` get a NaN."""
    sizes, n = np.array([block_size(block) for block in encoding.blocks], int), len(unknown)
    slots = [_slots(block, values) if size else [] for block, size in zip(encoding.blocks, sizes)]
    coded = np.array([bool(own) and np.ndim(own[0][0]) == 1 for own in slots], bool)
    if sizes[coded].sum() <= NARROW:
        # So few indicators cost no more than their codes, and let a batch share its products.
        coded[:] = False
    single = bool(values) and all(array.dtype == np.float32 for array in values.values())
    dense, total = np.zeros((sizes[~coded].sum(), n), np.float32 if single else float), int(sizes.sum())
    starts = np.where(coded, np.cumsum(sizes), np.cumsum(sizes * ~coded)) - sizes
    entries: list[tuple[np.ndarray, np.ndarray, np.ndarray | None]] = []
    for block, own, start, size, is_coded in zip(encoding.blocks, slots, starts.tolist(), sizes, coded):
        for column, value in own:
            if is_coded:
                # The padding has a code only where a reference level or some row needs it.
                padding = [total] * int(any(part.marker for part in block) or column.min(initial=0) < 0)
                entries.append((column + len(padding), np.r_[padding, start : start + size].astype(np.int32), value))
            elif np.ndim(column) == 0:
                dense[start + column] = value
            else:
                rows = np.flatnonzero(column >= 0)
                dense[start + column[rows], rows] = 1 if value is None else value[rows]
    dense[:, unknown] = np.nan
    if not entries:
        return Dense(dense.T)
    places = np.flatnonzero(~np.repeat(coded, sizes)).astype(np.int32)
    if all(value is None for *_, value in entries) and (len(dense) or not unknown.any()):
        return Categorical.of_levels(Dense(dense.T), places, [entry[:2] for entry in entries], total)
    columns = np.array([own.take(codes) for codes, own, _ in entries])
    numbers = np.array([np.ones(n) if value is None else value for *_, value in entries], float)
    numbers[columns == total], numbers[:, unknown] = 0, np.nan
    return Categorical(Dense(dense.T), places, columns, numbers, total)


def _slots(block: Block, values: dict[str, np.ndarray]) -> list[Slot]:
    slots: list[Slot] = [(0, None)]
    stride = 1
    for part in block:
        own = values[part.variable]
        if part.contrasts is not None:
            own = np.pad(part.contrasts, ((0, 1), (0, 0)))[own]
        if own.ndim == 1:
            places = np.full(max(own.max(initial=0), *part.kept) + 2, -1, np.int32)
            places[list(part.kept)] = np.arange(len(part.kept)) * stride
            unchanged = np.array_equal(places[:-1], np.arange(len(places) - 1))
            choices: list[Slot] = [(own if unchanged else places.take(own), None)]
        else:
            choices = [(i * stride, own[:, j]) for i, j in enumerate(part.kept)]
        slots = choices if part is block[0] else [_times(slot, choice) for choice in choices for slot in slots]
        stride *= len(part.kept)
    return slots


def _times(a: Slot, b: Slot) -> Slot:
    with np.errstate(all="ignore"):
        value = b[1] if a[1] is None else a[1] if b[1] is None else a[1] * b[1]
    return np.where((a[0] < 0) | (b[0] < 0), -1, a[0] + b[0]), value
