"""Keeps Python's cycle collector from scanning the same rows over and over, which can take a third of a job's time."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

RARE = 50_000


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that builds many objects and no cycles, such as rows."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def collector_slowed() -> Iterator[None]:
    """For long work that calls users' code, whose cycles must still be freed."""
    usual = gc.get_threshold()
    if not 0 < usual[0] < RARE:  # the user, or another run, has set it already
        yield
        return
    gc.set_threshold(RARE)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
