"""The gate, and what it answers."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from evalkit.analysis.calibration.standing import Standing, judge_standings
from evalkit.analysis.differences import Diff
from evalkit.analysis.findings import EXIT_CODES, Finding, Floors, gaps, run_findings, status
from evalkit.analysis.suspects import MAX_DROP, MaxDrop, Suspects, drop_limits
from evalkit.errors import InputError
from evalkit.store.folder import Store
from evalkit.store.results import Results
from evalkit.views.blocks import Block
from evalkit.views.shown import Shown
from evalkit.views.verdicts import Grounds, advice, verdict_blocks
from evalkit.workflows.baselines import approvals, no_baseline, source_of
from evalkit.workflows.config import load_config
from evalkit.workflows.confirming import Confirmation
from evalkit.workflows.running import check_positive, named_graders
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


def _project_rules(results: Results) -> dict[str, Any]:
    """evalkit.toml's rules, which name the categories and metrics of its own suite."""
    config, info = load_config(), results.info
    rules = config.gate if config.suite in (None, info.suite) else {}
    if "floors" in rules and config.cases and Path(info.dataset_path or "").name != config.cases.name:
        present = set(results.case_table.column("category").to_pylist())  # other cases need not have every category
        return rules | {"floors": {name: floor for name, floor in rules["floors"].items() if name in present}}
    return rules


def _own_findings(
    store: Store, results: Results, floors: Floors, require_calibrated: bool | None, rules: dict[str, Any]
) -> tuple[list[Finding], list[Standing]]:
    findings = list(run_findings(results, rules.get("floors") if floors is None else floors))
    judges = judge_standings(store, results)
    if rules.get("require_calibrated") if require_calibrated is None else require_calibrated:
        for judge in (judge for judge in judges if judge.verdict != "trusted"):
            message = f"The gate requires calibrated judges, and the judge of {judge.metric} is not: {judge.verdict}."
            findings.append(Finding("calibration", "inconclusive", message))
    return findings, judges


def gate_run(
    store: Store,
    results: Results,
    *,
    max_drop: MaxDrop | None = None,
    floors: Floors = None,
    confirm: bool = False,
    target: Callable[..., Any] | str | None = None,
    graders: Any = None,
    max_reruns: int | None = None,
    require_calibrated: bool | None = None,
) -> Verdict:
    """The rules that need no baseline. It takes the others too, so that one set of rules serves both gates."""
    info = results.info
    findings, judges = _own_findings(store, results, floors, require_calibrated, _project_rules(results))
    if approvals(store, info.suite, info.target_name):
        hint = 'To set it against the baseline, use `evalkit gate` (in Python, compare("baseline", run).gate()).'
    else:
        hint = no_baseline(info.suite, info.target_name)
    return Verdict(findings, Grounds(results, judges, hint=hint))


def gate_diff(
    store: Store,
    diff: Diff,
    *,
    max_drop: MaxDrop | None = None,
    floors: Floors = None,
    confirm: bool = False,
    target: Callable[..., Any] | str | None = None,
    graders: Any = None,
    max_reruns: int | None = None,
    require_calibrated: bool | None = None,
) -> Verdict:
    """Rules that are not given come from evalkit.toml, but for `confirm`: only asking for it calls the target.

    max_drop            the share by which a metric may worsen (0.05), or one for each metric
    floors              each category's lowest pass rate
    confirm             re-run the suspects, to tell a regression from noise
    target, graders     what made the run, if this process did not; by default those of evalkit.toml
    max_reruns          the most re-runs of this run, over all gates
    require_calibrated  inconclusive unless every judge is trusted
    """
    old, new, rules = diff.baseline.info, diff.candidate.info, _project_rules(diff.candidate)
    max_reruns = rules.get("max_reruns") if max_reruns is None else max_reruns
    check_positive("max_reruns", max_reruns or None, whole=True)
    if not isinstance(confirm, bool):
        raise InputError(f"confirm is True or False, not {confirm!r}.")
    metrics = list(old.metrics | new.metrics)
    limits, doubts = drop_limits(rules.get("max_drop", MAX_DROP) if max_drop is None else max_drop, metrics)
    if doubts and max_drop not in (None, rules.get("max_drop")):  # the file may name a metric of another profile
        raise InputError(doubts[0])
    own, judges = _own_findings(store, diff.candidate, floors, require_calibrated, rules)
    waived, lapsed = read_waivers(old)
    again = Confirmation(store, diff)
    suspects = Suspects(diff, limits, waived, again.reruns)
    given = getattr(diff, "given", []) if graders is None else named_graders(graders)
    # An ingested run has no target to call, which the verdict then says in place of how to confirm.
    stopped = again.confirm(suspects, target, given, max_reruns) if confirm or new.ingested else None
    findings = [*suspects.findings(), *own, *gaps(diff, waived), *(Finding("limit", "note", d) for d in doubts)]
    sources = {case_id: source_of(old, case_id) for finding in findings for case_id in finding.cases}
    grounds = Grounds(diff.candidate, judges, diff.baseline, sources, set(waived), lapsed, stopped)
    if old.id == new.id:
        grounds.hint = "This run is the baseline itself, so nothing could differ. Make a new run to test a change."
    grounds.made, grounds.reused, grounds.cost_usd = again.made, again.reused, again.cost_usd
    return Verdict(findings, grounds)
