"""The nouns that every layer shares: cases, outputs, scores, and what describes a target or a grader."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import orjson

F = TypeVar("F", bound=Callable[..., Any])
Status = Literal["ok", "error", "skipped"]

# Metadata that built-in graders read. With `expected` and `min_<metric>`, it is the case's part of the ruler.
GRADING_FIELDS = frozenset(
    {"expected_terms", "must_not_contain", "safety_check", "rubric", "expected_tools", "pattern", "schema", "assert"}
)
# Metadata about a case's upkeep, whose edits never change a score.
UPKEEP_FIELDS = frozenset({"source", "added", "reviewed", "notes", "comments", "description"})


@dataclass(frozen=True, slots=True)
class Case:
    """One question of a golden set. `metadata` holds every field beyond the first five."""

    id: str
    input: Any
    expected: Any = None
    context: Any = None
    category: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)

    @property
    def is_safety(self) -> bool:
        return bool(self.metadata.get("safety_check"))


@dataclass(frozen=True, slots=True)
class Output:
    """A target's answer with what it knows about it. `cached` reports the application's own cache."""

    value: Any
    context: Any = None
    tool_calls: list[Any] | None = None
    cached: bool = False
    cost_usd: float | None = None
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    latency_s: float | None = None


@dataclass(frozen=True, slots=True)
class Score:
    """One grade. Only a score whose status is `ok` has a value. `details` is any JSON, such as a judge's raw reply."""

    value: float | bool | None
    passed: bool | None = None
    reason: str | None = None
    status: Status = "ok"
    details: Any = None

    @classmethod
    def skipped(cls, reason: str) -> Score:
        """The case lacks what the grader needs."""
        return cls(None, reason=reason, status="skipped")

    @classmethod
    def error(cls, reason: str, details: Any = None) -> Score:
        """The grader failed, which says nothing about the output."""
        return cls(None, reason=reason, status="error", details=details)


@dataclass(frozen=True, slots=True)
class Metric:
    """How to read one metric's values. It is stored with each run."""

    name: str
    source: Literal["code", "model", "recorded"] = "code"
    scale: tuple[float, float] | None = None
    pass_at: float | None = None
    lower_is_better: bool = False
    binary: bool = False
    rubric: str | None = None
    model: str | None = None
    # The run loop fills in the rest.
    grader: str = ""
    fingerprint: str = ""
    reads_metadata: bool = False


@dataclass(frozen=True, slots=True)
class Spec:
    """What a built-in target or grader says about itself. A plain function needs none.

    `config` holds, as JSON and with no secret, all that changes results; it is fingerprinted and stored.
    `mode` says how to call it: `inline` (quick, never blocks), `paced` (async; it limits, retries and times out its
    own calls) or `plain` (like a user's function). `check` raises before any call is paid for, as for a missing key.
    `files` are the prompt files that it read. `parts` holds live objects for workflows, and is never stored.
    """

    kind: str
    config: Mapping[str, Any] = field(default_factory=dict)
    metrics: tuple[Metric, ...] = ()
    mode: Literal["inline", "paced", "plain"] = "plain"
    check: Callable[[], None] | None = None
    files: tuple[str, ...] = ()
    parts: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Recorded:
    """One output that was made elsewhere, with any scores that came with it."""

    case_id: str
    trial: int
    output: Output
    error: str | None = None
    scores: Mapping[str, Score] = field(default_factory=dict)


def described(function: F, name: str, spec: Spec) -> F:
    """Name a target or grader and attach its `Spec`."""
    function.__name__ = function.__qualname__ = name
    function.__dict__["evalkit_spec"] = spec
    return function


def spec_of(function: object) -> Spec | None:
    spec = getattr(function, "evalkit_spec", None)
    return spec if isinstance(spec, Spec) else None


def _jsonable(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def to_json(value: Any, *, sort_keys: bool = False) -> bytes:
    """Compact UTF-8 JSON for any value. What JSON lacks, such as a date, becomes text."""
    try:
        return orjson.dumps(
            value, default=_jsonable, option=orjson.OPT_NON_STR_KEYS | (orjson.OPT_SORT_KEYS if sort_keys else 0)
        )
    except orjson.JSONEncodeError:  # integers past 64 bits, or half of a surrogate pair
        text = json.dumps(value, default=_jsonable, ensure_ascii=False, separators=(",", ":"), sort_keys=sort_keys)
        return text.encode(errors="replace")


def as_text(value: Any) -> str:
    """Text as it is, nothing as the empty text, and anything else as JSON."""
    if isinstance(value, str):
        return value
    return "" if value is None else to_json(value).decode()


def digest(value: Any) -> str:
    """A stable 16-digit hash of a JSON-like value, whatever the order of its keys."""
    return hashlib.blake2b(to_json(value, sort_keys=True), digest_size=8).hexdigest()


def is_conversation(value: Any) -> bool:
    """Whether an input is a list of chat messages."""
    return isinstance(value, list) and bool(value) and all(isinstance(m, dict) and "role" in m for m in value)
