"""Calls a target on the user's executor. Only plain data comes back, and a fault of the executor blames no case."""

from __future__ import annotations

import asyncio
import concurrent.futures as futures
import contextvars
import inspect
import io
import json
import pickle
import secrets
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, replace
from functools import cache, lru_cache, partial
from time import monotonic
from types import SimpleNamespace
from typing import Any

from evalkit import background
from evalkit.engine.calls import PLAIN_CONCURRENCY, Outcome, explain, settled, timed
from evalkit.errors import AccessError, CallError, EvalkitError, Filtered, InputError, Outage, Stopped
from evalkit.llm.failures import classify
from evalkit.llm.scope import METER, Meter
from evalkit.records import Output, to_json
from evalkit.redaction import redact, redact_error, remember_environment

STALL_S = 600.0  # beyond the limit for one call, with no answer to any
LATE = Outcome(None, None, float("inf"))


class WorkerTimeout(EvalkitError):
    """`classify` knows it by its name."""


class Refused(EvalkitError):
    """The user's own client was refused, which unlike an `AccessError` may concern one case alone."""

    response = SimpleNamespace(status_code=401)


_ERRORS = {"crash": CallError, "outage": Outage, "filtered": Filtered, "timeout": WorkerTimeout, "access": Refused}


class Workers:
    """`room` is how many calls keep them all busy: one at work on each, and one on its way."""

    def __init__(self, executor: Any, function: Callable[..., Any]) -> None:
        self._dask = executor if hasattr(executor, "get_executor") else None
        self._executor = executor.get_executor(pure=False) if self._dask else executor  # repeats are not one task
        if isinstance(executor, type) or not hasattr(self._executor, "submit"):
            raise InputError(f"executor takes a concurrent.futures executor or a Dask Client, not {executor!r:.60}.")
        size = executor.scheduler_info().get("total_threads") if self._dask else getattr(executor, "_max_workers", 0)
        self.room = 2 * size if size else PLAIN_CONCURRENCY
        self._near = isinstance(executor, futures.ThreadPoolExecutor)
        self._function = function if self._near else (secrets.token_hex(8), *_pickles(function, executor))
        self._heard = monotonic()

    async def call(self, positional: list[Any], named: dict[str, Any], meter: Meter, limit: float) -> Outcome:
        ended, loop, began = asyncio.Event(), asyncio.get_running_loop(), None
        try:
            future = self._executor.submit(partial(_work, self._function, positional, named, meter, limit))
        except Exception as error:
            raise _broken(error) from None
        future.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(ended.set))
        try:
            while not future.done():
                # Dask cannot say whether a call has begun, and one that has is paid for.
                if meter.settings.stopping and not self._dask and future.cancel():
                    raise Stopped
                began = began or (monotonic() if self._near and future.running() else None)
                if began and monotonic() - began - meter.waited_s > limit:
                    return LATE
                if monotonic() - self._heard > limit + STALL_S or (self._dask and self._dask.status == "closed"):
                    raise _broken("It no longer answers")
                with suppress(TimeoutError):
                    await asyncio.wait_for(ended.wait(), 0.2)
        finally:
            future.cancel()
        self._heard = monotonic()
        failure = "It cancelled a call" if future.cancelled() else future.exception()
        if type(failure).__name__ == "KilledWorker":  # Dask has tried several, and the cluster goes on
            return Outcome(None, Outage("Every worker that took this case died. See the cluster's logs."), 0.0)
        if failure:
            raise failure if isinstance(failure, InputError) else _broken(failure)
        outcome, used = future.result()
        for name in (field.name for field in fields(Meter) if field.name != "settings"):
            setattr(meter, name, getattr(used, name))
        return outcome


def _broken(why: object) -> Outage:
    said = f"{type(why).__name__}: {why}" if isinstance(why, BaseException) else str(why)
    cure = "Start it again, with evalkit installed on its workers."
    return Outage(f"The executor failed, which says nothing about the target. {said.rstrip('.')}. {cure}")


