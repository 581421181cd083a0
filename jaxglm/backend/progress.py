"""The progress bar of long work."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from jaxglm.backend.arrays import on_host

#: Work that is over within this many seconds shows no bar.
DELAY = 2.0


class Progress:
    """Counts finished work. With `wanted=None` it shows a bar after `DELAY`, and only in a terminal or notebook."""

    def __init__(self, total: int, unit: str, wanted: bool | None) -> None:
        self.total, self.unit, self.wanted = total, unit, wanted
        self.done, self.began = 0, time.monotonic()
        self.bar: Any = None

    def update(self, count: int) -> None:
        self.done += count
        if self.bar is None and (self.wanted or (self.wanted is None and time.monotonic() - self.began >= DELAY)):
            # Imported late, since in a notebook without widgets the import itself warns.
            from tqdm.auto import tqdm

            self.bar = tqdm(total=self.total, unit=self.unit, leave=False, disable=False if self.wanted else None)
        if self.bar is not None:
            self.show()

    def show(self) -> None:
        self.bar.update(self.done - self.bar.n)


class Passes(Progress):
    """One fit's passes over its rows. How many it needs is not known, so the bar starts again for each."""

    def show(self) -> None:
        passes, rows = divmod(max(self.done - 1, 0), self.total)
        if rows < self.bar.n or not self.bar.n:
            self.bar.set_description(f"pass {passes + 1}", refresh=False)
            self.bar.reset()
        self.bar.update(rows + 1 - self.bar.n)


_CURRENT: ContextVar[Progress | None] = ContextVar("progress", default=None)


@contextmanager
def showing(progress: Progress) -> Iterator[Progress]:
    """Within this, `report` counts towards the progress."""
    token = _CURRENT.set(progress)
    try:
        progress.update(0)
        yield progress
    finally:
        _CURRENT.reset(token)
        if progress.bar is not None:
            progress.bar.close()


def report(count: int, unit: str, total: int | None = None, like: Any = None) -> None:
    """Count finished work, if the bar that is showing measures it: in this unit, and if given out of this total.

    Work on an array `like` of a compiled program is only being traced, and does not count.
    """
    progress = _CURRENT.get()
    if progress is not None and progress.unit == unit and total in (None, progress.total) and on_host(like):
        progress.update(count)
