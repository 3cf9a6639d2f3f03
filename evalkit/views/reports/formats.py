"""Turns a report into the bytes of a file, without keys and without the author's folders."""

import base64
import hashlib
import io
import os
import re
import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from evalkit.records import to_json
from evalkit.redaction import redact, redact_error, remember_environment
from evalkit.views.blocks import Block, Table
from evalkit.views.html import stylesheet, to_html
from evalkit.views.markdown import to_markdown
from evalkit.views.reports.content import TEXTS, Document, Row
from evalkit.views.widgets.content import compared

SUFFIXES = (".html", ".md", ".xlsx", ".json")
LONGEST, BRIEF, TEXT_BUDGET = 30_000, 100, 12_000_000  # characters: of one text, of one past the budget, and of all
MARKS_BUDGET = 1e10  # marking the words that differ takes time by the square of the length
_ROOT = re.compile(r"(?<![\w.:/~-])(/[\w.-]+|[A-Z]:\\[\w.-]+)([/\\][\w.-]+(?=[/\\]))?(?=[/\\])")
_INK, _PAPER = "#010203", "#fffefd"  # they stand for the page's own colours, so that a plot suits either theme
_STYLE = dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), _INK)
_STYLE |= {"svg.fonttype": "none", "svg.hashsalt": "evalkit", "axes.facecolor": _PAPER}


