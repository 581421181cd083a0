"""The encoding of a training table: its levels, references and knots."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxglm.algebra import Design
from jaxglm.basics import MAX_COLUMNS, check_parameters, check_size, listed, suggestion
from jaxglm.data.encoding import Encoding, Part, Variable, block_size
from jaxglm.data.levels import label, match_levels
from jaxglm.data.tables.applying import encode, locate
from jaxglm.data.tables.classes import read_classes
from jaxglm.data.tables.columns import Factor, Values, as_predictor, point_out_spellings, refuse_numbers_as_text
from jaxglm.data.tables.formulaic_internals import contrast_matrix
from jaxglm.data.tables.models import Formula, Model, as_model
from jaxglm.data.tables.rows import RowReader
from jaxglm.data.tables.table import Table
from jaxglm.families import Binomial, Family, Multinomial
from jaxglm.penalties import Penalty

REMEDY = 'Correct it, or leave such rows out, as jaxglm.fit and its kin do with missing="drop".'
#: Text with more levels than this, and more than one for every two rows, is an identifier.
MANY_LEVELS = 1_000


def learn(
    X: Any,
    arguments: dict[str, Any],
    family: Family,
    penalty: Penalty | None,
    intercept: bool,
    reference: Any,
    drop: bool,
) -> tuple[Design, dict[str, Any], Encoding]:
    """The design of a table or `Model`, the row-wise arguments as arrays, and what new tables will need.

    Only the rows that count are learnt from, so the fit is that of the table without the others.
    """
    model = as_model(X, arguments, intercept)
    model.intercept = intercept
    if model.table.n_rows == 0:
        raise ValueError("The table has no rows.")
    if model.trials is not None and not isinstance(family, Binomial):
        raise ValueError(f"The response {model.trials.name} is successes and failures, so it needs Binomial.")
    arguments = locate(arguments)
    rows = RowReader(model.table, model.scope, model.predictors.values(), arguments, model.offsets, model.trials, drop)
    rows.refuse_missing(REMEDY)
    counted = rows.present & rows.complete
    values = {name: rows.evaluate(variable, counted, counted) for name, variable in model.predictors.items()}
    rows.refuse_missing(REMEDY)
    if not (counted := counted & rows.complete).any():
        raise ValueError("No row counts: each has a missing value, a weight of zero or no exposure.")
    if penalty is None or not penalty.shrinks:
        _refuse_identifiers(values, counted, rows.counts)
    values = {name: own._replace(column=as_predictor(own.column, name)) for name, own in values.items()}
    for name, own in values.items():
        point_out_spellings(own.column, name)

    whole = set() if penalty is None else penalty.whole_terms(_whole_sizes(model, values, counted))
    referred = {name for term in model.terms if ":".join(term) not in whole for name in term}
    response = rows.names.get("y", "y")
    chosen = _read_reference(reference, model, values, response)
    predictors = {
        name: _with_levels(variable, values[name], counted, chosen.get(name), name in referred)._replace(
            ordered=_has_order(variable, values[name], counted, model.table)
        )
        for name, variable in model.predictors.items()
    }
    layout = model.layout({name for name, own in values.items() if _spans_intercept(own)}, whole)
    labels = tuple(":".join(term) for term, own in layout.items() for _ in own)
    coded = (block for own in layout.values() for block in own)
    blocks = tuple(tuple(_part(predictors[name], values[name], reduced) for name, reduced in block) for block in coded)
    if (size := sum(map(block_size, blocks))) > MAX_COLUMNS:
        raise ValueError(f"The terms have {size:,} columns. Leave out an interaction of large factors.")
    if penalty is None or not penalty.selects:
        check_parameters(size + model.intercept)
    found = {role: x if isinstance(x, Variable) else None for role, x in arguments.items() if x is not None}
    classes = read_classes(rows.arrays["y"], response, family, counted)
    if response in chosen and response not in predictors:
        classes = _with_base_class(classes, family, chosen[response], response)
    # New tables are not clustered, and the categories of clusters may be as many as the rows.
    read = [*predictors.values(), *model.offsets, *(x for role, x in found.items() if x and role != "clusters")]
    dtypes = {name: model.table.dtypes[name] for variable in read for name in variable.columns}
    row_wise = found, model.offsets, model.trials
    encoding = Encoding(predictors, blocks, labels, *row_wise, dtypes, classes, *model.scope, model.table.backend)
    if penalty is not None and (spared := penalty.spared(encoding.terms)):
        _refuse_identifiers({name: values[name] for name in spared if name in values}, counted, rows.counts)
    _refuse_shared_names(("Intercept",) * model.intercept + encoding.names)
    return *encode(encoding, rows, values, counted, "raise"), encoding


def _whole_sizes(model: Model, values: dict[str, Values], counted: np.ndarray) -> dict[str, int]:
    """How many columns each term has with all its levels."""
    sizes = {
        name: len(own.labels or (own.column.seen(counted) if isinstance(own.column, Factor) else [name]))
        for name, own in values.items()
    }
    return {":".join(term): math.prod(sizes[name] for name in term) for term in model.terms}


def _refuse_identifiers(values: dict[str, Values], counted: np.ndarray, counts: np.ndarray) -> None:
    for name, (column, *_) in values.items():
        if not isinstance(column, Factor) or column.declared or column.numeric or len(column.values) <= MANY_LEVELS:
            continue
        levels, rows = np.count_nonzero(np.bincount(column.codes[counted])), np.maximum(counts[counted], 1).sum()
        if isinstance(column.values[-1], str) and levels > max(MANY_LEVELS, rows / 2):
            refuse_numbers_as_text(column, name)
            raise ValueError(
                f"{name!r} has {levels:,} levels in {rows:,.0f} rows, so it looks like an identifier. Leave it out. To "
                "fit a coefficient for each level, make it categorical, or shrink them with a penalty such as Ridge()."
            )


def _refuse_shared_names(names: tuple[str, ...]) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            advice = "Rename the table's column" + (", or if it holds ones, drop it." if name == "Intercept" else ".")
            raise ValueError(f"Two of the model's parameters would be named {name!r}. {advice}")


def _spans_intercept(values: Values) -> bool:
    return isinstance(values.column, Factor) if values.spans_intercept is None else values.spans_intercept


def _read_reference(reference: Any, model: Model, values: dict[str, Values], response: str) -> dict[str, Any]:
    """The chosen level of each factor, and of the response. A column's name also stands for `C(column)` and its kin."""
    if not isinstance(reference, Mapping | None):
        raise TypeError(f"reference must be a dict such as {{'region': 'north'}}, not {reference!r}.")
    factors = [variable for name, variable in model.predictors.items() if isinstance(values[name].column, Factor)]
    factors.append(model.response if isinstance(model, Formula) else Variable.column(response))
    chosen: dict[str, Any] = {}
    for key, level in (reference or {}).items():
        names = [x.name for x in factors if x.name == str(key)] or [x.name for x in factors if x.columns == (str(key),)]
        if not names:
            advice = suggestion(str(key), [x.name for x in factors[:-1]])
            raise ValueError(f"reference names {key!r}, which is not one of the model's factors. {advice}")
        chosen |= dict.fromkeys(names, level)
    return chosen


