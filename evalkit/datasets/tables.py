"""The one reader of rows: CSV, TSV, spreadsheets, JSON, JSONL, YAML, Parquet, DataFrames and lists."""

from __future__ import annotations

import csv
import io
import os
import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, time
from itertools import chain, islice
from pathlib import Path
from typing import Any

import orjson

from evalkit.datasets.cells import as_label, plain_name
from evalkit.datasets.documents import MAX_BYTES, MAX_DEPTH, Document, check_file, parse_document, parse_json, read_text
from evalkit.datasets.names import KNOWN, LIST_NAMES
from evalkit.errors import InputError
from evalkit.records import Case, as_text

LINES, DELIMITED, YAML = (".jsonl", ".ndjson"), (".csv", ".tsv"), (".yaml", ".yml")
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
_HEADER_WITHIN = 20  # rows
Grid = Iterable[tuple[int, list[Any]]]


@dataclass
class Table:
    """Rows, each with the number of its line, row or item. Iterating gives `(place, row)`."""

    rows: list[dict[str, Any]]
    numbers: Sequence[int]
    label: str
    unit: str = "line"
    path: Path | None = None
    flat: bool = False  # cells hold no lists or objects, so text may spell them
    header: dict[str, Any] = field(default_factory=dict)  # what stands beside the rows in JSON or YAML
    key: str | None = None  # the key or sheet that holds the rows
    delimiter: str = ","
    columns: list[str] = field(default_factory=list)  # of a grid, with "" for a column that has no name
    notices: list[str] = field(default_factory=list)

    def place(self, *indexes: int) -> str:
        """Such as `cases.csv, line 4` or `cases.csv, lines 4 and 9`."""
        numbers = " and ".join(str(self.numbers[index]) for index in indexes)
        return f"{self.label}, {self.unit}{'s' if len(indexes) > 1 else ''} {numbers}"

    def __iter__(self) -> Iterator[tuple[str, dict[str, Any]]]:
        return ((self.place(index), row) for index, row in enumerate(self.rows))

    def __len__(self) -> int:
        return len(self.rows)


def read_table(source: Any, *, known: Iterable[str] = ()) -> Table:
    """The rows of a file, a DataFrame or a list. `known` adds column names by which to tell a header from a title."""
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(source).expanduser(), KNOWN | {plain_name(name) for name in known})
    if hasattr(source, "columns") and hasattr(source, "notna"):
        return _from_frame(source)
    if isinstance(source, Mapping):
        return from_document(Document(dict(source), Path("the dict")), is_file=False)
    if isinstance(source, Iterable) and not isinstance(source, bytes):
        return _from_items(list(source), "the list")
    raise InputError(f"Rows cannot be read from {type(source).__name__}. Give a path, a DataFrame or a list of dicts.")


def _read_file(path: Path, known: Collection[str]) -> Table:
    check_file(path)
    suffix = path.suffix.lower()
    if suffix in SPREADSHEETS:
        return _read_spreadsheet(path, known)
    if suffix == ".parquet":
        return _read_parquet(path)
    if suffix not in (*LINES, *DELIMITED, *YAML, ".json"):
        raise InputError(f"{path}: unknown format. Use .jsonl, .json, .yaml, .csv, .tsv, .xlsx or .parquet.")
    return parse_table(read_text(path), path, known)


def parse_table(text: str, path: Path, known: Collection[str] = KNOWN) -> Table:
    suffix = path.suffix.lower()
    if suffix in DELIMITED:
        return _parse_delimited(text, path, known)
    # What a JSON file holds tells more than its suffix: people save lines as .json, and a list as .jsonl.
    if suffix in LINES and not re.match(r"\s*\[", text) or suffix == ".json" and re.match(r"\s*\{.*\}\s*\n\{", text):
        return _parse_lines(text, path)
    document = parse_document(text, path if suffix in YAML else path.with_suffix(".json"), as_written=True)
    return from_document(Document(document.value, path, document.lines))


def _parse_lines(text: str, path: Path) -> Table:
    rows, numbers = [], []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            row = orjson.loads(line)
        except orjson.JSONDecodeError:
            line = line.strip().removeprefix("\ufeff")
            if not line or line.startswith(("//", "#")):
                continue
            row = parse_json(line.removesuffix(","), path, number)
        else:
            if line.count("{") + line.count("[") > MAX_DEPTH:
                parse_json(line, path, number)
        rows.append(row)
        numbers.append(number)
    return _from_items(rows, str(path), numbers=numbers, path=path)


