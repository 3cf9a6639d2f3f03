"""A model: a name at an OpenAI-compatible endpoint, or the user's own function."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import orjson

from evalkit import background
from evalkit.errors import AccessError, CallError, InputError
from evalkit.fingerprints import function_fingerprint
from evalkit.llm import cache as stored, embeddings
from evalkit.llm.costs import Charge, charge
from evalkit.llm.endpoints import Endpoint, Key, Rejected, checked_url, locate, public_url, secret_headers
from evalkit.llm.functions import call_function
from evalkit.llm.replies import Reply, read_reply
from evalkit.llm.retries import checked_timeout
from evalkit.llm.scope import Meter, current_meter
from evalkit.records import as_text, to_json
from evalkit.redaction import redact, remember

Messages = Sequence[Mapping[str, Any]]
_unsupported: dict[tuple[str, str], set[str]] = {}  # the fields that each endpoint and model has refused


@dataclass(frozen=True, eq=False)
class Model:
    """Made by `model` or `as_model`. Call it with text or messages to get text."""

    name: str
    params: Mapping[str, Any] = field(default_factory=dict)
    base_url: str | None = field(default=None, repr=False)
    api_key: Key | None = field(default=None, repr=False)
    api_version: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    prices: tuple[float, float] | None = field(default=None, repr=False)
    timeout: float | None = field(default=None, repr=False)
    function: Callable[[Any], Any] | None = field(default=None, repr=False)
    _located: list[Any] = field(default_factory=lambda: [None, None], init=False, repr=False)

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that decides its answers, with no secret, as a `Spec`'s config holds it."""
        identity: dict[str, Any] = {"name": self.name, "params": orjson.loads(redact(as_text(dict(self.params))))}
        if self.function:
            identity["function"] = partial(function_fingerprint, self.function)  # taken at each run
        elif self.base_url:
            identity["base_url"] = redact(public_url(self.base_url))
        return identity

    def check(self) -> None:
        """Raise `InputError` if its key or address is missing."""
        if not self.function:
            self._for_run(Meter())

    def __call__(self, messages: str | Messages) -> str:
        reply = background.wait(self.complete(messages))
        return reply.text or reply.refusal or ""

    async def complete(
        self,
        messages: str | Messages,
        *,
        schema: Mapping[str, Any] | None = None,
        read: Callable[[Reply], Any] | None = None,
        cache: bool = False,
    ) -> Any:
        """The `Reply`, or what `read` makes of it. A reply that `read` refuses by raising is not cached."""
        meter = current_meter()
        messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        folder = meter.settings.cache_dir if cache else None
        if folder:
            key = stored.key_of(self._scope(meter), messages, schema, meter.trial)
            if found := stored.lookup(folder, key):
                try:
                    reply = Reply(**orjson.loads(found[0]))
                    result = read(reply) if read else reply
                except Exception:  # it was kept for a reader with other rules, so ask afresh
                    pass
                else:
                    stored.count_replay(meter, *found[1:])
                    return result
        reply, used = await (
            self._ask_function(messages, meter) if self.function else self._ask(messages, schema, meter)
        )
        result = read(reply) if read else reply
        if folder:
            stored.keep(folder, key, redact(to_json(reply).decode()).encode(), used)
        return result

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        """One vector for each text, from the provider."""
        return await embeddings.embed(texts, self._embed_batch, self._scope(current_meter()))

    def _for_run(self, meter: Meter) -> Any:
        """Its endpoint, or its function's fingerprint. A key or a setting may change between two runs of a notebook."""
        settings, found = self._located
        if settings is not meter.settings:
            if self.function:
                found = function_fingerprint(self.function)
            else:
                found = locate(self.name, self.base_url, self.api_key, self.api_version)
            self._located[:] = meter.settings, found
        return found

    def _scope(self, meter: Meter) -> Any:
        """What tells its cached answers from any other model's."""
        found = self._for_run(meter)
        return (self.name, found) if self.function else (found.url, self.identity)

    async def _ask(self, messages: Messages, schema: Mapping[str, Any] | None, meter: Meter) -> tuple[Reply, Charge]:
        defaults: dict[str, Any] = {"temperature": 0}
        if schema:
            wanted = {"name": "reply", "schema": schema, "strict": True}
            defaults["response_format"] = {"type": "json_schema", "json_schema": wanted}
        answer, used = await self._post("/chat/completions", {"messages": messages}, defaults, meter)
        used.add_to(meter)
        return read_reply(answer, self._for_run(meter).who), used

    async def _ask_function(self, messages: Messages, meter: Meter) -> tuple[Reply, Charge]:
        assert self.function
        calls, cost = meter.calls, meter.cost_usd
        text = await call_function(self.function, [dict(m) for m in messages], meter, self.name, self.timeout)
        used = Charge(self.name, cost_usd=meter.cost_usd - cost or None)
        if meter.calls == calls:  # else it called a model of evalkit's, which has reported itself
            used.add_to(meter)
        if text is None:
            raise CallError(f"The model function {self.name} returned nothing. Return the reply's text.")
        return (text if isinstance(text, Reply) else Reply(as_text(text), "stop")), used

    async def _embed_batch(self, texts: list[str], meter: Meter) -> tuple[list[bytes], Charge]:
        answer, used = await self._post("/embeddings", {"input": texts}, {"encoding_format": "base64"}, meter)
        return embeddings.read_vectors(answer, len(texts), self.name), used

    async def _post(
        self, path: str, content: dict[str, Any], defaults: dict[str, Any], meter: Meter
    ) -> tuple[dict[str, Any], Charge]:
        """Send the user's parameters as given, and evalkit's `defaults` unless the server refuses them."""
        endpoint: Endpoint = self._for_run(meter)
        known = _unsupported.setdefault((endpoint.url, endpoint.model), set())
        suspected: set[str] = set()

        def body() -> dict[str, Any]:
            fields = {name: value for name, value in defaults.items() if name not in known and name not in suspected}
            fields = {name: value for name, value in (fields | dict(self.params)).items() if value is not None}
            if "max_tokens" in known and "max_tokens" in fields:
                fields["max_completion_tokens"] = fields.pop("max_tokens")
            sent.clear()
            sent.update(fields)
            return {"model": endpoint.model, **content, **fields}

        sent: set[str] = set()
        while True:
            try:
                answer = await endpoint.post(path, body, meter, self.timeout, self.headers)
            except Rejected as error:
                problem = error.problem
                ours = sent.difference(self.params, ["max_completion_tokens"])
                if "max_tokens" in sent and problem.mentions("max_completion_tokens") and problem.mentions("support"):
                    known.add("max_tokens")
                elif named := {name for name in ours if problem.mentions(name)}:
                    # The message may merely quote the prompt, or mind this one schema. Then only a success tells.
                    (known if named == {problem.param} - {"response_format"} else suspected).update(named)
                elif problem.param in self.params and problem.codes & {"unsupported_parameter", "unsupported_value"}:
                    raise AccessError(f"{error} Leave {problem.param}= out, or change it.") from None
                elif "response_format" in ours and not problem.mentions("context", "too long"):
                    suspected.add("response_format")  # many servers do not say which field they mind
                else:
                    raise
            else:
                known.update(suspected)
                return answer, charge(answer, endpoint, self.prices)


