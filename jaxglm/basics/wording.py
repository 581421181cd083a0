"""What warnings and error messages share."""

import difflib
import sys
import warnings
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

import numpy as np

from jaxglm.basics.status import FitWarning

#: A message lists at most this many names.
MAX_LISTED = 8


def listed(names: Iterable[str], show: Callable[[Any], str] = repr, most: int = MAX_LISTED) -> str:
    names = list(names)
    return ", ".join(map(show, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def first_of(rows: np.ndarray) -> str:
    """Some rows' numbers, as "row 3 and 2 more"."""
    return f"row {rows[0]}" + (f" and {len(rows) - 1:,} more" if len(rows) > 1 else "")


def suggestion(name: str, choices: Iterable[str]) -> str:
    lowered = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(name.lower(), lowered, 1)
    return f"Did you mean {lowered[close[0]]!r}?" if close else f"There are {listed(lowered.values()) or 'none'}."


def callers_frame() -> tuple[FrameType, int]:
    """The frame of the user's code that called the library, and how far up it is."""
    frame, level = sys._getframe(), 0
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("jaxglm."):
        frame, level = frame.f_back, level + 1
    return frame, level


def warn(message: str) -> None:
    """Warn, if there is a message, from the line of the user's code that called the library."""
    if message:
        warnings.warn(message, FitWarning, stacklevel=callers_frame()[1])
