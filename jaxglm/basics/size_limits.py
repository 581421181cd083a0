"""The sizes beyond which a model is refused. Each is checked before the memory that it protects is taken."""

#: A fit forms matrices with a row and a column for each parameter. At this size each takes 3.2 GB.
MAX_PARAMETERS = 20_000
#: Each row has such a matrix for the numbers of the family that are estimated, and a block has hundreds of rows.
MAX_FAMILY_PARAMETERS = 1_000
#: With more columns than this, even a lasso would need gigabytes for the coefficients alone.
MAX_COLUMNS = 10**8


def check_size(count: float, things: str, remedy: str, limit: int = MAX_PARAMETERS) -> None:
    """Raise if there are too many things for a matrix with a row and a column for each."""
    if count > limit:
        raise ValueError(
            f"There are {count:,} {things}, and a fit forms a matrix with a row and a column for each, so the limit is "
            f"{limit:,}. {remedy}"
        )


def check_parameters(count: int) -> None:
    remedy = "penalty=Lasso() forms none. Is X transposed, or is an identifier among its columns?"
    check_size(count, "parameters", remedy)
