"""Tokens and their price: the user's own, else from the table bundled with genai-prices. Nothing is fetched."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any

from evalkit.llm.endpoints import Endpoint
from evalkit.llm.scope import Meter

# Only their makers sell these, so behind a gateway they still have a list price. Open weights may be running for free.
_CLOSED_MODEL = re.compile(r"gpt-(?!oss)|chatgpt-|o\d|text-embedding-(3|ada)|claude-|gemini-")


@dataclass(frozen=True, slots=True)
class Charge:
    """What one call used. None is unknown."""

    model: str | None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None

    def add_to(self, meter: Meter) -> None:
        meter.calls += 1
        meter.model = self.model
        meter.unpriced += self.cost_usd is None
        meter.cost_usd += self.cost_usd or 0.0
        if self.input_tokens is not None:
            meter.input_tokens = (meter.input_tokens or 0) + self.input_tokens
        if self.output_tokens is not None:
            meter.output_tokens = (meter.output_tokens or 0) + self.output_tokens


def charge(answer: dict[str, Any], endpoint: Endpoint, prices: tuple[float, float] | None) -> Charge:
    # A deployment's name says nothing about its model.
    name = str(answer.get("model") or ("" if endpoint.azure else endpoint.model))
    usage = answer.get("usage")
    asked = _count(usage, "prompt_tokens")
    written = 0 if "data" in answer else _count(usage, "completion_tokens")
    cost = None
    if asked is not None and written is not None:
        if prices:
            cost = (asked * prices[0] + written * prices[1]) / 1e6
        elif price := _listing(name, endpoint.url, endpoint.azure):
            details = answer["usage"].get("prompt_tokens_details")
            cached = _count(details, "cached_tokens") or 0, _count(details, "cache_write_tokens") or 0
            cost = price(asked, written, *cached)
    return Charge(name or endpoint.model, asked, written, cost)


def _count(usage: Any, key: str) -> int | None:
    value = usage.get(key) if isinstance(usage, dict) else None
    return value if isinstance(value, int) and value >= 0 else None


@lru_cache(maxsize=256)
def _listing(name: str, url: str, azure: bool) -> Callable[[int, int, int, int], float | None] | None:
    """The function from input, output, cache-read and cache-write tokens to dollars, if the model is listed."""
    from genai_prices import Usage, calc_price
    from genai_prices.types import ModelPrice

    where: list[dict[str, Any]] = [{"provider_id": "azure"} if azure else {"provider_api_url": url}]
    if _CLOSED_MODEL.match(name):
        where += [{"provider_id": "openai"}, {}]
    for provider in where:
        with suppress(LookupError):
            listed = calc_price(Usage(input_tokens=0), name, **provider)
            break
    else:
        return None
    # The library's general sum costs a quarter of a whole call's CPU, so the usual flat price is multiplied here.
    rates = listed.model_price.input_mtok, listed.model_price.output_mtok
    timeless = isinstance(listed.model.prices, ModelPrice) and not listed.total_price
    flat = [float(rate) / 1e6 for rate in rates if timeless and isinstance(rate, Decimal)]

    def price(asked: int, written: int, cache_read: int, cache_write: int) -> float | None:
        tokens = {"input_tokens": asked, "output_tokens": written}
        if cache_read or cache_write:
            tokens |= {"cache_read_tokens": cache_read, "cache_write_tokens": cache_write}
        elif len(flat) == 2:
            return asked * flat[0] + written * flat[1]
        try:
            return float(listed.model.calc_price(Usage(**tokens), listed.provider).total_price)
        except ValueError:  # counts that contradict one another
            return None

    return price
