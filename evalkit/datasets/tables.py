"""The one reader of rows: CSV, TSV, spreadsheets, JSON, JSONL, YAML, Parquet, DataFrames and lists."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, time
from itertools import accumulate, chain, islice, pairwise
from pathlib import Path
from typing import Any

import orjson

from evalkit.datasets.cells import as_label, plain_name
from evalkit.datasets.documents import (
    MAX_DEPTH,
    blank_leading_comments,
    check_file,
    check_unpacked,
    parse_document,
    parse_json,
    read_text,
)
from evalkit.datasets.grids import HEADER_WITHIN, Grid, find_dialect, header_index, split_delimited
from evalkit.datasets.names import CASE_NAMES, KNOWN, LIST_NAMES, listed
from evalkit.datasets.outlines import outline_json
from evalkit.datasets.sheets import read_sheet
from evalkit.errors import InputError
from evalkit.records import Case, as_text, is_conversation

Row = dict[str, Any]
SCORES = "__scores__"  # the key under which a row of another tool's results holds its scores
# What a spreadsheet would run as a formula. An apostrophe in front keeps it text, in the rows that evalkit adds.
FORMULA = re.compile(r"'*\s*(?![-+]?\d+(\.\d+)?$)[-+=@]")


@dataclass
class Table:
    """Rows, each with the number of its line, row or item. Iterating gives `(place, row)`."""

    label: str
    format: str
    path: Path | None = None
    rows: list[dict[str, Any]] = field(default_factory=list)
    numbers: Sequence[int] = ()
    unit: str = "row"
    notices: list[str] = field(default_factory=list)
    header: dict[str, Any] = field(default_factory=dict)  # what stands beside the rows in JSON or YAML
    key: str | None = None  # the key or sheet that holds the rows
    # How a grid is laid out. A column with no name is "".
    columns: list[str] = field(default_factory=list)
    header_number: int = 1
    delimiter: str = ","
    padded: bool = False

    @property
    def flat(self) -> bool:
        """Whether a cell's text may spell a list or an object."""
        return self.format in ("delimited", "spreadsheet", "parquet", "frame")

    def shapes(self) -> list[tuple[str, ...]]:
        """The distinct sets of keys that rows have."""
        return list(dict.fromkeys(map(tuple, self.rows)))

    def names(self) -> list[str]:
        """Every column that any row has."""
        return list(dict.fromkeys(chain.from_iterable(self.shapes())))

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
        path, names = Path(source).expanduser(), KNOWN | {plain_name(str(name)) for name in known}
        check_file(path)
        if path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
            sheet, rows, notices = read_sheet(path, names)
            table = Table(str(path), "spreadsheet", path, key=sheet, notices=notices)
            return _from_grid(table, enumerate(rows, 1), names)
        return _read_parquet(path) if path.suffix.lower() == ".parquet" else parse_table(None, path, names)
    if hasattr(source, "columns") and hasattr(source, "notna"):
        return _from_frame(source)
    if isinstance(source, Mapping):
        return _from_value(Table("the dict", "objects"), dict(source))
    if isinstance(source, Iterable) and not isinstance(source, bytes):
        return _from_items(Table("the list", "objects"), list(source))
    raise InputError(f"Rows cannot be read from {type(source).__name__}. Give a path, a DataFrame or a list of dicts.")


def parse_table(text: str | None, path: Path, known: Collection[str] = KNOWN) -> Table:
    """The rows in `text`, or for None in the file, in the format that the path's suffix names."""
    suffix = path.suffix.lower()
    if suffix not in (".jsonl", ".ndjson", ".json", ".yaml", ".yml", ".csv", ".tsv"):
        raise InputError(f"{path}: unknown format. Use .jsonl, .json, .yaml, .csv, .tsv, .xlsx or .parquet.")
    text = read_text(path) if text is None else text
    if suffix in (".csv", ".tsv"):
        delimiter, padded = find_dialect(text, path, known)
        table = Table(str(path), "delimited", path, unit="line", delimiter=delimiter, padded=padded)
        return _from_grid(table, split_delimited(text, path, delimiter, padded), known)
    if suffix in (".yaml", ".yml"):
        return _parse_yaml(text, path)
    # What a JSON file holds tells more than its suffix: people save lines as .json, and a list as .jsonl.
    text = blank_leading_comments(text)
    is_lines = re.match(r"\s*\{.*\}\s*\n\{", text) if suffix == ".json" else not re.match(r"\s*(\[|\{\n)", text)
    return _parse_lines(text, path) if is_lines else _parse_json(text, path)


