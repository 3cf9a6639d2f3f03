"""Presents the gate's verdict: what blocks, what was let through and why, and what to do next."""

from __future__ import annotations

import shlex
from collections import Counter
from dataclasses import dataclass, field

from evalkit.analysis.calibration.standing import Standing
from evalkit.analysis.findings import Finding, count, some, status
from evalkit.analysis.suspects import ONE_TRIAL
from evalkit.analysis.tallies import detail
from evalkit.store.results import Results
from evalkit.views.blocks import Banner, Block, Cell, Table, Text, clip, dollars

_TONES = {"pass": "good", "regression": "bad", "inconclusive": "warn", "note": "muted"}
_STATES = {"confirmed": "bad", "unconfirmed": "warn", "dismissed": "good", "waived": "warn"}
_WAIVABLE = ("broke", "count", "drop", "other_input", "removed", "edited", "ungraded", "no_shared_cases")
MOST = 10
MOST_ACCEPTED = {False: 20, True: 1000}  # cases in the waiver's command; in CI, a further round costs a whole job


@dataclass
class Grounds:
    """What a verdict rests on, beside its findings."""

    candidate: Results
    judges: list[Standing]
    baseline: Results | None = None
    sources: dict[str, str] = field(default_factory=dict)  # the run that a waiver of each case must name
    waived: set[str] = field(default_factory=set)
    lapsed: set[str] = field(default_factory=set)
    stopped: str | None = None  # why confirming could not be finished
    hint: str | None = None  # how to get a baseline, or to use it
    caveats: list[str] = field(default_factory=list)
    made: int = 0
    reused: int = 0
    cost_usd: float = 0.0


class Command(Text):
    """A line to copy into a shell."""


def verdict_blocks(findings: list[Finding], grounds: Grounds) -> list[Block]:
    outcome, new = status(findings), grounds.candidate.info
    old = grounds.baseline and grounds.baseline.info
    against = f"against the baseline {old.name} ({old.id})" if old else "on its own"
    blocks: list[Block] = [Banner(f"Gate: {outcome}", _TONES[outcome], f"{new.name} ({new.id}) {against}")]
    blocks += _table("Blocking", [f for f in findings if f.effect == "regression"], grounds.candidate)
    blocks += [Text(f"• {f.message}", "warn") for f in findings if f.effect == "inconclusive"]
    blocks += _table("Let through", [f for f in findings if f.effect == "note" and f.state], grounds.candidate)
    blocks += [Command(line) if line.startswith("  ") else Text(line) for line in advice(findings, grounds)]
    blocks += [Text(f.message, "muted") for f in findings if f.effect == "note" and not f.state]
    if grounds.made or grounds.reused:
        reused = f", {grounds.reused:,} reused from an earlier gate" if grounds.reused else ""
        cost = f", costing {dollars(grounds.cost_usd)}" if grounds.cost_usd else ""
        blocks.append(
            Text(f"Re-runs: {grounds.made:,} made{reused}{cost}. They change none of the run's scores.", "muted")
        )
    alike: dict[tuple[str, str], list[str]] = {}
    for judge in grounds.judges:
        alike.setdefault((judge.verdict, judge.sentence), []).append(judge.metric)
    for (verdict, sentence), metrics in alike.items():
        tone = "warn" if verdict == "not trusted" else "muted"
        blocks.append(Text(f"Judge of {', '.join(metrics)}. {sentence}", tone))
    return blocks


def _table(title: str, findings: list[Finding], candidate: Results) -> list[Block]:
    """Every finding about the whole run, and the first few about one case."""
    whole = [f for f in findings if f.rule in ("count", "drop", "floor") and f.state != "waived"]
    single = [f for f in findings if f not in whole]
    listed = {f.cases[0] for f in single}
    whole = [f for f in whole if f.rule != "count" or not listed.issuperset(f.cases)]  # it would only repeat them
    single.sort(key=lambda f: (f.rule != "safety", f.state != "confirmed"))
    rows: list[list[object]] = []
    for finding in (*single[:MOST], *whole):
        what = finding.message
        if finding.rule in ("broke", "safety"):
            case = detail(candidate, finding.cases[0])
            lead = f"{case.id} {'is flaky' if finding.state == 'dismissed' else 'regressed'}."
            what = f"{finding.message if finding.rule == 'safety' else lead} {clip(case.why, 200)}"
        elif finding.rule == "drop" and finding.state != "waived" and finding.cases:
            what += f" Most of all in {some(finding.cases, 3)}."
        rows.append([Cell(finding.state or "", tone=_STATES.get(finding.state or "")), what, finding.evidence])
    states = ", ".join(f"{n:,} {state}" for state, n in Counter(f.state for f in single[MOST:]).items())
    more = f"Also {states}: {some([f.cases[0] for f in single[MOST:]], 2 * MOST)}." if states else ""
    return [Table(["state", "finding", "evidence"], rows, title, ["finding", "evidence"], more=more)] if rows else []


def advice(findings: list[Finding], grounds: Grounds) -> list[str]:
    lines = [grounds.hint] if grounds.hint else []
    blocking = [finding for finding in findings if finding.effect != "note"]
    if unconfirmed := sum(finding.state == "unconfirmed" for finding in blocking):
        stands = f"{count(unconfirmed, 'unconfirmed finding')} may be noise, but will block until shown to be"
        if grounds.stopped:
            lines.append(f"{stands}. Confirming was not possible: {grounds.stopped}")
        else:
            lines.append(f"{stands}. To re-run the suspects, use gate(confirm=True) or `evalkit gate --confirm`.")
    if lucky := [finding.cases[0] for finding in blocking if ONE_TRIAL in finding.message]:
        lines.append(f"{some(lucky)}: {ONE_TRIAL}")
    return [*lines, *grounds.caveats, *_waiving(blocking, grounds)]


def _waiving(blocking: list[Finding], grounds: Grounds) -> list[str]:
    lines, most = [], MOST_ACCEPTED[grounds.candidate.info.ci]
    unsafe = {finding.cases[0] for finding in blocking if finding.rule == "safety" and finding.state}
    if refused := sorted(unsafe & grounds.waived):
        lines.append(f"A waiver does not cover a safety case's failure: {some(refused)}.")
    # A drop may come from the broken cases alone, so its other cases are offered only once those are dealt with.
    waivable = [finding for finding in blocking if finding.rule in _WAIVABLE]
    waivable = [finding for finding in waivable if finding.rule not in ("count", "drop")] or waivable
    cases = list(dict.fromkeys(i for finding in waivable for i in finding.cases if i not in unsafe))
    if lapsed := [case_id for case_id in cases if case_id in grounds.lapsed]:
        lines.append(f"The waiver of {some(lapsed)} has lapsed: it was written for another baseline.")
    by_source: dict[str, list[str]] = {}
    for case_id in cases[:most]:
        by_source.setdefault(grounds.sources[case_id], []).append(case_id)
    if by_source:
        first = f" (these are the first {most:,} of {len(cases):,} cases)" if len(cases) > most else ""
        lines.append(f"If this change is meant, write a waiver and commit it with the change{first}:")
    for source, ids in by_source.items():
        options, named = f'--baseline {source} --reason "..."', shlex.join(ids)
        order = f"{options} -- {named}" if any(i.startswith("-") for i in ids) else f"{named} {options}"
        lines.append(f"  evalkit cases accept {order}")
    return lines
