"""Writes a sheet of outputs to label, for people who do not use Jupyter."""

from __future__ import annotations

import csv
import io
from pathlib import Path

from evalkit.datasets.cells import unpack
from evalkit.errors import InputError
from evalkit.records import as_text, is_conversation
from evalkit.store.exports import as_cell
from evalkit.store.files import replacing, write_whole
from evalkit.store.results import Results
from evalkit.store.tables import pick
from evalkit.workflows.labelling import Answer, Scheme

LONGEST_CELL = 32_000  # Excel holds 32,767 UTF-16 units
_WIDTHS = {"input": 45, "output": 70, "reference": 40, "context": 50, "note": 30, "tags": 18}


def _readable(text: str | None) -> str:
    if is_conversation(messages := unpack(text)):
        text = "\n\n".join(f"{message['role']}: {as_text(message.get('content'))}" for message in messages)
    units = (text or "").encode("utf-16-le")
    if len(units) <= 2 * LONGEST_CELL:
        return text or ""
    return units[: 2 * LONGEST_CELL].decode("utf-16-le", "ignore") + " […cut]"


def write_sheet(
    path: Path, results: Results, queue: list[Answer], metric: str, scheme: Scheme, drawn: str, rubric: str | None
) -> None:
    """The sheet is blind: it holds no score and no version's name."""
    if path.suffix.lower() not in (".csv", ".xlsx"):
        raise InputError(f"Cannot write a sheet as {path.name}. End the name in .xlsx or .csv.")
    if path.exists():
        raise InputError(f"{path} exists, and may hold someone's labels. Choose another name, or delete it first.")
    if not queue:
        raise InputError(f"The queue ({drawn}) is empty, so there is nothing to label.")
    rows, texts = [], {"input": "input", "output": "output", "reference": "expected", "context": "context"}
    outputs = {row[:2]: row[2:] for row in pick(results.outputs, "case_id", "trial", *texts.values())}
    for answer in queue:
        rows.append(
            {"id": answer.case_id, **dict(zip(texts, map(_readable, outputs[answer[:2]]), strict=True))}
            | {"label": "", "note": "", "tags": "", "metric": metric, "choices": str(scheme), "drawn": drawn}
            | {"run": results.info.id, "output_hash": answer.token}
        )
    names = [name for name in rows[0] if name not in ("reference", "context") or any(row[name] for row in rows)]
    grid = [names, *([row[name] for name in names] for row in rows)]
    if path.suffix.lower() == ".xlsx":
        return _write_workbook(path, grid, scheme, f"{metric}: write {scheme} in the label column.\n\n{rubric or ''}")
    text = io.StringIO()
    csv.writer(text).writerows(map(as_cell, cells) for cells in grid)
    return write_whole(path, text.getvalue().encode("utf-8-sig"))


def _write_workbook(path: Path, grid: list[list[str]], scheme: Scheme, rubric: str) -> None:
    import xlsxwriter

    with replacing(path) as temporary, xlsxwriter.Workbook(temporary) as book:
        sheet, names = book.add_worksheet("labels"), grid[0]
        wrapped = {"text_wrap": True, "valign": "top"}
        plain, bold = book.add_format(wrapped), book.add_format({"bold": True, "bottom": 1})
        to_fill = book.add_format(wrapped | {"bg_color": "#FFF8DC", "border": 1, "border_color": "#DDDDDD"})
        for column, name in enumerate(names):
            sheet.set_column(column, column, _WIDTHS.get(name, 14))
            style = to_fill if name in ("label", "note", "tags") else plain
            for row, cells in enumerate(grid):
                write = sheet.write_string if cells[column] else sheet.write_blank  # a string is never a formula
                write(row, column, cells[column], style if row else bold)
        sheet.freeze_panes(1, 1)
        if 0 < len(",".join(scheme.choices)) < 255 and "," not in str(scheme):  # Excel's limits for a drop-down
            column, rule = names.index("label"), {"validate": "list", "source": scheme.choices, "show_error": False}
            sheet.data_validation(1, column, len(grid) - 1, column, rule)
        guide = book.add_worksheet("how to label")
        guide.set_column(0, 0, 110)
        guide.write_string(0, 0, _readable(rubric), plain)