def from_document(document: Document, *, is_file: bool = True) -> Table:
    items, header, key = document.value, {}, None
    if isinstance(items, dict):
        lists = {plain_name(str(name)): name for name, value in items.items() if isinstance(value, list)}
        key = next((lists[name] for name in LIST_NAMES if name in lists), None)
        if key is None and not any(plain_name(str(name)) in KNOWN - {"id", "name"} for name in items):
            key = next(iter(lists.values())) if len(lists) == 1 else None
        header, items = ({}, [items]) if key is None else ({k: v for k, v in items.items() if k != key}, items[key])
    if not isinstance(items, list | None):
        raise InputError(f"{document.path} holds one value. Write a list of cases, each with an input.")
    items = items or []
    lines = [document.lines.get(id(item), 0) for item in items]
    table = _from_items(items, str(document.path), numbers=lines if all(lines) else None)
    table.header, table.key, table.path = header, key, document.path if is_file else None
    if document.lines:  # YAML's bare scalars stay text, except inside an object, where `true` is a value to compare
        table.rows = [{name: _as_written(value) for name, value in row.items()} for row in table.rows]
    return table


def _as_written(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_written(item) for item in value]
    return as_text(value) if isinstance(value, int | float) else value


def _from_items(items: list[Any], label: str, *, numbers: list[int] | None = None, path: Path | None = None) -> Table:
    table = Table(list(items), numbers or range(1, len(items) + 1), label, "line" if numbers else "item", path)
    for index, item in enumerate(items):
        if type(item) is dict:
            continue
        if isinstance(item, str):
            table.rows[index] = {"input": item}
        elif isinstance(item, Case):
            table.rows[index] = {name: getattr(item, name) for name in Case.__slots__}
        elif isinstance(item, Mapping) or hasattr(item, "model_dump"):
            table.rows[index] = dict(item) if isinstance(item, Mapping) else item.model_dump()
        else:
            raise InputError(
                f'{table.place(index)}: {as_text(item)[:40] or "null"} is no case. Write {{"input": ...}}.'
            )
    return table


def _from_frame(frame: Any) -> Table:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    names = _column_names(list(frame.columns), "the DataFrame")
    cells = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    rows = [{name: _native(cell) for name, cell in zip(names, row, strict=True)} for row in cells]
    return Table(rows, range(len(rows)), "the DataFrame", "row", flat=True)


def _native(cell: Any) -> Any:
    if type(cell) is str:
        return cell
    if isinstance(cell, date | time):
        return cell.isoformat().removesuffix("T00:00:00")
    return cell.tolist() if hasattr(cell, "tolist") else None if cell != cell else cell


def _read_parquet(path: Path) -> Table:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    rows: list[dict[str, Any]] = []
    size = 0
    try:
        with ParquetFile(path) as file:
            for batch in file.iter_batches(batch_size=256):
                size += batch.nbytes + 8 * batch.num_rows * batch.num_columns
                _check_unpacked(size, path)
                rows += [{name: _native(cell) for name, cell in row.items()} for row in batch.to_pylist()]
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet ({error}). Write the file again.") from None
    return Table(rows, range(1, len(rows) + 1), str(path), "row", path, flat=True)


def _check_unpacked(size: int, path: Path) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} unpacks to over the limit of {MAX_BYTES >> 20} MB. Split it into several files.")


def _read_spreadsheet(path: Path, known: Collection[str]) -> Table:
    """Reads the first visible sheet that has a known column."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _check_unpacked(sum(member.file_size for member in archive.infolist()), path)
        with CalamineWorkbook.from_path(path) as book:
            names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            sheets = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in names}
    except (CalamineError, zipfile.BadZipFile, OSError) as error:
        raise InputError(f"{path} cannot be read as a spreadsheet ({error}). Save it again as .xlsx or CSV.") from None
    fitting = [name for name in names if _header_fit(sheets[name][:_HEADER_WITHIN], known)[0]] or names[:1]
    table = Table([], [], str(path), "row", path, flat=True, key=fitting[0] if fitting else None)
    if len(fitting) > 1:
        table.notices.append(
            f"{path}: only the sheet {fitting[0]!r} was read, not {', '.join(map(repr, fitting[1:]))}."
        )
    shown = ([_as_shown(cell) for cell in row] for row in sheets.get(table.key or "", []))
    return _fill(table, enumerate(shown, 1), known)


def _as_shown(cell: Any) -> str:
    """A spreadsheet's cell as the text that its CSV would hold."""
    if isinstance(cell, float):
        return f"{cell:.15g}" if not cell.is_integer() else str(int(cell))
    if isinstance(cell, time) and not cell.second:
        return cell.isoformat("minutes")
    return as_text(cell) if isinstance(cell, bool) else str(_native(cell)).replace("\r\n", "\n")


