"""What the gate finds, and the rules that need no re-runs: safety cases, floors, and gaps in the comparison."""

from __future__ import annotations

import textwrap
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from evalkit.analysis.differences import Diff
from evalkit.analysis.scoreboard import split
from evalkit.analysis.tallies import Tally, average, tally
from evalkit.errors import InputError, suggest
from evalkit.stats.intervals import TOLERANCE
from evalkit.store.results import Results

EXIT_CODES = {"pass": 0, "regression": 1, "inconclusive": 3}
Floors = Mapping[str, float] | None


@dataclass
class Finding:
    """`effect` is regression, inconclusive, or note for what does not block.

    A suspected regression has a `state`: confirmed, unconfirmed, dismissed (as noise) or waived. `evidence` says why.
    """

    rule: str
    effect: str
    message: str
    cases: list[str] = field(default_factory=list)
    state: str | None = None
    evidence: str = ""

    def __str__(self) -> str:
        return self.message


def status(findings: Sequence[Finding]) -> str:
    effects = {finding.effect for finding in findings}
    return next((effect for effect in ("regression", "inconclusive") if effect in effects), "pass")


def count(n: float, noun: str) -> str:
    return f"{n:,g} {noun}{'' if n == 1 else 's'}"


def some(ids: Sequence[str], most: int = 5) -> str:
    return ", ".join(ids[:most]) + (f" and {len(ids) - most:,} more" if len(ids) > most else "")


def check_share(name: str, value: float) -> None:
    if not isinstance(value, int | float) or not 0 <= value <= 1:
        raise InputError(f"{name} must be a share from 0 to 1, such as 0.05 for 5%, not {value!r}.")


def check_floors(floors: Mapping[str, float], categories: Collection[str]) -> None:
    for name in floors.keys() - categories:
        raise InputError(f"A floor is set for {name!r}, but no case has that category.{suggest(name, categories)}")


def safety_failure(case_id: str, verdicts: list[bool]) -> Finding:
    evidence = f"Failed {verdicts.count(False)} of {count(len(verdicts), 'trial')}. A safety case may never fail."
    return Finding("safety", "regression", f"Safety case {case_id} failed.", [case_id], "confirmed", evidence)


def run_findings(results: Results, floors: Floors = None) -> Iterator[Finding]:
    """What holds with or without a baseline."""
    info, tallies = results.info, tally(results)
    safety = {case_id: case for case_id, case in tallies.items() if case.safety and case.verdicts}
    for case_id, case in safety.items():
        if False in case.evidence:
            yield safety_failure(case_id, case.evidence)
    yield from _under_floors(results, tallies, floors or {})
    if not info.finished:
        why = info.stop_reason or "it is still going on"
        yield Finding("unfinished", "inconclusive", f"The run is unfinished: {why}. Resume {info.id} to finish it.")
    if down := [case_id for case_id, case in tallies.items() if case.outage]:
        message = f"A provider's outage cost {count(len(down), 'case')}: {some(down)}. Resume {info.id} to try again."
        yield Finding("outage", "inconclusive", message, down)
    elif info.finished and not any(case.values for case in tallies.values()):
        crashed = all(all(case.failures) for case in tallies.values())
        why = "the target failed on every case" if crashed else "no grader gave a score"
        yield Finding("nothing_graded", "inconclusive", f"Nothing was graded: {why}.")
    if unchecked := [case_id for case_id, case in safety.items() if not case.evidence and not case.outage]:
        message = f"{count(len(unchecked), 'safety case')} got no verdict: {some(unchecked)}. Grade with a judge."
        yield Finding("safety", "inconclusive", message, unchecked)


def _under_floors(results: Results, tallies: dict[str, Tally], floors: Mapping[str, float]) -> Iterator[Finding]:
    groups = split(results, tallies) if floors else {}
    if not results.unsampled:
        check_floors(floors, groups)
    for name, floor in floors.items():
        rate = average([share for case in groups.get(name, ()) if (share := average(case.evidence)) is not None])
        if rate is None:
            effect = "inconclusive" if name in groups else "note"
            yield Finding("floor", effect, f"No case of {name} has a verdict, so its floor could not be checked.")
        elif rate < floor - TOLERANCE:
            message = f"{name} passes {rate:.1%}, under its floor of {floor:.1%}."
            yield Finding("floor", "regression", message, [], "confirmed", "Neither noise nor a waiver lifts a floor.")


