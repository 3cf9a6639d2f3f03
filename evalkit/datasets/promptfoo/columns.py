"""Tests in a table, where every column is a variable unless its name starts with two underscores."""

from __future__ import annotations

import csv
import re

from evalkit.datasets.cells import as_number
from evalkit.datasets.tables import Row
from evalkit.errors import InputError
from evalkit.records import as_text

_CELL = re.compile(  # promptfoo's types. A cell that starts with none of them is the expected text.
    r"(?s)(not-)?(i?contains(?:-\w+)?|(?:is|context|model-graded|rouge|trace)-[a-z-]+|equals|regex|starts-with|similar"
    r"|latency|levenshtein|factuality|(?:llm|search|agent)-rubric|python|javascript|ruby|webhook|word-count|g-eval|pi"
    r"|[bg]leu|meteor|perplexity(?:-score)?|classifier|moderation|guardrails|finish-reason|tool-call-f1|skill-used"
    r"|cost|(?:answer|conversation)-relevance|trajectory:[a-z-]+)(?:\((\d+(?:\.\d+)?)\))?(?::(.*))?"
)
_SHORTHANDS = {
    r"fn:|eval:|(?=file://.*\.[cm]?[jt]s\b)": "javascript:",
    r"(?=file://.*\.py\b)": "python:",
    "grade:": "llm-rubric:",
}
_THRESHOLDS = {"similar": 0.8, "latency": 0.75, "cost": 0.75, "levenshtein": 0.75}  # promptfoo's, in a table alone


def split_values(text: str) -> list[str]:
    return [item.strip() for row in csv.reader(text.split("\n"), skipinitialspace=True) for item in row if item.strip()]


def from_columns(row: Row, place: str) -> Row:
    special = {name[2:]: cell for name, cell in row.items() if name.startswith("__") and as_text(cell).strip()}
    metric = {"metric": special["metric"]} if "metric" in special else {}
    asserts = [_assertion(cell.strip()) | metric for name, cell in special.items() if name.startswith("expected")]
    test: Row = {"vars": {name: cell for name, cell in row.items() if name[:2] != "__"}, "assert": asserts}
    test |= {"description": special.get("description"), "options": special, "metadata": {}}
    for name, cell in special.items():
        try:
            if name.startswith("metadata:"):
                items = [item.strip().replace("\\,", ",") for item in re.split(r"(?<!\\),", cell)]
                test["metadata"][name[9:].removesuffix("[]")] = items if name.endswith("[]") else cell
            elif nth := re.fullmatch(r"threshold|config:__expected([1-9]\d*)?:threshold", name):
                for holder in [test] if name == "threshold" else asserts[int(nth[1] or 1) - 1 :][:1]:
                    holder["threshold"] = as_number(cell)
            elif not re.fullmatch(r"expected.*|metric|description|prefix|suffix|providerOutput", name):
                raise ValueError("promptfoo has no such column")
        except ValueError as error:
            raise InputError(f"{place}: __{name} is {cell!r}. {error}.") from None
    return test


def _assertion(cell: str) -> Row:
    """From `type: value` or `type(threshold): value`."""
    spelled = cell
    for shorthand, meaning in _SHORTHANDS.items():
        spelled = re.sub(f"^(?:{shorthand})", meaning, spelled)
    if not (found := _CELL.fullmatch(spelled)):
        return {"type": "equals", "value": cell}
    negation, kind, threshold, text = found.groups("")
    value = split_values(text) if kind.endswith(("-any", "-all")) else text.strip()
    limit = float(threshold) if threshold else _THRESHOLDS.get(kind)
    return {"type": negation + kind, "value": value or None, "threshold": limit}
