"""A response that holds classes."""

from typing import Any

import numpy as np
import pandas as pd

from jaxglm.basics import listed
from jaxglm.data.levels import label
from jaxglm.data.tables.columns import Factor, point_out_spellings, read_column, refuse_numbers_as_text
from jaxglm.families import Family, Multinomial, Ordinal


def read_classes(y: Any, name: str, family: Family, counted: np.ndarray) -> tuple[str, ...] | None:
    """The levels of a categorical response, in the rows that count. Only a family of classes takes one."""
    takes_classes = isinstance(family, Multinomial | Ordinal)
    if not isinstance(y, Factor) or (y.numeric and not (y.declared and takes_classes)):
        return None
    refuse_numbers_as_text(y, name)
    classes = y.seen(counted)
    if len(classes) < 2:
        raise ValueError(f"The response {name!r} holds only the level {listed(classes)}, so there is nothing to model.")
    if not isinstance(family, Multinomial | Ordinal):
        quoted = name if name.isidentifier() else f"`{name}`"
        raise ValueError(
            f"The response {name!r} holds the levels {listed(classes)}, not numbers. To model one of them, compare "
            f"with it, as I({quoted} == {classes[-1]!r}) does in a formula. For all, use Multinomial({len(classes)})."
        )
    point_out_spellings(y, name)
    if isinstance(family, Ordinal):
        order = _order(y, name)
        if len(order) == family.n_classes and family.unknown and (empty := [x for x in order if x not in classes]):
            raise ValueError(
                f"The class {listed(empty)} of {name!r} has no rows, so its thresholds can't be estimated. Remove the "
                f"category, and use Ordinal({len(classes)})."
            )
        classes = order if len(order) == family.n_classes else tuple(x for x in order if x in classes)
    if len(classes) != family.n_classes:
        raise ValueError(
            f"The response {name!r} has {len(classes)} levels, {listed(classes)}, but the family is {family!r}. "
            f"Use {type(family).__name__}({len(classes)})."
        )
    return classes


def _order(y: Factor, name: str) -> tuple[str, ...]:
    if y.order is None and not y.numeric:
        raise ValueError(
            f"The response {name!r} holds {listed(y.labels)} in no order, and Ordinal needs one. Make it an ordered "
            "categorical, as pd.Categorical(y, [lowest, ..., highest], ordered=True) does, or code it from 0."
        )
    return y.order or tuple(map(label, sorted(y.values)))


def ordinal_codes(y: Any, family: Ordinal) -> Any:
    """The codes of a response that comes without a table. Numbers that are no categorical are codes already."""
    column = read_column(y if hasattr(y, "to_frame") else y.to_pandas() if hasattr(y, "to_pylist") else pd.Series(y))
    if not isinstance(column, Factor) or (column.numeric and not column.declared):
        return y
    classes = _order(column, "y")
    if len(classes) != family.n_classes:
        classes = read_classes(column, "y", family, column.codes >= 0) or ()
    codes = np.where((codes := column.recoded(classes)) < 0, np.nan, codes)
    return pd.Series(codes, y.index) if isinstance(y, pd.Series) else codes
