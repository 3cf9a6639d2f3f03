"""The two ways to drive the run loop: blocking, from any thread, and awaited, on the caller's own loop."""

from __future__ import annotations

import asyncio
import concurrent.futures
from contextlib import closing, suppress

from evalkit import background
from evalkit.collector import collector_slowed
from evalkit.engine.loop import RunLoop
from evalkit.engine.progress import Progress
from evalkit.engine.threads import Threads
from evalkit.llm import close_idle

INTERRUPTED = "it was interrupted"


def drive(loop: RunLoop, title: str, progress: bool | None = None) -> None:
    """On an interrupt the loop has come to rest, with all that finished in its ledger, before this raises."""
    threads = Threads(lent=loop.plan.settings.concurrency == 1)
    with closing(Progress(title, len(loop.todo), progress)) as bar, closing(threads), collector_slowed():
        future = background.start(loop.work(threads, bar))
        try:
            if threads.lent:
                future.add_done_callback(lambda _: threads.close())
                threads.serve()
            while not concurrent.futures.wait([future], timeout=0.2).done:  # short waits let Ctrl-C in on Windows
                continue
            future.result()
        except KeyboardInterrupt:
            background.start(_interrupt(loop))
            with suppress(KeyboardInterrupt):
                concurrent.futures.wait([future], timeout=5)
            loop.stop_reason = INTERRUPTED
            raise


async def _interrupt(loop: RunLoop) -> None:
    loop.stop(INTERRUPTED, at_once=True)


async def adrive(loop: RunLoop, title: str, progress: bool | None = None) -> None:
    threads = Threads()
    with closing(Progress(title, len(loop.todo), progress)) as bar, closing(threads), collector_slowed():
        try:
            await loop.work(None if loop.plan.settings.concurrency == 1 else threads, bar)
        except (asyncio.CancelledError, KeyboardInterrupt):
            loop.stop(INTERRUPTED, at_once=True)
            raise
        finally:
            await close_idle()
