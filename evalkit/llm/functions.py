"""Calls a user's function that stands in for a model."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextvars
import inspect
import threading
from collections.abc import Callable
from time import monotonic
from typing import Any

from evalkit.errors import CallError
from evalkit.llm.connections import pool
from evalkit.llm.gate import TIMEOUT_S
from evalkit.llm.scope import Meter

AT_ONCE = 16


async def call_function(
    function: Callable[[Any], Any], argument: Any, meter: Meter, name: str, timeout: float | None
) -> Any:
    """Its result, sync or async. It is not tried again: what it raises is for the run to classify."""
    allowed = timeout or meter.settings.timeout or TIMEOUT_S
    gate, queued = pool().gate(id(function), AT_ONCE), monotonic()
    with gate.in_use():
        await gate.enter(meter.settings)
        meter.waited_s += monotonic() - queued
        try:
            async with asyncio.timeout(allowed) as clock:
                is_async = inspect.iscoroutinefunction(function)
                result = function(argument) if is_async else await _in_thread(function, argument)
                return await result if inspect.isawaitable(result) else result
        except TimeoutError:
            if clock.expired():
                raise TimeoutError(f"{name} gave no answer within {allowed:g} s.") from None
            raise
        finally:
            gate.leave()


def _in_thread(function: Callable[[Any], Any], argument: Any) -> asyncio.Future[Any]:
    """A daemon thread, since a pool's thread that hangs would keep the process from ending."""
    done: concurrent.futures.Future[Any] = concurrent.futures.Future()
    done.set_running_or_notify_cancel()

    def work() -> None:
        try:
            done.set_result(function(argument))
        except (StopIteration, SystemExit) as error:  # these would hang or end the event loop
            done.set_exception(CallError(f"The model function raised {error!r}."))
        except BaseException as error:
            done.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    return asyncio.wrap_future(done)
