"""Frees the space of old runs. Their text goes and their figures stay, since a trend reads each case's scores."""

from __future__ import annotations

import io
from collections import Counter, defaultdict
from dataclasses import replace
from datetime import timedelta

from evalkit.records import to_json
from evalkit.store.folder import Entry, Store
from evalkit.store.results import Results, RunInfo, now
from evalkit.store.tables import CASES, OUTPUTS, PRUNED, SCORES, pick, with_columns
from evalkit.workflows import baselines


def choose(store: Store, days: float, keep: int, suite: str | None) -> tuple[list[RunInfo], dict[str, list[RunInfo]]]:
    """The old runs that may be pruned, and the others by the reason to leave them whole."""
    # The whole log, since an approval may hold on another branch, or again after an undo.
    approved = {
        run_id
        for record in store.log(baselines.LOG)
        for run_id in (record["run_id"], *record.get("pooled", ()), *record.get("added", {}).values())
    }
    labelled = {label["run_id"] for label in store.log("labels")}
    due, kept, seen = [], defaultdict(list), Counter[str]()
    for info in reversed(store.infos()):
        seen[info.suite] += 1
        if info.pruned or suite not in (None, info.suite) or (now() - info.started_at) / timedelta(days=1) <= days:
            continue
        reasons = {
            "part of a baseline": info.id in approved,
            "labelled": not labelled.isdisjoint((info.id, info.outputs_id)),
            "still running": info.status == "running",
            f"among a suite's newest {keep}": seen[info.suite] <= keep,
        }
        if reason := next((reason for reason, holds in reasons.items() if holds), None):
            kept[reason].append(info)
        else:
            due.append(info)
    return due, kept


def prune_run(store: Store, info: RunInfo, dry_run: bool) -> int:
    """Gives the bytes that it frees."""
    import pyarrow.parquet

    results = store.read(info)
    thin = _without_text(results)
    freed = sum(path.stat().st_size for path in store.files(results.info))
    for table in (thin.case_table, thin.outputs, thin.scores):
        pyarrow.parquet.write_table(table, file := io.BytesIO(), compression="zstd")
        freed -= file.tell()
    if not dry_run:
        with store.writing(info.id):
            if store.info(Entry.of(info)).revision != info.revision:
                return 0  # it was resumed or pruned meanwhile
            store.save(thin)
    return max(0, freed)


def _without_text(results: Results) -> Results:
    was = results.info
    notices = [*was.notices, f"This run was pruned on {now():%Y-%m-%d}: its scores remain, but not its text."]
    info = replace(was, pruned=True, revision=was.revision + 1, notices=notices, finished_at=was.finished_at or now())
    cases = [replace(case, input=PRUNED, expected=None, context=None) for case in results.cases.values()]
    answers = [output_hash and PRUNED for output_hash in results.outputs["output_hash"].to_pylist()]
    gone = dict.fromkeys(("expected", "context", "retrieved", "tool_calls", "output_is_json"), [None] * len(answers))
    reasons = [None if status == "ok" else reason for status, reason in pick(results.scores, "status", "reason")]
    return Results(
        info,
        with_columns(results.case_table, CASES, case=[to_json(case).decode() for case in cases]),
        with_columns(results.outputs, OUTPUTS, input=[PRUNED] * len(answers), output=answers, **gone),
        with_columns(results.scores, SCORES, reason=reasons, details=[None] * len(reasons)),
    )
