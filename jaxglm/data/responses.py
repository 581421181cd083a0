"""A response that comes without a table."""

from typing import Any

import jax
import numpy as np

from jaxglm.families import Family, Ordinal


def read_response(y: Any, family: Family | None) -> Any:
    """y, or for `Ordinal` the codes of a categorical."""
    if not isinstance(family, Ordinal) or y is None or isinstance(y, jax.Array) or np.ndim(y) != 1:
        return y
    if isinstance(y, np.ndarray | list | tuple) and np.asarray(y).dtype.kind not in "OUST":
        return y
    from jaxglm.data.tables import ordinal_codes

    return ordinal_codes(y, family)
