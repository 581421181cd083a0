"""A table encoded as the training table was."""

from typing import Any

import numpy as np
import pandas as pd

from jaxglm.algebra import Design
from jaxglm.basics import NO_OPTION, listed
from jaxglm.data.encoding import Encoding, Variable
from jaxglm.data.labels import Crossed
from jaxglm.data.tables.assembly import assemble
from jaxglm.data.tables.columns import Factor, Values, as_factor, as_numbers
from jaxglm.data.tables.rows import RowReader
from jaxglm.data.tables.scope import Scope
from jaxglm.data.tables.table import Table

REMEDY = 'Correct it, or remove such rows. A model fitted with missing="drop" gives NaN for them.'


def locate(arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments, with those that name a column as variables."""

    def located(value: Any) -> Any:
        if isinstance(value, Crossed):
            return Crossed(*map(located, value))
        return Variable.column(value) if isinstance(value, str) else value

    return {role: located(value) for role, value in arguments.items()}


def apply(
    encoding: Encoding, X: Any, arguments: dict[str, Any], unseen: str, drop: bool, extrapolate: str = NO_OPTION
) -> tuple[Design, dict[str, Any]]:
    """The design of a table, and the row-wise arguments as arrays. For `None` it looks where the fit did."""
    rows, values = read(encoding, X, arguments, drop, extrapolate)
    return encode(encoding, rows, values, rows.complete, unseen)


def read(
    encoding: Encoding, X: Any, arguments: dict[str, Any], drop: bool, extrapolate: str
) -> tuple[RowReader, dict[str, Values]]:
    """A table's row-wise arguments, and the values of its predictors."""
    table = Table(dict(X) if _is_one_row(X, encoding.columns) else X, encoding.dtypes)
    offsets = encoding.offsets if _terms_apply(encoding, arguments, "offset") else ()
    trials = encoding.trials if _terms_apply(encoding, arguments, "weights") else None
    arguments = {role: encoding.arguments.get(role) if x is None else x for role, x in locate(arguments).items()}
    for role, variable in [*arguments.items(), *(("offset", term) for term in offsets), ("weights", trials)]:
        if isinstance(variable, Variable) and (lacking := [x for x in variable.columns if x not in table.names]):
            remedy = "offset=0 for rates" if role == "offset" else f"{role}="
            raise ValueError(
                f"The table has no column {lacking[0]!r} for the model's {role}. Add it, or pass {remedy}."
            )
    scope = Scope(encoding.context, encoding.modules)
    rows = RowReader(table, scope, encoding.predictors.values(), arguments, offsets, trials, drop, extrapolate)
    complete = rows.complete.copy()
    values = {name: rows.evaluate(variable, complete, complete) for name, variable in encoding.predictors.items()}
    rows.refuse_missing(REMEDY)
    return rows, values


def _is_one_row(X: Any, columns: list[str]) -> bool:
    """Whether X is a pandas series that holds a row of a table, and not one of its columns."""
    return isinstance(X, pd.Series) and X.name not in columns and bool(columns) and all(x in X.index for x in columns)


def _terms_apply(encoding: Encoding, arguments: dict[str, Any], role: str) -> bool:
    """Whether the formula's offsets, or its trials among the weights, still apply.

    A single number stands for the whole. Anything else takes the place of the fit's argument, or if it had none, of
    the formula's terms.
    """
    given = arguments.get(role)
    if role not in arguments or (given is None and encoding.arguments.get(role, True) is None):
        return False
    return given is None or (role in encoding.arguments and (isinstance(given, str) or np.ndim(given) > 0))


def encode(
    encoding: Encoding, rows: RowReader, values: dict[str, Values], usable: np.ndarray, unseen: str
) -> tuple[Design, dict[str, Any]]:
    """The design and arguments from the variables' values, which are known in the `usable` rows."""
    arrays, coded, unknown = dict(rows.arrays), {}, ~usable
    for name, variable in encoding.predictors.items():
        column = values[name].column
        if variable.levels is None:
            numbers = as_numbers(column, name)
            numbers = numbers[:, None] if numbers.ndim == 1 else numbers
            if not usable.any():
                # An expression that had no row to see has not shown how many columns it gives.
                kept = (j for block in encoding.blocks for part in block if part.variable == name for j in part.kept)
                numbers = np.zeros((len(usable), max(kept, default=0) + 1))
            coded[name] = numbers if usable.all() else np.where(usable[:, None], numbers, 0)
            continue
        codes = coded[name] = as_factor(column).recoded(variable.levels)
        if not (new := usable & (codes < 0)).any():
            continue
        if unseen in ("raise", NO_OPTION):
            remedy = "Correct it, or remove such rows." + ' Or pass unseen="reference" or "nan".' * (unseen == "raise")
            remedy = "Correct it, or add it to the levels in the formula." if rows.table.training else remedy
            _refuse_unseen(name, as_factor(column), new & rows.present, variable.levels, remedy)
        if unseen != "reference":
            unknown = unknown | new
        elif variable.reference is not None:
            coded[name] = np.where(new, variable.reference, codes)
    if encoding.classes is not None and "y" in rows.names:
        y = as_factor(arrays["y"])
        codes = y.recoded(encoding.classes)
        _refuse_unseen(rows.names["y"], y, usable & rows.present & (codes < 0), encoding.classes, "Remove those rows.")
        arrays["y"] = np.where(codes < 0, np.nan, codes)
    elif isinstance(arrays.get("y"), Factor):
        arrays["y"] = as_numbers(arrays["y"], rows.names["y"])
    # Without exposure the mean is zero, whatever the row holds.
    return assemble(encoding, coded, unknown & rows.exposed), arrays


def _refuse_unseen(name: str, factor: Factor, rows: np.ndarray, levels: tuple[str, ...], remedy: str) -> None:
    if rows.any():
        raise ValueError(
            f"{name!r} holds {listed(factor.seen(rows))}, first in row {rows.argmax()}, but the model's levels are "
            f"{listed(levels)}. {remedy}"
        )
