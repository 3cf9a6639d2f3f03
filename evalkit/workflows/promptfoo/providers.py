"""promptfoo's providers, made from evalkit's own targets."""

from __future__ import annotations

import asyncio
import json
import operator
import re
import shlex
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from evalkit.datasets.documents import parse_document
from evalkit.datasets.promptfoo import Promptfoo, each_text, public
from evalkit.datasets.tables import Row
from evalkit.errors import CallError, InputError
from evalkit.fingerprints import function_fingerprint
from evalkit.graders.reading import from_cell
from evalkit.importing import import_function
from evalkit.llm import Model, model
from evalkit.llm.endpoints import OPENAI_URL, public_url
from evalkit.llm.functions import call_function
from evalkit.llm.scope import current_meter
from evalkit.records import Case, Output, Spec, as_text, described, is_conversation, spec_of
from evalkit.redaction import redact_error, remember_environment
from evalkit.targets import chat, http, shell
from evalkit.targets.limits import without_secrets
from evalkit.workflows.promptfoo.prompts import Prompt, Unsupported, fill, names_in, variables_of

Send = Callable[[Any, Row], Awaitable[Any]]  # takes the prompt and the test's variables
ADDRESSES = {"openai": OPENAI_URL, "azure": None, "deepseek": "https://api.deepseek.com/v1"}
ADDRESSES |= {"groq": "https://api.groq.com/openai/v1", "mistral": "https://api.mistral.ai/v1"}
ADDRESSES |= {"openrouter": "https://openrouter.ai/api/v1"}
_SENT = re.compile(
    r"temperature|top_p|seed|stop|max_(completion_)?tokens|\w+_penalty|response_format|reasoning_effort|verbosity"
    r"|tools|tool_choice|functions|function_call|user|service_tier|dimensions|headers"
)
_READ = re.compile(r"api(Key(Envar|Required)?|Host|BaseUrl|Version)|passthrough|maxRetries|isReasoningModel")
_CHAT = rf"({'|'.join(ADDRESSES)})(?:openai)?:(?:(?:chat|embeddings?):)?(.+)"
_OTHER_API = r"\w+:(responses|completion|assistant|image|realtime|agents?|moderation|transcription|foundry-agent):"


def read_provider(source: Promptfoo, entry: Any) -> Row:
    """As `{id, label, config}`, from that, from an id alone, or from Azure's settings written flat."""
    env = {"env": source.environment(keys=True)}
    entry = each_text(entry, lambda text: re.sub(r"\{\{\s*env\b.*?\}\}", lambda found: fill(found[0], env), text))
    entry = entry if isinstance(entry, dict) else {"id": entry}
    if len(entry) == 1 and isinstance(options := next(iter(entry.values())), dict):  # {its id: {config: ...}}
        entry = {"label": options.get("id"), **options, "id": next(iter(entry))}
    if not isinstance(entry.get("id"), str) or not isinstance(config := entry.get("config") or {}, dict):
        raise InputError(f"{source.path}: {public(entry)!r} is no provider. Write {{id: ..., config: {{...}}}}.")
    if str(entry.get("provider")).startswith("azure"):
        config = {key: value for key, value in entry.items() if _READ.fullmatch(key) or _SENT.fullmatch(key)} | config
        entry = {"label": entry["id"], **entry, "id": f"azure:{entry.get('deployment') or entry.get('model')}"}
    if named := re.fullmatch(r"\$\{?(\w+)\}?", as_text(config.get("apiKey"))):
        config = config | {"apiKey": None, "apiKeyEnvar": named[1]}
    remember_environment()
    without_secrets([config, source.config.get("env")])
    label = as_text(entry.get("label")) or redact_error(entry["id"].partition("?")[0])
    if odd := sorted(entry.keys() & {"transform", "env"}):
        raise Unsupported(f"the provider {label}, for its {odd[0]}")
    return entry | {"label": label, "config": source.inlined(config)}


def model_of(source: Promptfoo, provider: Row) -> Model:
    """The key is always given, so that no vendor's can fall to another."""
    config, label, env = provider["config"], provider["label"], source.environment(keys=True)
    if not (parts := re.fullmatch(_CHAT, provider["id"])) or re.match(_OTHER_API, provider["id"]):
        raise Unsupported(f"the provider {label} (write a compatible server as openai:chat:MODEL, with apiBaseUrl)")
    if odd := [key for key in config if not _SENT.fullmatch(key) and not _READ.fullmatch(key)]:
        raise Unsupported(f"the provider {label}, for its setting {odd[0]}")
    (vendor, name), azure = parts.groups(), parts[1] == "azure"
    own = {m[1]: v for k, v in env.items() if v and (m := re.fullmatch(f"{vendor.upper()}_(?:OPENAI_)?(.+)", k))}

    def address(host: Any, base: Any) -> Any:
        if not host:
            return base
        return (host if "://" in host else f"https://{host}") + ("" if azure else "/v1")

    usual = address(own.get("API_HOST"), own.get("API_BASE_URL") or own.get("BASE_URL") or ADDRESSES[vendor])
    url, key_name = address(config.get("apiHost"), config.get("apiBaseUrl")) or usual, config.get("apiKeyEnvar")
    key = config.get("apiKey") or (env.get(key_name) if key_name else own.get("API_KEY"))
    elsewhere = vendor == "openai" and urlsplit(url).netloc not in (urlsplit(usual).netloc, "api.openai.com")
    if elsewhere and key and not (config.get("apiKey") or key_name):
        key = None
        source.notices.append(f"OPENAI_API_KEY is not sent to {public_url(url)}, unless apiKeyEnvar names it.")
    if not key and (key_name or (url == ADDRESSES[vendor] and not azure)):
        raise InputError(f"There is no key for {label}. Set {key_name or f'{vendor.upper()}_API_KEY'}.")
    params = {k: v for k, v in config.items() if _SENT.fullmatch(k)} | (config.get("passthrough") or {})
    if re.match(r"o\d|gpt-5", name) or config.get("isReasoningModel"):  # they refuse both, so promptfoo sends neither
        params |= {"temperature": None, "max_tokens": None}
    name, key = (f"azure:{name}", key) if azure else (name, key or "none")
    return model(name, base_url=url, api_key=key, api_version=config.get("apiVersion"), **params)


