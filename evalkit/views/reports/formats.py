"""Turns a report into the bytes of a file, in the format that a suffix names."""

from dataclasses import replace

from evalkit.records import to_json
from evalkit.views.markdown import to_markdown
from evalkit.views.reports.document import Document
from evalkit.views.reports.page import report_page, svg
from evalkit.views.reports.privacy import scrubber
from evalkit.views.reports.waiting import tracked
from evalkit.views.reports.workbook import workbook

SUFFIXES = (".html", ".md", ".xlsx", ".json")


def render(document: Document, suffix: str, *, in_site: bool = False) -> bytes:
    """Everything passes through the scrubber here, so no format has to think of keys or paths."""
    scrub = scrubber(document.paths)
    clean = scrub(replace(document, sections=document.shown_sections(), cases=[]))
    if suffix == ".md":
        return _markdown(clean)
    clean.cases = [scrub(case) for case in tracked("checking cases for keys", document.cases, len(document.cases))]
    if suffix == ".json":
        return _json(clean)
    if suffix == ".xlsx":
        return workbook(clean)
    plots = {section: scrub(svg(plot)) for section, plot in document.plots.items()}
    return report_page(clean, plots, in_site=in_site)


def _markdown(document: Document) -> bytes:
    lead = to_markdown(document.lead).removeprefix("##")  # a heading is drawn at the third level, and this is the title
    sections = [f"## {name}\n\n{to_markdown(blocks)}" for name, blocks in document.sections.items()]
    return "\n".join([lead, *sections]).encode(errors="replace")


def _json(document: Document) -> bytes:
    return to_json(
        {
            "title": document.title.text,
            "verdict": f"{document.verdict.text} {document.verdict.note}".strip(),
            "caveats": [caveat.text for caveat in document.caveats],
            **document.figures,
            "cases": document.cases,
        }
    )
