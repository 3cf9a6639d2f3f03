"""Shows the progress of a long report, and nothing for a quick one."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from time import monotonic
from typing import TypeVar

from evalkit.engine.progress import Progress

T = TypeVar("T")
PATIENCE = 0.3  # seconds


def tracked(title: str, items: Iterable[T], total: int) -> Iterator[T]:
    """The items, with a bar for those that are left once the loop over them has proved slow."""
    rest, deadline = iter(items), monotonic() + PATIENCE
    for item in rest:
        yield item
        total -= 1
        if monotonic() >= deadline:
            break
    with closing(Progress(title, total)) as progress:
        for item in rest:
            yield item
            progress.advance()
