"""What a failed call means: for the case, for the run, and for trying again."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import orjson

from evalkit.errors import AccessError, CallError, Filtered, Outage
from evalkit.redaction import redact_error

Kind = Literal["access", "outage", "filtered", "timeout", "crash"]

UNAVAILABLE = frozenset({429, 502, 503, 504, 529})
_BILLING = frozenset(
    {
        "insufficient_quota",
        "credit_balance_exhausted",
        "organization_usage_limit_exceeded",
        "organization_spend_limit_exceeded",
        "project_spend_limit_exceeded",
    }
)
_FILTERS = frozenset({"content_filter", "content_policy_violation"})
# Other libraries' exceptions are known by name, so that none of them is imported.
_UNREACHABLE = frozenset(
    {"APIConnectionError", "ClientConnectionError", "ConnectError", "ConnectTimeout", "ConnectionError"}
    | {"ClientPayloadError", "ConnectionTimeoutError", "NetworkError", "RemoteProtocolError", "gaierror"}
)


@dataclass(frozen=True, slots=True)
class Problem:
    """What an error response says."""

    status: int
    message: str
    codes: frozenset[str] = frozenset()
    param: str | None = None

    @classmethod
    def read(cls, status: int, body: Any) -> Problem:
        """From a response's bytes or its parsed JSON, in the shapes that servers use."""
        if isinstance(body, bytes):
            try:
                body = orjson.loads(body)
            except orjson.JSONDecodeError:
                body = body.decode(errors="replace")
        if isinstance(body, list) and body:
            body = body[0]
        if isinstance(body, dict):
            body = body.get("error") or body
        fields = body if isinstance(body, dict) else {}
        message = redact_error(str(fields.get("message") or fields.get("detail") or body or ""))
        codes = frozenset(str(fields[key]) for key in ("code", "type") if fields.get(key))
        return cls(status, " ".join(message.split())[:500], codes, str(fields.get("param") or "") or None)

    @property
    def billing(self) -> bool:
        return self.status == 402 or bool(self.codes & _BILLING)

    @property
    def filtered(self) -> bool:
        return bool(self.codes & _FILTERS)

    def mentions(self, *words: str) -> bool:
        said = f"{self.param} {self.message}".lower()
        return any(word in said for word in words)

    def __str__(self) -> str:
        return f"HTTP {self.status}: {self.message.rstrip('.')}" if self.message else f"HTTP {self.status}"


class Transient(Exception):
    """One attempt failed in a way that the next may not. `final` is raised in its place when no attempt is left."""

    def __init__(
        self,
        what: object,
        status: int | None = None,
        headers: Mapping[str, str] | None = None,
        final: type[Exception] = Outage,
    ) -> None:
        super().__init__(str(what))
        self.status, self.final = status, final
        self.retry_after = _retry_after(headers or {})
        self.retry = (headers or {}).get("x-should-retry") != "false"


def _retry_after(headers: Mapping[str, str]) -> float | None:
    try:
        if "retry-after-ms" in headers:
            return max(0.0, float(headers["retry-after-ms"]) / 1000)
        return max(0.0, float(headers["retry-after"])) if "retry-after" in headers else None
    except ValueError:
        from email.utils import mktime_tz, parsedate_tz

        date = parsedate_tz(headers.get("retry-after", ""))
        return max(0.0, mktime_tz(date) - time.time()) if date else None


def classify(exception: BaseException) -> Kind:
    """What any exception means for a run, also one from the user's own openai, httpx, requests or aiohttp client."""
    ours: dict[type, Kind] = {AccessError: "access", Outage: "outage", Filtered: "filtered", CallError: "crash"}
    for error, kind in ours.items():
        if isinstance(exception, error):
            return kind
    names = {base.__name__ for base in type(exception).__mro__}
    from_model = bool(names & {"APIStatusError", "APITimeoutError"})  # a model provider's SDK, not just any HTTP call
    response = getattr(exception, "response", None)
    status = getattr(response, "status_code", None)
    if names & {"ClientResponseError", "HTTPError"} and status is None:
        status = getattr(exception, "status", None)
    if isinstance(status, int):
        problem = Problem.read(status, getattr(exception, "body", None) or getattr(response, "_content", None))
        if problem.filtered:
            return "filtered"
        if problem.billing or status == 401 or (from_model and (status == 403 or "model_not_found" in problem.codes)):
            return "access"
        return "outage" if status in UNAVAILABLE or (from_model and status >= 500) else "crash"
    if "ContentFilterFinishReasonError" in names:
        return "filtered"
    if from_model or names & {"ConnectTimeout", "ConnectionTimeoutError"}:
        return "outage"
    if any("Timeout" in name for name in names):
        return "timeout"
    if names & _UNREACHABLE and "BrokenPipeError" not in names:
        return "outage"
    reason = getattr(exception, "reason", None) if "URLError" in names else None
    return classify(reason) if isinstance(reason, BaseException) else "crash"