def _parse_lines(text: str, path: Path) -> Table:
    rows, numbers = [], []
    parse: Any = json.loads if re.search(r"[:,[] ?-?\d{19}", text) else orjson.loads  # which rounds huge integers
    for number, line in enumerate(text.split("\n"), 1):
        try:
            row = parse(line)
        except (ValueError, RecursionError):
            line = line.strip()
            if not line or line.startswith(("//", "#")):
                continue
            row = parse_json(line.removesuffix(","), path, number)
        else:
            if len(line) > MAX_DEPTH and line.count("{") + line.count("[") > MAX_DEPTH:
                parse_json(line, path, number)  # which checks the depth
        rows.append(row)
        numbers.append(number)
    return _from_items(Table(str(path), "lines", path), rows, numbers)


def _parse_json(text: str, path: Path) -> Table:
    table = _from_value(Table(str(path), "json", path), parse_json(text, path) if text.strip() else [])
    if table.format == "json" and table.rows:
        outline = outline_json(text, table.key)
        if type(table.header.get("version")) is float:  # 2.10 is not 2.1
            table.header["version"] = text[slice(*outline.values["version"])]
        starts = [0, *(start for start, _ in outline.items)]
        lines = list(accumulate((text.count("\n", a, b) for a, b in pairwise(starts)), initial=1))[1:]
        if len(set(lines)) == len(lines):
            table.numbers, table.unit = lines, "line"
    return table


def _parse_yaml(text: str, path: Path) -> Table:
    def as_written(value: Any) -> Any:
        """Bare scalars stay text, except inside an object, where `true` is a value to compare."""
        if isinstance(value, list):
            return [as_written(item) for item in value]
        return as_text(value) if isinstance(value, int | float) else value

    document = parse_document(text, path, as_written=True)
    table = _from_value(Table(str(path), "yaml", path), document.value or [], document.lines)
    table.rows = [{name: as_written(value) for name, value in row.items()} for row in table.rows]
    return table


def _from_value(table: Table, value: Any, lines: Mapping[int, int] = {}) -> Table:
    """A list of rows, an object that holds one, an object of rows by id or of columns, or a single row."""
    if isinstance(value, dict):
        names = {plain_name(str(name)): name for name in value}
        lists = {plain: name for plain, name in names.items() if isinstance(value[name], list)}
        table.key = next((lists[name] for name in LIST_NAMES if name in lists), None)
        if table.key is None and names.keys().isdisjoint(CASE_NAMES["input"]):
            holders = [name for name in lists.values() if value[name] and isinstance(value[name][0], dict)]
            table.key = holders[0] if len(holders) == 1 else None
        if table.key is None:
            inner = next((value[names[name]] for name in LIST_NAMES if name in names), None)
            if rows := _by_id(inner):
                table.header = value
            table.format, value = "single", rows or _by_id(value) or _transposed(value) or [value]
        else:
            table.header, value = {k: v for k, v in value.items() if k != table.key}, value[table.key]
    if not isinstance(value, list):
        raise InputError(f"{table.label} holds one value. Write a list of cases, each with an input.")
    numbers = [lines.get(id(item), 0) for item in value]
    return _from_items(table, value, numbers if all(numbers) else None)


def _by_id(value: Any) -> list[dict[str, Any]]:
    """The rows of `{"its id": {"input": ...}}`."""

    def is_case(row: Any) -> bool:
        return isinstance(row, dict) and any(plain_name(str(name)) in CASE_NAMES["input"] for name in row)

    if not isinstance(value, dict) or any(plain_name(str(key)) in CASE_NAMES["input"] for key in value):
        return []
    return [{"id": key} | row for key, row in value.items()] if all(map(is_case, value.values())) else []


def _transposed(columns: dict[str, Any]) -> list[dict[str, Any]]:
    """The rows of `{"input": [...], "expected": [...]}`, or of the `{"input": {"0": ...}}` that pandas writes."""
    cells = [
        list(c.values()) if type(c) is dict and all(str(key).isdecimal() for key in c) else c for c in columns.values()
    ]
    if not all(
        type(column) is list and len(column) == len(cells[0]) and not is_conversation(column) for column in cells
    ):
        return []
    return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]


