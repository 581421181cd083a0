"""Ways to keep out of a contender's time what is no part of its fit."""

import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np


class SelfTimed(NamedTuple):
    """What a call returns if it ran in another language, whose start-up must not count."""

    first: float
    warm: float
    params: np.ndarray


@dataclass
class Later:
    """An answer that is worked out only when it is judged, outside the time."""

    compute: Callable

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.compute(), dtype)


def in_r(script, arguments, writers):
    """Run a script in a folder with the files that `writers` make. It saves two times and then its answer."""
    with tempfile.TemporaryDirectory() as folder:
        for name, write in writers.items():
            write(Path(folder, name))
        command = ["Rscript", Path(__file__).with_name(script), *arguments]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        answer = np.fromfile(Path(folder, "answer"))
    return SelfTimed(*answer[:2], answer[2:])
