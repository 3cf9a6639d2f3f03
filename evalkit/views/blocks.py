"""What every display is made of. A presenter turns a summary into blocks; the terminal, HTML and Markdown draw them.

All text in a block is plain text, which each of the three escapes. A tone is good, bad, warn or muted.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime


@dataclass
class Heading:
    text: str
    note: str = ""


@dataclass
class Text:
    """`in_report` is what a report says instead, whose reader has no notebook. If it is empty, the line is left out."""

    text: str
    tone: str | None = None
    in_report: str | None = None


@dataclass
class Banner:
    """The one sentence that a reader must not miss."""

    text: str
    tone: str | None = None
    note: str = ""


@dataclass
class Cell:
    """`note` is set in small print beside the text. `bar` is a share and its interval, drawn where there is room."""

    text: str
    note: str = ""
    tone: str | None = None
    bar: tuple[float, float, float] | None = None


@dataclass
class Table:
    """`prose` names the columns that wrap. With `total`, the last row is set apart.

    `more` tells what was left out, and `more_in_report` tells it instead to someone who has no notebook.
    """

    columns: list[str]
    rows: Sequence[Sequence[object]]  # each a `Cell`, or just text
    title: str = ""
    prose: Sequence[str] = field(default_factory=list)
    total: bool = False
    more: str = ""
    more_in_report: str | None = None

    def cells(self) -> list[list[Cell]]:
        return [[cell if isinstance(cell, Cell) else Cell(str(cell)) for cell in row] for row in self.rows]


Block = Heading | Text | Banner | Table


def rest_in(table: Table, sentence: str, place: str) -> Table:
    """The table with a `sentence` on what it leaves out, whose {} is `place` in a notebook and a file in a report."""
    return replace(table, more=sentence.format(place), more_in_report=sentence.format("the JSON report"))


def clip(text: str | None, most: int = 160) -> str:
    """Text on one line, with its middle cut out if it is long, since answers often conclude at the end."""
    text = text or ""
    if len(text) > 8 * most:
        text = f"{text[: 4 * most]} {text[-4 * most :]}"
    line = " ".join(text.split())
    if len(line) <= most:
        return line
    start, end = line[: most * 2 // 3], line[-(most // 3) + 3 :]
    return re.sub(r" \S{0,12}$", "", start) + " … " + re.sub(r"^\S{0,12} ", "", end)


def percent(share: float | None, digits: int = 1) -> str:
    return "–" if share is None else f"{share:.{digits}%}"


def number(value: float | None, sign: str = "") -> str:
    if value is None:
        return "–"
    value = round(value, 12) + 0.0
    return format(
        value, f"{sign},.0f" if abs(value) >= 1000 else f"{sign}.2g" if 0 < abs(value) < 0.01 else f"{sign}.2f"
    )


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.4f}" if amount >= 0.0001 else "<$0.0001"


def seconds(value: float) -> str:
    return f"{value:.2f} s" if value >= 1 else f"{value * 1000:.0f} ms" if value >= 0.001 else "<1 ms"


def when(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"