def model(
    name: str,
    *,
    base_url: str | None = None,
    api_key: Key | None = None,
    prices: tuple[float, float] | None = None,
    timeout: float | None = None,
    **params: Any,
) -> Model:
    """A model at OpenAI, at Azure (`"azure:DEPLOYMENT"`) or at any compatible server's `base_url`.

    `api_key` is text, or a function that returns a token. `prices` is US dollars for a million input and output
    tokens. `timeout` is the seconds for one attempt. `api_version` is Azure's, and `headers` go with each request.
    Any other parameter, such as `temperature` or `tools`, is sent as given; None leaves it out.
    """
    return as_model(name, base_url=base_url, api_key=api_key, prices=prices, timeout=timeout, **params)


def as_model(source: str | Model | Callable[[Any], Any], **params: Any) -> Model:
    """A `Model` from a name, a model or a function, with `params` laid over its own."""
    if isinstance(source, Model):
        base = source
    elif isinstance(source, str) and source.strip().removeprefix("azure:"):
        base = Model(source.strip())
    elif callable(source):
        base = Model(getattr(source, "__name__", type(source).__name__), function=source)
    else:
        raise InputError(f'A model is a name such as "gpt-4o-mini", ek.model(...) or a function, not {source!r}.')
    if not params:
        return base
    params = {**(params.pop("extra_body", None) or {}), **params}
    headers = secret_headers({**(params.pop("extra_headers", None) or {}), **(params.pop("headers", None) or {})})
    names = ("base_url", "api_key", "api_version", "prices", "timeout")
    options = {name: value for name in names if (value := params.pop(name, None)) is not None}
    if params.get("stream"):
        raise InputError("evalkit grades whole answers, so it does not stream. Leave stream= out.")
    if "base_url" in options:
        options["base_url"] = checked_url(str(options["base_url"]))
    if "prices" in options:
        options["prices"] = _checked_prices(options["prices"])
    if isinstance(options.get("api_key"), str):
        remember(options["api_key"].strip())
    checked_timeout(options.get("timeout"))
    return replace(base, params={**base.params, **params}, headers={**base.headers, **headers}, **options)


def _checked_prices(prices: Any) -> tuple[float, float]:
    pair = isinstance(prices, tuple | list) and len(prices) == 2
    if not (pair and all(isinstance(price, int | float) and 0 <= price < math.inf for price in prices)):
        raise InputError(
            f"prices is US dollars for a million input and output tokens, as in (0.15, 0.6), not {prices!r}."
        )
    return float(prices[0]), float(prices[1])
