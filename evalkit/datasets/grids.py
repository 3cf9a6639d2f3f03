"""Delimited text and spreadsheets as numbered rows of text cells, and which of those rows is the header."""

from __future__ import annotations

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from datetime import date, time
from itertools import islice
from pathlib import Path
from typing import Any

from evalkit.datasets.cells import plain_name
from evalkit.datasets.documents import MAX_BYTES, check_unpacked
from evalkit.errors import InputError
from evalkit.records import as_text

MAX_CELLS = 20_000_000
HEADER_WITHIN = 20  # rows
Grid = Iterator[tuple[int, list[str]]]


def header_index(head: list[list[str]], known: Collection[str]) -> int:
    """The row with the most known names. One name proves little below a full row, as titles are narrower."""
    counts, widths = zip(*(_fit(cells, known) for cells in head), strict=True)
    first_full, best = widths.index(max(widths)), counts.index(max(counts))
    return best if counts[best] > 1 or (counts[best] and (best <= first_full or max(widths) == 1)) else first_full


def _fit(cells: list[str], known: Collection[str]) -> tuple[int, int]:
    filled = [cell for cell in cells if cell.strip()]
    return sum(len(cell) < 100 and plain_name(cell) in known for cell in filled), len(filled)


def _header(rows: Iterable[list[str]], known: Collection[str]) -> list[str]:
    head = list(islice((cells for cells in rows if "".join(cells).strip()), HEADER_WITHIN))
    return head[header_index(head, known)] if head else []


def find_dialect(text: str, path: Path, known: Collection[str]) -> tuple[str, bool]:
    """The separator that gives the best header, and whether spaces stand around it, as in `id, input`."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    delimiters = "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|"
    headers = {mark: _header(csv.reader(io.StringIO(text[:65536]), delimiter=mark), known) for mark in delimiters}
    delimiter = max(delimiters, key=lambda mark: _fit(headers[mark], known))
    return delimiter, len(headers[delimiter]) > 1 and all(name.startswith(" ") for name in headers[delimiter][1:])


def split_delimited(text: str, path: Path, delimiter: str, padded: bool) -> Grid:
    """Yields each row with the line on which it starts."""
    # Tab-separated text is often written with no quoting at all, so a cell may start with a quotation.
    lenient = padded or delimiter == "\t"
    lines = io.StringIO(text).readlines()
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=padded, strict=True)
    line = 1
    while line <= len(lines):
        try:
            for cells in reader:
                yield line, [cell.strip() for cell in cells] if padded else cells
                line = reader.line_num + 1
        except csv.Error:
            if not lenient or reader.line_num != line or lines[line - 1].count('"') % 2:
                raise InputError(
                    f"{path}, line {line}: a quoted cell is not closed, or text follows its closing quote. "
                    'Put quotes around the whole cell, and write each quote inside it twice ("").'
                ) from None
            options: Any = {"skipinitialspace": True} if padded else {"quoting": csv.QUOTE_NONE}
            cells = next(csv.reader([lines[line - 1]], delimiter=delimiter, **options))
            yield line, [cell.strip() for cell in cells] if padded else cells
            line += 1


def read_sheets(path: Path, known: Collection[str]) -> dict[str, Grid]:
    """The visible sheets that have a known column, or else the first."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    sheets = {}
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_unpacked(sum(member.file_size for member in archive.infolist()), path)
                for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/sheet")):
                    _check_extent(archive.read(name), path)
        with CalamineWorkbook.from_path(path) as book:
            for about in book.sheets_metadata:
                if about.visible == SheetVisibleEnum.Visible:
                    sheets[about.name] = _cells(book, about.name, can_merge=path.suffix.lower() != ".ods")
    except (CalamineError, zipfile.BadZipFile, zlib.error, OSError) as error:
        raise InputError(f"{path} cannot be read as a spreadsheet ({error}). Save it again as .xlsx or CSV.") from None
    fits = {name: _fit(_header(rows, known), known)[0] for name, rows in sheets.items()}
    fitting = sorted(filter(fits.__getitem__, sheets), key=lambda name: fits[name] < 2) or list(sheets)[:1]
    return {name: enumerate(sheets[name], 1) for name in fitting}


def _cells(book: Any, name: str, *, can_merge: bool) -> list[list[str]]:
    sheet = book.get_sheet_by_name(name, load_merged_cells=can_merge)
    rows = [[_as_shown(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if can_merge else ():
        for row in rows[top + 1 : bottom + 1]:  # a category merged over several rows belongs to each
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _check_extent(sheet: bytes, path: Path) -> None:
    """A sheet is read as a full rectangle, so one stray cell far away would fill the memory."""
    filled = re.findall(rb'<c r="([A-Z]{1,3})(\d{1,7})"[^<>]*(?<!/)>', sheet) or [(b"A", b"1")]
    letters = max({letters for letters, _ in filled}, key=lambda letters: (len(letters), letters))
    width = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
    if width * (height := max(int(row) for _, row in filled)) > MAX_CELLS:
        raise InputError(
            f"{path}: a sheet reaches to {letters.decode()}{height}, over the limit of {MAX_CELLS:,} cells. "
            "Delete the stray cells, or save it as CSV."
        )


def _as_shown(cell: Any) -> str:
    """A spreadsheet's cell as the text that its CSV would hold."""
    if isinstance(cell, str):
        return cell.replace("\r\n", "\n")
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else f"{cell:.15g}"
    if isinstance(cell, time) and not cell.second:
        return cell.isoformat("minutes")
    if isinstance(cell, date):
        return cell.isoformat()
    return as_text(cell) if isinstance(cell, bool) else str(getattr(cell, "value", cell))  # an error has a value
