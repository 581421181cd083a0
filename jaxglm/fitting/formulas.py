"""A formula and its table, in place of X and y."""

from collections import ChainMap
from typing import Any

from jaxglm.basics.wording import callers_frame
from jaxglm.data.arguments import is_table
from jaxglm.fitting.request import Options


def read_model(X: Any, y: Any, options: Options, taken: dict[str, str]) -> tuple[Any, Any, Options]:
    """X, y and the options, where a formula and its table may stand for the first two, and then decide the intercept.

    `taken` are the columns that arguments other than the row-wise ones name. With any, a table becomes a `Model` too.
    """
    if isinstance(X, str):
        from jaxglm.data.tables import Formula, named_columns

        caller = callers_frame()[0]
        model = Formula(X, y, named_columns(options.rows | taken), ChainMap(caller.f_locals, caller.f_globals))
        if model.intercept and not options.intercept:
            raise ValueError(f"intercept is False, but {X!r} has one. To remove it, begin the right side with 0 +.")
        return model, model.response, options._replace(intercept=model.intercept)
    if taken and is_table(X):
        from jaxglm.data.tables import as_model

        X = as_model(X, options.rows | taken | {"y": y}, options.intercept)
    return X, y, options
