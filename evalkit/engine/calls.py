"""The one place where a target or a grader is called, timed, and its failure caught."""

from __future__ import annotations

import asyncio
import inspect
import re
import traceback
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

from evalkit.engine.callees import Callee
from evalkit.engine.threads import Threads
from evalkit.errors import EvalkitError, InputError, Stopped
from evalkit.llm.scope import METER, Meter
from evalkit.store.tables import PRUNED

PLAIN_CONCURRENCY = 16
PLAIN_TIMEOUT_S = 600.0


@dataclass(slots=True)
class Outcome:
    value: Any
    error: BaseException | None
    seconds: float


def timed(call: Callable[[], Any]) -> Outcome:
    start = perf_counter()
    try:
        return Outcome(call(), None, perf_counter() - start)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # sys.exit() in one case's code must not end the others
        return Outcome(None, error, perf_counter() - start)


class Caller:
    """Calls one function, with no more calls in flight than it should get. `threads=None` calls it on the loop."""

    def __init__(self, callee: Callee, concurrency: int | None, threads: Threads | None, executor: Executor | None):
        self.callee = callee
        self._threads = threads
        self._plain = callee.spec.mode == "plain"
        self._workers = None
        # `chat` and `http` only wait on a server, and their limits must hold for the whole run, so they stay here.
        if executor is not None and self._plain:
            from evalkit.engine.executors import Workers

            self._workers = Workers(executor, callee.function)
        self.room = concurrency or (self._workers.room if self._workers else PLAIN_CONCURRENCY)
        self._slots = asyncio.Semaphore(self.room)

    async def __call__(self, fields: dict[str, Any], meter: Meter) -> Outcome:
        if fields.get("input") == PRUNED:
            raise InputError("A run that this needs was pruned, so its cases have no text to call with. Run it again.")
        positional, named = self.callee.arguments(fields)
        call = partial(self.callee.function, *positional, **named)
        METER.set(meter)
        if not self._plain:
            outcome = await settled(timed(call))
        else:
            limit = self.callee.spec.parts.get("timeout") or meter.settings.timeout or PLAIN_TIMEOUT_S
            async with self._slots:
                if meter.settings.stopping:
                    raise Stopped
                workers = self._workers
                outcome = await (
                    workers.call(positional, named, meter, limit) if workers else self._limited(call, limit)
                )
            if outcome.seconds - meter.waited_s > limit:
                late = TimeoutError(f"No answer within {limit:g} s. If it needs longer, raise timeout.")
                outcome = Outcome(None, late, outcome.seconds)
        if isinstance(outcome.error, Stopped):
            raise Stopped
        return outcome

    async def _limited(self, call: Callable[[], Any], limit: float) -> Outcome:
        if self._threads and self._threads.lent and not self.callee.is_async:
            return await settled(await self._threads.submit(partial(timed, call)))
        try:
            async with asyncio.timeout(limit):
                if self.callee.is_async or not self._threads:
                    return await settled(timed(call))
                return await settled(await self._threads.submit(partial(timed, call)))
        except TimeoutError:
            return Outcome(None, None, float("inf"))


async def settled(outcome: Outcome) -> Outcome:
    """The outcome of what a call returned, if that is something to await."""
    if isinstance(outcome.value, str) or not inspect.isawaitable(outcome.value):
        return outcome
    start = perf_counter() - outcome.seconds
    try:
        return Outcome(await outcome.value, None, perf_counter() - start)
    except BaseException as error:
        task = asyncio.current_task()
        if isinstance(error, KeyboardInterrupt | GeneratorExit) or (task and task.cancelling()):
            raise
        return Outcome(None, error, perf_counter() - start)


def explain(error: BaseException) -> str:
    """The failure in a line, with the place in the user's own code where there is one."""
    if isinstance(error, EvalkitError):
        return str(error)
    package = str(Path(__file__).parent.parent)
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    own = [(file, line) for file, line in frames if not file.startswith(package) and "/lib/python" not in file]
    where = f" ({Path(own[-1][0]).name}, line {own[-1][1]})" if own and "ipykernel_" not in own[-1][0] else ""
    where = where.replace("<dynamic-code>, ", "")  # a copy that was sent to a worker has lost its file's name
    return f"{type(error).__name__}: {error}"[:2000].removesuffix(": ") + where + _cure(error)


def _cure(error: BaseException) -> str:
    """For failures that come of how evalkit calls a function, and not of the case."""
    if "same thread" in str(error):
        return " Calls run on several threads: concurrency=1 keeps them on yours."
    if re.search("different (event )?loop|Event loop is closed", str(error)):
        return " The client belongs to another event loop: use it with `run` alone or with `await arun` alone."
    return ""
