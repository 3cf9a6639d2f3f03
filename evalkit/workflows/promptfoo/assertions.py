"""What each type of assertion means. Code, the user's Python or a model decides it."""

from __future__ import annotations

import json
import math
import re
import textwrap
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from evalkit.datasets.documents import parse_document
from evalkit.datasets.promptfoo import several
from evalkit.datasets.promptfoo.columns import split_values
from evalkit.datasets.tables import Row
from evalkit.errors import CallError
from evalkit.graders import json_schema, similarity
from evalkit.graders.asking import GROUND_RULES, Unreadable, ask, member, one_of, reason_in, strict_object
from evalkit.graders.declaring import is_number
from evalkit.graders.reading import MISSING, from_cell, json_spans, parse, shown
from evalkit.llm import Model
from evalkit.records import as_text, digest
from evalkit.workflows.promptfoo.prompts import Unsupported, as_javascript, fill, names_in
from evalkit.workflows.promptfoo.providers import call_python

JUDGED = ("llm-rubric", "model-graded-closedqa", "factuality", "model-graded-factuality")
_BY_CODE = re.compile(r"i?contains(-any|-all)?|equals|starts-with|regex|(is|contains)-json|levenshtein|latency|cost")
_RELATIONS = {
    "subset": "the output says part of what the reference says, and nothing against it",
    "superset": "it says all that the reference says and more, and nothing against it",
    "agree": "both state the same facts",
    "disagree": "they contradict each other",
    "differButFactual": "they differ in ways that do not bear on the facts",
}


class Verdict(NamedTuple):
    """An assertion that was not run has no verdict and the score NaN, which spreads to what depends on it."""

    passed: bool | None
    score: float
    reason: str


@dataclass(frozen=True)
class Trial:
    """What assertions look at. `variables` fill templates, and hold `env` too; `own` are the test's alone."""

    output: Any
    prompt: str
    variables: Row
    own: Row
    latency_ms: float | None
    cost_usd: float | None


def kind_of(entry: Row) -> str:
    """An assertion's type without its `not-`. It raises for one that cannot be run."""
    kind, value = str(entry["type"]).removeprefix("not-").removesuffix(":cosine"), entry.get("value")
    if not _BY_CODE.fullmatch(kind) and kind not in (*JUDGED, "similar", "python"):
        raise Unsupported(kind)
    if settings := sorted(entry.keys() & {"transform", "rubricPrompt", "normalizeUnicode"}):
        raise Unsupported(f"{kind} with {settings[0]}")
    if kind != "python" and as_text(value).startswith(("file://", "package:")):
        raise Unsupported(f"{kind} with {value}")
    if kind in ("latency", "cost") and "threshold" not in entry:
        raise Unsupported(f"{kind} with no threshold")
    if _lacks_value(kind, value):
        raise Unsupported(f"{kind} with no value")
    if not isinstance(value, dict) and not names_in(value):  # then a mistake in it shows before any call
        if kind == "regex":
            _pattern(as_text(value))
        elif kind == "python" and not as_text(value).startswith("file://"):
            _inline(as_text(value))
    return kind


def _lacks_value(kind: str, value: Any) -> bool:
    if kind in ("latency", "cost", "is-json", "contains-json"):
        return False
    return value is None or (value in ("", []) and kind not in ("equals", "levenshtein"))


async def verdict_of(entry: Row, trial: Trial, tool: Any, config: Any) -> Verdict:
    """`tool` is the model or function that the assertion names, and `config` what such a function is given."""
    kind, inverse = kind_of(entry), entry["type"].startswith("not-")
    text, value = as_text(trial.output), entry.get("value")
    if not isinstance(value, dict):
        value = fill(value, trial.variables)
    if _lacks_value(kind, value):  # every output holds the empty text
        raise CallError(f"{entry['value']} is empty in this test. Check the variable's name")
    if kind == "python":
        context = {"prompt": trial.prompt, "vars": trial.own, "config": config}
        return await _python(tool or _inline(as_text(value)), trial.output, context, entry.get("threshold"), inverse)
    if kind in (*JUDGED, "similar") and tool is None:
        raise Unsupported(kind)
    if kind in JUDGED:
        passed, score, reason = await _judged(kind, entry, value, trial, tool)
    elif kind == "similar":
        score = (await similarity(tool)(text, value)).value or 0.0
        passed, reason = score >= entry.get("threshold", 0.75), f"{score:.2f} to {shown(value)}"
    elif kind == "levenshtein":
        edits = _edits(text, as_javascript(value))
        score = passed = edits <= entry.get("threshold", 5)
        reason = f"a distance of {edits} to {shown(value)}"
    elif kind in ("latency", "cost"):
        amount = trial.latency_ms if kind == "latency" else trial.cost_usd
        if amount is None:
            raise CallError(f"the {kind} is unknown")
        score = passed = amount <= entry["threshold"]
        reason = f"{amount:.4g}"
    else:
        score = passed = _holds(kind, value, text)
        reason = shown(text if value is None else value)
    return Verdict(passed != inverse, 1.0 - score if inverse else float(score), reason)


def _edits(first: str, second: str) -> int:
    """Counted in UTF-16 units, as JavaScript does: an emoji is two."""
    from rapidfuzz.distance.Levenshtein import distance

    return distance(*(array("H", text.encode("utf-16-le", "replace")) for text in (first, second)))


