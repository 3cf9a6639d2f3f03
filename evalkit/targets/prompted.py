"""`chat`: a model with a prompt, as a target."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

from evalkit.errors import CallError
from evalkit.llm import Model, Reply, as_model
from evalkit.llm.scope import current_meter
from evalkit.records import Case, Output, Spec, as_text, described, is_conversation
from evalkit.targets.templates import Source, Template, check_unchanged, fields_of, read_prompt

_PLACEHOLDER = re.compile(r"\{\{-?\s*(\w+)|\{%-?\s*(?:if|for\s.*?\sin)\s+(\w+)")


def chat(
    model: str | Model | Callable[..., Any],
    *,
    system: Source | None = None,
    prompt: Source | None = None,
    **params: Any,
) -> Callable[..., Awaitable[Output]]:
    """A target that asks a model. `system` and `prompt` are text or a `Path`; `params` are those of `ek.model`.

    `prompt` is a Jinja template such as `"Q: {{ input }}"`; one that names no field is followed by the input. In a
    conversation it shapes the last message. `system` is sent as written, unless it names a field of the case.
    """
    asked = as_model(model, **params)
    system_text, system_file = read_prompt(system)
    prompt_text, prompt_file = read_prompt(prompt)
    template = Template(prompt_text, (*prompt_file, "the prompt")[0]) if prompt_text else None
    system_names = {name for names in _PLACEHOLDER.findall(system_text or "") for name in names if name}
    system_template = cache(lambda: Template(system_text or "", (*system_file, "the system prompt")[0]))

    async def target(input: Any, case: Case | None = None) -> Output:
        *earlier, last = input if is_conversation(input) else [{"role": "user", "content": as_text(input)}]
        latest = last.get("content") if is_conversation(input) else input
        fields = fields_of(latest, case) if template or system_names else {}
        if template:
            text = template.render(fields)
            last = {**last, "content": text if template.names else f"{text}\n\n{as_text(latest)}"}
        if system_text:
            text = system_text if system_names.isdisjoint(fields) else system_template().render(fields)
            earlier.insert(0, {"role": "system", "content": text})
        return await asked.complete([*earlier, last], read=_output, cache=current_meter().settings.cache_target)

    def check() -> None:
        asked.check()
        check_unchanged("chat", (system_text, system_file), (prompt_text, prompt_file))

    config = {"model": asked.identity, "system": system_text, "prompt": prompt_text}
    files = system_file + prompt_file
    spec = Spec("chat", config, mode="paced", check=check, files=files, parts={"model": asked})
    return described(target, asked.name, spec)


def _output(reply: Reply) -> Output:
    text = _without_reasoning(reply.text) or reply.refusal or ""
    if reply.finish_reason == "length" and not text.strip() and not reply.tool_calls:
        raise CallError("The model reached its token limit before it answered. Raise max_completion_tokens=.")
    return Output(text, tool_calls=reply.tool_calls)


def _without_reasoning(text: str) -> str:
    """Local servers put a model's reasoning before its answer, some without the opening tag."""
    reasoning, closed, answer = text.partition("</think>")
    if reasoning.lstrip().startswith("<think>") or (closed and "<think>" not in reasoning):
        return answer.lstrip()
    return text
