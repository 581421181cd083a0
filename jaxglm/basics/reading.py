"""Reading what users pass as arrays and options."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

#: Stands for `unseen=` or `extrapolate=` in a function that takes neither. It raises, and the error offers no option.
NO_OPTION = "no option"


def missing_objects(array: np.ndarray) -> np.ndarray:
    """Which of an array of Python objects are `None`, NaN, or pandas' marks for a missing value."""
    marks = "None", "nan", "NaN", "<NA>", "NaT"
    return np.vectorize(lambda item: not isinstance(item, str) and str(item) in marks, [bool])(array)


def as_array(value: Any, name: str) -> Any:
    """A real NumPy or JAX array in its own dtype, without a copy where none is needed. `None` stays `None`."""
    if value is None:
        return None
    if hasattr(value, "params") and hasattr(value, "conf_int"):
        remedy = f" Pass {name}=result.params." * (name in ("start", "params"))
        raise ValueError(f"{name} must hold numbers, not a fitted model.{remedy}")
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


def read_key(key: Any) -> Any:
    """A JAX random key, an integer seed, or an array of either."""
    if not isinstance(key, jax.Array) and (key := np.asarray(key)).dtype.kind not in "iu":
        raise TypeError("key must be an integer seed or a JAX random key, such as jax.random.key(0).")
    return key


def check_option(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    """`check_choice`, for an option that some callers don't have."""
    if value is not NO_OPTION:
        check_choice(name, value, choices)


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
