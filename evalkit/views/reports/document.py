"""The one summary behind every format of a report."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from evalkit.views.blocks import Banner, Block, Heading, Table, Text

Row = dict[str, Any]


@dataclass
class Plot:
    """`draw` takes matplotlib axes as `ax`, and returns them. The size is in inches."""

    draw: Callable[..., Any]
    width: float
    height: float


@dataclass
class Document:
    title: Heading
    verdict: Banner
    caveats: list[Text] = field(default_factory=list)
    sections: dict[str, list[Block]] = field(default_factory=dict)  # in order; an empty one is not shown
    figures: dict[str, Any] = field(default_factory=dict)  # the numbers behind the sections
    plots: dict[str, Plot] = field(default_factory=dict)  # by section
    cases: list[Row] = field(default_factory=list)
    examples: list[Row] = field(default_factory=list)
    paths: list[Any] = field(default_factory=list)  # whatever may name the author's folders

    @property
    def lead(self) -> list[Block]:
        return [self.title, self.verdict, *self.caveats]

    def open_with(self, sections: dict[str, list[Block]]) -> None:
        """Put these sections first, in place of any of the same name."""
        self.sections = sections | {name: blocks for name, blocks in self.sections.items() if name not in sections}

    def shown_sections(self) -> dict[str, list[Block]]:
        """The sections that have something to say, less any line that is already a caveat."""
        said = {caveat.text for caveat in self.caveats}
        sections = {
            name: [block for block in blocks if not (isinstance(block, Text) and block.text in said)]
            for name, blocks in self.sections.items()
        }
        return {name: blocks for name, blocks in sections.items() if blocks}


def for_readers(blocks: Iterable[Block]) -> list[Block]:
    """A notebook's tables and lines, as each asks to appear in a report. The report has its own heading and banner."""
    kept: list[Block] = []
    for block in blocks:
        if isinstance(block, Table) and block.rows:
            kept.append(block if block.more_in_report is None else replace(block, more=block.more_in_report))
        elif isinstance(block, Text) and block.in_report != "":
            kept.append(replace(block, text=block.in_report or block.text))
    return kept
