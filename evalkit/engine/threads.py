"""Runs users' blocking functions for the event loop.

`ThreadPoolExecutor` will not do: its threads keep the process alive after a call has timed out, it cannot lend the
caller's own thread, and waking the loop once for each result costs more than a quick target does.
"""

from __future__ import annotations

import asyncio
import contextvars
import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any


class Threads:
    """With `lent`, no thread is started: whoever calls `serve` does all the work."""

    def __init__(self, *, lent: bool = False) -> None:
        self.lent = lent
        self._calls: SimpleQueue[tuple[asyncio.Future[Any], contextvars.Context, Callable[[], Any]] | None]
        self._calls = SimpleQueue()
        self._done: deque[tuple[asyncio.Future[Any], Any]] = deque()
        self._waking = False
        self._started = self._busy = 0

    def submit(self, call: Callable[[], Any]) -> asyncio.Future[Any]:
        """Call on the loop. `call` reports its own failures in what it returns."""
        future = asyncio.get_running_loop().create_future()
        self._busy += 1
        if self._busy > self._started and not self.lent:
            self._started += 1
            threading.Thread(target=self.serve, name="evalkit-call", daemon=True).start()
        self._calls.put((future, contextvars.copy_context(), call))
        return future

    def serve(self) -> None:
        while item := self._calls.get():
            future, context, call = item
            self._done.append((future, None if future.cancelled() else context.run(call)))
            if not self._waking:
                self._waking = True
                try:
                    future.get_loop().call_soon_threadsafe(self._deliver)
                except RuntimeError:  # the call outlived its loop
                    return

    def _deliver(self) -> None:
        self._waking = False
        while self._done:
            future, result = self._done.popleft()
            self._busy -= 1
            if not future.cancelled():
                future.set_result(result)

    def close(self) -> None:
        for _ in range(self._started + self.lent):
            self._calls.put(None)
