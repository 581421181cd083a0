"""Runs a function of one fitted model on a result, batched or not, by the rules of every public function."""

import math
from collections.abc import Callable
from typing import Any

import jax

from jaxglm.algebra import Design
from jaxglm.backend import vmap
from jaxglm.backend.mode import MAX_HOST_FITS, Mode
from jaxglm.backend.programs import USES
from jaxglm.data.arguments import Data
from jaxglm.inference.record import FitRecord


def extra_axes(array: Any, rank: int) -> int:
    """How many more axes an array or design has than the `rank` that it has for one model."""
    if isinstance(array, Design):
        return len(array.batch_shape)
    return max((max(leaf.ndim - rank, 0) for leaf in jax.tree.leaves(array)), default=0)


def data_axes(data: Data, y_rank: int, eta_rank: int) -> Data:
    """`extra_axes` of each array."""
    ranks = Data(2, 1 + y_rank, 1, 1, 1 + eta_rank, 1)
    return Data(*map(extra_axes, data, ranks))


def check_columns(result: FitRecord, X: Design) -> None:
    expected = result.params.shape[len(result.batch_shape)] - result._spec.intercept
    if X.n_columns != expected:
        raise ValueError(
            f"X has {X.n_columns} columns, but the model was fitted to {expected}. "
            f"Leave out the intercept's column, and give a single row the shape (1, {expected})."
        )


def per_model(
    function: Callable[..., Any],
    result: FitRecord,
    data: Data | None = None,
    *others: tuple[Any, int],
    fits: int = 0,
    **static: Any,
) -> Any:
    """`function(result, data, *others, **static)` for each model.

    Each of `others` is a pytree with the number of batch axes that it has. It is passed without that number. An
    argument's batch axes are the last of the result's. `fits` is how many fits the caller will run through it.
    """
    result = result._anonymous()
    arguments, depth = [tree for tree, _ in others], len(result.batch_shape)
    mode = Mode.of((result, data, arguments), (result.params, None if data is None else data.X))
    # The fits of a path came from the host one by one, however many they are.
    mode = mode.for_batch(math.prod(result.batch_shape) if result.alphas is None else min(result.alphas.size, 1))
    mode = mode.for_batch(max(fits, 1), MAX_HOST_FITS)
    result = result._replace(family=mode.cast_floats(result.family))
    arguments = [tree.cast(mode) if isinstance(tree, Data) else tree for tree in arguments]
    axes: Any = None
    if data is not None:
        data = data.cast(mode)
        axes = data_axes(data, len(result.family.y_shape), len(result.family.eta_shape))
        axes = Data(*(min(count, depth) for count in axes))
        for name, array, count in zip(Data._fields, data, axes):
            shape = (
                () if not count else array.batch_shape[-count:] if isinstance(array, Design) else array.shape[:count]
            )
            if shape != result.batch_shape[depth - count :]:
                raise ValueError(
                    f"{name} is a batch of shape {shape}, but the result is one of shape {result.batch_shape}."
                )
    counts = (depth, axes, *(count for _, count in others))
    return mode.run(_mapped, result, data, *arguments, function=function, counts=counts, static=tuple(static.items()))


@USES.add
def _mapped(*arguments: Any, function: Callable[..., Any], counts: Any, static: Any) -> Any:
    def one(result: FitRecord, data: Data | None, *others: Any) -> Any:
        if data is None:
            return function(result, *others, **dict(static))
        check_columns(result, (data := data.arranged(result.family)).X)
        return function(result, data, *others, **dict(static))

    mapped: Callable[..., Any] = one
    for level in range(max(jax.tree.leaves(counts))):
        mapped = vmap(mapped, jax.tree.map(lambda count: 0 if count > level else None, counts))  # noqa: B023
    return mapped(*arguments)
