"""A fake OpenAI-compatible server on loopback, for chat, embeddings, Azure's paths and any other POST or GET.

    with Provider(reply=lambda request: f"You said {request.text}") as provider:
        provider.script(error(429, retry_after=0.1), DROP, "Paris")   # the next three requests, then `reply` again
        model = ek.model("gpt-4o-mini", base_url=provider.url)        # or put provider.env in the environment
        ...
        assert provider.requests[-1].body["temperature"] == 0

An answer is text, a dict or list (sent as JSON text), an `Answer`, `error(...)`, `DROP`, `HANG`, or None for the
default: a valid instance of the schema that was asked for, else "Answer to: <the last message>".
"""

import asyncio
import collections
import contextlib
import inspect
import json
import re
import threading
import time
import zlib
from dataclasses import dataclass, field

from aiohttp import web

KEY = "sk-test-0123456789abcdefghij"
DROP = object()  # close the connection without a reply
HANG = object()  # never reply


@dataclass
class Answer:
    text: str | None = None
    finish_reason: str = "stop"
    refusal: str | None = None
    tool_calls: list | None = None  # of {"name", "arguments"}
    model: str | None = None  # by default, the one that was asked for
    usage: dict | None = None  # by default, a token for each word
    status: int = 200
    body: object = None  # the whole response instead: bytes, text or JSON
    headers: dict = field(default_factory=dict)
    delay: float = 0.0


def error(status, code=None, message="The request failed.", *, param=None, retry_after=None, headers=None):
    headers = dict(headers or {})
    if retry_after is not None:
        headers["Retry-After"] = str(retry_after)
    body = {"error": {"message": message, "type": code, "code": code, "param": param}}
    return Answer(status=status, body=body, headers=headers)


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: dict  # names in lower case
    body: object
    at: float

    @property
    def messages(self):
        return self.body.get("messages", []) if isinstance(self.body, dict) else []

    @property
    def text(self):
        """The last message."""
        return str(self.messages[-1].get("content")) if self.messages else ""

    @property
    def prompt(self):
        """Every message, joined."""
        return "\n".join(str(message.get("content")) for message in self.messages)

    @property
    def schema(self):
        asked = self.body.get("response_format") if isinstance(self.body, dict) else None
        return (asked or {}).get("json_schema", {}).get("schema")


def instance(schema, root=None):
    """A valid instance of a JSON schema: the highest number, the first other choice, true, one item."""
    root = root or schema
    if "$ref" in schema:
        return instance(root["$defs"][schema["$ref"].rsplit("/", 1)[1]], root)
    if "anyOf" in schema:
        return instance(schema["anyOf"][0], root)
    if "enum" in schema:
        return max(schema["enum"]) if isinstance(schema["enum"][0], int | float) else schema["enum"][0]
    kind = schema.get("type", "object")
    kind = kind[0] if isinstance(kind, list) else kind
    if kind == "object":
        return {name: instance(part, root) for name, part in schema.get("properties", {}).items()}
    if kind == "array":
        return [instance(schema.get("items", {}), root)] * max(1, schema.get("minItems", 1))
    if kind in ("number", "integer"):
        return schema.get("maximum", max(4, schema.get("minimum", 4)))
    return {"string": "A simulated reply.", "boolean": True, "null": None}[kind]


def embedding(text, size=64):
    """Hashed word counts, so that texts with shared words are close."""
    vector = [0.0] * size
    for word in re.findall(r"\w+", text.lower()) or [""]:
        vector[zlib.crc32(word.encode()) % size] += 1
    return vector


class Provider:
    """`reply(request)` may be async. `limit` answers 429 above that many in flight; `serial` answers one at a time."""

    def __init__(self, reply=None, *, latency=0.0, limit=None, serial=False, retry_after=0.05):
        self.reply, self.latency, self.limit, self.retry_after = reply, latency, limit, retry_after
        self.requests = []
        self.in_flight = self.peak = self.refused = 0
        self._turn = asyncio.Lock() if serial else contextlib.nullcontext()
        self._script = collections.deque()

    def script(self, *answers):
        self._script.extend(answers)

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.origin = f"http://127.0.0.1:{asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()}"
        self.url = f"{self.origin}/v1"
        self.env = {"OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": KEY}
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        app = web.Application(client_max_size=1 << 28)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.05, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        return self._runner.addresses[0][1]

    async def _handle(self, http):
        text = await http.text()
        body = json.loads(text) if text and "json" in http.content_type else text
        headers = {name.lower(): value for name, value in http.headers.items()}
        request = Request(http.method, http.path, dict(http.query), headers, body, time.monotonic())
        self.requests.append(request)
        if self.limit is not None and self.in_flight >= self.limit:
            self.refused += 1
            return _respond(request, error(429, "rate_limit_exceeded", retry_after=self.retry_after))
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        try:
            answer = self._script.popleft() if self._script else self.reply and self.reply(request)
            answer = await answer if inspect.isawaitable(answer) else answer
            if answer is HANG:
                await asyncio.Event().wait()
            if answer is DROP:
                http.transport.abort()
                return web.Response()
            if not isinstance(answer, Answer):
                answer = Answer(answer if isinstance(answer, str | None) else json.dumps(answer))
            async with self._turn:
                await asyncio.sleep(self.latency + answer.delay)
            return _respond(request, answer)
        finally:
            self.in_flight -= 1


def _respond(request, answer):
    body = answer.body
    if body is None:
        body = (_embeddings if request.path.endswith("/embeddings") else _completion)(request, answer)
    if isinstance(body, str | bytes):
        content = {"text" if isinstance(body, str) else "body": body}
        return web.Response(status=answer.status, headers=answer.headers, **content)
    return web.json_response(body, status=answer.status, headers=answer.headers)


def _embeddings(request, answer):
    texts = request.body["input"]
    texts = [texts] if isinstance(texts, str) else texts
    data = [{"object": "embedding", "index": i, "embedding": embedding(text)} for i, text in enumerate(texts)]
    tokens = sum(len(text.split()) for text in texts)
    usage = answer.usage or {"prompt_tokens": tokens, "total_tokens": tokens}
    # Reversed, since a client must match vectors by index.
    return {"object": "list", "data": data[::-1], "model": answer.model or request.body["model"], "usage": usage}


def _completion(request, answer):
    text = answer.text
    if text is None and not (answer.refusal or answer.tool_calls) and answer.finish_reason == "stop":
        text = json.dumps(instance(request.schema)) if request.schema else f"Answer to: {request.text}"
    message = {"role": "assistant", "content": text, "refusal": answer.refusal}
    for number, call in enumerate(answer.tool_calls or []):
        arguments = call["arguments"] if isinstance(call["arguments"], str) else json.dumps(call["arguments"])
        function = {"name": call["name"], "arguments": arguments}
        message.setdefault("tool_calls", []).append({"id": f"call_{number}", "type": "function", "function": function})
    asked, written = len(request.prompt.split()), len((text or "").split())
    return {
        "id": "chatcmpl-simulated",
        "object": "chat.completion",
        "created": 0,
        "model": answer.model or (request.body.get("model") if isinstance(request.body, dict) else None),
        "choices": [{"index": 0, "message": message, "finish_reason": answer.finish_reason}],
        "usage": answer.usage
        or {"prompt_tokens": asked, "completion_tokens": written, "total_tokens": asked + written},
    }
