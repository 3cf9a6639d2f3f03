"""The one summary behind every format of a report, and what it says beyond a notebook's displays."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from evalkit.analysis.differences import PASS_RATE, Diff
from evalkit.analysis.findings import count, some
from evalkit.analysis.scoreboard import Scoreboard
from evalkit.analysis.tallies import tally
from evalkit.analysis.trends.series import SIMULATED
from evalkit.records import as_text
from evalkit.store.results import Results, RunInfo
from evalkit.store.tables import pick
from evalkit.views.blocks import Banner, Block, Table, Text, clip, percent, when

Row = dict[str, Any]
TEXTS = ("input", "expected", "before", "output", "why")
_RESULTS = {True: "passed", False: "failed", None: "no verdict"}
_ORDER = {"regressed": 0, "fixed": 1, "failed": 0, "no verdict": 1}
_ATTRIBUTE = re.compile(r"Run\.summary\(\)|\.outputs and \.scores|(?<= )\.(categories|disagreements|ties)\b")
_UNWANTED = ("Other series:", "Give the judge as", "Baseline: ", "Candidate: ", "Fixed (", SIMULATED)


@dataclass
class Document:
    lead: list[Block]  # the title, the verdict, and any caveats
    sections: dict[str, list[Block]]
    figures: dict[str, Any]  # the numbers behind the sections
    plots: dict[str, tuple[float, float, Any]] = field(default_factory=dict)  # by section: width, height, how to draw
    cases: list[Row] = field(default_factory=list)
    examples: list[Row] = field(default_factory=list)
    paths: list[Any] = field(default_factory=list)  # whatever may name the author's folders


def for_readers(blocks: list[Block]) -> list[Block]:
    """A notebook's blocks, less their heading and banner, and less what only someone at the notebook can use."""
    kept = [b for b in blocks if isinstance(b, Table | Text) and getattr(b, "rows", True)]
    return [
        replace(b, more=_ATTRIBUTE.sub("the JSON report", b.more))
        if isinstance(b, Table)
        else replace(b, text=b.text.replace("The ruler", "The grading"))
        for b in kept
        if isinstance(b, Table) or not b.text.startswith(_UNWANTED)
    ]


def run_verdict(name: str, board: Scoreboard) -> Banner:
    rate, cases = board.overall.rate, board.overall.cases
    if rate.value is None:
        return Banner(f"No case of {name} was passed or failed.", "warn")
    note = f"On similar cases, expect {percent(rate.low, 0)} to {percent(rate.high, 0)}."
    note += f" No verdict was reached on {count(cases - rate.n, 'other case')}." * (rate.n < cases)
    worst = min((g for g in board.groups if g.rate.n), key=lambda group: group.rate.value or 0, default=board.overall)
    note += f" It is weakest in {worst.name}, at {percent(worst.rate.value)}." * (worst.rate.value != rate.value)
    return Banner(f"{name} passes {percent(rate.value)} of {count(rate.n, 'case')}.", None, note)


def comparison_verdict(diff: Diff) -> Banner:
    old, new, rate = diff.baseline.info, diff.candidate.info, diff.metrics[PASS_RATE]
    was, now = (f"{run.name} ({run.id})" if old.name == new.name else run.name for run in (old, new))
    broke, fixed = count(len(diff.broke), "case") if diff.broke else "no case", f"{len(diff.fixed):,}"
    moved = f"{'down' if rate.drop > 0 else 'up'} from {percent(rate.baseline)}" if round(rate.drop, 9) else "as before"
    total = f"passes {percent(rate.candidate)} of {count(rate.n, 'shared case')}, {moved}"
    if not rate.n:
        found = Banner(f"{now} and {was} share no case that the same graders passed or failed.", "warn")
    elif rate.beyond_noise:
        word, tone = ("worse", "bad") if rate.drop > 0 else ("better overall", "warn" if diff.broke else "good")
        found = Banner(f"{now} is {word} than {was}: it {total}.", tone, f"It breaks {broke} and fixes {fixed}.")
    else:
        text, chance = f"{now} breaks {broke} that {was} passed, and fixes {fixed}.", ", which may be chance"
        found = Banner(text, "bad" if diff.broke else "good", f"It {total}{chance * (moved != 'as before')}.")
    if diff.broke and diff.categories[1:]:
        most = max(category.broke for category in diff.categories)
        hit = [category.category for category in diff.categories if category.broke == most]
        found.note += f" Hit hardest: {some(hit, 3)}, with {count(most, 'case')} broken{' in each' * (len(hit) > 1)}."
    if found.tone != "bad" and (worse := [d.metric for d in diff.metrics.values() if d.beyond_noise and d.drop > 0]):
        return Banner(f"{now} scores worse than {was} on {some(worse)}.", "bad", f"{found.text} {found.note}")
    return found


