"""Delimited text as numbered rows of text cells, and which of those rows is the header."""

from __future__ import annotations

import csv
import io
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from evalkit.datasets.cells import plain_name
from evalkit.datasets.documents import MAX_BYTES
from evalkit.errors import InputError

HEADER_WITHIN = 20  # rows
Grid = Iterator[tuple[int, list[str]]]


def header_index(head: list[list[str]], known: Collection[str]) -> int:
    """The row with the most known names. One name proves little below a full row, as titles are narrower."""
    counts, widths = zip(*(fit(cells, known) for cells in head), strict=True)
    first_full, best = widths.index(max(widths)), counts.index(max(counts))
    return best if counts[best] > 1 or (counts[best] and (best <= first_full or max(widths) == 1)) else first_full


def fit(cells: list[str], known: Collection[str]) -> tuple[int, int]:
    """How many cells are known names, and how many are filled."""
    filled = [cell for cell in cells if cell.strip()]
    return sum(len(cell) < 100 and plain_name(cell) in known for cell in filled), len(filled)


def header_of(rows: Iterable[list[str]], known: Collection[str]) -> list[str]:
    head = list(islice((cells for cells in rows if "".join(cells).strip()), HEADER_WITHIN))
    return head[header_index(head, known)] if head else []


def find_dialect(text: str, path: Path, known: Collection[str]) -> tuple[str, bool]:
    """The separator that gives the best header, and whether spaces stand around it, as in `id, input`."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    delimiters = "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|"
    headers = {mark: header_of(csv.reader(io.StringIO(text[:65536]), delimiter=mark), known) for mark in delimiters}
    delimiter = max(delimiters, key=lambda mark: fit(headers[mark], known))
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
