"""Compiled programs, of which only those used most recently are kept.

On a CPU a fit's program holds up to a thousand or so memory mappings, and Linux allows a process 65,530. With JAX's
own cache, a loop over a hundred tables of different lengths would crash.
"""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any

import jax


class Programs:
    def __init__(self, count: int) -> None:
        self._program = lru_cache(count)(_program)

    def jit(self, function: Callable[..., Any], donate: tuple[int, ...] = ()) -> Callable[..., Any]:
        """`jax.jit` of a function whose keyword arguments are its static ones."""

        @wraps(function)
        def call(*args: Any, **static: Any) -> Any:
            leaves, structures = zip(*map(jax.tree.flatten, args))
            shapes = tuple((getattr(x, "shape", ()), getattr(x, "dtype", None)) for own in leaves for x in own)
            return self._program(function, donate, tuple(sorted(static.items())), structures, shapes)(*leaves)

        return call


def _program(function: Callable[..., Any], donate: Any, static: Any, structures: Any, shapes: Any) -> Any:
    """A function of its own for each set of `shapes`, since JAX forgets a program with its function."""

    def flat(*leaves: Any) -> Any:
        return function(*map(jax.tree.unflatten, structures, leaves), **dict(static))

    flat.__name__ = function.__name__
    return jax.jit(flat, donate_argnums=donate)


#: The programs that run a solver, and the far smaller ones that use its result.
FITS, USES = Programs(32), Programs(128)
