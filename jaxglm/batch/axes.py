"""A request for many models, split into what they share and what is each one's own."""

from contextlib import suppress
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, Self

import jax
import numpy as np

from jaxglm.algebra import Bordered
from jaxglm.backend.mode import MAX_HOST_FITS, Mode
from jaxglm.backend.placement import settings_to_host
from jaxglm.backend.platforms import platform
from jaxglm.data.arguments import Data
from jaxglm.families.user import UserFamily
from jaxglm.fitting.request import Request
from jaxglm.inference.per_model import data_axes, extra_axes
from jaxglm.inference.record import Spec
from jaxglm.optimum.compile_options import CompileOptions

#: About so many numbers of a result are there whatever its size.
RECORD = 64


@dataclass(frozen=True)
class Batch:
    shared: Request
    """With `None` for what is batched."""
    own: dict[tuple[str, ...], Any]
    """The batched arrays, by their path in the request."""
    size: int

    @classmethod
    def of(cls, request: Request, spec: Spec, size: int | None = None) -> tuple["Batch", Mode]:
        """`size` is the number of models, where something other than the arrays' shapes tells it."""
        own: dict[tuple[str, ...], Any] = {}
        for path, setting in request.settings.items():
            own |= {(*path, name): getattr(setting, name) for name, count in setting.extra_axes().items() if count}
        request, mode, args = _bind(request, spec)
        family, data = request.family, request.data
        counts = data_axes(data, len(family.y_shape), len(family.eta_shape))._asdict()
        own |= args | {("data", name): getattr(data, name) for name, count in counts.items() if count}
        if isinstance(data.X, Bordered):
            own["data", "X", "column"] = own.pop(("data", "X")).column
        if extra_axes(request.start, 1 + len(family.eta_shape)):
            own["start",] = request.start

        lengths = [(_title(path), len(jax.tree.leaves(x)[0])) for path, x in own.items()]
        lengths += [] if size is None else [("the groups", size)]
        if not lengths:
            raise ValueError("No argument has a batch axis. Give y the shape (models, rows), pass by=, or use fit.")
        if len({length for _, length in lengths}) > 1 or not lengths[0][1]:
            found = ", ".join(f"{length:,} in {name}" for name, length in lengths)
            raise ValueError(
                f"The batched arguments must hold the same number of models, at least one, but there are {found}."
            )
        return Batch(merge(request, dict.fromkeys(own)), own, lengths[0][1]), mode

    @property
    def sharded(self) -> bool:
        arrays = [leaf for leaf in jax.tree.leaves((self.shared, self.own)) if isinstance(leaf, jax.Array)]
        return any(len(array.sharding.device_set) > 1 for array in arrays)

    def sizes(self, spec: Spec) -> tuple[int, int, int]:
        return self.whole.sizes(spec)

    def first_options(self, spec: Spec) -> CompileOptions:
        return CompileOptions.least(self.shared.selects, *self.sizes(spec)[1:])

    def suits_host(self, spec: Spec, models: int) -> bool:
        """Whether the host would fit so many of the models sooner than a program could be compiled and run."""
        host = Mode.of(()).for_fit(*self.whole.work(spec, models))
        return not host.for_batch(models, MAX_HOST_FITS).compiled

    @property
    def inputs(self) -> int:
        """The numbers that each model owns."""
        return sum(leaf.size for leaf in jax.tree.leaves(self.own)) // self.size

    def chunk_size(self, spec: Spec) -> int:
        """How many models to fit at once, given the size of each one's inputs, working arrays and result."""
        (n, columns, width), capacities = self.sizes(spec), self.first_options(spec).capacities
        each = RECORD + self.inputs + (n + columns) * width + (min(capacities, default=columns) * width) ** 2
        return max(1, platform().transfer // each)

    @property
    def whole(self) -> Request:
        return merge(self.shared, self.own)

    def fetched(self) -> Self:
        return replace(self, own=settings_to_host((), self.own))

    def requests(self, models: np.ndarray) -> list[Request]:
        """These models, each by itself and on the host."""
        shared, own = settings_to_host((), (self.shared, Batch.take(self, models)))
        return [merge(shared, jax.tree.map(itemgetter(i), own)) for i in range(len(models))]

    def take(self, models: np.ndarray) -> dict[tuple[str, ...], Any]:
        """What these models own."""
        index = as_index(models)
        return jax.tree.map(lambda leaf: leaf[models if isinstance(leaf, jax.Array) else index], self.own)


def _title(path: tuple[str, ...]) -> str:
    return "args" if "args" in path else "extra" if path[-1] == "column" else path[-1]


def as_index(models: np.ndarray) -> Any:
    """A slice, if they are adjacent."""
    return slice(models[0], models[-1] + 1) if (np.diff(models) == 1).all() else models


def cast_own(own: dict[tuple[str, ...], Any], mode: Mode) -> dict[tuple[str, ...], Any]:
    def cast(path: tuple[str, ...], value: Any) -> Any:
        if path == ("data", "X"):
            return value.cast(mode)
        return mode.cast(value) if path[0] in ("data", "start") and path[-1] not in ("clusters", "column") else value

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
        pairs = jax.tree.leaves_with_path(request.family.args, is_leaf=lambda leaf: leaf is None)
        named = [(f"args{jax.tree_util.keystr(path)}", x) for path, x in pairs]
        given = ((i, x) for i, (place, x) in enumerate(named) if place not in spec.estimated)
        args: dict[tuple[str, ...], Any] = {("family", "args", str(i)): x for i, x in given if np.ndim(x)}
        with suppress(TypeError, ValueError, IndexError):
            bound, mode = merge(request, {path: x[0] for path, x in args.items()}).bound(spec, y_shape)
            return merge(bound, args), mode, args
    return *request.bound(spec, y_shape), {}
