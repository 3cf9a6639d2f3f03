"""The HTTP clients and gates of each event loop, made on first use and closed without noise."""

from __future__ import annotations

import asyncio
import atexit
import os
from collections.abc import AsyncGenerator, Hashable
from time import monotonic
from typing import TYPE_CHECKING

from evalkit.collector import collector_paused
from evalkit.llm.gate import Gate
from evalkit.llm.scope import current_meter

if TYPE_CHECKING:
    import aiohttp
    import httpx2

CONNECT_TIMEOUT_S = 10.0
FORGET_AFTER_S = 5.0  # an idle gate starts afresh: the next run may ask for something quite different
_pools: dict[asyncio.AbstractEventLoop, Pool] = {}


class Pool:
    def __init__(self) -> None:
        self.gates: dict[Hashable, Gate] = {}
        self.pid = os.getpid()
        self._sdk: httpx2.AsyncClient | None = None
        self._headers: dict[str, str] = {}
        self._session: aiohttp.ClientSession | None = None
        # `asyncio.run` finishes open async generators before it closes its loop. No other hook tells of that moment.
        self._lifetime = self._live()
        next(self._lifetime.asend(None).__await__(), None)

    async def _live(self) -> AsyncGenerator[None, None]:
        try:
            yield
        finally:
            _pools.pop(asyncio.get_running_loop(), None)
            await self.close()

    def gate(self, key: Hashable, fixed: int | None = None) -> Gate:
        gate = self.gates.get(key)
        if gate is None or (not gate.calls and monotonic() - gate.used_at > FORGET_AFTER_S):
            gate = self.gates[key] = Gate(fixed)
        return gate

    def sdk(self) -> tuple[httpx2.AsyncClient, dict[str, str]]:
        """The openai package's HTTP client and its usual headers. Each request brings its own address and key.

        Requests skip `AsyncOpenAI.post`, which works these headers out afresh each time and so doubles the CPU time.
        """
        if self._sdk is None:
            began = monotonic()
            with collector_paused():  # it defines thousands of classes
                import openai

            timeout = openai.Timeout(None, connect=CONNECT_TIMEOUT_S)
            # A redirect would carry the key along.
            self._sdk = openai.DefaultAioHttpClient(timeout=timeout, follow_redirects=False)
            usual = openai.AsyncOpenAI(api_key="none", http_client=self._sdk).default_headers
            wanted = {name.lower(): value for name, value in usual.items() if isinstance(value, str)}
            self._headers = {name: value for name, value in wanted.items() if not name.startswith("x-stainless")}
            current_meter().waited_s += monotonic() - began  # not the first case's latency
        return self._sdk, self._headers

    def session(self) -> aiohttp.ClientSession:
        """The client for users' applications. It keeps no cookies, so no case can lean on another's session."""
        if self._session is None:
            began = monotonic()
            import aiohttp

            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT_S),
            )
            current_meter().waited_s += monotonic() - began
        return self._session

    async def close(self) -> None:
        sdk, session, self._sdk, self._session = self._sdk, self._session, None, None
        if sdk is not None:
            await sdk.aclose()
        if session is not None:
            await session.close()


def pool() -> Pool:
    loop = asyncio.get_running_loop()
    if loop not in _pools:
        atexit.unregister(_close_at_exit)
        atexit.register(_close_at_exit)
        _pools[loop] = Pool()
    return _pools[loop]


async def close_idle() -> None:
    """Close this loop's HTTP clients, unless a call is under way. The next call opens new ones."""
    found = _pools.get(asyncio.get_running_loop())
    if found and not any(gate.calls for gate in found.gates.values()):
        await found.close()


def _close_at_exit() -> None:
    import concurrent.futures

    running = [(loop, found) for loop, found in _pools.items() if loop.is_running() and found.pid == os.getpid()]
    concurrent.futures.wait([asyncio.run_coroutine_threadsafe(found.close(), loop) for loop, found in running], 1)
