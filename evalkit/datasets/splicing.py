"""Adds a row to a case file, or cuts one from it, and leaves all else as the user wrote it."""

from __future__ import annotations

import codecs
import csv
import io
import json
import re
import textwrap
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evalkit.datasets.cells import is_blank
from evalkit.datasets.documents import read_text
from evalkit.datasets.outlines import Outline, outline_json, outline_yaml
from evalkit.datasets.tables import FORMULA, Row, Table
from evalkit.errors import InputError
from evalkit.records import as_text


@dataclass(frozen=True)
class Edit:
    add: Row | None = None
    cut: int | None = None  # a row's index
    header: Row = field(default_factory=dict)  # new values for keys that stand beside the rows


def edited(table: Table, path: Path, edit: Edit) -> bytes:
    """The file's new content."""
    if table.format == "spreadsheet":
        return _edit_workbook(table, path, edit)
    if table.format == "parquet":
        return _edit_parquet(path, edit)
    saved, text = (path.read_bytes(), read_text(path)) if path.exists() else (b"", "")
    if text and not text.endswith("\n"):
        text += "\n"
    change = {"lines": _edit_lines, "delimited": _edit_delimited, "json": _edit_json, "yaml": _edit_yaml}[table.format]
    text = change(table, text, edit)
    if b"\r\n" in saved:
        text = text.replace("\n", "\r\n")
    return text.encode("utf-8-sig" if saved.startswith(codecs.BOM_UTF8) else "utf-8")


