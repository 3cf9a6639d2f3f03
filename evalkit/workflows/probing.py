"""Measures a judge by changing what should not matter, and counting the verdicts that change with it."""

from __future__ import annotations

import random
from dataclasses import dataclass, replace

import numpy as np
import orjson

from evalkit.analysis.calibration.check import Check
from evalkit.analysis.tallies import average
from evalkit.engine.callees import Callee, as_grader
from evalkit.errors import InputError
from evalkit.graders.rubrics import named_rubrics
from evalkit.records import Case, Metric, to_json
from evalkit.stats.intervals import wilson
from evalkit.store.results import Results
from evalkit.store.tables import Row
from evalkit.workflows.calibrating import Bench, grade_outputs
from evalkit.workflows.preferences import judge_pairs

PADDING = (
    "\n\nThank you for asking. It is a good question, and one that deserves a careful and considered reply. I have "
    "tried to set this out as clearly as I can, and I hope that you find it useful. Please read it at your own pace."
)
Outputs = list[tuple[Case, Row]]


@dataclass
class Stability:
    """Of `n` outputs, the share whose verdict (or, with no pass mark, score) stayed the `same`."""

    n: int
    same: float | None
    interval: tuple[float, float] | None
    changed: list[str]
    to_pass: int = 0
    to_fail: int = 0
    shift: float | None = None  # of the mean score
    unscored: int = 0


@dataclass
class Length:
    """A positive `correlation` means that the longer an output is, the more the judge overrates it."""

    n: int
    median: float  # characters
    errors_short: float | None
    errors_long: float | None
    correlation: float | None
    p_value: float | None
    error_correlation: float | None  # with being wrong, whichever way
    error_p_value: float | None


@dataclass
class Probed:
    metric: Metric
    repeat: Stability | None
    order: Stability | None
    padding: Stability | None
    length: Length | None
    paired: bool  # the order is that of two runs' answers, not of criteria and passages


def _stability(n: int, changed: list[str], asked: int) -> Stability:
    return Stability(n, 1 - len(changed) / n if n else None, wilson(n - len(changed), n), changed, unscored=asked - n)


def _compared(outputs: Outputs, before: list[Row], after: list[Row]) -> Stability:
    rows = zip(outputs, before, after, strict=True)
    both = [(case.id, a, b) for (case, _), a, b in rows if a.get("value") is not None and b.get("value") is not None]
    moved = [(case_id, b["passed"]) for case_id, a, b in both if _outcome(a) != _outcome(b)]
    found, verdicts = _stability(len(both), [case_id for case_id, _ in moved], len(outputs)), [v for _, v in moved]
    shift = average([b["value"] - a["value"] for _, a, b in both])
    return replace(found, to_pass=verdicts.count(True), to_fail=verdicts.count(False), shift=shift)


def _outcome(score: Row) -> float | bool:
    return score["value"] if score["passed"] is None else score["passed"]


def _reversed_passages(case: Case, row: Row) -> tuple[Case, Row]:
    if not row["retrieved"]:
        return replace(case, context=case.context[::-1]) if isinstance(case.context, list) else case, row
    passages = orjson.loads(row["retrieved"])
    return case, row | {"retrieved": to_json(passages[::-1]).decode()} if isinstance(passages, list) else row


def _reversed_criteria(judge: Callee) -> Callee:
    rebuild = judge.spec.parts.get("rebuild")
    criteria = named_rubrics(rebuild.keywords["criteria"]) if rebuild and judge.spec.kind == "judge" else {}
    listed = [{name: rubric} if rubric else name for name, rubric in criteria.items()]
    return as_grader(rebuild(criteria=listed[::-1])) if rebuild and len(listed) > 1 else judge


def _swapped_answers(bench: Bench, judge: Callee, metric: Metric, other: Results, ids: set[str]) -> Stability:
    if judge.spec.kind != "judge":
        raise InputError("Only a judge() can choose between two answers. Leave out against=, or give one as judge=.")
    few = replace(bench.results)
    few.cases = {case_id: case for case_id, case in bench.results.cases.items() if case_id in ids}
    given = judge.spec.parts["rebuild"].keywords
    duels = judge_pairs(bench.store, other, few, given["model"], given["criteria"], bench.options).duels
    n, flipped = sum(duel.flipped is not None for duel in duels), [duel.case_id for duel in duels if duel.flipped]
    return _stability(n, flipped, n + sum(duel.score is None for duel in duels))  # equal answers are never asked about


def _length(check: Check) -> Length | None:
    from scipy.stats import spearmanr

    rows = np.flatnonzero(check.counted).tolist()
    if len(rows) < 10:
        return None
    sizes = np.array([len(text) for text in check.column("output", rows)])
    errors = (check.pairs.judge - check.pairs.people)[rows]
    if check.metric.lower_is_better and not check.classes:
        errors = -errors
    found: list[float | None] = []
    for kind in (errors, np.abs(errors)):
        found += map(float, spearmanr(sizes, kind)) if np.ptp(sizes) and np.ptp(kind) else (None, None)
    long = sizes > np.median(sizes)
    rates = [average((errors[half] != 0).tolist()) for half in (~long, long)]
    return Length(len(rows), float(np.median(sizes)), *rates, *found)


def probe_judge(bench: Bench, judge: Callee | None, n: int, against: Results | None) -> Probed:
    """With no live judge, as for a column of scores, only its errors by length can be measured."""
    results, metric, length = bench.results, bench.metric, None
    if bench.is_labelled():
        length = _length(Check(bench.sample(judge)[0]))
    if judge is None:
        if length is None or metric.source != "recorded":
            raise InputError(f"The grader of {metric.name} is not at hand, and probes must call it. Give it as judge=.")
        return Probed(metric, None, None, None, length, False)
    answered = [row for row, status in enumerate(results.outputs.column("status").to_pylist()) if status == "ok"]
    drawn = sorted(random.Random(0).sample(answered, min(n, len(answered))))
    rows = [results.outputs.slice(row, 1).to_pylist()[0] for row in drawn]
    outputs = [(results.cases[row["case_id"]], row) for row in rows]
    metric, first = grade_outputs(bench.store, outputs, judge, metric.name, bench.options)

    def changed(others: Outputs, grader: Callee = judge, *, again: bool = False) -> Stability | None:
        """Only the outputs for which something differs are asked about, unless the point is to ask again."""
        places = [i for i, other in enumerate(others) if again or grader is not judge or other != outputs[i]]
        options = replace(bench.options, cache=False) if again else bench.options
        asked = [others[i] for i in places]
        _, scores = grade_outputs(bench.store, asked, grader, bench.metric.name, options)
        return _compared(asked, [first[i] for i in places], scores) if asked else None

    order: Stability | None = None
    if against:
        order = _swapped_answers(bench, judge, metric, against, {case.id for case, _ in outputs})
    elif judge.spec.kind in ("judge", "panel", "faithfulness") or "context" in judge.named.values():
        order = changed([_reversed_passages(*output) for output in outputs], _reversed_criteria(judge))
    padded = [
        (case, row if row["output_is_json"] else row | {"output": row["output"] + PADDING}) for case, row in outputs
    ]
    return Probed(metric, changed(outputs, again=True), order, changed(padded), length, against is not None)
