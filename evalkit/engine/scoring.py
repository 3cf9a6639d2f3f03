"""Turns whatever a grader returned into rows of scores, and applies the pass marks."""

from __future__ import annotations

import math
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

from evalkit.records import Case, Metric, Score
from evalkit.redaction import redact, redact_error
from evalkit.store.tables import Row, json_text


def as_score(result: Any) -> Score:
    score = result if isinstance(result, Score) else Score(result)
    if score.status != "ok" or type(score.value) in (bool, float, int):
        return score
    value: Any = score.value
    if getattr(value, "size", None) == 1:  # one of NumPy's
        value = value.item()
    if value is None and score.passed is not None:
        value = bool(score.passed)
    if not isinstance(value, Real | Decimal):
        return Score.error(f"The grader returned {value!r:.80}. Return a bool, a number, a Score or a dict of those.")
    return Score(value if isinstance(value, bool) else float(value), score.passed, score.reason, details=score.details)


def by_metric(result: Any, name: str, declared: tuple[Metric, ...]) -> dict[str | None, Score]:
    """Scores by their metrics' names. Under `None`, a failure or a skip that stands for all of a grader's metrics."""
    if isinstance(result, Mapping) and "score" in result and isinstance(result.get("reason"), str):
        result = Score(
            result["score"], result.get("passed", result.get("pass")), result["reason"]
        )  # as a judge replies
    if isinstance(result, Mapping):
        return {str(key): as_score(value) for key, value in result.items()}
    score = as_score(result)
    return {None if score.status != "ok" else declared[0].name if declared else name: score}


def discovered(name: str, score: Score, source: Any, *, users: bool) -> Metric:
    """The metric of a plain function, which shows only in what it returns. A user's 0s and 1s are verdicts."""
    binary = score.value in (0, 1) if users else isinstance(score.value, bool)
    return Metric(name, source, scale=(0, 1) if binary else None, binary=binary)


def score_row(name: str | None, score: Score, metric: Metric | None, case: Case) -> Row:
    if score.status == "ok" and metric:
        value = float(score.value or 0)
        if not math.isfinite(value):
            score = Score.error(f"The grader returned {value}, which is not a score.", score.details)
        elif metric.scale and not metric.scale[0] <= value <= metric.scale[1]:
            score = Score.error(f"{value:g} is outside the scale, {metric.scale[0]:g} to {metric.scale[1]:g}.")
    mask = redact_error if score.status == "error" else redact
    reason = None if score.reason is None else mask(str(score.reason))
    row: Row = {"metric": name, "status": score.status, "reason": reason}
    if score.details is not None:
        row["details"] = json_text(score.details)
    if score.status == "ok" and metric:
        row |= {"value": value, "passed": _passed(score, value, metric, case)}
        if row["passed"] is None and metric.binary:
            # It stands only if the metric turns out to have no other values, which the ledger checks at the end.
            row |= {"passed": bool(value) != metric.lower_is_better, "presumed": True}
    return row


def _passed(score: Score, value: float, metric: Metric, case: Case) -> bool | None:
    slack = 1e-9  # 70% of a scale is seldom a round number in binary
    own_name = f"min_{metric.name}".lower()
    for name, own_mark in case.metadata.items():
        if own_mark is not None and name.lower() == own_name:
            return value >= float(own_mark) - slack
    if score.passed is not None:
        return bool(score.passed)
    if metric.pass_at is not None:
        return value <= metric.pass_at + slack if metric.lower_is_better else value >= metric.pass_at - slack
    return score.value != metric.lower_is_better if isinstance(score.value, bool) else None
