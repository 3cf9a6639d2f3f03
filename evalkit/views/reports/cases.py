"""A report's row for each case, and the few of them that it shows as examples."""

from collections import Counter, defaultdict

import orjson

from evalkit.analysis.differences import Diff
from evalkit.analysis.findings import Finding
from evalkit.analysis.tallies import Tally, tally
from evalkit.records import as_text
from evalkit.store.results import Results
from evalkit.store.tables import pick
from evalkit.views.blocks import Block, Table, Text, clip
from evalkit.views.reports.document import Row
from evalkit.views.reports.headlines import STATES, settled_findings
from evalkit.views.reports.waiting import tracked

TEXTS = ("input", "expected", "before", "output", "why")
LISTS = ("retrieved", "tool_calls")
LONGEST = 30_000  # characters of one text, which is about what a spreadsheet's cell holds
MOST_EXAMPLES, EXAMPLE_LENGTH = 5, 420
_RESULTS = {True: "passed", False: "failed", None: "no verdict"}
_CHANGE_ORDER = {"regressed": 0, "waived": 1, "dismissed": 2, "fixed": 3}
_RESULT_ORDER = {"failed": 0, "no verdict": 1, "passed": 2}
_COLUMNS = ("case_id", "trial", "passed", "input", "expected", "output", "error", *LISTS)


def case_rows(results: Results, diff: Diff | None, findings: list[Finding]) -> list[Row]:
    """Regressions first, and then failures."""
    tallies, reasons = tally(results), _reasons(results)
    trials = _shown_trials(results, passed=False)
    rows = [
        _row(trial, tallies[case_id], reasons.get((case_id, trial["trial"]), []))
        for case_id, trial in tracked("reading cases", trials.items(), len(trials))
    ]
    if diff:
        _add_baseline(rows, diff)
        _add_evidence(rows, findings)
    unmoved = len(_CHANGE_ORDER)
    return sorted(
        rows, key=lambda row: (_CHANGE_ORDER.get(row.get("change", ""), unmoved), _RESULT_ORDER[row["result"]])
    )


def _shown_trials(results: Results, *, passed: bool) -> dict[str, Row]:
    """Each case's first trial that passed or failed, as asked, or else its very first."""
    shown: dict[str, Row] = {}
    for values in pick(results.outputs, *_COLUMNS):
        trial = dict(zip(_COLUMNS, values, strict=True))
        so_far = shown.setdefault(trial["case_id"], trial)
        if trial["passed"] is passed and so_far["passed"] is not passed:
            shown[trial["case_id"]] = trial
    return shown


def _reasons(results: Results) -> dict[tuple[str, int], list[str]]:
    """By case and trial, the word of each grader that failed it or could not grade it."""
    reasons = defaultdict(list)
    scores = pick(results.scores, "case_id", "trial", "metric", "passed", "status", "reason")
    for case_id, trial, metric, passed, status, reason in scores:
        if passed is False or status == "error":
            reasons[case_id, trial].append(f"{metric}: {reason or 'did not pass'}")
    return reasons


def _row(trial: Row, case: Tally, reasons: list[str]) -> Row:
    row = {"id": trial["case_id"], "category": case.category, "result": _RESULTS[trial["passed"]]}
    if len(case.verdicts) > 1:
        row["trials"] = f"{case.verdicts.count(True)} of {len(case.verdicts)} passed"
    row |= {name: trial[name] for name in ("input", "expected", "output")}
    row |= {name: orjson.loads(trial[name]) for name in LISTS if trial[name]}
    return row | {"why": trial["error"] or "; ".join(reasons), "scores": _scores(case)}


def _scores(case: Tally) -> dict[str, float | None]:
    return {metric: case.mean(metric) for metric in case.values}


def _add_baseline(rows: list[Row], diff: Diff) -> None:
    trials, tallies = _shown_trials(diff.baseline, passed=True), tally(diff.baseline)
    for row in rows:
        case_id = row["id"]
        if case_id not in trials:
            row |= {"change": "new", "before": None, "scores_before": {}}
            continue
        move = diff.pairs[case_id].move if case_id in diff.pairs else "not compared"
        row["change"] = "regressed" if move == "broke" else move
        row["before"], row["scores_before"] = trials[case_id]["output"], _scores(tallies[case_id])


def _add_evidence(rows: list[Row], findings: list[Finding]) -> None:
    """A case that the gate let through is no longer called a regression."""
    by_case = {finding.cases[0]: finding for finding in settled_findings(findings) if finding.rule == "broke"}
    for row in rows:
        if finding := by_case.get(row["id"]):
            row["gate"] = f"{STATES[finding.state or ''].capitalize()}. {finding.evidence}"
            if finding.effect == "note":
                row["change"] = finding.state


def gone_wrong(rows: list[Row]) -> list[Row]:
    """A comparison's regressions, or a run's failures."""
    return [row for row in rows if row.get("change", row["result"]) in ("regressed", "failed")]


def examples(wrong: list[Row]) -> list[Row]:
    """A few, shortened, from as many categories as can be."""
    seen, turns = Counter[str](), {}
    for row in wrong:
        seen[row["category"]] += 1
        turns[row["id"]] = seen[row["category"]]
    chosen = sorted(wrong, key=lambda row: turns[row["id"]])[:MOST_EXAMPLES]
    return [
        {
            name: clip(value, EXAMPLE_LENGTH) if name in TEXTS else value
            for name, value in row.items()
            if name not in LISTS
        }
        for row in chosen
    ]


def example_blocks(chosen: list[Row], total: int) -> list[Block]:
    if not chosen:
        return []
    texts = [name for name in TEXTS if any(row.get(name) for row in chosen)]
    table = Table(["case", *texts], [[row[name] for name in ("id", *texts)] for row in chosen], prose=texts)
    return [Text(f"{len(chosen)} of {total:,}, with long texts shortened.", "muted"), table]


def as_shown(row: Row, longest: int = LONGEST, longest_list: int = LONGEST) -> Row:
    """The row with its lists as text and without its blanks. If a text lost its middle, the row says `cut`."""
    shown = {name: value for name, value in row.items() if value}
    for name in shown.keys() & {*TEXTS, *LISTS}:
        text, most = (_numbered(shown[name]), longest_list) if name in LISTS else (shown[name], longest)
        if len(text) > most + 40:  # or the remark would be longer than what it stands for
            text = f"{text[: most // 2]} [… {len(text) - most:,} characters left out …] {text[-most // 2 :]}"
            shown["cut"] = True
        shown[name] = text
    return shown


def _numbered(items: object) -> str:
    if not isinstance(items, list):
        return as_text(items)
    return "\n".join(f"{place}. {as_text(item)}" for place, item in enumerate(items, 1))
