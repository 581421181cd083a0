"""Columns of numbers and words as a dataframe. It needs the `dataframes` extra."""

from typing import Any

from jaxglm.basics.optional import extra
from jaxglm.basics.reading import check_choice


def as_frame(columns: dict[str, Any], backend: str | None, default: str) -> Any:
    """`backend` is the user's choice of library."""
    with extra("dataframes"):
        import narwhals.stable.v2 as nw

    check_choice("backend", backend, (None, "pandas", "polars", "pyarrow"))
    return nw.from_dict(columns, backend=backend or default).to_native()  # type: ignore[arg-type]
