"""A process that was forked from one in which JAX had started. JAX's threads stay behind, so its work would hang."""

import os
from functools import cache


@cache
def note_jax_started() -> int:
    """Record that this process may have started JAX, unless its parent did. Returns the id of the one that did."""
    return os.getpid()


def refuse_if_forked() -> None:
    """Call this before JAX compiles or runs anything."""
    if note_jax_started() != os.getpid():
        raise RuntimeError(
            "This process was forked from one that had already used jaxglm, and JAX would hang in it. Start the "
            'workers with multiprocessing.get_context("spawn"), or use threads or fit_many.'
        )
