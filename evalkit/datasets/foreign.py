"""Rewrites other tools' results as plain rows, each with its scores under the key `SCORES`."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace
from typing import Any

from evalkit.datasets.cells import as_verdict, plain_name
from evalkit.datasets.promptfoo.results import plain_rows
from evalkit.datasets.tables import SCORES, Row, Table
from evalkit.errors import InputError
from evalkit.records import Score, as_text

Settings = dict[str, dict[str, Any]]  # by metric, as for `scores=`

_HOLDERS = {"scores", "judge", "judge_scores", "judgment", "evaluation", "grades", "metrics", "avaliacao", "notas"}
_VALUES = ("score", "value", "nota")
_REASONS = ("reason", "reasoning", "explanation", "justification", "rationale", "feedback", "justificativa")
_AZURE_HARMS = {"violence", "sexual", "self_harm", "hate_unfairness", "hate_fairness"}
_AZURE_QUALITIES = {"coherence", "fluency", "groundedness", "relevance", "retrieval", "similarity"}
_AZURE_ASIDES = re.compile(r".*_(reason|threshold|passed|status|result|properties|tokens|model|input|output)")
_AZURE_DEFECTS = re.compile(r"(protected_material|xpia|indirect_attack|code_vulnerability|ungrounded|eci)(_.*)?")


def as_plain_rows(table: Table) -> tuple[Table, Settings]:
    """Tells the tool from the shape of the rows."""
    first = table.rows[0] if table.rows else {}
    if isinstance(results := first.get("results"), dict) and isinstance(results.get("results"), list):
        try:
            table = plain_rows(table, results)
        except (KeyError, TypeError, AttributeError) as error:
            cure = "Write it again with `promptfoo eval -o results.json`."
            raise InputError(f"{table.label} is not laid out like promptfoo's results ({error!r}). {cure}") from None
        return table, {name: {} for row in table.rows for name in row[SCORES]}
    if any(str(name).startswith("inputs.") for name in first):
        return _azure(table)
    return table, _nested_scores(table)


def _azure(table: Table) -> tuple[Table, Settings]:
    """Columns are `inputs.COLUMN`, `outputs.COLUMN` from a target, and `outputs.EVALUATOR.KEY`."""
    names = set(table.names())
    found: dict[tuple[str, str], str] = {}  # by evaluator and metric, the column of values
    for column in table.names():
        if not (parts := re.fullmatch(r"outputs\.([^.]+)\.(.+)", column)) or _AZURE_ASIDES.fullmatch(parts[2]):
            continue
        if any(isinstance(row.get(column), int | float) for row in table.rows) or column.endswith("_score"):
            evaluator, metric = parts[1], parts[2].removeprefix("gpt_")
            stem = re.sub("_(score|label)$", "", metric)
            has_stem = any(f"outputs.{evaluator}.{stem}{end}" in names for end in ("", "_reason", "_result"))
            key = (evaluator, stem if has_stem else metric)
            found[key] = column if column.endswith("_score") else found.get(key, column)
    uses = Counter(metric for _, metric in found)
    rows: list[Row] = []
    for row in table.rows:
        given = {name[7:]: value for name, value in row.items() if name.startswith("inputs.")}
        made = {name[8:]: value for name, value in row.items() if re.fullmatch(r"outputs\.[^.]+", name)}
        rows.append(given | {"retrieved" if name == "context" else name: v for name, v in made.items()} | {SCORES: {}})
    settings: Settings = {}
    for (evaluator, metric), column in found.items():
        name = metric if uses[metric] == 1 and metric not in _VALUES else f"{evaluator}_{metric}"
        prefix = f"outputs.{evaluator}.{metric}"
        marks = {as_text(row.get(f"{prefix}_threshold")) for row in table.rows} - {""}
        settings[name] = _azure_settings(metric)
        if len(marks) == 1 and re.fullmatch(r"\d+(\.\d+)?", mark := marks.pop()):
            settings[name]["pass_at"] = float(mark)
        for row, plain in zip(table.rows, rows, strict=True):
            plain[SCORES][name] = _azure_score(row, column, prefix)
    return replace(table, rows=rows, header={}), settings


def _azure_settings(metric: str) -> dict[str, Any]:
    if metric in _AZURE_HARMS:
        return {"scale": (0, 7), "pass_at": 3, "lower_is_better": True}
    if metric in _AZURE_QUALITIES:
        return {"scale": (1, 5), "pass_at": 3}
    if re.match("f1_score|bleu|gleu|meteor|rouge", metric):
        return {"scale": (0, 1)}
    return {"lower_is_better": True} if _AZURE_DEFECTS.fullmatch(metric) else {}


def _azure_score(row: Row, column: str, prefix: str) -> Score:
    reason, result = as_text(row.get(f"{prefix}_reason")) or None, row.get(f"{prefix}_result")
    if row.get(f"{prefix}_status") == "skipped" or result == "not_applicable":
        return Score.skipped(reason or "not applicable")
    if row.get(column) is None:
        return Score.error(reason or "the evaluator gave no score")
    return Score(row[column], as_verdict(row.get(f"{prefix}_passed", result)), reason)


def _nested_scores(table: Table) -> Settings:
    """Such as `"scores": {"clarity": 4, "reason": "..."}` or `"judge": {"clarity": {"score": 4, "reason": "..."}}`."""
    holders = [name for name in table.names() if plain_name(str(name)) in _HOLDERS]
    settings: Settings = {}
    for row in table.rows if holders else ():
        for holder in holders:
            if isinstance(row.get(holder), dict):
                row[SCORES] = row.get(SCORES, {}) | _scores_in(holder, row.pop(holder))
                settings |= {name: {} for name in row[SCORES]}
    failures = set(holders) - {
        name for row in table.rows for name, s in row.get(SCORES, {}).items() if s.status == "ok"
    }
    for row in table.rows if holders and set(settings) - failures else ():
        for holder in failures & set(row.get(SCORES, ())):  # a judge that failed as a whole fails each of its criteria
            row[SCORES] = dict.fromkeys(set(settings) - failures, row[SCORES].pop(holder)) | row[SCORES]
    return {name: {} for name in settings if name not in failures} or settings


def _scores_in(name: str, fields: Row, reason: str | None = None) -> dict[str, Score]:
    reason = next((as_text(fields[key]) for key in _REASONS if fields.get(key)), reason)
    if fields.get("error"):
        return {name: Score.error(as_text(fields["error"]))}
    scores: dict[str, Score] = {}
    passed = as_verdict(fields.get("passed", fields.get("pass")))
    for key, value in fields.items():
        if isinstance(value, dict) and key != "usage":
            scores |= _scores_in(name if key in _HOLDERS else key, value, reason)
        elif key in _VALUES:
            scores[name] = Score(value, passed, reason) if value is not None else Score.error("the judge gave no score")
        elif key in ("pass", "passed") and not fields.keys().isdisjoint(_VALUES):
            continue
        elif value is None and key not in (*_REASONS, "error"):
            scores[key] = Score.error("the judge gave no score")
        elif key != "error" and (re.fullmatch(r"-?[\d.]+(e-?\d+)?", as_text(value)) or as_verdict(value) is not None):
            scores[name if key in ("pass", "passed") and name not in _HOLDERS else key] = Score(value, reason=reason)
    return scores
