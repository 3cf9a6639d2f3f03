"""The sections that a report has beyond a notebook's displays."""

from evalkit.analysis.findings import Finding
from evalkit.analysis.scoreboard import Scoreboard, Usage
from evalkit.records import Metric, as_text
from evalkit.store.results import Results, RunInfo
from evalkit.views.blocks import Block, Cell, Table, Text, when
from evalkit.views.reports.document import for_readers
from evalkit.views.reports.headlines import STATES, settled_findings
from evalkit.views.scoreboards import scoreboard_blocks, usage_text

INTERVALS = "Brackets hold 95% intervals: where the figure may lie on other cases like these."
MOST_FINDINGS = 20
_TONES = {"confirmed": "bad", "dismissed": "good", "waived": "warn"}


def scoreboard(results: Results, board: Scoreboard) -> list[Block]:
    figures = for_readers(scoreboard_blocks(results, board, most_failed=0))
    return [*figures, Text(f"These figures are of {results.info.name}. {INTERVALS}", "muted")]


def gate_evidence(findings: list[Finding]) -> list[Block]:
    """What was let through comes first, since nothing else in the report explains it."""
    settled = sorted(settled_findings(findings), key=lambda finding: finding.state == "confirmed")
    rows = []
    for finding in settled[:MOST_FINDINGS]:
        state = finding.state or ""
        suspect = finding.cases[0] if finding.rule == "broke" else finding.message
        rows.append([Cell(STATES[state], tone=_TONES[state]), suspect, finding.evidence])
    more = f"And {len(settled) - len(rows):,} more." if len(settled) > len(rows) else ""
    return [Table(["state", "suspect", "evidence"], rows, prose=["suspect", "evidence"], more=more)] if rows else []


def cost_and_speed(runs: list[tuple[str, Usage]]) -> list[Block]:
    rows = []
    for name, used in runs:
        priced = used.target_cost_usd is not None or used.judge_cost_usd is not None
        recorded = priced or used.target_unpriced or used.judge_unpriced
        rows.append([name, usage_text(used) if recorded else f"{usage_text(used)} No cost was recorded.".strip()])
    return [Table(["run", "what it took"], rows, prose=["what it took"])]


def what_was_run(infos: list[RunInfo]) -> list[Block]:
    """The runs side by side, and then how the last was graded."""
    names, facts = [info.name for info in infos], [_facts(info) for info in infos]
    known = [label for label in facts[0] | facts[-1] if any(of_run.get(label) for of_run in facts)]
    rows = [[label, *(of_run.get(label) or "–" for of_run in facts)] for label in known]
    blocks: list[Block] = [Table(["", *names], rows, prose=names)]
    if marks := [_grading(metric) for metric in infos[-1].metrics.values()]:
        blocks.append(Table(["metric", "pass mark", "grader", "fingerprint", ""], marks, "How it was graded", [""]))
    return blocks


def _facts(info: RunInfo) -> dict[str, str | None]:
    origin = f", outputs of {info.origin_id}" if info.origin_id else ""
    trials = f", {info.repeats} trials each" if info.repeats > 1 else ""
    edits = " with uncommitted edits" if info.dirty else ""
    settings = info.target.get("config", {})
    return {
        "run": f"{info.id}, {when(info.started_at)}{origin}",
        "target": "outputs made elsewhere" if info.ingested else "{name} ({fingerprint})".format(**info.target),
        **{f"its {name}": as_text(value) for name, value in settings.items() if value not in ({}, [])},
        "answered by": ", ".join(info.models),
        "cases": f"{info.n_cases:,} of {info.suite}{trials}",
        "set": f"{info.dataset_path or ''} version {info.dataset_version}".strip(),
        "commit": f"{info.commit_sha[:12]}{edits}" if info.commit_sha else None,
        "branch": info.branch,
        "started by": " ".join(filter(None, [info.triggered_by, info.profile, info.target_name])),
    }


def _grading(metric: Metric) -> list[str | None]:
    if metric.binary:
        mark = "pass or fail"
    elif metric.pass_at is None:
        mark = "none"
    else:
        mark = f"{metric.pass_at:g} or {'less' if metric.lower_is_better else 'more'}"
    return [metric.name, mark, metric.model or metric.source, metric.fingerprint, metric.rubric or ""]
