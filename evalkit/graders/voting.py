"""A panel: several judges grade the same output, and their majority or mean stands."""

from __future__ import annotations

import asyncio
import dataclasses
import inspect
from collections.abc import Awaitable, Sequence
from statistics import fmean, median_low
from typing import Any

from evalkit.errors import AccessError, InputError
from evalkit.graders.declaring import Grader
from evalkit.graders.judging import PASS_SHARE, overall
from evalkit.records import Case, Metric, Score, Spec, described, spec_of
from evalkit.redaction import redact_error


def _all_metrics(spec: Spec) -> tuple[Metric, ...]:
    return (*spec.metrics, *spec.parts.get("safety", ()))


def _checked(judges: Sequence[Grader], vote: str) -> list[Spec]:
    if vote not in ("majority", "mean"):
        raise InputError(f'vote={vote!r} is unknown. Give "majority" or "mean".')
    specs = [spec_of(judge) for judge in judges] if isinstance(judges, list | tuple) else []
    members = [spec for spec in specs if spec and spec.kind in ("judge", "faithfulness")]
    if len(members) < max(2, len(specs)):
        raise InputError("A panel takes a list of two or more graders made by judge() or faithfulness().")
    shapes = [[(m.name, m.scale, m.pass_at) for m in _all_metrics(spec)] for spec in members]
    for number, shape in enumerate(shapes, 1):
        if shape != shapes[0]:
            raise InputError(
                f"Judge {number} of the panel scores {shape}, and the first scores {shapes[0]} (metric, scale, pass "
                "mark). Give them all the same; their models and rubrics may differ."
            )
    return members


async def _hear(answer: Awaitable[Any], metrics: Sequence[Metric]) -> dict[str, Score]:
    try:
        scores = await answer
    except AccessError:
        raise
    except Exception as error:
        scores = Score.error(redact_error(f"{type(error).__name__}: {error}"))
    return scores if isinstance(scores, dict) else {metric.name: scores for metric in metrics}


def _combine(votes: dict[str, Score], mark: float, vote: str) -> Score:
    if all(score.status == "skipped" for score in votes.values()):
        return next(iter(votes.values()))
    values = [float(score.value) for score in votes.values() if score.value is not None]
    passes, absent = sum(value >= mark for value in values), len(votes) - len(values)
    disagree = 0 < passes < len(values)
    details = {"disagree": disagree, "votes": [{"judge": who, **dataclasses.asdict(s)} for who, s in votes.items()]}
    lines = [f"{who}: {s.status if s.value is None else f'{s.value:g}'}. {s.reason or ''}" for who, s in votes.items()]
    tally = f"{passes} of {len(values)} pass" + (f", and {absent} gave no score" if absent else "")
    reason = "\n".join([("The judges disagree: " if disagree else "") + tally, *map(str.strip, lines)])
    # A majority stands only if the missing votes could not have overturned it.
    undecided = vote == "majority" and passes <= len(votes) / 2 < passes + absent
    if undecided or len(values) <= len(votes) / 2:
        return Score.error(f"Too few judges answered to decide. {reason}", details)
    # The low median reaches any pass mark exactly when more than half of the scores do.
    value = median_low(values) if vote == "majority" else round(fmean(values), 9)
    return Score(value, value >= mark, reason, details=details)


def panel(judges: Sequence[Grader], *, vote: str = "majority", name: str | None = None) -> Grader:
    """Several judges of the same criteria as one grader. The reason shows each one's score, and any disagreement.

    By "majority" the score is the median, which passes when more than half of the judges pass; by "mean" it is their
    mean. A judge that fails casts no vote. `name` names a lone criterion's metric, and is the prefix of several.
    """
    specs = _checked(judges, vote)
    models = [spec.metrics[0].model or "judge" for spec in specs]
    members = [f"{model} #{i}" if models.count(model) > 1 else model for i, model in enumerate(models, 1)]
    first = specs[0].metrics
    takes = [list(inspect.signature(judge).parameters) for judge in judges]

    def renamed(metric: Metric) -> Metric:
        title = metric.name if not name else name if first == (metric,) else f"{name}_{metric.name}"
        if vote == "mean" and metric.binary:
            metric = dataclasses.replace(metric, binary=False, pass_at=PASS_SHARE)
        return dataclasses.replace(metric, name=title, model=", ".join(models))

    own = {metric.name: renamed(metric) for metric in _all_metrics(specs[0])}

    async def grade(case: Case, output: Any, context: Any = None, tool_calls: Any = None) -> dict[str, Score]:
        given = {"case": case, "output": output, "context": context, "tool_calls": tool_calls}
        calls = [judge(**{key: given[key] for key in keys}) for judge, keys in zip(judges, takes, strict=True)]
        heard = await asyncio.gather(*(_hear(call, first) for call in calls), return_exceptions=True)
        answers = [answer for answer in heard if isinstance(answer, dict)]
        for stop in (answer for answer in heard if isinstance(answer, BaseException)):
            raise stop
        scores: dict[str, Score] = {}
        for key, metric in own.items():
            if metric.pass_at is None:
                scores[metric.name] = overall(list(scores.values()))
            elif any(key in answer for answer in answers):
                # A judge that failed as a whole answered for its first metric, but not for a safety case's extra one.
                votes = {who: a.get(key, a[first[0].name]) for who, a in zip(members, answers, strict=True)}
                mark = case.metadata.get(f"min_{metric.name}")
                scores[metric.name] = _combine(votes, metric.pass_at if mark is None else float(mark), vote)
        return scores

    def check() -> None:
        for spec in specs:
            if spec.check:
                spec.check()

    def rebuild(**changes: Any) -> Grader:
        return panel([spec.parts["rebuild"](**changes) for spec in specs], vote=vote, name=name)

    metrics = tuple(own.values())
    config = {"judges": [spec.config for spec in specs], "vote": vote}
    parts = {"rebuild": rebuild, "safety": metrics[len(first) :]}
    return described(grade, name or "panel", Spec("panel", config, metrics[: len(first)], "paced", check, parts=parts))
