"""A request for many models, split into what they share and what is each one's own."""

from contextlib import suppress
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxglm.basics.mode import MAX_HOST_FITS, Mode
from jaxglm.basics.platforms import platform
from jaxglm.data.arguments import Data
from jaxglm.families.user import UserFamily
from jaxglm.fitting.request import Request
from jaxglm.inference.estimates import Spec
from jaxglm.inference.per_model import data_axes, extra_axes
from jaxglm.optimum.effort import Effort


class Batch(NamedTuple):
    shared: Request
    """With `None` for what is batched."""
    own: dict[tuple[str, ...], Any]
    """The batched arrays, by their path in the request."""
    size: int

    @classmethod
    def of(cls, request: Request, spec: Spec) -> tuple["Batch", Mode]:
        own: dict[tuple[str, ...], Any] = {}
        for path, setting in request.settings.items():
            own |= {(*path, name): getattr(setting, name) for name, count in setting.extra_axes().items() if count}
        request, mode, args = _bind(request, spec)
        family, data = request.family, request.data
        counts = data_axes(data, len(family.y_shape), len(family.eta_shape))._asdict()
        own |= args | {("data", name): getattr(data, name) for name, count in counts.items() if count}
        if extra_axes(request.start, 1 + len(family.eta_shape)):
            own["start",] = request.start

        lengths = {
            path[-1] if path[1:2] != ("args",) else "args": len(jax.tree.leaves(x)[0]) for path, x in own.items()
        }
        if not own:
            raise ValueError("No argument has a batch axis. Give y the shape (models, rows), or use fit for one model.")
        if len({len(jax.tree.leaves(x)[0]) for x in own.values()}) > 1 or 0 in lengths.values():
            found = ", ".join(f"{length:,} in {name}" for name, length in lengths.items())
            raise ValueError(
                f"The batched arguments must hold the same number of models, at least one, but there are {found}."
            )
        return cls(merge(request, dict.fromkeys(own)), own, next(iter(lengths.values()))), mode

    @property
    def sharded(self) -> bool:
        arrays = [leaf for leaf in jax.tree.leaves((self.shared, self.own)) if isinstance(leaf, jax.Array)]
        return any(len(array.sharding.device_set) > 1 for array in arrays)

    def first_effort(self, spec: Spec) -> Effort:
        return Effort.least(self.shared.selects, *self.whole.sizes(spec)[1:])

    def suits_host(self, spec: Spec, models: int) -> bool:
        """Whether the host would fit so many of the models sooner than a program could be compiled and run."""
        host = Mode.of(()).for_fit(*self.whole.work(spec, models))
        return not host.for_batch(models, MAX_HOST_FITS).compiled

    def chunk_size(self, spec: Spec) -> int:
        """How many models to fit at once, given the size of each one's inputs, working arrays and result."""
        (n, columns, width), capacity = self.whole.sizes(spec), self.first_effort(spec).capacity
        inputs = sum(leaf.size for leaf in jax.tree.leaves(self.own)) // self.size
        return max(1, platform().transfer // (inputs + (n + columns) * width + ((capacity or columns) * width) ** 2))

    @property
    def whole(self) -> Request:
        return merge(self.shared, self.own)

    def model(self, index: int) -> Request:
        return merge(self.shared, jax.tree.map(lambda leaf: leaf[index], self.own))

    def take(self, models: np.ndarray) -> dict[tuple[str, ...], Any]:
        """What these models own."""
        index = as_index(models)
        return jax.tree.map(lambda leaf: leaf[index if isinstance(leaf, np.ndarray) else models], self.own)


def as_index(models: np.ndarray) -> Any:
    """A slice, if they are adjacent."""
    return slice(models[0], models[-1] + 1) if (np.diff(models) == 1).all() else models


def cast_own(own: dict[tuple[str, ...], Any], mode: Mode) -> dict[tuple[str, ...], Any]:
    def cast(path: tuple[str, ...], value: Any) -> Any:
        if path == ("data", "X"):
            return value.cast(mode)
        return mode.cast(value) if path[0] in ("data", "start") and path[-1] != "clusters" else value

    return {path: cast(path, value) for path, value in own.items()}


def merge(tree: Any, parts: dict[tuple[str, ...], Any]) -> Any:
    """A copy of a request with the parts at these paths replaced."""
    for (name, *rest), value in parts.items():
        if isinstance(tree, tuple) and not isinstance(tree, Request | Data):
            leaves, structure = jax.tree.flatten(tree, is_leaf=lambda leaf: leaf is None)
            leaves[int(name)] = value
            tree = jax.tree.unflatten(structure, leaves)
            continue
        value = merge(getattr(tree, name), {tuple(rest): value}) if rest else value
        tree = tree._replace(**{name: value})
    return tree


def _bind(request: Request, spec: Spec) -> tuple[Request, Mode, dict[tuple[str, ...], Any]]:
    """Bind the request, and find the batched `args` of a user's family.

    Nothing states how many axes those have in `fit`. So the arrays among them are batched if the function accepts
    one model's share, and are otherwise shared whole.
    """
    y_shape = request.data.y.shape[2:]
    if isinstance(request.family, UserFamily):
        leaves = jax.tree.leaves(request.family.args, is_leaf=lambda leaf: leaf is None)
        args: dict[tuple[str, ...], Any] = {("family", "args", str(i)): x for i, x in enumerate(leaves) if np.ndim(x)}
        with suppress(TypeError, ValueError, IndexError):
            bound, mode = merge(request, {path: x[0] for path, x in args.items()}).bound(spec, y_shape)
            return merge(bound, args), mode, args
    return *request.bound(spec, y_shape), {}
