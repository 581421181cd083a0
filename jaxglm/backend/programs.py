"""Compiled programs, of which only those used most recently are kept.

On a CPU a fit's program holds up to a thousand or so memory mappings, and Linux allows a process 65,530. With JAX's
own cache, a loop over a hundred device arrays of different lengths would crash.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import jax


class Program(NamedTuple):
    """A function whose keyword arguments are static. Calling this jits it, and the host calls `function` itself."""

    function: Callable[..., Any]
    cache: Callable[..., Any]

    def __call__(self, *args: Any, **static: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        shapes = tuple((getattr(leaf, "shape", ()), getattr(leaf, "dtype", None)) for leaf in leaves)
        return self.cache(self.function, tuple(sorted(static.items())), structure, shapes)(*leaves)


class Programs:
    def __init__(self, count: int) -> None:
        self._cache = lru_cache(count)(_jitted)

    def add(self, function: Callable[..., Any]) -> Program:
        return Program(function, self._cache)


def _jitted(function: Callable[..., Any], static: Any, structure: Any, shapes: Any) -> Any:
    """A function of its own for each set of `shapes`, since JAX forgets a program with its function."""

    def flat(*leaves: Any) -> Any:
        return function(*jax.tree.unflatten(structure, leaves), **dict(static))

    flat.__name__ = function.__name__
    return jax.jit(flat)


#: The programs that run a solver, and the far smaller ones that use its result.
FITS, USES = Programs(32), Programs(128)
