"""Where a model's requests go, with which key, and what a refusal means."""

from __future__ import annotations

import asyncio
import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlsplit

import orjson

from evalkit.errors import AccessError, CallError, Filtered, InputError
from evalkit.llm import retries
from evalkit.llm.connections import pool
from evalkit.llm.failures import Problem, Transient
from evalkit.llm.scope import Meter
from evalkit.records import to_json
from evalkit.redaction import redact_error, remember

Key = str | Callable[[], Any]
OPENAI_URL = "https://api.openai.com/v1"
VARIABLES = ("OPENAI_BASE_URL", "OPENAI_API_KEY")
AZURE_VARIABLES = (
    "AZURE_OPENAI_ENDPOINT",
    "AZURE_OPENAI_AD_TOKEN",
    "AZURE_OPENAI_API_KEY",
    "AZURE_OPENAI_KEY",
    "OPENAI_API_VERSION",
    "AZURE_OPENAI_API_VERSION",
)


class Rejected(CallError):
    """The server would not take the request as it was written."""

    def __init__(self, message: str, problem: Problem | None = None) -> None:
        super().__init__(message)
        self.problem = problem or Problem(400, message)


@dataclass(frozen=True, slots=True)
class Endpoint:
    url: str
    model: str
    who: str  # how errors name it
    key: Key = field(repr=False)
    key_source: str
    query: str = field(default="", repr=False)
    key_header: str = "authorization"
    azure: bool = False

    async def post(
        self, path: str, body: Callable[[], Any], meter: Meter, timeout: float | None, headers: Mapping[str, str]
    ) -> dict[str, Any]:
        """The JSON answer to one request, after any waiting and retrying. `body` is built when its turn comes."""
        shared = pool()
        client, usual = shared.sdk()
        import httpx2

        async def send() -> dict[str, Any]:
            key = self.key if isinstance(self.key, str) else await self._token(self.key)
            sent = {**usual, self.key_header: f"Bearer {key}" if self.key_header == "authorization" else key}
            sent |= {name.lower(): value for name, value in headers.items()}
            request = httpx2.Request("POST", f"{self.url}{path}{self.query}", headers=sent, content=to_json(body()))
            try:
                response = await client.send(request)
            except Exception as error:  # the transport lets some of aiohttp's own errors through
                raise Transient(f"the connection failed ({redact_error(str(error) or repr(error))})") from None
            if not response.is_success:
                raise self._failure(Problem.read(response.status_code, response.content), response.headers)
            return self._parse(response.content)

        return await retries.call(shared.gate((self.url, self.model)), send, meter, who=self.who, timeout=timeout)

    async def _token(self, provider: Callable[[], Any]) -> str:
        try:
            token = await asyncio.to_thread(provider)  # it blocks while it renews the token
            token = _clean(await token if inspect.isawaitable(token) else token, "The token from api_key=")
        except Exception as error:
            raise AccessError(
                f"The api_key= function of {self.who} gave no token: {redact_error(str(error))}"
            ) from None
        return token

    def _parse(self, content: bytes) -> dict[str, Any]:
        try:
            answer = orjson.loads(content)
        except orjson.JSONDecodeError:
            answer = None
        if not isinstance(answer, dict):
            said = Problem.read(200, content).message[:200]
            raise CallError(f"{self.who} did not answer as OpenAI's API does: {said!r}. Check the base URL.")
        if answer.get("error") and not answer.get("choices"):  # gateways report a provider's failure under a 200
            code = next((code for code in Problem.read(200, answer).codes if code.isdecimal()), 500)
            raise self._failure(Problem.read(int(code), answer), {})
        return answer

    def _failure(self, problem: Problem, headers: Mapping[str, str]) -> Exception:
        status = problem.status
        if problem.filtered:
            return Filtered(f"The content filter of {self.who} refused the prompt ({problem}).")
        if problem.billing:
            return AccessError(f"The quota for {self.who} is spent ({problem}). Add credit, then resume the run.")
        if status in (401, 403) or (status == 400 and problem.mentions("api key")):
            return AccessError(f"{self.who} refused the key ({problem}). Check {self.key_source}.")
        if status in (404, 405) or status < 400 or "model_not_found" in problem.codes:
            name = "deployment" if self.azure else "model"
            return AccessError(f"{self.who} was not found ({problem}). Check the {name}'s name and the base URL.")
        if status in (408, 409, 429) or (status >= 500 and not problem.mentions("response_format", "json_schema")):
            return Transient(problem, status, headers)
        return Rejected(f"{self.who} rejected the request ({problem}).", problem)