def target_of(source: Promptfoo, provider: Row, prompt: Prompt, cases: Iterable[Case]) -> Any:
    (send, spec), names, env = _connect(source, provider), names_in(prompt.template), source.environment()

    def is_system(case: Case) -> bool:
        own = list(case.metadata["vars"])
        unused = spec.kind == "chat" and not callable(prompt.template) and len(own) == 1 and own[0] not in names
        # A variable that is an assertion's whole value is the answer, which the model must not see.
        return unused and '"{{' + own[0] + '}}"' not in as_text(case.metadata.get("assert")).replace(" ", "")

    async def target(case: Case) -> Any:
        variables = variables_of(case, env)
        text, own = prompt.render(case, variables), {name: variables[name] for name in case.metadata["vars"]}
        parsed = parse_document(text, Path("prompt")).value if text.startswith("- role:") else from_cell(text)
        messages = parsed if spec.kind == "chat" and is_conversation(parsed) else None
        if is_system(case):
            question = {"role": "user", "content": as_text(*own.values())}
            messages = [*(messages or [{"role": "system", "content": text}]), question]
        return await send(messages or text, own)

    if any(map(is_system, cases)):
        how = "so it is the system message, and the test's one variable is the user's message"
        source.notices.append(f"The prompt {prompt.label} uses no variable, {how}.")
    written = function_fingerprint(prompt.template) if callable(prompt.template) else as_text(prompt.template)
    config = {**spec.config, "prompt": written, "settings": public(provider["config"])}
    return described(target, provider["label"], replace(spec, config=config, files=prompt.files))


def _connect(source: Promptfoo, provider: Row) -> tuple[Send, Spec]:
    name, options = provider["id"], {"config": provider["config"] | {"basePath": str(source.folder)}}
    if name == "echo":
        return lambda prompt, variables: asyncio.sleep(0, prompt), Spec("echo", mode="paced")
    if code := re.fullmatch(r"(?:file://|python:)(.+\.py)(?::([\w.]+))?", name):
        function = import_function(f"{code[1]}:{code[2] or 'call_api'}", source.folder)
        config = {"function": function_fingerprint(function, containers=False)}
        return partial(_python, function, options), Spec("function", config, mode="paced")
    if re.match(r"https?(://|$)", name):
        return _web(provider)
    if name.startswith("exec:"):
        # The arguments come quoted on standard input, so that one target serves every case.
        words = shlex.join(map("".join, re.findall(r"""([^\s"']+)|"([^"]*)"|'([^']*)'""", name[5:])))
        command: Any = shell(f'eval "set -- $(cat)"; exec {words} "$@"', cwd=source.folder)
        return partial(_command, command, options), command.evalkit_spec
    asked: Any = chat(model_of(source, provider))
    return partial(_chat, asked), asked.evalkit_spec


async def _chat(target: Any, prompt: Any, variables: Row) -> Output:
    """An answer that only calls tools is those calls."""
    answer = await target(prompt)
    calls = [{"function": c | {"arguments": as_text(c["arguments"])}} for c in answer.tool_calls or ()]
    return replace(answer, value=answer.value or [{"type": "function", **call} for call in calls] or "")


async def _command(target: Any, options: Row, prompt: Any, variables: Row) -> str:
    return str(await target(shlex.join([prompt, as_text(options), as_text({"vars": variables})]))).strip()


async def call_python(function: Callable[..., Any], *arguments: Any) -> Any:
    """As in promptfoo, the function gets copies, made through JSON."""
    call = partial(function, *json.loads(as_text(arguments)))
    return await call_function(operator.call, call, current_meter(), function.__name__, None)


async def _python(function: Callable[..., Any], options: Row, prompt: Any, variables: Row) -> Output:
    result = await call_python(function, prompt, options, {"vars": variables})
    if not isinstance(result, dict) or result.get("error") or "output" not in result:
        raise CallError(f"{function.__name__} returned no output, but {as_text(result)[:500]}")
    return Output(result["output"], cached=bool(result.get("cached")), cost_usd=result.get("cost"))


def _web(provider: Row) -> tuple[Send, Spec]:
    config = {"url": provider["id"], **provider["config"]}
    url, body, headers = config.pop("url"), from_cell(config.pop("body", None)), config.pop("headers", {})
    method, pick = config.pop("method", "POST" if body else "GET"), config.pop("transformResponse", "json")
    path = re.fullmatch(r"(?:json|text$)((?:\.\w+|\[\d+\])*)", pick.strip().replace("?.", "."))
    faults = {"transformResponse": not path, "text body": isinstance(body, str), "headers": "{{" in as_text(headers)}
    if odd := [*config.keys() - {"maxRetries"}, *filter(faults.get, faults)]:
        raise Unsupported(f"the provider {provider['label']}, for its {odd[0]}")
    target = http(url, body=body and "{{ __body }}", answer=path and path[1] or None, headers=headers, method=method)

    def send(prompt: Any, variables: Row) -> Awaitable[Output]:
        fields = variables | {"prompt": prompt}
        return target(fields | {"__body": each_text(fill(body, fields), from_cell)})

    return send, spec_of(target) or Spec("http")
