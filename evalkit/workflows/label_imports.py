"""Labels from a sheet that came back, or from any table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from evalkit.analysis.findings import count
from evalkit.datasets import Table, read_table
from evalkit.datasets.cells import as_label, as_verdict, is_blank, is_missing, plain_name
from evalkit.datasets.names import CASE_NAMES, assign_roles, listed
from evalkit.errors import InputError
from evalkit.records import Metric, as_text
from evalkit.store.folder import Store
from evalkit.store.labels import Label, read_labels, save_labels, subject_of
from evalkit.store.results import Results
from evalkit.workflows.labelling import DRAWS, Answer, Scheme, annotator_name, answers, as_tags, check_metric

NAMES = {
    "id": CASE_NAMES["id"],
    "label": ["label", "human_label", "human", "rotulo", "verdict", "rating", "grade", "nota", "score"],
    "note": ["note", "notes", "comment", "comments", "comentario"],
    "annotator": ["annotator", "rater", "anotador"],
    **{name: [name] for name in ("tags", "trial", "metric", "choices", "drawn", "run", "output_hash")},
}
MOST_FAULTS = 10
Row = dict[str, Any]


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


@dataclass
class Sheet:
    """A table's `rows`, with their columns named by role."""

    table: Table
    rows: list[Row]
    metric: str | None  # of the rows that name none
    guessed: list[str]  # the columns that were taken for the labels, if the table has others that might be


def read_rows(source: Any, metric: str | None, columns: Mapping[str, str] | None) -> Sheet:
    """The labels may stand under the metric's name."""
    table = read_table(source, known=[name for names in NAMES.values() for name in names])
    names = NAMES | {"label": [*NAMES["label"], plain_name(metric or "label")]}
    roles = assign_roles(table.shapes(), names, columns, table.label)
    if not table.rows:
        raise InputError(f"{table.label} has no rows. Give a table with the columns id and label.")
    for role in ("label", "output_hash" if "output_hash" in roles.values() else "id"):
        if role not in roles.values():
            raise InputError(f"{table.label} has no column {role!r}. {_cure(table, role)}")
    rows = [{role: row[name] for name, role in roles.items() if name in row} for row in table.rows]
    named = {as_label(row.get("metric")) for row in rows} - {None}
    if not metric and len(named) == 1:  # a row that was added to a sheet is then named for what else it lacks
        metric = named.pop()
    is_sure = "label" in (columns or {}) or len(roles) == len(table.names())
    return Sheet(table, rows, metric, [name for name, role in roles.items() if role == "label" and not is_sure])


def _cure(table: Table, role: str) -> str:
    return (
        f"Its columns are {listed(table.names())}. "
        f"Rename one, or name it: columns={{{role!r}: ...}}, or --column {role}=... on the command line."
    )


def _implied(cells: list[Any], metric: Metric | None) -> Scheme:
    """Numbers are scores on the metric's scale, unless they are all 0 or 1."""
    texts = {as_label(cell) or "" for cell in cells if not is_missing(cell)}
    worded = any(as_verdict(text) is not None and text.isalpha() for text in texts)
    scores = not worded and any(as_verdict(text) is None for text in texts)
    return Scheme(metric.scale if scores and metric and not metric.binary else None)


def _schemes(store: Store, results: Results, sheet: Sheet) -> dict[str, Scheme]:
    """The metrics that the sheet labels, and how each one's labels read where nothing says."""
    cells: dict[str, list[Any]] = {}
    for row in sheet.rows:
        if not is_blank(row.get("label")):
            cells.setdefault(as_label(row.get("metric")) or sheet.metric or "", []).append(row["label"])
    if sheet.metric and (others := cells.keys() - {sheet.metric}):
        raise InputError(
            f"{sheet.table.label} holds labels for {listed(others)}, not {sheet.metric!r}. Leave the metric out."
        )
    for name in cells:
        check_metric(store, results, name)
    for name in sheet.guessed:
        # A judge that was checked against its own scores would seem perfect.
        if name in results.info.metrics and results.info.metrics[name].source == "recorded":
            raise InputError(
                f"The run's scores came from a column {name!r}, so which one of {sheet.table.label} holds people's "
                f"labels? {_cure(sheet.table, 'label')}"
            )
    return {name: _implied(given, results.info.metrics.get(name)) for name, given in cells.items()}


