"""The baseline of each suite and named target: a log of approvals, over runs that never change."""

from __future__ import annotations

import getpass
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from evalkit.analysis.differences import Diff
from evalkit.analysis.findings import Finding, count, some, status
from evalkit.analysis.suspects import improvement
from evalkit.errors import InputError, StoreError
from evalkit.redaction import redact_error
from evalkit.store.folder import Store
from evalkit.store.results import Results, RunInfo, now
from evalkit.workflows.config import load_config
from evalkit.workflows.pooling import combined, history
from evalkit.workflows.provenance import git, provenance

LOG = "approvals"
GOOD_TRIALS = 5  # with fewer, a case that passed by luck looks reliable


@dataclass
class Approval:
    """`pooled` runs lend their trials, and `added` names the later run that gave each further case.

    `branch` is set for a run that was not made on the main branch: it is a baseline only there, and never in CI.
    """

    run_id: str
    at: datetime
    by: str
    reason: str | None
    automatic: bool
    suite: str
    target_name: str | None = None
    branch: str | None = None
    pooled: list[str] = field(default_factory=list)
    added: dict[str, str] = field(default_factory=dict)


def _standing(store: Store) -> list[Approval]:
    found: list[Approval] = []
    for record in store.log(LOG):
        action, run_id = record.pop("action"), record["run_id"]
        if action == "approve":
            found.append(Approval(at=datetime.fromisoformat(record.pop("at")), **record))
        elif action == "undo":
            found = [approval for approval in found if approval.run_id != run_id]
            for approval in found:
                approval.added = {case_id: run for case_id, run in approval.added.items() if run != run_id}
        elif extended := next((a for a in reversed(found) if a.run_id == record["baseline"]), None):
            extended.added |= dict.fromkeys(record["cases"], run_id)
    here = provenance() if any(approval.branch for approval in found) else {}
    return [a for a in found if not a.branch or (not here["ci"] and a.branch == here["branch"])]


def approvals(store: Store, suite: str, target_name: str | None = None) -> list[Approval]:
    """Those that were not undone, oldest first. The last is the baseline."""
    return [a for a in _standing(store) if (a.suite, a.target_name) == (suite, target_name)]


def current(store: Store, suite: str | None = None) -> list[Approval]:
    """The baseline of every named target, of one suite or of all."""
    return list({(a.suite, a.target_name): a for a in _standing(store) if suite in (None, a.suite)}.values())


def baseline_for(
    store: Store, suite: str, target_name: str | None = None, *, without: str | None = None
) -> Results | None:
    """The approved run with its pooled trials and added cases, less any trial of the outputs `without`."""
    if not (standing := approvals(store, suite, target_name)):
        return None
    approval, entries = standing[-1], {entry.id: entry for entry in store.entries()}

    def read(run_id: str) -> Results:
        if run_id not in entries:
            raise StoreError(f"The baseline needs run {run_id}, which is not in {store}. Restore it, or approve a run.")
        return store.read(store.info(entries[run_id]))

    results, later = read(approval.run_id), dict[str, set[str]]()
    for case_id, run_id in approval.added.items():
        later.setdefault(run_id, set()).add(case_id)
    earlier = [run for run in map(read, approval.pooled) if run.info.outputs_id != without]
    if earlier or later:
        results = combined(results, earlier, [(read(run_id), ids) for run_id, ids in later.items()])
    # The header is what stays with a run when it is graded again or exported.
    made_of = {"pooled": [run.info.outputs_id for run in earlier], "added": approval.added}
    results.info.summary = results.info.summary | {"baseline": made_of}
    return results


def source_of(baseline: RunInfo, case_id: str) -> str:
    """The id of the run that gave a baseline this case."""
    return baseline.summary.get("baseline", {}).get("added", {}).get(case_id, baseline.id)


def whose(suite: str | None, target_name: str | None) -> str:
    return " on ".join(filter(None, [suite, target_name]))


def no_baseline(store: Store, suite: str | None, target_name: str | None = None) -> str:
    said = f"There is no baseline for {whose(suite, target_name)} yet." if suite else "There is no baseline yet."
    # A renamed case file or target is the usual cause, and naming the old one cures it.
    if others := [a for a in current(store) if a.suite == suite or a.target_name == target_name]:
        names = some([whose(other.suite, other.target_name) for other in others])
        said += f" There is one for {names}: to meet it, use that target's name and that suite (suite in evalkit.toml)."
    return (
        f"{said} The first passing CI run on the main branch becomes one. To make one now, run the main branch with "
        f"--repeats {GOOD_TRIALS}, then `evalkit approve` (in Python, run.approve())."
    )


def who() -> str:
    named = os.environ.get("GITHUB_ACTOR") or os.environ.get("GITLAB_USER_LOGIN")
    return named or (git("config", "user.name") or "").strip() or getpass.getuser()


def on_main(info: RunInfo) -> bool:
    main = load_config().main_branch
    return info.triggered_by != "pull_request" and info.branch in (main, "master" if main == "main" else main)


