"""Labels from a sheet that came back, or from any table."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from evalkit.analysis.findings import count
from evalkit.datasets import Table, read_table
from evalkit.datasets.cells import as_label, is_blank, is_missing, plain_name
from evalkit.datasets.names import CASE_NAMES, assign_roles, listed
from evalkit.errors import InputError
from evalkit.records import Metric, as_text, digest
from evalkit.store.folder import Store
from evalkit.store.labels import Label, label_log, read_labels, save_labels, subject_of, undoing
from evalkit.store.results import Results
from evalkit.workflows.labelling import (
    DRAWS,
    Answer,
    Scheme,
    annotator_name,
    answers,
    as_tags,
    check_metric,
    read_verdict,
)

NAMES = {
    "id": CASE_NAMES["id"],
    "label": ["label", "human_label", "human", "rotulo", "verdict", "rating", "grade", "nota", "score"],
    "note": ["note", "notes", "comment", "comments", "comentario"],
    "annotator": ["annotator", "rater", "anotador"],
    **{name: [name] for name in ("tags", "trial", "metric", "choices", "drawn", "run", "output_hash")},
}
MOST_FAULTS = 10
TOO_ALIKE = 20  # labels, on all of which two people seldom agree
_UNDO = "To take an import back, repeat it with undo=True (--undo)."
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
    undone: int = 0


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
    """Numbers are scores on the metric's scale. Among zeros and ones, though, an odd 2 is a slip that must be named."""
    texts = Counter(as_label(cell) or "" for cell in cells if not is_missing(cell))
    worded = any(read_verdict(text) is not None and text.isalpha() for text in texts)
    scores = not worded and sum(n for text, n in texts.items() if read_verdict(text) is None) > texts.total() / 10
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
        hint = "" if scheme.scale or scheme.classes else ", or give their scale= or classes= (--scale, --class)"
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


def _read_labels(
    store: Store, results: Results, sheet: Sheet, annotator: str, random: bool, scheme: Scheme | None
) -> tuple[list[Label], int]:
    """The labels, and how many rows have none. A row binds to the run it was drawn from, whatever has run since."""
    named = {as_label(row.get("run")) for row in sheet.rows} - {None, results.info.id}
    entries = [entry for entry in store.entries() if entry.id in named] if named else []
    runs, given = {entry.id: _Outputs(store.read(store.info(entry))) for entry in entries}, _Outputs(results)
    implied, missing = _schemes(store, results, sheet), 0
    labels: dict[tuple[Any, ...], tuple[int, Label]] = {}
    faults: dict[str, list[str]] = defaultdict(list)  # the places of each
    for index, row in enumerate(sheet.rows):
        cell, metric = row.get("label"), as_label(row.get("metric")) or sheet.metric or ""
        try:
            # Asked for pass or fail beside a rubric with scores, people may well give the scores.
            says = row.get("choices") not in (None, "", str(Scheme()))
            asked = scheme or (Scheme.parse(row["choices"]) if says else implied.get(metric))
            if asked is None or (is_missing(cell) and not asked.class_of(cell)):
                missing += 1
                continue
            outputs = runs.get(as_label(row.get("run")) or "", given)
            label = _label(row, outputs, asked, metric, annotator, "random" if random else "picked")
        except ValueError as error:
            faults[str(error).rstrip(".")].append(sheet.table.place(index))
            continue
        first, same = labels.setdefault((*subject_of(label), label.annotator), (index, label))
        if same.label != label.label:
            faults[f"case {label.case_id!r} is {same.label} and {label.label}"].append(sheet.table.place(first, index))
    if faults:
        lines = [
            f"{places[0]} and {len(places) - 1:,} more: {fault}." if places[1:] else f"{places[0]}: {fault}."
            for fault, places in faults.items()
        ]
        more = [f"And {len(lines) - MOST_FAULTS:,} more."] if len(lines) > MOST_FAULTS else []
        raise InputError("\n".join(["No label was saved. Put these right and try again:", *lines[:MOST_FAULTS], *more]))
    return [label for _, label in labels.values()], missing


def _overlaps(labels: list[Label], earlier: list[Label]) -> Iterator[str]:
    """Signs that a table is coming in under the wrong name."""
    said: dict[str, dict[Any, str]] = defaultdict(dict)
    for label in earlier:
        said[label.annotator][subject_of(label)] = label.label
    if changed := sum(said[x.annotator].get(subject_of(x), x.label) != x.label for x in labels):
        yield f"This changes {count(changed, 'label')} by the same annotator. {_UNDO}"
    for name in said.keys() - {label.annotator for label in labels} if len(labels) >= TOO_ALIKE else ():
        if all(said[name].get(subject_of(label)) == label.label for label in labels):
            yield f"{name} gave these very labels. One table under two names would count as two people. {_UNDO}"


def import_labels(
    store: Store,
    results: Results,
    sheet: Sheet,
    *,
    annotator: str | None,
    random: bool,
    scheme: Scheme | None,
    undo: bool,
) -> Imported:
    """Saves every label, or none. With `undo`, takes back what the same table saved under the same name."""
    if not annotator and any(row.get("choices") and not row.get("annotator") for row in sheet.rows):
        raise InputError(f"Who labelled {sheet.table.label}? Give their name as annotator= (--annotator).")
    labels, missing = _read_labels(store, results, sheet, annotator_name(annotator), random, scheme)
    action = digest(sorted(str((*subject_of(label), label.annotator, label.label)) for label in labels))
    used, people = sorted({label.metric for label in labels}), sorted({label.annotator for label in labels})
    if undo:
        if not (records := undoing(label_log(store), action)):
            raise InputError(f"These labels were not added under the name {listed(people)}, so nothing was undone.")
        save_labels(store, records)
        return Imported(0, 0, {}, 0, used, people, [], undone=len(labels))
    notices = [*sheet.table.notices, *_overlaps(labels, read_labels(store))]
    notices += [f"The run has no metric {x!r} to set them against." for x in used if x not in results.info.metrics]
    for label in labels:
        label.action = action
    save_labels(store, labels)
    counts = dict(sorted(Counter(label.label for label in labels).items()))
    at_random = sum(label.drawn == "random" for label in labels)
    return Imported(len(labels), missing, counts, at_random, used, people, notices)
