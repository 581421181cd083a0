"""The progress bar of long work."""

from tqdm.auto import tqdm

#: Work that is over within this many seconds shows no bar.
DELAY = 2.0


def progress_bar(total: int, unit: str, wanted: bool | None) -> tqdm:
    """With `wanted=None`, it shows only in a terminal or notebook."""
    return tqdm(
        total=total,
        unit=unit,
        leave=False,
        disable=None if wanted is None else not wanted,
        delay=0 if wanted else DELAY,
    )