def _from_items(table: Table, items: list[Any], lines: list[int] | None = None) -> Table:
    table.rows, table.numbers, table.unit = list(items), lines or range(1, len(items) + 1), "line" if lines else "item"
    for index, item in enumerate(items):
        if type(item) is dict and table.path:
            continue
        if isinstance(item, str):
            table.rows[index] = {"input": item}
        elif isinstance(item, Case):
            table.rows[index] = {name: getattr(item, name) for name in Case.__slots__}
        elif isinstance(item, Mapping) or hasattr(item, "model_dump"):
            table.rows[index] = dict(item) if isinstance(item, Mapping) else item.model_dump()
        else:
            shown = as_text(item)[:40] or "null"
            raise InputError(f'{table.place(index)}: {shown} is no case. Write it as {{"input": ...}}.')
    return table


def _from_frame(frame: Any) -> Table:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    names = _column_names(list(frame.columns), "the DataFrame")
    cells = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    numbered = [(label, row) for label, row in zip(frame.index, cells, strict=True) if any(c is not None for c in row)]
    rows = [dict(zip(names, map(_native, row), strict=True)) for _, row in numbered]
    return Table("the DataFrame", "frame", rows=rows, numbers=[label for label, _ in numbered])


def _native(cell: Any) -> Any:
    if type(cell) is str:
        return cell
    if isinstance(cell, date | time):
        return cell.isoformat().removesuffix("T00:00:00")
    if hasattr(cell, "tolist"):
        return cell.tolist()
    return None if cell != cell else cell


def _read_parquet(path: Path) -> Table:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    table, size = Table(str(path), "parquet", path), 0
    try:
        with ParquetFile(path) as file:
            check_unpacked(file.metadata.num_rows * file.metadata.num_columns * 8, path)
            for batch in file.iter_batches(batch_size=64):
                check_unpacked(size := size + batch.nbytes, path)
                table.rows += [{name: _native(cell) for name, cell in row.items()} for row in batch.to_pylist()]
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet ({error}). Write the file again.") from None
    table.numbers = range(1, len(table) + 1)
    return table


def _column_names(cells: list[Any], place: str) -> list[str]:
    names = [as_label(cell) or "" for cell in cells]
    if repeated := [name for name, count in Counter(filter(None, names)).items() if count > 1]:
        raise InputError(f"{place}: two columns are named {repeated[0]!r}. Rename or delete one.")
    return names


def _from_grid(table: Table, grid: Grid, known: Collection[str]) -> Table:
    rows = (row for row in grid if any(map(str.strip, row[1])))
    head = list(islice(rows, HEADER_WITHIN))
    if not head:
        return table
    start = header_index([cells for _, cells in head], known)
    table.header_number, header = head[start]
    table.columns = names = _column_names(header, f"{table.label}, {table.unit} {table.header_number}")
    width = max(index for index, name in enumerate(names, 1) if name)
    inputs = [index for index, name in enumerate(names) if plain_name(name) in CASE_NAMES["input"]]
    first = next(index for index, name in enumerate(names) if name)
    numbers, spare = list[int](), list[int]()
    table.numbers = numbers
    for number, cells in chain(head[start + 1 :], rows):
        if len(cells) > width and any(map(str.strip, cells[width:])):
            cure = f"Put quotes around text that holds {table.delimiter!r}" if table.unit == "line" else "Name them all"
            raise InputError(f"{table.label}, {table.unit} {number}: more cells than named columns ({width}). {cure}.")
        if numbers and inputs and first not in inputs and _is_only_numbered(cells, first):
            spare.append(number)
        elif cells != header:  # a header stands again where two files were joined
            table.rows.append(dict(zip(names, cells, strict=False)))
            numbers.append(number)
    if "" in names:  # such as the index that pandas writes
        for row in table.rows:
            row.pop("", None)
    if spare:
        table.notices.append(f"{table.label}: left out, as they hold only a number: {table.unit}s {listed(spare)}.")
    if table.format == "delimited":
        _restore_formulas(table)
    return table


def _is_only_numbered(cells: list[str], column: int) -> bool:
    """As when a sheet's numbering was dragged past its last case."""
    return len(cells) > column and cells[column].isdecimal() and "".join(cells).strip() == cells[column]


def _restore_formulas(table: Table) -> None:
    """Takes out the apostrophes that adding a case put in."""
    for added in [name for name in table.columns if plain_name(name) in CASE_NAMES["added"]][:1]:
        for row in (row for row in table.rows if row.get(added)):
            row.update({name: cell[1:] for name, cell in row.items() if cell[:1] == "'" and FORMULA.match(cell)})
