"""Draws blocks as HTML, for a notebook or a page."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from html import escape
from pathlib import Path

from evalkit.views.blocks import Banner, Block, Cell, Heading, Table


@cache
def stylesheet() -> str:
    return Path(__file__).with_name("blocks.css").read_text(encoding="utf-8")


def to_html(blocks: Iterable[Block], *, styled: bool = True) -> str:
    style = f"<style>{stylesheet()}</style>" if styled else ""
    # The two other classes keep MathJax from reading "$5 or $6" as a formula.
    return f'{style}<div class="ek tex2jax_ignore mathjax_ignore">{"".join(map(_block, blocks))}</div>'


def _escaped(text: str) -> str:
    # JupyterLab looks for a pair of dollar signs within one run of text, whatever the classes say.
    return escape(text).replace("$", "<span>$</span>")


def _note(note: str) -> str:
    return f' <span class="ek-note">{_escaped(note)}</span>' if note else ""


def _block(block: Block) -> str:
    if isinstance(block, Table):
        return _table(block)
    if isinstance(block, Heading):
        return f'<div class="ek-heading" role="heading" aria-level="2">{_escaped(block.text)}{_note(block.note)}</div>'
    if isinstance(block, Banner):
        return f'<div class="ek-banner ek-{block.tone or "plain"}">{_escaped(block.text)}{_note(block.note)}</div>'
    return f'<div class="ek-text ek-{block.tone or "plain"}">{_escaped(block.text)}</div>'


def _cell(cell: Cell, prose: bool) -> str:
    bar = ""
    if cell.bar:
        value, low, high = cell.bar
        spans = f'<span style="left:{low:.1%};width:{high - low:.1%}"></span><span style="left:{value:.1%}"></span>'
        bar = f'<span class="ek-bar">{spans}</span>'
    text = f'<span class="ek-{cell.tone}">{_escaped(cell.text)}</span>' if cell.tone else _escaped(cell.text)
    opening = '<td class="ek-prose" dir="auto">' if prose else "<td>"
    return f"{opening}{bar}{text}{_note(cell.note)}</td>"


def _table(table: Table) -> str:
    rows = []
    for place, row in enumerate(table.cells(), 1):
        cells = "".join(_cell(cell, name in table.prose) for cell, name in zip(row, table.columns, strict=True))
        rows.append(
            f'<tr class="ek-total">{cells}</tr>' if table.total and place == len(table.rows) else f"<tr>{cells}</tr>"
        )
    head = "".join(f"<th>{_escaped(name)}</th>" for name in table.columns)
    title = f'<div class="ek-title">{_escaped(table.title)}</div>' if table.title else ""
    more = f'<div class="ek-text ek-note">{_escaped(table.more)}</div>' if table.more else ""
    body = f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody></table>"
    return f'{title}<div class="ek-scroll">{body}</div>{more}'