def scrubber(paths: list[Any]) -> Callable[[Any], Any]:
    """A function that copies a value without keys, and with any path near one of these cut to its last name."""
    remember_environment()
    found = _ROOT.finditer(" ".join(f"{path}{os.sep}" for path in (*paths, Path.home(), Path.cwd(), sys.prefix)))
    # An error may also name a route such as /api/v1/chat, which is no folder.
    roots = {m[0] for m in found if m[1] in ("/home", "/Users", "/builds") or ":" in m[1] or os.path.isdir(m[1])}
    either = "|".join(map(re.escape, sorted(roots, reverse=True)))
    folders = re.compile(rf"(?:(?<![\w.-])|(?<=\\n))(?:{either})(?![\w-])(?:[/\\][^\s/\\\"'<>:,]+(?=[/\\]))*")

    def scrub(value: Any) -> Any:
        if isinstance(value, str):  # looking for a literal first is many times quicker than either pattern
            text = redact_error(value) if "sk-" in value or "Bearer " in value or "://" in value else redact(value)
            return folders.sub("…", text) if ("/" in text or "\\" in text) and any(r in text for r in roots) else text
        if isinstance(value, dict):
            return {scrub(key): scrub(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(scrub, value))
        names = getattr(value, "__dataclass_fields__", ())
        return replace(value, **{name: scrub(getattr(value, name)) for name in names}) if names else value

    return scrub


def render(document: Document, suffix: str, *, in_site: bool = False) -> bytes:
    scrub = scrubber(document.paths)
    clean = scrub(replace(document, sections={title: blocks for title, blocks in document.sections.items() if blocks}))
    title, verdict, *caveats = clean.lead
    if suffix == ".xlsx":
        return _workbook({"Verdict": clean.lead, **clean.sections}, clean.cases)
    if suffix == ".json":
        words = {"title": title.text, "verdict": f"{verdict.text} {verdict.note}".strip()}
        return to_json(words | {"caveats": [line.text for line in caveats], **clean.figures, "cases": clean.cases})
    if suffix == ".md":
        parts = [f"## {name}\n\n{to_markdown(blocks)}" for name, blocks in clean.sections.items()]
        return "\n".join([to_markdown(clean.lead).removeprefix("##"), *parts]).encode(errors="replace")
    plots = {name: scrub(_svg(*plot)) for name, plot in document.plots.items()}
    data = to_json([_listed(clean.examples), _listed(clean.cases)]).decode().replace("<", r"\u003c")
    return page(title=title, verdict=[verdict, *caveats], report=clean, plots=plots, data=data, in_site=in_site)


@cache
def _template() -> Any:
    import jinja2

    html, css, js = (Path(__file__).with_name(f"report.{kind}").read_text("utf-8") for kind in ("html", "css", "js"))
    allowed = base64.b64encode(hashlib.sha256(js.encode()).digest()).decode()
    own = {"style": stylesheet() + css, "script": js, "allowed": allowed, "draw": lambda b: to_html(b, styled=False)}
    return jinja2.Environment(autoescape=True, trim_blocks=True).from_string(html, own)


def page(**values: Any) -> bytes:
    return _template().render(values).encode(errors="replace")


def _svg(width: float, height: float, draw: Callable[..., Any]) -> str:
    from matplotlib import figure, style

    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser sets the text, in its own fonts
        ax = draw(ax=figure.Figure((width, height), layout="constrained", facecolor="none").subplots())
        ax.spines[["top", "right"]].set_visible(False)
        ax.figure.savefig(drawn := io.StringIO(), format="svg")
    shapes = drawn.getvalue().partition("</metadata>")[2].replace(_INK, "currentColor").replace(_PAPER, "var(--paper)")
    return f'<svg width="{width:g}in" viewBox="0 0 {width * 72:g} {height * 72:g}">{" ".join(shapes.split())}'


def _cut(row: Row, most: int) -> Row:
    long = ((name, text) for name, text in row.items() if name in TEXTS and text and len(text) > most + 40)
    cuts = {k: f"{v[: most // 2]} [… {len(v) - most:,} characters left out …] {v[-most // 2 :]}" for k, v in long}
    return {name: value for name, value in row.items() if value} | cuts | ({"cut": True} if cuts else {})


def _listed(cases: list[Row]) -> list[Row]:
    """Every case, within budgets that keep the page quick. The page counts the rows that are `cut` or `unmarked`."""
    rows, room, effort = list[Row](), TEXT_BUDGET, MARKS_BUDGET
    for case in cases:
        rows.append(row := _cut(case, LONGEST if room > 0 else BRIEF))
        room -= sum(len(row.get(name, "")) for name in TEXTS)
        if "before" in row and row.get("output", row["before"]) != row["before"]:
            if (needed := (len(row["before"]) + len(row["output"]) + 500) ** 2) > effort:
                row["unmarked"] = True
            else:
                effort -= needed
                row["before"], row["output"], _ = compared(row["before"], row["output"])
    return rows


def _workbook(sections: dict[str, list[Block]], cases: list[Row]) -> bytes:
    import xlsxwriter

    sheets: dict[str, list[list[Any]]] = {name: [] for name in sections}
    for name, block in ((name, block) for name, blocks in sections.items() for block in blocks):
        if isinstance(block, Table):
            rows = [[f"{cell.text} {cell.note}".strip() for cell in row] for row in block.cells()]
            sheets[name] += [*[[block.title]] * bool(block.title), block.columns, *rows, [block.more]]
        else:
            sheets[name] += [[text] for text in (block.text, getattr(block, "note", "")) if text]
    names = [name for name in ("id", "category", "result", "change", "trials", *TEXTS) if any(name in c for c in cases)]
    scores = sorted({(m, side) for c in cases for side in ("scores", "scores_before") for m in c.get(side, ())})
    if cases:
        sheets["Cases"] = [[*names, *(m + " before" * (side != "scores") for m, side in scores)]]
        sheets["Cases"] += ([*map(_cut(c, LONGEST).get, names), *(c[k].get(m) for m, k in scores)] for c in cases)
    with xlsxwriter.Workbook(content := io.BytesIO(), {"in_memory": True}) as book:
        # The quote prefix keeps a text such as =1+1 a text, even after its cell is edited.
        plain, bold = (book.add_format({"quote_prefix": True, "bold": strong}) for strong in (False, True))
        for name, rows in sheets.items():
            (sheet := book.add_worksheet(name)).set_column(0, max(map(len, rows)), 26)
            for y, x, value in ((y, x, value) for y, row in enumerate(rows) for x, value in enumerate(row)):
                if isinstance(value, int | float):
                    sheet.write_number(y, x, value)
                elif value:  # xlsxwriter would take a text between <r> and </r> for its own markup
                    sheet.write_string(y, x, value + " " * value.startswith("<r>"), plain if y else bold)
        if cases:
            sheet.freeze_panes(1, 1)
            sheet.autofilter(0, 0, len(cases), len(rows[0]) - 1)
    return content.getvalue()
