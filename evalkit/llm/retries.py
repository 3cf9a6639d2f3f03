"""One call to a model or an application: queued, timed out, and tried again within bounds."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any, TypeVar

from evalkit.errors import InputError, Outage, Stopped
from evalkit.llm.failures import Transient
from evalkit.llm.gate import POLL_S, TIMEOUT_S, Gate
from evalkit.llm.scope import Meter, Settings

T = TypeVar("T")
ATTEMPTS = 8
COSTLY_ATTEMPTS = 5  # for timeouts, and for errors that may well be the application's own
FIRST_PAUSE_S = 0.25
LONGEST_PAUSE_S = 8.0
LONGEST_RETRY_AFTER_S = 120.0
TOTAL_WAIT_S = 600.0  # in failed attempts and pauses


def checked_timeout(timeout: float | None) -> float | None:
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise InputError(f"timeout must be a number of seconds above 0, not {timeout!r}.")
    return timeout


async def call(
    gate: Gate,
    send: Callable[[], Awaitable[T]],
    meter: Meter,
    *,
    who: str,
    timeout: float | None = None,
    on_timeout: type[Exception] = Outage,
) -> T:
    """Return what `send` does, trying again while it raises `Transient` or takes too long."""
    settings = meter.settings
    timeout = timeout or settings.timeout
    waiting_since = monotonic()
    attempts = counted = costly = timeouts = 0
    lost = 0.0
    with gate.in_use():
        while True:
            await gate.enter(settings, first=attempts > 0)
            attempts += 1
            sent = monotonic()
            meter.waited_s += sent - waiting_since
            waiting_since = sent
            try:
                async with asyncio.timeout(timeout) if timeout else _Deadline(gate, sent, 2**timeouts):
                    result = await send()
                gate.answered(sent, timeout or TIMEOUT_S)
                return result
            except (Transient, TimeoutError) as error:
                timed_out = not isinstance(error, Transient)
                late = (
                    f"no answer within {timeout or round(monotonic() - sent):g} s (raise timeout= if it needs longer)"
                )
                failure = error if isinstance(error, Transient) else Transient(late, final=on_timeout)
                down = (timed_out or failure.final is Outage) and gate.failed(
                    sent, new_call=attempts == 1, status=failure.status, timed_out=timed_out
                )
                if down:
                    gate.fail_waiting(message := f"{who} is down: {failure}. Resume the run when it is back.")
                    raise Outage(message) from None
            finally:
                gate.leave()
            timeouts += timed_out
            costly += timed_out or failure.final is not Outage
            counted += failure.status != 429  # being told to wait is bounded by time alone
            backoff = min(LONGEST_PAUSE_S, FIRST_PAUSE_S * 2 ** min(attempts - 1, 10)) * random.uniform(0.6, 1)
            pause = max(failure.retry_after, backoff / 8) if failure.retry_after is not None else backoff
            lost += monotonic() - sent + pause
            if pause > LONGEST_RETRY_AFTER_S:
                raise failure.final(f"{who} asks for a wait of {pause:.0f} s: {failure}. Resume the run later.")
            if not failure.retry or counted >= ATTEMPTS or costly >= COSTLY_ATTEMPTS or lost > TOTAL_WAIT_S:
                raise failure.final(f"{who} kept failing: {failure}.")
            await _pause(pause, settings)


class _Deadline:
    """A timeout that follows the endpoint's pace, which may become known only while the request is out."""

    def __init__(self, gate: Gate, sent: float, stretch: int) -> None:
        self._gate, self._sent, self._stretch = gate, sent, stretch
        self._timeout = asyncio.timeout(None)

    async def __aenter__(self) -> None:
        await self._timeout.__aenter__()
        self._check()

    async def __aexit__(self, *raised: Any) -> None:
        self._timer.cancel()
        await self._timeout.__aexit__(*raised)

    def _check(self) -> None:
        left = self._sent + min(TIMEOUT_S, self._gate.timeout() * self._stretch) - monotonic()
        self._timer = asyncio.get_running_loop().call_later(min(left, 1.0), self._check)
        if left <= 0:
            self._timer.cancel()
            self._timeout.reschedule(0)


async def _pause(seconds: float, settings: Settings) -> None:
    end = monotonic() + seconds
    while (left := end - monotonic()) > 0:
        if settings.stopping:
            raise Stopped
        await asyncio.sleep(min(left, 2 * POLL_S))
