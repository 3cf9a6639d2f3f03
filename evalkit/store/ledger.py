"""The rows of a run in progress, and how they become its tables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import orjson

from evalkit.collector import collector_paused
from evalkit.records import Case, Metric, as_text, to_json
from evalkit.store.results import Results, RunInfo, metric_from_dict, trial_passed
from evalkit.store.tables import OUTPUTS, SCORES, Row, pick, to_table

if TYPE_CHECKING:
    import pyarrow as pa

Trial = tuple[str, int]
NOT_GRADED = "The run stopped before this was graded."


class Ledger:
    """Takes records one by one: `["output", row]`, `["scores", case_id, trial, grader, rows]` or `["metric", m]`.

    The same records go to `sink`, the run's journal, so replaying that after a crash gives the same ledger.
    """

    def __init__(self, metrics: Iterable[Metric] = ()) -> None:
        self.metrics = {metric.name: metric for metric in metrics}
        self.outputs: dict[Trial, Row] = {}
        self.scores: dict[tuple[str, int, str], list[Row]] = {}
        self.sink: Callable[[list[Any]], None] | None = None

    def add(self, *records: list[Any]) -> None:
        if self.sink:
            self.sink(list(records))
        for record in records:
            if record[0] == "output":
                self.outputs[record[1]["case_id"], record[1]["trial"]] = record[1]
            elif record[0] == "scores":
                self.scores[record[1], record[2], record[3]] = record[4]
            else:
                metric = record[1] if isinstance(record[1], Metric) else metric_from_dict(record[1])
                self.metrics[metric.name] = metric

    def records(self) -> list[list[Any]]:
        return [
            *(["metric", metric] for metric in self.metrics.values()),
            *(["output", row] for row in self.outputs.values()),
            *(["scores", *key, rows] for key, rows in self.scores.items()),
        ]

    @classmethod
    @collector_paused()
    def of(cls, results: Results, graders: Iterable[str]) -> Ledger:
        """A run's outputs, with what these graders made of the ones that have an answer."""
        kept = set(graders)
        ledger = cls()
        ledger.outputs = {(row["case_id"], row["trial"]): row for row in results.outputs.to_pylist()}
        for row in results.scores.to_pylist() if kept else ():
            if row["grader"] in kept and ledger.outputs[row["case_id"], row["trial"]]["status"] == "ok":
                ledger.scores.setdefault((row["case_id"], row["trial"], row["grader"]), []).append(row)
        scored = {row["metric"] for rows in ledger.scores.values() for row in rows if row["status"] == "ok"}
        ledger.metrics = {name: metric for name, metric in results.info.metrics.items() if name in scored}
        return ledger

    def assemble(self, info: RunInfo, case_table: pa.Table, unsampled: list[str], retired: dict[str, str]) -> Results:
        """The tables, with one score for every output and metric: what is missing is recorded as missing."""
        metrics = {name: [m for m in self.metrics.values() if m.grader == name] for name in info.graders}
        for name, fingerprint in info.graders.items():
            metrics[name] = metrics[name] or [Metric(name, grader=name, fingerprint=fingerprint)]
        trials: dict[str, list[int]] = {}
        for case_id, trial in self.outputs:
            trials.setdefault(case_id, []).append(trial)
        verdicts: dict[Trial, bool | None] = {}

        def score_rows() -> Iterator[Row]:
            for case_id, category, safety in pick(case_table, "case_id", "category", "safety"):
                for trial in sorted(trials.get(case_id, ())):
                    failure = self.outputs[case_id, trial].get("error_kind")
                    place = {"run_id": info.id, "case_id": case_id, "trial": trial, "category": category}
                    rows = [
                        row | place
                        for grader, expected in metrics.items()
                        for row in _complete(self.scores.get((case_id, trial, grader)), expected, failure)
                    ]
                    marks = ((row["status"], row.get("passed")) for row in rows)
                    verdicts[case_id, trial] = trial_passed(failure, safety, marks)
                    yield from rows

        def output_rows() -> Iterator[Row]:
            for case_id, input_hash, text in pick(case_table, "case_id", "input_hash", "case"):
                case = Case(**orjson.loads(text))
                for trial in sorted(trials.get(case_id, ())):
                    row = self.outputs[case_id, trial]
                    context = orjson.loads(row["retrieved"]) if row["retrieved"] else case.context
                    yield row | {
                        "run_id": info.id,
                        "category": case.category,
                        "input": as_text(case.input),
                        "input_hash": input_hash,
                        "expected": None if case.expected is None else as_text(case.expected),
                        "context": None if context is None else as_text(context),
                        "metadata": to_json(case.metadata).decode(),
                        "passed": verdicts[case_id, trial],
                    }

        scores = to_table(score_rows(), SCORES)
        info = replace(
            info,
            metrics={metric.name: metric for group in metrics.values() for metric in group},
            models=sorted({row["model"] for row in self.outputs.values() if row["model"]}),
        )
        return Results(info, case_table, to_table(output_rows(), OUTPUTS), scores, unsampled, retired)


def _complete(rows: list[Row] | None, metrics: list[Metric], failure: str | None) -> Iterator[Row]:
    """One row for each of a grader's metrics. A row that names no metric stands for them all."""
    if failure:
        rows = [{"metric": None, "status": "skipped", "reason": "The target gave no answer."}]
    elif rows is None:
        rows = [{"metric": None, "status": "error", "reason": NOT_GRADED}]
    given = {row["metric"]: row for row in rows}
    rest = given.get(None) or {"status": "skipped", "reason": "The grader gave no such score for this case."}
    for metric in metrics:
        row = given.get(metric.name, rest) | {"metric": metric.name, "source": metric.source, "grader": metric.grader}
        yield row | {"passed": None} if row.get("presumed") and not metric.binary else row
        if "cost_usd" in rest:  # one call, so its cost stands on one row
            rest = {name: rest.get(name) for name in ("status", "reason", "details")}
