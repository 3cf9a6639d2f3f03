"""How many calls may be in flight to one endpoint and model, learnt from its answers."""

from __future__ import annotations

import asyncio
import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from time import monotonic

from evalkit.errors import Outage, Stopped
from evalkit.llm.scope import Settings

FIRST_LIMIT = 4  # few enough for a server that answers one at a time
HIGHEST_LIMIT = 256
TIMEOUT_S = 300.0
SHORTEST_TIMEOUT_S = 30.0
DOWN_AFTER_S = 15.0
REFUSING_AFTER_S = 75.0  # longer than a per-minute quota takes to refill
POLL_S = 0.1  # how soon a waiting call sees that its run is stopping
_CAUTIOUS_STEP = 0.25


class Limit:
    """The limit doubles each round of answers until it meets resistance, then probes upward in growing steps."""

    def __init__(self) -> None:
        self.value: float = FIRST_LIMIT
        self._step: float = FIRST_LIMIT
        self._round: list[tuple[float, float]] = []  # when each answer's request was sent, and its latency
        self._lowered_at = -math.inf
        self._unloaded = math.inf  # the lowest mean latency of a round

    def lower(self, value: float, now: float) -> None:
        self.value = max(1, min(self.value, value))
        self._step, self._lowered_at = _CAUTIOUS_STEP, now
        self._round.clear()

    def answered(self, sent: float, now: float, *, wanted: bool, timeout: float) -> None:
        """Learn from one answer. `wanted` says that calls are waiting for a place."""
        if sent < self._lowered_at:
            return
        self._round.append((sent, now - sent))
        if len(self._round) < max(self.value, FIRST_LIMIT):
            return
        order, self._round = self._round, []
        latencies = sorted(latency for _, latency in order)
        mean = sum(latencies) / len(latencies)
        # The answers may simply have become longer, so it is measured afresh under a load too light to queue.
        overtaking = any(first[0] > second[0] for first, second in pairwise(order))
        light = self.value <= (FIRST_LIMIT if overtaking else 2)
        self._unloaded = mean if light else min(self._unloaded, mean)
        # Long answers raise the mean, but only a queue at the server also delays the quick ones.
        if latencies[len(latencies) // 8] > 1.5 * self._unloaded + 0.05:
            self.lower(self.value / 2, now)
        elif wanted:
            safe = self.value * timeout / 3 / max(mean, 0.001)  # even if the server answers one at a time
            grown = self.value + min(self._step, self.value)
            no_queue = latencies[len(latencies) // 2] < 1.5 * latencies[len(latencies) // 8]
            if no_queue and mean < 1.3 * self._unloaded and self._lowered_at == -math.inf:
                grown = 4 * self.value  # nothing suggests a limit yet, so it may rise twice as fast
            self.value = max(self.value, min(grown, safe, HIGHEST_LIMIT))
            self._step = min(2 * self._step, HIGHEST_LIMIT)


class Gate:
    """A queue in front of one endpoint and model. It also notices when that endpoint is down."""

    def __init__(self, fixed: int | None = None) -> None:
        self.limit = Limit()
        self.fixed = fixed
        self.in_flight = 0
        self.calls = 0  # queued, in flight or pausing
        self.used_at = monotonic()
        self._waiting: deque[tuple[asyncio.Future[None], Settings]] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._not_before = 0.0
        self._answers = 0
        self._slowest = 0.0
        self._answered_at = -math.inf
        self._failing_since = math.inf
        self._failing_calls = 0

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self.calls += 1
        try:
            yield
        finally:
            self.calls -= 1
            self.used_at = max(monotonic(), self._not_before)

    async def enter(self, settings: Settings, *, first: bool = False) -> None:
        """Wait for a place, and give it back with `leave`. A retry goes `first`."""
        if settings.stopping:
            raise Stopped
        if not self._waiting and self._take(settings):
            return
        turn = asyncio.get_running_loop().create_future()
        (self._waiting.appendleft if first else self._waiting.append)((turn, settings))
        self._watch()
        try:
            await turn
            if settings.stopping:
                raise Stopped
        except BaseException:
            if turn.done() and not turn.cancelled() and turn.exception() is None:
                self.leave()
            raise

    def leave(self) -> None:
        self.in_flight -= 1
        self._admit()

    def timeout(self) -> float:
        """Once the endpoint's pace is known, a request that takes far longer than any other has been lost."""
        return TIMEOUT_S if self._answers < 20 else min(TIMEOUT_S, max(SHORTEST_TIMEOUT_S, 10 * self._slowest))

    def answered(self, sent: float, timeout: float) -> None:
        now = self._answered_at = monotonic()
        self._answers += 1
        self._slowest = max(self._slowest, now - sent)
        self._failing_since, self._failing_calls = math.inf, 0
        self.limit.answered(sent, now, wanted=bool(self._waiting), timeout=timeout)

    def failed(self, sent: float, *, new_call: bool, status: int | None, timed_out: bool) -> bool:
        """Learn from a failed attempt, and say whether the endpoint is down."""
        now = monotonic()
        if status in (429, 503, 529):
            self.limit.lower(self.in_flight - 1, now)  # what it holds now is what it takes
        if sent < self._answered_at:  # others were answered meanwhile
            return False
        self._failing_since = min(self._failing_since, sent)
        self._failing_calls += new_call
        if timed_out:
            self.limit.lower(self.in_flight / 2, now)
        if status == 429 and self.in_flight == 1:  # even one at a time is too many, so space them out
            self._not_before = max(self._not_before, now + min(1.0, (now - self._failing_since) / 2))
        patience = max(REFUSING_AFTER_S if status == 429 else DOWN_AFTER_S, 2 * self._slowest)
        return self._failing_calls >= 3 and now - self._failing_since > patience

    def fail_waiting(self, message: str) -> None:
        self._not_before = 0.0
        while self._waiting:
            turn, _ = self._waiting.popleft()
            if not turn.done():
                turn.set_exception(Outage(message))

    def _take(self, settings: Settings) -> bool:
        now = monotonic()
        if self.in_flight >= int(settings.concurrency or self.fixed or self.limit.value) or now < self._not_before:
            return False
        if settings.rpm:
            self._not_before = now + 60 / settings.rpm
        self.in_flight += 1
        return True

    def _admit(self) -> None:
        while self._waiting:
            turn, settings = self._waiting[0]
            if not turn.done():
                if not self._take(settings):
                    return self._watch()
                turn.set_result(None)
            self._waiting.popleft()
        return None

    def _watch(self) -> None:
        loop = asyncio.get_running_loop()
        pause = self._not_before - monotonic()
        when = loop.time() + (pause if 0 < pause < POLL_S else POLL_S)
        if self._timer is None or when < self._timer.when() - 0.001:
            if self._timer:
                self._timer.cancel()
            self._timer = loop.call_at(when, self._tick)

    def _tick(self) -> None:
        self._timer = None
        for turn, settings in self._waiting:
            if settings.stopping and not turn.done():
                turn.set_exception(Stopped())
        self._admit()
