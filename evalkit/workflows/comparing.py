"""Compares two runs, first grading the baseline again where the ruler has changed and the graders are at hand."""

from __future__ import annotations

from evalkit.analysis.differences import Diff
from evalkit.analysis.rulers import rulers
from evalkit.engine.callees import Callee
from evalkit.errors import InputError
from evalkit.store.folder import Store
from evalkit.store.results import Results
from evalkit.workflows.grading import graded_like
from evalkit.workflows.running import Options, at_hand


def check_baseline(baseline: Results) -> None:
    info = baseline.info
    if not info.finished:
        raise InputError(f"Run {info.name} ({info.id}) is unfinished, so it cannot be a baseline. Resume it first.")


def compare_results(store: Store, baseline: Results, candidate: Results, graders: list[Callee] | None = None) -> Diff:
    """`graders` that are not the candidate's own grade both runs."""
    check_baseline(baseline)
    live = at_hand(candidate.info.id)
    options = live.options if live else Options()
    if graders is not None and any(candidate.info.graders.get(g.name) != g.fingerprint for g in graders):
        candidate = graded_like(store, candidate, graders, {}, options)
    graders = live.graders if graders is None and live else graders
    was = rulers(baseline, candidate)
    if not graders or not was.differ:
        return Diff(baseline, candidate)
    # Recorded scores were made against the old reference and cannot be made again, so those cases stay unlike.
    recorded = any(metric.source == "recorded" for metric in baseline.info.metrics.values())
    edited = {} if recorded else {case_id: candidate.cases[case_id] for case_id in was.edited}
    return Diff(graded_like(store, baseline, graders, edited, options), candidate, regraded=was)
