"""Presents baselines and flakiness."""

from __future__ import annotations

from evalkit.analysis.findings import count
from evalkit.analysis.flakiness import Flakes
from evalkit.analysis.tallies import detail
from evalkit.store.results import Results
from evalkit.views.blocks import Banner, Block, Cell, Heading, Table, Text, clip, percent, when
from evalkit.workflows.baselines import Approval, whose

MOST = 20


def approval_table(standing: list[Approval]) -> list[Block]:
    rows, seen = [], set()
    for approval in standing[::-1]:
        key = (approval.suite, approval.target_name)
        run = Cell(approval.run_id, "replaced", "muted") if key in seen else Cell(approval.run_id, "baseline", "good")
        only = f", on the branch {approval.branch} only" if approval.branch else ""
        by = Cell(approval.by, "automatic" if approval.automatic else "")
        rows.append([run, whose(*key) + only, when(approval.at), by, clip(approval.reason) or "–"])
        seen.add(key)
    more = f"{len(rows) - MOST:,} older approvals are left out." if len(rows) > MOST else ""
    return [Table(["run", "suite", "approved", "by", "why"], rows[:MOST], prose=["why"], more=more)] if rows else []


def flakiness_blocks(results: Results, found: Flakes) -> list[Block]:
    k, flaky = found.k, found.flaky
    drop = found.detectable_drop
    figures = [
        ["pass rate", percent(found.pass_rate), "One trial passes."],
        [f"pass@{k}", percent(found.pass_at_k), f"At least one of {count(k, 'trial')} passes."],
        [f"pass^{k}", percent(found.pass_all_k), f"Every one of {count(k, 'trial')} passes."],
        ["detectable drop", f"{drop * 100:.1f} pts", "A smaller fall in one run's pass rate is often lost in noise."]
        if drop
        else ["detectable drop", "unknown", "No case varied, so these repeats put no size on the noise."],
    ]
    short = found.cases - found.n
    left_out = f"{count(short, 'case')} with fewer than {k} verdicts left out." if short else ""
    blocks: list[Block] = [
        Heading(f"Flakiness of {results.info.name}", results.info.id),
        Banner(count(len(flaky), "flaky case"), "warn" if flaky else "good", f"of {found.cases:,}"),
        Table(["figure", "value", "meaning"], figures, prose=["meaning"], more=left_out),
    ]
    rows = []
    for case_id, verdicts in list(flaky.items())[:MOST]:
        case, marks = detail(results, case_id), "".join("✓" if passed else "✗" for passed in verdicts[:20])
        rows.append([case_id, Cell(f"{sum(verdicts)}/{len(verdicts)}", marks), clip(case.input), clip(case.why)])
    more = f"These are the {MOST} least reliable; .flaky has all." if len(flaky) > MOST else ""
    columns = ["case", "passed", "input", "why it fails"]
    table = Table(columns, rows, "Flaky cases", prose=columns[2:], more=more)
    return [*blocks, table if rows else Text("Every case gave the same verdict in each of its trials.", "muted")]
