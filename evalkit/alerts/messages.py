"""What an alert says, as plain text that each channel fits to its own limits."""

from __future__ import annotations

from dataclasses import dataclass, field

from evalkit.analysis.findings import count
from evalkit.analysis.tallies import Detail
from evalkit.analysis.trends.alarms import moved
from evalkit.redaction import redact_error
from evalkit.workflows.commits import Changes
from evalkit.workflows.histories import Explanation

MOST_CASES, MOST_LINES = 5, 10
Sections = dict[str, list[str]]


@dataclass
class Message:
    """`level` is critical, warning or resolved. `sections` maps each heading to its lines."""

    level: str
    title: str
    summary: str
    sections: Sections = field(default_factory=dict)
    link: str | None = None

    def __post_init__(self) -> None:
        self.title, self.summary = short(self.title, 140), short(self.summary, 800)
        self.sections = {name: [short(line, 560) for line in lines] for name, lines in self.sections.items() if lines}


def short(text: str | None, most: int) -> str:
    """One line with no key in it."""
    line = " ".join(redact_error(text or "").split())
    return line if len(line) <= most else f"{line[: most - 1]}…"


def first(lines: list[str], most: int = MOST_LINES, total: int | None = None) -> list[str]:
    left = (len(lines) if total is None else total) - most
    return [*lines[:most], f"and {left:,} more"] if left > 0 else lines


def case_line(case: Detail, since: str = "") -> str:
    answer = f" Answered: “{short(case.output, 140)}”" if case.output else ""
    why = f" ({short(case.why, 140)})" if case.why else ""
    return f"{short(case.id, 60)}{since}: “{short(case.input, 120)}”{answer}{why}"


def change_sections(changes: Changes) -> Sections:
    commits = [f"{c.sha} {short(c.author, 40)}: {short(c.subject, 120)}" for c in changes.commits]
    lines = [f"{p.place} ({p.sha} {short(p.author, 40)}): {short(p.text, 160)}" for p in changes.lines]
    listed = first(commits)
    if len(commits) > MOST_LINES:
        listed.append(f"Authors: {', '.join(dict.fromkeys(commit.author for commit in changes.commits))}")
    if changes.note:
        listed.append(changes.note)
    return {"Commits since the baseline": listed, "Changed prompt lines": first(lines)}


def decline_sections(explanation: Explanation) -> Sections:
    found = explanation.decline
    total = f"{len(found.worse):,} of {count(found.n, 'case')} got worse and {len(found.better):,} better"
    where = [f"{total} since {found.good.name} of {found.good.started_at:%Y-%m-%d}."]
    for c in found.categories:
        where.append(f"{short(c.name, 60)}: {moved(found.metric, c.before, c.after)}, {c.share:.0%} of the loss")
    cases = [case_line(case.detail, f", since {case.since}") for case in found.cases if case.detail]
    return {
        "Where": where,
        "Worst cases": first(cases, MOST_CASES, len(found.worse)),
        **change_sections(explanation.changes),
        "To see it all": [f"evalkit compare {found.good.id} {found.bad.id}"],
    }