def locate(name: str, base_url: str | None, api_key: Key | None, api_version: str | None) -> Endpoint:
    """A model's endpoint, from its arguments and else from the environment."""
    azure = name.startswith("azure:")
    name = name.removeprefix("azure:" if azure else "openai:")
    env = {key: value for key in (AZURE_VARIABLES if azure else VARIABLES) if (value := os.getenv(key, "").strip())}
    address = base_url or env.get("AZURE_OPENAI_ENDPOINT" if azure else "OPENAI_BASE_URL", "" if azure else OPENAI_URL)
    if not address:
        raise InputError(f"azure:{name} has no endpoint. Set AZURE_OPENAI_ENDPOINT, or pass base_url= to ek.model.")
    parts = urlsplit(checked_url(address))
    host = parts.netloc.rpartition("@")[2]
    source = "api_key=" if api_key else next((key for key in env if key.endswith(("_KEY", "_TOKEN"))), "")
    if not source:
        source = "AZURE_OPENAI_API_KEY (or AZURE_OPENAI_AD_TOKEN)" if azure else "OPENAI_API_KEY"
        if azure or parts.hostname == "api.openai.com":
            raise InputError(f"There is no key for {name}. Set {source}, or pass api_key= to ek.model.")
    key = api_key or env.get(source, "none")  # a local server wants some key, but any will do
    key = _clean(key, source) if isinstance(key, str) else key
    path, query = parts.path.rstrip("/").removesuffix("/chat/completions"), parts.query
    if azure:
        version = api_version or env.get("OPENAI_API_VERSION") or env.get("AZURE_OPENAI_API_VERSION")
        root, v1 = path.partition("/openai")[0], path.endswith("/openai/v1") or version in (None, "v1", "preview")
        path = f"{root}/openai/v1" if v1 else f"{root}/openai/deployments/{quote(name, safe='')}"
        query = "" if v1 else f"api-version={quote(str(version))}"
    by_key = azure and isinstance(key, str) and source != "AZURE_OPENAI_AD_TOKEN"
    url, header = f"{parts.scheme}://{parts.netloc}{path}", "api-key" if by_key else "authorization"
    azure = azure or (parts.hostname or "").endswith(".azure.com")
    return Endpoint(url, name, f"{name} at {host}", key, source, query and f"?{query}", header, azure)


def checked_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url.strip()
    except ValueError:
        pass
    shown = redact_error(url.partition("?")[0])
    raise InputError(f"{shown!r} is not a web address. Write it in full, as in http://localhost:8000/v1.")


def public_url(url: str) -> str:
    """An address without the parts that can hold a secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def secret_headers(headers: Mapping[str, str] | None) -> dict[str, str]:
    """The user's headers, checked, with their credentials masked from now on."""
    checked = {}
    for name, value in (headers or {}).items():
        if not isinstance(value, str) or not value.strip().isprintable():
            raise InputError(f"The header {name} must be one line of text. Is its environment variable set?")
        checked[name] = value.strip()
        # A plain word, such as a tenant's name, also stands in honest answers.
        credential = any(word in name.lower() for word in ("auth", "key", "token", "secret", "cookie", "pass"))
        opaque = len(value) >= 16 and not name.lower().startswith(("accept", "content-", "user-agent"))
        if credential or opaque:
            remember(value.strip())
            remember(value.strip().rpartition(" ")[2].rstrip("=").rpartition("=")[2] if credential else None)
    return checked


def _clean(key: str, source: str) -> str:
    key = key.strip()
    remember(key)
    if not (key and key.isascii() and key.isprintable()):
        raise InputError(f"{source} holds characters that no key has. Copy it again.")
    return key
