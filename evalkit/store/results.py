"""One run as it is held in memory: a small header, and its cases, outputs and scores."""

from __future__ import annotations

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

import orjson

from evalkit.errors import InputError
from evalkit.records import Case, Metric

if TYPE_CHECKING:
    import pyarrow as pa

# Failures of the provider, which say nothing about the application.
PROVIDER_FAILURES = ("outage", "access")


def pruned_away(run_id: str) -> InputError:
    return InputError(f"Run {run_id} was pruned: its scores remain, but not the text that this needs. Run it again.")


def now() -> datetime:
    return datetime.now(UTC)


def new_id() -> str:
    # The leading letter keeps spreadsheets from reading an id such as 123e45678901 as a number.
    return secrets.choice("abcdef") + secrets.token_hex(6)[1:]


@dataclass
class RunInfo:
    """A run's header. `summary` holds the few figures that listings and trends need, so they read no table."""

    name: str
    suite: str
    id: str = field(default_factory=new_id)
    status: str = "running"  # finished, unfinished or running
    stop_reason: str | None = None
    started_at: datetime = field(default_factory=now)  # when the outputs were made
    created_at: datetime = field(default_factory=now)
    finished_at: datetime | None = None
    origin_id: str | None = None  # the run that made these outputs, when this one only graded them again
    commit_sha: str | None = None
    branch: str | None = None
    dirty: bool | None = None
    triggered_by: str | None = None
    ci: bool = False
    profile: str | None = None
    target_name: str | None = None  # a named target of evalkit.toml, such as staging
    target: dict[str, Any] = field(default_factory=dict)  # kind, name, fingerprint, config, files
    models: list[str] = field(default_factory=list)  # those that really answered
    dataset_version: str | None = None
    dataset_fingerprint: str | None = None
    dataset_path: str | None = None
    n_cases: int = 0
    repeats: int = 1
    graders: dict[str, str] = field(default_factory=dict)  # fingerprints by name
    graders_chosen: bool = False  # from what the cases carry, as the user named none
    metrics: dict[str, Metric] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    summary: dict[str, Any] = field(default_factory=dict)
    revision: int = 0
    pruned: bool = False  # its text is gone, and its figures stay

    @property
    def finished(self) -> bool:
        return self.status == "finished"

    @property
    def ingested(self) -> bool:
        return self.target.get("kind") == "ingest"

    @property
    def outputs_id(self) -> str:
        """The id of the run that called the target."""
        return self.origin_id or self.id

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> RunInfo:
        times: dict[str, Any] = {k: datetime.fromisoformat(v) for k, v in fields.items() if k.endswith("_at") and v}
        fields = fields | times | {"metrics": {k: metric_from_dict(v) for k, v in fields["metrics"].items()}}
        return cls(**fields)


def metric_from_dict(fields: dict[str, Any]) -> Metric:
    fields = fields | {"scale": fields["scale"] and tuple(fields["scale"])}
    return Metric(**fields)


@dataclass
class Results:
    """The tables are in the set's order, then by trial. Their columns are in `store.tables`."""

    info: RunInfo
    case_table: pa.Table
    outputs: pa.Table
    scores: pa.Table
    unsampled: list[str] = field(default_factory=list)  # ids of the full set that this run left out
    retired: dict[str, str] = field(default_factory=dict)

    @cached_property
    def derived(self) -> dict[Any, Any]:
        """Room for figures that were worked out from these tables, which never change."""
        return {}

    @cached_property
    def cases(self) -> dict[str, Case]:
        cases = (Case(**orjson.loads(text)) for text in self.case_table.column("case").to_pylist())
        return {case.id: case for case in cases}

    def rows(self, case_id: str) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        """One case's outputs and scores, without turning the other cases' into Python objects."""
        start, count = self._spans.get(case_id, (0, 0))
        width = len(self.info.metrics)  # every output has one score for each metric
        return self.outputs.slice(start, count).to_pylist(), self.scores.slice(start * width, count * width).to_pylist()

    @cached_property
    def _spans(self) -> dict[str, tuple[int, int]]:
        spans: dict[str, tuple[int, int]] = {}
        for row, case_id in enumerate(self.outputs.column("case_id").to_pylist()):
            start = spans.get(case_id, (row, 0))[0]
            spans[case_id] = (start, row - start + 1)
        return spans


def trial_passed(error_kind: str | None, safety: bool, scores: Iterable[tuple[str, bool | None]]) -> bool | None:
    """One trial's verdict, from how its target failed, if it did, and each score's status and verdict."""
    if error_kind:
        return safety and error_kind == "filtered"
    verdict = None
    for status, passed in scores:
        if status == "error":
            return None
        if passed is not None:
            verdict = passed and verdict is not False
    return verdict
