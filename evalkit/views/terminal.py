"""Draws blocks in a terminal, or as plain text for a log."""

from __future__ import annotations

import io
import re
import shutil
from collections.abc import Iterable
from typing import IO, Any

from evalkit.views.blocks import Banner, Block, Cell, Heading, Table

_STYLES = {"good": "green", "bad": "red", "warn": "yellow", "muted": "dim", None: ""}
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
LOG_WIDTH = 120


def printable(text: str) -> str:
    """Text that cannot move the cursor, or give a command to a CI runner that reads the log."""
    return re.sub(r"(?m)^(\s*):(?=:)", r"\1: ", _CONTROL.sub("\ufffd", text)).replace("##[", "## [")


def show(blocks: Iterable[Block], file: IO[str] | None = None) -> None:
    from rich.console import Console

    console = Console(file=file, force_jupyter=False, highlight=False)
    if not console.is_terminal:
        console.width = shutil.get_terminal_size((LOG_WIDTH, 24)).columns
    previous: Block | None = None
    for block in blocks:
        if previous and (isinstance(block, Table | Heading | Banner) or isinstance(previous, Table)):
            console.print()
        if isinstance(block, Table):
            _show_table(console, block)
        elif isinstance(block, Heading | Banner):
            tone = _STYLES[getattr(block, "tone", None)]
            console.print(_text(block.text, f"bold {tone}", block.note, "  "), soft_wrap=True)
        else:
            console.print(_text(block.text, _STYLES[block.tone]), soft_wrap=True)
        previous = block


def to_text(blocks: Iterable[Block]) -> str:
    text = io.StringIO()
    show(blocks, text)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _text(text: str, style: str, note: str = "", gap: str = " ") -> Any:
    from rich.text import Text

    return Text.assemble((printable(text), style), (gap * bool(text and note) + printable(note), "dim"))


def _show_table(console: Any, table: Table) -> None:
    from rich import box
    from rich.table import Table as Grid

    if table.title:
        console.print(_text(table.title, "bold"))
    rows = table.cells()
    for part in _parts(table, rows, console.width):
        grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="dim", collapse_padding=True)
        for index in part:
            name = table.columns[index]
            keep_whole = name not in table.prose and _width(name, rows, index) <= console.width // 3
            grid.add_column(_text(name, ""), overflow="fold", no_wrap=keep_whole)
        for place, row in enumerate(rows, 1):
            cells = (_text(row[i].text, _STYLES[row[i].tone], row[i].note) for i in part)
            grid.add_row(*cells, style="bold" if table.total and place == len(rows) else None)
        console.print(grid)
    if table.more:
        console.print(_text(table.more, "dim"))


def _width(name: str, rows: list[list[Cell]], index: int) -> int:
    from rich.cells import cell_len

    return max([len(name), *(cell_len(f"{row[index].text} {row[index].note}".strip()) for row in rows)]) + 2


def _parts(table: Table, rows: list[list[Cell]], room: int) -> list[list[int]]:
    """A table too wide for the screen is drawn in parts that repeat its first column, so that no figure is cut."""
    widths = [min(_width(n, rows, i), 16 if n in table.prose else room // 3) for i, n in enumerate(table.columns)]
    parts = [[0]]
    for index in range(1, len(widths)):
        if len(parts[-1]) > 1 and sum(widths[i] for i in (*parts[-1], index)) > room:
            parts.append([0])
        parts[-1].append(index)
    return parts
