"""Rewrites other tools' results as plain rows, each with its scores under the key `SCORES`."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from evalkit.datasets.cells import as_verdict, plain_name
from evalkit.datasets.loading import hashed_id
from evalkit.datasets.tables import Table
from evalkit.errors import InputError
from evalkit.records import Score, as_text, digest, to_json

Row = dict[str, Any]
Settings = dict[str, dict[str, Any]]  # by metric, as for `scores=`
SCORES = "__scores__"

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
            return _promptfoo(table, results)
        except (KeyError, TypeError, AttributeError) as error:
            cure = "Write it again with `promptfoo eval -o results.json`."
            raise InputError(f"{table.label} is not laid out like promptfoo's results ({error!r}). {cure}") from None
    if any(str(name).startswith("inputs.") for name in first):
        table, settings = _azure(table)
    else:
        settings = _nested_scores(table)
    for row in table.rows if "conversation" in table.names() else ():
        # In Azure's conversations, the last turn is the answer.
        turns = row["conversation"].get("messages") if isinstance(row.get("conversation"), dict) else None
        if isinstance(turns, list) and turns and isinstance(turns[-1], dict) and turns[-1].get("role") == "assistant":
            row.setdefault("response", turns[-1].get("content"))
            row.setdefault("retrieved", turns[-1].get("context"))
    return table, settings


def promptfoo_input(variables: Row) -> Any:
    """A test's one variable, or else all of them."""
    given = next(iter(variables.values())) if len(variables) == 1 and all(variables.values()) else variables
    return given if isinstance(given, str) else json.loads(to_json(given), parse_float=_as_javascript)


def promptfoo_suffix(description: Any, asserts: Any) -> str:
    """Tells apart tests that share their variables, alike in a config and in its results."""

    def tidy(entry: Row) -> Row:
        return {k: v.strip() if isinstance(v, str) else v for k, v in entry.items() if v not in ("", None)}

    written = [re.sub(r"^Row #\d+$", "", as_text(description)), asserts or []]  # promptfoo numbers a file's rows
    return digest(json.loads(to_json(written), parse_float=_as_javascript, object_hook=tidy))[:6]


def _as_javascript(number: str) -> float:
    return int(value) if (value := float(number)).is_integer() else value


def _promptfoo(table: Table, results: Row) -> tuple[Table, Settings]:
    def tested(result: Row) -> str:
        test = result.get("testCase") or {}
        return promptfoo_suffix(test.get("description"), test.get("assert"))

    made = sorted(results["results"], key=lambda result: (result.get("promptIdx", 0), result.get("testIdx", 0)))
    inputs = [promptfoo_input({k: v for k, v in r["vars"].items() if not k.startswith("__")}) for r in made]
    tests = defaultdict(set)
    for given, result in zip(inputs, made, strict=True):
        tests[hashed_id(given, None)].add(tested(result))
    rows, pairs = [], dict[Any, str]()
    trials: Counter[tuple[str, str]] = Counter()
    for given, result in zip(inputs, made, strict=True):
        case_id = hashed_id(given, None)
        case_id += f"-{tested(result)}" if len(tests[case_id]) > 1 else ""  # tests may share their variables
        test, response = result.get("testCase") or {}, result.get("response") or {}
        provider = result["provider"].get("label") or result["provider"]["id"]
        prompt = " ".join((result["prompt"].get("label") or result["prompt"]["raw"]).split())
        pair = pairs.setdefault((result.get("promptIdx"), provider), f"{len(pairs) + 1}: {provider}, {prompt}")
        trials[pair, case_id] += 1
        usage, crashed = response.get("tokenUsage") or {}, result.get("failureReason") == 2 or response.get("error")
        replayed = response.get("cached")  # from promptfoo's cache, so its time and cost are no call's
        rows.append(
            {
                "pair": pair,
                "id": case_id,
                "trial": trials[pair, case_id],
                "input": given,
                "metadata": {**(test.get("metadata") or {}), "description": test.get("description")},
                "output": response.get("output"),
                "error": (result.get("error") or response.get("error") or "the provider failed") if crashed else None,
                "model": provider,
                "latency_ms": None if replayed or crashed else result.get("latencyMs"),
                "cost_usd": None if replayed else response.get("cost"),
                "input_tokens": usage.get("prompt"),
                "output_tokens": usage.get("completion"),
                SCORES: {} if crashed else _promptfoo_scores(result),
            }
        )
    header = {"timestamp": results.get("timestamp")}
    plain = replace(table, format="promptfoo", rows=rows, numbers=range(1, len(rows) + 1), unit="result", header=header)
    return plain, {name: {} for row in rows for name in row[SCORES]}


def _promptfoo_scores(result: Row) -> dict[str, Score]:
    """`success` alone decides, as it already holds the test's weights and threshold."""
    grading = result.get("gradingResult") or {}
    parts = grading.get("componentResults") or []
    if not parts:
        return {}
    if failed := [part for part in parts if (part.get("metadata") or {}).get("graderError")]:
        return dict.fromkeys(("success", "score"), Score.error(as_text(failed[0].get("reason"))))
    scores = {name: Score(value) for name, value in (result.get("namedScores") or {}).items()}
    return {
        "success": Score(bool(result["success"]), reason=grading.get("reason")),
        "score": Score(result["score"]),
    } | {f"{name}_metric" if name in ("success", "score") else name: score for name, score in scores.items()}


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