def _place_of_reference(chosen: Any, levels: tuple[str, ...], name: str) -> int:
    if (place := match_levels([chosen], levels)[0]) < 0:
        advice = suggestion(label(chosen), levels)
        raise ValueError(f"reference names {label(chosen)!r}, which is no level of {name!r}. {advice}")
    return place


def _with_base_class(classes: tuple[str, ...] | None, family: Family, chosen: Any, name: str) -> tuple[str, ...]:
    """The classes with the chosen one first, where a softmax has its reference."""
    if classes is None or not isinstance(family, Multinomial):
        raise ValueError(
            f"reference names the response {name!r}, which has a base class only under Multinomial, and only if it "
            f"holds text or a categorical. For codes, write C({name}) on the left of a formula."
        )
    place = _place_of_reference(chosen, classes, name)
    return classes[place], *classes[:place], *classes[place + 1 :]


def _has_order(variable: Variable, values: Values, rows: np.ndarray, table: Table) -> bool:
    """Whether a factor's levels stand in an order that the user gave, or that their values have."""
    if not isinstance(factor := values.column, Factor) or values.labels or factor.order or factor.rises:
        return True
    # An expression such as C(x) sees the categories of an ordered column, but not that they are ordered.
    orders = [x.order for x in map(table.__getitem__, variable.columns) if isinstance(x, Factor) and x.order]
    seen = factor.seen(rows) if orders else ()
    return any(tuple(filter(set(seen).__contains__, order)) == seen for order in orders)


def _with_levels(variable: Variable, values: Values, rows: np.ndarray, chosen: Any, full_rank: bool) -> Variable:
    if not isinstance(values.column, Factor):
        return variable
    levels = values.labels or values.column.seen(rows)
    base = None if values.contrasts is None else _base(_contrasts(variable.name, values, levels)[1])
    if chosen is not None and values.contrasts is not None and base is None:
        raise ValueError(f"{variable.name} has contrasts without a reference level, so leave it out of reference.")
    usual = 0 if full_rank and base is None else base
    reference = usual if chosen is None else _place_of_reference(chosen, levels, variable.name)
    return variable._replace(levels=levels, reference=reference)


def _contrasts(name: str, values: Values, levels: tuple[str, ...]) -> tuple[tuple[str, ...], np.ndarray]:
    """Formulaic's labels and matrix (levels, columns) for the contrasts that `C` was given."""
    assert isinstance(values.column, Factor)
    check_size(len(levels), f"levels in {name}", "Leave out its contrasts.")
    original = dict(zip(values.column.labels, values.column.values))
    try:
        columns, matrix = contrast_matrix([original.get(level, level) for level in levels], values.contrasts)
    except (ValueError, TypeError) as error:
        raise ValueError(f"The contrasts of {name} do not suit its levels, {listed(levels)}: {error}") from None
    return tuple(marker + label(level) for marker, level in columns), matrix


def _base(contrasts: np.ndarray) -> int | None:
    """The reference level, if these are the indicators of all the others."""
    base = int(np.argmin(contrasts.any(1)))
    return base if np.array_equal(contrasts, np.delete(np.eye(len(contrasts)), base, 1)) else None


def _part(variable: Variable, values: Values, reduced: bool) -> Part:
    labels = variable.levels or values.labels
    if labels is None:
        return Part(variable.name)
    if reduced and values.contrasts is not None:
        names, matrix = _contrasts(variable.name, values, labels)
        if _base(matrix) is None:
            return Part(variable.name, names, tuple(range(len(names))), contrasts=matrix)
    kept = tuple(i for i in range(len(labels)) if not reduced or i != (variable.reference or 0))
    return Part(variable.name, tuple(labels[i] for i in kept), kept, "T." if reduced and variable.levels else "")