def _pattern(source: str) -> re.Pattern[str]:
    """In JavaScript, `$` does not match before a last line break, and `\\w`, `\\d` and `\\b` know ASCII alone."""
    spelled = {"$": r"\Z", "(?<": "(?P<", "[^]": r"[\s\S]", r"\s": r"(?u:\s)", r"\S": r"(?u:\S)"}
    try:
        tokens = r"\\.|\[(?:\\.|[^]\\])*+\]|\$|\(\?<(?![=!])"
        return re.compile(re.sub(tokens, lambda token: spelled.get(token[0], token[0]), source), re.ASCII)
    except re.error as error:
        raise Unsupported(f"the regex {source!r} ({error.msg})") from None


def _holds(kind: str, value: Any, text: str) -> bool:
    if kind.endswith("json"):
        fits = json_schema((parse_document(value, Path("schema")).value if isinstance(value, str) else value) or {})
        found = [parse(text)] if kind == "is-json" else [v for span in json_spans(text) for v in several(parse(span))]
        return any(item is not MISSING and fits(json.dumps(item), None).value for item in found)
    if kind == "equals" and isinstance(value, dict | list):
        return parse(text) == value and _as_compared(text) == _as_compared(as_text(value))
    if "contains" in kind:
        wanted = [value]
        if kind.endswith(("-any", "-all")):
            wanted = split_values(value) if isinstance(value, str) else several(value)
        fold = str.lower if kind.startswith("icontains") else str
        found = [fold(as_javascript(item)) in fold(text) for item in wanted]
        return any(found) if kind.endswith("-any") else all(found)
    if kind == "regex":
        return bool(_pattern(as_text(value)).search(text))
    return text == as_javascript(value) if kind == "equals" else text.startswith(as_javascript(value))


def _as_compared(text: str) -> str:
    """In JSON, 1 is 1.0 and is not true."""
    return digest(json.loads(text, parse_int=float))


@cache
def _inline(code: str) -> Callable[..., Any]:
    body = textwrap.indent(code if "\n" in code.strip() or code.startswith("return ") else f"return {code}", "    ")
    try:
        exec(f"import json, math\ndef check(output, context):\n{body}", scope := dict[str, Any]())
    except SyntaxError as error:
        raise Unsupported(f"python that is not valid, {code[:40]!r} ({error.msg})") from None
    return scope["check"]


async def _python(function: Any, output: Any, context: Row, threshold: float | None, inverse: bool) -> Verdict:
    try:
        result = await call_python(function, output, context)
        if isinstance(result, str):
            result = json.loads(result.lower() if result.isalpha() else result)
        if isinstance(result, dict):
            passed, score = bool(result["pass"] if "pass" in result else result["pass_"]), float(result["score"])
            passed = passed and score >= (threshold or -math.inf)
            return Verdict(passed != inverse, score, as_text(result.get("reason")))
        passed = bool(result >= threshold if is_number(result) and threshold is not None else result > 0) != inverse
        return Verdict(passed, float(result if is_number(result) else passed), f"it returned {result}")
    except Exception as error:  # code that trips over an output fails it, as in promptfoo
        return Verdict(False, 0.0, f"it gave no bool, number or {{pass, score}}: {error!r}")


async def _judged(kind: str, entry: Row, value: Any, trial: Trial, model: Model) -> Verdict:
    def related(reply: Any) -> Verdict:
        worth = {name.lower(): score for name, score in ({"disagree": 0} | entry.get("factuality", {})).items()}
        score = worth.get(one_of(reply, "relation", tuple(map(str.lower, _RELATIONS))), 1)
        return Verdict(score > 0, score, reason_in(reply))

    def graded(reply: Any) -> Verdict:
        passed, score = member(reply, "pass"), member(reply, "score")
        if not isinstance(passed, bool) or not is_number(score) or not 0 <= score <= 1:
            raise Unreadable(f"the judge gave no `pass` and `score` from 0 to 1: {shown(reply)}")
        if kind == "model-graded-closedqa":  # a yes or a no
            return Verdict(passed, float(passed), reason_in(reply))
        return Verdict(passed and score >= entry.get("threshold", 0), score, reason_in(reply))

    material = {"input": None if kind == "llm-rubric" else from_cell(trial.prompt), "output": as_text(trial.output)}
    fields: Row
    if kind.endswith("factuality"):
        task = "Compare the facts in the output with those in the reference, whatever their style. `relation` is "
        task += "; ".join(f"{name} if {meaning}" for name, meaning in _RELATIONS.items())
        fields, material["reference"] = {"relation": {"type": "string", "enum": list(_RELATIONS)}}, value
    else:
        task = f"Grade the output by this rubric:\n{as_text(value)}\n\n`pass` is true or false; `score` is 0 to 1"
        fields = {"pass": {"type": "boolean"}, "score": {"type": "number", "enum": [n / 20 for n in range(21)]}}
    reply = f"Reply with one JSON object alone, whose keys are, in this order: reason, {', '.join(fields)}."
    schema, read = strict_object(reason={"type": "string"}, **fields), related if "relation" in fields else graded
    return await ask(model, f"{task}.\n\n{GROUND_RULES}\n\n{reply}", material, schema, read)
