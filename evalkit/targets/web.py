"""`http`: an application behind a web address, as a target."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

import orjson

from evalkit.errors import AccessError, CallError, Filtered, InputError, Outage, suggest
from evalkit.fingerprints import function_fingerprint
from evalkit.llm import retries
from evalkit.llm.connections import pool
from evalkit.llm.endpoints import checked_url, public_url, secret_headers
from evalkit.llm.failures import UNAVAILABLE, Problem, Transient
from evalkit.llm.scope import current_meter
from evalkit.records import Case, Output, Spec, described, to_json
from evalkit.redaction import redact_error, remember
from evalkit.targets.limits import MAX_OUTPUT_BYTES, TOO_LARGE, without_secrets
from evalkit.targets.templates import Template, fields_of

Pick = str | Callable[[Any], Any]


def http(
    url: str,
    *,
    body: Any = None,
    answer: Pick | None = None,
    context: Pick | None = None,
    tool_calls: Pick | None = None,
    headers: Mapping[str, str] | None = None,
    method: str = "POST",
    timeout: float | None = None,
) -> Callable[..., Awaitable[Output]]:
    """A target that sends each case to an application as JSON, by default as `{"input": ...}`.

    `url` and the texts in `body` are Jinja templates. `answer`, `context` and `tool_calls` pick from the JSON response
    by a path such as `"choices.0.text"`, or by a function. Without `answer`, the whole response is the output.
    """
    from urllib.request import getproxies, proxy_bypass

    parts, method = urlsplit(checked_url(url)), method.upper()
    if "{" in parts.netloc:
        raise InputError("The host in the address cannot come from a case. Use templates in its path or query.")
    if isinstance(body, str) and body.lstrip().startswith(('{"', "{ ", "{\n", "[")):
        raise InputError('Give body= as a dict, as in {"q": "{{ input }}"}, so that a quote in a case stays text.')
    retries.checked_timeout(timeout)
    remember(parts.password)
    if body is None and method != "GET":
        body = {"input": "{{ input }}"}
    address, fill = Template(url.strip(), "the address", _url_part), _compile(body)
    given = secret_headers(headers)
    typed = body is None or any(name.lower() == "content-type" for name in given)
    sent_headers = given if typed else {"Content-Type": "application/json", **given}
    proxy = None if proxy_bypass(parts.hostname or "") else getproxies().get(parts.scheme)
    who, host = public_url(url.strip()), parts.netloc.rpartition("@")[2]

    async def target(input: Any, case: Case | None = None) -> Output:
        fields, shared = fields_of(input, case), pool()
        request = {"url": address.render(fields), "data": None if body is None else to_json(fill(fields))}
        session = shared.session()

        def send() -> Awaitable[Any]:
            return _send(session, who, method=method, headers=sent_headers, proxy=proxy, **request)

        gate = shared.gate(who)
        result = await retries.call(gate, send, current_meter(), who=who, timeout=timeout, on_timeout=TimeoutError)
        value = result if answer is None else _pick(result, answer, "answer")
        if isinstance(value, Output):
            return value
        return Output(value, _pick(result, context, "context"), _pick(result, tool_calls, "tool_calls"))

    picks = {"answer": answer, "context": context, "tool_calls": tool_calls}
    config = {"url": who, "method": method, **without_secrets({"query": dict(parse_qsl(parts.query)), "body": body})}
    config |= {name: function_fingerprint(pick) if callable(pick) else pick for name, pick in picks.items() if pick}
    return described(target, host, Spec("http", config, mode="paced"))


async def _send(session: Any, who: str, **request: Any) -> Any:
    import aiohttp

    try:
        # A redirect is not followed, since it would carry the headers to another address.
        async with session.request(allow_redirects=False, **request) as response:
            content = bytearray()
            async for chunk in response.content.iter_any():
                content += chunk
                if len(content) > MAX_OUTPUT_BYTES:
                    raise CallError(f"{who} sent {TOO_LARGE}")
    except aiohttp.ClientError as error:  # the repr of some holds the headers, and the text of others the query
        said = redact_error(re.sub(r"\?\S+", "", str(error)))
        raise Transient(f"the connection failed ({said or type(error).__name__})") from None
    status = response.status
    if status < 300:
        if "json" not in response.content_type:
            return content.decode(response.charset or "utf-8-sig", errors="replace")
        return _parsed(content.decode("utf-8-sig", errors="replace"))
    if status < 400:
        moved = public_url(response.headers.get("Location", "")).removeprefix("://")
        raise CallError(f"{who} redirects to {redact_error(moved)}. Use that address.")
    problem = Problem.read(status, bytes(content))
    if problem.filtered:
        raise Filtered(f"The content filter of {who} refused the input ({problem}).")
    if status == 401 or problem.billing:
        raise AccessError(f"{who} refused access ({problem}). Check the credentials in headers=, and their quota.")
    if status in UNAVAILABLE or status in (408, 500):
        hints = {name.lower(): value for name, value in response.headers.items()}
        raise Transient(problem, status, hints, final=Outage if status in UNAVAILABLE else CallError)
    raise CallError(f"{who} answered {problem}.")


def _parsed(text: str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return text


def _compile(value: Any) -> Callable[[dict[str, Any]], Any]:
    """Fills the texts inside a JSON value, so that nothing in a case can change its structure."""
    if isinstance(value, Mapping):
        fills = {key: _compile(item) for key, item in value.items()}
        return lambda fields: {key: fill(fields) for key, fill in fills.items()}
    if isinstance(value, list | tuple):
        items = [_compile(item) for item in value]
        return lambda fields: [fill(fields) for fill in items]
    if isinstance(value, str) and ("{{" in value or "{%" in value):
        return Template(value, "the body").value
    return lambda fields: value


def _url_part(text: str) -> str:
    if text in (".", ".."):
        raise CallError(f"{text!r} would lead to another address. Send such a value in body=.")
    return quote(text, safe="", errors="replace")


def _pick(response: Any, pick: Pick | None, name: str) -> Any:
    if pick is None:
        return None
    value = _parsed(response) if isinstance(response, str) else response
    if callable(pick):
        return pick(value)
    for step in re.findall(r"[^.\[\]]+", pick.removeprefix("$.")):
        try:
            value = value[int(step) if isinstance(value, list) else step]
        except (LookupError, TypeError, ValueError):
            if name == "tool_calls":  # many applications leave the key out when no tool was called
                return None
            keys = f"the keys {', '.join(value)}.{suggest(step, value)}" if isinstance(value, dict) else None
            found = keys or redact_error(repr(value))[:200] + "."
            raise CallError(f"The response has no {step!r} for {name}={pick!r}. In its place: {found}") from None
    return value
