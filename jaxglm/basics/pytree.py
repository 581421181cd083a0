"""Pytree base classes."""

import inspect
import operator
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jax.tree_util import GetAttrKey


class Node:
    """An object whose attributes are pytree children, except strings and those named in `_static`.

    Subclasses register themselves. `register_dataclass` is no substitute: on JAX 0.10 two such classes with
    the same fields have equal tree structures, and `jit` would run one's code for the other.
    """

    _static: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_with_keys(cls, cls._flatten_with_keys, cls._unflatten, cls._flatten)

    def _flatten(self) -> tuple[list[Any], Any]:
        own, children, names, fixed = vars(self), [], [], []
        for name in sorted(own):
            if isinstance(value := own[name], str) or name in self._static:
                fixed.append((name, value))
            else:
                children.append(value)
                names.append(name)
        return children, (tuple(names), tuple(fixed))

    def _flatten_with_keys(self) -> tuple[list[tuple[GetAttrKey, Any]], Any]:
        children, structure = self._flatten()
        return list(zip(map(GetAttrKey, structure[0]), children)), structure

    @classmethod
    def _unflatten(cls, structure: Any, children: Any) -> Self:
        names, fixed = structure
        node = object.__new__(cls)
        vars(node).update(fixed, **dict(zip(names, children)))
        return node

    def _replace(self, **changes: Any) -> Self:
        """A copy with some attributes changed."""
        node = object.__new__(type(self))
        vars(node).update(vars(self), **changes)
        return node


class Setting(Node):
    """A family, penalty or solver: an object that users build from a few numbers.

    The numbers are leaves, so that they batch, differentiate and change without recompiling.
    """

    #: The number of axes of each attribute that is not a single number.
    ranks: ClassVar[dict[str, int]] = {}

    def rules(self) -> dict[str, Any]:
        """Requirements on the numbers, each with whether it holds. Only operators, so that tracers pass too."""
        return {}

    def argument(self, name: str) -> Any:
        """The value that its constructor was given for one of its arguments."""
        value = getattr(self, name)
        return value.item() if isinstance(value, np.ndarray) and value.ndim == 0 else value

    def arguments(self) -> dict[str, Any]:
        """Those from which its constructor would build it again."""
        parameters = inspect.signature(type(self)).parameters.values()
        return {p.name: self.argument(p.name) for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}

    @property
    def parts(self) -> dict[str, Any]:
        """The attributes that are settings of their own."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Setting)}

    def extra_axes(self) -> dict[str, int]:
        """For each of the numbers, how many more axes it has than one model takes."""
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray | jax.Array)}
        return {name: max(value.ndim - self.ranks.get(name, 0), 0) for name, value in arrays.items()}

    def check(self) -> None:
        """Raise for a broken rule, unless the numbers are traced or batched, when it marks only their model."""
        if not concrete(self) or any(self.extra_axes().values()):
            return
        for rule, holds in self.rules().items():
            if not np.all(holds):
                raise ValueError(f"{self!r}: {rule}.")

    def __repr__(self) -> str:
        own = dict.fromkeys(inspect.signature(type(self)).parameters) | vars(self)
        shown = {name: value for name, value in own.items() if value is not None and name != "labels"}
        return f"{type(self).__name__}({', '.join(f'{name}={_brief(value)}' for name, value in shown.items())})"


def concrete(node: Node) -> bool:
    """Whether its own numbers have values that can be looked at, as they don't under a transformation."""
    return not any(isinstance(value, jax.core.Tracer) for value in vars(node).values())


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic | jax.Array) and not isinstance(value, jax.core.Tracer):
        return f"{value:.6g}" if value.ndim == 0 else f"<array {value.shape}>"
    return repr(value)


class Labelled(np.ndarray):
    """The numbers of a pandas series, which keep its index until a fit has checked it against the models' labels."""

    index: Any = None

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)


def unlabelled(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: np.asarray(leaf) if isinstance(leaf, Labelled) else leaf, tree)


def number(value: Any, name: str) -> Any:
    """A user's number, list or array as one floating-point leaf."""
    if value is None or isinstance(value, jax.Array):
        return value
    if isinstance(value, list | tuple) and any(isinstance(item, jax.Array) for item in value):
        return jax.numpy.asarray(value)
    try:
        array: Any = np.array(value, float)
    except (TypeError, ValueError) as error:
        if hasattr(value, "limits"):
            raise  # an `Estimate` says itself where it may stand
        raise ValueError(f"{name} must be a number or an array of numbers, not {value!r}.") from error
    if array.ndim == 1 and hasattr(value, "iloc"):
        array = array.view(Labelled)
        array.index = value.index
    return array


def whole_number(value: Any, name: str) -> int:
    """A user's count, which is no leaf."""
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r}.") from None


class Function(Node):
    """A user's function. `hoist` turns the tracers that it closes over into leaves."""

    _static = ("function",)

    def __init__(self, function: Callable[..., Any], captured: tuple[Any, ...] = ()) -> None:
        if not callable(function):
            raise TypeError(f"Expected a function, not {function!r}.")
        self.function = function
        self.captured = captured

    def __call__(self, *args: Any) -> Any:
        return self.function(*self.captured, *args)

    def hoist(self, *examples: Any) -> "Function":
        """The same function for arguments like `examples`, fit to pass through custom derivative and batching rules."""
        traced, shapes = jax.make_jaxpr(lambda *args: self(*args), return_shape=True)(*examples)
        if not any(isinstance(constant, jax.core.Tracer) for constant in traced.consts):
            return self
        jaxpr, inputs = traced.jaxpr, traced.in_avals

        def explicit(constants: list[Any], *args: Any) -> Any:
            leaves = [jax.numpy.asarray(leaf, like.dtype) for leaf, like in zip(jax.tree.leaves(args), inputs)]
            return jax.tree.unflatten(jax.tree.structure(shapes), jax.core.eval_jaxpr(jaxpr, constants, *leaves))

        return Function(explicit, (list(traced.consts),))

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", "<function>")