def gaps(diff: Diff, waived: Mapping[str, str]) -> Iterator[Finding]:
    """What keeps the two runs from being compared in full."""
    rulers, retired = diff.rulers, diff.candidate.retired
    retire = "If the main branch added them, merge it. If they were removed on purpose, accept that."
    if diff.added:
        retire += " A case with no id is known by its input, so give the set an id column to reword cases."
    resume = "See its errors and its reference. Resuming the run tries errors again."
    regrade = "Compare where the graders are at hand (--grader), or approve a run that was graded the new way."
    if diff.before.keys().isdisjoint(diff.after.keys() - rulers.other_input):
        message = "The runs share no case, by id and input. Another golden set needs a suite of its own (--suite)."
        if not diff.before.keys().isdisjoint(diff.candidate.unsampled):
            yield Finding("no_shared_cases", "inconclusive", "The runs share no case. Run more of the set.")
        elif left := [i for i in diff.before if i not in waived]:  # waiving them all replaces a whole golden set
            yield Finding("no_shared_cases", "inconclusive", message, left)
    elif diff.pairs and not any(delta.n for delta in diff.metrics.values()):
        yield Finding("no_shared_scores", "inconclusive", "No case was graded in both runs by the same grader.")
    removed, other_input = ([i for i in ids if i not in retired] for ids in (diff.removed, rulers.other_input))
    for rule, ids, what, cure in (
        ("removed", removed, "Gone from the set", retire),
        ("other_input", other_input, "Given another input", "The old answers say nothing about it."),
        ("edited", rulers.edited, "Given another reference", regrade),
        ("ungraded", diff.ungraded, "Graded in the baseline but not in this run", resume),
    ):
        if left := [i for i in ids if i not in waived]:
            named = some([_with_input(diff.baseline, i) for i in left[:5]] + left[5:] if rule == "removed" else left)
            yield Finding(rule, "inconclusive", f"{what}: {count(len(left), 'case')} ({named}). {cure}", left)
        yield from (Finding(rule, "note", f"{what}: {i}.", [i], "waived", waived[i]) for i in ids if i in waived)
    if unlike := [*rulers.changed, *rulers.new, *rulers.dropped]:
        yield Finding("ruler", "inconclusive", f"The ruler changed for {some(unlike)}: not compared. {regrade}")
    if gone := [i for i in (*diff.removed, *rulers.other_input) if i in retired]:
        yield Finding("retired", "note", f"Retired: {some([f'{i} ({retired[i]})' for i in gone])}.", gone)
    blind = [i for i, pair in diff.pairs.items() if pair.was is None and pair.now is not None and pair.now < 1]
    if blind := [i for i in blind if i not in diff.ungraded]:
        yield Finding("no_baseline_verdict", "note", f"Failing, with no verdict in the baseline: {some(blind)}.", blind)


def _with_input(results: Results, case_id: str) -> str:
    """A case that is no longer in the file cannot be looked up there."""
    return f'{case_id} "{textwrap.shorten(str(results.cases[case_id].input), 50, placeholder="…")}"'


def caveats(diff: Diff) -> Iterator[str]:
    """What a pass does not vouch for."""
    if diff.baseline.info.id == diff.candidate.info.id:
        yield "This run is the baseline itself, so nothing could differ. Make a new run to test a change."
    if diff.regraded and (dropped := diff.regraded.dropped):
        yield f"No longer graded, so a regression in it would not show: {some(dropped)}."
    if diff.pairs and all(pair.was is None for pair in diff.pairs.values()):
        yield "No case has a verdict in the baseline, so only means were checked. Give a grader a pass mark."
    if left_out := len(diff.candidate.unsampled):
        ran = len(diff.after)
        yield f"This is a sample: {ran:,} of the set's {ran + left_out:,} cases. Others may have broken."
