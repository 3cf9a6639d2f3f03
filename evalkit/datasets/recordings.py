"""Reads outputs that were made elsewhere, with the scores that came with them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from evalkit.datasets.cells import as_flag, as_label, as_number, as_tools, as_verdict, is_missing, plain_name
from evalkit.datasets.dataset import Dataset
from evalkit.datasets.loading import Reader, make_case, read_fields, repeated_id, roles_of
from evalkit.datasets.names import CASE_NAMES, OUTPUT_NAMES, listed
from evalkit.datasets.tables import Table, read_table
from evalkit.errors import InputError, suggest
from evalkit.records import GRADING_FIELDS, Case, Metric, Output, Recorded, Score, as_text

Scores = Iterable[str] | Mapping[str, Mapping[str, Any] | None]


@dataclass(frozen=True)
class Recording:
    dataset: Dataset
    rows: list[Recorded]
    metrics: list[Metric]
    at: datetime | None = None


def load_recorded(source: Any, *, columns: Mapping[str, str] | None = None, scores: Scores = ()) -> Recording:
    """Read recorded outputs. `scores` names the columns that hold scores, or maps each to its settings."""
    settings = _score_settings(scores)
    table = read_table(source, known=[*(columns or {}).values(), *settings])
    graded = [_take_scores(table, name, given) for name, given in settings.items()]
    roles = roles_of(table, OUTPUT_NAMES | CASE_NAMES, columns)
    cases: dict[str, Case] = {}
    trials: dict[str, dict[str | None, int]] = {}
    rows = []
    for index, fields in enumerate(read_fields(table, roles, _READERS)):
        made = {role: fields.pop(role) for role in OUTPUT_NAMES if role in fields}
        case = make_case(fields, table, index)
        seen = trials.setdefault(case.id, {})
        if made.get("trial") in seen:
            first = seen[made.get("trial")]
            raise repeated_id(table, case, first, index, "Filter the rows, or number repeats in a 'trial' column.")
        cases.setdefault(case.id, case)
        marks = {metric.name: column[index] for metric, column in graded}
        rows.append(Recorded(case.id, len(seen), _output(made), made.get("error"), marks))
        seen[made.get("trial")] = index
    name = table.path.stem if table.path else None
    dataset = Dataset(
        cases.values(), name=name, version=_version(cases.values()), path=table.path, notices=table.notices
    )
    return Recording(dataset, rows, [metric for metric, _ in graded])


def _version(cases: Iterable[Case]) -> str:
    """Leaves out the other columns, which may well describe the output, so that two runs of one set agree on it."""
    return Dataset(
        replace(case, metadata={k: v for k, v in case.metadata.items() if k in GRADING_FIELDS or k.startswith("min_")})
        for case in cases
    ).version


def _count(value: Any) -> int | None:
    number = as_number(value)
    return None if number is None else round(number)


def _error(value: Any) -> str | None:
    return None if is_missing(value) or as_verdict(value) is False else as_text(value)


_READERS: dict[str, Reader] = {
    **dict.fromkeys(("latency_s", "latency_ms", "cost_usd"), as_number),
    **dict.fromkeys(("input_tokens", "output_tokens"), _count),
    **dict.fromkeys(("model", "trial"), as_label),
    "tool_calls": as_tools, "cached": as_flag, "error": _error,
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


def _score_settings(scores: Scores) -> dict[str, dict[str, Any]]:
    if not isinstance(scores, Mapping):
        return {name: {} for name in ([scores] if isinstance(scores, str) else scores)}
    allowed = ("scale", "pass_at", "lower_is_better")
    for name, given in scores.items():
        if not isinstance(given, Mapping | None) or set(given or ()) - set(allowed):
            raise InputError(f"scores[{name!r}] is {given!r}. Give a dict with any of {listed(allowed)}.")
    return {name: dict(given or {}) for name, given in scores.items()}


def _take_scores(table: Table, name: str, given: dict[str, Any]) -> tuple[Metric, list[Score]]:
    """Takes one column of scores out of the table."""
    found = dict.fromkeys(column for shape in dict.fromkeys(map(tuple, table.rows)) for column in shape)
    column = name if name in found else next((c for c in found if plain_name(str(c)) == plain_name(name)), None)
    if column is None:
        hint = suggest(name, map(str, found)) or f" Its columns are {listed(found)}."
        raise InputError(f"{table.label} has no score column {name!r}.{hint}")
    cells = [row.pop(column, None) for row in table.rows]
    metric = Metric(name, "recorded", **given)
    if metric.scale is None and all(is_missing(cell) or as_verdict(cell) is not None for cell in cells):
        metric = replace(metric, binary=True, scale=(0, 1), pass_at=given.get("pass_at", 1 - metric.lower_is_better))
    scores = []
    for index, cell in enumerate(cells):
        try:
            value = as_verdict(cell) if metric.binary else as_number(cell)
        except ValueError as error:
            raise InputError(f"{table.place(index)}: {column} is {as_text(cell)[:60]!r}. {error}.") from None
        scores.append(Score.skipped("no score was recorded") if value is None else Score(float(value)))
    return metric, scores
