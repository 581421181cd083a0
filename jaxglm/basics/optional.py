"""The optional packages."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Around the imports of one of the package's extras, so that a missing one says how to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'This needs {error.name}, from jaxglm\'s "{name}" extra. In a checkout, run: pip install ".[{name}]"',
            name=error.name,
        ) from error
