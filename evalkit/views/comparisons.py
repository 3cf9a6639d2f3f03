"""Presents two runs side by side."""

from __future__ import annotations

from evalkit.analysis.differences import PASS_RATE, Delta, Diff
from evalkit.analysis.findings import count, some
from evalkit.analysis.tallies import detail
from evalkit.views.blocks import Banner, Block, Cell, Heading, Table, Text, clip, number, percent, rest_in
from evalkit.views.scoreboards import MOST_GROUPS, origin


def comparison_blocks(diff: Diff, most: int = 10) -> list[Block]:
    old, new = diff.baseline.info, diff.candidate.info
    blocks: list[Block] = [
        Heading(f"{old.name} → {new.name}"),
        Text(f"Baseline: {old.name} · {origin(old)}", "muted", in_report=""),
        Text(f"Candidate: {new.name} · {origin(new)}", "muted", in_report=""),
        headline(diff),
        *_ruler_changes(diff),
    ]
    if deltas := [delta for delta in diff.metrics.values() if delta.n]:
        rows = [[delta.metric, f"{delta.n:,}", *_delta_cells(delta), _reading(delta)] for delta in deltas]
        blocks.append(Table(["metric", "cases", "baseline", "candidate", "change", "on similar cases"], rows))
        blocks += _categories(diff, deltas[0].metric)
    blocks += _broken(diff, most)
    if diff.fixed:
        blocks.append(Text(f"Fixed ({len(diff.fixed):,}): {some(diff.fixed, 2 * most)}", "good", in_report=""))
    for what, ids in (("New in the set", diff.added), ("Gone from the set", diff.removed)):
        if ids:
            blocks.append(Text(f"{what} ({len(ids):,}): {some(ids, 2 * most)}"))
    blocks.append(_what_changed(diff))
    return blocks + [Text(notice, "muted") for notice in dict.fromkeys([*old.notices, *new.notices])]


def headline(diff: Diff) -> Banner:
    rate = diff.metrics[PASS_RATE]
    if not rate.n:
        return Banner(f"{count(len(diff.pairs), 'case')} in both runs, none with a verdict in both", "warn")
    moved = f"from {percent(rate.baseline)} to {percent(rate.candidate)}"
    total = f"stays at {percent(rate.baseline)}" if abs(rate.change or 0) < 1e-9 else f"goes {moved}"
    tone = "bad" if diff.broke else "good" if diff.fixed else None
    text = f"{count(len(diff.broke), 'case')} regressed, {len(diff.fixed):,} fixed"
    return Banner(text, tone, f"the pass rate {total} on {count(rate.n, 'shared case')}")


def _ruler_changes(diff: Diff) -> list[Text]:
    sentences = []
    for rulers, outcome in (
        (diff.regraded, "The baseline's stored outputs were graded again, so both runs are measured alike."),
        (diff.rulers, "What was not graded alike is left out of this comparison."),
    ):
        if rulers and rulers.differ:
            parts = {"graded differently": rulers.changed, "new": rulers.new, "no longer graded": rulers.dropped}
            parts |= {"another reference": rulers.edited}
            listed = "; ".join(f"{what}: {some(names)}" for what, names in parts.items() if names)
            changed = f"changed ({listed}). {outcome}"
            sentences.append(Text(f"The ruler {changed}", "warn", in_report=f"The grading {changed}"))
    return sentences


def _what_changed(diff: Diff) -> Text:
    old, new = diff.baseline.info, diff.candidate.info
    answers = sum(pair.before.hashes[:1] != pair.after.hashes[:1] for pair in diff.pairs.values())
    text = f"The application changed {answers:,} of {count(len(diff.pairs), 'answer')}."
    text = text if answers else "The application gave the same answers."
    if old.models != new.models and old.models and new.models:
        text += f" The model that answered went from {some(old.models)} to {some(new.models)}."
    if diff.regraded or diff.rulers.differ:
        return Text(text, "muted")
    if not answers and (diff.broke or diff.fixed):
        return Text(f"{text} Its scores differ all the same, so a grader varies, or reads something else too.", "warn")
    return Text(
        f"{text} The ruler (cases and graders) is the same.", "muted", in_report=f"{text} The grading is the same."
    )


def _delta_cells(delta: Delta) -> list[Cell]:
    if delta.change is None:
        return [Cell("–")] * 3

    digits = 2 if max(abs(delta.low or 0), abs(delta.high or 0), abs(delta.change)) >= 0.01 else 12

    def side(mean: float | None) -> Cell:
        return Cell(percent(mean), f"({round((mean or 0) * delta.n, 1):,.10g})") if delta.binary else Cell(number(mean))

    def change(value: float | None) -> str:
        return f"{round((value or 0) * 100, 1) + 0.0:+.1f}" if delta.binary else number(round(value or 0, digits), "+")

    tone = None if abs(delta.drop) < 1e-9 else "bad" if delta.drop > 0 else "good"
    interval = f"[{change(delta.low)}, {change(delta.high)}]" if delta.low != delta.high else ""
    return [
        side(delta.baseline),
        side(delta.candidate),
        Cell(change(delta.change) + " pts" * delta.binary, interval, tone),
    ]


def _reading(delta: Delta) -> Cell:
    if not delta.beyond_noise:
        return Cell("no change" if delta.low == delta.high == 0 else "no clear change", tone="muted")
    return Cell("worse", tone="bad") if delta.drop > 0 else Cell("better", tone="good")


def _categories(diff: Diff, metric: str) -> list[Block]:
    if len(diff.categories) < 2:
        return []
    worst_first = sorted(diff.categories, key=lambda category: (-category.deltas[metric].drop, -category.broke))
    rows = [
        [
            clip(c.category, 60),
            f"{c.deltas[metric].n:,}",
            *_delta_cells(c.deltas[metric]),
            Cell(f"{c.broke:,}", tone="bad" if c.broke else "muted"),
            Cell(f"{c.fixed:,}", tone="good" if c.fixed else "muted"),
        ]
        for c in worst_first[:MOST_GROUPS]
    ]
    columns = ["category", "cases", "baseline", "candidate", "change", "broke", "fixed"]
    table = Table(columns, rows, f"By category: {metric}")
    if len(rows) < len(worst_first):
        table = rest_in(
            table, f"These are the {MOST_GROUPS} worst of {len(worst_first):,}; {{}} has all.", ".categories"
        )
    return [table]


def _broken(diff: Diff, most: int) -> list[Block]:
    if not diff.broke:
        return []
    rows = []
    for case_id in diff.broke[:most]:
        was, now = detail(diff.baseline, case_id, passed=True), detail(diff.candidate, case_id)
        rows.append(
            [case_id, clip(now.input), clip(was.output), clip(now.output), Cell(clip(now.why, 240), tone="bad")]
        )
    more = f"Also regressed: {some(diff.broke[most:], 2 * most)}." * (len(diff.broke) > most)
    columns = ["case", "input", "before", "now", "why"]
    return [Table(columns, rows, "Regressed", columns[1:], more=more)]
