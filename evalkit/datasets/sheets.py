"""A workbook's sheet as rows of text, as near to what its cells show as the file tells."""

from __future__ import annotations

import re
import warnings
import zipfile
import zlib
from collections.abc import Collection
from datetime import date, time
from pathlib import Path
from typing import Any

from evalkit.datasets.cells import plain_name
from evalkit.datasets.documents import check_unpacked
from evalkit.datasets.grids import fit, header_of
from evalkit.datasets.names import CASE_NAMES, OUTPUT_NAMES, listed
from evalkit.errors import InputError
from evalkit.records import as_text

MAX_CELLS = 20_000_000
_TERMS = {*CASE_NAMES["expected_terms"], *CASE_NAMES["must_not_contain"]}
_TEXTS = {*_TERMS, *CASE_NAMES["id"], *CASE_NAMES["input"], *CASE_NAMES["expected"], *OUTPUT_NAMES["output"]}
_SAME_EVERYWHERE = re.compile(r"general|@|yyyy-mm-dd.*|hh:mm|h+:mm:ss")


def read_sheet(path: Path, known: Collection[str]) -> tuple[str, list[list[str]], list[str]]:
    """The name and rows of the first visible sheet with known columns, and notices about it."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        has_formats = zipfile.is_zipfile(path) and _inspect_archive(path)
        with CalamineWorkbook.from_path(path) as book:
            visible = [about.name for about in book.sheets_metadata if about.visible == SheetVisibleEnum.Visible]
            can_merge = path.suffix.lower() != ".ods"
            loaded = {name: book.get_sheet_by_name(name, load_merged_cells=can_merge) for name in visible}
    except (CalamineError, zipfile.BadZipFile, zlib.error, OSError) as error:
        raise InputError(f"{path} cannot be read as a spreadsheet ({error}). Save it again as .xlsx or CSV.") from None
    if not loaded:
        return "", [], []
    sheets = {name: _cells(sheet) for name, sheet in loaded.items()}
    fits = {name: fit(header_of(rows, known), known)[0] for name, rows in sheets.items()}
    name, *others = sorted(filter(fits.__getitem__, sheets), key=lambda name: fits[name] < 2) or visible[:1]
    notices = [f"{path}: only the sheet {name!r} was read, and not {listed(others)}."] if others else []
    rows = sheets[name]
    if has_formats and fits[name]:
        notices += _apply_formats(path, name, rows, known)
    for (top, left), (bottom, _) in (loaded[name].merged_cell_ranges or ()) if can_merge else ():
        for row in rows[top + 1 : bottom + 1]:  # a category merged over several rows belongs to each
            row[left : left + 1] = rows[top][left : left + 1]
    return name, rows, notices


def _inspect_archive(path: Path) -> bool:
    """Refuses one past the limits, and tells whether any cell has a number format."""
    with zipfile.ZipFile(path) as archive:
        check_unpacked(sum(member.file_size for member in archive.infolist()), path)
        for name in archive.namelist():
            if name.startswith("xl/worksheets/sheet"):
                _check_extent(archive.read(name), path)
        styles = archive.read("xl/styles.xml") if "xl/styles.xml" in archive.namelist() else b""
    return bool(re.search(rb'<xf [^<>]*numFmtId="(?!0"|49")', styles))


def _cells(sheet: Any) -> list[list[str]]:
    return [[_as_text(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)]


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


def _as_text(cell: Any) -> str:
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


def _apply_formats(path: Path, sheet: str, rows: list[list[str]], known: Collection[str]) -> list[str]:
    """A spreadsheet keeps a typed `20%` as 0.2 and a format. Where text is compared, that is put back."""
    names = map(plain_name, header_of(rows, known))
    texts = {column: name for column, name in enumerate(names, 1) if name in _TEXTS}
    unknown = {}  # by the cell's name, whether it holds a term
    for cell in _numbers_and_dates(path, sheet, len(rows), texts):
        row = rows[cell.row - 1]
        if (shown := _formatted(cell.value, cell.number_format, row[cell.column - 1])) is None:
            unknown[f"{cell.coordinate} ({row[cell.column - 1]})"] = texts[cell.column] in _TERMS
        else:
            row[cell.column - 1] = shown
    cause = "are kept as a number or a date, and what they show depends on the computer's language"
    cure = "Type each again with an apostrophe in front, which keeps it text"
    if terms := [cell for cell, is_term in unknown.items() if is_term]:
        raise InputError(f"{path}: the terms in {listed(terms)} {cause}. {cure}.")
    return [f"{path}: the cells {listed(unknown)} {cause}. {cure}."] if unknown else []


def _numbers_and_dates(path: Path, sheet: str, height: int, columns: Collection[int]) -> list[Any]:
    """calamine, which is far quicker, reads no formats."""
    from openpyxl import load_workbook

    try:
        with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):
            rows = load_workbook(file, read_only=True, data_only=True)[sheet].iter_rows(
                1, height, 1, max(columns, default=1)
            )
            return [
                c for row in rows for c in row if not isinstance(c.value, str | bool | None) and c.column in columns
            ]
    except Exception as error:  # openpyxl has no error class of its own for a damaged file
        raise InputError(f"{path}: its formats cannot be read ({error}). Save it again as .xlsx or CSV.") from None


def _formatted(value: Any, number_format: str, plain: str) -> str | None:
    """None for a currency, a local date or any other format that reads differently from place to place."""
    code = re.sub(r"\\|;@$", "", number_format.lower())
    if isinstance(value, int | float) and re.fullmatch(r"0(\.0+)?%", code):
        return f"{value * 100:.13g}%"
    if isinstance(value, int | float) and re.fullmatch(r"0+(\.0+)?", code):
        padded = f"{value:0{len(code)}.{len(code.partition('.')[2])}f}"
        return padded if float(padded) == value else plain  # zeros are added, and no digit is lost
    if code == "h:mm":
        return plain.removeprefix("0")
    return plain if _SAME_EVERYWHERE.fullmatch(code) else None
