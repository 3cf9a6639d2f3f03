"""What a run tells the calls made within it, and what those calls report back.

A context variable carries both, so that targets and graders stay plain functions.
"""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(slots=True)
class Settings:
    """One run's settings for model and HTTP calls."""

    cache_dir: Path | None = None  # None: nothing is read from a cache or written to one
    cache_target: bool = False  # whether `chat` may replay its answers too
    concurrency: int | None = None  # calls in flight per endpoint and model; None adapts
    rpm: float | None = None  # requests a minute per endpoint and model
    timeout: float | None = None  # seconds for one attempt, unless the model or target sets its own
    stopping: bool = False  # once set, a call that has not been sent raises `Stopped`


@dataclass(slots=True)
class Meter:
    """The calls of one target or grader on one trial of one case."""

    settings: Settings = field(default_factory=Settings)
    trial: int = 0  # part of every cache key, so that repeats stay independent
    calls: int = 0  # answered by the provider
    replayed: int = 0  # answered by evalkit's cache
    unpriced: int = 0  # of `calls`, those whose price is unknown
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float = 0.0
    saved_usd: float = 0.0
    waited_s: float = 0.0  # in queues, failed attempts and pauses: not the application's latency
    model: str | None = None  # the one that really answered


METER: ContextVar[Meter | None] = ContextVar("evalkit_meter", default=None)


def current_meter() -> Meter:
    """The meter of the call in progress. Outside a run, one that nobody reads."""
    return METER.get() or Meter()
