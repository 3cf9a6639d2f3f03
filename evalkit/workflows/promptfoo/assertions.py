"""One grader for all of a test's assertions, since weights and thresholds make one verdict of them."""

from __future__ import annotations

import json
import math
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from evalkit.datasets.documents import parse_document
from evalkit.datasets.foreign import Row
from evalkit.datasets.promptfoo import Promptfoo, several, split_values
from evalkit.errors import CallError, Filtered, InputError, Outage
from evalkit.fingerprints import function_fingerprint, import_function
from evalkit.graders import json_schema, similarity
from evalkit.graders.asking import GROUND_RULES, Unreadable, ask, member, one_of, reason_in, strict_object
from evalkit.graders.declaring import is_number
from evalkit.graders.reading import MISSING, from_cell, json_spans, parse, shown
from evalkit.llm import Model, as_model
from evalkit.records import Case, Metric, Score, Spec, as_text, described, digest
from evalkit.workflows.config import load_config
from evalkit.workflows.promptfoo.prompts import Prompt, Unsupported, as_javascript, fill, names_in, variables_of
from evalkit.workflows.promptfoo.providers import call_python, model_of, read_provider

Verdict = tuple[bool, float, str]  # with the score and the reason
JUDGED = ("llm-rubric", "model-graded-closedqa", "factuality", "model-graded-factuality")
_BY_CODE = re.compile(r"i?contains(-any|-all)?|equals|starts-with|regex|(is|contains)-json|latency|cost")
_RELATIONS = {
    "subset": "the output says part of what the reference says, and nothing against it",
    "superset": "it says all that the reference says and more, and nothing against it",
    "agree": "both state the same facts",
    "disagree": "they contradict each other",
    "differButFactual": "they differ in ways that do not bear on the facts",
}


def leaves(entries: list[Row]) -> list[Row]:
    return [leaf for entry in entries for leaf in (leaves(entry["assert"]) if "assert" in entry else [entry])]


def kind_of(entry: Row) -> str:
    """An assertion's type without its `not-`. It raises for one that cannot be run."""
    kind = str(entry["type"]).removeprefix("not-").removesuffix(":cosine")
    if not _BY_CODE.fullmatch(kind) and kind not in (*JUDGED, "similar", "python"):
        raise Unsupported(kind)
    from_code = kind != "python" and re.findall("^(?:file://|package:).*", as_text(entry.get("value")))
    for what in (*entry.keys() & {"transform", "rubricPrompt", "normalizeUnicode"}, *(from_code or ())):
        raise Unsupported(f"{kind} with {what}")
    needed = "threshold" if kind in ("latency", "cost") else "type" if kind.endswith("json") else "value"
    if entry.get(needed) in (None, [], None if kind == "equals" else ""):
        raise Unsupported(f"{kind} with no {needed}")
    templated = not isinstance(value := entry.get("value"), dict) and names_in(value)
    if kind in ("regex", "python") and not templated and not as_text(value).startswith("file://"):
        (_pattern if kind == "regex" else _inline)(as_text(value))
    return kind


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
    if kind == "equals" and isinstance(value, dict | list):  # 1 is 1.0, and is not true
        both = (digest(json.loads(side, parse_int=float)) for side in (text, as_text(value)))
        return parse(text) == value and next(both) == next(both)
    if "contains" in kind:
        items = [value] if "-" not in kind else split_values(value) if isinstance(value, str) else several(value)
        case = str.lower if kind[0] == "i" else str
        return (any if kind.endswith("any") else all)(case(as_javascript(item)) in case(text) for item in items)
    if kind == "regex":
        return bool(_pattern(as_text(value)).search(text))
    return text == as_javascript(value) if kind == "equals" else text.startswith(as_javascript(value))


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
        result = json.loads(result.lower() if result.isalpha() else result) if isinstance(result, str) else result
        if isinstance(result, dict):
            passed, score = bool(result["pass"] if "pass" in result else result["pass_"]), float(result["score"])
            return (passed and score >= (threshold or -math.inf)) != inverse, score, as_text(result.get("reason"))
        passed = bool(result > 0 if threshold is None or not is_number(result) else result >= threshold) != inverse
        return passed, float(result if is_number(result) else passed), f"it returned {result}"
    except Exception as error:  # code that trips over an output fails it, as in promptfoo
        return False, 0.0, f"it gave no bool, number or {{pass, score}}: {error!r}"


