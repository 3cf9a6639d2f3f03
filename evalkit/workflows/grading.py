"""Grades outputs that already exist, made elsewhere or stored here. Nothing in this file calls a target."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from evalkit.datasets import Recording
from evalkit.engine.callees import Callee
from evalkit.engine.driving import drive
from evalkit.engine.loop import RunLoop
from evalkit.engine.scoring import score_row
from evalkit.errors import InputError
from evalkit.records import Case, digest
from evalkit.redaction import remember_environment
from evalkit.store.folder import Store
from evalkit.store.ledger import Ledger
from evalkit.store.results import Results, new_id, now
from evalkit.store.tables import CASES, case_row, failure_row, output_row, to_table
from evalkit.workflows.running import Job, Options, new_job, pick_graders

REGRADED = "This run grades the outputs of run"


def ingest_job(
    store: Store, recording: Recording, graders: Any, options: Options, *, at: Any, judge_model: Any, **header: Any
) -> Job:
    dataset, recorded = recording.dataset, {}
    # Scores that came with the outputs are what the user wants to see, unless graders are named too.
    graders = [] if graders is None and recording.metrics else graders
    chosen = pick_graders(graders, dataset, judge_model)
    for metric in recording.metrics:
        if any(metric.name in (grader.name, *(m.name for m in grader.spec.metrics)) for grader in chosen):
            raise InputError(f"{metric.name!r} is both a score column and a grader. Give the grader another name=.")
        # A column that holds only 0 and 1 in one run may hold fractions in the next, and is the same ruler.
        marks = (None, None) if metric.binary else (metric.scale, metric.pass_at)
        ruler = digest(["recorded", metric.name, *marks, metric.lower_is_better])
        recorded[metric.name] = replace(metric, grader=metric.name, fingerprint=ruler)
    remember_environment()
    cases, ledger = {case.id: case for case in dataset}, Ledger(recorded.values())
    for row in recording.rows:
        if row.error:
            ledger.add(["output", failure_row(row.case_id, row.trial, "crash", row.error)])
            continue
        ledger.add(["output", output_row(row.case_id, row.trial, row.output)])
        for name, metric in recorded.items():
            scores = [score_row(name, row.scores[name], metric, cases[row.case_id])] if name in row.scores else []
            ledger.add(["scores", row.case_id, row.trial, name, scores])
    header |= {
        "target": {"kind": "ingest", "name": dataset.path.name if dataset.path else "recorded outputs"},
        "started_at": as_time(recording.at if at is None else at),
        "repeats": 1 + max(row.trial for row in recording.rows),
        "graders": {name: m.fingerprint for name, m in recorded.items()} | {g.name: g.fingerprint for g in chosen},
    }
    plan = options.plan(store, [(cases[case_id], trial) for case_id, trial in ledger.outputs], None, chosen)
    job = new_job(store, dataset, plan, options, graders_chosen=graders is None, **header)
    if header["started_at"]:  # today's checkout says nothing about outputs that were made at another time
        job.info = replace(job.info, commit_sha=header.get("commit_sha"), dirty=None)
    return replace(job, ledger=ledger)


def as_time(value: Any) -> datetime | None:
    """A moment in UTC. One that names no time zone is taken as UTC."""
    if value is None:
        return None
    try:
        moment = datetime.fromisoformat(str(value))
    except (TypeError, ValueError):
        raise InputError(f"{value!r} is not a time. Write it as 2026-03-14 or 2026-03-14T09:30.") from None
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def regrade_job(
    store: Store, results: Results, graders: list[Callee], options: Options, *, name: str | None, keep: bool
) -> Job:
    """A new run with the same outputs. With `keep`, scores that the new graders do not replace stay."""
    old = results.info
    new_metrics = {name for grader in graders for name in (grader.name, *(m.name for m in grader.spec.metrics))}
    replaced = {metric.grader for metric in old.metrics.values() if metric.name in new_metrics} | new_metrics
    kept = {name: ruler for name, ruler in old.graders.items() if keep and name not in replaced}
    dropped = [name for name in old.graders if name not in kept and name not in replaced]
    told = f"{REGRADED} {old.outputs_id} again."
    if dropped:
        told += f" It leaves out the scores of {', '.join(dropped)}; keep=True would keep them."
    info = replace(
        old,
        notices=[*(notice for notice in old.notices if not notice.startswith(REGRADED)), told],
        id=new_id(),
        name=name or old.name,
        origin_id=old.outputs_id,
        created_at=now(),
        status="running",
        finished_at=None,
        graders=kept | {grader.name: grader.fingerprint for grader in graders},
        metrics={},
        graders_chosen=False,
        revision=0,
    )
    ledger = Ledger.of(results, kept)
    cases = results.cases
    scheduled = ledger.outputs if old.finished else [(c, trial) for c in cases for trial in range(old.repeats)]
    plan = options.plan(store, [(cases[case_id], trial) for case_id, trial in scheduled], None, graders)
    return Job(store, info, results.case_table, plan, options, ledger, results.unsampled, results.retired)


def graded_like(
    store: Store, results: Results, graders: list[Callee], edited: Mapping[str, Case], options: Options
) -> Results:
    """The run as these graders see it, with the edited cases in place of its own. The store keeps the original.

    Scores that the same ruler made of an unedited case are reused, and recorded scores are left as they are.
    """
    old = results.info
    recorded = {m.grader: m.fingerprint for m in old.metrics.values() if m.source == "recorded"}
    rulers = recorded | {grader.name: grader.fingerprint for grader in graders}
    ledger = Ledger.of(results, [name for name, ruler in rulers.items() if old.graders.get(name) == ruler])
    ledger.scores = {key: rows for key, rows in ledger.scores.items() if key[0] not in edited or key[2] in recorded}
    cases = results.cases | dict(edited)
    trials = [(cases[case_id], trial) for case_id, trial in ledger.outputs]
    loop = RunLoop(replace(options, max_cost=None, max_minutes=None).plan(store, trials, None, graders), ledger)
    drive(loop, f"grading {old.name} again", options.progress)
    if loop.failure:
        raise loop.failure
    table = to_table(map(case_row, cases.values()), CASES) if edited else results.case_table
    return ledger.assemble(replace(old, graders=rulers), table, results.unsampled, results.retired)
