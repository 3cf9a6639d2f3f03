"""Sheets for people who do not use Jupyter, and labels from any table."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalkit.datasets import Table, read_table
from evalkit.datasets.cells import as_label, as_verdict, is_blank, is_missing, unpack
from evalkit.datasets.names import CASE_NAMES, assign_roles, listed
from evalkit.errors import InputError
from evalkit.records import Metric, as_text, digest, is_conversation
from evalkit.store.exports import as_cell
from evalkit.store.files import replacing, write_whole
from evalkit.store.folder import Store
from evalkit.store.labels import Label, save_labels
from evalkit.store.results import Results
from evalkit.workflows.labelling import DRAWS, Answer, Scheme, annotator_name, answers, check_metric

NAMES = {
    "id": CASE_NAMES["id"],
    "label": ["label", "human_label", "human", "rotulo", "verdict", "rating", "grade", "nota", "score"],
    "note": ["note", "notes", "comment", "comments", "comentario"],
    "annotator": ["annotator", "rater", "anotador"],
    **{name: [name] for name in ("tags", "trial", "metric", "choices", "drawn", "run", "output_hash")},
}
LONGEST_CELL = 32_000  # Excel holds 32,767 UTF-16 units
MOST_FAULTS = 10
_WIDTHS = {"input": 45, "output": 70, "reference": 40, "context": 50, "note": 30, "tags": 18}


@dataclass
class Imported:
    """`missing` counts the rows with no label, and `counts` the labels by their value."""

    saved: int
    missing: int
    counts: dict[str, int]
    random: int
    metrics: list[str]
    annotators: list[str]
    notices: list[str]


def _token(answer: Answer) -> str:
    """Binds a row by itself, as Excel turns the id 007 into 7. The letter keeps it from reading as a number too."""
    return f"h{answer.output_hash}-{digest([answer.case_id, answer.input_hash])[:8]}"


def _readable(text: str | None) -> str:
    if is_conversation(messages := unpack(text)):
        text = "\n\n".join(f"{message['role']}: {as_text(message.get('content'))}" for message in messages)
    units = (text or "").encode("utf-16-le")
    return units[: 2 * LONGEST_CELL].decode("utf-16-le", "ignore") + " […cut]" * (len(units) > 2 * LONGEST_CELL)


def write_sheet(
    path: Path, results: Results, queue: list[Answer], metric: str, scheme: Scheme, drawn: str, rubric: str | None
) -> None:
    """The sheet is blind: it holds no score and no version's name."""
    if path.suffix.lower() not in (".csv", ".xlsx"):
        raise InputError(f"Cannot write a sheet as {path.name}. End the name in .xlsx or .csv.")
    if path.exists():
        raise InputError(f"{path} exists, and may hold someone's labels. Choose another name, or delete it first.")
    if not queue:
        raise InputError(f"The queue ({drawn}) is empty, so there is nothing to label.")
    rows = []
    for answer in queue:
        row = next(row for row in results.rows(answer.case_id)[0] if row["trial"] == answer.trial)
        texts = {"input": "input", "output": "output", "reference": "expected", "context": "context"}
        rows.append(
            {"id": answer.case_id, **{name: _readable(row[column]) for name, column in texts.items()}}
            | {"label": "", "note": "", "tags": "", "metric": metric, "choices": str(scheme), "drawn": drawn}
            | {"run": results.info.id, "output_hash": _token(answer)}
        )
    names = [name for name in rows[0] if name not in ("reference", "context") or any(row[name] for row in rows)]
    grid = [names, *([row[name] for name in names] for row in rows)]
    if path.suffix.lower() == ".xlsx":
        return _write_workbook(path, grid, scheme, f"{metric}: write {scheme} in the label column.\n\n{rubric or ''}")
    text = io.StringIO()
    csv.writer(text).writerows(map(as_cell, cells) for cells in grid)
    return write_whole(path, text.getvalue().encode("utf-8-sig"))