def _by_case(results: Results, passed: bool = False) -> dict[str, Row]:
    """Each case's first trial that failed (or, with `passed`, that passed), else its first."""
    reasons, rows, tallies = dict[tuple[str, int], list[str]](), dict[str, Row](), tally(results)
    scores = pick(results.scores, "case_id", "trial", "metric", "passed", "status", "reason")
    for case_id, trial, metric, _, _, reason in (row for row in scores if row[3] is False or row[4] == "error"):
        reasons.setdefault((case_id, trial), []).append(f"{metric}: {reason or 'did not pass'}")
    outputs = pick(results.outputs, "case_id", "trial", "passed", "input", "expected", "output", "error")
    for case_id, trial, good, asked, expected, output, error in outputs:
        if case_id not in rows or (good is passed and rows[case_id]["result"] != _RESULTS[passed]):
            case, why = tallies[case_id], error or "; ".join(reasons.get((case_id, trial), ()))
            row = {"id": case_id, "category": case.category, "result": _RESULTS[good]}
            if len(case.verdicts) > 1:
                row["trials"] = f"{case.verdicts.count(True)} of {len(case.verdicts)} passed"
            row |= {"input": asked, "expected": expected, "output": output, "why": why}
            rows[case_id] = row | {"scores": {name: case.mean(name) for name in case.values}}
    return rows


def add_cases(document: Document, results: Results, diff: Diff | None) -> None:
    """A row for each case, regressions first, and a section with five of them from as many categories as can be."""
    rows, old = _by_case(results), _by_case(diff.baseline, passed=True) if diff else {}
    for case_id, row in rows.items() if diff else ():
        move = pair.move if diff and (pair := diff.pairs.get(case_id)) else "not compared" if case_id in old else "new"
        was = old.get(case_id, {})
        row |= {"change": move.replace("broke", "regressed"), "before": was.get("output")}
        row["scores_before"] = was.get("scores", {})
    document.cases = sorted(rows.values(), key=lambda r: [_ORDER.get(r.get(k, ""), 2) for k in ("change", "result")])
    bad, seen = [r for r in document.cases if r.get("change", r["result"]) in ("regressed", "failed")], Counter[str]()
    chosen = sorted(bad, key=lambda row: seen.update([row["category"]]) or seen[row["category"]])[:5]
    texts = [name for name in TEXTS if any(row.get(name) for row in chosen)]
    document.examples = [row | {name: clip(row[name], 420) for name in texts} for row in chosen]
    table = Table(["case", *texts], [[row[name] for name in ("id", *texts)] for row in document.examples], prose=texts)
    told = Text(f"{len(chosen)} of {len(bad):,}, with long texts shortened.", "muted")
    document.sections["Regressions" if diff else "Failures"] = [told, table] if bad else []


def what_was_run(infos: list[RunInfo]) -> list[Block]:
    facts = [
        {
            "run": f"{info.id}, {when(info.started_at)}" + f", outputs of {info.origin_id}" * bool(info.origin_id),
            "target": "outputs made elsewhere" if info.ingested else "{name} ({fingerprint})".format(**info.target),
            **{f"its {k}": as_text(v) for k, v in info.target.get("config", {}).items() if v not in ({}, [])},
            "answered by": ", ".join(info.models),
            "cases": f"{info.n_cases:,} of {info.suite}" + f", {info.repeats} trials each" * (info.repeats > 1),
            "set": f"{info.dataset_path or ''} version {info.dataset_version}".strip(),
            "commit": info.commit_sha and info.commit_sha[:12] + " with uncommitted edits" * bool(info.dirty),
            "branch": info.branch,
            "started by": " ".join(filter(None, [info.triggered_by, info.profile, info.target_name])),
        }
        for info in infos
    ]
    rows = [[k, *(f.get(k) or "–" for f in facts)] for k in facts[0] | facts[-1] if any(f.get(k) for f in facts)]
    names, marks = [info.name for info in infos], []
    for m in infos[-1].metrics.values():
        mark = "none" if m.pass_at is None else f"{m.pass_at:g} or {'less' if m.lower_is_better else 'more'}"
        marks.append([m.name, "pass or fail" if m.binary else mark, m.model or m.source, m.fingerprint, m.rubric or ""])
    grading = Table(["metric", "pass mark", "grader", "fingerprint", ""], marks, "How it was graded", [""])
    return [Table(["", *names], rows, prose=names), *[grading] * bool(marks)]
