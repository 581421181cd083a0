"""The levels of a factor and the labels of groups: their names, and how new values are matched with them."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from jaxglm.basics import listed, warn

#: How Python, NumPy and pandas print a date or a moment, a duration, and a number.
MOMENT = re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d\d(?::\d\d){0,2}(?:\.\d{1,6}(\d*))?(?:[-+][\d:]+|Z)?)?")
DURATION = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d+):(\d\d):(\d\d(?:\.\d+)?)")
DECIMAL = re.compile(r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")


def label(value: Any) -> str:
    """A level's name. 7, 7.0 and "7" have the same one."""
    return str(int(value)) if isinstance(value, float | np.floating) and float(value).is_integer() else str(value)


def match_levels(values: Sequence[Any], levels: Sequence[str]) -> list[int]:
    """Each value's place among the levels' names, or −1.

    A value whose own name is not among them matches the one level that stands for the same thing: a date and its
    midnight, one moment in two time zones, a decimal with more zeros, or a fraction and its rounding to float32.
    """
    named = {level: i for i, level in enumerate(levels)}
    places = [named.get(label(value), -1) for value in values]
    wanted = {i: _value_keys(values[i]) for i, place in enumerate(places) if place < 0}
    if not any(wanted.values()):
        return places
    found: dict[Hashable, set[int]] = defaultdict(set)
    for place, level in enumerate(levels):
        for key in _time_keys(level) or _number_keys(level, "rounds to", "is float32"):
            found[key].add(place)
    for i, keys in wanted.items():
        candidates = {place for key in keys for place in found.get(key, ())}
        places[i] = candidates.pop() if len(candidates) == 1 else -1
    return places


def _value_keys(value: Any) -> list[Hashable]:
    if isinstance(value, np.timedelta64):
        value = value.astype("m8[us]").item()
    if isinstance(value, Real | Decimal):
        # A value that is a float32 meets the levels that round to it, and the other way round.
        return _number_keys(label(value.item() if isinstance(value, np.generic) else value), "is float32", "rounds to")
    return _time_keys(label(value))


def _time_keys(text: str) -> list[Hashable]:
    with suppress(ValueError, OverflowError):
        if match := MOMENT.fullmatch(text):
            return [(datetime.fromisoformat(text), (match[1] or "").rstrip("0"))]  # and any nanoseconds
        if match := DURATION.fullmatch(text):
            return [(timedelta(int(match[1] or 0), hours=int(match[2]), minutes=int(match[3])), Decimal(match[4]))]
    return []


def _number_keys(text: str, rounded_tag: str, exact_tag: str) -> list[Hashable]:
    """The number itself; and for a fraction its float32, under one tag, and under the other too if it is that."""
    if not DECIMAL.fullmatch(text):
        return []
    # Whole numbers may be identifiers, of which float32 would merge neighbours.
    if not abs(number := float(text)) < 2**23 or number.is_integer():
        return [Decimal(text)]
    single = float(np.float32(number))
    return [Decimal(text), (rounded_tag, single), *([(exact_tag, single)] if single == number else [])]


def warn_of_spellings(labels: Iterable[str], name: str) -> None:
    """Warn of distinct labels that differ only in case or surrounding spaces."""
    spellings: dict[str, list[str]] = defaultdict(list)
    for level in labels:
        spellings[level.strip().casefold()].append(level)
    if alike := [level for levels in spellings.values() if len(levels) > 1 for level in levels]:
        warn(
            f"{name!r} has levels that differ only in case or spaces, yet count as different: {listed(alike)}. "
            "Correct them, or if they are meant, make the column categorical."
        )
