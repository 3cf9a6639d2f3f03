"""Draws a report as a spreadsheet: a sheet for each section, and one of all the cases."""

import io
import re
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from evalkit.views.blocks import Block, Cell, Table, Text
from evalkit.views.reports.cases import LISTS, TEXTS, as_shown
from evalkit.views.reports.document import Document, Row
from evalkit.views.reports.waiting import tracked

COLUMN_WIDTH = 26
# A figure as tables show it. An id made of digits has no commas, or begins with a zero, and so stays text.
_FIGURE = re.compile(
    r"(?P<sign>[+-]?)(?P<dollar>\$?)(?P<whole>0|[1-9]\d{0,2}(,\d{3})*)(?P<part>\.\d+)?(?P<unit>%| pts)?"
)


class Figure(NamedTuple):
    value: float
    layout: str  # a spreadsheet's number format


class Title(str):
    """Set in bold."""


Line = list[Figure | float | str | None]


def workbook(document: Document) -> bytes:
    import xlsxwriter

    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        for name, blocks in {"Verdict": document.lead, **document.sections}.items():
            lines = [line for block in blocks for line in _block_lines(block)]
            _add_sheet(book, name, lines, max(map(len, lines)))
        if document.cases:
            _add_cases(book, document.cases)
    return content.getvalue()


def _block_lines(block: Block) -> list[Line]:
    if isinstance(block, Table):
        return _table_lines(block)
    if isinstance(block, Text):
        return [[block.text]]
    return [[Title(block.text)], [block.note]] if block.note else [[Title(block.text)]]


def _table_lines(table: Table) -> list[Line]:
    """A figure's small print, such as its interval, gets a column of its own beside it."""
    rows = table.cells()
    columns: list[Line] = []
    for place, name in enumerate(table.columns):
        cells = [row[place] for row in rows]
        if place == 0 or name in table.prose:  # names and people's own words, even if they look like numbers
            columns.append([Title(name), *(f"{cell.text} {cell.note}".strip() for cell in cells)])
            continue
        columns.append([Title(name), *map(_figure, cells)])
        if any(cell.note for cell in cells):
            columns.append([None, *(cell.note for cell in cells)])
    title: list[Line] = [[Title(table.title)]] if table.title else []
    return [*title, *map(list, zip(*columns, strict=True)), [table.more]]


def _figure(cell: Cell) -> Figure | str:
    """The number that a cell shows, laid out as it is shown. Any other cell stays text."""
    found = _FIGURE.fullmatch(cell.text)
    if not found:
        return cell.text
    sign, dollar, whole, part, unit = (found[name] or "" for name in ("sign", "dollar", "whole", "part", "unit"))
    exponent = "e-2" if unit == "%" else ""
    layout = dollar + "#,##0" + re.sub(r"\d", "0", part) + ('" pts"' if unit == " pts" else unit)
    return Figure(
        float(sign + whole.replace(",", "") + part + exponent), f"+{layout};-{layout}" if sign == "+" else layout
    )


def _add_cases(book: Any, cases: list[Row]) -> None:
    possible = ("id", "category", "result", "change", "trials", *TEXTS, *LISTS, "gate")
    names = [name for name in possible if any(name in case for case in cases)]
    sides = {"scores": "", "scores_before": " before"}
    scores = sorted({(metric, side) for case in cases for side in sides for metric in case.get(side, ())})
    header: Line = [*map(Title, names), *(Title(metric + sides[side]) for metric, side in scores)]

    def lines() -> Iterable[Line]:
        yield header
        for case in tracked("writing cases", cases, len(cases)):
            yield [*map(as_shown(case).get, names), *(case[side].get(metric) for metric, side in scores)]

    sheet = _add_sheet(book, "Cases", lines(), len(header))
    sheet.freeze_panes(1, 1)
    sheet.autofilter(0, 0, len(cases), len(header) - 1)


def _add_sheet(book: Any, name: str, lines: Iterable[Line], columns: int) -> Any:
    style = cache(lambda **properties: book.add_format(properties))
    sheet = book.add_worksheet(name)
    sheet.set_column(0, columns, COLUMN_WIDTH)
    for y, line in enumerate(lines):
        for x, value in enumerate(line):
            if isinstance(value, Figure):
                sheet.write_number(y, x, value.value, style(num_format=value.layout, align="left"))
            elif isinstance(value, int | float):
                sheet.write_number(y, x, value)
            elif value:
                # xlsxwriter would take a text between <r> and </r> for its own markup.
                text = f"{value} " if value.startswith("<r>") else value
                # The quote prefix keeps a text such as =1+1 a text, even after its cell is edited.
                sheet.write_string(y, x, text, style(quote_prefix=True, bold=isinstance(value, Title)))
    return sheet
