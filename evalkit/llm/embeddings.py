"""Gathers the texts that concurrent callers want embedded into few requests."""

from __future__ import annotations

import asyncio
import base64
from array import array
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from evalkit.errors import CallError
from evalkit.llm import cache
from evalkit.llm.costs import Charge
from evalkit.llm.endpoints import Rejected
from evalkit.llm.scope import METER, Meter, current_meter

Send = Callable[[list[str], Meter], Awaitable[tuple[list[bytes], Charge]]]
BATCH_TEXTS = 256
BATCH_BYTES = 300_000  # OpenAI's limit in tokens, and no token is shorter than a byte
GATHER_S = 0.01
_gathering: dict[Any, Batch] = {}
_sending: set[asyncio.Task[None]] = set()


class Batch:
    def __init__(self, place: Any, send: Send, scope: Any, meter: Meter) -> None:
        self.texts: dict[str, asyncio.Future[Any]] = {}
        self.size = 0
        self._send, self._scope, self._meter = send, scope, Meter(meter.settings)
        task = asyncio.create_task(self._gather(place))
        _sending.add(task)
        task.add_done_callback(_sending.discard)

    async def _gather(self, place: Any) -> None:
        try:
            await asyncio.sleep(GATHER_S)
        finally:
            if _gathering.get(place) is self:
                del _gathering[place]
        await self._embed(list(self.texts))

    async def _embed(self, texts: list[str]) -> None:
        try:
            vectors, charge = await self._send(texts, self._meter)
        except BaseException as error:
            if isinstance(error, Rejected) and len(texts) > 1:  # a lower limit, or one text that is too long
                await asyncio.gather(self._embed(texts[::2]), self._embed(texts[1::2]))
                return
            for text in texts:
                self.texts[text].set_result(error)
            return
        total = sum(map(len, texts))
        for text, vector in zip(texts, vectors, strict=True):
            share = len(text) / total
            tokens, cost = charge.input_tokens, charge.cost_usd
            part = replace(charge, input_tokens=tokens and round(tokens * share), cost_usd=cost and cost * share)
            if folder := self._meter.settings.cache_dir:
                cache.keep(folder, cache.key_of(self._scope, text), vector, part)
            self.texts[text].set_result((vector, part))


async def embed(texts: Sequence[str], send: Send, scope: Any) -> list[list[float]]:
    """One vector for each text. `scope` tells this model's cached vectors from any other's."""
    meter = current_meter()
    folder = meter.settings.cache_dir
    place = asyncio.get_running_loop(), send, METER.get() and id(meter.settings)
    texts = [text or " " for text in texts]  # providers refuse an empty text
    vectors: dict[str, bytes] = {}
    waiting = []
    for text in dict.fromkeys(texts):
        if folder and (found := cache.lookup(folder, cache.key_of(scope, text))):
            vectors[text] = found[0]
            cache.count_replay(meter, *found[1:])
            continue
        batch, size = _gathering.get(place), len(text.encode(errors="replace"))
        pays = batch is None or text not in batch.texts
        if batch is None or (pays and (len(batch.texts) >= BATCH_TEXTS or batch.size + size > BATCH_BYTES)):
            batch = _gathering[place] = Batch(place, send, scope, meter)
        if pays:
            batch.texts[text] = asyncio.get_running_loop().create_future()
            batch.size += size
        waiting.append((text, batch.texts[text], pays))
    results = [await asyncio.shield(future) for _, future, _ in waiting]
    for (text, _, pays), result in zip(waiting, results, strict=True):
        if not isinstance(result, BaseException):
            vectors[text] = result[0]
            if pays:
                result[1].add_to(meter)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return [array("f", vectors[text]).tolist() for text in texts]


def read_vectors(answer: dict[str, Any], count: int, who: str) -> list[bytes]:
    try:
        by_index = {item.get("index", place): item["embedding"] for place, item in enumerate(answer["data"])}
        vectors = [by_index[index] for index in range(count)]
        return [base64.b64decode(v) if isinstance(v, str) else array("f", v).tobytes() for v in vectors]
    except (LookupError, TypeError, AttributeError, ValueError):
        raise CallError(f"{who} did not give one vector for each text. Is it an embedding model?") from None
