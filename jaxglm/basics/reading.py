"""Reading what users pass as arrays and options."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def missing_objects(array: np.ndarray) -> np.ndarray:
    """Which of an array of Python objects are `None`, NaN, or pandas' marks for a missing value."""
    marks = "None", "nan", "NaN", "<NA>", "NaT"
    return np.vectorize(lambda item: not isinstance(item, str) and str(item) in marks, [bool])(array)


def native(dtype: Any) -> Any:
    """A dtype in this machine's byte order."""
    return dtype.newbyteorder() if isinstance(dtype, np.dtype) and not dtype.isnative else dtype


def as_array(value: Any, name: str) -> Any:
    """A real NumPy or JAX array in its own dtype, without a copy where none is needed. `None` stays `None`."""
    if value is None:
        return None
    if hasattr(value, "toarray"):
        raise ValueError(f"{name} can't be sparse. Pass its toarray().")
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