class _Outputs:
    """Finds the output that a row means."""

    def __init__(self, results: Results) -> None:
        self.results, self._every = results, answers(results)
        self._by_id: dict[str, list[Answer]] = {key: [] for key in results.case_table.column("case_id").to_pylist()}
        for answer in self._every:
            self._by_id[answer.case_id].append(answer)

    @cached_property
    def _by_token(self) -> dict[str, Answer]:
        return {answer.token: answer for answer in self._every}

    def find(self, row: Row) -> Answer:
        case_id, hashed, trial = (as_label(row.get(name)) for name in ("id", "output_hash", "trial"))
        if hashed and hashed in self._by_token:
            return self._by_token[hashed]
        if case_id not in self._by_id:
            hint = ". A spreadsheet may have dropped its leading zeros" if f"{case_id}".isdigit() else ""
            raise ValueError(f"the id {case_id!r} matches no case of the run{hint}" if case_id else "it has no id")
        found = [a for a in self._by_id[case_id] if hashed in (None, a.output_hash) and trial in (None, str(a.trial))]
        if not found:
            why = "the output that was labelled is not this run's" if hashed else "the run has no output to label"
            raise ValueError(f"for case {case_id!r}, {why}")
        if len({answer.output_hash for answer in found}) > 1:
            raise ValueError(f"case {case_id!r} has several different outputs. Add a trial column to say which")
        return found[0]


def _label(row: Row, outputs: _Outputs, scheme: Scheme, metric: str, annotator: str, drawn: str) -> Label:
    """`annotator` and `drawn` are for a row that does not say. A `ValueError` says what is wrong with the row."""
    answer, info = outputs.find(row), outputs.results.info
    drawn = (as_label(row.get("drawn")) or drawn).lower()
    if drawn not in DRAWS:
        raise ValueError(f"drawn is {drawn!r}. Write one of {', '.join(DRAWS)}")
    try:
        judgement = scheme.read(row["label"], info.metrics.get(metric))
    except ValueError as error:
        hint = "" if scheme.scale or scheme.classes else ", or give the scale or classes that the labels use"
        raise ValueError(f"the label {as_text(row['label'])[:60]!r} cannot be used. {error}{hint}") from None
    # A draw from a run that this store lacks says nothing about the run that was given.
    named = as_label(row.get("run"))
    elsewhere = named and row.get("output_hash") and named != info.id
    return answer.labelled(
        outputs.results,
        metric=metric,
        annotator=as_label(row.get("annotator")) or annotator,
        note=as_text(row.get("note")).strip(),
        tags=as_tags(row["tags"]) if row.get("tags") else [],
        drawn=drawn,
        run_id=named if elsewhere else info.outputs_id,
        **judgement,
    )


def import_labels(
    store: Store, results: Results, sheet: Sheet, *, annotator: str | None, random: bool, scheme: Scheme | None
) -> Imported:
    """Saves every label, or none. A sheet's row binds to the run that it was drawn from, whatever has run since."""
    named = {as_label(row.get("run")) for row in sheet.rows} - {None, results.info.id}
    entries = [entry for entry in store.entries() if entry.id in named] if named else []
    runs, given = {entry.id: _Outputs(store.read(store.info(entry))) for entry in entries}, _Outputs(results)
    implied, by = _schemes(store, results, sheet), annotator_name(annotator)
    labels: dict[tuple[Any, ...], tuple[int, Label]] = {}
    faults, missing = [], 0
    for index, row in enumerate(sheet.rows):
        cell, metric = row.get("label"), as_label(row.get("metric")) or sheet.metric or ""
        try:
            asked = scheme or (Scheme.parse(row["choices"]) if row.get("choices") else implied.get(metric))
            if asked is None or (is_missing(cell) and not asked.class_of(cell)):
                missing += 1
                continue
            outputs = runs.get(as_label(row.get("run")) or "", given)
            label = _label(row, outputs, asked, metric, by, "random" if random else "picked")
        except ValueError as error:
            faults.append(f"{sheet.table.place(index)}: {str(error).rstrip('.')}.")
            continue
        first, same = labels.setdefault((*subject_of(label), label.annotator), (index, label))
        if same.label != label.label:
            place = sheet.table.place(first, index)
            faults.append(f"{place}: case {label.case_id!r} is {same.label} and {label.label}.")
    if faults:
        more = [f"And {len(faults) - MOST_FAULTS:,} more."] if len(faults) > MOST_FAULTS else []
        lines = ["No label was saved. Put these right and try again:", *faults[:MOST_FAULTS], *more]
        raise InputError("\n".join(lines))

    saved, notices = [label for _, label in labels.values()], list(sheet.table.notices)
    earlier = {(*subject_of(label), label.annotator): label.label for label in read_labels(store)}
    if changed := sum(earlier.get(key, label.label) != label.label for key, (_, label) in labels.items()):
        notices.append(
            f"This changes {count(changed, 'label')} by the same annotator. Give each person's labels their own name."
        )
    save_labels(store, saved)
    used, people = sorted({label.metric for label in saved}), sorted({label.annotator for label in saved})
    notices += [f"The run has no metric {x!r} to set them against." for x in used if x not in results.info.metrics]
    counts = dict(sorted(Counter(label.label for label in saved).items()))
    return Imported(len(saved), missing, counts, sum(label.drawn == "random" for label in saved), used, people, notices)
