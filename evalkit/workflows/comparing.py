"""Compares two runs, first grading the baseline again where the ruler has changed and the graders are at hand."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from evalkit.analysis.differences import Diff
from evalkit.analysis.rulers import rulers
from evalkit.analysis.tallies import tally
from evalkit.engine.callees import Callee, as_grader
from evalkit.errors import InputError
from evalkit.store.folder import Store
from evalkit.store.ledger import NOT_GRADED
from evalkit.store.results import Results, RunInfo
from evalkit.workflows.baselines import baseline_for, no_baseline
from evalkit.workflows.config import load_config
from evalkit.workflows.grading import graded_like
from evalkit.workflows.running import Options, at_hand, named_graders


class Compared(Diff):
    """Remembers the graders that it was `given`, which re-runs need, and the `original` of a baseline graded again."""

    def __init__(self, baseline: Results, candidate: Results, given: list[Callee], original: Results | None = None):
        was = rulers(original, candidate) if original else None
        super().__init__(baseline, candidate, was if was and was.differ else None)
        self.given, self._original = given, original

    @cached_property
    def ungraded(self) -> list[str]:
        """Also cases that the new ruler skips in both runs, as it does one whose reference was blanked."""
        lost = super().ungraded
        if self._original and self.regraded:
            original = tally(self._original)
            for case_id, pair in self.pairs.items():
                measured = original[case_id].values.keys() & self.candidate.info.metrics.keys()
                if not all(pair.after.failures) and not measured <= pair.after.values.keys():
                    lost.append(case_id)
        return list(dict.fromkeys(lost))


def check_baseline(baseline: Results) -> None:
    info = baseline.info
    if not info.finished:
        raise InputError(f"Run {info.name} ({info.id}) is unfinished, so it cannot be a baseline. Resume it first.")


def _unchanged(graders: list[Callee]) -> list[Callee]:
    """None of them, if a later notebook cell changed a setting that one reads: that makes it another ruler."""
    return graders if all(as_grader(g.function).fingerprint == g.fingerprint for g in graders) else []


def own_graders(info: RunInfo, given: list[Callee] | None = None) -> list[Callee] | None:
    """The very graders that scored a run, if all are at hand: given, from this process, or in evalkit.toml."""

    def sources() -> Iterator[list[Callee]]:
        yield _unchanged(given or [])
        yield from (_unchanged(live.graders) for run_id in (info.id, info.outputs_id) if (live := at_hand(run_id)))
        yield named_graders(load_config().graders() or [])

    recorded = {metric.grader for metric in info.metrics.values() if metric.source == "recorded"}
    wanted = [(name, ruler) for name, ruler in info.graders.items() if name not in recorded]
    found: dict[tuple[str, str], Callee] = {}
    for graders in sources():
        found = {(grader.name, grader.fingerprint): grader for grader in graders} | found
        if all(key in found for key in wanted):
            return [found[key] for key in wanted]
    return None


def fitted_baseline(store: Store, baseline: Results, candidate: RunInfo) -> Results:
    """`"baseline"` means the one of the candidate's own target, and never holds the candidate's own trials."""
    old, made_of = baseline.info, baseline.info.summary.get("baseline")
    target_name = candidate.target_name or old.target_name
    if not made_of or (target_name == old.target_name and candidate.outputs_id not in made_of["pooled"]):
        return baseline
    if fitted := baseline_for(store, old.suite, target_name, without=candidate.outputs_id):
        return fitted
    raise InputError(no_baseline(store, old.suite, target_name))


def compare_results(store: Store, baseline: Results, candidate: Results, graders: list[Callee] | None = None) -> Diff:
    """`graders` that are not the candidate's own grade both runs."""
    baseline = fitted_baseline(store, baseline, candidate.info)
    check_baseline(baseline)
    live = at_hand(candidate.info.id)
    options = live.options if live else Options()
    if graders is not None and any(candidate.info.graders.get(g.name) != g.fingerprint for g in graders):
        candidate = graded_like(store, candidate, graders, {}, options)
    was = rulers(baseline, candidate)
    # A case that joined the baseline while other graders were in use has no score from the baseline's own.
    outdated = was.differ or (
        "baseline" in baseline.info.summary and NOT_GRADED in baseline.scores["reason"].to_pylist()
    )
    if outdated and graders is None:
        graders = own_graders(candidate.info) or (_unchanged(live.graders) if live else None)
    if not graders or not outdated:
        return Compared(baseline, candidate, graders or [])
    if baseline.info.ingested and any(grader.spec.kind == "promptfoo" for grader in graders):
        # promptfoo's recorded scores came from the very assertions that are at hand, so these can be made again.
        metrics = {name: replace(metric, source="code") for name, metric in baseline.info.metrics.items()}
        baseline = replace(baseline, info=replace(baseline.info, metrics=metrics))
    # Recorded scores were made against the old reference and cannot be made again, so those cases stay unlike.
    recorded = any(metric.source == "recorded" for metric in baseline.info.metrics.values())
    edited = {} if recorded else {case_id: candidate.cases[case_id] for case_id in was.edited}
    return Compared(graded_like(store, baseline, graders, edited, options), candidate, graders, baseline)
