"""Presents a golden set, its checks, and changes to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evalkit.analysis.findings import count
from evalkit.datasets import Dataset
from evalkit.datasets.checks import Check, Staleness
from evalkit.datasets.upkeep import Addition
from evalkit.datasets.versions import Changes, Retirement, Stamp
from evalkit.records import Case, as_text, is_conversation
from evalkit.views.blocks import Banner, Block, Cell, Heading, Table, Text, clip, percent

_TONES = {"error": "bad", "warning": "warn", "note": "muted"}
_KINDS = {"email": "e-mail address", "phone": "phone number", "card": "card number", "national_id": "national id"}
_MOST = 25  # rows of a table
_EXAMPLES = 3  # cases under a problem


def _table(columns: list[str], rows: Sequence[Sequence[object]], prose: list[str], title: str = "") -> list[Block]:
    more = f"{len(rows) - _MOST:,} more are in .to_dict() and --json." if len(rows) > _MOST else ""
    return [Table(columns, rows[:_MOST], title, prose, more=more)] if rows else []


def _short(value: Any) -> str:
    return clip(as_text(value[-1].get("content") if is_conversation(value) else value), 110)


def _case_table(cases: Sequence[Case], more: str = "") -> Table:
    fields = [
        {n: getattr(c, n) for n in ("id", "category", "input", "expected", "context")} | c.metadata for c in cases
    ]
    names = list(dict.fromkeys(name for case in fields for name in case))
    names = [name for name in names if any(case.get(name) is not None for case in fields)][:7]
    rows = [[_short(case.get(name)) for name in names] for case in fields]
    prose = [name for index, name in enumerate(names) if any(len(row[index]) > 20 for row in rows)]
    return Table(names, rows, prose=prose, more=more)


def dataset_blocks(dataset: Dataset, most: int = 5) -> list[Block]:
    size = count(len(dataset), "case")
    if len(dataset) < len(dataset.all_ids):
        size += f" of {len(dataset.all_ids):,}"
    more = f"{len(dataset) - most:,} more are in .to_pandas()." if len(dataset) > most else ""
    return [
        Heading(dataset.name or "Cases", f"version {dataset.version} · {size}"),
        *(Text(notice, "warn") for notice in dataset.notices),
        *([_case_table(dataset[:most], more)] if dataset else []),
    ]


def check_blocks(check: Check, dataset: Dataset) -> list[Block]:
    levels = [problem.level for problem in check.problems]
    counts = ", ".join(count(levels.count(level), level) for level in _TONES if level in levels)
    tone = "bad" if "error" in levels else "warn" if "warning" in levels else "good"
    shares = [[name, f"{n:,}", percent(n / check.total, 0)] for name, n in check.categories.items()]
    problems: list[list[object]] = []
    for problem in sorted(check.problems, key=lambda problem: list(_TONES).index(problem.level))[:_MOST]:
        first, *others = list[list[Any]](
            [[dataset.named(i), _short(dataset[i].input)] for i in problem.ids[:_EXAMPLES]] or [["", ""]]
        )
        if len(problem.ids) > _EXAMPLES:
            others.append(["", Cell(f"and {len(problem.ids) - _EXAMPLES:,} more", tone="muted")])
        problems.append([Cell(problem.level, tone=_TONES[problem.level]), problem.message, *first])
        problems += [["", "", *case] for case in others]
    more = f"{len(levels) - _MOST:,} more are in .to_dict() and --json." if len(levels) > _MOST else ""
    table = Table(["level", "problem", "case", "input"], problems, prose=["problem", "input"], more=more)
    return [
        Heading(check.name, f"version {check.version} · {count(check.total, 'case')}"),
        *_table(["category", "cases", "share"], shares, []),
        Banner(counts or "No problem found", tone),
        *([table] if problems else []),
    ]


def addition_blocks(addition: Addition) -> list[Block]:
    masked = [[found.field, _KINDS[found.kind], found.hint, found.placeholder] for found in addition.masked]
    blocks = [
        Banner(f"Added {addition.case.id}", "good", f"{addition.path} now holds {count(addition.total, 'case')}"),
        _case_table([addition.case]),
        *_table(["field", "kind", "was", "now"], masked, [], "Masked"),
    ]
    opening = "Names" if masked else "Nothing was masked. Names"
    return [*blocks, Text(f"{opening} and street addresses are never masked: check the case for them.", "muted")]


def stamp_blocks(stamp: Stamp) -> list[Block]:
    about = f"{count(len(stamp.cases), 'case')} · {stamp.date} · fingerprint {stamp.fingerprint}"
    return [
        Banner(f"Version {stamp.version} is frozen", "good", about),
        Text("Commit the .versions.json file that stands beside the set.", "muted"),
    ]


def retirement_blocks(case_id: str, retirement: Retirement) -> list[Block]:
    return [
        Banner(
            f"Retired {case_id}" if retirement.case else f"Retired {case_id}, which was gone already",
            "good",
            retirement.reason,
        ),
        Text("The gate accepts its absence. Commit the .versions.json file beside the set, which says why.", "muted"),
    ]


def changes_blocks(changes: Changes) -> list[Block]:
    groups = {
        ("removed", "bad"): dict.fromkeys(changes.removed, "no reason given: retire it"),
        ("changed", "warn"): {case_id: ", ".join(fields) for case_id, fields in changes.changed.items()},
        ("retired", "muted"): changes.retired,
        ("added", "good"): dict.fromkeys(changes.added, ""),
    }
    counts = [f"{len(cases):,} {what}" for (what, _), cases in groups.items() if cases]
    rows = [[id_, Cell(what, tone=tone), why] for (what, tone), cases in groups.items() for id_, why in cases.items()]
    return [
        Heading(f"{changes.old} → {changes.new}", " · ".join([*counts, f"{changes.unchanged:,} unchanged"])),
        *(_table(["case", "change", "detail"], rows, ["detail"]) or [Text("The cases are the same.", "good")]),
    ]


def stale_blocks(stale: Staleness) -> list[Block]:
    if not stale.cases:
        return [Banner(f"Every case was added or reviewed in the last {stale.days} days", "good")]
    rows = [[case.id, case.reviewed or Cell("unknown", tone="muted"), _short(case.input)] for case in stale.cases]
    return [
        Banner(f"{len(stale.cases):,} of {count(stale.total, 'case')} not reviewed for {stale.days} days", "warn"),
        *_table(["case", "last reviewed", "input"], rows, ["input"]),
        Text("Check each against the product as it is today, then put the date in its `reviewed` field.", "muted"),
    ]
