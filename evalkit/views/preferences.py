"""Presents which of two runs a judge prefers."""

from __future__ import annotations

from evalkit.analysis.findings import count
from evalkit.views.blocks import Banner, Block, Cell, Heading, Table, Text, clip, dollars, percent
from evalkit.views.scoreboards import origin
from evalkit.workflows.preferences import Preferences

MOST_LOSSES = 5


def preference_blocks(found: Preferences) -> list[Block]:
    old, new = found.baseline, found.candidate
    bar = None if found.win_rate is None or not found.interval else (found.win_rate, *found.interval)
    rate = Cell(percent(found.win_rate), f"[{bar[1]:.1%}, {bar[2]:.1%}]" if bar else "", bar=bar)
    flips = Cell(f"{found.flips:,}", percent(found.flips / found.judged) if found.judged else "")
    row: list[Cell | str] = [new.name, *(f"{n:,}" for n in found.counts.values()), flips, rate]
    blocks: list[Block] = [
        Heading(f"{new.name} against {old.name}", f"judged by {found.model}, in both orders"),
        Text(f"Baseline: {old.name} · {origin(old)}", "muted"),
        Text(f"Candidate: {new.name} · {origin(new)}", "muted"),
        _headline(found),
        Table(["candidate", "wins", "ties", "losses", "unscored", "flips with order", "win rate"], [row]),
    ]
    if unscored := [duel for duel in found.duels if duel.score is None]:
        why = f"{unscored[0].case_id}: {clip(unscored[0].reason, 240)}"
        blocks.append(Text(f"The win rate leaves out {count(len(unscored), 'unscored case')}, such as {why}", "warn"))
    if found.alike:
        blocks.append(Text(f"The same answer in both runs, so a tie: {count(found.alike, 'case')}.", "muted"))
    if found.left_out:
        blocks.append(Text(f"Not in both runs with the same input: {count(found.left_out, 'case')}.", "warn"))
    if not (old.finished and new.finished):
        blocks.append(Text("An unfinished run is compared only on the cases that it reached.", "warn"))
    if losses := [duel for duel in found.duels if duel.outcome == "loss"]:
        columns = ["case", "input", "baseline", "candidate", "why"]
        rows = [
            [duel.case_id, clip(duel.input), clip(duel.baseline), clip(duel.candidate), clip(duel.reason, 240)]
            for duel in losses[:MOST_LOSSES]
        ]
        more = f"These are {len(rows)} of {len(losses):,}; .frame has every case." if len(rows) < len(losses) else ""
        blocks.append(Table(columns, rows, f"Where {new.name} lost", columns[1:], more=more))
    cached = f", with {count(found.replayed, 'case')} from the cache" if found.replayed else ""
    return [*blocks, Text(f"A tie counts half. Judge's cost: {dollars(found.cost_usd)}{cached}.", "muted")]


def _headline(found: Preferences) -> Banner:
    if found.interval is None:
        return Banner("The judge gave no verdict", "warn")
    low, high = found.interval
    scored = count(len(found.duels) - found.counts["unscored"], "case")
    note = f"the candidate's win rate is {percent(found.win_rate)} on {scored}"
    if low > 0.5:
        return Banner(f"{found.candidate.name} is preferred", "good", note)
    if high < 0.5:
        return Banner(f"{found.baseline.name} is preferred", "bad", note)
    return Banner("No clear preference", None, note)