def _write_workbook(path: Path, grid: list[list[str]], scheme: Scheme, rubric: str) -> None:
    import xlsxwriter

    with replacing(path) as temporary, xlsxwriter.Workbook(temporary) as book:
        sheet, names = book.add_worksheet("labels"), grid[0]
        wrapped = {"text_wrap": True, "valign": "top"}
        plain, bold = book.add_format(wrapped), book.add_format({"bold": True, "bottom": 1})
        to_fill = book.add_format(wrapped | {"bg_color": "#FFF8DC", "border": 1, "border_color": "#DDDDDD"})
        for column, name in enumerate(names):
            sheet.set_column(column, column, _WIDTHS.get(name, 14))
            style = to_fill if name in ("label", "note", "tags") else plain
            for row, cells in enumerate(grid):
                write = sheet.write_string if cells[column] else sheet.write_blank  # a string is never a formula
                write(row, column, cells[column], style if row else bold)
        sheet.freeze_panes(1, 1)
        if 0 < len(",".join(scheme.choices)) < 255 and "," not in str(scheme):  # Excel's limits for a drop-down
            column, rule = names.index("label"), {"validate": "list", "source": scheme.choices, "show_error": False}
            sheet.data_validation(1, column, len(grid) - 1, column, rule)
        guide = book.add_worksheet("how to label")
        guide.set_column(0, 0, 110)
        guide.write_string(0, 0, _readable(rubric), plain)


def as_tags(cell: Any) -> list[str]:
    tags = cell if isinstance(cell := unpack(cell), list) else re.split(r"[,;\n]", as_text(cell))
    return list(dict.fromkeys(filter(None, (" ".join(str(tag).lower().split()) for tag in tags))))


def read_rows(source: Any, metric: str | None, columns: Mapping[str, str] | None) -> Table:
    """The table, with its columns renamed to their roles. The labels may stand under the metric's name."""
    known = [name for names in NAMES.values() for name in names]
    table = read_table(source, known=known)
    names = NAMES | {"label": [*NAMES["label"], metric or "label"]}
    roles = assign_roles(table.shapes(), names, columns, table.label)
    if not table.rows:
        raise InputError(f"{table.label} has no rows. Give a table with the columns id and label.")
    for role in ("label", "output_hash" if "output_hash" in roles.values() else "id"):
        if role not in roles.values():
            raise InputError(
                f"{table.label} has no column {role!r}. Its columns are {listed(table.names())}. "
                f"Rename one, or name it: columns={{{role!r}: ...}}, or --column {role}=... on the command line."
            )
    table.rows = [{role: row[name] for name, role in roles.items() if name in row} for row in table.rows]
    return table


def _implied(table: Table, results: Results, metric: str) -> Scheme:
    """Numbers are scores on the metric's scale, unless they are all 0 or 1."""
    known = results.info.metrics.get(metric)
    cells = [as_label(row["label"]) or "" for row in table.rows if not is_missing(row.get("label"))]
    worded = any(as_verdict(cell) is not None and cell.isalpha() for cell in cells)
    scores = not worded and any(as_verdict(cell) is None for cell in cells)
    return Scheme(known.scale if scores and known and not known.binary else None)


class _Outputs:
    """Finds the output that a row means."""

    def __init__(self, results: Results) -> None:
        self.results, self._every = results, answers(results)
        self._by_token = {_token(answer): answer for answer in self._every}
        self._by_id: dict[str, list[Answer]] = {key: [] for key in results.case_table.column("case_id").to_pylist()}
        for answer in self._every:
            self._by_id[answer.case_id].append(answer)

    def find(self, row: dict[str, Any]) -> Answer:
        case_id, hashed, trial = (as_label(row.get(name)) for name in ("id", "output_hash", "trial"))
        if hashed in self._by_token:
            return self._by_token[hashed]
        if case_id not in self._by_id:
            hint = ". A spreadsheet may have dropped its leading zeros" * f"{case_id}".isdigit()
            raise ValueError(f"the id {case_id!r} matches no case of the run{hint}" if case_id else "it has no id")
        found = [a for a in self._by_id[case_id] if hashed in (None, a.output_hash) and trial in (None, str(a.trial))]
        if not found:
            why = "the output that was labelled is not this run's" if hashed else "the run has no output to label"
            raise ValueError(f"for case {case_id!r}, {why}")
        if len({answer.output_hash for answer in found}) > 1:
            raise ValueError(f"case {case_id!r} has several different outputs. Add a trial column to say which")
        return found[0]


