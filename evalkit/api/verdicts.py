"""The gate, and what it answers."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from evalkit.analysis.calibration.standing import Standing, judge_standings
from evalkit.analysis.differences import Diff
from evalkit.analysis.findings import EXIT_CODES, Finding, caveats, gaps, run_findings, status
from evalkit.analysis.suspects import Suspects
from evalkit.store.folder import Store
from evalkit.store.results import Results
from evalkit.views.blocks import Block
from evalkit.views.shown import Shown
from evalkit.views.verdicts import Grounds, advice, verdict_blocks
from evalkit.workflows.baselines import approvals, no_baseline, source_of
from evalkit.workflows.confirming import Confirmation
from evalkit.workflows.rules import Rules
from evalkit.workflows.running import named_graders
from evalkit.workflows.waivers import read_waivers


class Verdict(Shown):
    """`status` is `"pass"`, `"regression"` or `"inconclusive"`, and `findings` says why.

    `reruns` counts the calls that this gate made, `judges` says whether each judge is calibrated, and `advice` what to
    do next.
    """

    def __init__(self, findings: list[Finding], grounds: Grounds) -> None:
        self.findings = findings
        self.status = status(findings)
        self.exit_code = EXIT_CODES[self.status]
        self.reruns, self.judges, self.advice = grounds.made, grounds.judges, advice(findings, grounds)
        self._grounds = grounds

    def check(self) -> None:
        """Raise `AssertionError` unless it passed."""
        __tracebackhide__ = True
        if self.status != "pass":
            raise AssertionError(repr(self))

    def __bool__(self) -> bool:
        return self.status == "pass"  # so that `assert diff.gate()` can fail

    def amended(self, findings: Iterable[Finding] = ()) -> Verdict:
        """The same verdict with further findings, and without its hint about baselines."""
        return Verdict([*self.findings, *findings], replace(self._grounds, hint=None))

    def _blocks(self) -> list[Block]:
        return verdict_blocks(self.findings, self._grounds)

    def _summary(self) -> dict[str, Any]:
        grounds = self._grounds
        return {
            **{name: getattr(self, name) for name in ("status", "exit_code", "findings", "advice", "judges")},
            "baseline": grounds.baseline and grounds.baseline.info.id,
            "candidate": grounds.candidate.info.id,
            "reruns": {"made": grounds.made, "reused": grounds.reused, "cost_usd": grounds.cost_usd or None},
        }


def _own_findings(store: Store, results: Results, rules: Rules) -> tuple[list[Finding], list[Standing]]:
    findings, judges = list(run_findings(results, rules.floors)), judge_standings(store, results)
    for judge in judges:
        if rules.require_calibrated and judge.verdict != "trusted":
            message = f"The gate requires calibrated judges, and the judge of {judge.metric} is not: {judge.verdict}."
            findings.append(Finding("calibration", "inconclusive", message))
    return findings, judges


def gate_run(store: Store, results: Results, **given: Any) -> Verdict:
    """The rules that need no baseline. It takes all of `Rules`, so that one set serves both gates."""
    info = results.info
    rules, notes = Rules.of(given).settled(results, ())
    findings, judges = _own_findings(store, results, rules)
    if approvals(store, info.suite, info.target_name):
        hint = 'To set it against the baseline, use `evalkit gate` (in Python, compare("baseline", run).gate()).'
    else:
        hint = no_baseline(store, info.suite, info.target_name)
    return Verdict([*findings, *notes], Grounds(results, judges, hint=hint))


def gate_diff(store: Store, diff: Diff, **given: Any) -> Verdict:
    """The whole gate. It takes the fields of `Rules`."""
    old, new = diff.baseline.info, diff.candidate.info
    metrics = old.metrics | new.metrics
    rules, notes = Rules.of(given).settled(diff.candidate, metrics)
    own, judges = _own_findings(store, diff.candidate, rules)
    waived, lapsed = read_waivers(old)
    again, stopped = Confirmation(store, diff), None
    suspects = Suspects(diff, rules.limits(metrics), waived, again.reruns)
    # An ingested run has no target to call, which the verdict then says in place of how to confirm.
    if rules.confirm or new.ingested:
        graders = getattr(diff, "given", []) if rules.graders is None else named_graders(rules.graders)
        stopped = again.confirm(suspects, rules.target, graders, rules.max_reruns)
    findings = [*suspects.findings(), *own, *gaps(diff, waived), *notes]
    sources = {case_id: source_of(old, case_id) for finding in findings for case_id in finding.cases}
    grounds = Grounds(diff.candidate, judges, diff.baseline, sources, set(waived), lapsed, stopped)
    grounds.caveats = list(caveats(diff))
    grounds.made, grounds.reused, grounds.cost_usd = again.made, again.reused, again.cost_usd
    return Verdict(findings, grounds)
