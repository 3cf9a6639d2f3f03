"""Run, then gate: the one path that `evalkit run`, `evalkit ingest`, `run_profile` and pytest share."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from evalkit.analysis.findings import Finding
from evalkit.api.comparisons import Comparison, compare
from evalkit.api.runs import Run, RunLike, StoreLike, get
from evalkit.api.verdicts import Verdict
from evalkit.errors import EvalkitError, InputError
from evalkit.records import to_json
from evalkit.redaction import redact_error
from evalkit.store.exports import check_suffix
from evalkit.store.files import write_whole
from evalkit.views.blocks import Block, Text
from evalkit.views.ci import case_tests, gate_test, to_junit, to_summary
from evalkit.views.shown import Shown
from evalkit.workflows.baselines import after_main_run, approvals, baseline_for, current, no_baseline
from evalkit.workflows.comparing import check_baseline
from evalkit.workflows.rules import Rules

T = TypeVar("T")


@dataclass(repr=False, eq=False)
class Outcome(Shown):
    """A run, its comparison with the baseline if there was one, the gate's verdict, and what followed from it."""

    run: Run
    comparison: Comparison | None
    verdict: Verdict
    pairwise: Shown | None = None
    alerts: Shown | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def status(self) -> str:
        return self.verdict.status

    @property
    def exit_code(self) -> int:
        return self.verdict.exit_code

    def check(self) -> None:
        """Raise `AssertionError` unless the gate passed."""
        __tracebackhide__ = True
        self.verdict.check()

    def __bool__(self) -> bool:
        return bool(self.verdict)

    def to_markdown(self) -> str:
        """The verdict first, and short enough for a pull request's comment."""
        details = [part._blocks() for part in (self.comparison, self.pairwise, self.run) if part is not None]
        return to_summary([*self.verdict._blocks(), *map(Text, self.notes), *sum(details, [])])

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Write summary.md, junit.xml and result.json."""
        findings = self.verdict.findings
        tests = [*case_tests(self.run.results, findings, gated=self.comparison is not None), gate_test(findings)]
        write_whole(Path(folder, "summary.md"), self.to_markdown().encode())
        write_whole(Path(folder, "junit.xml"), to_junit(self.run.suite, tests))
        write_whole(Path(folder, "result.json"), to_json(self.to_dict()))

    def _parts(self) -> dict[str, Shown]:
        parts = {"run": self.run, "comparison": self.comparison, "pairwise": self.pairwise, "alerts": self.alerts}
        return {name: part for name, part in (parts | {"gate": self.verdict}).items() if part is not None}

    def _blocks(self) -> list[Block]:
        parts = self._parts()
        if not (self.comparison or self.verdict.findings or self.run.info.ci or _of_project(self.run)):
            del parts["gate"]  # a run by hand with nothing to go by needs no verdict
        return [*(block for part in parts.values() for block in part._blocks()), *map(Text, self.notes)]

    def _summary(self) -> dict[str, Any]:
        return {name: part.to_dict() for name, part in self._parts().items()} | {"notes": self.notes}


def run_and_gate(
    make: Callable[[], Run],
    *,
    baseline: RunLike | None = None,
    rules: Mapping[str, Any],
    out: str | os.PathLike[str] | None = None,
    source: Path | None = None,
    suite: str | None = None,
    store: StoreLike = None,
    pairwise_model: Any = None,
    **pairwise_options: Any,
) -> Outcome:
    """Make a run, and gate it against `baseline`, else against the approved one, else on its own.

    Rules that are None come from evalkit.toml. `source` is the file that the run reads.
    """
    # Whatever can be refused is refused before a call is paid for.
    Rules.of(rules)
    if out:
        _check_out(Path(out), {"the file that the run reads": source, "the baseline": baseline})
    before = None if baseline in (None, "baseline") else get(baseline, suite=suite, store=store)
    if before is not None:
        check_baseline(before.results)

    run = make()
    if out:
        run.export(out)
    info = run.info
    if before is None and (approved := baseline_for(run.store, info.suite, info.target_name, without=info.outputs_id)):
        before = Run(approved, run.store)
    comparison = None if before is None else compare(before, run)
    verdict = (run if comparison is None else comparison).gate(**rules)
    told = after_main_run(run.store, run.results, comparison.diff if comparison else None, verdict.findings)
    if comparison is None:
        verdict = _without_baseline(verdict, run, required=baseline is not None)
    outcome = Outcome(run, comparison, verdict, notes=[told] if told else [])
    if pairwise_model is not None and before is not None:
        from evalkit.api.preferences import pairwise

        judge = {"model": pairwise_model, **pairwise_options}
        outcome.pairwise = _aside(outcome, "Pairwise judging", lambda: pairwise(before, run, **judge))
    # A pass is what closes the alert of a gate that was blocked on the same branch.
    if info.ci or (info.profile and info.triggered_by == "schedule"):
        from evalkit.api.trends import alert

        alerted = _aside(outcome, "Alerting", lambda: alert(info.suite, verdict=verdict, run=run))
        if alerted and (info.triggered_by == "schedule" or any(d.status != "not set up" for d in alerted.deliveries)):
            outcome.alerts = alerted
    return outcome


def _check_out(out: Path, needed: Mapping[str, object]) -> None:
    check_suffix(out)
    for what, path in needed.items():
        if isinstance(path, str | os.PathLike) and out.exists() and Path(path).resolve() == out.resolve():
            raise InputError(f"--out {out} would overwrite {what}. Name another file.")


def _of_project(run: Run) -> bool:
    """Whether whoever made the run counts on its being gated."""
    return bool(run.info.profile or run.info.target_name or current(run.store, run.suite))


def _without_baseline(verdict: Verdict, run: Run, *, required: bool) -> Verdict:
    """A project's check of a change that compared nothing must not pass: the store may just be missing."""
    info = run.info
    if approvals(run.store, info.suite, info.target_name):  # this run has just become the first
        return verdict.amended()
    if not required and not (info.ci and _of_project(run)):
        return verdict
    message = no_baseline(run.store, info.suite, info.target_name)
    if info.ci:
        message += f" `evalkit sync push` hands it to CI, whose job must first fill the store {run.store}."
    return verdict.amended([Finding("no_baseline", "inconclusive", message)])


def _aside(outcome: Outcome, what: str, step: Callable[[], T]) -> T | None:
    """A step whose failure is told, and costs neither the verdict nor its exit code."""
    try:
        return step()
    except EvalkitError as error:
        outcome.notes.append(f"{what} failed: {redact_error(str(error))}")
        return None