async def _judged(kind: str, entry: Row, value: Any, material: Row, model: Model) -> Verdict:
    if kind.endswith("factuality"):
        task = "Compare the facts in the output with those in the reference, whatever their style. `relation` is "
        task += "; ".join(f"{name} if {meaning}" for name, meaning in _RELATIONS.items())
        fields: Row = {"relation": {"type": "string", "enum": list(_RELATIONS)}}
    else:
        task = f"Grade the output by this rubric:\n{as_text(value)}\n\n`pass` is true or false; `score` is 0 to 1"
        fields = {"pass": {"type": "boolean"}, "score": {"type": "number", "enum": [n / 20 for n in range(21)]}}

    def read(reply: Any) -> Verdict:
        if "relation" in fields:
            worth = {name.lower(): score for name, score in ({"disagree": 0} | entry.get("factuality", {})).items()}
            score = worth.get(one_of(reply, "relation", tuple(map(str.lower, _RELATIONS))), 1)
            return score > 0, score, reason_in(reply)
        passed, score = member(reply, "pass"), member(reply, "score")
        if not isinstance(passed, bool) or not is_number(score) or not 0 <= score <= 1:
            raise Unreadable(f"the judge gave no `pass` and `score` from 0 to 1: {shown(reply)}")
        return passed and score >= entry.get("threshold", 0), score, reason_in(reply)

    reply = f"Reply with one JSON object alone, whose keys are, in this order: reason, {', '.join(fields)}."
    schema = strict_object(reason={"type": "string"}, **fields)
    return await ask(model, f"{task}.\n\n{GROUND_RULES}\n\n{reply}", material, schema, read)


