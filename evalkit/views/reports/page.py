"""Draws a report as one HTML file that needs nothing else."""

import base64
import hashlib
import io
import warnings
from functools import cache, partial
from pathlib import Path
from typing import Any

from evalkit.records import to_json
from evalkit.views.html import stylesheet, to_html
from evalkit.views.reports.cases import LISTS, LONGEST, TEXTS, as_shown
from evalkit.views.reports.document import Document, Plot, Row
from evalkit.views.reports.waiting import tracked
from evalkit.views.widgets.content import compared

# These keep a large page quick. Passages and tool calls have a budget apart, so that they crowd out no answer.
TEXT_BUDGET, LIST_BUDGET = 12_000_000, 4_000_000  # characters
BRIEF = 100  # characters of each text past its budget
MARKS_BUDGET = 1e10  # marking the words that differ takes time by the square of the length

_INK, _PAPER = "#010203", "#fffefd"  # they stand for the page's own colours, so that a plot suits either theme
_PLOT_STYLE = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), _INK),
    "axes.facecolor": _PAPER,
    "svg.fonttype": "none",
    "svg.hashsalt": "evalkit",
}


def report_page(document: Document, plots: dict[str, str], *, in_site: bool) -> bytes:
    rows = to_json([_listed(document.examples), _listed(document.cases)]).decode()
    data = rows.replace("<", r"\u003c")  # so that no text can close the script element that holds it
    return fill("report.html", report=document, plots=plots, data=data, in_site=in_site)


def fill(template: str, **values: Any) -> bytes:
    return _templates().get_template(template).render(values).encode(errors="replace")


@cache
def _templates() -> Any:
    import jinja2

    here = Path(__file__).parent
    script = (here / "report.js").read_text("utf-8")
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(here), autoescape=True, trim_blocks=True)
    templates.globals.update(
        style=stylesheet() + (here / "report.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        draw=partial(to_html, styled=False),
    )
    return templates


def svg(plot: Plot) -> str:
    from matplotlib import figure, style

    drawn = io.StringIO()
    with style.context(["default", _PLOT_STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser sets the text, in its own fonts
        canvas = figure.Figure((plot.width, plot.height), layout="constrained", facecolor="none")
        plot.draw(ax=canvas.subplots()).spines[["top", "right"]].set_visible(False)
        canvas.savefig(drawn, format="svg")
    shapes = " ".join(drawn.getvalue().partition("</metadata>")[2].split())
    shapes = shapes.replace(_INK, "currentColor").replace(_PAPER, "var(--paper)")
    return f'<svg width="{plot.width:g}in" viewBox="0 0 {plot.width * 72:g} {plot.height * 72:g}">{shapes}'


def _listed(cases: list[Row]) -> list[Row]:
    """Every case, within the budgets. The page counts the rows that are `cut` or `unmarked`."""
    rows = []
    text_left, lists_left, marks_left = TEXT_BUDGET, LIST_BUDGET, MARKS_BUDGET
    for case in tracked("writing cases", cases, len(cases)):
        row = as_shown(case, LONGEST if text_left > 0 else BRIEF, LONGEST if lists_left > 0 else BRIEF)
        text_left -= sum(len(row.get(name, "")) for name in TEXTS)
        lists_left -= sum(len(row.get(name, "")) for name in LISTS)
        before, now = row.get("before"), row.get("output")
        if before and now and before != now:
            effort = (len(before) + len(now) + 500) ** 2
            if effort <= marks_left:
                marks_left -= effort
                row["before"], row["output"], _ = compared(before, now)
            else:
                row["unmarked"] = True
        rows.append(row)
    return rows