def _pickles(function: Any, executor: Any) -> list[bytes]:
    """A script's pool has the script's functions, with what its initializer set up. Other workers are sent a copy."""
    import cloudpickle

    class Copier(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            # A cached function goes by name alone, and a worker knows no notebook's names.
            if isinstance(value, type(_load)) and (value.__module__ == "__main__" or "<" in value.__qualname__):
                return cache, (value.__wrapped__,)
            return super().reducer_override(value)

    is_script = hasattr(sys.modules["__main__"], "__file__") and isinstance(executor, futures.ProcessPoolExecutor)
    made = []
    for pickler in (pickle.Pickler, Copier) if is_script else (Copier,):
        file = io.BytesIO()
        failure = timed(partial(pickler(file).dump, function)).error
        if not failure:
            made.append(file.getvalue())
    if not made:
        cure = "Make its clients and locks inside it, or in a function under @functools.cache that it calls."
        raise InputError(f"The target cannot be sent to the executor's workers: {failure}. {cure}")
    return made


@lru_cache(maxsize=2)
def _load(run: str, *pickles: bytes) -> Any:
    """Once for each run, so that what the target has loaded lasts from case to case."""
    remember_environment()
    if threading.current_thread().name == "evalkit-loop":  # a forked worker is a copy of the thread that made it
        threading.current_thread().name = "evalkit-worker"
    for content in pickles:
        if not (loaded := timed(partial(pickle.loads, content))).error:
            return loaded.value
    raise InputError(f"A worker cannot load the target: {loaded.error!r}. Install its code and packages there.")


def _work(sent: Any, positional: list[Any], named: dict[str, Any], meter: Meter, limit: float) -> tuple[Outcome, Meter]:
    function = sent if callable(sent) else _load(*sent)

    def call() -> Outcome:
        METER.set(meter)
        outcome = timed(partial(function, *positional, **named))
        if inspect.isawaitable(outcome.value):
            return background.wait(_awaited(outcome, limit))
        return outcome

    if callable(sent):
        return contextvars.copy_context().run(call), meter
    outcome = _within(limit, call)
    if not outcome.error:
        plain = timed(partial(_plain, outcome.value))
        outcome = replace(plain, seconds=outcome.seconds)
    if (error := outcome.error) and not isinstance(error, Stopped):
        kind = AccessError if isinstance(error, AccessError) else _ERRORS[classify(error)]
        outcome = Outcome(None, kind(redact_error(explain(error))), outcome.seconds)
    return outcome, meter


async def _awaited(outcome: Outcome, limit: float) -> Outcome:
    with suppress(TimeoutError):
        return await asyncio.wait_for(settled(outcome), limit)
    return LATE


def _plain(value: Any) -> Output:
    output = value if isinstance(value, Output) else Output(value)
    if inspect.isgenerator(output.value) or inspect.isasyncgen(output.value):
        raise CallError("The target returned a stream. Join it and return the whole answer.")
    return Output(*json.loads(redact(to_json([getattr(output, field.name) for field in fields(Output)]).decode())))


def _within(limit: float, call: Callable[[], Outcome]) -> Outcome:
    """The worker keeps the time, since only it knows when the call left the queue."""
    if threading.current_thread() is threading.main_thread() and hasattr(signal, "setitimer"):
        before = signal.signal(signal.SIGALRM, lambda *_: sys.exit())  # which `except Exception` lets through
        signal.setitimer(signal.ITIMER_REAL, limit)
        try:
            outcome = call()
            return outcome if signal.getitimer(signal.ITIMER_REAL)[0] else LATE
        except SystemExit:
            return LATE
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, before)
    state = getattr(sys.modules.get("distributed.worker"), "thread_state", SimpleNamespace())  # for get_worker()
    own, outcomes = dict(vars(state)), [LATE]

    def serve() -> None:
        vars(state).update(own)
        outcomes.append(call())

    thread = threading.Thread(target=contextvars.copy_context().run, args=[serve], daemon=True)
    thread.start()
    thread.join(limit)
    return outcomes[-1]
