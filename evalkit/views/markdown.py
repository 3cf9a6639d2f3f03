"""Draws blocks as Markdown, for a CI job's page, a pull request or a report."""

from __future__ import annotations

import re
from collections.abc import Iterable

from evalkit.views.blocks import Banner, Block, Heading, Table
from evalkit.views.terminal import printable

_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[-+=#]|(?<=\d)[.)](?= )")
# A forge turns these into pings, references and links even when escaped, but not across a zero-width space.
_LIVE = re.compile(r"(?<=[@#!])(?=\w)|(?<=:)(?=//)|(?<=www)(?=\.)|^(?=/)")


def escaped(text: str) -> str:
    line = _MARKUP.sub(r"\\\g<0>", printable(" ".join(text.split())))
    return _LIVE.sub("\u200b", line).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def to_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_block, blocks)) + "\n"


def _block(block: Block) -> str:
    if isinstance(block, Table):
        rows = [[escaped(f"{cell.text} {cell.note}") for cell in row] for row in block.cells()]
        lines = [[escaped(name) for name in block.columns], ["---"] * len(block.columns), *rows]
        grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        return "\n\n".join(filter(None, [block.title and f"**{escaped(block.title)}**", grid, escaped(block.more)]))
    if isinstance(block, Heading):
        return f"### {escaped(block.text)}\n\n{escaped(block.note)}".rstrip()
    if isinstance(block, Banner):
        return f"> **{escaped(block.text)}** {escaped(block.note)}".rstrip()
    return escaped(block.text)