class Assertions:
    """Makes the judges and functions that a set's assertions need, and notes the assertions that cannot be run."""

    def __init__(self, source: Promptfoo, cases: Iterable[Case], judge: Any, fallback: Model | None = None) -> None:
        self.source, self.env, self.tools = source, source.environment(), dict[str, Any]()
        unsupported: Counter[str] = Counter()
        for entry in (entry for case in cases for entry in leaves(case.metadata.get("assert", []))):
            try:
                if (key := _tool_key(kind := kind_of(entry), entry)) not in self.tools:
                    self.tools[key] = self._tool(kind, entry, judge, fallback)
            except Unsupported as error:
                unsupported[str(error)] += 1
        if listed := "; ".join(f"{what} ({n:,} in all)" for what, n in unsupported.items()):
            source.notices.append(f"Cannot be run here, and never counts as passed: {listed}.")

    def _tool(self, kind: str, entry: Row, judge: Any, fallback: Model | None) -> Any:
        if kind not in (*JUDGED, "similar"):
            file = kind == "python" and re.fullmatch(r"file://(.+?)(?::([\w.]+))?", as_text(entry["value"]))
            return file and import_function(f"{file[1]}:{file[2] or 'get_assert'}", self.source.folder)
        own = self.source.private.get(digest(entry.get("provider")))
        if isinstance(own, dict) and "id" not in own:
            own = own.get("embedding" if kind == "similar" else "text")
        if kind == "similar":
            own = own if "embedding" in as_text(own) else "openai:embedding:text-embedding-3-large"
        elif judge := judge or (not own and load_config().judge_model()):
            return as_model(judge)
        elif fallback and not own:
            self.source.notices.append(f"No judge is named, so {fallback.name} judges. Name one with --judge-model.")
            return replace(fallback, params={})  # without the settings that shape its answers
        return model_of(self.source, read_provider(self.source, own or "openai:gpt-4o"))

    def grader(self, prompt: Prompt | None = None) -> Callable[..., Any]:
        async def grade(case: Case, output: Any, latency_s: Any = None, cost_usd: Any = None) -> Any:
            if not case.metadata.get("assert"):
                return Score.skipped("the test has no assertion")
            trial = {"case": case, "output": output, "latency": latency_s and latency_s * 1000, "cost": cost_usd}
            trial |= {"vars": variables_of(case, self.env), "parts": [], "named": defaultdict(list)}
            trial["prompt"] = prompt.render(case, trial["vars"]) if prompt else as_text(case.input)
            passed, score, reason = await self._together({"assert": case.metadata["assert"]}, trial)
            if passed is None:
                return Score.error(reason, trial["parts"])
            means = {name: _mean(values) for name, values in trial["named"].items()} | {"score": score}
            scores = {name: Score(mean) for name, mean in means.items() if not math.isnan(mean)}
            return scores | {"success": Score(passed, reason=reason or None, details=trial["parts"])}

        for tool in (tool for tool in self.tools.values() if isinstance(tool, Model)):
            tool.check()
        config = {k: getattr(t, "identity", None) or function_fingerprint(t) for k, t in self.tools.items() if t}
        success = Metric("success", "model" if any("judge" in key for key in config) else "code", (0, 1), binary=True)
        return described(grade, "assertions", Spec("promptfoo", config, (success, Metric("score")), "paced"))

    async def _together(self, group: Row, trial: Row) -> tuple[bool | None, float, str]:
        """An assertion that was not run has no verdict and the score NaN, which spreads to what depends on it."""
        counted = []
        for entry in group["assert"]:
            try:
                passed, score, reason = await (self._together if "assert" in entry else self._one)(entry, trial)
            except (CallError, Filtered, InputError, Outage, TimeoutError) as error:
                passed, score, reason = None, math.nan, "not run" if isinstance(error, Unsupported) else str(error)
            trial["parts"].append({"type": entry["type"], "pass": passed, "score": score, "reason": reason})
            if name := fill(as_text(entry.get("metric")), trial["vars"]):
                trial["named"][re.sub("^(success|score)$", r"\1_metric", name)] += [(score, entry.get("weight") or 1)]
            if weight := entry.get("weight", 1):
                counted.append((score, weight, passed, reason if "assert" in entry else f"{entry['type']}: {reason}"))
        score, verdicts = _mean(counted), {passed for _, _, passed, _ in counted}
        reason = "; ".join(reason for _, _, passed, reason in counted if not passed)
        if (threshold := group.get("threshold")) is None:
            return False not in verdicts and (None if None in verdicts else True), score, reason
        if score < threshold:
            return False, score, f"the score {score:.2f} is under {threshold:g}; {reason}".rstrip("; ")
        return (None, score, reason) if math.isnan(score) else (True, score, "")

    async def _one(self, entry: Row, trial: Row) -> Verdict:
        kind, inverse, threshold = kind_of(entry), entry["type"].startswith("not-"), entry.get("threshold")
        value = entry.get("value") if isinstance(entry.get("value"), dict) else fill(entry.get("value"), trial["vars"])
        text, tool = as_text(trial["output"]), self.tools.get(_tool_key(kind, entry), MISSING)
        if tool is MISSING and kind in (*JUDGED, "similar"):
            raise Unsupported(kind)
        if kind == "python":
            context = {"prompt": trial["prompt"], "config": self.source.private.get(digest(entry.get("config")))}
            context["vars"] = {name: trial["vars"][name] for name in trial["case"].metadata["vars"]}
            function = tool if as_text(value).startswith("file://") else _inline(as_text(value))
            return await _python(function, trial["output"], context, threshold, inverse)
        if kind in JUDGED:
            material = {"input": None if kind == "llm-rubric" else from_cell(trial["prompt"]), "output": text}
            material["reference"] = value if kind.endswith("factuality") else None
            passed, score, reason = await _judged(kind, entry, value, material, tool)
        elif kind == "similar":
            score = (await similarity(tool)(text, value)).value or 0.0
            passed, reason = score >= (0.75 if threshold is None else threshold), f"{score:.2f} to {shown(value)}"
        elif kind in ("latency", "cost"):
            if trial[kind] is None:
                raise CallError(f"the {kind} is unknown")
            score, passed, reason = trial[kind] <= threshold, trial[kind] <= threshold, f"{trial[kind]:.4g}"
        else:
            score, passed, reason = (holds := _holds(kind, value, text)), holds, shown(text if value is None else value)
        return passed != inverse, 1.0 - score if inverse else float(score), reason


def _tool_key(kind: str, entry: Row) -> str:
    return f"{'judge' if kind in JUDGED else kind} {digest(entry.get('value' if kind == 'python' else 'provider'))}"


def _mean(scored: list[Any]) -> float:
    """Of items that start with a score and its weight."""
    return float(sum(item[0] * item[1] for item in scored) / (sum(item[1] for item in scored) or 1))
