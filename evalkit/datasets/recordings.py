"""Reads outputs that were made elsewhere, with the scores that came with them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any

from evalkit.collector import collector_paused
from evalkit.datasets.cells import as_flag, as_label, as_number, as_time, as_tools, as_verdict, is_missing, plain_name
from evalkit.datasets.conversations import without_answers
from evalkit.datasets.dataset import Dataset
from evalkit.datasets.foreign import Settings, as_plain_rows
from evalkit.datasets.loading import (
    Reader,
    make_case,
    read_fields,
    repeated_id,
    roles_of,
    set_fields,
    with_one_spelling,
)
from evalkit.datasets.names import CASE_NAMES, OUTPUT_NAMES, listed
from evalkit.datasets.tables import SCORES, Table, read_table
from evalkit.errors import InputError, suggest
from evalkit.records import GRADING_FIELDS, Case, Metric, Output, Recorded, Score, as_text

Scores = Iterable[str] | Mapping[str, Mapping[str, Any] | None]
Selection = str | int | Mapping[str, Any] | None
_NOT_RECORDED = Score.skipped("no score was recorded")


@dataclass(frozen=True)
class Recording:
    dataset: Dataset
    rows: list[Recorded]
    metrics: list[Metric]
    at: datetime | None = None


def load_recorded(
    source: Any, *, columns: Mapping[str, str] | None = None, scores: Scores = (), select: Selection = None
) -> Recording:
    """Read a table of outputs, or the results of promptfoo or Azure AI Evaluation.

    `scores` names the columns that hold scores, or maps each to its `scale`, `pass_at` and `lower_is_better`.
    `select` picks one run from a file that holds several: `"model=gpt-4o"`, `{"model": "gpt-4o"}`, or for promptfoo
    the number or a part of the name of a provider and prompt.
    """
    asked = _score_settings(scores)
    with collector_paused():
        table, brought = as_plain_rows(read_table(source, known=[*(columns or {}).values(), *asked]))
        table = without_answers(_selected(table, select), columns, recorded=True)
        held = [row.pop(SCORES, {}) for row in table.rows]
        graded = []
        for name in brought | asked if table.rows else ():
            cells = [marks.get(name) for marks in held] if name in brought else _take_column(table, name)
            graded.append(_read_scores(table, name, cells, brought.get(name), asked.get(name, {})))
        return _recording(table, roles_of(table, OUTPUT_NAMES | CASE_NAMES, columns), graded)


def _recording(table: Table, roles: dict[str, str], graded: list[tuple[Metric, list[Score]]]) -> Recording:
    cases: dict[str, Case] = {}
    trials: dict[str, dict[str | None, int]] = {}  # by case and trial, the row's index
    rows, times = [], [table.header.get("timestamp")]
    for index, fields in enumerate(read_fields(table, roles, _READERS)):
        made = {role: fields.pop(role) for role in OUTPUT_NAMES if role in fields}
        case = make_case(fields, table, index)
        seen = trials.setdefault(case.id, {})
        if made.get("trial") in seen or cases.setdefault(case.id, case).input != case.input:
            first = seen.get(made.get("trial"), min(seen.values()))
            raise repeated_id(table, case, first, index, _cure_for_repeat(table, roles, first, index))
        marks = {metric.name: column[index] for metric, column in graded}
        rows.append(Recorded(case.id, len(seen), _output(made), made.get("error"), marks))
        seen[made.get("trial")] = index
        times.append(made.get("timestamp"))
    notices, at = list(table.notices), None
    try:
        at = min(filter(None, map(as_time, times)), default=None)
    except ValueError as error:
        notices.append(f"{table.label}: a timestamp cannot be read, so it does not date the run. {error}.")
    name = as_label(set_fields(table).get("id")) or (table.path.stem if table.path else None)
    found = with_one_spelling(list(cases.values()))
    dataset = Dataset(found, name=name, version=_version(found), path=table.path, notices=notices)
    return Recording(dataset, rows, [metric for metric, _ in graded], at)


def _version(cases: Iterable[Case]) -> str:
    """Leaves out the other columns, which may well describe the output, so that two runs of one set agree on it."""
    return Dataset(
        replace(case, metadata={k: v for k, v in case.metadata.items() if k in GRADING_FIELDS or k.startswith("min_")})
        for case in cases
    ).version


def _values(table: Table, column: str) -> list[str]:
    return list(dict.fromkeys(as_label(row.get(column)) or "" for row in table.rows))


def _cure_for_repeat(table: Table, roles: dict[str, str], first: int, second: int) -> str:
    """Finds the column that splits the rows into runs, in each of which a case stands once."""
    one, other = table.rows[first], table.rows[second]
    if any(one.get(column) != other.get(column) for column, role in roles.items() if role == "input"):
        return "Their inputs differ: give each case its own id."
    keys = [column for column, role in roles.items() if role in ("id", "input", "trial")]
    for column in sorted(roles, key=lambda column: roles[column] != "model"):
        if one.get(column) != other.get(column) and (roles[column] == "model" or roles[column] not in OUTPUT_NAMES):
            values = _values(table, column)
            distinct = {as_text([row.get(key) for key in (column, *keys)]) for row in table.rows}
            if len(distinct) == len(table) and len(values) <= max(2, len(table) / 2):
                return (
                    f"The column {column!r} tells them apart, as {listed(values)}. Ingest one at a time, with "
                    f"select='{column}={values[0]}' (--select on the command line)."
                )
    return "If they are repeats of one case, number them in a 'trial' column. Otherwise delete one."


def _selected(table: Table, select: Selection) -> Table:
    if table.format == "promptfoo" and table.rows:
        pairs = _values(table, "pair")
        wanted = select.values() if isinstance(select, Mapping) else [as_text(select).removeprefix("pair=")]
        fitting = pairs
        for part in map(str, wanted):
            fitting = [pair for pair in fitting if (pair.startswith(f"{part}:") if part.isdecimal() else part in pair)]
        if len(fitting) != 1:
            raise InputError(
                f"{table.label} holds {len(pairs)} pairs of provider and prompt, and a run is one of them. Pick it by "
                "its number, as in select=1 (--select pair=1):" + "".join(f"\n  {p[:100]}" for p in pairs)
            )
        return _keeping(table, [row.pop("pair").strip() == fitting[0] for row in table.rows])
    if select is not None and not isinstance(select, Mapping):
        name, is_pair, value = str(select).partition("=")
        holding = [name] if is_pair else [column for column in table.names() if name in _values(table, column)]
        if len(holding) != 1:
            raise InputError(f"select={select!r} does not say which rows of {table.label}. Write it as 'column=value'.")
        select = {holding[0].strip(): value if is_pair else name}
    for name, value in (select or {}).items():
        column = _column(table, name)
        if as_label(value) not in (values := _values(table, column)):
            raise InputError(f"{table.label} has no row whose {column} is {value!r}. It has {listed(values)}.")
        table = _keeping(table, [as_label(row.get(column)) == as_label(value) for row in table.rows])
    return table


def _keeping(table: Table, keep: list[bool]) -> Table:
    indexes = [index for index, wanted in enumerate(keep) if wanted]
    return replace(table, rows=[table.rows[i] for i in indexes], numbers=[table.numbers[i] for i in indexes])


def _column(table: Table, name: str) -> str:
    names = table.names()
    alike = [column for column in names if plain_name(str(column)) == plain_name(name)]
    if not alike:
        hint = suggest(name, map(str, names)) or f" Its columns are {listed(names)}."
        raise InputError(f"{table.label} has no column {name!r}.{hint}")
    return name if name in names else alike[0]


def _take_column(table: Table, name: str) -> list[Any]:
    column = _column(table, name)
    return [row.pop(column, None) for row in table.rows]


def _count(value: Any) -> int | None:
    is_grouped = isinstance(value, str) and re.fullmatch(r"\d{1,3}([,.\s]\d{3})+", value.strip())
    number = as_number(re.sub(r"\D", "", value) if is_grouped else value)
    if number is not None and not number.is_integer():
        raise ValueError("Write a whole number")
    return None if number is None else int(number)


_READERS: dict[str, Reader] = {
    "latency_s": partial(as_number, unit="s"),
    "latency_ms": partial(as_number, unit="ms"),
    **dict.fromkeys(("input_tokens", "output_tokens"), _count),
    **dict.fromkeys(("model", "trial"), as_label),
    "cost_usd": partial(as_number, unit="$"),
    "error": lambda value: None if is_missing(value) or as_verdict(value) is False else as_text(value),
    "tool_calls": as_tools,
    "cached": as_flag,
}


def _output(made: dict[str, Any]) -> Output:
    milliseconds = made.get("latency_ms")
    return Output(
        made.get("output", None if made.get("error") else ""),
        context=made.get("retrieved"),
        cached=bool(made.get("cached")),
        latency_s=made.get("latency_s", None if milliseconds is None else milliseconds / 1000),
        **{name: made.get(name) for name in ("tool_calls", "cost_usd", "model", "input_tokens", "output_tokens")},
    )


def _score_settings(scores: Scores) -> Settings:
    if not isinstance(scores, Mapping):
        return {name: {} for name in ([scores] if isinstance(scores, str) else scores or ())}
    settings = {}
    for name, given in scores.items():
        try:
            settings[name] = asked = {key: value for key, value in (given or {}).items() if value is not None}
            low, high = asked.get("scale", (float("-inf"), float("inf")))
            known = asked.keys() <= {"scale", "pass_at", "lower_is_better"}
            is_valid = known and low < high and low <= asked.get("pass_at", low) <= high
        except (AttributeError, TypeError, ValueError):
            is_valid = False
        if not is_valid:
            example = {"scale": (0, 5), "pass_at": 3.5, "lower_is_better": False}
            raise InputError(f"The settings of {name!r} are {given!r}. Give any of {example}, within the scale.")
        if "scale" in asked:
            asked["scale"] = (low, high)
    return settings


def _read_scores(
    table: Table, name: str, cells: list[Any], brought: dict[str, Any] | None, asked: dict[str, Any]
) -> tuple[Metric, list[Score]]:
    """A cell is a bare value, or a `Score` around one. What the user asked for wins over what the file brought."""
    given = [cell if isinstance(cell, Score) else Score(cell) for cell in cells]
    metric = Metric(name, "recorded", **(brought or {}) | asked)
    values = [score.value for score in given if not is_missing(score.value)]
    # Beside promptfoo's own verdict, a score that happens to be 0 or 1 must not become a second one.
    may_decide = table.format != "promptfoo" or name == "success"
    if may_decide and metric.scale is None and values and all(as_verdict(value) is not None for value in values):
        mark = metric.pass_at if "pass_at" in asked else 1 - metric.lower_is_better
        metric = replace(metric, binary=True, scale=(0, 1), pass_at=mark)
    scores = []
    for index, score in enumerate(given):
        try:
            verdict = as_verdict(score.value)
            value = as_number(score.value) if verdict is None else float(verdict)
            if value is not None and metric.scale and not metric.scale[0] <= value <= metric.scale[1]:
                raise ValueError(f"Its scale is {metric.scale[0]:g} to {metric.scale[1]:g}: correct one or the other")
        except ValueError as error:
            raise InputError(f"{table.place(index)}: {name} is {as_text(score.value)[:60]!r}. {error}.") from None
        if value is None:
            scores.append(_NOT_RECORDED if score.status == "ok" else score)
        else:
            scores.append(Score(value, None if "pass_at" in asked else score.passed, score.reason))
    return metric, scores
