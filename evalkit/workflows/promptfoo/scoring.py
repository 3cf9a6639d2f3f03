"""One grader for all of a test's assertions, since weights and thresholds make one verdict of them."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from evalkit.datasets.promptfoo import Promptfoo
from evalkit.datasets.tables import Row
from evalkit.errors import CallError, Filtered, InputError, Outage
from evalkit.fingerprints import function_fingerprint
from evalkit.importing import import_function
from evalkit.llm import Model, as_model
from evalkit.records import Case, Metric, Score, Spec, as_text, described, digest
from evalkit.workflows.config import load_config
from evalkit.workflows.promptfoo.assertions import JUDGED, Trial, Verdict, kind_of, verdict_of
from evalkit.workflows.promptfoo.prompts import Prompt, Unsupported, fill, variables_of
from evalkit.workflows.promptfoo.providers import model_of, read_provider

Checked = list[tuple[Row, Verdict]]


class Assertions:
    """Makes the judges and functions that a set's assertions need, and notes the assertions that cannot be run."""

    def __init__(self, source: Promptfoo, cases: Iterable[Case], judge: Any, fallback: Model | None = None) -> None:
        self.source, self.env, self.tools = source, source.environment(), dict[str, Any]()
        unsupported: Counter[str] = Counter()
        for entry in (entry for case in cases for entry in _leaves(case.metadata.get("assert", []))):
            try:
                if (key := _tool_key(entry)) not in self.tools:
                    self.tools[key] = self._tool(kind_of(entry), entry, judge, fallback)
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
            variables, checked = variables_of(case, self.env), Checked()
            asked = prompt.render(case, variables) if prompt else as_text(case.input)
            own = {name: variables[name] for name in case.metadata["vars"]}
            trial = Trial(output, asked, variables, own, latency_s and latency_s * 1000, cost_usd)
            verdict = await self._check({"assert": case.metadata["assert"]}, trial, checked)
            return _scores(verdict, checked, variables)

        for tool in (tool for tool in self.tools.values() if isinstance(tool, Model)):
            tool.check()
        config = {k: getattr(t, "identity", None) or function_fingerprint(t) for k, t in self.tools.items() if t}
        success = Metric("success", "model" if any("judge" in key for key in config) else "code", (0, 1), binary=True)
        return described(grade, "assertions", Spec("promptfoo", config, (success, Metric("score")), "paced"))

    async def _check(self, entry: Row, trial: Trial, checked: Checked) -> Verdict:
        """One assertion or a set of them. `checked` collects each member of a set, however deep."""
        if "assert" in entry:
            members = []
            for member in entry["assert"]:
                members.append((member, await self._check(member, trial, checked)))
                checked.append(members[-1])
            return _together(members, entry.get("threshold"))
        try:
            config = self.source.private.get(digest(entry.get("config")))
            return await verdict_of(entry, trial, self.tools.get(_tool_key(entry)), config)
        except Unsupported:
            return Verdict(None, math.nan, "not run")
        except (CallError, Filtered, InputError, Outage, TimeoutError) as error:
            return Verdict(None, math.nan, str(error))


def _leaves(entries: list[Row]) -> list[Row]:
    return [leaf for entry in entries for leaf in (_leaves(entry["assert"]) if "assert" in entry else [entry])]


def _tool_key(entry: Row) -> str:
    kind = kind_of(entry)
    return f"{'judge' if kind in JUDGED else kind} {digest(entry.get('value' if kind == 'python' else 'provider'))}"


def _together(members: Checked, threshold: float | None) -> Verdict:
    """All must pass, or with a threshold their mean must reach it. A weight of 0 decides nothing."""
    counted = [(entry, verdict) for entry, verdict in members if entry.get("weight", 1)]
    score, verdicts = _mean(counted), {verdict.passed for _, verdict in counted}
    reason = "; ".join(v.reason if "assert" in e else f"{e['type']}: {v.reason}" for e, v in counted if not v.passed)
    if threshold is None and False in verdicts:
        return Verdict(False, score, reason)
    if threshold is not None and score < threshold:
        return Verdict(False, score, f"the score {score:.2f} is under {threshold:g}; {reason}".rstrip("; "))
    return Verdict(None, score, reason) if None in verdicts else Verdict(True, score, "")


def _mean(checked: Checked) -> float:
    weights = [entry.get("weight") or 1 for entry, _ in checked]
    return sum(verdict.score * w for (_, verdict), w in zip(checked, weights, strict=True)) / (sum(weights) or 1)


def _scores(verdict: Verdict, checked: Checked, variables: Row) -> Score | dict[str, Score]:
    details = [{"type": e["type"], "pass": v.passed, "score": v.score, "reason": v.reason} for e, v in checked]
    if verdict.passed is None:
        return Score.error(verdict.reason, details)
    named = defaultdict(list)
    for entry, own in checked:
        if name := fill(as_text(entry.get("metric")), variables):
            named[f"{name}_metric" if name in ("success", "score") else name].append((entry, own))
    means = {name: _mean(members) for name, members in named.items()} | {"score": verdict.score}
    scores = {name: Score(mean) for name, mean in means.items() if not math.isnan(mean)}
    return scores | {"success": Score(verdict.passed, reason=verdict.reason or None, details=details)}