def _unfit(results: Results) -> str | None:
    info = results.info
    if not info.finished or info.summary.get("outages"):
        return f"it {'met an outage' if info.finished else 'is unfinished'}. Resume it first"
    if info.pruned:
        return "it was pruned, so its outputs could not be graded again. Make a new run"
    if "ok" not in results.scores.column("status").to_pylist():
        return "nothing in it was graded. See its errors, then run it again"
    return None


def approve(store: Store, results: Results, reason: str | None, by: str | None, *, automatic: bool = False) -> Approval:
    info = results.info
    if why := _unfit(results):
        raise InputError(f"Run {info.name} ({info.id}) cannot be a baseline: {why}.")
    if all(entry.id != info.id for entry in store.entries()):  # it was read from an exported file
        with store.writing(info.id):
            store.save_cases(info.id, results.case_table, results.unsampled, results.retired)
            store.save(results)
    # Approving a subset must not leave the other cases unguarded.
    before = baseline_for(store, info.suite, info.target_name) if results.unsampled else None
    kept = {i: source_of(before.info, i) for i in results.unsampled if i in before.cases} if before else {}
    # An improvement shows that something changed, so earlier runs are not alike even at the same commit.
    improved = automatic and approvals(store, info.suite, info.target_name)
    record: dict[str, Any] = {
        "suite": info.suite,
        "target_name": info.target_name,
        "automatic": automatic,
        "branch": None if on_main(info) else info.branch,
        "pooled": [] if improved else history(store, info),
        "added": kept,
    }
    return Approval(**_append(store, "approve", info, reason, by, **record))


def undo(store: Store, info: RunInfo, reason: str | None, by: str | None) -> None:
    """Take back a run's approval, and any cases that it added. The approval before it stands again."""
    if not any(record["run_id"] == info.id for record in store.log(LOG)):
        raise InputError(f"Run {info.name} ({info.id}) was never approved. `evalkit approve --list` shows which were.")
    _append(store, "undo", info, reason, by)


def _append(store: Store, action: str, info: RunInfo, reason: str | None, by: str | None, **more: Any) -> Any:
    at = now()
    record = {"run_id": info.id, "by": by or who(), "reason": reason and redact_error(reason), **more}
    store.append(LOG, [record | {"action": action, "at": at.isoformat(timespec="microseconds")}])
    return record | {"at": at}


def after_main_run(store: Store, results: Results, diff: Diff | None, findings: Sequence[Finding]) -> str | None:
    """What a passing CI run on the main branch does to the baseline, done and told. Any other run does nothing."""
    info = results.info
    if not info.ci or not on_main(info) or status(findings) != "pass" or _unfit(results):
        return None
    if info.dirty:
        return "This run cannot make or extend a baseline, as the job changed tracked files. `git status` names them."
    if info.summary.get("replayed") or any(record["run_id"] == info.id for record in store.log(LOG)):
        return None
    standing = approvals(store, info.suite, info.target_name)
    if not standing:
        approve(store, results, "The first passing run on the main branch.", "CI", automatic=True)
        return f"This run is now the first baseline of {info.suite}."
    if diff is None or (diff.baseline.info.id, diff.candidate.info.id) != (standing[-1].run_id, info.id):
        return None  # it was not set against today's baseline
    old = diff.baseline.info
    if info.started_at < old.started_at:
        return None
    whole = diff.before.keys().isdisjoint(results.unsampled) and info.repeats >= min(old.repeats, GOOD_TRIALS)
    clean = not any(finding.state == "dismissed" for finding in findings)
    if whole and clean and (gain := improvement(diff)):
        approve(store, results, gain, "CI", automatic=True)
        return f"This run is now the baseline: {gain}"
    new = [case_id for case_id in diff.added if diff.after[case_id].values]
    renewed = [case_id for case_id in _outdated(diff, findings) if diff.after[case_id].values]
    if not new and not renewed:
        return None
    _append(store, "add", info, None, "CI", baseline=old.id, cases=new + renewed)
    told = [f"Added {count(len(new), 'new case')} to the baseline: {some(new)}."] if new else []
    if renewed:
        told.append(f"The baseline now has this run's trials of what was fixed, edited or waived: {some(renewed)}.")
    return " ".join(told)


def _outdated(diff: Diff, findings: Sequence[Finding]) -> list[str]:
    """Cases that the baseline no longer guards: were one to break after this run, the gate would let it through."""
    cases = [*diff.rulers.other_input, *diff.rulers.edited, *(diff.regraded.edited if diff.regraded else ())]
    cases += [finding.cases[0] for finding in findings if (finding.rule, finding.state) == ("broke", "waived")]
    for case_id, pair in diff.pairs.items():
        # Anything less than all failures before and all passes now would let lucky runs raise the baseline.
        fixed = (pair.was, pair.now) == (0, 1) and len(pair.after.evidence) >= GOOD_TRIALS
        if fixed or (pair.was is None and pair.now is not None):
            cases.append(case_id)
    return list(dict.fromkeys(cases))