def _json(value: Any, indent: str | None = None) -> str:
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    # YAML refuses these, and some readers of JSONL end a line at them.
    return re.sub("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda found: f"\\u{ord(found[0]):04x}", text)


def _edit_lines(table: Table, text: str, edit: Edit) -> str:
    if edit.cut is None:
        return f"{text}{_json(edit.add)}\n"
    lines = text.split("\n")
    del lines[table.numbers[edit.cut] - 1]
    return "\n".join(lines)


def _edit_delimited(table: Table, text: str, edit: Edit) -> str:
    def record(cells: list[str]) -> str:
        line = io.StringIO()
        csv.writer(line, delimiter=table.delimiter, lineterminator="\n").writerow(cells)
        return line.getvalue()

    lines = io.StringIO(text).readlines()
    reader = csv.reader(lines, delimiter=table.delimiter, skipinitialspace=table.padded)
    records, first = {}, 1  # by first line: the last line and the number of cells
    for cells in reader:
        records[first], first = (reader.line_num, len(cells)), reader.line_num + 1
    if edit.add is None:
        first = table.numbers[edit.cut or 0]
        return "".join(lines[: first - 1] + lines[records[first][0] :])
    new = [name for name in edit.add if name not in table.columns]
    if not table.columns:
        lines.append(record(new))
    elif new:
        last, _ = records[table.header_number]
        lines[last - 1] = lines[last - 1][:-1] + record(["", *new])
        for last, width in map(records.__getitem__, table.numbers):
            lines[last - 1] = f"{lines[last - 1][:-1]}{table.delimiter * (len(table.columns) + len(new) - width)}\n"
    cells = [as_text(edit.add.get(name)) for name in table.columns + new]
    return "".join(lines) + record([f"'{cell}" if FORMULA.match(cell) else cell for cell in cells])


def _with_header(text: str, outline: Outline, header: Row) -> str:
    for key in sorted(header, key=outline.values.__getitem__, reverse=True):
        start, end = outline.values[key]
        text = text[:start] + _json(header[key]) + text[end:]
    return text


def _margin(text: str, position: int) -> str:
    return text[text.rfind("\n", 0, position) + 1 : position]


def _edit_json(table: Table, text: str, edit: Edit) -> str:
    text = text if text.strip() else "[]\n"
    text = _with_header(text, outline_json(text, table.key), edit.header)
    return _edit_brackets(text, outline_json(text, table.key), table.key, edit)


def _edit_brackets(text: str, outline: Outline, key: str | None, edit: Edit) -> str:
    items = outline.items
    if edit.cut is not None:
        start, end = items[edit.cut]
        is_last = edit.cut == len(items) - 1
        return text[: items[-2][1]] + text[end:] if is_last else text[:start] + text[items[edit.cut + 1][0] :]
    if edit.add is None:
        return text
    if not items:
        start, end = outline.values[key]
        return f"{text[:start]}[\n  {_json(edit.add)}\n]{text[end:]}"
    start, end = items[-1]
    margin = _margin(text, start)
    if margin.strip():
        return f"{text[:end]}, {_json(edit.add)}{text[end:]}"
    inner = re.match(r"\{\n([ \t]*)", text[start:end])  # laid out like the case before it
    item = textwrap.indent(_json(edit.add, inner[1].removeprefix(margin) if inner else None), margin)
    return f"{text[:end]},\n{item}{text[end:]}"


def _yaml(value: Any) -> str:
    """Bare where every YAML reader would take it for this text, and otherwise as JSON, which is YAML too."""
    is_simple = isinstance(value, str) and value.isprintable() and re.fullmatch(r"[^\W\d][^:#]*(?<! )", value)
    return value if is_simple and not re.fullmatch("(?i)y|n|yes|no|on|off|true|false|null", value) else _json(value)


def _edit_yaml(table: Table, text: str, edit: Edit) -> str:
    text = _with_header(text, outline_yaml(text, table.key), edit.header)
    outline = outline_yaml(text, table.key)
    if text.startswith("[", outline.values.get(table.key, (len(text),))[0]):
        return _edit_brackets(text, outline, table.key, edit)
    if edit.cut is not None:
        start, end = outline.items[edit.cut]
        dash = text.rfind("-", 0, start)
        return text[: dash - len(_margin(text, dash))] + text[text.index("\n", end) + 1 :]
    if edit.add is None:
        return text
    fields = (f"{_yaml(name)}: {_yaml(value)}\n" for name, value in edit.add.items())
    item = "- " + "  ".join(fields)
    if not outline.items:
        return text + item
    start, end = outline.items[-1]
    below = text.index("\n", end) + 1
    return text[:below] + textwrap.indent(item, _margin(text, text.rfind("-", 0, start))) + text[below:]


def _edit_workbook(table: Table, path: Path, edit: Edit) -> bytes:
    from openpyxl import load_workbook
    from openpyxl.utils.exceptions import IllegalCharacterError

    if path.suffix.lower() != ".xlsx":
        raise InputError(f"{path}: of spreadsheets, only .xlsx can be changed. Save it as .xlsx or CSV.")
    with zipfile.ZipFile(path) as archive:
        if any(re.match(r"xl/(drawings/drawing|pivot|threadedComments)", name) for name in archive.namelist()):
            raise InputError(f"{path} holds charts, pictures or threads that an edit would lose. Edit it by hand.")
    book = load_workbook(path, rich_text=True)
    sheet = book[table.key]
    if formula := next((cell for row in sheet.iter_rows() for cell in row if cell.data_type == "f"), None):
        raise InputError(
            f"{path}: an edit would lose the result of the formula in {formula.coordinate}. Edit it by hand."
        )
    if edit.cut is not None:
        _delete_row(sheet, table.numbers[edit.cut])
    columns = table.columns + [name for name in edit.add or () if name not in table.columns]
    last = max((cell.row for row in sheet.iter_rows() for cell in row if not is_blank(cell.value)), default=1)
    for name, value in (edit.add or {}).items():
        if name not in table.columns:
            sheet.cell(table.header_number, columns.index(name) + 1, name)
        try:
            cell = sheet.cell(last + 1, columns.index(name) + 1, as_text(value))
        except IllegalCharacterError:
            raise InputError(f"A spreadsheet cannot hold the control character in {name}. Delete it.") from None
        cell.data_type = "s"  # never a formula
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def _delete_row(sheet: Any, number: int) -> None:
    """openpyxl moves the cells up, and leaves their merges, links and heights behind."""
    merges = [merge.bounds for merge in sheet.merged_cells.ranges]
    for left, top, right, bottom in merges:
        sheet.unmerge_cells(None, top, left, bottom, right)
        if top == number < bottom:  # the value stands in the first row alone
            sheet.move_range(sheet.cell(top, left).coordinate, rows=1)
    for row in range(number, sheet.max_row + 1):
        sheet.row_dimensions[row].height = sheet.row_dimensions[row + 1].height
    sheet.delete_rows(number)
    for left, top, right, bottom in merges:
        top, bottom = top - (top > number), bottom - (bottom >= number)
        if top <= bottom and (top, left) != (bottom, right):
            sheet.merge_cells(None, top, left, bottom, right)
    for cell in (cell for row in sheet.iter_rows(number) for cell in row if cell.hyperlink):
        cell.hyperlink.ref = cell.coordinate


def _edit_parquet(path: Path, edit: Edit) -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    rows = pq.read_table(path)
    parts = [rows, pa.Table.from_pylist([edit.add])] if edit.cut is None else [rows[: edit.cut], rows[edit.cut + 1 :]]
    try:
        pq.write_table(pa.concat_tables(parts, promote_options="permissive"), saved := io.BytesIO())
    except pa.ArrowException as error:
        raise InputError(f"The case does not fit the columns of {path} ({error}). Keep the set as JSONL.") from None
    return saved.getvalue()
