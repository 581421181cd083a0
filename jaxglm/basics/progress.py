"""The progress bar of long work."""

from typing import Any

#: Work that is over within this many seconds shows no bar.
DELAY = 2.0


def progress_bar(total: int, unit: str, wanted: bool | None) -> Any:
    """With `wanted=None`, it shows only in a terminal or notebook."""
    # Imported late, since in a notebook without widgets the import itself warns.
    from tqdm.auto import tqdm

    return tqdm(
        total=total,
        unit=unit,
        leave=False,
        disable=None if wanted is None else not wanted,
        delay=0 if wanted else DELAY,
    )
