"""The rule at every public function: NumPy in, float64 NumPy out; JAX in, JAX's dtypes and JAX out."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.basics import placement


def missing_objects(array: np.ndarray) -> np.ndarray:
    """Which of an array of Python objects are `None`, NaN, or pandas' marks for a missing value."""
    marks = "None", "nan", "NaN", "<NA>", "NaT"
    return np.vectorize(lambda item: not isinstance(item, str) and str(item) in marks, [bool])(array)


def as_array(value: Any, name: str) -> Any:
    """A real NumPy or JAX array in its own dtype, without a copy where none is needed. `None` stays `None`."""
    if value is None:
        return None
    if isinstance(value, list | tuple) and any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value)):
        value = jnp.asarray(value)
    try:
        array: Any = value if isinstance(value, jax.Array) else np.asarray(value)
        if array.dtype == object and not any(isinstance(item, str | bytes) for item in array.flat):
            array = np.array(np.where(missing_objects(array), np.nan, array).tolist(), float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "fiub" and not jnp.issubdtype(array.dtype, jnp.floating):
        held = "text" if array.dtype.kind in "OUST" else f"{array.dtype} values"
        raise ValueError(f"{name} holds {held}. Convert it to real numbers first.")
    return np.where(value.mask, np.nan, array) if np.ma.is_masked(value) else array


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


_probe = jax.jit(lambda: False)


class Mode(NamedTuple):
    """Where and in what precision one call computes."""

    on_host: bool
    """No argument is a JAX array, so results go back as NumPy arrays."""
    traced: bool
    """The call is under a transformation, so no value can raise."""
    dtype: Any

    @classmethod
    def of(cls, arguments: Any, leading: Any = ()) -> "Mode":
        """The mode for a pytree of arguments. It is float32 if all the `leading` arrays and designs are."""
        leaves = jax.tree.leaves(arguments)
        # Under `jit` even an operation on constants is traced.
        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in leaves) or isinstance(_probe(), jax.core.Tracer)
        on_host = not traced and not any(isinstance(leaf, jax.Array) for leaf in leaves)
        floats = [leaf.dtype for leaf in jax.tree.leaves(leading, is_leaf=lambda x: hasattr(x, "dtype"))]
        single = bool(floats) and all(dtype == np.float32 for dtype in floats)
        return cls(on_host, traced, np.dtype(np.float32 if single else float if on_host else jnp.result_type(float)))

    def cast(self, tree: Any) -> Any:
        """Every array of a pytree in this mode's dtype."""
        return jax.tree.map(self._cast, tree)

    def cast_floats(self, tree: Any) -> Any:
        """`cast`, but integers, masks and random keys stay as they are."""

        def cast(leaf: Any) -> Any:
            dtype = leaf.dtype if hasattr(leaf, "dtype") else np.result_type(leaf)
            leaf = self._cast(leaf) if dtype != self.dtype and jnp.issubdtype(dtype, jnp.floating) else leaf
            # JAX 0.10 remembers the dtype that it last gave a NumPy object, whatever `jax_enable_x64` says now.
            return leaf.view() if isinstance(leaf, np.ndarray) else leaf

        return jax.tree.map(cast, tree)

    def _cast(self, leaf: Any) -> Any:
        return leaf.astype(self.dtype) if isinstance(leaf, jax.Array) else np.asarray(leaf, self.dtype)

    def scope(self) -> Any:
        """The context in which to compute. It leaves JAX's global settings alone."""
        return jax.enable_x64(self.on_host or jax.enable_x64.value)

    def run_on_device(self, function: Callable[..., Any], /, *args: Any, like: Any = None, **static: Any) -> Any:
        """Call a jitted function. `like` is as for `placement.call`."""
        with self.scope():
            return placement.call(partial(function, **static), self.cast_floats(args), like)

    def run(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        """`run_on_device`, with NumPy results for a call on the host. JAX would round float64 ones later."""
        output = self.run_on_device(function, *args, **options)
        return jax.tree.map(np.array, output) if self.on_host else output
