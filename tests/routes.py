"""Tools to choose a call's route, and to see what it compiles."""

from contextlib import contextmanager, nullcontext
from unittest import mock

import jax

from jaxglm.backend.mode import Mode
from jaxglm.backend.platforms import ACCELERATOR, PLATFORMS

_COMPILED = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, seconds, **details: event.endswith("backend_compile_duration") and _COMPILED.append(details)
)


def as_accelerator(**sizes):
    """Within this, programs for the CPU take an accelerator's code paths, and unless they are given its sizes."""
    return mock.patch.dict(PLATFORMS, cpu=ACCELERATOR._replace(**sizes))


def forced_to_compile(active=True):
    """Within this, host data are fitted as if they were large enough for an accelerator."""
    return mock.patch.object(Mode, "for_fit", lambda self, *sizes: self.for_batch(0)) if active else nullcontext()


@contextmanager
def compilations():
    """A list that comes to hold what XLA compiled meanwhile, on any thread."""
    first, seen = len(_COMPILED), []
    yield seen
    seen += _COMPILED[first:]