def _parse_delimited(text: str, path: Path, known: Collection[str]) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    start = text[:65536]

    def fit(delimiter: str) -> tuple[int, int]:
        return _header_fit(list(islice(csv.reader(io.StringIO(start), delimiter=delimiter), _HEADER_WITHIN)), known)

    delimiter = max("\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|", key=fit)
    head = list(islice(csv.reader(io.StringIO(start), delimiter=delimiter), _HEADER_WITHIN))
    names = head[_header_index(head, known)] if head else []
    padded = any(name != name.strip() for name in names[1:])  # typed by hand, as `id, input`

    def grid() -> Grid:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=padded, strict=not padded)
        line = 1
        try:
            for cells in reader:
                yield line, [cell.strip() for cell in cells] if padded else cells
                line = reader.line_num + 1
        except csv.Error:
            raise InputError(
                f"{path}, line {line}: a quoted cell is not closed, or text follows its closing quote. "
                'Put quotes around the whole cell, and write each quote inside it twice ("").'
            ) from None

    return _fill(Table([], [], str(path), path=path, flat=True, delimiter=delimiter), grid(), known)


def _filled(cells: list[Any]) -> list[str]:
    return [text for cell in cells if (text := str(cell).strip())]


def _header_index(head: list[list[Any]], known: Collection[str]) -> int:
    """The first row with a known name. A title is narrower than the table, so the search ends at a full row."""
    rows = [_filled(cells) for cells in head]
    widest = max(map(len, rows))
    for index, cells in enumerate(rows):
        is_known = any(len(cell) < 100 and plain_name(cell) in known for cell in cells)
        if (is_known and (len(cells) > 1 or widest == 1 or not any(rows[:index]) and _alone(rows))) or len(
            cells
        ) == widest > 1:
            return index
    return next((index for index, cells in enumerate(rows) if cells), 0)


def _alone(rows: list[list[str]]) -> bool:
    return not any(len(cells) > 1 and any(len(c) < 100 and plain_name(c) in KNOWN for c in cells) for cells in rows)


def _header_fit(head: list[list[Any]], known: Collection[str]) -> tuple[int, int]:
    names = _filled(head[_header_index(head, known)]) if head else []
    return sum(len(name) < 100 and plain_name(name) in known for name in names), len(names)


def _column_names(cells: list[Any], place: str) -> list[str]:
    names = [as_label(cell) or "" for cell in cells]
    if repeated := [name for name, count in Counter(filter(None, names)).items() if count > 1]:
        raise InputError(f"{place}: two columns are named {repeated[0]!r}. Rename or delete one.")
    return names


def _fill(table: Table, grid: Grid, known: Collection[str]) -> Table:
    rows = ((number, cells) for number, cells in grid if any(map(str.strip, cells)))
    head = list(islice(rows, _HEADER_WITHIN))
    if not head:
        return table
    start = _header_index([cells for _, cells in head], known)
    header_number, header = head[start]
    table.columns = names = _column_names(header, f"{table.label}, {table.unit} {header_number}")
    width = max(index for index, name in enumerate(names, 1) if name)
    numbers = []
    for number, cells in chain(head[start + 1 :], rows):
        if len(cells) > width and any(map(str.strip, cells[width:])):
            raise InputError(
                f"{table.label}, {table.unit} {number}: the row has more cells than the header has names ({width}). "
                + (f"Put quotes around text that holds {table.delimiter!r}." if table.unit == "line" else "Name each.")
            )
        if cells != header:  # a header stands again where two files were joined
            table.rows.append(dict(zip(names, cells, strict=False)))
            numbers.append(number)
    if "" in names:  # such as the index that pandas writes
        for row in table.rows:
            row.pop("", None)
    table.numbers = numbers
    return table
