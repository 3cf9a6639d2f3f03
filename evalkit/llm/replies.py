"""Reads a provider's answer, in which any part may be missing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import orjson

from evalkit.errors import CallError, Filtered


@dataclass(frozen=True, slots=True)
class Reply:
    """A model's reply. `tool_calls` is a list of `{"name", "arguments"}`, or None."""

    text: str
    finish_reason: str | None = None
    refusal: str | None = None
    tool_calls: list[dict[str, Any]] | None = None


def read_reply(answer: dict[str, Any], who: str) -> Reply:
    try:
        choice = answer["choices"][0]
        if choice.get("finish_reason") == "content_filter":
            raise Filtered(f"The content filter of {who} withheld the answer.")
        message = choice["message"]
        text = message.get("content") or ""
        if isinstance(text, list):
            text = "".join(part["text"] for part in text if part.get("type") == "text")
        calls = [call.get("function") or call["custom"] for call in message.get("tool_calls") or ()]
        if message.get("function_call"):
            calls.append(message["function_call"])
        tools = [_tool_call(call) for call in calls]
        return Reply(str(text), choice.get("finish_reason"), message.get("refusal") or None, tools or None)
    except (LookupError, TypeError, AttributeError):
        raise CallError(f"{who} answered without a message. Is it a chat model?") from None


def _tool_call(call: dict[str, Any]) -> dict[str, Any]:
    arguments: Any = call.get("arguments") or call.get("input") or {}
    try:
        return {"name": call["name"], "arguments": orjson.loads(arguments)}
    except orjson.JSONDecodeError:  # already parsed, or broken: then a grader should see what the model wrote
        return {"name": call["name"], "arguments": arguments}
