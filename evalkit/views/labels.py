"""Presents people's labels."""

from __future__ import annotations

from typing import TYPE_CHECKING

from evalkit.analysis.findings import count, some
from evalkit.analysis.opinions import Votes
from evalkit.views.blocks import Banner, Block, Cell, Heading, Table, Text, percent

if TYPE_CHECKING:
    from evalkit.workflows.label_imports import Imported


def import_blocks(done: Imported) -> list[Block]:
    about = f"for {some(done.metrics)}, by {some(done.annotators)}" if done.metrics else ""
    if done.undone:
        return [Banner(f"Took back {count(done.undone, 'label')}", "good", about)]
    blocks: list[Block] = [Banner(f"Saved {count(done.saved, 'label')}", "good" if done.saved else "warn", about)]
    if done.saved:
        blocks.append(Text(" · ".join(f"{label}: {n:,}" for label, n in done.counts.items())))
        drawn = f"{done.random:,} drawn" if done.random else "None is marked as drawn"
        blocks.append(Text(f"{drawn} at random. Only random draws can correct a judge's pass rate.", "muted"))
    if done.missing:
        blocks.append(Text(f"Left out, with no label: {count(done.missing, 'row')}.", "warn"))
    return [*blocks, *(Text(notice, "warn") for notice in done.notices)]


def tag_blocks(name: str, cases: dict[str, list[str]]) -> list[Block]:
    failures = len(set().union(*cases.values()))
    heading = Heading(f"How {name} fails", f"{count(failures, 'case')} that people failed or tagged")
    if not cases:
        return [heading, Text("While labelling, press t to tag a failure.", "muted")]
    rows = []
    for tag, ids in cases.items():
        share = len(ids) / failures
        rows.append([tag, f"{len(ids):,}", Cell(percent(share, 0), bar=(share, 0, share)), some(ids, 4)])
    return [heading, Table(["tag", "cases", "share", "such as"], rows, prose=["such as"])]


def vote_blocks(name: str, found: Votes) -> list[Block]:
    if found.win_rate is None or found.interval is None:
        return []
    rate = Cell(
        percent(found.win_rate), "[{:.1%}, {:.1%}]".format(*found.interval), bar=(found.win_rate, *found.interval)
    )
    row = [name, *(f"{n:,}" for n in (found.n, found.wins, found.ties, found.losses)), rate]
    more = "A tie counts half. The rate speaks for the cases that were compared, and not for the whole set."
    columns = ["candidate", "cases", "wins", "ties", "losses", "human win rate"]
    return [Table(columns, [row], f"Compared by {some(found.annotators)}", more=more)]
