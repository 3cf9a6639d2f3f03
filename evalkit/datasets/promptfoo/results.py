"""promptfoo's results as plain rows, under the ids that their tests have in a config."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from evalkit.datasets.dataset import hashed_id
from evalkit.datasets.tables import SCORES, Row, Table
from evalkit.records import Score, as_text, digest, to_json


def input_of(variables: Row) -> Any:
    """A test's one variable, or else all of them."""
    given = next(iter(variables.values())) if len(variables) == 1 and all(variables.values()) else variables
    return given if isinstance(given, str) else json.loads(to_json(given), parse_float=_as_javascript)


def id_suffix(description: Any, asserts: Any) -> str:
    """Tells apart tests that share their variables, alike in a config and in its results."""

    def tidy(entry: Row) -> Row:
        return {k: v.strip() if isinstance(v, str) else v for k, v in entry.items() if v not in ("", None)}

    written = [re.sub(r"^Row #\d+$", "", as_text(description)), asserts or []]  # promptfoo numbers a file's rows
    return digest(json.loads(to_json(written), parse_float=_as_javascript, object_hook=tidy))[:6]


def _as_javascript(number: str) -> float:
    return int(value) if (value := float(number)).is_integer() else value


def plain_rows(table: Table, results: Row) -> Table:
    def tested(result: Row) -> str:
        test = result.get("testCase") or {}
        return id_suffix(test.get("description"), test.get("assert"))

    made = sorted(results["results"], key=lambda result: (result.get("promptIdx", 0), result.get("testIdx", 0)))
    inputs = [input_of({k: v for k, v in r["vars"].items() if not k.startswith("__")}) for r in made]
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
                SCORES: {} if crashed else _scores(result),
            }
        )
    header = {"timestamp": results.get("timestamp")}
    return replace(table, format="promptfoo", rows=rows, numbers=range(1, len(rows) + 1), unit="result", header=header)


def _scores(result: Row) -> dict[str, Score]:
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