def import_labels(
    store: Store,
    results: Results,
    table: Table,
    *,
    metric: str | None,
    annotator: str | None,
    random: bool,
    scheme: Scheme | None,
) -> Imported:
    """Saves every label, or none. A sheet's row binds to the run that it was drawn from, whatever has run since."""
    given, runs = _Outputs(results), {}
    for entry in store.entries() if (named := {as_label(row.get("run")) for row in table.rows}) - {None} else ():
        if entry.id in named and entry.id != results.info.id:
            runs[entry.id] = _Outputs(store.read(store.info(entry)))
    metrics = {as_label(row.get("metric")) or metric for row in table.rows if not is_blank(row.get("label"))}
    if metric and (others := metrics - {metric}):
        raise InputError(f"{table.label} holds labels for {listed(others)}, not {metric!r}. Leave the metric out.")
    for name in metrics:
        check_metric(store, results, name or "")
    implied = {name: _implied(table, results, name or "") for name in metrics}
    default_annotator = annotator_name(annotator)
    labels: dict[tuple[str, ...], tuple[int, Label]] = {}
    faults, missing = [], 0
    for index, row in enumerate(table.rows):
        cell, name, run_id = row.get("label"), as_label(row.get("metric")) or metric, as_label(row.get("run"))
        try:
            asked = scheme or (Scheme.parse(row["choices"].lstrip("'")) if row.get("choices") else implied.get(name))
            is_class = asked and any(str(cell).strip().casefold() == one.casefold() for one in asked.classes)
            if asked is None or (is_missing(cell) and not is_class):
                missing += 1
                continue
            outputs = runs.get(run_id or "", given)
            answer, drawn = outputs.find(row), (as_label(row.get("drawn")) or "").lower()
            if drawn not in ("", *DRAWS):
                raise ValueError(f"drawn is {drawn!r}. Write one of {', '.join(DRAWS)}")
            # A draw from a run that this store lacks says nothing about the run that was given.
            elsewhere = run_id and row.get("output_hash") and run_id != outputs.results.info.id
            label = answer.labelled(
                outputs.results,
                metric=name,
                annotator=as_label(row.get("annotator")) or default_annotator,
                note=as_text(row.get("note")).strip(),
                tags=as_tags(row.get("tags")),
                drawn=drawn or ("random" if random else "picked"),
                run_id=run_id if elsewhere else outputs.results.info.outputs_id,
                **_judgement(asked, cell, outputs.results.info.metrics.get(name or "")),
            )
        except ValueError as error:
            faults.append(f"{table.place(index)}: {str(error).rstrip('.')}.")
            continue
        first, same = labels.setdefault((_token(answer), label.metric, label.annotator), (index, label))
        if same.label != label.label:
            faults.append(f"{table.place(first, index)}: case {label.case_id!r} is {same.label} and {label.label}.")
    if faults:
        more = [f"And {len(faults) - MOST_FAULTS:,} more."] * (len(faults) > MOST_FAULTS)
        raise InputError(
            "\n".join(["No label was saved. Put these right and try again:", *faults[:MOST_FAULTS], *more])
        )
    saved = [label for _, label in labels.values()]
    if saved:
        save_labels(store, saved)
    used, by = sorted({label.metric for label in saved}), sorted({label.annotator for label in saved})
    notices = [
        f"The run has no metric {name!r} to set them against." for name in used if name not in results.info.metrics
    ]
    counts = dict(sorted(Counter(label.label for label in saved).items()))
    at_random = sum(label.drawn == "random" for label in saved)
    return Imported(len(saved), missing, counts, at_random, used, by, [*table.notices, *notices])


def _judgement(scheme: Scheme, cell: Any, metric: Metric | None) -> dict[str, Any]:
    try:
        return scheme.read(cell, metric)
    except ValueError as error:
        hint = "" if scheme.scale or scheme.classes else ", or give the scale or classes that the labels use"
        raise ValueError(f"the label {as_text(cell)[:60]!r} cannot be used. {error}{hint}") from None
